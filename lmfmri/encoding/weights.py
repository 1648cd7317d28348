"""Ridge weights from all runs, with each voxel's alpha chosen by leaving out runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from lmfmri.arrays import Array
from lmfmri.compute import linear, resolve_device
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.operators import Operators
from lmfmri.encoding.products import to_tensor
from lmfmri.encoding.ridge import check_responses
from lmfmri.encoding.solver import Solver
from lmfmri.encoding.spectrum import centre

_VOXELS_AT_ONCE = 2048


@dataclass(frozen=True)
class Weights:
    """A fit to all runs.

    `weights` is (features, voxels). `cv_score` chose `alpha`, so it is no test score.
    """

    weights: Array
    alpha: Array
    cv_score: Array


class WeightFitter:
    """One model, ready to give the weights of any voxels."""

    def __init__(
        self,
        designs: Sequence[Array],
        alphas: ArrayLike,
        criterion: Criterion,
        *,
        widen: bool,
        device: str,
        memory_gb: float | None,
    ) -> None:
        operators = Operators(designs, memory_gb=memory_gb, nested=False)
        self._solver = Solver(operators, alphas, criterion, device, widen=widen)
        self._n_scans, self._device = operators.n_scans, resolve_device(device)
        x = np.vstack([centre(run) for run in designs])
        wide = x.shape[1] > len(x)
        values, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
        # weights = left @ (right @ y / (values + alpha))
        left, right = (x.T @ vectors, vectors.T) if wide else (vectors, (x @ vectors).T)
        self._left, self._right, self._values = (
            to_tensor(part, self._device, torch.float32).contiguous()
            for part in (left, right, values.clip(min=0))
        )

    def fit(self, responses: Sequence[ArrayLike]) -> Weights:
        """A voxel that is constant or not finite in any run gets NaN."""
        runs = check_responses(responses, self._n_scans)
        scores = self._solver.score(runs)
        alpha = scores.fold_alpha[0]
        weights = np.empty((len(alpha), len(self._left)), dtype=np.float32)
        for start in range(0, len(alpha), _VOXELS_AT_ONCE):
            at = slice(start, start + _VOXELS_AT_ONCE)
            y = np.hstack([centre(run[:, at]).T for run in runs], dtype=np.float32)
            penalty = to_tensor(alpha[at, None], self._device, torch.float32)
            dual = linear(to_tensor(y, self._device), self._right) / (self._values + penalty)
            weights[at] = linear(dual, self._left).cpu().numpy()
        return Weights(weights.T, alpha, scores.fold_inner[0])
