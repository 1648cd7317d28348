"""Volumes in MNI space and fsaverage surfaces, drawn on the inflated fsaverage5 cortex.

Each view is rasterised once into the vertices under every pixel, so a map costs only look-ups.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from scipy import ndimage, sparse

from lmfmri.arrays import AnyArray
from lmfmri.data.space import Space

# Hemisphere, and the side of x from which it is seen.
VIEWS = {
    "left lateral": ("left", -1),
    "left medial": ("left", 1),
    "right medial": ("right", -1),
    "right lateral": ("right", 1),
}
_WIDTH, _HEIGHT = 540, 381  # four views fill a page's width at 300 dpi
_DEPTHS = np.linspace(0, 1, 4)  # from the white matter's edge to the pial surface
_FSAVERAGE_VERTICES = (10_242, 40_962, 163_842)  # each mesh begins with the vertices of the last


@dataclass(frozen=True)
class _View:
    """One side of a hemisphere, as pixels."""

    hemisphere: str
    covered: AnyArray  # (height, width)
    blend: Any  # sparse (covered pixels, vertices)
    light: AnyArray  # (covered pixels,)
    grey: AnyArray


def covers_cortex(space: Space) -> bool:
    """Whether it is both hemispheres of fsaverage, or a volume that holds most of the cortex."""
    if space.kind == "gifti":
        return space.layout == "LR" and space.shape in [(n, n) for n in _FSAVERAGE_VERTICES]
    if space.affine is None:
        return False
    points = _sample_points(space, "left")
    return bool(
        ((points >= 0) & (points < np.array(space.shape)[:, None, None])).all(axis=0).mean() > 0.7
    )


def draw_cortex(
    space: Space, layers: list[tuple[AnyArray, AnyArray, Colormap, Normalize]]
) -> AnyArray:
    """Return an RGB image of the four views in a row.

    Each layer is the values on the whole grid (NaN outside the study), where to show them, and
    their colours.
    """

    def on_vertices(values: AnyArray, side: str) -> AnyArray:
        if space.kind == "gifti":
            return np.float32(values).reshape(2, -1)[int(side == "right"), : _FSAVERAGE_VERTICES[0]]
        points = _sample_points(space, side)
        return np.asarray(ndimage.map_coordinates(np.float32(values), points, order=1).mean(axis=0))

    sampled = {
        side: [
            np.column_stack(
                [
                    on_vertices(each, side)
                    for each in (np.isfinite(values), shown, np.where(shown, values, 0))
                ]
            )
            for values, shown, *_ in layers
        ]
        for side in ("left", "right")
    }
    images = []
    for view in _views():
        colours = np.repeat(view.grey[:, None], 3, axis=1)
        for by_vertex, (*_, colormap, scale) in zip(sampled[view.hemisphere], layers, strict=True):
            known, visible, total = (view.blend @ by_vertex).T
            # Colour where the shown voxels outweigh the study's other voxels.
            at = (visible > 0.5 * known) & (known > 0.1)
            colours[at] = colormap(scale(total[at] / visible[at]))[:, :3]
        image = np.ones((_HEIGHT, _WIDTH, 3))
        image[view.covered] = colours * view.light[:, None]
        images.append(image)
    return (255 * np.hstack(images)).round().astype(np.uint8)


@cache
def _meshes() -> Any:
    from nilearn.datasets import load_fsaverage

    return load_fsaverage("fsaverage5")


def _sample_points(space: Space, side: str) -> AnyArray:
    """Return (3, depths, vertices) in voxel coordinates."""
    assert space.affine is not None
    return _points_under(space.affine.astype(float).tobytes(), side)


@lru_cache(maxsize=2)
def _points_under(affine: bytes, side: str) -> AnyArray:
    inner, outer = (_meshes()[name].parts[side].coordinates for name in ("white_matter", "pial"))
    world = inner + _DEPTHS[:, None, None] * (outer - inner)
    inverse = np.linalg.inv(np.frombuffer(affine).reshape(4, 4))
    return np.asarray(np.moveaxis(world @ inverse[:3, :3].T + inverse[:3, 3], -1, 0))


@cache
def _views() -> list[_View]:
    from nilearn.datasets import load_fsaverage_data

    depth = load_fsaverage_data("fsaverage5", data_type="sulcal").data.parts
    return [_rasterise(side, eye, depth[side]) for side, eye in VIEWS.values()]


def _rasterise(side: str, eye: int, sulcal_depth: AnyArray) -> _View:
    mesh = _meshes()["inflated"].parts[side]
    xyz, faces = mesh.coordinates.astype(np.float64), mesh.faces
    xy = np.column_stack([eye * xyz[:, 1], xyz[:, 2]])
    xy -= (xy.min(axis=0) + xy.max(axis=0)) / 2
    xy = xy * 0.95 * (np.array([_WIDTH, _HEIGHT]) / np.ptp(xy, axis=0)).min() + [
        _WIDTH / 2,
        _HEIGHT / 2,
    ]

    # Paint each face that looks this way, far to near, in a colour that spells its number.
    edges = xyz[faces[:, 1:]] - xyz[faces[:, :1]]
    outwards = np.cross(edges[:, 0], edges[:, 1])
    order = np.argsort(eye * xyz[faces, 0].mean(axis=1))
    order = order[eye * outwards[order, 0] > 0]
    code = np.column_stack([order // 256, order % 256, np.zeros_like(order)]) / 255
    figure = Figure((_WIDTH / 100, _HEIGHT / 100), dpi=100, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, _WIDTH), ylim=(0, _HEIGHT))
    axes.set_axis_off()
    axes.add_collection(
        PolyCollection(xy[faces[order]], facecolors=code, linewidths=0, antialiased=False)
    )
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = np.asarray(canvas.buffer_rgba()).astype(np.int64)  # type: ignore[no-untyped-call]
    covered = pixels[..., 2] == 0
    corners = faces[256 * pixels[covered, 0] + pixels[covered, 1]]

    rows, columns = np.nonzero(covered)
    x, y = (
        xy[corners] - np.column_stack([columns + 0.5, _HEIGHT - rows - 0.5])[:, None]
    ).transpose(2, 0, 1)
    areas = np.abs(np.roll(x, 1, 1) * np.roll(y, 2, 1) - np.roll(x, 2, 1) * np.roll(y, 1, 1)) + 1e-9
    weights = areas / areas.sum(axis=1, keepdims=True)

    normals = np.zeros_like(xyz)
    np.add.at(normals, faces, outwards[:, None])
    facing = np.abs(normals[:, 0]) / np.linalg.norm(normals, axis=1)
    light, sulcus = ((each[corners] * weights).sum(axis=1) for each in (facing, sulcal_depth))
    ends = np.arange(0, corners.size + 1, 3)
    blend = sparse.csr_array((weights.ravel(), corners.ravel(), ends), (len(corners), len(xyz)))
    return _View(side, covered, blend, 0.62 + 0.38 * light, 0.82 - 0.09 * np.tanh(6 * sulcus))
