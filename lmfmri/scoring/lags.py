"""How well word rate fits the BOLD when the words are moved in time: a check on a study's clock."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.recording import Subject, map_subject
from lmfmri.data.study import Study
from lmfmri.encoding.design import hrf_matrix
from lmfmri.store import Store, make_key

MAX_LAG_SECONDS = 20
_MAX_SUBJECTS, _SAMPLE_VOXELS = 30, 1000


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
        events = timings.offsets[timings.is_word] - run.clock.start + n * study.tr
        rate = hrf_matrix(events, study.tr * np.arange(run.clock.n + 2 * n)).sum(axis=1)
        shifted = np.column_stack([rate[n - shift :][: run.clock.n] for shift in shifts])
        trend = np.vander(np.linspace(-1, 1, run.clock.n), 2)
        rates.append(shifted - trend @ np.linalg.lstsq(trend, shifted)[0])
    x = np.vstack(study.splits.of_runs(rates))
    fits = []
    for series in subjects:
        y = series[:: max(1, len(series) // _SAMPLE_VOXELS)]
        sizes = np.outer(np.linalg.norm(y, axis=1), np.linalg.norm(x, axis=0))
        fits.append(((y @ x / sizes.clip(min=1e-30)) ** 2).mean(axis=0))
    return {"lags": study.tr * shifts, "fit": np.mean(fits, axis=0)}


def lags_key(subjects: list[Subject], story_key: str) -> str:
    return make_key("lags", subjects=[s.key for s in subjects[:_MAX_SUBJECTS]], stimulus=story_key)


def store_lags(store: Store, key: str, study: Study, subjects: list[Subject]) -> None:
    series = (map_subject(store, each.key) for each in subjects[:_MAX_SUBJECTS])
    store.write_arrays(key, fit_by_lag(study, series))


def describe_lags(store: Store, key: str) -> str:
    found = store.read_arrays(key)
    best = found["lags"][found["fit"].argmax()]
    place = f"{abs(best):g} s {'later' if best > 0 else 'earlier'}" if best else "as they are timed"
    return (
        f"Word rate fits the BOLD best with the words {place}, of lags up to {MAX_LAG_SECONDS} s. "
        "No result is changed by this; a lag of several scans suggests a wrong first_scan_at."
    )
