"""The report's controls: gains, layers, partitions and single subjects' maps."""

import numpy as np

from lmfmri.arrays import AnyArray
from lmfmri.report.figures import charts
from lmfmri.report.page import Page
from lmfmri.report.sections.cortex import add_maps
from lmfmri.report.sections.methods import describe_null
from lmfmri.results.maps import PARTS
from lmfmri.results.tables import layer_estimates, part_titles
from lmfmri.stats.group import mean_of_known

_MAX_DEPTH_CURVES = 24


def gains(page: Page) -> None:
    section, results, maps = "Gain over nuisance", page.results, page.results.maps
    if (table := results.table("gains")).empty:
        return
    names = table["model"].tolist()
    caption = f"What each model adds to the nuisance model, in each subject. {page.intervals}"
    drawn = [results[name] for name in names[: charts.MAX_ROWS]]
    figure = charts.by_subject(drawn, "gain", "Gain over the nuisance model (R)", {})
    page.figure(section, "gains", figure, caption, names)
    caption = f"The gain is the joint score less the baseline. {page.intervals}"
    page.table(section, "gains", f"{caption} {describe_null(results.analysis)}")
    if not maps.is_shared:
        return
    means = {name: maps.mean(name, "gain") for name in names}
    shown = {
        name: (gain, maps.voxels["overall"] & np.isfinite(gain)) for name, gain in means.items()
    }
    caption = "The mean gain in the voxel set, not tested."
    add_maps(page, section, "mean_gain", shown, caption, names, label="Gain (R)", signed=True)


def layers(page: Page) -> None:
    section, results = "Layers", page.results
    if not (found := results.summaries("layers")):
        return
    curves = [(results[name], layer_estimates(own)[:-1]) for name, own in found.items()]
    caption = (
        f"Each layer alone; 0 is the embedding. Each dashed line is one seed. {page.intervals}"
    )
    if len(curves) > _MAX_DEPTH_CURVES:
        caption += f" The best {_MAX_DEPTH_CURVES} of {len(curves)} are drawn; the table has all."
    page.figure(
        section, "layers", charts.depth_curves(curves[:_MAX_DEPTH_CURVES]), caption, list(found)
    )
    page.table(
        section,
        "layers",
        f"“Best” is the layer that each subject's training data chose. {page.intervals}",
    )
    if not results.maps.is_shared:
        return
    depths = {name: own["best_layer"] / (len(own["scores"]) - 1) for name, own in found.items()}
    shown = {
        n: (depth, results.maps.voxels["overall"] & np.isfinite(depth))
        for n, depth in depths.items()
    }
    caption = "The layer that the group's inner folds chose most often, in the voxel set."
    add_maps(page, section, "best_layer", shown, caption, list(found), label="Relative depth")


def partitions(page: Page) -> None:
    section, maps, shown = "Variance partitions", page.results.maps, {}
    page.table(section, "partitions", f"Explained variance, as R |R|. {page.intervals}")
    if not maps.is_shared:
        return
    for (first, second), found in maps.partitions.items():
        for part, title in zip(PARTS, part_titles(first, second), strict=True):
            mean = mean_of_known(found[part])
            shown[f"{first} and {second}: {title}"] = (mean, maps.voxels["overall"] & (mean > 0))
    caption = "Explained variance in the voxel set, where it is above zero; not tested."
    names = [name for pair in maps.partitions for name in pair]
    add_maps(page, section, "partitions", shown, caption, names, label="R |R|")


def subject_maps(page: Page) -> None:
    section, results, shown = (
        "Single subjects",
        page.results,
        dict[str, tuple[AnyArray, AnyArray]](),
    )
    level, tested = results.analysis.statistics.level, results.summaries("subject_maps")
    caption = f"By block permutation, at a false discovery rate of {level:g}."
    page.table(section, "subject_maps", caption)
    for name, found in tested.items():
        rows = zip(results[name].subjects, results.maps.by_subject(name), found["q"], strict=True)
        shown |= {f"{name}, subject {row['subject']}": (r, q <= level) for row, r, q in rows}
    add_maps(page, section, "subject_maps", shown, caption, list(tested))
