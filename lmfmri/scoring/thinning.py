"""Scoring only the voxel set, where only a mean over it is wanted.

The set differs a little between folds, and a fold's test has shaped the other folds' sets. So in
each fold, only that fold's own set has a say in the choices that voxels share.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmfmri.arrays import Mask
from lmfmri.data.subject import Shard

_LEAST_VOXELS = 1024  # a subject with fewer is quick to score whole


def thin(shards: list[Shard], chosen: Mask) -> list[Shard]:
    """Return a subject's shards, given the (test scores, voxels) of its set."""
    if chosen.all() or chosen.shape[1] < _LEAST_VOXELS:
        return shards
    return [_thin(shard, chosen[:, shard.start : shard.stop].copy()) for shard in shards]


def counted_in(shards: Sequence[Shard]) -> Mask | None:
    """Return the (test scores, voxels) that count in shards side by side, if any is thinned."""
    if not (own := [shard.counted for shard in shards if shard.counted is not None]):
        return None
    every = np.ones((len(own[0]), 1), bool)
    return np.hstack([every.repeat(s.width, 1) if s.counted is None else s.counted for s in shards])


def _thin(shard: Shard, counted: Mask) -> Shard:
    counted[:, 0] |= not counted.any()  # no shard is empty
    return replace(shard, selection=hashlib.sha256(counted.data).hexdigest()[:12], counted=counted)
