"""The ranked tables that end a sweep."""

import math

from lmfmri.erp.psis import HIGH_K
from lmfmri.report.comparison import Comparison, effect_rows, loo_rows
from lmfmri.report.results import Result
from lmfmri.report.tables import seed_rows
from lmfmri.stats.group import interval
from lmfmri.store import Store
from lmfmri.terminal import print_table


def print_ranking(results: list[Result]) -> None:
    rows = [
        [
            result.model,
            _cell(result.brain_score, ".4f"),
            _cell(result.standard_error, ".4f"),
            _cell(result.p_values["p_score"], ".2g"),
            *_gain_cells(result),
            _cell(result.share_of_ceiling(result.brain_score), ".0%"),
            _cell(result.metrics["perplexity"], ",.1f", "*" * result.metrics["masked"]),
            _cell(result.metrics["bits_per_byte"], ".3f"),
        ]
        for result in results
    ]
    first = results[0]
    title = f"Brain scores over {len(first.scores)} subjects, voxel set {first.params['voxel_set']}"
    title += " (SIMULATED data)" * first.simulated
    caption = "SE and intervals are over subjects, and hold for this story."
    if any(math.isfinite(result.p_values["p_score"]) for result in results):
        caption += " p is against shifts of the stimulus in time."
    baselines = {_cell(result.mean("baseline_score"), ".4f") for result in results} - {""}
    if baselines:
        caption += f" Gain is over the nuisance model ({', '.join(sorted(baselines))})."
    texts = {"test": "the corpus's test split", "story": "the story"}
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
    for row in seed_rows(results):
        caption += (
            f"\nOver {row['seeds']} seeds, {row['model']} scores {row['brain_score']:.4f} "
            f"(SD {row['brain_score_sd']:.4f})."
        )
    headings = ["model", "brain score", "SE", "p", "gain", "95%", "p"]
    headings += ["of ceiling", "perplexity", "bits/byte"]
    used_columns = [n for n in range(len(headings)) if any(row[n] for row in rows)]
    headings, *rows = ([row[n] for n in used_columns] for row in (headings, *rows))
    print_table(title, headings, rows, caption)


def _gain_cells(result: Result) -> list[str]:
    gain, low, _ = interval(result.column("gain"))
    spread = _cell(gain - low, ".4f")
    return [_cell(gain, "+.4f"), spread and f"±{spread}", _cell(result.p_values["p_gain"], ".2g")]


def print_comparison(store: Store, comparison: Comparison) -> None:
    for model in comparison.fits:
        effects, ranked = (
            effect_rows(comparison.read(store, model)),
            loo_rows(store, comparison, model),
        )
        slopes = {(row["predictor"], row["component"]): row["mean"] for row in effects}
        components = list(dict.fromkeys(row["component"] for row in effects))
        rows = [
            [row["predictor"], *(_cell(row[key], ",.1f") for key in ("elpd", "elpd_diff", "dse"))]
            + [_cell(slopes.get((row["predictor"], c), math.nan), "+.3f") for c in components]
            + [_cell(row["max_rhat"], ".3f")]
            for row in ranked
        ]
        caption = "Slopes are in µV per SD of the predictor. dse is paired, and clustered by item."
        if high := max((row["n_high_k"] for row in ranked), default=0):
            caption += f" Up to {high:,} points have a Pareto k above {HIGH_K}, so elpd is rough."
        title = f"ERP predictors in the {model} model" + " (SIMULATED data)" * comparison.simulated
        print_table(
            title, ["predictor", "elpd", "diff", "dse", *components, "R-hat"], rows, caption
        )


def _cell(value: float, form: str, mark: str = "") -> str:
    return "" if math.isnan(value) else format(value, form) + mark
