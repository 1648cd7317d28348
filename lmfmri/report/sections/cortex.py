"""Putting maps on the page, as pictures of the cortex."""

from collections.abc import Mapping

from lmfmri.arrays import AnyArray
from lmfmri.outputs import folder_name
from lmfmri.report.figures.cortex import colour_maps, cortex_maps
from lmfmri.report.figures.surface import covers_cortex
from lmfmri.report.page import Page

_MAX_ROWS = 12


def add_maps(
    page: Page,
    section: str,
    name: str,
    maps: Mapping[str, tuple[AnyArray, AnyArray]],
    caption: str,
    models: list[str],
    *,
    label: str = "R",
    signed: bool = False,
    also_alone: bool = False,
) -> None:
    """Draw each pair of values and where to show them, if the study covers the cortex.

    With `also_alone`, the maps are by model, and each also gets a picture of its own.
    """
    space = page.results.analysis.space
    if not (maps and page.results.maps.is_shared and covers_cortex(space)):
        return
    if len(maps) > _MAX_ROWS:
        caption += f" The first {_MAX_ROWS} of {len(maps)} are drawn; maps/ has all."
    volumes = {
        title if where.any() else f"{title} (nothing to show)": (
            volume(page, values),
            volume(page, where) > 0,
        )
        for title, (values, where) in list(maps.items())[: None if also_alone else _MAX_ROWS]
    }
    images, colours = colour_maps(space, volumes, signed=signed)
    figure = cortex_maps(dict(list(images.items())[:_MAX_ROWS]), colours, label)
    caption += (
        f" The data are taken to be in {'fsaverage' if space.kind == 'gifti' else 'MNI'} space."
    )
    page.figure(section, name, figure, caption, [] if also_alone else models)
    if also_alone:
        for model, (title, image) in zip(maps, images.items(), strict=True):
            path = page.out / "maps" / folder_name(model) / "brain_map.png"
            page.save_figure(path, cortex_maps({title: image}, colours, label), [model])


def volume(page: Page, values: AnyArray) -> AnyArray:
    analysis = page.results.analysis
    return analysis.space.spread(analysis.channels, values)
