"""The ERP paper's figures, and predictive checks."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from scipy.stats import gaussian_kde

from lmfmri.arrays import Array
from lmfmri.erp.fit import MAX_RHAT, MIN_ESS, Fit
from lmfmri.erp.settings import NO_PREDICTOR
from lmfmri.report.figures.charts import COLUMN, WIDTH, clip, new_figure
from lmfmri.results.erp import Rows

_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"]
_SLOPE = "Slope (amplitude per SD)"


def effects(fits: dict[str, Fit]) -> Figure:
    """One row per predictor. A grouping with a single level has no panel."""
    first = next(iter(fits.values()))
    levels: dict[str, Any] = {
        "participant": first.arrays["pooled"],
        "word_class": first.levels["word_class"],
    }
    panels = [*(name for name, each in levels.items() if len(each) > 1), "component"]
    figure = new_figure(WIDTH if len(panels) > 1 else COLUMN, 0.5 + 1.45 * len(fits))
    cells = figure.subplots(len(fits), len(panels), sharex="col", squeeze=False)
    titles = {
        "participant": "Participants",
        "word_class": "Word classes",
        "component": "Components",
    }
    for row, (name, fit) in zip(cells, fits.items(), strict=True):
        for axes, panel in zip(row, panels, strict=True):
            axes.axvline(0, color="0.75", lw=0.8, zorder=0)
            if panel == "participant":
                _shrinkage(axes, fit.arrays["unpooled"], fit.arrays["pooled"])
                continue
            draws = dict(zip(fit.levels[panel], fit.arrays[f"{panel}_slope"].T, strict=True))
            if panel == "word_class" and len(draws) == 2:
                (a, x), (b, y) = sorted(draws.items(), key=lambda item: item[0])
                offsets = dict(zip(fit.levels[panel], fit.arrays[f"{panel}_offset"].T, strict=True))
                draws = {a: x, b: y, "difference": offsets[b] - offsets[a]}
            _densities(axes, draws)
        row[0].set_ylabel(clip(name, 24), fontweight="bold")
    for top, bottom, panel in zip(cells[0], cells[-1], panels, strict=True):
        top.set_title(titles[panel])
        bottom.set_xlabel(_SLOPE)
    return figure


def _shrinkage(axes: Axes, unpooled: Array, pooled: Array) -> None:
    axes.plot([unpooled, pooled], [0, 1], color="0.6", lw=0.5, alpha=min(1, 30 / len(pooled)))
    for row, slopes in enumerate((unpooled, pooled)):
        mean, sd = np.nanmean(slopes), np.nanstd(slopes)
        axes.barh(row, 2 * sd, 0.3, mean - sd, color=_COLOURS[1 - row], alpha=0.25)
        axes.plot(slopes, np.full(len(slopes), row), ".", color=_COLOURS[1 - row], ms=3)
    axes.set_yticks([0, 1], ["unpooled", "pooled"])
    axes.set_ylim(1.3, -0.3)


def _densities(axes: Axes, draws: dict[str, Array]) -> None:
    for row, values in enumerate(draws.values()):
        low, high = np.quantile(values, [0.001, 0.999])
        x, colour = np.linspace(low, high, 80), _COLOURS[row % 6]
        density = gaussian_kde(values)(x)
        axes.fill_between(
            x, row, row - 0.75 * density / density.max(), color=colour, alpha=0.4, lw=0
        )
        axes.plot(np.quantile(values, [0.025, 0.975]), [row, row], color=colour, lw=1.5)
    axes.set_yticks(range(len(draws)), [clip(label, 14) for label in draws])
    axes.set_ylim(len(draws) - 0.7, -0.9)


def diagnostics(fits: dict[str, dict[str, Fit]]) -> Figure:
    named = [
        (f"{clip(name, 30)} ({model})" if len(fits) > 1 else clip(name, 30), fit)
        for model, each in fits.items()
        for name, fit in each.items()
    ]
    figure = new_figure(WIDTH, 0.8 + 0.22 * len(named))
    panels = {"rhat": ("R-hat", MAX_RHAT), "ess": ("Bulk effective sample size", MIN_ESS)}
    for axes, (key, (label, limit)) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        for row, (_, fit) in enumerate(named):
            values, colour = fit.arrays[key], _COLOURS[not fit.converged]
            jitter = np.linspace(-0.25, 0.25, len(values))
            axes.plot(values, row + jitter, ".", color=colour, ms=3, alpha=0.5, mew=0)
        axes.axvline(limit, color="0.3", ls="--", lw=0.8)
        axes.set(xlabel=label, ylim=(len(named) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.set_yticks(range(len(named)), [name for name, _ in named])
    return figure


def loo(rows: dict[str, Rows], correlations: dict[str, dict[str, float]]) -> Figure:
    """One row of panels per ERP model, since their elpds leave out different things."""
    n_columns = 2 if any(len(row) > 1 for row in correlations.values()) else 1
    height = max(1.9, 0.7 + 0.2 * max(map(len, rows.values())))
    figure = new_figure(WIDTH if n_columns > 1 else COLUMN, height * len(rows))
    cells = figure.subplots(len(rows), n_columns, squeeze=False)
    for panels, (model, ranked) in zip(cells, rows.items(), strict=True):
        differences, errors = ([row[key] for row in ranked] for key in ("elpd_diff", "dse"))
        panels[0].axvline(0, color="0.75", lw=0.8)
        panels[0].errorbar(
            differences, range(len(ranked)), xerr=errors, fmt="o", ms=4, lw=1, color=_COLOURS[0]
        )
        labels = [f"{n}. {clip(row['predictor'], 28)}" for n, row in enumerate(ranked, 1)]
        panels[0].set_yticks(range(len(ranked)), labels)
        panels[0].set(
            ylim=(len(ranked) - 0.4, -0.6), xlabel="elpd − best elpd", title=f"The {model} model"
        )
        if n_columns > 1:
            _pairs(panels[1], ranked, correlations)
    return figure


def _pairs(axes: Axes, ranked: Rows, correlations: dict[str, dict[str, float]]) -> None:
    numbered = [(n, row) for n, row in enumerate(ranked, 1) if row["predictor"] != NO_PREDICTOR]
    for (m, a), (n, b) in combinations(numbered, 2):
        correlation = correlations[a["predictor"]].get(b["predictor"])
        if correlation is None:  # they were fitted in separate runs
            continue
        point = (correlation, a["elpd"] - b["elpd"])
        axes.plot(*point, "o", ms=4, color=_COLOURS[0])
        if len(numbered) <= 5:
            axes.annotate(f"{m}, {n}", point, (4, 2), textcoords="offset points", size=6)
    axes.margins(0.15)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel="Correlation of two predictors", ylabel="Their elpd difference")


def checks(fit: Fit) -> Figure:
    figure, arrays = new_figure(WIDTH, 2.4), fit.arrays
    prior, posterior, spread = figure.subplots(1, 3)
    for axes, name in ((prior, "prior"), (posterior, "posterior")):
        axes.plot(
            arrays[f"{name}_quantiles"].T, arrays["shares"], color=_COLOURS[0], lw=0.5, alpha=0.3
        )
        axes.plot(arrays["observed_quantiles"], arrays["shares"], color="black", lw=1)
        axes.set(title=f"{name.capitalize()} predictive", xlabel="Amplitude")
    prior.set(
        xlim=5 * np.abs(arrays["observed_quantiles"]).max() * np.array([-1, 1]),
        ylabel="Share below",
    )
    rows = np.arange(len(arrays["observed_sd"]))
    spread.plot(arrays["posterior_sd"].T, rows, "|", color=_COLOURS[0], alpha=0.3, ms=9)
    spread.plot(arrays["observed_sd"], rows, "o", color="black", ms=4)
    spread.set_yticks(rows, [clip(name, 14) for name in fit.levels["component"]])
    spread.set(
        title="Posterior predictive", xlabel="SD of amplitudes", ylim=(len(rows) - 0.5, -0.5)
    )
    spread.xaxis.set_major_formatter(ScalarFormatter(useOffset=False))
    return figure


def subsets(rows: Rows) -> Figure:
    """Draw the best predictor's slopes in each subset of the data.

    `rows` are effects whose predictor is the subset's label.
    """
    labels, components = (
        list(dict.fromkeys(row[k] for row in rows)) for k in ("predictor", "component")
    )
    figure = new_figure(WIDTH, 2.6)
    axes = figure.add_subplot(ylabel=_SLOPE, xlim=(-0.5, len(components) - 0.5))
    axes.axhline(0, color="0.75", lw=0.8)
    for n, label in enumerate(labels):
        own: Any = [row for row in rows if row["predictor"] == label]
        x = np.array([components.index(row["component"]) for row in own]) + 0.6 * (
            (n + 0.5) / len(labels) - 0.5
        )
        colour = _COLOURS[(n - 1) % 6] if n else "black"
        axes.vlines(x, [row["low"] for row in own], [row["high"] for row in own], colour, lw=1)
        axes.plot(x, [row["mean"] for row in own], "o", ms=4, color=colour, label=label)
    axes.set_xticks(range(len(components)), [clip(name, 14) for name in components])
    figure.legend(loc="outside upper center", ncols=min(3, len(labels)))
    return figure
