"""Design matrices and ridge regression: functions on arrays."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lmfmri.encoding.design import hrf_matrix
from lmfmri.encoding.operators import PAPER_ALPHAS

if TYPE_CHECKING:
    from lmfmri.encoding.ridge import RidgeScores, nested_ridge

__all__ = ["PAPER_ALPHAS", "RidgeScores", "hrf_matrix", "nested_ridge"]


def __getattr__(name: str) -> Any:
    """Load the solver, and PyTorch with it, only when it is asked for."""
    if name in __all__:
        return getattr(import_module("lmfmri.encoding.ridge"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
