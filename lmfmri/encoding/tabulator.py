"""What both solvers share: the grid of alphas, and going on past its ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike

from lmfmri.arrays import Array, Mask
from lmfmri.compute import exact_float32, halving, on_each_core, resolve_device, spare_bytes
from lmfmri.encoding.alphas import Criterion, beyond, check_alphas, responsive_r, slide
from lmfmri.encoding.choice import Fits, Pools, first_best
from lmfmri.encoding.operators import TooSmallError
from lmfmri.encoding.products import CPU_BLOCK
from lmfmri.encoding.scores import RidgeScores
from lmfmri.errors import InputError

_GPU_SHARE = 0.7  # of its spare memory, for a block of voxels


class Tabulator(ABC):
    """One model on a device, which scores any number of voxels at any alphas.

    `top` is the design's largest eigenvalue. With `widen`, responsive voxels whose inner folds
    choose an end of the grid go on past it, a step at a time, while they improve.
    """

    def __init__(
        self, alphas: ArrayLike, top: float, criterion: Criterion, device: str, *, widen: bool
    ) -> None:
        if criterion not in ("r", "r2"):
            raise InputError(f"criterion must be 'r' or 'r2'; found {criterion!r}.")
        self._criterion, self._device = criterion, resolve_device(device)
        self.alphas = check_alphas(alphas)
        self._further: Sequence[list[float]] = []
        if widen:
            self.alphas = slide(self.alphas, top)
            self._further = beyond(self.alphas, top)

    @property
    def wants_batches(self) -> bool:
        """Whether many voxels are best scored in one call. A GPU idles between small products."""
        return self._device.type != "cpu"

    @abstractmethod
    def tabulate(
        self,
        responses: Sequence[Array],
        alphas: list[float],
        only: Mask | None = None,
        *,
        joint: bool = True,
    ) -> Fits:
        """Return the scores of every fit at these alphas, as (alphas, fits, test scores, voxels).

        The first fit is of the model alone. If there is a second band, `joint` ones follow. With
        a (test scores, voxels) mask, `only` those are scored, and the others are NaN.
        """

    def tabulate_widening(
        self, responses: Sequence[Array], pools: Pools, *, joint: bool = True
    ) -> tuple[Array, Fits]:
        """Tabulate the grid, and go on past its ends for each pool and fold that chooses one.

        Returns the alphas, falling so that the larger wins a tie, and their table.
        """
        alphas = self.alphas.tolist()
        inner, test = self.tabulate(responses, alphas, joint=joint)
        found = {alpha: (inner[n], test[n]) for n, alpha in enumerate(alphas)}
        for further in self._further:
            with suppress(TooSmallError):
                for end, alpha in pairwise(further):
                    falling = sorted(found, reverse=True)
                    means, counts = pools.means(np.array([found[each][0][0] for each in falling]))
                    least = responsive_r(pools.n_scans) / np.sqrt(counts)
                    responds = means[falling.index(end)] > (least if self._criterion == "r" else 0)
                    if not (stuck := responds & (first_best(means) == falling.index(end))).any():
                        break
                    only = pools.spread(stuck)
                    inner, test = self.tabulate(responses, [alpha], only, joint=joint)
                    found[alpha] = inner[0], test[0]
        falling = sorted(found, reverse=True)
        return np.array(falling), Fits.stack([found[alpha] for alpha in falling])

    def score_in_pools(
        self, responses: Sequence[Array], pools: Pools, *, joint: bool = False
    ) -> tuple[RidgeScores, Fits]:
        """Return the model's scores at the alphas that the pools choose, and the whole table."""
        alphas, table = self.tabulate_widening(responses, pools, joint=joint)
        alone = Fits(table.inner[:, 0], table.test[:, 0])
        inner, test = alone.take(chosen := pools.best(alone.inner))
        alpha = np.where(np.isnan(inner), np.nan, alphas[chosen])
        return RidgeScores(test, alpha, inner, self.alphas), table

    def _in_blocks(
        self, work: Callable[[slice], None], n_voxels: int, voxel_bytes: int, room: int
    ) -> None:
        """Call `work` on spans of the voxels, which on a CPU hold at most `room` bytes at once.

        A GPU takes as many as fit, since it launches as many kernels for a few voxels as for all.
        """
        n_workers = 1
        if self._device.type == "cpu":
            most = room // voxel_bytes
            n_workers = max(1, min(torch.get_num_threads(), most // (CPU_BLOCK // 4)))
            size = min(most // n_workers, CPU_BLOCK)
        else:
            size = min(n_voxels, int(_GPU_SHARE * spare_bytes(self._device)) // voxel_bytes)

        def in_spans(size: int) -> None:
            spans = [slice(start, start + size) for start in range(0, n_voxels, size)]
            on_each_core(work, spans, n_workers)

        with exact_float32():
            halving(in_spans, max(1, size))
