"""The one training loop: it validates, writes checkpoints, and resumes from the store."""

import math
import time
from collections.abc import Callable, Collection, Generator, Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import SupportsFloat

import numpy as np

from lmfmri.models.checkpoint import write_description
from lmfmri.store import Store
from lmfmri.training.job import History, Job
from lmfmri.training.learner import Learner

_VALIDATIONS = 12
_SAVE_STATE_SECONDS = 120.0
_UNREAD_LOSSES = 50  # a GPU would wait between steps if each loss were read at once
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
    store: Store,
    job: Job,
    checkpoints: Collection[int],
    device: str = "auto",
    threads: int = 1,
    announce: Callable[[int], None] = lambda step: None,
) -> Generator[Progress]:
    """Train until the checkpoints of these steps are stored, yielding at each validation.

    `threads` is for GloVe; PyTorch has its own setting. `announce` is told each step beforehand.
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
    unread: list[SupportsFloat] = []

    for step in range(start, max(missing) + 1):
        if step > start:
            announce(step - 1)
            unread.append(learner.advance(step - 1))
        save = step in missing or time.monotonic() - saved_at > _SAVE_STATE_SECONDS
        if not (save or step in reports or len(unread) == _UNREAD_LOSSES):
            continue
        losses, unread = [*losses, *map(float, unread)], []
        n_wild = len(losses) - len(list(takewhile(math.isfinite, losses)))
        healthy = not n_wild
        progress = None
        if healthy and step in reports and (step > start or step in missing or not step):
            key = job.checkpoint_key(step) if step in checkpoints else None
            train_loss = float(np.mean(losses)) if losses else math.nan
            progress, losses = Progress(step, n_steps, train_loss, learner.validate(), key), []
            _record(history, progress)
            healthy = progress.validation_loss <= _DIVERGED_RATIO * history.validation_loss[0]
        if not healthy:
            history.diverged_at = step - max(0, n_wild - 1)
        if progress or not healthy:
            job.write_history(store, history)
        if not healthy:
            break
        if step in missing:
            _export(store, job, learner, step)
        if save and 0 < step < n_steps:
            store.write_arrays(job.state_key, learner.state() | {"step": step, "losses": losses})
            saved_at = time.monotonic()
        if progress:
            yield progress
    if store.has(job.state_key) and store.has(job.checkpoint_key(n_steps)):
        store.remove(job.state_key)


def follow(store: Store, job: Job, device: str, steps: Iterable[int]) -> None:
    """Take the steps that another worker announces from `train`. That one does all the storing."""
    learner = job.settings.kind.learner(job.settings, job.tokens, store, device, 1)
    for n_taken, step in enumerate(steps):
        if step and not n_taken:
            _resume(store, job, learner, before=step)
        learner.advance(step)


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
        origin = job.settings.origin
        own = {"own_tokenizer": origin.own_tokenizer} if origin else {}
        write_description(draft, {"step": step, **job.settings.params(), **own})
