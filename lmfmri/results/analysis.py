"""What the results of an fMRI sweep share: all that their report needs besides themselves."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import Indices
from lmfmri.data.space import Space
from lmfmri.stats.group import Statistics


@dataclass(frozen=True)
class Analysis:
    """A study with its settings. Results with the same `key` can be compared.

    `regions` are positions in `channels`, `voxels` is the key of the voxel set, and `facts` are
    the settings and input hashes of the methods paragraph. `partitions` has two models' names and
    the key of their partition. `uses` has the keys of the entries that the models have in common.
    """

    key: str
    name: str
    simulated: bool
    space: Space
    channels: Indices
    regions: dict[str, NDArray[np.intp]]
    voxels: str
    voxel_set: str
    statistics: Statistics
    facts: dict[str, Any]
    partitions: list[tuple[str, str, str]]
    uses: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "space"}
        return fields | {
            "grid": self.space.to_json(),
            "statistics": self.statistics.model_dump(),
            "channels": self.channels.tolist(),
            "regions": {name: voxels.tolist() for name, voxels in self.regions.items()},
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """Read a stored one. Release 0.1 tested maps over subjects alone."""
        converted: dict[str, Any] = {
            "space": Space.from_json(record.pop("grid")),
            "statistics": Statistics(**{"story_luck": False} | record["statistics"]),
            "channels": np.array(record["channels"]),
            "regions": {name: np.array(v, dtype=np.intp) for name, v in record["regions"].items()},
            "partitions": [tuple(each) for each in record["partitions"]],
        }
        return cls(**record | converted)
