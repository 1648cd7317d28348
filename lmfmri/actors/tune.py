"""Training on Ray Tune. Trials resume from the store, so Tune's own files are thrown away."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from ray import tune

from lmfmri.actors import overrides
from lmfmri.actors.allocation import Allocation, allocate, count_at_once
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
_WAITING_BYTES = 2**20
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
    stoppable: Sequence[Job],
) -> dict[str, str]:
    """Train until every listed checkpoint is stored, and return the failures by training key.

    `stoppable` are the jobs, finished or not, among which early stopping chooses.
    """
    jobs, capacity = {key: job for key, (job, _) in work.items()}, runtime.capacity()
    sizes = {key: (job.settings, job.tokens.n_tokens(store)) for key, job in jobs.items()}
    capacity.check_trial_fits(resources.trial_cpus or 1, resources.trial_gpus or 0)
    allocations = allocate(sizes, resources, capacity)
    for n_workers, each in allocations.values():
        capacity.check_trial_fits(int(each["CPU"]), each.get("GPU", 0), n_workers)

    def needs(config: dict[str, Any]) -> Any:
        n_workers, each = allocations[config["key"]]
        # Ray Train asks for a team's resources, and its trial only waits.
        return tune.PlacementGroupFactory([each if n_workers == 1 else {"memory": _WAITING_BYTES}])

    trial = tune.with_parameters(
        _trial,
        store=store,
        work=work,
        allocations=allocations,
        stoppable={job.key for job in stoppable},
    )
    # Under such a limit Tune stalls while it reuses a process, and a team's has nothing to keep.
    at_once = count_at_once(list(allocations.values()), capacity)
    scheduler = GroupedAsha(store, stoppable) if stoppable else None
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        progress(f"Training {len(work)} models", 100 * len(work)) as advance,
        overrides.environment(_ENVIRONMENT),
    ):
        results: Any = tune.Tuner(
            tune.with_resources(trial, needs),
            param_space={"key": tune.grid_search(list(allocations))},
            tune_config=tune.TuneConfig(
                reuse_actors=at_once is None, scheduler=scheduler, max_concurrent_trials=at_once
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex[:8],
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[_Relay(jobs, emit, advance, runtime.watch)],
                **_storage(store),
            ),
        ).fit()
        ended = list(results)
    store.place.clear(_TUNE_FILES)

    failures = {r.config["key"]: describe_failure(r.error) for r in ended if r.error}
    for result in ended:
        outcome = result.metrics or {}
        if "damaged" in outcome:
            raise DamagedEntryError(outcome["damaged"])
        if "failure" in outcome:
            failures[result.config["key"]] = outcome["failure"]
    return failures


def _storage(store: Store) -> dict[str, Any]:
    """Return a place for Ray's own files, which every node must reach."""
    if isinstance(place := store.place, Bucket):
        path = f"{place.prefix}/{_TUNE_FILES}"
        return {"storage_path": path, "storage_filesystem": place.filesystem}
    return {"storage_path": f"{place.address}/{_TUNE_FILES}"}


def _trial(
    config: dict[str, Any],
    store: Store,
    work: Work,
    allocations: dict[str, Allocation],
    stoppable: set[str],
) -> None:
    """Train one model. Errors are reported, so that Tune retries only a process that has died."""
    (job, checkpoints), (n_workers, needs) = work[config["key"]], allocations[config["key"]]
    use_threads(threads := int(needs["CPU"]))
    try:
        store.require_reachable()
        if n_workers == 1:
            reports = train(store, job, checkpoints, "auto" if "GPU" in needs else "cpu", threads)
        else:
            from lmfmri.actors.team import train_together

            reports = train_together(store, job, checkpoints, n_workers, needs, _storage(store))
        with closing(reports):
            for report in reports:
                percent, history = 100 * report.step / report.n_steps, job.read_history(store)
                tune.report({"percent": percent, "history": vars(history), **vars(report)})
                if job.key in stoppable and job.read_history(store).stopped_at == report.step:
                    break
        if (step := job.read_history(store).diverged_at) is not None:
            tune.report({"failure": describe_divergence(step)})
    except DamagedEntryError as error:
        tune.report({"damaged": error.key})
    except Exception as error:
        tune.report({"failure": describe_failure(error)})


class _Relay(tune.Callback):
    """Turns Tune's callbacks into the sweep's events."""

    def __init__(
        self,
        jobs: dict[str, Job],
        emit: Listener,
        advance: Callable[[float], None],
        watch: Callable[[], None],
    ) -> None:
        self._jobs, self._emit, self._advance, self._watch = jobs, emit, advance, watch
        self._shown: dict[str, float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, but this one belongs to this process."""
        return tune.Callback, ()

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._watch()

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
