"""The solver in the space of scans, for nested folds. See `operators.py` for its equations.

It takes voxels through the alphas in blocks, within a memory budget.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lmfmri.arrays import Array, Mask
from lmfmri.encoding.alphas import BAND_RATIOS, Criterion, responsive_r
from lmfmri.encoding.choice import Fits
from lmfmri.encoding.operators import Operators, TooSmallError
from lmfmri.encoding.products import Block, Folds, Reader, to_tensor
from lmfmri.encoding.scores import TIE, RidgeScores
from lmfmri.encoding.tabulator import Tabulator

# An inner fold cancels the test run out of a sum, so a run that is this many times louder than
# another would drown it in float32 rounding.
_FLOAT32_MAX_RUN_RATIO = 10.0
_PEAK, _INNER, _TEST, _ALPHA = range(4)


class Solver(Tabulator):
    """Scores voxels by one model's operators. `exact` does so in float64 throughout."""

    def __init__(
        self,
        operators: Operators,
        alphas: ArrayLike,
        criterion: Criterion = "r",
        device: str = "auto",
        *,
        widen: bool = False,
        exact: bool = False,
    ) -> None:
        super().__init__(alphas, operators.top, criterion, device, widen=widen)
        self.operators, self._exact = operators, exact
        self._kept: dict[float, Folds] = {}
        self._readers: dict[torch.dtype, Reader] = {}

    @property
    def resident(self) -> bool:
        """Whether the operators of all alphas can be held at once."""
        return 4 * self.operators.entries * len(self.alphas) <= self.operators.room

    @property
    def wants_batches(self) -> bool:
        """Each call rebuilds operators that do not fit."""
        return not self.resident or super().wants_batches

    def score(self, responses: Sequence[Array]) -> RidgeScores:
        """Score one (scans, voxels) array per run, all on one scale as after z-scoring."""
        return self.score_and_flag(responses)[0]

    def score_and_flag(self, responses: Sequence[Array]) -> tuple[RidgeScores, Mask]:
        """Score, and flag the voxels whose runs differ too much in scale for float32."""
        runs = [to_tensor(run, torch.device("cpu")) for run in responses]
        shape = (4, len(runs), runs[0].shape[1])
        best = torch.full(shape, torch.nan, dtype=torch.float64, device=self._device)
        uneven = torch.zeros(shape[-1], dtype=torch.bool, device=self._device)

        def keep_best(
            only: Tensor | None, at: Any, block: Block, alpha: float, folds: Folds
        ) -> None:
            uneven[at] = block.norm.amax(0) > _FLOAT32_MAX_RUN_RATIO * block.norm.amin(0)
            (inner,), (test,), held = *folds.score(block, self._criterion, False), best[..., at]
            _offer(
                held, inner if only is None else inner.where(only[:, at], torch.nan), test, alpha
            )
            best[..., at] = held

        self._sweep(self.alphas.tolist(), runs, partial(keep_best, None))
        least = responsive_r(sum(self.operators.n_scans)) if self._criterion == "r" else 0
        for further in self._further:
            with suppress(TooSmallError):
                for end, alpha in pairwise(further):
                    if not (stuck := (best[_ALPHA] == end) & (best[_INNER] > least)).any():
                        break
                    voxels = stuck.any(dim=0).nonzero()[:, 0].cpu()
                    self._sweep([alpha], runs, partial(keep_best, stuck), voxels)
        inner, test, chosen = best[_INNER:].cpu().numpy()
        return RidgeScores(test, chosen, inner, self.alphas), uneven.cpu().numpy()

    def tabulate(
        self,
        responses: Sequence[Array],
        alphas: list[float],
        only: Mask | None = None,
        *,
        joint: bool = True,
    ) -> Fits:
        runs = [to_tensor(run, torch.device("cpu")) for run in responses]
        n_fits = 1 + len(BAND_RATIOS) if joint and self.operators.n_nuisance else 1
        shape = (2, len(alphas), n_fits, len(runs), runs[0].shape[1])
        table = torch.full(shape, torch.nan, dtype=torch.float64, device=self._device)

        def keep_all(at: Any, block: Block, alpha: float, folds: Folds) -> None:
            table[:, alphas.index(alpha)][..., at] = torch.stack(
                folds.score(block, self._criterion, joint)
            )

        voxels = None if only is None else torch.from_numpy(np.flatnonzero(only.any(axis=0)))
        self._sweep(alphas, runs, keep_all, voxels)
        return Fits(
            *(table.cpu().numpy() if only is None else np.where(only, table.cpu().numpy(), np.nan))
        )

    def _groups(self, alphas: list[float]) -> Iterator[dict[float, Folds]]:
        """Yield the alphas' operators in groups that fit the budget, dropping others as needed."""
        operators, kept = self.operators, self._kept
        group: dict[float, Folds] = {}

        def full(held: dict[float, Folds]) -> bool:
            used = sum(folds.n_bytes for folds in held.values())
            width = max((folds.dtype.itemsize for folds in held.values()), default=0)
            return used + width * operators.entries > operators.room

        for alpha in alphas:
            if alpha not in kept:
                if full(group):
                    yield group
                    group = {}
                while full(kept):
                    del kept[next(old for old in reversed(kept) if old not in group)]
                dense = not operators.summaries
                kept[alpha] = Folds(operators.build(alpha), dense, self._device, self._exact)
            group[alpha] = kept[alpha]
        yield group

    def _sweep(
        self,
        alphas: list[float],
        runs: list[Tensor],
        take: Callable[[Any, Block, float, Folds], None],
        voxels: Tensor | None = None,
    ) -> None:
        """Give `take` each block of all voxels, or of these: its place, itself, and each alpha."""
        for group in self._groups(alphas):
            self._sweep_group(group, runs, take, voxels)
            group.clear()

    def _sweep_group(
        self,
        group: dict[float, Folds],
        runs: list[Tensor],
        take: Callable[[Any, Block, float, Folds], None],
        voxels: Tensor | None,
    ) -> None:
        n_voxels = runs[0].shape[1] if voxels is None else len(voxels)

        def work(read: Reader, members: list[float], span: slice) -> None:
            at = span if voxels is None else voxels[span]
            block = read([run[:, at] for run in runs])
            for alpha in members:
                take(at, block, alpha, group[alpha])

        for dtype, members in groupby(group, key=lambda alpha: group[alpha].dtype):
            if dtype not in self._readers:
                self._readers[dtype] = Reader(self.operators, self._device, dtype)
            read = self._readers[dtype]
            sizes = (n_voxels, read.bytes_per_voxel, self.operators.block_room)
            self._in_blocks(partial(work, read, list(members)), *sizes)


def _offer(held: Tensor, inner: Tensor, test: Tensor, alpha: float) -> None:
    """Take a fit wherever its inner score is the best so far. The larger alpha wins a tie."""
    torch.fmax(held[_PEAK], inner, out=held[_PEAK])
    near = inner >= held[_PEAK] - TIE
    wins = near & ~((held[_ALPHA] > alpha) & (held[_INNER] >= held[_PEAK] - TIE))
    held[_INNER] = inner.where(wins, held[_INNER])
    held[_TEST] = test.where(wins, held[_TEST])
    held[_ALPHA].masked_fill_(wins, alpha)
