"""The ranked tables that end a sweep."""

import math

from lmfmri.erp.psis import HIGH_K
from lmfmri.report.sections.answer import describe_ties
from lmfmri.report.sections.methods import caption_intervals, name_null
from lmfmri.report.sections.model_methods import count
from lmfmri.results import Results
from lmfmri.stats.paired import Estimate
from lmfmri.terminal import print_table


def print_ranking(results: Results) -> None:
    rows = [
        [
            result.model,
            *_estimate_cells(result.estimate(), ".4f"),
            _cell(result.p_values["p_score"], ".2g"),
            *_estimate_cells(result.estimate("gain"), "+.4f"),
            _cell(result.p_values["p_gain"], ".2g"),
            _cell(results.share_of_ceiling(result.brain_score), ".0%"),
            _cell(result.metrics["perplexity"], ",.1f", "*" if result.metrics["masked"] else ""),
            _cell(result.metrics["bits_per_byte"], ".3f"),
        ]
        for result in results
    ]
    first = results[0]
    subjects = count(len(first.scores), "subject")
    title = f"Brain scores over {subjects}, voxel set {first.params['voxel_set']}"
    caption = f"{describe_ties(results)}\n{caption_intervals(results)}".lstrip()
    if any(math.isfinite(result.p_values["p_score"]) for result in results):
        caption += f" p is against {name_null(results.analysis)}."
    baselines = {_cell(result.mean("baseline_score"), ".4f") for result in results} - {""}
    if baselines:
        caption += f" Gain is over the nuisance model ({', '.join(sorted(baselines))})."
    if results.ceiling_problem and len(first.subjects) > 1:
        caption += f" {results.ceiling_problem}"
    texts = {"test": "the corpus's test split", "story": "the stimulus"}
    used = [
        text
        for name, text in texts.items()
        if any(r.metrics["perplexity_text"] == name for r in results)
    ]
    if used:
        caption += f" Perplexity is per token of {' or '.join(used)}."
    if any(result.metrics["masked"] for result in results):
        caption += " * Masked perplexity, not comparable with the others."
    unknown = [f"{r.model} {n:,}" for r in results if r.trained and (n := r.metrics["n_unknown"])]
    if unknown:
        caption += f"\nWords of the story that a model does not know: {', '.join(unknown)}."
    for row in results.table("seeds").to_dict("records"):
        caption += (
            f"\nOver {row['seeds']} seeds, {row['model']} scores {row['brain_score']:.4f} "
            f"(SD {row['brain_score_sd']:.4f})."
        )
    headings = ["model", "brain score", "95%", "p", "gain", "95%", "p"]
    headings += ["of ceiling", "perplexity", "bits/byte"]
    used_columns = [n for n in range(len(headings)) if any(row[n] for row in rows)]
    headings, *rows = ([row[n] for n in used_columns] for row in (headings, *rows))
    print_table(_labelled(title, simulated=first.simulated), headings, rows, caption)


def _estimate_cells(found: Estimate, form: str) -> list[str]:
    spread = _cell(found.high - found.value, ".4f")
    return [_cell(found.value, form), spread and f"±{spread}"]


def print_comparison(results: Results) -> None:
    if (comparison := results.comparison) is None:
        return
    for model in comparison.fits:
        effects, ranked = (
            results.table(f"erp_{n}_{model}").to_dict("records") for n in ("effects", "loo")
        )
        slopes = {(row["predictor"], row["component"]): row["mean"] for row in effects}
        components = list(dict.fromkeys(row["component"] for row in effects))
        rows = [
            [row["predictor"], *(_cell(row[key], ",.1f") for key in ("elpd", "elpd_diff", "dse"))]
            + [_cell(slopes.get((row["predictor"], c), math.nan), "+.3f") for c in components]
            + [_cell(row["max_rhat"], ".3f")]
            for row in ranked
        ]
        caption = "Slopes are per SD of the predictor. dse is paired, and clustered by item."
        if len(components) > 1:
            caption += " elpd pools the components; tables/erp_loo_by_component.csv has each."
        if high := max((row["n_high_k"] for row in ranked), default=0):
            caption += f" Up to {high:,} points have a Pareto k above {HIGH_K}, so elpd is rough."
        title = _labelled(f"ERP predictors in the {model} model", simulated=comparison.simulated)
        print_table(
            title, ["predictor", "elpd", "diff", "dse", *components, "R-hat"], rows, caption
        )


def _labelled(title: str, *, simulated: bool) -> str:
    return f"{title} (SIMULATED data)" if simulated else title


def _cell(value: float, form: str, mark: str = "") -> str:
    return "" if math.isnan(value) else format(value, form) + mark
