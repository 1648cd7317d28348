"""The report's section on EEG, MEG and ECoG: when and where the models predict."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from lmfmri.arrays import Array
from lmfmri.report.figures.latencies import scalp_maps, score_by_latency
from lmfmri.report.page import Page
from lmfmri.results import Results

_MAX_MODELS = 8


def latencies(page: Page) -> None:
    section, results = "Latencies", page.results
    if page.save_table("latencies").empty:
        return
    table, names = page.save_table("latency_means"), [each.model for each in results[:_MAX_MODELS]]
    caption = (
        "The score at each latency, over all sensors. Each 95% interval is for its latency alone, "
        "and a peak that is picked from this curve is biased upward. Neighbouring words are alike, "
        "so a score before the onset is no sign of prediction."
    )
    figure = score_by_latency(table[table["model"].isin(names)])
    page.figure(section, "latencies", figure, caption, names)
    if maps := dict(islice(_on_the_head(results, names), _MAX_MODELS)):
        caption = "R on the head, seen from above with the nose at the top; not tested."
        figure = scalp_maps(maps, results.analysis.space.latencies)
        page.figure(section, "scalp_maps", figure, caption, names)


def _on_the_head(results: Results, names: list[str]) -> Iterator[tuple[str, tuple[Array, Array]]]:
    """Yield each model's mean map or, if subjects' sensors differ, each subject's."""
    subjects = [None] if results.maps.is_shared else [row["subject"] for row in results[0].subjects]
    for name in names:
        for subject in subjects:
            places, r = (
                results.analysis.grid_of(subject)[0].sensors.values(),
                results.map(name, subject),
            )
            if known := [n for n, place in enumerate(places) if place and np.isfinite(r[n]).all()]:
                title = name if subject is None else f"{name}\nsubject {subject}"
                yield (
                    title,
                    (np.array([place for n, place in enumerate(places) if n in known]), r[known]),
                )
