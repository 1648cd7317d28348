"""How well word rate fits the BOLD when the words are moved in time: a check on a study's clock."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.study import Study
from lmfmri.encoding.design import hrf_matrix

MAX_LAG_SECONDS = 20
_SAMPLE_VOXELS = 1000


def fit_by_lag(
    study: Study, subjects: Iterable[NDArray[np.float32]]
) -> dict[str, NDArray[np.float64]]:
    """Return `lags` in seconds, and the `fit` at each: the mean squared correlation with word rate.

    Each subject is (voxels, scans), with the folds end to end. A positive lag delays the words.
    """
    n = int(MAX_LAG_SECONDS / study.tr)
    shifts, rates = np.arange(-n, n + 1), []
    for run in study.runs:
        timings = run.story.timings
        events = timings.offsets[timings.is_word] - run.first_scan_at + n * study.tr
        rate = hrf_matrix(events, study.tr * np.arange(run.n_scans + 2 * n)).sum(axis=1)
        shifted = np.column_stack([rate[n - shift :][: run.n_scans] for shift in shifts])
        trend = np.vander(np.linspace(-1, 1, run.n_scans), 2)
        rates.append(shifted - trend @ np.linalg.lstsq(trend, shifted)[0])
    x = np.vstack([rates[fold.run][fold.start : fold.stop] for fold in study.folds])
    fits = []
    for series in subjects:
        y = series[:: max(1, len(series) // _SAMPLE_VOXELS)]
        sizes = np.outer(np.linalg.norm(y, axis=1), np.linalg.norm(x, axis=0))
        fits.append(((y @ x / sizes.clip(min=1e-30)) ** 2).mean(axis=0))
    return {"lags": study.tr * shifts, "fit": np.mean(fits, axis=0)}
