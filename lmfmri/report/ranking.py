"""The ranked tables that end a sweep."""

import math

from lmfmri.erp.psis import HIGH_K
from lmfmri.report.comparison import Comparison, effect_rows, loo_rows
from lmfmri.report.results import Result
from lmfmri.store import Store
from lmfmri.terminal import print_table


def print_ranking(results: list[Result]) -> None:
    rows = [
        [
            result.model,
            _cell(result.brain_score, ".4f"),
            _cell(result.standard_error, ".4f"),
            _cell(result.share_of_ceiling(result.brain_score), ".0%"),
            _cell(result.metrics["perplexity"], ",.1f", "*" * result.metrics["masked"]),
            _cell(result.metrics["bits_per_byte"], ".3f"),
        ]
        for result in results
    ]
    first = results[0]
    title = f"Brain scores over {len(first.scores)} subjects, voxel set {first.params['voxel_set']}"
    title += " (SIMULATED data)" * first.simulated
    caption = "SE is over subjects and holds for this story."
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
    print_table(
        title,
        ["model", "brain score", "SE", "of ceiling", "perplexity", "bits/byte"],
        rows,
        caption,
    )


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
