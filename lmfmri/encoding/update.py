"""A narrow second band, as a low-rank update of each fold's ridge fit.

Minimising `|y - X w - Z b|^2 + alpha |w|^2 + beta |b|^2` on runs whose hat matrix is `H` gives

    b = (Z' (I - H) Z + beta I)^-1 Z' (I - H) y,

and adds `E b` to a held-out prediction, where `E` is what the fit of `X` leaves unpredicted of `Z`
there. In the eigenbasis of `Z' (I - H) Z`, each further beta costs one division.

A fit to all runs, with the held-out ones replaced by their predictions, is the training fit. So
with `R` for what the fit to all runs leaves of `Z`, `Z' (I - H) y` is `R'` times `y` so filled in.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from lmfmri.arrays import Array


@dataclass(frozen=True)
class Update:
    """What the second band adds to each fold's prediction.

    Entry [t, v] is for predicting run `v` when run `t` is the test run; there are k regressors.

    Attributes
    ----------
    residuals : per run, `R'` as (k, rows).
    rotation : (runs, runs, k, k), which takes `Z' (I - H) y` to that eigenbasis.
    shrinkage : (betas, runs, runs, k, 1), which turns that into `b`.
    errors : per run `v`, `E'` as (runs, k, rows).
    """

    residuals: list[Array]
    rotation: Array
    shrinkage: Array
    errors: list[Array]


def count_update(rows: list[int], n_nuisance: int) -> int:
    return n_nuisance * sum(rows) * len(rows) * (len(rows) + 3) // 2


def build_update(
    nuisance: Array,
    root: Array,
    errors: Mapping[tuple[int, int], Array],
    runs: list[slice],
    penalties: Array,
) -> Update:
    """Return the second band's operators for one alpha.

    `root @ root.T` is the hat matrix of all runs, and `errors[t, v]` is `E`.
    """
    fits = list(combinations_with_replacement(range(len(runs)), 2))
    fit_of = np.empty((len(runs), len(runs)), dtype=np.int64)
    filled = np.repeat(nuisance.T[None], len(fits), axis=0)
    for index, (t, v) in enumerate(fits):
        fit_of[t, v] = fit_of[v, t] = index
        for a, b in {(t, v), (v, t)}:
            filled[index, :, runs[b]] -= errors[a, b].T
    flat = filled.reshape(-1, len(nuisance))
    flat -= (flat @ root) @ root.T
    for index, (t, v) in enumerate(fits):
        filled[index, :, runs[t]] = filled[index, :, runs[v]] = 0
    values, vectors = np.linalg.eigh(filled @ nuisance)
    shrinkage = 1 / (values.clip(min=0)[fit_of] + penalties[:, None, None, None])
    rotated = [
        np.stack([(errors[t, v] @ vectors[fit_of[t, v]]).T for t in range(len(runs))])
        for v in range(len(runs))
    ]
    residual = nuisance - root @ (root.T @ nuisance)
    residuals: list[Array] = [residual[run].T for run in runs]
    return Update(residuals, vectors.mT[fit_of], shrinkage[..., None], rotated)
