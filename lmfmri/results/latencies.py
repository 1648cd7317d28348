"""The score at each latency after a word's onset, over all sensors, for EEG, MEG and ECoG."""

from typing import TYPE_CHECKING

import numpy as np

from lmfmri.arrays import Array
from lmfmri.results.erp import Rows
from lmfmri.results.records import Result
from lmfmri.stats.group import mean_of_known
from lmfmri.stats.paired import estimate

if TYPE_CHECKING:
    from lmfmri.results.collection import Results


def latency_rows(results: Results) -> Rows:
    if results.analysis.unit != "word":
        return []
    return [
        {"model": result.model, "subject": row["subject"], "latency": latency, "brain_score": score}
        for result in results
        for row, scores in zip(result.subjects, _scores(results, result), strict=True)
        for latency, score in zip(results.analysis.space.latencies, scores.tolist(), strict=True)
    ]


def latency_mean_rows(results: Results) -> Rows:
    """Each interval is for its latency alone."""
    rows = []
    for result in results if results.analysis.unit == "word" else ():
        by_fold = _over_sensors(results, result, results.maps.by_fold(result.model))
        means = mean_of_known(_scores(results, result))
        for index, latency in enumerate(results.analysis.space.latencies):
            found = estimate(by_fold[..., index]).around(float(means[index]))
            rows.append(
                {"model": result.model, "latency": latency, "brain_score": found.value}
                | {"low": found.low, "high": found.high}
            )
    return rows


def _scores(results: Results, result: Result) -> Array:
    return _over_sensors(results, result, results.maps.by_subject(result.model))


def _over_sensors(results: Results, result: Result, by_subject: Array) -> Array:
    """Turn (subjects, ..., channels) into (subjects, ..., latencies)."""
    means = []
    for row, values in zip(result.subjects, by_subject, strict=True):
        space, channels = results.analysis.grid_of(row["subject"])
        means.append(mean_of_known(space.spread(channels, values[..., : len(channels)].T)).T)
    return np.array(means)
