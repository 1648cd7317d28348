"""How well word rate fits the BOLD when the words are moved in time: a check on a study's clock."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.clock import Scans
from lmfmri.data.study import Study
from lmfmri.data.subject import Subject, map_subject
from lmfmri.encoding.design import hrf_matrix
from lmfmri.encoding.splits import Splits
from lmfmri.store import Store, make_key

MAX_LAG_SECONDS = 20
_MAX_SUBJECTS, _SAMPLE_VOXELS = 30, 1000


def fit_by_lag(
    study: Study, subjects: Iterable[tuple[Splits, NDArray[np.float32]]]
) -> dict[str, NDArray[np.float64]]:
    """Return `lags` in seconds, and the `fit` at each: the mean squared correlation with word rate.

    Each subject is its folds and its stored (voxels, scans). A positive lag delays the words.
    """
    step = study.tr or MAX_LAG_SECONDS
    lags, rates = (
        step * np.arange(-int(MAX_LAG_SECONDS / step), int(MAX_LAG_SECONDS / step) + 1),
        [],
    )
    for run in study.runs:
        timings, clock = run.story.timings, run.clock
        assert isinstance(clock, Scans)
        margin = math.ceil(MAX_LAG_SECONDS / clock.tr)
        scans = clock.tr * np.arange(clock.n + 2 * margin)
        events = timings.offsets[timings.is_word] - clock.start + margin * clock.tr
        times = scans[margin : margin + clock.n, None] - lags
        shifted = np.interp(times, scans, hrf_matrix(events, scans).sum(axis=1))
        trend = np.vander(np.linspace(-1, 1, clock.n), 2)
        rates.append(shifted - trend @ np.linalg.lstsq(trend, shifted)[0])
    fits = []
    for splits, series in subjects:
        x, y = np.vstack(splits.of_runs(rates)), series[:: max(1, len(series) // _SAMPLE_VOXELS)]
        sizes = np.outer(np.linalg.norm(y, axis=1), np.linalg.norm(x, axis=0))
        fits.append(((y @ x / sizes.clip(min=1e-30)) ** 2).mean(axis=0))
    return {"lags": np.asarray(lags, dtype=np.float64), "fit": np.mean(fits, axis=0)}


def lags_key(subjects: list[Subject], story_key: str) -> str:
    return make_key("lags", subjects=[s.tag for s in subjects[:_MAX_SUBJECTS]], stimulus=story_key)


def store_lags(store: Store, key: str, study: Study, subjects: list[Subject]) -> None:
    series = ((s.splits.uncensored(), map_subject(store, s.key)) for s in subjects[:_MAX_SUBJECTS])
    store.write_arrays(key, fit_by_lag(study, series))


def describe_lags(store: Store, key: str) -> str:
    found = store.read_arrays(key)
    best = found["lags"][found["fit"].argmax()]
    place = f"{abs(best):g} s {'later' if best > 0 else 'earlier'}" if best else "as they are timed"
    return (
        f"Word rate fits the BOLD best with the words {place}, of lags up to {MAX_LAG_SECONDS} s. "
        "No result is changed by this; a lag of several scans suggests a wrong first_scan_at."
    )
