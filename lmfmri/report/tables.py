"""The report's tables, as rows that go to both the page and Parquet."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.report.analysis import Analysis
from lmfmri.report.contrasts import Contrast
from lmfmri.report.results import Result
from lmfmri.stats.group import Array, GroupTest, interval, mean_of_known, overlap

type Rows = list[dict[str, Any]]

_MAX_CHANNELS_AS_REGIONS = 32


def model_rows(results: list[Result]) -> Rows:
    return [
        {"model": result.model, "family": result.family}
        | {key: result.params.get(key) for key in ("layers", "corpus")}
        | {"corpus_mb": (result.facts.get("corpus_bytes") or math.nan) / 1e6}
        | {key: result.metrics[key] for key in ("perplexity", "masked", "bits_per_byte")}
        | _with_interval("brain_score", result.scores)
        | {"p_score": result.p_values["p_score"]}
        | {"share_of_ceiling": result.share_of_ceiling(result.brain_score)}
        for result in results
    ]


def gain_rows(results: list[Result]) -> Rows:
    rows = [
        {"model": result.model, "brain_score": result.brain_score}
        | {"baseline_score": result.mean("baseline_score")}
        | _with_interval("gain", result.column("gain"))
        | {"p_gain": result.p_values["p_gain"]}
        for result in results
        if math.isfinite(result.mean("gain"))
    ]
    return sorted(rows, key=lambda row: -row["gain"])


def seed_rows(results: list[Result]) -> Rows:
    """The mean and standard deviation over the seeds of each untrained model that has several."""
    groups: dict[str, list[Result]] = {}
    for result in (result for result in results if not result.trained):
        name = re.sub(r"#\d+(?=$| \[)" + r"|-seed\d+" * bool(result.checkpoint), "", result.model)
        groups.setdefault(name, []).append(result)
    return [
        {"model": name, "seeds": len(members)}
        | {
            column + ending: float(summary([member.mean(column) for member in members]))
            for column in ("brain_score", "gain")
            for ending, summary in (("", np.mean), ("_sd", partial(np.std, ddof=1)))
        }
        for name, members in groups.items()
        if len(members) > 1
    ]


def layer_rows(layers: Mapping[str, Mapping[str, Array]]) -> Rows:
    """`layers` has each model's stored summary."""
    return [
        {"model": model, "layer": str(layer)} | _with_interval("brain_score", scores)
        for model, found in layers.items()
        for layer, scores in [*enumerate(found["scores"]), ("best", found["best_layer_score"])]
    ]


def partition_rows(first: str, second: str, found: Mapping[str, Array]) -> Rows:
    parts = {"unique_first": f"only {first}", "unique_second": f"only {second}", "shared": "shared"}
    return [
        {"first": first, "second": second, "part": title}
        | _with_interval("variance", found[f"mean_{name}"])
        for name, title in parts.items()
    ]


def contrast_rows(
    contrasts: list[Contrast], results: list[Result], tests: Mapping[str, GroupTest]
) -> Rows:
    scores = {r.model: np.array([row["brain_score"] for row in r.subjects]) for r in results}
    rows = []
    for contrast in contrasts:
        paired = np.sum(
            [weight * scores[model] for model, weight in contrast.weights.items()], axis=0
        )
        rows.append({"contrast": contrast.title} | _with_interval("difference", paired))
        if test := tests.get(contrast.title):
            rows[-1]["voxels_above"] = int((test.significant & (test.effect > 0)).sum())
            rows[-1]["voxels_below"] = int((test.significant & (test.effect < 0)).sum())
    return rows


def overlap_rows(sets: Mapping[str, Mapping[str, NDArray[np.bool_]]]) -> Rows:
    """`sets` holds, for each kind of map, each model's top voxels."""
    names = list(next(iter(sets.values())))
    groups = dict.fromkeys([*combinations(names, 2), tuple(names)])
    return [
        {"models": " ∩ ".join(group)}
        | {kind: 100 * overlap([tops[name] for name in group]) for kind, tops in sets.items()}
        for group in groups
    ]


def region_rows(
    analysis: Analysis, results: list[Result], by_subject: Callable[[str], Array]
) -> Rows:
    regions = analysis.regions
    if not regions and len(analysis.channels) <= _MAX_CHANNELS_AS_REGIONS:
        names = dict(enumerate(analysis.grid.headings))
        regions = {
            names.get(c, f"channel {c + 1}"): np.array([n]) for n, c in enumerate(analysis.channels)
        }
    rows = []
    for result in results if regions else []:
        r = by_subject(result.model)
        rows += [
            {"region": name, "voxels": len(voxels), "model": result.model}
            | _with_interval("mean_r", mean_of_known(r[:, voxels], axis=1))
            for name, voxels in regions.items()
        ]
    return sorted(rows, key=lambda row: list(regions).index(row["region"]))


def _with_interval(name: str, values: Any) -> dict[str, float]:
    return dict(zip((name, "low", "high"), interval(values), strict=True))
