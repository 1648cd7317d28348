"""The solver in the space of features, for long subjects and for a held-out test.

It fits each training set by itself. With `X' X = V diag(w) V'` on that set, another fold `f` gets

    p_f = (X_f V) diag(1 / (w + alpha)) V' X' y.

`X' X` and `X' y` are sums over folds, so each fold's voxels are read once. A fold with more rows
than features is first turned into the basis of its columns, which changes no product. Where the
features outnumber all rows, `V' X' = diag(sqrt(w)) U'` comes from `X X' = U diag(w) U'` instead.
The second band is the low-rank update of `update.py`.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.sparse.linalg import eigsh
from torch import Tensor

from lmfmri.arrays import Array, Mask
from lmfmri.compute import linear, packed
from lmfmri.encoding.alphas import BAND_RATIOS, Criterion
from lmfmri.encoding.choice import Fits
from lmfmri.encoding.operators import FLOAT32_MIN_SHRINKAGE, TooSmallError
from lmfmri.encoding.products import CPU_BLOCK, standardise, to_tensor
from lmfmri.encoding.sizing import BLOCK_BYTES, training_sets
from lmfmri.encoding.spectrum import centre, check_designs, kernel_of, reduce_rows
from lmfmri.encoding.splits import Holdout, count_training_folds
from lmfmri.encoding.tabulator import Tabulator

# Rounding grows with the root of the largest eigenvalue over alpha. These ratios keep R to 1e-4.
_MAX_RATIO = {torch.float32: 1e6, torch.float64: 1e13}
_NO_AXIS = 1e-14  # an eigenvalue below this share of the largest is only rounding


class _Fit(NamedTuple):
    """One training set on the device, along its principal axes.

    Attributes
    ----------
    reading : gives `V' X' y`, from the sum of the folds' `X' y` or else from their rows.
    held : `X_f V`, for each fold that it predicts.
    nuisance, nuisance_gram : `V' X' Z` and `Z' Z`.
    """

    train: list[int]
    values: Tensor
    reading: Tensor
    held: dict[int, Tensor]
    nuisance: Tensor
    nuisance_gram: Tensor


class DirectSolver(Tabulator):
    """Scores voxels by a fit to each training set. `nuisance` is a narrow second band."""

    def __init__(
        self,
        designs: Sequence[ArrayLike],
        nuisance: Sequence[ArrayLike] | None,
        alphas: ArrayLike,
        criterion: Criterion = "r",
        device: str = "auto",
        *,
        widen: bool = False,
        holdout: Holdout | None = None,
    ) -> None:
        x = check_designs(designs)
        z = [fold[:, :0] for fold in x] if nuisance is None else check_designs(nuisance)
        self._holdout, self._n_folds = holdout, len(x)
        self._n_train = n_train = count_training_folds(len(x), holdout)
        self._n_features, self._n_nuisance = x[0].shape[1], z[0].shape[1]
        self._is_wide = self._n_features > sum(map(len, x[:n_train]))
        self._bytes_per_voxel = 3 * sum(map(len, x))
        z = list(map(centre, z))
        if self._is_wide:
            square, n_rows = kernel_of(x), sum(map(len, x[:n_train]))
            whole = square[:n_rows, :n_rows]
        else:
            self._bases: list[Tensor | None] = [None] * len(x)
            x, z = self._reduce(x, z)
            square = whole = sum((fold.T @ fold for fold in x[1:n_train]), x[0].T @ x[0])
        self._top = _largest_eigenvalue(whole)
        power = sum(np.square(fold).sum() for fold in z[:n_train])
        self._balance = float(power / (np.trace(whole) or 1))
        super().__init__(alphas, self._top, criterion, device, widen=widen)
        fits = self._top / self.alphas[-1] > FLOAT32_MIN_SHRINKAGE and self._suits(torch.float32)
        self._dtype = torch.float32 if fits else torch.float64

        self._nuisance = [self._upload(fold) for fold in z]
        sets = training_sets(len(x), holdout)
        if self._is_wide:
            self._fits = [self._fit_to_kernel(square, z, *each) for each in sets]
        else:
            self._fits = [self._fit_to_gram(square, x, z, *each) for each in sets]
            self._columns = [self._pack(fold.T) for fold in x[:n_train]]
            self._bases = [b if b is None else self._pack(b.numpy()) for b in self._bases]

    def tabulate(
        self,
        responses: Sequence[Array],
        alphas: list[float],
        only: Mask | None = None,
        *,
        joint: bool = True,
    ) -> Fits:
        if not self._suits(self._dtype, min(alphas)):
            raise TooSmallError(
                f"Alpha {min(alphas):g} is too small for features of this scale. Scale them down."
            )
        folds = [to_tensor(fold, torch.device("cpu")) for fold in responses]
        n_fits = 1 + len(BAND_RATIOS) if joint and self._n_nuisance else 1
        n_scores = self._holdout.n_test * self._holdout.stretches if self._holdout else len(folds)
        table = np.full((2, len(alphas), n_fits, n_scores, folds[0].shape[1]), np.nan)
        voxels = None if only is None else np.flatnonzero(only.any(axis=0))

        def work(span: slice) -> None:
            at = span if voxels is None else voxels[span]
            block = [fold[:, at] for fold in folds]
            table[..., at] = self._score(block, alphas, (n_fits, n_scores)).cpu().numpy()

        n_voxels = table.shape[-1] if voxels is None else len(voxels)
        self._in_blocks(work, n_voxels, self._bytes_per_voxel * self._dtype.itemsize, BLOCK_BYTES)
        return Fits(*(table if only is None else np.where(only, table, np.nan)))

    def _score(self, block: list[Tensor], alphas: list[float], shape: tuple[int, int]) -> Tensor:
        """Return (inner and test, alphas, fits, test scores, voxels) for a block of voxels."""
        y, norm = standardise(block, self._device, self._dtype)
        if not self._is_wide:
            y = [
                own if b is None else linear(own, b) for own, b in zip(y, self._bases, strict=True)
            ]
            products = [linear(*pair) for pair in zip(y, self._columns, strict=False)]
        with_nuisance = [own @ z for own, z in zip(y, self._nuisance, strict=True)]
        table = norm.new_zeros((2, len(alphas), *shape, norm.shape[1]), dtype=torch.float64)
        inner, test = table
        for fit in self._fits:
            if self._is_wide:
                along_axes = linear(torch.cat([y[n] for n in fit.train], dim=1), fit.reading)
            else:
                along_axes = linear(_sum_of([products[n] for n in fit.train]), fit.reading)
            nuisance = _sum_of([with_nuisance[n] for n in fit.train]) if shape[0] > 1 else None
            for index, alpha in enumerate(alphas):
                for fold, predictions in self._predict(fit, alpha, along_axes, nuisance).items():
                    for kind, prediction in enumerate(predictions):
                        found = inner[index, kind], test[index, kind]
                        self._record(*found, fit, fold, prediction, y[fold], norm[fold])
        inner /= self._n_train if self._holdout else self._n_folds - 1
        return table

    def _predict(
        self, fit: _Fit, alpha: float, along_axes: Tensor, with_nuisance: Tensor | None
    ) -> dict[int, list[Tensor]]:
        """Return each held fold's (voxels, rows): from the model alone, then from both bands."""
        shrinkage = 1 / (fit.values + alpha)
        weights = along_axes * shrinkage.to(self._dtype)
        found = {fold: [linear(weights, held)] for fold, held in fit.held.items()}
        if with_nuisance is None:
            return found
        explained = fit.nuisance * shrinkage[:, None]  # the weights that predict Z itself
        values, vectors = torch.linalg.eigh(fit.nuisance_gram - fit.nuisance.T @ explained)
        explained, vectors = explained.to(self._dtype), vectors.to(self._dtype)
        left_over = (with_nuisance - along_axes @ explained) @ vectors
        for fold, held in fit.held.items():
            errors = vectors.T @ (self._nuisance[fold].T - linear(explained.T.contiguous(), held))
            for ratio in BAND_RATIOS:
                b = left_over / (values.clip(min=0) + (alpha * self._balance or 1) / ratio)
                found[fold].append(torch.addmm(found[fold][0], b.to(self._dtype), errors))
        return found

    def _record(
        self,
        inner: Tensor,
        test: Tensor,
        fit: _Fit,
        fold: int,
        prediction: Tensor,
        y: Tensor,
        norm: Tensor,
    ) -> None:
        """Add a prediction's score to the (test scores, voxels) that it belongs to."""
        length = torch.linalg.vector_norm(prediction, dim=1)
        products = prediction.mul_(y)
        along = products.sum(dim=1) / norm
        score = along / length if self._criterion == "r" else (2 * along - length**2 / norm) / norm
        if self._holdout is None and len(fit.held) == 1:
            test[fold] = along / length
        elif self._holdout is None:
            inner[sum(fit.held) - fold] += score  # the other held fold is the test
        elif fold < self._n_train:
            inner += score
        else:
            n = self._holdout.stretches
            sums = torch.stack([each.sum(dim=1) for each in products.tensor_split(n, dim=1)])
            test[(fold - self._n_train) * n :][:n] = n * sums / (length * norm)

    def _reduce(self, x: list[Array], z: list[Array]) -> tuple[list[Array], list[Array]]:
        """Put each training fold in the basis of its columns. A test fold keeps its stretches."""
        folds = []
        for number, own in enumerate(zip(x, z, strict=True)):
            basis, both = reduce_rows(*own) if number < self._n_train else (None, np.hstack(own))
            self._bases[number] = None if basis is None else torch.from_numpy(basis)
            folds.append(both if number < self._n_train else centre(both))
        return [f[:, : self._n_features] for f in folds], [f[:, self._n_features :] for f in folds]

    def _fit_to_gram(
        self, gram: Array, x: list[Array], z: list[Array], train: list[int], held: list[int]
    ) -> _Fit:
        own = gram.copy()
        for fold in (fold for fold in held if fold < self._n_train):
            own -= x[fold].T @ x[fold]
        values, vectors = _principal_axes(own)
        nuisance = vectors.T @ np.sum([x[n].T @ z[n] for n in train], axis=0)
        predicting = {fold: x[fold] @ vectors for fold in held}
        return self._fit(train, values, vectors.T, predicting, nuisance, z)

    def _fit_to_kernel(
        self, kernel: Array, z: list[Array], train: list[int], held: list[int]
    ) -> _Fit:
        rows = [np.arange(*edges) for edges in pairwise(np.cumsum([0, *map(len, z)]))]
        own = np.concatenate([rows[n] for n in train])
        values, vectors = _principal_axes(kernel[np.ix_(own, own)])
        root = np.sqrt(values)
        inverse = 1 / np.where(root > 0, root, np.inf)
        predicting = {f: kernel[np.ix_(rows[f], own)] @ vectors * inverse for f in held}
        vectors *= root
        nuisance = vectors.T @ np.vstack([z[n] for n in train])
        return self._fit(train, values, vectors.T, predicting, nuisance, z)

    def _fit(
        self,
        train: list[int],
        values: Array,
        reading: Array,
        held: Mapping[int, Array],
        nuisance: Array,
        z: list[Array],
    ) -> _Fit:
        gram = np.sum([z[n].T @ z[n] for n in train], axis=0)
        exact = [torch.from_numpy(each).to(self._device) for each in (values, nuisance, gram)]
        predicting = {fold: self._pack(each) for fold, each in held.items()}
        return _Fit(train, exact[0], self._pack(reading), predicting, *exact[1:])

    def _suits(self, dtype: torch.dtype, alpha: float | None = None) -> bool:
        return bool(self._top <= _MAX_RATIO[dtype] * (alpha or self.alphas[0]))

    def _upload(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device, self._dtype)

    def _pack(self, weights: Array) -> Tensor:
        return packed(self._upload(weights), CPU_BLOCK)


def _sum_of(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _principal_axes(square: Array) -> tuple[Array, Array]:
    """Return the eigenvalues and vectors of a Gram matrix, which is overwritten."""
    values, vectors = linalg.eigh(square.T, overwrite_a=True, check_finite=False, driver="evd")
    return np.where(values > _NO_AXIS * values[-1], values, 0), vectors


def _largest_eigenvalue(square: Array) -> float:
    if len(square) < 100 or not square.any():
        return float(np.linalg.eigvalsh(square)[-1])
    return float(eigsh(square, 1, rng=0, return_eigenvectors=False)[0])
