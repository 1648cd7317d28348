"""Training on Ray Tune. Trials resume from the store, so Tune's own files are thrown away."""

import logging
import math
import os
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol
from unittest import mock

from ray import tune

from lmfmri.actors.runtime import RETRIES, Runtime, describe_failure, use_threads
from lmfmri.errors import DamagedEntryError
from lmfmri.store import Store
from lmfmri.store.entries import DRAFTS
from lmfmri.store.places import Bucket
from lmfmri.sweep.plan import check_trial_fits
from lmfmri.sweep.settings import Sweep
from lmfmri.sweep.stopping import GroupedAsha
from lmfmri.terminal import progress
from lmfmri.training.job import Job
from lmfmri.training.loop import train

type Work = dict[str, tuple[Job, list[int]]]  # by training key: the job, and its checkpoint steps

_TUNE_FILES = f"{DRAFTS}/tune"
_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


class Watcher(Protocol):
    """What the driver does while Tune has control."""

    def report(self, job: Job, step: int, n_steps: int, checkpointed: bool) -> None: ...

    def ended(self, job: Job) -> None: ...

    def idle(self, *, room: bool) -> None:
        """Called often. There is `room` when the trials that are left cannot fill the cluster."""


def run_trials(
    runtime: Runtime, store: Store, work: Work, sweep: Sweep, watcher: Watcher
) -> dict[str, str]:
    """Train until every listed checkpoint is stored, and return the failures by training key."""
    resources, jobs = sweep.resources, {key: job for key, (job, _) in work.items()}
    check_trial_fits(resources, capacity := runtime.capacity())
    gpus = float(capacity.gpus > 0) if resources.trial_gpus is None else resources.trial_gpus
    cpus = resources.trial_cpus or capacity.threads(len(work), gpus)
    memory = capacity.node_memory

    def needs(config: dict[str, Any]) -> Any:
        settings = jobs[config["key"]].settings
        if gpus and settings.family != "glove":
            return {"cpu": cpus, "gpu": gpus}
        # In whole gigabytes, since Tune reuses a process only for a trial that asks for the same.
        return {"cpu": cpus, "memory": min(math.ceil(settings.memory_bytes / 1e9) * 10**9, memory)}

    trial = tune.with_parameters(_trial, store=store, work=work, threads=cpus, gpu=gpus > 0)
    scheduler = GroupedAsha(jobs) if sweep.early_stopping else None
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Every node must reach Tune's own files.
    place = store.place
    root, filesystem = (
        (place.prefix, place.filesystem) if isinstance(place, Bucket) else (place.address, None)
    )
    with (
        progress(f"Training {len(work)} models", 100 * len(work)) as advance,
        mock.patch.dict(os.environ, _ENVIRONMENT),
    ):
        results: Any = tune.Tuner(
            tune.with_resources(trial, needs),
            param_space={"key": tune.grid_search(list(work))},
            tune_config=tune.TuneConfig(reuse_actors=True, scheduler=scheduler),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex[:8],
                storage_path=f"{root}/{_TUNE_FILES}",
                storage_filesystem=filesystem,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[_Relay(jobs, watcher, advance, capacity.slots(cpus, gpus))],
            ),
        ).fit()
        ended = list(results)
    place.clear(_TUNE_FILES)

    failures = {r.config["key"]: describe_failure(r.error) for r in ended if r.error}
    for result in ended:
        job, checkpoints = work[result.config["key"]]
        outcome, history = result.metrics or {}, job.read_history(store)
        if "damaged" in outcome:
            raise DamagedEntryError(outcome["damaged"])
        if "failure" in outcome:
            failures[job.key] = outcome["failure"]
        finished = store.has(job.checkpoint_key(max(checkpoints)))
        if not (finished or job.key in failures or history.diverged_at is not None):
            job.write_history(store, replace(history, stopped_at=outcome["step"]))
    return failures


def _trial(config: dict[str, Any], store: Store, work: Work, threads: int, gpu: bool) -> None:
    """Report an error rather than raise it, so that Tune retries only a process that has died."""
    use_threads(threads)
    job, checkpoints = work[config["key"]]
    try:
        store.require_reachable()
        for report in train(store, job, checkpoints, "auto" if gpu else "cpu", threads):
            tune.report({"percent": 100 * report.step / report.n_steps, **vars(report)})
    except DamagedEntryError as error:
        tune.report({"damaged": error.key})
    except Exception as error:
        tune.report({"failure": describe_failure(error)})


class _Relay(tune.Callback):
    def __init__(
        self, jobs: dict[str, Job], watcher: Watcher, advance: Callable[[float], None], slots: int
    ) -> None:
        self._jobs, self._watcher, self._advance, self._slots = jobs, watcher, advance, slots
        self._shown: dict[str, float] = {}
        self._n_left = len(jobs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, but this one belongs to this process."""
        return tune.Callback, ()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if "step" in result:
            self._advance(result["percent"] - self._shown.get(trial.trial_id, 0))
            self._shown[trial.trial_id] = result["percent"]
            job, stored = self._jobs[trial.config["key"]], result["checkpoint"] is not None
            self._watcher.report(job, result["step"], result["n_steps"], stored)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._n_left -= 1
        self._watcher.ended(self._jobs[trial.config["key"]])

    on_trial_error = on_trial_complete

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._watcher.idle(room=0 < self._n_left < self._slots)
