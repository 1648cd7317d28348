"""How long a sweep's trainings would take, from a few timed steps of each size."""

from dataclasses import dataclass
from functools import partial

from lmfmri.actors.allocation import allocate
from lmfmri.actors.capacity import Capacity, Node, allowed_cpus
from lmfmri.actors.runtime import Runtime
from lmfmri.store import Store, make_key
from lmfmri.sweep.plan import Plan
from lmfmri.training.settings import Training


@dataclass(frozen=True)
class Hours:
    """The hours of each training by its key, and of all: on the clock, and on GPUs."""

    by_training: dict[str, float]
    clock: float
    on_gpus: float


def estimate_hours(plan: Plan, runtime: Runtime, n_tokens: dict[str, float]) -> Hours:
    """Time the jobs that `n_tokens` has. Several workers are taken to divide a trial's time."""
    trials = {
        job.key: (job.settings, n_tokens[job.key]) for job in plan.jobs if job.key in n_tokens
    }
    capacity = runtime.capacity() if runtime.attached else _this_machine(plan)
    allocations = allocate(trials, plan.sweep.resources, capacity)
    # One of each kind is timed, and those that differ only in depth follow by their operations.
    shallowest = {
        _kind(settings): settings
        for settings, _ in sorted(trials.values(), key=lambda trial: -trial[0].layers)
    }
    rates = _time(plan.store, runtime, shallowest)
    hours, used = {}, {"CPU": 0.0, "GPU": 0.0}
    for key, (n_workers, needs) in allocations.items():
        settings, n = trials[key]
        alone = rates[_kind(settings)] * settings.kind.operations(settings, n) / 3600
        resource = "GPU" if "GPU" in needs else "CPU"
        hours[key] = alone / n_workers / (needs["CPU"] if resource == "CPU" else 1)
        used[resource] += alone
    shares = [used["CPU"] / capacity.slots(1), used["GPU"] / max(1, capacity.gpus)]
    return Hours(hours, max(*shares, *hours.values()), used["GPU"])


def _kind(settings: Training) -> str:
    fields = settings.key_fields()
    apart = ("layers", "corpus", "seed", "epochs", "learning_rate", "warmup", "clip")
    return make_key("timing", **{key: fields[key] for key in fields.keys() - apart})


def _this_machine(plan: Plan) -> Capacity:
    import torch

    resources = plan.sweep.resources
    gpus = torch.cuda.device_count() if resources.gpus is None else resources.gpus
    return Capacity.of([Node(resources.cpus or allowed_cpus(), gpus, 1e18)])


def _time(store: Store, runtime: Runtime, trainings: dict[str, Training]) -> dict[str, float]:
    """Return the seconds of an operation on one GPU or CPU. On a cluster, a worker is timed."""
    if not runtime.attached:
        return {key: _seconds(store, each, runtime.device) for key, each in trainings.items()}
    for settings in trainings.values():
        settings.kind.prepare(settings, store)
    calls = {key: partial(_store, store, key, s, runtime.device) for key, s in trainings.items()}
    try:
        runtime.require("Timing a few steps", store, calls, gpu=True)
        return {key: store.read_json(key) for key in trainings}
    finally:  # other machines would be timed next time
        store.place.map(store.remove, trainings)


def _store(store: Store, key: str, settings: Training, device: str) -> None:
    store.write_json(key, _seconds(store, settings, device))


def _seconds(store: Store, settings: Training, device: str) -> float:
    import torch

    threads, kind, n_tokens = torch.get_num_threads(), settings.kind, 1e6
    torch.set_num_threads(1)
    try:
        return kind.seconds(settings, n_tokens, store, device) / kind.operations(settings, n_tokens)
    finally:
        torch.set_num_threads(threads)
