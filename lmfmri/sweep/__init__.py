"""All that a sweep script imports."""

from lmfmri.actors.resources import Resources
from lmfmri.actors.search import search
from lmfmri.corpus.settings import Corpus
from lmfmri.encoding.alphas import PAPER_ALPHAS
from lmfmri.erp.settings import Erp
from lmfmri.scoring.controls import Controls
from lmfmri.scoring.design import Design, design_grid
from lmfmri.stats.group import Statistics
from lmfmri.sweep.settings import LEBEL_DESIGN, PAPER_DESIGN, PAPER_STATISTICS, Revisions, Sweep
from lmfmri.training.settings import Ngram, Training, grid

__all__ = [
    "LEBEL_DESIGN",
    "PAPER_ALPHAS",
    "PAPER_DESIGN",
    "PAPER_STATISTICS",
    "Controls",
    "Corpus",
    "Design",
    "Erp",
    "Ngram",
    "Resources",
    "Revisions",
    "Statistics",
    "Sweep",
    "Training",
    "design_grid",
    "grid",
    "search",
]
