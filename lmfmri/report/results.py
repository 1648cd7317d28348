"""The stored record of a scored model, from which every view is made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lmfmri.stats.group import Array, mean_of_known


@dataclass(frozen=True, kw_only=True)
class Description:
    """What is known of a model apart from any brain.

    Attributes
    ----------
    source : the model's key.
    metrics : perplexities, NaN where the model has none, and labels that say what they measure.
    curves : for a trained model, (step, value) pairs by metric.
    facts : what the methods paragraph says of it, besides its `params`.
    uses : the keys of the entries that it was made from. Release 0.1 recorded none.
    """

    model: str
    family: str
    trained: bool
    source: str
    metrics: dict[str, Any]
    params: dict[str, Any]
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    step: int | None = None
    checkpoint: str | None = None
    facts: dict[str, Any] = field(default_factory=dict, repr=False)
    uses: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True, kw_only=True)
class Result(Description):
    """One model, scored under one analysis: a study with its feature and ridge settings.

    Attributes
    ----------
    subjects : per subject, the columns of `scores.parquet` that differ between subjects.
    summaries : the keys of its "scores", and of any "null", "layers" and "subject_maps".
    p_values : of the score and of the gain, against shifts of the stimulus.
    """

    simulated: bool
    analysis: str
    summaries: dict[str, str]
    subjects: list[dict[str, Any]]
    p_values: dict[str, float]

    def column(self, name: str) -> Array:
        return np.array([row.get(name, math.nan) for row in self.subjects])

    def mean(self, name: str) -> float:
        return float(mean_of_known(self.column(name)))

    @property
    def scores(self) -> list[float]:
        scores = [row["brain_score"] for row in self.subjects]
        return [score for score in scores if not math.isnan(score)]

    @property
    def brain_score(self) -> float:
        return float(np.mean(self.scores)) if self.scores else math.nan

    @property
    def standard_error(self) -> float:
        """Over subjects, so it holds for this story only."""
        n = len(self.scores)
        return float(np.std(self.scores, ddof=1)) / math.sqrt(n) if n > 1 else math.nan

    @cached_property
    def ceiling(self) -> float:
        return self.mean("noise_ceiling")

    def share_of_ceiling(self, score: float) -> float:
        """Divide by the group's ceiling, since one subject's is too noisy to divide by."""
        return score / self.ceiling if self.ceiling > 0 else math.nan

    def covers(self, other: Result) -> bool:
        """Whether this is of the same model, and has every number that the other has."""
        return (
            self.source == other.source
            and other.summaries.keys() <= self.summaries.keys()
            and holds_numbers(self._numbers(), other._numbers())
        )

    def _numbers(self) -> dict[Any, float]:
        numbers: dict[Any, Any] = self.metrics | self.p_values
        for row in self.subjects:
            numbers |= {(name, row["subject"]): value for name, value in row.items()}
        for name, points in self.curves.items():
            numbers |= {(name, step): value for step, value in points}
        return {name: value for name, value in numbers.items() if isinstance(value, float)}


def holds_numbers[K](own: Mapping[K, float], other: Mapping[K, float]) -> bool:
    """Whether `own` has each of the other's known numbers, within rounding."""
    return all(
        math.isclose(own.get(name, math.nan), value, rel_tol=1e-7, abs_tol=1e-6)
        for name, value in other.items()
        if math.isfinite(value)
    )
