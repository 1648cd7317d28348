"""What is found out about each model: its scores, and the controls that `Controls` turns on."""

from typing import Annotated

from pydantic import Field

from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.controls.layers import Layers
from lmfmri.scoring.controls.scores import Folds, Scores
from lmfmri.scoring.controls.shifts import Shifts
from lmfmri.scoring.controls.subject_maps import SubjectMaps
from lmfmri.settings import Settings


class Controls(Settings):
    """What is found out about each model besides its score. See docs/controls.md.

    A setting that names a `Control` in its annotation turns that on, unless it is false or 0.
    """

    gain: bool = True
    """Over the nuisance model."""
    shifts: Annotated[int, Field(ge=0, le=100_000), Shifts] = 199
    """Draws of the null that shifts the stimulus in time."""
    sample: Annotated[int, Field(ge=1)] | None = None
    """Limits that null to about so many voxels, over subjects. By default it has the whole set."""
    layers: Annotated[bool, Layers] = False
    whole_maps: bool = False
    """Whether single layers and intermediate checkpoints are scored outside the voxel set too."""
    subject_maps: Annotated[bool, SubjectMaps] = False
    partitions: tuple[tuple[str, str], ...] = ()
    """Pairs of models between which to partition variance."""

    def chosen(self) -> list[type[Control]]:
        """Return the controls that a finished model gets, its scores first."""
        return [Scores, Folds] + [
            each
            for name, field in type(self).model_fields.items()
            for each in field.metadata
            if isinstance(each, type) and issubclass(each, Control) and getattr(self, name)
        ]
