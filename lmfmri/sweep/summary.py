"""From stored shards and losses to a model's result."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.subjects import Subject
from lmfmri.errors import InputError
from lmfmri.models.sources import Source
from lmfmri.report.results import Result
from lmfmri.store import make_key
from lmfmri.sweep.entries import Entry
from lmfmri.sweep.plan import Plan

# A voxel responds if its R is this many times 1 / sqrt(scans), the spread of R under white noise.
_RESPONSIVE = 3.0
_PILE_UP = 0.5


def make_result(plan: Plan, subjects: list[Subject], entry: Entry) -> Result:
    store, source = plan.store, entry.sources[entry.step]
    keys = {step: _summarise(plan, subjects, each) for step, each in entry.sources.items()}
    summary = store.read_arrays(keys[entry.step])
    columns = ("brain_score", "n_voxels", "share_lowest_alpha", "share_highest_alpha")
    rows = [
        {"subject": subject.name}
        | {column: summary[column][index].item() for column in columns}
        | {"n_left_out": len(plan.study.channels) - int(summary["n_voxels"][index])}
        for index, subject in enumerate(subjects)
    ]
    if not summary["n_voxels"].any():
        raise InputError("Its features do not vary within every fold, so no voxel has a score.")

    curves: dict[str, list[tuple[int, float]]] = {}
    if history := entry.history:
        for step, each in entry.sources.items():
            values = {"brain_score": float(np.mean(store.read_arrays(keys[step])["brain_score"]))}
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
    }
    return Result(
        model=entry.name,
        family=source.family,
        trained=source.trained,
        simulated=plan.study.simulated,
        analysis=plan.analysis_key,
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
        chosen = plan.store.read_arrays(result.summary)["responsive_by_alpha"]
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


def _summarise(plan: Plan, subjects: list[Subject], source: Source) -> str:
    """Store each subject's mean R and the group map, reading one subject at a time."""
    store, regression, design = plan.store, plan.regression, plan.stimulus.design_key(source)
    shards = [[regression.shard_key(design, shard) for shard in s.shards] for s in subjects]
    key = make_key("summary", shards=shards)
    if store.has(key):
        return key

    n_alphas, n_scans = len(regression.alphas), sum(f.stop - f.start for f in regression.folds)
    total, count = np.zeros((2, len(plan.study.channels)))
    means, sizes, by_alpha, responsive = [], [], [], np.zeros(n_alphas, dtype=np.int64)
    for subject, keys in zip(subjects, shards, strict=True):
        stored = [store.read_arrays(shard) for shard in keys]
        r = np.hstack([shard["fold_r"] for shard in stored]).mean(axis=0, dtype=np.float64)
        scored = np.isfinite(r)
        r, chosen = r[scored], np.hstack([s["fold_alpha_index"] for s in stored])[:, scored]
        total[subject.voxels[scored]] += r
        count[subject.voxels[scored]] += 1
        means.append(r.mean() if r.size else math.nan)
        sizes.append(r.size)
        by_alpha.append(np.bincount(chosen.ravel(), minlength=n_alphas))
        strong = chosen[:, r > _RESPONSIVE / math.sqrt(n_scans)]
        responsive += np.bincount(strong.ravel(), minlength=n_alphas)

    shares = _ratio(np.array(by_alpha), np.sum(by_alpha, axis=1, keepdims=True))
    arrays = {"brain_score": means, "n_voxels": sizes, "responsive_by_alpha": responsive}
    ends = {"share_lowest_alpha": shares[:, 0], "share_highest_alpha": shares[:, -1]}
    store.write_arrays(key, {**arrays, **ends, "mean_r": _ratio(total, count).astype(np.float32)})
    return key


def _ratio(top: NDArray[Any], bottom: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))
