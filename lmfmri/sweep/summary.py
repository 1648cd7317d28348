"""From stored shards and losses to a model's result."""

import math
from typing import Any

import numpy as np

from lmfmri.data.subjects import Subject
from lmfmri.errors import InputError
from lmfmri.models.sources import Source
from lmfmri.report.results import Result
from lmfmri.stats.group import mean_of_known
from lmfmri.store import make_key
from lmfmri.sweep.entries import Entry
from lmfmri.sweep.plan import Plan
from lmfmri.sweep.voxels import VoxelSet, score_in

# A voxel responds if its R is this many times 1 / sqrt(scans), the spread of R under white noise.
_RESPONSIVE = 3.0
_PILE_UP = 0.5


def make_result(
    plan: Plan, subjects: list[Subject], voxels: VoxelSet, analysis: str, entry: Entry
) -> Result:
    store, source = plan.store, entry.sources[entry.step]
    keys = {step: _summarise(plan, subjects, voxels, each) for step, each in entry.sources.items()}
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

    curves: dict[str, list[tuple[int, float]]] = {}
    if history := entry.history:
        for step, each in entry.sources.items():
            values = {
                "brain_score": float(
                    mean_of_known(store.read_arrays(keys[step], "brain_score")["brain_score"])
                )
            }
            for name, value in (values | _perplexities(plan, each)).items():
                if isinstance(value, float):
                    curves.setdefault(name, []).append((step, value))
        for name in ("train_loss", "validation_loss"):
            curves[name] = list(zip(history.steps, getattr(history, name), strict=True))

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
        model=entry.name,
        family=source.family,
        trained=source.trained,
        simulated=plan.study.simulated,
        analysis=analysis,
        source=source.key,
        summary=keys[entry.step],
        subjects=rows,
        metrics=_perplexities(plan, source),
        params=params,
        curves=curves,
        step=entry.step if entry.checkpoint else None,
        checkpoint=entry.checkpoint,
    )


def grid_warning(plan: Plan, results: list[Result]) -> list[str]:
    """Name the models whose responsive voxels mostly chose one end of the alphas."""
    piles: dict[int, list[str]] = {}
    for result in results:
        chosen = plan.store.read_arrays(result.summary, "responsive_by_alpha")[
            "responsive_by_alpha"
        ]
        for end in (0, -1):
            # With one feature, as for word rate, alpha cannot change a correlation.
            if chosen[end] > _PILE_UP * chosen.sum() and result.family != "word-rate":
                piles.setdefault(end, []).append(result.model)
    return [
        f"Most responsive voxels chose the {'largest' if end else 'smallest'} alpha "
        f"({plan.regression.alphas[end]:g}) for {', '.join(names)}. A wider grid may score higher."
        for end, names in piles.items()
        if len(plan.regression.alphas) > 1
    ]


def _perplexities(plan: Plan, source: Source) -> dict[str, Any]:
    losses = plan.stimulus.losses(plan.store, source)
    story = losses.get("story")
    held_out = losses.get("test", story)
    return {
        "perplexity": held_out.perplexity if held_out else math.nan,
        "bits_per_byte": held_out.bits_per_byte if held_out else math.nan,
        "story_perplexity": story.perplexity if story else math.nan,
        "masked": bool(story and story.masked),
        "perplexity_text": ("test" if plan.corpus else "story") if held_out else None,
    }


def _summarise(plan: Plan, subjects: list[Subject], voxels: VoxelSet, source: Source) -> str:
    """Store each subject's brain score and map of R, reading one subject at a time."""
    store, regression, design = plan.store, plan.regression, plan.stimulus.design_key(source)
    shards = [[regression.shard_key(design, shard) for shard in s.shards] for s in subjects]
    key = make_key("summary", shards=shards, voxels=voxels.key)
    if store.has(key):
        return key

    n_alphas, n_scans = len(regression.alphas), sum(f.stop - f.start for f in regression.folds)
    maps = np.full((len(subjects), len(plan.study.channels)), np.nan, dtype=np.float32)
    scores, sizes, shares, responsive = [], [], [], np.zeros(n_alphas, dtype=np.int64)
    for row, (subject, keys) in enumerate(zip(subjects, shards, strict=True)):
        stored = [store.read_arrays(shard) for shard in keys]
        fold_r, chosen = (
            np.hstack([s[name] for s in stored]) for name in ("fold_r", "fold_alpha_index")
        )
        r = maps[row, subject.voxels] = fold_r.mean(axis=0, dtype=np.float64)
        used = voxels.by_fold[:, subject.voxels] & np.isfinite(r)
        scores.append(score_in(voxels.by_fold, subject, np.where(used, fold_r, np.nan)))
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
    return key
