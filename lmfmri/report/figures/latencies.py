"""Figures of EEG, MEG and ECoG: the score by latency, and on the scalp."""

from collections.abc import Mapping

import numpy as np
import pandas
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from lmfmri.arrays import Array
from lmfmri.report.figures.charts import WIDTH, clip, new_figure

_COLOURS = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "black",
]  # Okabe and Ito's
_N_TIMES = 6
_LEAST_FOR_A_SURFACE = 8  # sensors


def score_by_latency(table: pandas.DataFrame) -> Figure:
    """Draw a line with its interval for each model, from the table `latency_means`."""
    figure = new_figure(WIDTH, 3)
    axes = figure.add_subplot(
        xlabel="Time from the word's onset (s)", ylabel="Brain score (mean R)"
    )
    for number, (model, own) in enumerate(table.groupby("model", sort=False)):
        style, colour = ("-", "--")[number // len(_COLOURS) % 2], _COLOURS[number % len(_COLOURS)]
        axes.plot(own["latency"], own["brain_score"], style, color=colour, label=clip(model, 45))
        axes.fill_between(own["latency"], own["low"], own["high"], color=colour, alpha=0.2, lw=0)
    axes.axhline(0, color="0.8", lw=0.8, zorder=0)
    axes.axvline(0, color="0.8", lw=0.8, zorder=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure


def scalp_maps(maps: Mapping[str, tuple[Array, Array]], latencies: list[float]) -> Figure:
    """Draw a row for each (sensors, 2) of places with its (sensors, latencies) of R.

    Each head shows the mean over one of several equal stretches of the window.
    """
    stretches = np.array_split(np.arange(len(latencies)), min(_N_TIMES, len(latencies)))
    means = {title: [r[:, at].mean(axis=1) for at in stretches] for title, (_, r) in maps.items()}
    most = max(np.abs(each).max() for each in means.values()) or 1
    style = {"cmap": "RdBu_r", "vmin": -most, "vmax": most}
    figure = new_figure(WIDTH, 0.4 + 1.25 * len(maps))
    rows = figure.subplots(len(maps), len(stretches), squeeze=False)
    for row, (title, (places, _)) in zip(rows, maps.items(), strict=True):
        radius = max(np.pi / 2, 1.05 * np.hypot(*places.T).max())
        is_dense = len(np.unique(places, axis=0)) >= _LEAST_FOR_A_SURFACE
        for axes, at, values in zip(row, stretches, means[title], strict=True):
            if is_dense and np.linalg.matrix_rank(places - places.mean(axis=0)) == 2:
                axes.tripcolor(*places.T, values, shading="gouraud", rasterized=True, **style)
            dots = axes.scatter(*places.T, c=values, s=5, ec="0.2", lw=0.2, **style)
            axes.add_patch(Circle((0, 0), radius, fill=False, lw=0.8))
            axes.plot(
                radius * np.array([-0.12, 0, 0.12]), radius * np.array([1, 1.14, 1]), "k", lw=0.8
            )
            axes.set(aspect=1, xticks=[], yticks=[], frame_on=False)
            if title == next(iter(maps)):
                axes.set_title(f"{latencies[at[0]]:.2f} to {latencies[at[-1]]:.2f} s")
        row[0].set_ylabel("\n".join(clip(line, 22) for line in title.split("\n")), size=6)
    figure.colorbar(dots, ax=rows, label="R", shrink=0.8, aspect=12 * len(maps))
    return figure
