"""Maps: each subject's R, their means, their group tests, and the overlaps of their peaks."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfmri.arrays import AnyArray, Array, Arrays, Indices, Mask
from lmfmri.data.space import Space, make_images
from lmfmri.errors import InputError
from lmfmri.outputs import folder_name
from lmfmri.results.contrasts import Contrast, comparable_group, twin_of
from lmfmri.results.records import Result
from lmfmri.stats.group import (
    MIN_SUBJECTS,
    GroupTest,
    group_test,
    mean_of_known,
    smooth,
    story_variance,
    top_share,
)

if TYPE_CHECKING:
    from lmfmri.results.collection import Results

PARTS = ("unique_first", "unique_second", "shared")  # of a partition
_STORED = {"r": "r", "gain": "gain_r"}
_MANY_VOXELS = 100
_TOP_SHARE = 0.1


class Maps:
    """The maps of some results. Each is (channels,) unless it is said to be by subject.

    Attributes
    ----------
    voxels : the stored voxel set: `overall` and `ceiling_map`.
    is_shared : whether subjects share a space. If not, there are only maps by subject.
    testable : whether the study has the images and the subjects for group tests.
    allows_for_story : whether those tests do, which takes the scores of each fold.
    """

    def __init__(self, results: Results) -> None:
        self._results, self._analysis = results, (analysis := results.analysis)
        self.voxels = results.store.read_arrays(analysis.voxels)
        self.is_shared = not analysis.own_grids
        self.testable = (
            self.is_shared
            and analysis.space.has_images
            and len(results[0].subjects) >= MIN_SUBJECTS
        )
        self.allows_for_story = analysis.statistics.allows_for_story and all(
            r.folds for r in results
        )
        self.has_many_voxels = self.is_shared and len(analysis.channels) >= _MANY_VOXELS
        self.mean = cache(self._mean)
        self._smoothed = lru_cache(maxsize=32)(self._smooth_model)
        self._tests: dict[Any, GroupTest] = {}

    def by_subject(self, model: str, measure: str = "r") -> Array:
        """Return (subjects, channels), unsmoothed."""
        key, name = self._results[model].summaries["scores"], _STORED[measure]
        return self._results.store.read_arrays(key, name)[name]

    def training_effect(self, result: Result) -> Array:
        """Return a model's mean R less that of its untrained twin."""
        return np.asarray(self.mean(result.model) - self.mean(twin_of(result)))

    def test(self, weights: Mapping[str, int], *, two_sided: bool) -> GroupTest:
        """Test a weighted sum of models' smoothed maps."""
        if (key := (*weights.items(), two_sided)) not in self._tests:
            terms = [(weight, *self._smoothed(model)) for model, weight in weights.items()]
            maps, story = np.sum([weight * each for weight, each, _ in terms], axis=0), None
            if self.allows_for_story:
                by_fold = np.sum([weight * each for weight, _, each in terms], axis=0)
                story = story_variance(by_fold, self._smoothed_ceiling, self._fold_shares)
            statistics = self._analysis.statistics
            self._tests[key] = group_test(maps, statistics, two_sided=two_sided, story=story)
        return self._tests[key]

    @cached_property
    def contrast_tests(self) -> dict[str, GroupTest]:
        """By each contrast's title."""
        tested: list[Contrast] = self._results.contrasts if self.testable else []
        return {each.title: self.test(each.weights, two_sided=True) for each in tested}

    @cached_property
    def partitions(self) -> dict[tuple[str, str], Arrays]:
        read = self._results.store.read_arrays
        return {(first, second): read(key) for first, second, key in self._analysis.partitions}

    @cached_property
    def tops(self) -> dict[str, dict[str, Mask]]:
        """The top tenth of voxels of one model per family: by training effect, and untrained."""
        if not (self.has_many_voxels and (group := comparable_group(self._results))):
            return {}
        return {
            "training_gain": {
                r.model: top_share(self.training_effect(r), _TOP_SHARE) for r in group
            },
            "untrained": {r.model: top_share(self.mean(twin_of(r)), _TOP_SHARE) for r in group},
        }

    def shared_tops(self) -> list[Mask]:
        """Return the voxels that all of those models have in their top tenth, for each kind."""
        return [np.logical_and.reduce(list(by_model.values())) for by_model in self.tops.values()]

    def image(self, result: Result, subject: str | None, measure: str) -> Any:
        space, channels = self._analysis.grid_of(subject)
        if measure not in _STORED or (measure == "gain" and not result.has("gain")):
            raise InputError(
                f"{result.model} has no map of {measure!r}. Try r or, if scored, gain."
            )
        if subject is None:
            values = self.mean(result.model, measure)
        else:
            values = self.by_subject(result.model, measure)[
                result.place_of(subject), : len(channels)
            ]
        images = make_images(space, channels, values, self.label(measure))
        if len(images) == 1:
            return next(iter(images.values()))
        return tuple(images.values()) or space.spread(channels, values)

    def label(self, name: str) -> str:
        """Return the description that goes into an image's header."""
        return f"SIMULATED data; lmfmri {name}" if self._analysis.simulated else f"lmfmri {name}"

    def files(self) -> Iterator[tuple[str, Space, Indices, AnyArray]]:
        """Yield every map that the output has: its name under maps/, its grid and its values."""
        if self.is_shared:
            for name, values in self._group_files():
                yield name, *self._analysis.grid_of(None), values
        for folder, name, by_subject in self._subject_files():
            for row, values in zip(self._results[0].subjects, by_subject, strict=True):
                space, channels = self._analysis.grid_of(row["subject"])
                path = PurePosixPath(folder, "subjects", folder_name(row["subject"]), name)
                yield str(path), space, channels, values[: len(channels)]

    def _subject_files(self) -> Iterator[tuple[str, str, AnyArray]]:
        """Yield a folder, a name and (subjects, channels)."""
        tested = self._results.summaries("subject_maps")
        for model, found in tested.items():
            yield folder_name(model), "q", found["q"]
        for result in [
            each for each in self._results if each.model in tested or not self.is_shared
        ]:
            yield folder_name(result.model), "r", self.by_subject(result.model)
            if result.has("gain"):
                yield folder_name(result.model), "gain", self.by_subject(result.model, "gain")
        if self.is_shared:
            return
        yield "", "voxel_set", self.voxels["overall"]
        if np.isfinite(self.voxels["ceiling_map"]).any():
            yield "", "noise_ceiling", self.voxels["ceiling_map"]
        for model, found in self._results.summaries("layers").items():
            yield folder_name(model), "best_layer", found["best_layer"]
        yield from self._partition_files()

    def _group_files(self) -> Iterator[tuple[str, AnyArray]]:
        yield "voxel_set", self.voxels["overall"]
        if np.isfinite(self.voxels["ceiling_map"]).any():
            yield "noise_ceiling", self.voxels["ceiling_map"]
        for result in self._results:
            folder = folder_name(result.model)
            yield f"{folder}/mean_r", self.mean(result.model)
            if result.has("gain"):
                yield f"{folder}/mean_gain", self.mean(result.model, "gain")
            if self.testable:
                yield from _test_files(folder, self.test({result.model: 1}, two_sided=False))
        for title, test in self.contrast_tests.items():
            name = folder_name(title.replace("−", "minus").replace(" ", "_"))
            yield from _test_files(f"contrasts/{name}", test)
        if self.tops:
            by_training, untrained = self.shared_tops()
            yield "overlap", by_training + 2.0 * untrained
        for model, found in self._results.summaries("layers").items():
            yield f"{folder_name(model)}/best_layer", found["best_layer"]
        for folder, part, by_subject in self._partition_files():
            yield f"{folder}/{part}", mean_of_known(by_subject)

    def _partition_files(self) -> Iterator[tuple[str, str, AnyArray]]:
        for (first, second), found in self.partitions.items():
            for part in PARTS:
                yield f"partitions/{folder_name(f'{first}_and_{second}')}", part, found[part]

    def _mean(self, model: str, measure: str = "r") -> Array:
        if not self.is_shared:
            raise InputError("Each subject has its own space, so there is no mean map. Name one.")
        return mean_of_known(self.by_subject(model, measure))

    @cached_property
    def _fold_shares(self) -> Array:
        """Each fold's weight in the group's mean."""
        known = np.isfinite(self._results[0].by_fold("brain_score"))
        return mean_of_known(
            known / np.where(known.any(axis=1), known.sum(axis=1), np.nan)[:, None]
        )

    def by_fold(self, model: str) -> Array:
        """Return (subjects, folds, channels) of R, to three digits; one fold if none are stored."""
        if key := self._results[model].summaries.get("folds"):
            return self._results.store.read_arrays(key, "r")["r"].astype(np.float32)
        return self.by_subject(model)[:, None]

    def _smooth_model(self, model: str) -> tuple[Array, Array]:
        """Return each subject's map and, if a test needs them, each fold's."""
        by_subject = self._smooth(self.by_subject(model))
        if not self.allows_for_story:
            return by_subject, by_subject[:0]
        return by_subject, self._smooth(mean_of_known(self.by_fold(model)))

    @cached_property
    def _smoothed_ceiling(self) -> Array:
        return np.asarray(self._smooth(self.voxels["ceiling_map"][None])[0])

    def _smooth(self, maps: Array) -> Array:
        analysis = self._analysis
        return smooth(maps, analysis.space, analysis.channels, analysis.statistics.smoothing_mm)


def _test_files(folder: str, test: GroupTest) -> Iterator[tuple[str, AnyArray]]:
    thresholded = np.where(test.significant | np.isnan(test.effect), test.effect, 0)
    named = {"effect": test.effect, "t": test.t, "p_corrected": test.p, "thresholded": thresholded}
    return ((f"{folder}/{name}", values) for name, values in named.items())
