"""Responses with their timing spoilt, to be fitted and scored exactly like the real ones.

Spoiling only the test runs would be cheaper, but too lenient: the runs train each other's fits,
so their chance scores are correlated.
"""

from collections.abc import Sequence

import numpy as np

from lmfmri.arrays import Array
from lmfmri.encoding.spectrum import centre


def shifted(
    responses: Sequence[Array], draws: range, nuisance: Sequence[Array] | None = None
) -> list[Array]:
    """Return each run as (scans, draws x voxels), every voxel rotated alike. Draw 0 is unmoved.

    Rotating a run's response is rotating its stimulus the other way. The part that `nuisance`
    explains stays in place (Freedman and Lane's scheme), as the null of a gain requires.
    """
    runs = [centre(run) for run in responses]
    fixed = [np.zeros_like(run) for run in runs]
    if nuisance is not None:
        weights = np.linalg.lstsq(np.vstack(nuisance), np.vstack(runs))[0]
        fixed = [run @ weights for run in nuisance]
    lengths = [len(run) for run in runs]
    lags = np.array([np.random.default_rng(n).integers(lengths) * (n > 0) for n in draws])
    moved = []
    for run, still, lag in zip(runs, fixed, lags.T, strict=True):
        scans = (np.arange(len(run))[:, None] + lag) % len(run)
        rotated = (run - still).astype(np.float32)[scans] + still.astype(np.float32)[:, None]
        moved.append(rotated.reshape(len(run), -1))
    return moved


def block_permuted(responses: Sequence[Array], block: int, rng: np.random.Generator) -> list[Array]:
    """Reorder each run's blocks of that many scans, anew for each voxel."""
    permuted = []
    for run in responses:
        n_scans, n_voxels = run.shape
        n_blocks = -(-n_scans // block)
        order = rng.permuted(np.tile(np.arange(n_blocks), (n_voxels, 1)), axis=1)
        scans = (block * order[..., None] + np.arange(block)).reshape(n_voxels, -1)
        kept = scans[scans < n_scans].reshape(n_voxels, n_scans)
        permuted.append(np.take_along_axis(run.T, kept, axis=1).T)
    return permuted


def autocorrelation(responses: Sequence[Array]) -> Array:
    """Return each voxel's correlation with itself one scan later."""
    runs = [centre(run) for run in responses]
    lagged = np.sum([np.einsum("sv,sv->v", run[1:], run[:-1]) for run in runs], axis=0)
    return np.asarray(lagged / np.sum([np.einsum("sv,sv->v", run, run) for run in runs], axis=0))
