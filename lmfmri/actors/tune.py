"""Training on Ray Tune. Trials resume from the store, so Tune's own files are thrown away."""

import logging
import math
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ray import tune

from lmfmri.actors import overrides
from lmfmri.actors.resources import Resources
from lmfmri.actors.runtime import RETRIES, Runtime, use_threads
from lmfmri.actors.stopping import GroupedAsha
from lmfmri.errors import DamagedEntryError, describe_failure
from lmfmri.events import Checkpointed, Ended, Failed, Listener, Started, Trained
from lmfmri.store import Store
from lmfmri.store.entries import DRAFTS
from lmfmri.store.places import Bucket
from lmfmri.terminal import progress
from lmfmri.training.job import History, Job, describe_divergence
from lmfmri.training.loop import train

type Work = dict[str, tuple[Job, list[int]]]  # by training key: the job, and its checkpoint steps

_TUNE_FILES = f"{DRAFTS}/tune"
_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


def run_trials(
    runtime: Runtime,
    store: Store,
    work: Work,
    resources: Resources,
    emit: Listener,
    *,
    early_stopping: bool,
) -> dict[str, str]:
    """Train until every listed checkpoint is stored, and return the failures by training key."""
    jobs, capacity = {key: job for key, (job, _) in work.items()}, runtime.capacity()
    capacity.check_trial_fits(resources.trial_cpus or 1, resources.trial_gpus or 0)
    gpus = float(capacity.gpus > 0) if resources.trial_gpus is None else resources.trial_gpus
    cpus = resources.trial_cpus or capacity.threads(len(work), gpus)
    memory = capacity.node_memory

    def needs(config: dict[str, Any]) -> Any:
        settings = jobs[config["key"]].settings
        if gpus and settings.kind.uses_gpu:
            return {"cpu": cpus, "gpu": gpus}
        # In whole gigabytes, since Tune reuses a process only for a trial that asks for the same.
        return {
            "cpu": cpus,
            "memory": min(math.ceil(settings.size.memory_bytes / 1e9) * 10**9, memory),
        }

    trial = tune.with_parameters(_trial, store=store, work=work, threads=cpus, gpu=gpus > 0)
    scheduler = GroupedAsha(jobs) if early_stopping else None
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Every node must reach Tune's own files.
    place = store.place
    root, filesystem = (
        (place.prefix, place.filesystem) if isinstance(place, Bucket) else (place.address, None)
    )
    with (
        progress(f"Training {len(work)} models", 100 * len(work)) as advance,
        overrides.environment(_ENVIRONMENT),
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
                callbacks=[_Relay(jobs, emit, advance)],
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
    """Train one model. Errors are reported, so that Tune retries only a process that has died."""
    use_threads(threads)
    job, checkpoints = work[config["key"]]
    try:
        store.require_reachable()
        for report in train(store, job, checkpoints, "auto" if gpu else "cpu", threads):
            percent, history = 100 * report.step / report.n_steps, job.read_history(store)
            tune.report({"percent": percent, "history": vars(history), **vars(report)})
        if (step := job.read_history(store).diverged_at) is not None:
            tune.report({"failure": describe_divergence(step)})
    except DamagedEntryError as error:
        tune.report({"damaged": error.key})
    except Exception as error:
        tune.report({"failure": describe_failure(error)})


class _Relay(tune.Callback):
    """Turns Tune's callbacks into the sweep's events."""

    def __init__(
        self, jobs: dict[str, Job], emit: Listener, advance: Callable[[float], None]
    ) -> None:
        self._jobs, self._emit, self._advance = jobs, emit, advance
        self._shown: dict[str, float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, but this one belongs to this process."""
        return tune.Callback, ()

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._emit(Started(self._name(trial)))

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        name = self._name(trial)
        if "failure" in result:
            self._emit(Failed(name, result["failure"]))
        if "step" in result:
            self._advance(result["percent"] - self._shown.get(name, 0))
            self._shown[name], curves = result["percent"], History(**result["history"]).curves
            self._emit(Trained(name, result["step"], result["n_steps"], curves))
            if result["checkpoint"]:
                self._emit(Checkpointed(name, result["step"]))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._emit(Ended(self._name(trial)))

    on_trial_error = on_trial_complete

    def _name(self, trial: Any) -> str:
        return self._jobs[trial.config["key"]].settings.name
