"""How to read a file of ERP trials. Importing this loads no pandas."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from lmfmri.settings import Settings

Role = Literal[
    "participant",
    "item",
    "component",
    "word_class",
    "amplitude",
    "sentence",
    "position",
    "context",
    "word",
    "rejected",
    "artefact",
]
Heading = Annotated[str, Field(pattern=r"\w")]

COMPONENTS = ("ELAN", "LAN", "N400", "EPNP", "P600", "PNP")
USUAL_COVARIATES = ("frequency", "length", "position", "baseline")


class TrialFile(Settings):
    """A file of trials, with the meaning of its columns."""

    trials: Path
    """A long or wide table, or Frank et al.'s stimuli_erp.mat."""
    predictors: Annotated[tuple[Heading, ...], Field(max_length=1000)] = ()
    """Columns to compare."""
    columns: dict[Role, Heading] = Field(default_factory=dict)
    """The table's own headings, where they are not the usual ones."""
    components: tuple[Heading, ...] = ()
    """A wide table's amplitude columns. The paper's six are found without this."""
    covariates: Annotated[tuple[Heading, ...], Field(max_length=20)] | None = None
    """Defaults to whichever of frequency, length, position and baseline the file has."""
    selection: Literal["clean", "paper"] = "clean"
    """Leave out the rejected trials or, as the paper does, only each sentence's first word."""
