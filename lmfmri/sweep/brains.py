"""A study that is ready to score against, and what there is to find out about each model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lmfmri.actors.features import read_design
from lmfmri.actors.problems import Part, Permuted, Problem, Shifted
from lmfmri.actors.runtime import Runtime
from lmfmri.actors.summaries import Arrays, Summaries, store_result
from lmfmri.data.subjects import Shard, Subject
from lmfmri.encoding.alphas import BAND_RATIOS
from lmfmri.encoding.settings import Design
from lmfmri.models.sources import Source
from lmfmri.store import make_key
from lmfmri.sweep.nuisance import prepare_nuisance
from lmfmri.sweep.plan import Scoring
from lmfmri.sweep.study_notes import lag_note, outsider_notes
from lmfmri.sweep.voxels import VoxelSet, choose_voxels
from lmfmri.terminal import note

BLOCK_SECONDS = 20
# The null takes a quarter of the work of a score or, on a small study, a few seconds.
_NULL_SHARE, _NULL_LEAST_WORK, _LEAST_SAMPLE = 0.25, 8e9, 48
_SHIFTED_AT_ONCE = 16384  # voxels
_PERMUTED_VOXELS, _MAX_PERMUTATIONS = 100_000, 999  # per subject

type Work = Mapping[Problem, Sequence[Part]]


@dataclass(frozen=True)
class Finding:
    """A summary to store. `plan`, once the designs exist, gives its work and how to sum that up."""

    key: str
    plan: Callable[[], tuple[Work, Callable[[], Arrays]]]


@dataclass(frozen=True)
class Brains:
    plan: Scoring
    subjects: list[Subject]
    voxels: VoxelSet
    notes: tuple[str, ...] = ()

    @classmethod
    def prepare(cls, runtime: Runtime, plan: Scoring, subjects: list[Subject]) -> Brains:
        if plan.sweep.controls.gain:
            prepare_nuisance(plan)
        voxels = choose_voxels(runtime, plan, subjects)
        notes = (lag_note(runtime, plan, subjects), *outsider_notes(subjects, voxels.ceilings))
        for text in notes:
            note(text)
        brains = cls(plan, subjects, voxels, notes)
        if plan.sweep.controls.shifts:
            draw = partial(brains._summaries.sample, brains.sample_size)
            calls = {brains._sample: partial(store_result, plan.store, brains._sample, draw)}
            runtime.require("Sampling voxels for the null", plan.store, calls)
        return brains

    @cached_property
    def shards(self) -> list[Shard]:
        return list(dict.fromkeys(shard for each in self.subjects for shard in each.shards))

    @cached_property
    def sample_size(self) -> int:
        """Count the voxels, over subjects, on which the time-shift null is fitted."""
        controls, inside = self.plan.sweep.controls, np.asarray(self.voxels.by_fold.any(axis=0))
        n_scans = sum(fold.stop - fold.start for fold in self.plan.regression.folds)
        work = max(_NULL_SHARE * sum(s.cost for s in self.shards), _NULL_LEAST_WORK / n_scans**2)
        size = controls.sample or max(_LEAST_SAMPLE, int(work / (2 * controls.shifts + 2)))
        return min(size, sum(int(inside[subject.voxels].sum()) for subject in self.subjects))

    def findings(self, source: Source, design: Design, *, final: bool) -> dict[str, Finding]:
        """A checkpoint on the way to the `final` one gets only its scores."""
        problem, controls = self.plan.problem(source, design), self.plan.sweep.controls
        wanted = {"scores": self._finding("scores", self._scores, problem)}
        if final and controls.shifts:
            wanted["null"] = self._finding(
                "null", self._null, problem, self._sample, controls.shifts
            )
        if final and controls.layers and source.reads_text:
            wanted["layers"] = self._finding(
                "layers", self._layers, replace(problem, nuisance=None)
            )
        if final and controls.subject_maps:
            wanted["subject_maps"] = self._finding("subject_maps", self._subject_maps, problem)
        return wanted

    def partition(self, first: Source, second: Source, design: Design) -> Finding:
        problems = (self.plan.problem(source, design) for source in (first, second))
        return self._finding("partition", self._partition, *problems)

    def keys_used(self, finding: Finding) -> list[str]:
        """Return the keys of a finding, and of the designs, samples and parts behind it."""
        keys = [finding.key]
        for problem, parts in finding.plan()[0].items():
            kinds = {part.kind for part in parts}
            keys += [self.plan.regression.group_key(problem, kind) for kind in kinds]
            keys += [part.sample for part in parts if isinstance(part, Shifted)]
            keys += filter(None, [problem.design, problem.nuisance, problem.partner])
        return keys

    @cached_property
    def _summaries(self) -> Summaries:
        return Summaries(self.plan.store, self.plan.regression, self.subjects, self.voxels.by_fold)

    @cached_property
    def _key(self) -> str:
        keys, ridge = [s.key for s in self.subjects], self.plan.regression.settings
        return make_key("summary", subjects=keys, voxels=self.voxels.key, ridge=ridge)

    @cached_property
    def _sample(self) -> str:
        keys = [subject.key for subject in self.subjects]
        return make_key("sample", subjects=keys, voxels=self.voxels.key, size=self.sample_size)

    def _finding(self, kind: str, plan: Callable[..., Any], *about: Any) -> Finding:
        content = [each.key_fields() if isinstance(each, Problem) else each for each in about]
        key = make_key("summary", kind=kind, about=content, of=self._key)
        return Finding(key, partial(plan, *about))

    def _scores(self, problem: Problem) -> tuple[Work, Callable[[], Arrays]]:
        return {problem: self.shards}, partial(self._summaries.scores, problem)

    def _null(self, problem: Problem, sample: str, n: int) -> tuple[Work, Callable[[], Arrays]]:
        size = max(1, _SHIFTED_AT_ONCE // self.sample_size)
        parts = [Shifted(sample, at, min(at + size, n + 1)) for at in range(0, n + 1, size)]
        return {problem: parts}, partial(self._summaries.null, problem, parts)

    def _layers(self, problem: Problem) -> tuple[Work, Callable[[], Arrays]]:
        n_layers = len(read_design(self.plan.store, problem.design)[1])
        problems = [replace(problem, layer=n) for n in range(n_layers) if n_layers > 1]
        return dict.fromkeys(problems, self.shards), partial(self._summaries.layers, problems)

    def _subject_maps(self, problem: Problem) -> tuple[Work, Callable[[], Arrays]]:
        shortest = min(kept.stop - kept.start for kept in self.plan.regression.kept(problem.trim))
        block, parts = max(1, min(round(BLOCK_SECONDS / self.plan.study.tr), shortest // 3)), []
        for subject in self.subjects:
            n_draws = min(math.ceil(_PERMUTED_VOXELS / len(subject.voxels)), _MAX_PERMUTATIONS)
            parts.append([Permuted(shard, n_draws, block) for shard in subject.shards])
        work: Work = {problem: [*self.shards, *(part for own in parts for part in own)]}
        return work, partial(self._summaries.subject_maps, problem, parts)

    def _partition(self, first: Problem, second: Problem) -> tuple[Work, Callable[[], Arrays]]:
        joint = replace(first, nuisance=None, partner=second.design)
        problems = [first, second, *(replace(joint, ratio=ratio) for ratio in BAND_RATIOS)]
        return dict.fromkeys(problems, self.shards), partial(self._summaries.partition, problems)
