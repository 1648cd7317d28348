"""What each trial asks of the cluster. Spare GPUs go to the longest trials."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from lmfmri.actors.capacity import NO_GPU, Capacity
from lmfmri.actors.resources import Resources
from lmfmri.training.settings import Training

# With fewer operations than this, a worker would be done in minutes, and is not worth adding.
_LEAST_OPERATIONS = 1e16
_SLACK = 1.25  # one more worker may make another trial wait, so it must shorten the sweep clearly


class Allocation(NamedTuple):
    """A trial's workers, and the resources of each, by Ray's names."""

    n_workers: int
    needs: dict[str, float]


def allocate(
    trials: Mapping[str, tuple[Training, float]], resources: Resources, capacity: Capacity
) -> dict[str, Allocation]:
    """Share the cluster among trials, each with its training tokens. The largest comes first."""
    gpus = float(capacity.gpus > 0) if resources.trial_gpus is None else resources.trial_gpus
    work = {key: settings.kind.operations(settings, n) for key, (settings, n) in trials.items()}
    most = {key: settings.kind.most_workers(settings) for key, (settings, _) in trials.items()}
    workers = {key: min(resources.trial_workers or 1, most[key]) for key in trials}
    if gpus == 1 and resources.trial_workers is None:
        # Between nodes, sending the gradients would take longer than computing them.
        node = max(each.gpus for each in capacity.largest)
        on_gpus = {key: work[key] for key in trials if trials[key][0].kind.uses_gpu}
        limits = {key: min(most[key], node, work[key] / _LEAST_OPERATIONS) for key in on_gpus}
        workers |= share_gpus(on_gpus, limits, capacity.gpus)

    cpus = resources.trial_cpus or capacity.threads(sum(workers.values()), gpus)
    allocations = {}
    for key in sorted(trials, key=lambda key: (-workers[key], -work[key])):
        settings, needs = trials[key][0], {"CPU": float(cpus), "GPU": gpus}
        if not (gpus and settings.kind.uses_gpu):
            # In whole gigabytes, since Tune reuses a process only for a trial that asks the same.
            memory = math.ceil(settings.size.memory_bytes / 1e9) * 10**9
            needs = {"CPU": cpus, "memory": min(memory, capacity.node_memory // workers[key])}
            if capacity.gpus and (own := [n.cpus for n in capacity.largest if n.is_for_cpu_work]):
                needs |= {"CPU": min(resources.trial_cpus or math.inf, max(own)), NO_GPU: 1}
        allocations[key] = Allocation(workers[key], needs)
    return allocations


def count_at_once(allocations: Sequence[Allocation], capacity: Capacity) -> int | None:
    """Return how many of the first trials fit together, or None if none is a team.

    A team asks for its workers only once its trial has begun. So no more trials may begin than
    fit, or later ones would take its place.
    """
    n_workers, needs = allocations[0]
    if n_workers == 1:
        return None
    room = capacity.slots(needs["CPU"], needs.get("GPU", 0), needs.get("memory", 0))
    return max(1, sum(n <= room for n in accumulate(each.n_workers for each in allocations)))


def share_gpus(work: Mapping[str, float], most: Mapping[str, float], n_gpus: int) -> dict[str, int]:
    """Give the longest trial another GPU while one is spare, or it would outlast an even share."""
    workers, even = dict.fromkeys(work, 1), sum(work.values()) / n_gpus
    while able := [key for key in work if workers[key] + 1 <= most[key]]:
        longest = max(able, key=lambda key: work[key] / workers[key])
        if sum(workers.values()) >= n_gpus and work[longest] / workers[longest] <= _SLACK * even:
            break
        workers[longest] += 1
    return workers
