"""The derivative tables, a file per family. Importing this package fills the dispatch table."""

from minigrad.ops import (  # noqa: F401
    calls,
    creation,
    elementwise,
    indexing,
    neural,
    products,
    reductions,
    shapes,
)
