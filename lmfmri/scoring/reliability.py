"""Predicting each subject of a cohort from the others, holding few voxels at a time."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.subject import SHARD_VOXELS, Subject, map_subject
from lmfmri.encoding import shared_response as srm
from lmfmri.scoring.cohort import Cohort
from lmfmri.scoring.stage import Stage
from lmfmri.store import Store, make_key

_SCANS_PER_COMPONENT = 10


@dataclass(frozen=True)
class Reliability:
    """How well a cohort's subjects predict each other.

    With `components`, the prediction is a shared response model's. Without, it is the mean of the
    other subjects in the same channel, which takes a shared space.
    """

    # A shared response needs other subjects to average, and many more voxels than components.
    MIN_SUBJECTS: ClassVar[int] = 4
    MIN_VOXELS: ClassVar[int] = 500

    cohort: Cohort
    components: int | None
    exists: bool

    @classmethod
    def plan(cls, cohort: Cohort, most_components: int, *, own_spaces: bool) -> Self:
        n_subjects, n_scans = len(cohort.subjects), cohort.splits.stored_sizes()
        n_channels = min(subject.n_channels for subject in cohort.subjects)
        if n_subjects < cls.MIN_SUBJECTS or n_channels < cls.MIN_VOXELS:
            return cls(cohort, None, exists=n_subjects > 1 and not own_spaces)
        components = max(1, sum(sorted(n_scans)[:-2]) // _SCANS_PER_COMPONENT)
        return cls(cohort, min(most_components, components), exists=True)

    def key(self, subject: Subject) -> str:
        """Return where a subject's two (folds, voxels) arrays of correlations are.

        `ceiling[t]` is for fold t. `without[t]` is the mean over the other folds, and owes nothing
        to fold t.
        """
        return make_key("reliability", shared=self._shared_key, subject=subject.tag)

    def uses(self) -> list[str]:
        subjects = self.cohort.subjects
        return [self._shared_key, *map(self.key, subjects), *map(_gram_key, subjects)]

    def stages(self, store: Store) -> list[Stage]:
        """Return the work that stores those entries."""
        subjects = self.cohort.subjects
        if not (self.exists and (missing := store.missing(map(self.key, subjects)))):
            return []
        if self.components is None:
            return [Stage("Correlating subjects", {missing[-1]: partial(self._correlate, store)})]
        grams = {_gram_key(each): partial(_write_gram, store, each) for each in subjects}
        calls = {self.key(each): partial(self._predict, store, each) for each in subjects}
        return [
            Stage("Summarising subjects", grams),
            Stage("Fitting the shared response", {self._shared_key: partial(self._fit, store)}),
            Stage("Predicting each subject from the others", calls),
        ]

    @cached_property
    def _shared_key(self) -> str:
        tags = [subject.tag for subject in self.cohort.subjects]
        return make_key("shared", subjects=tags, components=self.components)

    def _fit(self, store: Store) -> None:
        grams = [_map_gram(store, subject) for subject in self.cohort.subjects]
        n_scans = self.cohort.splits.stored_sizes()
        fitted = srm.fit_shared_response(grams, n_scans, self.components or 0)
        store.write_arrays(self._shared_key, vars(fitted))

    def _predict(self, store: Store, subject: Subject) -> None:
        shared = srm.SharedResponse(**store.read_arrays(self._shared_key))
        series, n_scans = map_subject(store, subject.key), self.cohort.splits.stored_sizes()
        r = srm.predict_subject(series, _map_gram(store, subject), shared, n_scans)
        own = np.eye(len(n_scans), dtype=bool)
        without = np.where(own[..., None], 0, r).sum(axis=1) / (len(n_scans) - 1)
        store.write_arrays(self.key(subject), {"ceiling": r[own], "without": without})

    def _correlate(self, store: Store) -> None:
        subjects, n_scans = self.cohort.subjects, self.cohort.splits.stored_sizes()
        mapped = [map_subject(store, subject.key) for subject in subjects]
        found = [np.empty((len(n_scans), len(each.voxels)), np.float32) for each in subjects]
        for start in range(0, subjects[0].n_channels, SHARD_VOXELS):
            spans = [slice(*s.voxels.searchsorted([start, start + SHARD_VOXELS])) for s in subjects]
            places = [s.voxels[span] - start for s, span in zip(subjects, spans, strict=True)]
            count = np.bincount(np.concatenate(places))
            total = np.zeros((len(count), sum(n_scans)), np.float32)
            for series, span, at in zip(mapped, spans, places, strict=True):
                total[at] += series[span]
            for r, series, span, at in zip(found, mapped, spans, places, strict=True):
                own = srm.correlate_runs(series[span], total[at] - series[span], n_scans)
                r[:, span] = np.where(count[at] > 1, own, np.nan)
        for subject, r in zip(subjects, found, strict=True):
            store.write_arrays(self.key(subject), {"ceiling": r})


def _gram_key(subject: Subject) -> str:
    return make_key("gram", subject=subject.tag)


def _map_gram(store: Store, subject: Subject) -> NDArray[np.float32]:
    return np.asarray(np.load(store.path(_gram_key(subject), "gram.npy"), mmap_mode="r"))


def _write_gram(store: Store, subject: Subject) -> None:
    with store.publish(_gram_key(subject)) as draft:
        np.save(draft / "gram.npy", srm.gram_matrix(map_subject(store, subject.key)))
