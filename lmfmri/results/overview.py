"""The few findings with which a report opens."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas

from lmfmri.results.contrasts import twin_of, twins
from lmfmri.results.records import Result
from lmfmri.stats.paired import Estimate, holm

if TYPE_CHECKING:
    from lmfmri.results.collection import Results

LEVEL = 0.05
_LEAST_FOR_A_TREND = 3
_ERP_ERRORS = 2  # predictors within this many standard errors of the best are tied with it


class TrainingEffect(NamedTuple):
    """A model less its untrained twin. `p_corrected` is for the number of such pairs."""

    model: str
    found: Estimate
    p_corrected: float


def tied_with_best(results: Results) -> list[str]:
    """Return the models whose brain score cannot be told from the best one's."""
    table = results.table("against_best")
    if table.empty:
        return []
    return list(table[(table["measure"] == "brain_score") & ~(table["p_corrected"] <= LEVEL)]["b"])


def training_effects(results: Results, measure: str) -> list[TrainingEffect]:
    paired = [
        each for each in twins(results) if each.has(measure) and results[twin_of(each)].has(measure)
    ]
    found = [
        results.comparer.estimate({each.model: 1, twin_of(each): -1}, measure) for each in paired
    ]
    corrected = holm(np.array([each.p for each in found]), len(found)).tolist()
    return [
        TrainingEffect(each.model, own, p)
        for each, own, p in zip(paired, found, corrected, strict=True)
    ]


def with_bits_per_byte(results: Results) -> list[Result]:
    """Return the most trained models whose bits per byte are of one text, under one design."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.trained and np.isfinite(result.metrics["bits_per_byte"]):
            groups.setdefault((result.metrics["perplexity_text"], result.id.design), []).append(
                result
            )
    largest = max(groups.values(), key=len, default=[])
    return largest if len(largest) >= _LEAST_FOR_A_TREND else []


def rank_correlation(results: list[Result]) -> float:
    """Return Spearman's correlation of brain score with bits per byte."""
    rows = [(result.metrics["bits_per_byte"], result.brain_score) for result in results]
    return float(pandas.DataFrame(rows).corr("spearman").iloc[0, 1])


def best_predictors(results: Results) -> list[str]:
    """Return the best ERP predictor, which may be "none", and then those tied with it."""
    table = results.erp
    if table.empty:
        return []
    return list(
        table[table["converged"] & (-table["elpd_diff"] <= _ERP_ERRORS * table["dse"])]["predictor"]
    )
