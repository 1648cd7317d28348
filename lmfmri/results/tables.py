"""Every table of some results, as rows. `Results.table` makes a DataFrame of them."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.results.comparisons import MEASURES
from lmfmri.results.erp import Comparison, Rows, component_loo_rows, effect_rows, loo_rows
from lmfmri.results.latencies import latency_mean_rows, latency_rows
from lmfmri.results.maps import PARTS
from lmfmri.stats.group import mean_of_known, overlap
from lmfmri.stats.paired import Estimate, estimate
from lmfmri.store import Store

if TYPE_CHECKING:
    from lmfmri.results.collection import Results

_MAX_CHANNELS_AS_REGIONS = 32


def score_rows(results: Results) -> Rows:
    store, rows = results.store, []
    for result in results:
        is_stored = result.checkpoint and store.has(result.checkpoint)
        folder = store.address(result.checkpoint or "") if is_stored else None
        rows += [
            {"model": result.model, **subject, "family": result.family, "trained": result.trained}
            | {"share_of_ceiling": results.share_of_ceiling(subject["brain_score"])}
            | {"joint_score": subject["baseline_score"] + subject["gain"]}
            | {"best_layer_score": subject.get("best_layer_score", math.nan)}
            | result.p_values
            | result.metrics
            | {"step": result.step, "simulated": result.simulated}
            | {"checkpoint": folder, "weights_hash": result.params.get("weights_hash")}
            for subject in result.subjects
        ]
    return rows


def model_rows(results: Results) -> Rows:
    return [
        {"model": result.model, "family": result.family}
        | {key: result.params.get(key) for key in ("layers", "corpus")}
        | {"corpus_mb": (result.facts.get("corpus_bytes") or math.nan) / 1e6}
        | {key: result.metrics[key] for key in ("perplexity", "masked", "bits_per_byte")}
        | _with_interval("brain_score", result.estimate())
        | {"p_score": result.p_values["p_score"]}
        | {"share_of_ceiling": results.share_of_ceiling(result.brain_score)}
        for result in results
    ]


def fold_rows(results: Results) -> Rows:
    """Folds are counted from one."""
    return [
        {"model": result.model, "subject": subject["subject"], "fold": fold + 1}
        | {name: values[index][fold] for name, values in result.folds.items()}
        for result in results
        if result.folds
        for index, subject in enumerate(result.subjects)
        for fold in range(len(result.folds["brain_score"][index]))
        if math.isfinite(result.folds["brain_score"][index][fold])
    ]


def comparison_rows(results: Results) -> Rows:
    return results.comparer.rows(results.analysis.statistics.contrasts)


def against_best_rows(results: Results) -> Rows:
    """The comparisons of the model that has the best brain score."""
    rows: Rows = results.comparisons.to_dict("records")
    return [row for row in rows if row["a"] == results[0].model]


def gain_rows(results: Results) -> Rows:
    rows = [
        {"model": result.model, "brain_score": result.brain_score}
        | {"baseline_score": result.mean("baseline_score")}
        | {"joint_score": result.mean("baseline_score") + result.mean("gain")}
        | _with_interval("gain", result.estimate("gain"))
        | {"p_gain": result.p_values["p_gain"]}
        for result in results
        if result.has("gain")
    ]
    return sorted(rows, key=lambda row: -row["gain"])


def seed_rows(results: Results) -> Rows:
    """The mean and standard deviation over the seeds of each model that has several."""
    return [
        {"model": name, "seeds": len(members)}
        | {
            column + ending: float(summary([member.mean(column) for member in members]))
            for column in ("brain_score", "gain")
            for ending, summary in (("", np.mean), ("_sd", partial(np.std, ddof=1)))
        }
        for name, members in results.comparer.seeds.items()
        if len(members) > 1
    ]


def layer_estimates(found: Arrays) -> list[Estimate]:
    """Return each layer's score, and then the best layer's, from a model's stored layers."""
    return list(map(estimate, found.get("folds", [*found["scores"], found["best_layer_score"]])))


def layer_rows(results: Results) -> Rows:
    return [
        {"model": model, "layer": str(layer)} | _with_interval("brain_score", score)
        for model, found in results.summaries("layers").items()
        for layer, score in zip(
            [*range(len(found["scores"])), "best"], layer_estimates(found), strict=True
        )
    ]


def _by_fold_if_kept(partition: Arrays, name: str) -> Array:
    return np.asarray(partition.get(f"folds_{name}", partition[f"mean_{name}"]))


def partition_rows(results: Results) -> Rows:
    return [
        {"first": first, "second": second, "part": title}
        | _with_interval("variance", estimate(_by_fold_if_kept(found, name)))
        for (first, second), found in results.maps.partitions.items()
        for name, title in zip(PARTS, part_titles(first, second), strict=True)
    ]


def part_titles(first: str, second: str) -> list[str]:
    return [f"only {first}", f"only {second}", "shared"]


def subject_map_rows(results: Results) -> Rows:
    level = results.analysis.statistics.level
    return [
        {"model": model, "subject": row["subject"]}
        | {"voxels": int(np.isfinite(q).sum()), "significant": int((q <= level).sum())}
        for model, found in results.summaries("subject_maps").items()
        for row, q in zip(results[model].subjects, found["q"], strict=True)
    ]


def contrast_rows(results: Results) -> Rows:
    rows = []
    for contrast in results.contrasts:
        score, gain = (results.comparer.estimate(contrast.weights, each) for each in MEASURES)
        rows.append(
            {"contrast": contrast.title} | _with_interval("difference", score) | {"p": score.p}
        )
        rows[-1] |= dict(
            zip(("gain_difference", "gain_low", "gain_high", "gain_p"), gain, strict=False)
        )
        if test := results.maps.contrast_tests.get(contrast.title):
            rows[-1]["voxels_above"] = int((test.significant & (test.effect > 0)).sum())
            rows[-1]["voxels_below"] = int((test.significant & (test.effect < 0)).sum())
    return rows


def overlap_rows(results: Results) -> Rows:
    if not (tops := results.maps.tops):
        return []
    names = list(next(iter(tops.values())))
    return [
        {"models": " ∩ ".join(group)}
        | {kind: 100 * overlap([own[name] for name in group]) for kind, own in tops.items()}
        for group in dict.fromkeys([*combinations(names, 2), tuple(names)])
    ]


def region_rows(results: Results) -> Rows:
    """Return each model's mean R in each region.

    In a study of a few channels and no regions, each channel is one.
    """
    analysis = results.analysis
    regions = analysis.regions
    is_few = len(analysis.channels) <= _MAX_CHANNELS_AS_REGIONS
    if not regions and is_few and results.maps.is_shared and analysis.unit != "word":
        names = dict(enumerate(analysis.space.headings))
        regions = {
            names.get(c, f"channel {c + 1}"): np.array([n]) for n, c in enumerate(analysis.channels)
        }
    if not regions:
        return []
    rows = []
    for result in results:
        r, by_fold = results.maps.by_subject(result.model), results.maps.by_fold(result.model)
        for name, voxels in regions.items():
            mean = float(mean_of_known(mean_of_known(r[:, voxels], axis=1)))
            found = estimate(mean_of_known(by_fold[..., voxels], axis=2)).around(mean)
            rows.append(
                {"region": name, "voxels": len(voxels), "model": result.model}
                | _with_interval("mean_r", found)
            )
    return sorted(rows, key=lambda row: list(regions).index(row["region"]))


# Each table of brain scores, and the voxels that it is over if they are not the voxel set.
BRAIN_TABLES: dict[str, tuple[Callable[[Results], Rows], str | None]] = {
    "models": (model_rows, None),
    "folds": (fold_rows, None),
    "comparisons": (comparison_rows, None),
    "against_best": (against_best_rows, None),
    "seeds": (seed_rows, None),
    "gains": (gain_rows, None),
    "regions": (region_rows, "each region"),
    "latencies": (latency_rows, "all"),
    "latency_means": (latency_mean_rows, "all"),
    "layers": (layer_rows, None),
    "partitions": (partition_rows, None),
    "subject_maps": (subject_map_rows, "all"),
    "contrasts": (contrast_rows, None),
    "overlaps": (overlap_rows, "all"),
}


def table_builders(results: Results) -> dict[str, Callable[[], Rows]]:
    """Return what makes each table that the results allow, by its name."""
    builders: dict[str, Callable[[], Rows]] = {}
    if results.scoreboard:
        for name, (rows, voxels) in BRAIN_TABLES.items():
            labels = {
                "voxel_set": voxels or results.analysis.voxel_set,
                "simulated": results.analysis.simulated,
            }
            builders[name] = partial(_labelled, labels, rows, results)
    if comparison := results.comparison:
        for model in comparison.fits:
            for name, erp_rows in _ERP_TABLES.items():
                arguments, labels = (
                    (erp_rows, results.store, comparison, model),
                    {"simulated": comparison.simulated},
                )
                builders[f"{name}_{model}"] = partial(_labelled, labels, *arguments)
                if model == comparison.main and name != "erp_classes":
                    builders[name] = partial(_labelled, {"model": model} | labels, *arguments)
        labels = {"model": comparison.main, "simulated": comparison.simulated}
        builders["erp_loo_by_component"] = partial(
            _labelled, labels, component_loo_rows, results.store, comparison
        )
    return builders


def _effect_rows(store: Store, comparison: Comparison, model: str, grouping: str) -> Rows:
    """Best predictor first. Word classes have a table only if there are several."""
    fits, ranked = comparison.read(store, model), loo_rows(store, comparison, model)
    if grouping == "word_class" and all(len(fit.levels[grouping]) < 2 for fit in fits.values()):
        return []
    return effect_rows({row["predictor"]: fits[row["predictor"]] for row in ranked}, grouping)


_ERP_TABLES: dict[str, Callable[[Store, Comparison, str], Rows]] = {
    "erp_loo": loo_rows,
    "erp_effects": partial(_effect_rows, grouping="component"),
    "erp_classes": partial(_effect_rows, grouping="word_class"),
}


def _labelled(labels: dict[str, Any], rows: Callable[..., Rows], *arguments: Any) -> Rows:
    return [row | labels for row in rows(*arguments)]


def _with_interval(name: str, found: Estimate) -> dict[str, Any]:
    return {name: found.value, "low": found.low, "high": found.high}
