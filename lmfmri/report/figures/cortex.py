"""Figures of maps on the cortex: a row of four views for each."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from lmfmri.arrays import AnyArray
from lmfmri.data.space import Space
from lmfmri.report.figures.charts import WIDTH, clip
from lmfmri.report.figures.surface import VIEWS, draw_cortex


def colour_maps(
    space: Space, maps: Mapping[str, tuple[AnyArray, AnyArray]], *, signed: bool
) -> tuple[dict[str, AnyArray], ScalarMappable]:
    """Paint each (values, where shown) pair of volumes on the cortex, with one scale of colours."""
    shown = np.concatenate([np.abs(values[where]) for values, where in maps.values()])
    top = float(np.percentile(shown, 99)) if shown.size else 0.1
    colormap = colormaps["RdBu_r" if signed else "YlOrRd"]
    if signed:  # without its pale middle, which would look like bare cortex
        colormap = ListedColormap(colormap(np.r_[0:0.36:128j, 0.64:1:128j]))
    scale = Normalize(-top if signed else 0, top)
    images = {title: draw_cortex(space, [(*pair, colormap, scale)]) for title, pair in maps.items()}
    return images, ScalarMappable(scale, colormap)


def cortex_maps(images: Mapping[str, AnyArray], colours: ScalarMappable, label: str) -> Figure:
    """Draw a row for each painted cortex, over their colour bar."""
    figure = _cortex_rows(images)
    bar = figure.add_axes((0.35, 0.42 / figure.get_figheight(), 0.3, 0.09 / figure.get_figheight()))
    figure.colorbar(colours, cax=bar, orientation="horizontal", label=label)
    return figure


def cortex_sets(space: Space, inside: AnyArray, sets: Mapping[str, tuple[AnyArray, str]]) -> Figure:
    """Draw sets of voxels in flat colours. `inside` is a volume that is NaN outside the study."""
    layers = [
        (inside, where, ListedColormap([colour]), Normalize(0, 1))
        for where, colour in sets.values()
    ]
    figure = _cortex_rows({"": draw_cortex(space, list(layers))})
    keys = [Patch(color=colour, label=name) for name, (_, colour) in sets.items()]
    figure.legend(handles=keys, loc="lower center", ncols=len(keys), borderaxespad=2)
    return figure


def _cortex_rows(images: Mapping[str, AnyArray]) -> Figure:
    row, title, top, bottom = 1.27, 0.2, 0.42, 0.6  # inches
    height = top + len(images) * (row + title) + bottom
    figure = Figure((WIDTH, height))
    for n, view in enumerate(VIEWS):
        figure.text((n + 0.5) / len(VIEWS), 1 - 0.37 / height, view, ha="center", color="0.4")
    for n, (name, image) in enumerate(images.items(), 1):
        axes = figure.add_axes((0, 1 - (top + n * (row + title)) / height, 1, row / height))
        axes.imshow(image, interpolation="none")
        axes.set_axis_off()
        axes.set_title(clip(name, 110), loc="left", x=0.01, pad=2)
    return figure
