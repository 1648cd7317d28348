"""What each model's MLflow run holds: its perplexity, its brain score and its ERP fits."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lmfmri.report.comparison import Comparison, effect_rows, loo_rows
from lmfmri.report.files import folder_name
from lmfmri.report.results import Description, Result, holds_numbers
from lmfmri.report.tables import seed_rows
from lmfmri.stats.group import interval
from lmfmri.store import Store

_MAIN_METRICS = ["brain_score", "elpd_loo"]
_ERP_METRICS = {"elpd": "elpd_loo", "elpd_diff": "elpd_diff", "dse": "elpd_dse"}
_ERP_METRICS |= {name: name for name in ("max_rhat", "min_ess", "divergences", "max_pareto_k")}


@dataclass
class Run:
    """One row of MLflow's table.

    Attributes
    ----------
    source : the model's key, if it is a model.
    series : (step, value) pairs by metric.
    folder : where its report lies within the output, if it is an earlier result.
    """

    name: str
    source: str | None = None
    step: int = 0
    simulated: bool = False
    params: dict[str, Any] = field(default_factory=dict)
    series: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    folder: str = ""
    artifacts: list[Path] = field(default_factory=list)

    @cached_property
    def digest(self) -> str:
        """Stands for all that is logged. Read it only once the run is complete."""
        names = ("name", "source", "step", "simulated", "params", "series")
        content = json.dumps({name: getattr(self, name) for name in names}, sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def covers(self, other: Run) -> bool:
        """Whether this has all of the other's own numbers."""
        return self.source == other.source and holds_numbers(self._points(), other._points())

    def continues(self, logged: dict[str, float]) -> bool:
        """Whether a run with these metrics is of the same result, as its main figure shows."""
        for name in _MAIN_METRICS:
            if name in logged:
                finals = {key: points[-1][1] for key, points in self.series.items() if points}
                return holds_numbers(finals, {name: logged[name]})
        return True

    def _points(self) -> dict[tuple[str, int], float]:
        """Leave out the figures that depend on which other models there are."""
        return {
            (name, step): value
            for name, points in self.series.items()
            if not (name.startswith("seeds_") or name.endswith(("elpd_diff", "elpd_dse")))
            for step, value in points
        }

    def add(self, finals: dict[str, float]) -> None:
        self.series = {key: [(self.step, float(v))] for key, v in finals.items()} | self.series


def describe_runs(
    store: Store, results: list[Result], comparison: Comparison | None
) -> tuple[list[Run], list[Run]]:
    """Return the runs of the results, and those of the comparison, each best first.

    A model that has both kinds of result, from the same weights, has one run in both lists.
    """
    scored = {result.model: _scored_run(result) for result in results}
    for row in (row for row in seed_rows(results) if row["model"] in scored):
        figures = {f"seeds_{key}": row[key] for key in row.keys() - {"model", "seeds"}}
        scored[row["model"]].add(figures)
    compared: dict[str, Run] = {}
    if comparison is not None:
        known = {each.model: _model_run(each) for each in comparison.described}
        known |= {
            n: scored[n] for n, r in known.items() if n in scored and scored[n].source == r.source
        }
        for model in comparison.fits:
            prefix = "" if model == comparison.main else f"{model}_"
            for row in loo_rows(store, comparison, model):
                name = row["predictor"]
                run = compared.setdefault(name, known.get(name) or Run(name))
                run.simulated |= comparison.simulated
                run.params["erp_model"] = comparison.main
                run.add({prefix + metric: row[key] for key, metric in _ERP_METRICS.items()})
            for row in effect_rows(comparison.read(store, model)):
                label = re.sub(r"[@+=]", "_", folder_name(row["component"]))
                figures = {f"effect_{label}": row["mean"], f"effect_sd_{label}": row["sd"]}
                compared[row["predictor"]].add({prefix + k: v for k, v in figures.items()})
    return list(scored.values()), list(compared.values())


def _model_run(model: Description) -> Run:
    finals = {key: value for key, value in model.metrics.items() if isinstance(value, float)}
    params = {"family": model.family, "trained": model.trained, **model.params}
    params |= {key: value for key, value in model.metrics.items() if key not in finals}
    run = Run(model.model, model.source, model.step or 0, params=params, series=dict(model.curves))
    run.add(finals)
    return run


def _scored_run(result: Result) -> Run:
    run = _model_run(result)
    run.simulated = result.simulated
    finals = {"brain_score": result.brain_score, "brain_score_se": result.standard_error}
    finals["noise_ceiling"] = result.ceiling
    finals["share_of_ceiling"] = result.share_of_ceiling(result.brain_score)
    for name in ("baseline_score", "best_layer_score", "share_lowest_alpha", "share_highest_alpha"):
        finals[name] = result.mean(name)
    finals |= dict(
        zip(("gain", "gain_low", "gain_high"), interval(result.column("gain")), strict=True)
    )
    run.add(finals | result.p_values)
    return run
