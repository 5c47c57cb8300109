"""The Hypothesis strategies and op checks of minigrad's own suite, for users' suites too."""

from minigrad.extras import require

require("hypothesis", "test")

from minigrad.testing.ops import check_op  # noqa: E402
from minigrad.testing.programs import Expression, expressions  # noqa: E402
from minigrad.testing.properties import check_primitive  # noqa: E402
from minigrad.testing.strategies import (  # noqa: E402
    arrays,
    broadcastable_arrays,
    mlps,
    networks,
    rbfs,
    shapes,
)

__all__ = [
    "Expression",
    "arrays",
    "broadcastable_arrays",
    "check_op",
    "check_primitive",
    "expressions",
    "mlps",
    "networks",
    "rbfs",
    "shapes",
]
