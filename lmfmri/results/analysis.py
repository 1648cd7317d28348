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
    Where each subject has its own space, `own_grids` has that with its channels, by subject.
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
    own_grids: dict[str, tuple[Space, Indices]] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        """What one response is to: a "scan", a "word" or a "sentence"."""
        return str(self.facts.get("unit", "scan"))

    def grid_of(self, subject: str | None) -> tuple[Space, Indices]:
        return self.own_grids.get(subject or "", (self.space, self.channels))

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "space"}
        return fields | {
            "grid": self.space.to_json(),
            "statistics": self.statistics.model_dump(),
            "channels": self.channels.tolist(),
            "regions": {name: voxels.tolist() for name, voxels in self.regions.items()},
            "own_grids": {n: [s.to_json(), c.tolist()] for n, (s, c) in self.own_grids.items()},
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
            "own_grids": {
                name: (Space.from_json(space), np.array(channels))
                for name, (space, channels) in record.get("own_grids", {}).items()
            },
        }
        return cls(**record | converted)
