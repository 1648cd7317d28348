"""Training on Ray Tune. Trials resume from the store, so Tune's own files are thrown away."""

import logging
import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

from ray import tune

from lmfmri.actors.runtime import Runtime, describe_failure, use_threads
from lmfmri.errors import InputError
from lmfmri.store import Store
from lmfmri.sweep.settings import Sweep
from lmfmri.sweep.stopping import GroupedAsha
from lmfmri.terminal import progress
from lmfmri.training.job import Job
from lmfmri.training.loop import train

Work = dict[str, tuple[Job, list[int]]]  # by training key: the job, and its checkpoint steps

_RETRIES = 2
_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


def run_trials(runtime: Runtime, store: Store, work: Work, sweep: Sweep) -> dict[str, str]:
    """Train until every listed checkpoint is stored, and return the failures by training key."""
    resources, jobs = sweep.resources, {key: job for key, (job, _) in work.items()}
    gpus = float(runtime.gpus > 0) if resources.trial_gpus is None else resources.trial_gpus
    if gpus and not runtime.gpus:
        raise InputError(f"A trial asks for {gpus:g} of a GPU, but there is none.")
    at_once = min(len(work), int(runtime.gpus / gpus)) if gpus else len(work)
    cpus = resources.trial_cpus or max(1, runtime.cpus // at_once)

    memory = runtime.memory_bytes

    def needs(config: dict[str, Any]) -> Any:
        settings = jobs[config["key"]].settings
        if gpus and settings.family != "glove":
            return {"cpu": cpus, "gpu": gpus}
        # In whole gigabytes, since Tune reuses a process only for a trial that asks for the same.
        return {"cpu": cpus, "memory": min(math.ceil(settings.memory_bytes / 1e9) * 10**9, memory)}

    trial = tune.with_parameters(_trial, store=store, work=work, threads=cpus, gpu=gpus > 0)
    scheduler = GroupedAsha(jobs) if sweep.early_stopping else None
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        progress(f"Training {len(work)} models", 100 * len(work)) as advance,
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, _ENVIRONMENT),
    ):
        results: Any = tune.Tuner(
            tune.with_resources(trial, needs),
            param_space={"key": tune.grid_search(list(work))},
            tune_config=tune.TuneConfig(reuse_actors=True, scheduler=scheduler),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                callbacks=[_ShowProgress(advance)],
            ),
        ).fit()
        ended = list(results)

    for result in ended:
        job, checkpoints = work[result.config["key"]]
        history = job.read_history(store)
        finished = store.has(job.checkpoint_key(max(checkpoints)))
        if not (finished or result.error or history.diverged_at is not None):
            job.write_history(store, replace(history, stopped_at=result.metrics["step"]))
    return {r.config["key"]: describe_failure(r.error) for r in ended if r.error}


def _trial(config: dict[str, Any], store: Store, work: Work, threads: int, gpu: bool) -> None:
    use_threads(threads)
    job, checkpoints = work[config["key"]]
    for report in train(store, job, checkpoints, "auto" if gpu else "cpu", threads):
        tune.report({"percent": 100 * report.step / report.n_steps, **vars(report)})


class _ShowProgress(tune.Callback):
    def __init__(self, advance: Callable[[float], None]) -> None:
        self._advance = advance
        self._shown: dict[str, float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, but a progress bar belongs to this process."""
        return tune.Callback, ()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._advance(result["percent"] - self._shown.get(trial.trial_id, 0))
        self._shown[trial.trial_id] = result["percent"]
