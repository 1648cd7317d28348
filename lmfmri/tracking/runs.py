"""What each model's MLflow run holds: its perplexity, its brain score and its ERP fits."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lmfmri.events import Curves
from lmfmri.outputs import folder_name
from lmfmri.report.folder import Report
from lmfmri.results import Results
from lmfmri.results.records import Description, Result, holds_numbers

_MAIN_METRICS = ["brain_score", "elpd_loo"]
_NOT_METRICS = {"subject", "voxel_set", "n_voxels", "n_left_out"}  # of a subject's columns
_ERP_METRICS = {"elpd": "elpd_loo", "elpd_diff": "elpd_diff", "dse": "elpd_dse"}
_ERP_METRICS |= {name: name for name in ("max_rhat", "min_ess", "divergences", "max_pareto_k")}


@dataclass
class RunRecord:
    """One row of MLflow's table.

    Attributes
    ----------
    identity : stands for the model and its analysis, from before it has any result.
    source : the model's key, if it is a model.
    series : (step, value) pairs by metric.
    tags : how it stands against the best model. Unlike a metric, a tag can change.
    folder : where its report lies within the output, if it is an earlier result.
    own_files, shared_files : its artifacts, by their names in the run. Other runs have the latter.
    """

    name: str
    identity: str = ""
    source: str | None = None
    step: int = 0
    simulated: bool = False
    params: dict[str, Any] = field(default_factory=dict)
    series: Curves = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    own_files: dict[str, Path] = field(default_factory=dict)
    shared_files: dict[str, Path] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """A hash of all that is logged. Read it only once the run is complete."""
        names = ("name", "source", "step", "simulated", "params", "series")
        content = json.dumps({name: getattr(self, name) for name in names}, sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def covers(self, other: RunRecord) -> bool:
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
        """Return its values by metric and step, but for those that depend on other models."""
        return {
            (name, step): value
            for name, points in self.series.items()
            if not (
                name.startswith("seeds_") or name.endswith(("elpd_diff", "elpd_dse", "of_ceiling"))
            )
            for step, value in points
        }

    def add(self, finals: dict[str, float]) -> None:
        self.series = {key: [(self.step, float(v))] for key, v in finals.items()} | self.series


def describe_experiments(out: Path, reports: list[Report]) -> dict[str, list[RunRecord]]:
    """Return each sweep's runs, the latest first. A result that later reports repeat has one."""
    experiments: dict[str, list[RunRecord]] = {}
    by_name: dict[tuple[str, str], list[RunRecord]] = {}
    for report in reversed(reports):
        for name, runs in _runs_by_sweep(report.results).items():
            for run in runs.values():
                later = by_name.setdefault((name, run.name), [])
                if not any(each.covers(run) for each in later):
                    _attach_files(run, out, report)
                    later.append(run)
                    experiments.setdefault(name, []).append(run)
    return experiments


def _runs_by_sweep(results: Results) -> dict[str, dict[str, RunRecord]]:
    """A model with a brain score and ERP fits, from the same weights, has one run for both."""
    scored, listed = {result.model: _scored_run(results, result) for result in results}, {}
    if results.scoreboard:
        for row in results.table("seeds").to_dict("records"):
            if row["model"] in scored:
                names = row.keys() - {"model", "seeds", "voxel_set", "simulated"}
                scored[row["model"]].add({f"seeds_{name}": row[name] for name in names})
        _tag_against_best(results, scored)
        for sweep, models in results.scoreboard.listed.items():
            listed[sweep] = {name: run for name, run in scored.items() if name in models}
    if not (comparison := results.comparison):
        return listed
    known = {each.model: _model_run(each) for each in comparison.described}
    known |= {
        n: scored[n] for n, r in known.items() if n in scored and scored[n].source == r.source
    }
    compared: dict[str, RunRecord] = {}
    for model in comparison.fits:
        prefix = "" if model == comparison.main else f"{model}_"
        for row in results.table(f"erp_loo_{model}").to_dict("records"):
            run = compared.setdefault(name := row["predictor"], known.get(name) or RunRecord(name))
            run.simulated |= comparison.simulated
            run.params["erp_model"] = comparison.main
            run.add({prefix + metric: row[key] for key, metric in _ERP_METRICS.items()})
        for row in results.table(f"erp_effects_{model}").to_dict("records"):
            label = re.sub(r"[@+=]", "_", folder_name(row["component"]))
            figures = {f"effect_{label}": row["mean"], f"effect_sd_{label}": row["sd"]}
            compared[row["predictor"]].add({prefix + k: v for k, v in figures.items()})
    return listed | {comparison.name: listed.get(comparison.name, {}) | compared}


def _tag_against_best(results: Results, runs: dict[str, RunRecord]) -> None:
    for row in results.table("against_best").to_dict("records"):
        name = "vs_best" if row["measure"] == "brain_score" else "gain_vs_best"
        figures = f"{-row['difference']:+.4f} ({-row['high']:+.4f} to {-row['low']:+.4f})"
        runs[row["b"]].tags[name] = f"{figures}, corrected p {row['p_corrected']:.2g}"
        runs[row["a"]].tags[name] = "best"


def _attach_files(run: RunRecord, out: Path, report: Report) -> None:
    run.folder, own = report.results.folder, f"maps/{folder_name(run.name)}/"
    for name, models in report.files.items():
        file = out / run.folder / name
        if name.startswith((f"{own}mean_r", f"{own}brain_map")):
            run.own_files[file.name] = file
        elif run.name in models:
            run.shared_files[file.name] = file
        elif name == "report.html" or name.endswith(".csv"):
            run.shared_files[name] = file


def _model_run(model: Description, analysis: str = "") -> RunRecord:
    finals = {key: value for key, value in model.metrics.items() if isinstance(value, float)}
    params = {"family": model.family, "trained": model.trained, **model.params}
    params |= {key: value for key, value in model.metrics.items() if key not in finals}
    run = RunRecord(
        model.model,
        f"{analysis} {model.origin}",
        model.source,
        model.step or 0,
        params=params,
        series=dict(model.curves),
    )
    run.add(finals)
    return run


def _scored_run(results: Results, result: Result) -> RunRecord:
    run = _model_run(result, result.analysis)
    run.simulated = result.simulated
    finals = {"brain_score": result.brain_score, "brain_score_se": result.standard_error}
    finals["noise_ceiling"] = result.ceiling
    finals["share_of_ceiling"] = results.share_of_ceiling(result.brain_score)
    columns = {"best_layer_score", *result.subjects[0]} - _NOT_METRICS
    finals |= {name: result.mean(name) for name in columns - finals.keys()}
    finals |= dict(zip(("gain", "gain_low", "gain_high"), result.estimate("gain"), strict=False))
    if result.folds:
        finals["joint_score"] = finals["baseline_score"] + finals["gain"]
        _, finals["brain_score_low"], finals["brain_score_high"], *_ = result.estimate()
    run.add(finals | result.p_values)
    return run
