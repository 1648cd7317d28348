"""Design matrices and ridge regression: functions on arrays."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lmfmri.encoding.alphas import PAPER_ALPHAS
from lmfmri.encoding.design import hrf_matrix, lanczos_matrix
from lmfmri.encoding.scores import RidgeScores

if TYPE_CHECKING:
    from lmfmri.encoding.estimator import RunRidgeCV
    from lmfmri.encoding.ridge import banded_ridge, nested_ridge

__all__ = [
    "PAPER_ALPHAS",
    "RidgeScores",
    "RunRidgeCV",
    "banded_ridge",
    "hrf_matrix",
    "lanczos_matrix",
    "nested_ridge",
]


def __getattr__(name: str) -> Any:
    """Load the solver, and PyTorch with it, only when it is asked for."""
    if name in __all__:
        module = "estimator" if name == "RunRidgeCV" else "ridge"
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
