"""What a folder's sweeps have found: stored records, and every statistic that follows from them."""

from lmfmri.results.collection import Results
from lmfmri.results.records import Result

__all__ = ["Result", "Results"]
