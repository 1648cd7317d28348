"""The one training loop: it validates, writes checkpoints, and resumes from the store."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from lmfmri.models.checkpoint import write_description
from lmfmri.store import Store
from lmfmri.training.job import History, Job
from lmfmri.training.learner import Learner

_VALIDATIONS = 12
_SAVE_STATE_SECONDS = 120.0
# A validation loss this many times the untrained one will not come back.
_DIVERGED_RATIO = 4


@dataclass(frozen=True)
class Progress:
    """A validation. `checkpoint` is the key of this step's weights, if they were stored."""

    step: int
    n_steps: int
    train_loss: float
    validation_loss: float
    checkpoint: str | None


def train(
    store: Store, job: Job, checkpoints: Collection[int], device: str = "auto", threads: int = 1
) -> Iterator[Progress]:
    """Train until the checkpoints of these steps are stored, yielding at each validation.

    `threads` is for GloVe; PyTorch has its own setting.
    A run that diverges ends early, and its history says where.
    """
    missing = {step for step in checkpoints if not store.has(job.checkpoint_key(step))}
    if not missing:
        return
    n_steps = job.n_steps(store)
    learner = job.settings.kind.learner(job.settings, job.tokens, store, device, threads)
    history = job.read_history(store)
    start, losses = _resume(store, job, learner, before=min(missing))
    evenly = (math.ceil(n_steps * n / _VALIDATIONS) for n in range(_VALIDATIONS + 1))
    reports, saved_at = {*evenly, *checkpoints}, time.monotonic()

    for step in range(start, max(missing) + 1):
        if step > start:
            losses.append(learner.advance(step - 1))
        healthy = not losses or math.isfinite(losses[-1])
        progress = None
        if healthy and step in reports and (step > start or step in missing or not step):
            key = job.checkpoint_key(step) if step in checkpoints else None
            train_loss = float(np.mean(losses)) if losses else math.nan
            progress, losses = Progress(step, n_steps, train_loss, learner.validate(), key), []
            _record(history, progress)
            healthy = progress.validation_loss <= _DIVERGED_RATIO * history.validation_loss[0]
        if not healthy:
            history.diverged_at = step
        if progress or not healthy:
            job.write_history(store, history)
        if not healthy:
            break
        if step in missing:
            _export(store, job, learner, step)
        if 0 < step < n_steps and (
            step in missing or time.monotonic() - saved_at > _SAVE_STATE_SECONDS
        ):
            store.write_arrays(job.state_key, learner.state() | {"step": step, "losses": losses})
            saved_at = time.monotonic()
        if progress:
            yield progress
    if store.has(job.state_key) and store.has(job.checkpoint_key(n_steps)):
        store.remove(job.state_key)


def _resume(store: Store, job: Job, learner: Learner, before: int) -> tuple[int, list[float]]:
    """Restore the saved state, unless it has gone past a checkpoint that is still wanted."""
    state = store.read_arrays(job.state_key) if store.has(job.state_key) else None
    if state is None or state["step"] > before:
        return 0, []
    step, losses = int(state.pop("step")), state.pop("losses").tolist()
    learner.restore(state)
    return step, losses


def _record(history: History, progress: Progress) -> None:
    if progress.step not in history.steps:
        at = int(np.searchsorted(history.steps, progress.step))
        history.steps.insert(at, progress.step)
        history.train_loss.insert(at, progress.train_loss)
        history.validation_loss.insert(at, progress.validation_loss)


def _export(store: Store, job: Job, learner: Learner, step: int) -> None:
    with store.publish(job.checkpoint_key(step)) as draft:
        learner.export(draft)
        write_description(draft, {"step": step, **job.settings.key_fields()})
