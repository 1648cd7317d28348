"""From word features to a design matrix: each token is a 1 s boxcar, convolved with SPM's HRF."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Times = NDArray[np.floating[Any]]

_BOXCAR_SECONDS = 1.0
_OVERSAMPLING = 10
_HRF_SECONDS = 32.0
_LEAD_SECONDS = 24.0  # how long before the first scan the fine time grid starts


def hrf_matrix(event_times: Times, scan_times: Times) -> sparse.csr_array:
    """Return the (scans, events) matrix whose product with features is their design.

    Equal to nilearn's `compute_regressor(..., "spm", scan_times, oversampling=10)` on each
    feature. A boxcar's response is the difference of two step responses, so nothing is convolved.
    Times are in seconds, and `scan_times` are evenly spaced.
    """
    n_scans, first, last = len(scan_times), scan_times[0], scan_times[-1]
    start, stop = first - _LEAD_SECONDS, last * (1 + 1 / (n_scans - 1))
    n_fine = (n_scans - 1) / (last - first) * (stop - first + _LEAD_SECONDS) * _OVERSAMPLING + 1
    fine = np.linspace(start, stop, round(n_fine))
    on = np.searchsorted(fine, event_times).clip(max=len(fine) - 1)
    off = np.searchsorted(fine, event_times + _BOXCAR_SECONDS).clip(max=len(fine) - 1)
    off += (off == on) & (off < len(fine) - 1)

    step = np.append(0.0, np.cumsum(_spm_hrf(float(np.diff(scan_times).min()))))
    position = np.interp(scan_times, fine, np.arange(len(fine)))
    below = position.astype(np.int64)

    # Each event reaches a short run of scans.
    begin = np.searchsorted(below + 1, on)
    counts = np.searchsorted(below, off + len(step)) - begin
    events = np.repeat(np.arange(len(on)), counts)
    scans = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts - begin, counts)

    def response(index: NDArray[np.int64]) -> Times:
        rise = step.take(index - on[events] + 1, mode="clip")
        return np.asarray(rise - step.take(index - off[events] + 1, mode="clip"))

    weight = (position - below)[scans]
    values = (1 - weight) * response(below[scans]) + weight * response(below[scans] + 1)
    return sparse.csr_array((values, (scans, events)), shape=(n_scans, len(on)))


def _spm_hrf(tr: float) -> Times:
    """SPM's difference of gamma densities on the fine grid, summing to one."""
    dt = tr / _OVERSAMPLING
    t = (np.linspace(0, _HRF_SECONDS, round(_HRF_SECONDS / dt)) - dt).clip(min=0)
    hrf = np.exp(-t) * (t**5 / math.gamma(6) - 0.167 * t**15 / math.gamma(16))
    return np.asarray(hrf / hrf.sum())
