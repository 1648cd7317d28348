"""From stored shards and losses to a model's result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from lmfmri.actors.scoring import Regression
from lmfmri.data.subjects import Subject
from lmfmri.errors import InputError
from lmfmri.models.sources import Source
from lmfmri.report.results import Result
from lmfmri.stats.group import mean_of_known
from lmfmri.store import Store, make_key
from lmfmri.sweep.entries import Entry, describe
from lmfmri.sweep.plan import Scoring
from lmfmri.sweep.voxels import VoxelSet, score_in

# A voxel responds if its R is this many times 1 / sqrt(scans), the spread of R under white noise.
_RESPONSIVE = 3.0
_PILE_UP = 0.5


@dataclass(frozen=True)
class Brains:
    """A study that is ready to score against."""

    plan: Scoring
    subjects: list[Subject]
    voxels: VoxelSet

    @cached_property
    def _key(self) -> str:
        return make_key("summary", subjects=[s.key for s in self.subjects], voxels=self.voxels.key)

    def shard_group(self, source: Source) -> str:
        return self.plan.regression.group_key(self.plan.stimulus.design_key(source))

    def summary_key(self, source: Source) -> str:
        return make_key("summary", shards=self.shard_group(source), of=self._key)

    def summariser(self, source: Source) -> Callable[[], None]:
        keys = (self.summary_key(source), self.shard_group(source))
        return partial(
            _summarise,
            self.plan.store,
            *keys,
            self.plan.regression,
            self.subjects,
            self.voxels.by_fold,
        )


def make_result(brains: Brains, analysis: str, entry: Entry) -> Result:
    plan, subjects, voxels, store = brains.plan, brains.subjects, brains.voxels, brains.plan.store
    keys = {step: brains.summary_key(source) for step, source in entry.sources.items()}
    summary = store.read_arrays(keys[entry.step])
    columns = ("brain_score", "n_voxels", "share_lowest_alpha", "share_highest_alpha")
    rows = [
        {"subject": subject.name}
        | {column: summary[column][index].item() for column in columns}
        | {"n_left_out": len(plan.study.channels) - len(subject.voxels), "voxel_set": voxels.name}
        | {"noise_ceiling": voxels.ceilings[index]}
        for index, subject in enumerate(subjects)
    ]
    if not summary["n_voxels"].any():
        raise InputError("Its features do not vary within every fold, so no voxel has a score.")

    model = describe(store, plan.stimulus, entry)
    if entry.history:
        model.curves["brain_score"] = [
            (step, float(mean_of_known(store.read_arrays(key, "brain_score")["brain_score"])))
            for step, key in keys.items()
        ]
    sweep = plan.sweep
    params = entry.params | {
        "study": str(plan.study.path.resolve()),
        "subjects": len(subjects),
        "context_sentences": sweep.context.sentences,
        "context_tokens": sweep.context.tokens,
        "alphas": " ".join(f"{alpha:.4g}" for alpha in plan.regression.alphas),
        "criterion": sweep.criterion,
        "voxel_set": voxels.name,
    }
    return Result(
        **vars(replace(model, params=params)),
        simulated=plan.study.simulated,
        analysis=analysis,
        summary=keys[entry.step],
        subjects=rows,
    )


def grid_warning(plan: Scoring, results: list[Result]) -> list[str]:
    """Name the models whose responsive voxels mostly chose one end of the alphas."""
    piles: dict[int, list[str]] = {}
    for result in results:
        chosen = plan.store.read_arrays(result.summary, "responsive_by_alpha")[
            "responsive_by_alpha"
        ]
        for end in (0, -1):
            # With one feature, as for word rate, alpha cannot change a correlation.
            if chosen[end] > _PILE_UP * chosen.sum() and result.family not in (
                "word-rate",
                "ngram",
            ):
                piles.setdefault(end, []).append(result.model)
    return [
        f"Most responsive voxels chose the {'largest' if end else 'smallest'} alpha "
        f"({plan.regression.alphas[end]:g}) for {', '.join(names)}. A wider grid may score higher."
        for end, names in piles.items()
        if len(plan.regression.alphas) > 1
    ]


def _summarise(
    store: Store,
    key: str,
    group: str,
    regression: Regression,
    subjects: list[Subject],
    by_fold: NDArray[np.bool_],
) -> None:
    """Store each subject's brain score and map of R, reading one subject at a time."""
    n_alphas, n_scans = len(regression.alphas), sum(f.stop - f.start for f in regression.folds)
    maps = np.full((len(subjects), by_fold.shape[1]), np.nan, dtype=np.float32)
    scores, sizes, shares, responsive = [], [], [], np.zeros(n_alphas, dtype=np.int64)
    for row, subject in enumerate(subjects):
        stored = store.place.map(store.read_arrays, [f"{group}/{s.name}" for s in subject.shards])
        fold_r, chosen = (
            np.hstack([s[name] for s in stored]) for name in ("fold_r", "fold_alpha_index")
        )
        r = maps[row, subject.voxels] = fold_r.mean(axis=0, dtype=np.float64)
        used = by_fold[:, subject.voxels] & np.isfinite(r)
        scores.append(score_in(by_fold, subject, np.where(used, fold_r, np.nan)))
        sizes.append(round(used.sum() / len(used)))
        shares.append(np.bincount(chosen[used], minlength=n_alphas) / (used.sum() or np.nan))
        strong = chosen[:, r > _RESPONSIVE / math.sqrt(n_scans)]
        responsive += np.bincount(strong.ravel(), minlength=n_alphas)

    arrays = {
        "brain_score": scores,
        "n_voxels": sizes,
        "responsive_by_alpha": responsive,
        "r": maps,
    }
    ends = {
        "share_lowest_alpha": [s[0] for s in shares],
        "share_highest_alpha": [s[-1] for s in shares],
    }
    store.write_arrays(key, {**arrays, **ends})
