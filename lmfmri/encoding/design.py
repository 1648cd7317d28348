"""Sparse (scans, events) matrices, whose product with the events' features is a design."""

import math

import numpy as np
from scipy import sparse

from lmfmri.arrays import Array, Indices

_BOXCAR_SECONDS = 1.0
_OVERSAMPLING = 10
_HRF_SECONDS = 32.0
_LEAD_SECONDS = 24.0  # how long before the first scan the fine time grid starts
# The peak's and the undershoot's delay, their dispersion, and the undershoot's size.
_HRFS = {"spm": (6, 16, 1.0, 0.167), "glover": (6, 12, 0.9, 0.48)}
_LANCZOS_LOBES = 3


def hrf_matrix(event_times: Array, scan_times: Array, hrf: str = "spm") -> sparse.csr_array:
    """Make each event a 1 s boxcar, convolved with the "spm" or the "glover" response.

    Equal to nilearn's `compute_regressor(..., hrf, scan_times, oversampling=10)` on each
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

    step = np.append(0.0, np.cumsum(_response(float(np.diff(scan_times).min()), *_HRFS[hrf])))
    position = np.interp(scan_times, fine, np.arange(len(fine)))
    below = position.astype(np.int64)

    # Each event reaches a short run of scans.
    begin = np.searchsorted(below + 1, on)
    counts = np.searchsorted(below, off + len(step)) - begin
    events = np.repeat(np.arange(len(on)), counts)
    scans = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts - begin, counts)

    def response(index: Indices) -> Array:
        rise = step.take(index - on[events] + 1, mode="clip")
        return np.asarray(rise - step.take(index - off[events] + 1, mode="clip"))

    weight = (position - below)[scans]
    values = (1 - weight) * response(below[scans]) + weight * response(below[scans] + 1)
    return sparse.csr_array((values, (scans, events)), shape=(n_scans, len(on)))


def lanczos_matrix(event_times: Array, scan_times: Array) -> sparse.csr_array:
    """Make each event an impulse, low-passed to the scan rate by a three-lobed Lanczos window."""
    position = (event_times - scan_times[0]) / (scan_times[1] - scan_times[0])
    scans = np.floor(position)[:, None] + np.arange(1 - _LANCZOS_LOBES, _LANCZOS_LOBES + 1)
    events, tap = np.nonzero((scans >= 0) & (scans < len(scan_times)))
    distance = scans[events, tap] - position[events]
    values = np.sinc(distance) * np.sinc(distance / _LANCZOS_LOBES)
    places = (scans[events, tap].astype(np.int64), events)
    return sparse.csr_array((values, places), shape=(len(scan_times), len(position)))


def _response(tr: float, peak: float, trough: float, dispersion: float, ratio: float) -> Array:
    """A difference of gamma densities on the fine grid, summing to one."""
    dt = tr / _OVERSAMPLING
    t = (np.linspace(0, _HRF_SECONDS, round(_HRF_SECONDS / dt)) - dt).clip(min=0) / dispersion
    up, down = (t ** (d / dispersion - 1) / math.gamma(d / dispersion) for d in (peak, trough))
    hrf = np.exp(-t) * (up - ratio * down)
    return np.asarray(hrf / hrf.sum())
