"""The ranked table that ends a sweep."""

import math

from lmfmri.report.results import Result
from lmfmri.terminal import print_table


def print_ranking(results: list[Result]) -> None:
    def cell(value: float, form: str, mark: str = "") -> str:
        return "" if math.isnan(value) else format(value, form) + mark

    rows = [
        [
            result.model,
            cell(result.brain_score, ".4f"),
            cell(result.standard_error, ".4f"),
            cell(result.share_of_ceiling(result.brain_score), ".0%"),
            cell(result.metrics["perplexity"], ",.1f", "*" * result.metrics["masked"]),
            cell(result.metrics["bits_per_byte"], ".3f"),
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
