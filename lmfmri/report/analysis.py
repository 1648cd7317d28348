"""The stored record of a folder's latest sweep: all that its views need besides the results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.grid import Grid
from lmfmri.stats.group import Statistics
from lmfmri.store import Store

LATEST = "latest.json"


@dataclass(frozen=True)
class Analysis:
    """Results with the same `key` can be compared.

    `regions` are positions in `channels`, `voxels` is the key of the voxel set, and `facts` are
    the settings, versions and input hashes of the methods paragraph. `partitions` has two models'
    names and the key of their partition.
    """

    key: str
    name: str
    simulated: bool
    grid: Grid
    channels: NDArray[np.int64]
    regions: dict[str, NDArray[np.intp]]
    voxels: str
    voxel_set: str
    statistics: Statistics
    facts: dict[str, Any]
    partitions: list[tuple[str, str, str]]

    def save(self, store: Store, listed: list[str], failed: list[str]) -> None:
        """Make this the latest, with the models that its sweep scored and those that failed."""
        before = store.read_json(LATEST)["listed"] if store.has(LATEST) else {}
        names = list(dict.fromkeys(before.get(self.name, []) + listed))
        record = vars(self) | {"listed": before | {self.name: names}, "failed": failed}
        record["grid"], record["statistics"] = self.grid.to_json(), self.statistics.model_dump()
        record["channels"] = self.channels.tolist()
        record["regions"] = {name: voxels.tolist() for name, voxels in self.regions.items()}
        store.write_json(LATEST, record)


def load_latest(store: Store) -> tuple[Analysis, dict[str, list[str]], list[str]]:
    """Return the latest analysis, the models that each sweep scored, and those that failed."""
    record = store.read_json(LATEST)
    listed, failed = record.pop("listed"), record.pop("failed")
    record["grid"] = Grid.from_json(record["grid"])
    record["statistics"] = Statistics(**record["statistics"])
    record["channels"] = np.array(record["channels"])
    record["regions"] = {name: np.array(v, dtype=np.intp) for name, v in record["regions"].items()}
    return Analysis(**record), listed, failed
