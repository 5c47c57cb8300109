"""minigrad's networks as scikit-learn estimators."""

from minigrad.extras import require

require("sklearn", "sklearn")

from minigrad.sklearn.mlp import MLPClassifier, MLPRegressor  # noqa: E402
from minigrad.sklearn.rbf import RBFClassifier, RBFRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor", "RBFClassifier", "RBFRegressor"]
