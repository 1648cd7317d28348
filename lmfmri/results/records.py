"""The stored record of a scored model, from which every view is made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lmfmri.arrays import Array
from lmfmri.errors import InputError
from lmfmri.models.names import ModelId
from lmfmri.stats.group import mean_of_known
from lmfmri.stats.paired import Estimate, estimate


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

    @cached_property
    def id(self) -> ModelId:
        return ModelId.parse_row(self.model)

    @property
    def origin(self) -> str:
        """The key of its training, which is known before its weights are; or else of the model."""
        trainings = (key for key in self.uses if key.startswith("training/"))
        return next(trainings, self.source)

    def without_seed(self) -> str:
        """Return the name that it shares with its other seeds."""
        name = self.id.with_seed(None)
        if self.checkpoint and "seed" in self.params:  # `grid` has put that in its name
            name = replace(name, base=name.base.replace(f"-seed{self.params['seed']}", ""))
        return str(name)


@dataclass(frozen=True, kw_only=True)
class Result(Description):
    """One model, scored under one analysis: a study with its feature and ridge settings.

    Attributes
    ----------
    subjects : per subject, the columns of `scores.parquet` that differ between subjects.
    summaries : the keys of what each control has stored, by its kind.
    p_values : of the score and of the gain, against shifts of the stimulus.
    folds : the score, baseline and gain as (subjects, folds), with NaN where a subject lacks a
        fold. Release 0.1 recorded none.
    """

    simulated: bool
    analysis: str
    summaries: dict[str, str]
    subjects: list[dict[str, Any]]
    p_values: dict[str, float]
    folds: dict[str, list[list[float]]] = field(default_factory=dict, repr=False)

    def column(self, name: str) -> Array:
        return np.array([row.get(name, math.nan) for row in self.subjects])

    def mean(self, name: str) -> float:
        return float(mean_of_known(self.column(name)))

    def has(self, column: str) -> bool:
        return math.isfinite(self.mean(column))

    @property
    def scores(self) -> list[float]:
        scores = [row["brain_score"] for row in self.subjects]
        return [score for score in scores if not math.isnan(score)]

    @property
    def brain_score(self) -> float:
        return float(np.mean(self.scores)) if self.scores else math.nan

    def place_of(self, subject: str) -> int:
        if subject not in (names := [row["subject"] for row in self.subjects]):
            known = ", ".join(map(repr, names))
            raise InputError(f"There is no subject {subject!r}; they are {known}.")
        return names.index(subject)

    def of_subject(self, subject: str) -> Result:
        """Return this with the scores of one subject alone."""
        at = self.place_of(subject)
        folds = {name: values[at : at + 1] for name, values in self.folds.items()}
        return replace(self, subjects=self.subjects[at : at + 1], folds=folds)

    def by_fold(self, measure: str) -> Array:
        """Return a measure as (subjects, folds), or as (subjects, 1) if folds were not recorded."""
        return np.array(self.folds[measure]) if self.folds else self.column(measure)[:, None]

    def estimate(self, measure: str = "brain_score") -> Estimate:
        """Return the score or gain, with an interval that allows for listeners and story."""
        return estimate(self.by_fold(measure))

    @property
    def standard_error(self) -> float:
        return self.estimate().standard_error

    @cached_property
    def ceiling(self) -> float:
        return self.mean("noise_ceiling")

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
