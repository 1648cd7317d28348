"""What a cluster has, or can grow to, and how to share it out."""

import math
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import yaml

from lmfmri.errors import InputError

AUTOSCALER_CONFIG = Path("~/ray_bootstrap_config.yaml")  # `ray up` leaves it on the head
NO_GPU = "no_gpu"  # a resource of the nodes that are meant for work without a GPU


def allowed_cpus() -> int:
    """Count the CPUs that affinity, a container's quota and SLURM all allow."""
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(int(joblib.cpu_count()), int(slurm or sys.maxsize))


@dataclass(frozen=True)
class Node:
    """What one kind of machine in the cluster offers."""

    cpus: int
    gpus: int
    memory: float
    is_for_cpu_work: bool = False

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> Node:
        cpus, gpus = (int(resources.get(name, 0)) for name in ("CPU", "GPU"))
        return cls(cpus, gpus, resources.get("memory", math.inf), NO_GPU in resources)


@dataclass(frozen=True)
class Capacity:
    """The nodes that take work: those `alive`, and those of the cluster at its largest."""

    alive: list[Node]
    largest: list[Node]

    @classmethod
    def of(cls, alive: list[Node], config: Any = None) -> Capacity:
        """Add to the nodes that are `alive` those that the autoscaler's `config` allows."""
        planned: list[Node] = []
        if config:
            for name, kind in config["available_node_types"].items():
                n_workers = min(kind.get("max_workers", 0), config["max_workers"])
                count = n_workers + 1 if name == config["head_node_type"] else n_workers
                planned += [Node.of(kind.get("resources", {}))] * count
        alive, planned = ([node for node in nodes if node.cpus] for nodes in (alive, planned))
        return cls(alive, max(alive, planned, key=lambda nodes: sum(n.cpus for n in nodes)))

    def without_gpus(self) -> Capacity:
        return Capacity(
            *([replace(n, gpus=0) for n in each] for each in (self.alive, self.largest))
        )

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.largest)

    @property
    def node_memory(self) -> float:
        """The most that one task may ask for."""
        return max(node.memory for node in self.largest)

    def slots(self, cpus: float, gpus: float = 0, memory: float = 0) -> int:
        """Count how many such tasks can run at once."""
        return sum(
            int(
                min(
                    has / need + 1e-9
                    for has, need in zip(
                        (node.cpus, node.gpus, node.memory), (cpus, gpus, memory), strict=True
                    )
                    if need
                )
            )
            for node in self.largest
        )

    def check_trial_fits(self, cpus: int, gpus: float, n_workers: int = 1) -> None:
        if gpus and not self.gpus:
            raise InputError(f"A trial asks for {gpus:g} of a GPU, but there is none.")
        if not self.slots(cpus, gpus):
            most = max(node.cpus for node in self.largest if node.gpus or not gpus)
            raise InputError(f"A trial asks for {cpus} CPUs, but there are {most} on a node.")
        if (room := self.slots(cpus, gpus)) < n_workers:
            raise InputError(f"A trial asks for {n_workers} workers, but there is room for {room}.")

    def threads(self, n_tasks: int, gpus: float = 0) -> int:
        """Give a GPU task its GPU's share of a node; share the CPUs that exist among others."""
        if gpus:
            return max(1, min(int(n.cpus * gpus / n.gpus) for n in self.largest if n.gpus))
        nodes = self.alive or self.largest[:1]
        return max(1, min(sum(n.cpus for n in nodes) // n_tasks, *(n.cpus for n in nodes)))


def autoscaler_config() -> Any:
    path = AUTOSCALER_CONFIG.expanduser()
    return yaml.safe_load(path.read_bytes()) if path.is_file() else None
