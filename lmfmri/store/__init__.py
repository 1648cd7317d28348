"""Results, kept under a hash of everything that can change them."""

from lmfmri.store.entries import Store
from lmfmri.store.keys import make_key

__all__ = ["Store", "make_key"]
