"""Figures at a journal's widths. Each function draws one, or None if it has nothing to show."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    EngFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    StrMethodFormatter,
)

from lmfmri.arrays import AnyArray
from lmfmri.results.records import Result
from lmfmri.stats.paired import Estimate
from lmfmri.training.families import FAMILIES

STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a model's name is only text
    "pdf.fonttype": 42,
}
COLUMN, COLUMN_AND_A_HALF, WIDTH = 3.5, 5.5, 7.2  # inches, as journals have them
MAX_ROWS = 60
# The families have Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = {name: family.colour for name, family in FAMILIES.items()} | {"ngram": "#CC79A7"}
_NAMES = {name: family.title for name, family in FAMILIES.items()} | {"ngram": "N-gram"}
_MARKERS = "osD^vP*X"
_MAX_IN_A_LEGEND = len(_MARKERS)


def by_subject(
    results: Sequence[Result], column: str, label: str, marks: dict[str, float]
) -> Figure:
    """Draw a row per model, with a dot per subject. `marks` are named vertical lines."""
    figure, axes = _rows([result.model for result in results])
    for row, result in enumerate(results):
        colour, values = _colour(result), result.column(column)
        (mean, low, high), jitter = (
            result.estimate(column)[:3],
            np.linspace(-0.22, 0.22, len(values) + 2)[1:-1],
        )
        axes.plot(values, row + jitter, ".", color=colour, alpha=0.35, ms=4, mew=0)
        axes.plot([low, high], [row, row], color=colour, lw=1.5)
        axes.plot(mean, row, "o", color=colour, mfc=colour if result.trained else "white", ms=5)
    for name, at in ((name, at) for name, at in marks.items() if np.isfinite(at)):
        axes.axvline(at, color="0.3", ls="--", lw=0.8)
        axes.text(at, 1.01, name, transform=axes.get_xaxis_transform(), ha="center")
    axes.set_xlabel(label)
    return figure


def depth_curves(curves: Sequence[tuple[Result, list[Estimate]]]) -> Figure:
    """Draw each layer's score. A model shares a panel with its untrained twins."""
    panels: dict[str, list[tuple[Result, list[Estimate]]]] = {}
    for result, scores in sorted(curves, key=lambda pair: not pair[0].trained):
        panels.setdefault(str(result.id.trained()), []).append((result, scores))
    figure, row = _panels(dict.fromkeys(panels, ()), share_y=True)
    for axes, (name, members) in zip(row, panels.items(), strict=True):
        width = min(40, 84 // min(len(panels), 4))  # in characters
        axes.set_title(textwrap.fill(clip(name, 2 * width), width, break_on_hyphens=False))
        for result, scores in members:
            mean, low, high = np.array(scores).T[:3]
            colour = _colour(result) if result.trained else "0.55"
            alpha = 0.15 if result.trained else 0.15 / len(members)
            axes.fill_between(range(len(mean)), low, high, color=colour, alpha=alpha, lw=0)
            style, face = ("o-", colour) if result.trained else ("o--", "white")
            label = "trained" if result.trained else "untrained"
            axes.plot(mean, style, color=colour, mfc=face, ms=3.5, lw=1, label=label)
        axes.axhline(0, color="0.8", lw=0.8, zorder=0)
        axes.set_xlabel("Layer")
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    keys = {line.get_label(): line for line in row[0].get_legend_handles_labels()[0]}
    row[0].legend(handles=list(keys.values()), loc="best")
    row[0].set_ylabel("Brain score")
    return figure


def distributions(values: Mapping[str, tuple[Result, AnyArray]], label: str) -> Figure | None:
    if not values:
        return None
    figure, axes = _rows(list(values))
    for row, (result, voxels) in enumerate(values.values()):
        colour = _colour(result)
        axes.boxplot(
            voxels[np.isfinite(voxels)], positions=[row], orientation="horizontal", widths=0.6,
            whis=(5, 95), showfliers=False, showcaps=False, patch_artist=True, manage_ticks=False,
            boxprops={"facecolor": colour if result.trained else "white", "edgecolor": colour},
            whiskerprops={"color": colour}, medianprops={"color": "black"},
        )  # fmt: skip
    axes.set_xlabel(label)
    return figure


def convergence(results: Sequence[Result]) -> Figure | None:
    panels = _by_family([result for result in results if result.curves.get("train_loss", [])[1:]])
    if not panels:
        return None
    figure, row = _panels(panels)
    for axes, (family, members) in zip(row, panels.items(), strict=True):
        for result, shade in zip(members, _shades(len(members)), strict=True):
            for name, style in (("validation_loss", "-"), ("train_loss", ":")):
                steps, losses = np.array(result.curves[name][1:]).T
                label = _short(result) if style == "-" else ""
                axes.plot(steps, losses, style, color=shade, label=label)
        xlabel, ylabel = FAMILIES[family].axis_labels
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        _legend_below(axes)
    return figure


def perplexity_against_score(results: Sequence[Result]) -> Figure | None:
    """Draw brain score against perplexity, a panel to a family, as their tokenizers differ."""
    panels = _by_family([r for r in results if r.trained and np.isfinite(r.metrics["perplexity"])])
    if not panels:
        return None
    figure, row = _panels(panels, share_y=True)
    for axes, members in zip(row, panels.values(), strict=True):
        for n, (result, shade) in enumerate(zip(members, _shades(len(members)), strict=True)):
            path = [
                [value for _, value in result.curves.get(name, [])]
                for name in ("perplexity", "brain_score")
            ]
            if len(path[0]) > 2:
                axes.plot(*path, ".-", color=shade, lw=0.8, ms=3)
            mean, low, *_ = result.estimate()
            axes.errorbar(
                result.metrics["perplexity"], mean, mean - low, fmt=_MARKERS[n % len(_MARKERS)],
                color=shade, ms=4, lw=0.8, label=_short(result),
            )  # fmt: skip
        axes.set(
            xscale="log",
            xlabel="Masked perplexity" if members[0].metrics["masked"] else "Perplexity",
        )
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1,) if high > 40 * low else (1, 2, 5))
            if high > 4 * low
            else MaxNLocator(4)
        )
        axes.xaxis.set(
            major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter()
        )
        _legend_below(axes)
    row[0].set_ylabel("Brain score")
    return figure


def bits_against_score(results: Sequence[Result]) -> Figure:
    """Draw brain score against bits per byte, for models of any family."""
    figure = new_figure(COLUMN_AND_A_HALF, 3.2)
    axes = figure.add_subplot(xlabel="Bits per byte", ylabel="Brain score", xmargin=0.15)
    for result in results:
        bits, (mean, low, *_) = result.metrics["bits_per_byte"], result.estimate()
        axes.errorbar(bits, mean, mean - low, fmt="o", color=_colour(result), ms=4, lw=0.8)
    named = len(results) <= _MAX_IN_A_LEGEND
    labels = [clip(r.model, 32) if named else _NAMES.get(r.family, r.family) for r in results]
    keys = dict(zip(labels, axes.containers, strict=True))
    if named:  # several may have one family's colour
        for (line, *_), marker in zip(keys.values(), _MARKERS, strict=False):
            line.set_marker(marker)
    figure.legend([line for line, *_ in keys.values()], keys, loc="outside right upper", fontsize=6)
    return figure


def score_by_size(results: Sequence[Result]) -> Figure | None:
    """Draw brain score against parameters, a line for each architecture of several widths."""
    lines = _lines([r for r in results if "n_parameters" in r.facts], "width", "layers")
    if not lines:
        return None
    figure = new_figure(COLUMN_AND_A_HALF, 3.2)
    axes = figure.add_subplot(xlabel="Parameters", ylabel="Brain score", xscale="log")
    for n, members in enumerate(lines):
        line = sorted(members, key=lambda result: result.facts["n_parameters"])
        first, (mean, low, *_) = line[0], np.array([result.estimate() for result in line]).T
        name = first.params.get("architecture") or _NAMES[first.family]
        axes.errorbar(
            [result.facts["n_parameters"] for result in line], mean, mean - low,
            marker=_MARKERS[n % len(_MARKERS)], ls="-" if first.trained else "--", ms=4, lw=1,
            color=_colour(first) if first.trained else "0.55",
            label=name if first.trained else f"{name}, untrained",
        )  # fmt: skip
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 3)),
        major_formatter=EngFormatter(sep=" "),
        minor_formatter=NullFormatter(),
    )
    figure.legend(loc="outside right upper", fontsize=6)
    return figure


def score_by_setting(results: Sequence[Result]) -> Figure | None:
    """Brain score against depth, training step and corpus, wherever the sweep varies them."""
    own = [result for result in results if result.checkpoint]
    lines = {key: _lines(own, key) for key in ("layers", "corpus")}
    curves = [result for result in results if len(result.curves.get("brain_score", [])) > 2]
    shown = [name for name, each in {**lines, "step": curves}.items() if each]
    if not shown:
        return None
    figure = new_figure(WIDTH, 2.9)
    row = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for axes, key in zip(row, shown, strict=True):
        if key == "step":
            for result in curves:
                steps, scores = np.array(result.curves["brain_score"]).T
                axes.plot(100 * steps / steps[-1], scores, "o-", color=_colour(result), ms=3)
            axes.set_xscale("symlog", linthresh=1, linscale=0.4)
            axes.set_xticks([0, 1, 10, 100], ["0", "1", "10", "100"])
            axes.set_xlabel("Training (% of steps)")
            continue
        order = sorted({_level(result, key) for line in lines[key] for result in line})
        for n, line in enumerate(lines[key]):
            line = sorted(line, key=lambda result: _level(result, key))
            x = np.array([order.index(_level(r, key)) for r in line]) + 0.3 * (
                (n + 0.5) / len(lines[key]) - 0.5
            )
            mean, low, *_ = np.array([result.estimate() for result in line]).T
            style = "o-" if line[0].trained else "o--"
            axes.errorbar(
                x,
                mean,
                mean - low,
                fmt=style,
                color=_colour(line[0]),
                mfc=None if line[0].trained else "white",
                ms=3.5,
                lw=1,
            )
        labels = [f"{name}\n{size / 1e6:,.4g} MB" if size else str(name) for size, name in order]
        axes.set_xticks(range(len(order)), labels)
        axes.set_xlabel(key.capitalize())
    row[0].set_ylabel("Brain score")
    drawn = [*curves, *(line[0] for each in lines.values() for line in each)]
    keys = [
        Line2D([], [], color=_colour(members[0]), label=_NAMES.get(family, family))
        for family, members in _by_family(drawn).items()
    ]
    if not all(result.trained for result in drawn):
        keys.append(Line2D([], [], color="0.4", ls="--", label="untrained"))
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys))
    return figure


def _level(result: Result, key: str) -> tuple[int, Any]:
    """Return a model's place on an axis: a corpus's size or else zero, and the setting."""
    size = result.facts.get("corpus_bytes") if key == "corpus" else None
    return size or 0, result.params[key]


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure that lays itself out."""
    return Figure((width, height), layout="constrained")


def _rows(labels: list[str]) -> tuple[Figure, Axes]:
    figure = new_figure(WIDTH, 0.8 + 0.23 * len(labels))
    axes = figure.add_subplot(ylim=(len(labels) - 0.4, -0.6))
    axes.set_yticks(range(len(labels)), [clip(label, 45) for label in labels])
    axes.axvline(0, color="0.8", lw=0.8, zorder=0)
    return figure, axes


def _panels(families: Mapping[str, Any], *, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    n_columns = min(len(families), 4)
    longest = max(len(members) for members in families.values())
    n_rows = -(-len(families) // n_columns)
    figure = new_figure(WIDTH if n_columns > 1 else COLUMN, (2.4 + 0.13 * longest) * n_rows)
    cells = list(figure.subplots(n_rows, n_columns, sharey=share_y, squeeze=False).flat)
    for axes, family in zip(cells, families, strict=False):
        axes.set(title=_NAMES.get(family, family), gid=family)
    for spare in cells[len(families) :]:
        spare.remove()
    return figure, cells[: len(families)]


def _legend_below(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[1] != [axes.get_gid()]:  # the title would say the same
        axes.legend(fontsize=6, loc="upper center", bbox_to_anchor=(0.5, -0.25))


def _lines(results: Sequence[Result], key: str, *also: str) -> list[list[Result]]:
    """Group the models that differ in one setting, and otherwise at most in those of `also`."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        others = {
            k: v
            for k, v in result.params.items()
            if k not in (key, *also, "stopped_early", "chosen")
        }
        groups.setdefault(repr([result.family, result.trained, others]), []).append(result)
    return [
        group for _, group in sorted(groups.items()) if len({r.params.get(key) for r in group}) > 1
    ]


def _by_family(results: Sequence[Result]) -> dict[str, list[Result]]:
    families: dict[str, list[Result]] = {family: [] for family in _NAMES}
    for result in sorted(results, key=lambda result: result.model):
        families.setdefault(result.family, []).append(result)
    return {family: members for family, members in families.items() if members}


def _colour(result: Result) -> str:
    return _COLOURS.get(result.family, "0.35")


def _shades(n: int) -> list[Any]:
    return list(colormaps["viridis"](np.linspace(0, 0.8, n)))


def _short(result: Result) -> str:
    return clip(result.model.removeprefix(f"{result.family}-").lstrip("_"), 32)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[1 - length :]
