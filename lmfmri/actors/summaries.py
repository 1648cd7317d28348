"""From stored parts to each subject's scores and maps, reading one subject at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.actors.problems import Part, Problem, Regression
from lmfmri.data.subjects import Subject, map_subject
from lmfmri.encoding.alphas import responsive_r
from lmfmri.encoding.bands import partition
from lmfmri.encoding.scores import choose
from lmfmri.stats.group import Array, mean_of_known
from lmfmri.stats.nulls import false_discovery, pooled_p
from lmfmri.store import Store

type Arrays = dict[str, Any]


def score_in(by_fold: NDArray[np.bool_], subject: Subject, fold_r: Array) -> float:
    """Average a subject's (folds, voxels) correlations over each fold's set, then over folds."""
    return float(mean_of_known(np.where(by_fold[:, subject.voxels], fold_r, np.nan), axis=1).mean())


def store_result(store: Store, key: str, compute: Callable[[], Arrays]) -> None:
    store.write_arrays(key, compute())


@dataclass(frozen=True)
class Summaries:
    """`by_fold` is the voxel set. Maps are (subjects, channels)."""

    store: Store
    regression: Regression
    subjects: list[Subject]
    by_fold: NDArray[np.bool_]

    def scores(self, problem: Problem) -> Arrays:
        threshold = responsive_r(sum(f.stop - f.start for f in self.regression.folds))
        maps = {name: self._new_map() for name in ["r", "gain_r"][: 1 + bool(problem.nuisance)]}
        rows, responsive = [], np.zeros(3, dtype=np.int64)
        for index, subject in enumerate(self.subjects):
            found = self._read(problem, subject.shards)
            r = found["r"].mean(axis=0, dtype=np.float64)
            for name, values in zip(maps, ("r", "gain"), strict=False):
                maps[name][index, subject.voxels] = found[values].mean(axis=0)
            used = self.by_fold[:, subject.voxels] & np.isfinite(r)
            scores = {"brain_score": "r", "baseline_score": "baseline", "gain": "gain"}
            row = {
                column: self._score(subject, np.where(used, found.get(name, np.nan), np.nan))
                for column, name in scores.items()
            }
            row["n_voxels"] = round(used.sum() / len(used))
            for column, end in (("share_lowest_alpha", -1), ("share_highest_alpha", 1)):
                row[column] = (found["end"][used] == end).sum() / (used.sum() or np.nan)
            rows.append(row)
            responsive += [(found["end"][:, r > threshold] == end).sum() for end in (-1, 0, 1)]
        columns = {column: [row[column] for row in rows] for column in rows[0]}
        return {**columns, **maps, "responsive_by_end": responsive}

    def null(self, problem: Problem, parts: Sequence[Part]) -> Arrays:
        return self._read(problem, parts)

    def layers(self, problems: Sequence[Problem]) -> Arrays:
        """Each fold's layer is that of the best inner score: a voxel's own, or the group's mean."""
        if not problems:
            return {}
        scores = np.empty((len(problems), len(self.subjects)))
        total, best_scores = np.zeros((len(problems), *self.by_fold.shape)), []
        scored = np.zeros(self.by_fold.shape[1], dtype=bool)

        def fits(index: int, subject: Subject) -> Iterator[tuple[Array, Array]]:
            for layer, problem in enumerate(problems):
                found = self._read(problem, subject.shards)
                scores[layer, index] = self._score(subject, found["r"])
                total[layer][:, subject.voxels] += np.nan_to_num(found["inner"])
                scored[subject.voxels] |= np.isfinite(found["r"]).all(axis=0)
                yield found["inner"], found["r"]

        for index, subject in enumerate(self.subjects):
            best_scores.append(self._score(subject, choose(fits(index, subject))[1]))
        votes = (total.argmax(axis=0) == np.arange(len(problems))[:, None, None]).sum(axis=1)
        best_layer = np.where(scored, votes.argmax(axis=0), np.nan)
        return {"scores": scores, "best_layer_score": best_scores, "best_layer": best_layer}

    def partition(self, problems: Sequence[Problem]) -> Arrays:
        """`problems` are each space alone, and then their mixtures."""
        maps: dict[str, Array] = {}
        means: dict[str, list[float]] = {}
        for index, subject in enumerate(self.subjects):
            fits = [self._read(problem, subject.shards) for problem in problems]
            _, joint = choose((fit["inner"], fit["r"]) for fit in fits)
            r = (fold_r.mean(axis=0) for fold_r in (fits[0]["r"], fits[1]["r"], joint))
            for name, values in partition(*r).items():
                maps.setdefault(name, self._new_map())[index, subject.voxels] = values
                means.setdefault(f"mean_{name}", []).append(self._score(subject, values))
        return {**maps, **means}

    def subject_maps(self, problem: Problem, parts: Sequence[Sequence[Part]]) -> Arrays:
        """`parts` are each subject's permutations."""
        q = self._new_map()
        for index, (subject, own) in enumerate(zip(self.subjects, parts, strict=True)):
            observed, null = self._read(problem, subject.shards)["r"], self._read(problem, own)
            p = pooled_p(observed.mean(axis=0), null["r"], null["autocorrelation"])
            q[index, subject.voxels] = false_discovery(p)
        return {"q": q}

    def sample(self, size: int) -> Arrays:
        """Draw subjects' voxels from the set. With all of them, `weights` give the brain score."""
        sets = [self.by_fold[:, subject.voxels] for subject in self.subjects]
        eligible = [np.flatnonzero(each.any(axis=0)) for each in sets]
        counts = np.cumsum([len(each) for each in eligible])
        drawn = np.random.default_rng(0).permutation(counts[-1]) < size
        bold, weights = [], []
        for subject, inside, voxels, taken in zip(
            self.subjects, sets, eligible, np.split(drawn, counts[:-1]), strict=True
        ):
            if taken.any():
                bold.append(map_subject(self.store, subject.key)[voxels[taken]])
                weights.append(inside[:, voxels[taken]] / inside.sum(axis=1).clip(min=1)[:, None])
        return {"bold": np.vstack(bold), "weights": np.hstack(weights)}

    def _read(self, problem: Problem, parts: Sequence[Part]) -> Arrays:
        stored = self.store.place.map(self.store.read_arrays, self.regression.keys(problem, parts))
        return {name: np.hstack([each[name] for each in stored]) for name in stored[0]}

    def _score(self, subject: Subject, fold_r: Array) -> float:
        return score_in(self.by_fold, subject, fold_r)

    def _new_map(self) -> Array:
        return np.full((len(self.subjects), self.by_fold.shape[1]), np.nan, dtype=np.float32)
