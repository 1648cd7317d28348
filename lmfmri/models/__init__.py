"""Language models behind one interface, and the ways to name one or to give your own."""

from lmfmri.models.functions import FromFunction, FromModule

__all__ = ["FromFunction", "FromModule"]
