"""The stored record of a scored model, from which every view is made."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lmfmri.stats.group import Array, mean_of_known
from lmfmri.store import Store, make_key


@dataclass(frozen=True, kw_only=True)
class Description:
    """What is known of a model apart from any brain.

    Attributes
    ----------
    source : the model's key.
    metrics : perplexities, NaN where the model has none, and labels that say what they measure.
    curves : for a trained model, (step, value) pairs by metric.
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

    def save(self, store: Store) -> None:
        store.write_json(make_key("result", model=self.model), asdict(self))


def load_results(store: Store) -> list[Result]:
    """Return the latest result under each model's name, best first."""
    results = [Result(**store.read_json(key)) for key in store.keys("result")]
    return sorted(results, key=lambda r: (-np.nan_to_num(r.brain_score, nan=-2), r.model))
