"""All that a sweep script imports."""

from lmfmri.corpus.settings import Corpus
from lmfmri.models.interface import Context
from lmfmri.stats.group import Statistics
from lmfmri.sweep.settings import PAPER_CONTEXT, Resources, Sweep
from lmfmri.training.settings import Training, grid

__all__ = [
    "PAPER_CONTEXT",
    "Context",
    "Corpus",
    "Resources",
    "Statistics",
    "Sweep",
    "Training",
    "grid",
]
