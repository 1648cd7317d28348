"""Where training text comes from, and how much of it each named set takes."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from lmfmri.settings import Settings

type TrainingSet = Literal["small", "medium", "large", "xlarge", "full", "wikipedia"]

# The paper's sizes in bytes. "full" is xlarge and Wikipedia together.
BOOK_BYTES = {"small": 240e6, "medium": 737e6, "large": 2.2e9, "xlarge": 4.4e9}
WIKIPEDIA_BYTES = 425e6


class Corpus(Settings):
    """Folders (or single files) of text, JSONL or Parquet."""

    books: Path | None = None
    wikipedia: Path | None = None
    scale: PositiveFloat = 1.0
    """Multiplies the paper's sizes. With too few books, all their sets shrink in proportion."""
    held_out: Annotated[float, Field(gt=0, le=0.25)] = 0.1
    """The share of documents set aside for validation, and again for testing."""
    evaluation_bytes: Annotated[int, Field(ge=1000, le=10**8)] = 1_000_000
    """How much of each held-out split is scored."""

    def key_fields(self) -> dict[str, float]:
        """Return the settings that shape the sets. The text itself is known by its hash."""
        return {
            "scale": self.scale,
            "held_out": self.held_out,
            "evaluation_bytes": self.evaluation_bytes,
        }

    @model_validator(mode="after")
    def _needs_text(self) -> Self:
        if self.books is None and self.wikipedia is None:
            raise ValueError("give books, wikipedia or both")
        return self
