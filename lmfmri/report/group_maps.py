"""Subjects' maps of R, their group tests, and the image files of both."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.grid import write_image
from lmfmri.report.analysis import Analysis
from lmfmri.report.cortex import covers_cortex
from lmfmri.report.cortex_figures import cortex_maps
from lmfmri.report.page import Page
from lmfmri.report.results import Result
from lmfmri.stats.group import Array, GroupTest, group_test, smooth
from lmfmri.store import Store

_MAX_CORTEX_ROWS = 12


class GroupMaps:
    """The maps of one report, written under `out`/maps."""

    def __init__(self, out: Path, store: Store, analysis: Analysis, results: list[Result]) -> None:
        self._out, self._store, self._analysis = out, store, analysis
        self._summaries = {result.model: result.summaries["scores"] for result in results}
        self._smoothed = lru_cache(maxsize=32)(self._smooth)

    def by_subject(self, model: str, name: str = "r") -> Array:
        """Return (subjects, channels), unsmoothed."""
        return self._store.read_arrays(self._summaries[model], name)[name]

    def test(self, weights: dict[str, int], folder: str, *, two_sided: bool) -> GroupTest:
        """Test a weighted sum of models, and write its maps into a folder under maps/."""
        maps = np.sum([weight * self._smoothed(model) for model, weight in weights.items()], axis=0)
        test = group_test(maps, self._analysis.statistics, two_sided=two_sided)
        thresholded = np.where(test.significant | np.isnan(test.effect), test.effect, 0)
        named = {
            "effect": test.effect,
            "t": test.t,
            "p_corrected": test.p,
            "thresholded": thresholded,
        }
        for name, values in named.items():
            self.write(f"{folder}/{name}", values)
        return test

    def write(self, name: str, values: Array | NDArray[np.bool_]) -> None:
        analysis = self._analysis
        label = "SIMULATED data; " * analysis.simulated + f"lmfmri {name}"
        write_image(self._out / "maps" / name, analysis.grid, analysis.channels, values, label)

    def draw(
        self,
        page: Page,
        section: str,
        name: str,
        maps: Mapping[str, tuple[Array, Any]],
        caption: str,
        models: list[str],
        *,
        signed: bool = False,
        label: str | None = None,
    ) -> None:
        """Draw each pair of values and where to show them, if the study covers the cortex."""
        grid = self._analysis.grid
        if not maps or not covers_cortex(grid):
            return
        if len(maps) > _MAX_CORTEX_ROWS:
            caption += f" The first {_MAX_CORTEX_ROWS} of {len(maps)} are drawn; maps/ has all."
        volumes = {
            title + " (nothing to show)" * (not where.any()): (
                self.volume(values),
                self.volume(where) > 0,
            )
            for title, (values, where) in list(maps.items())[:_MAX_CORTEX_ROWS]
        }
        label = label or ("Difference in R" if signed else "R")
        figure = cortex_maps(grid, volumes, label, signed=signed)
        caption += " The images are taken to be in MNI space."
        page.figure(section, name, figure, caption, models)

    def volume(self, values: Array | NDArray[np.bool_]) -> NDArray[np.float32]:
        return self._analysis.grid.spread(self._analysis.channels, values)

    def _smooth(self, model: str) -> Array:
        analysis = self._analysis
        return smooth(
            self.by_subject(model),
            analysis.grid,
            analysis.channels,
            analysis.statistics.smoothing_mm,
        )
