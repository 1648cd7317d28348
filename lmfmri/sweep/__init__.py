"""All that a sweep script imports."""

from lmfmri.corpus.settings import Corpus
from lmfmri.erp.settings import Erp
from lmfmri.models.interface import Context
from lmfmri.stats.group import Statistics
from lmfmri.sweep.settings import PAPER_CONTEXT, Resources, Sweep
from lmfmri.training.settings import Ngram, Training, grid

__all__ = [
    "PAPER_CONTEXT",
    "Context",
    "Corpus",
    "Erp",
    "Ngram",
    "Resources",
    "Statistics",
    "Sweep",
    "Training",
    "grid",
]
