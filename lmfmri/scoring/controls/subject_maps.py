"""Each subject's own map, tested against refits with blocks of scans reordered."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmfmri.arrays import Arrays
from lmfmri.data.subject import Shard, Subject
from lmfmri.encoding.nulls import autocorrelation, block_permuted
from lmfmri.encoding.splits import Splits
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.problems import Refit, Work
from lmfmri.scoring.scorer import Fitter
from lmfmri.stats.nulls import false_discovery, pooled_p

BLOCK_SECONDS = 20
_NULL_VALUES, _MAX_PERMUTATIONS = 100_000, 999  # per subject
_PERMUTED_AT_ONCE = 8192  # voxels


class SubjectMaps(Control):
    """The summary has `q`, the (subjects, channels) p-values adjusted for false discoveries."""

    kind = "subject_maps"

    def work(self) -> Work:
        permuted = [batch for each in self.panel.subjects for batch in self._permuted(each)]
        return {self.problem: [*self.panel.shards, *permuted]}

    def summarise(self) -> Arrays:
        panel, q = self.panel, self.panel.new_map()
        for index, subject in enumerate(panel.subjects):
            observed = panel.read(self.problem, subject.shards)["r"].mean(axis=0)
            null = panel.read(self.problem, self._permuted(subject))
            p = pooled_p(observed, null["r"], null["autocorrelation"])
            q[index, subject.voxels] = false_discovery(p)
        return {"q": q}

    def _permuted(self, subject: Subject) -> list[Permuted]:
        splits, seconds = subject.splits, self.panel.row_seconds
        lengths = [part.stop - part.start for part in splits.parts]  # of passages, for sentences
        wanted = round(BLOCK_SECONDS / seconds if seconds else np.median(lengths))
        block = max(1, min(wanted, min(splits.sizes(self.problem.trim)) // 3))
        n_draws = min(math.ceil(_NULL_VALUES / len(subject.voxels)), _MAX_PERMUTATIONS)
        return [Permuted(shard, n_draws, block) for shard in subject.shards]


@dataclass(frozen=True)
class Permuted(Refit):
    """A shard, with its blocks of that many scans reordered `n_draws` times."""

    shard: Shard
    n_draws: int
    block: int

    @cached_property
    def name(self) -> str:
        return f"{self.shard.name}-{self.n_draws}-{self.block}"

    @property
    def cost(self) -> int:
        return self.shard.cost * self.n_draws

    @property
    def splits(self) -> Splits:
        return self.shard.splits

    def score(self, fitter: Fitter) -> Arrays:
        """Return (draws, voxels) of R, and each voxel's autocorrelation."""
        runs, null = fitter.responses(self.shard), []
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        size, score = max(1, _PERMUTED_AT_ONCE // self.shard.cost), fitter.solver.null_scorer(runs)
        for start in range(0, self.n_draws, size):
            copies = [np.tile(run, min(size, self.n_draws - start)) for run in runs]
            null.append(score(block_permuted(copies, self.block, rng)))
        r = np.concatenate(null).reshape(self.n_draws, -1)
        return {"r": r, "autocorrelation": autocorrelation(runs)}
