"""One trial on several workers, which Ray Train places, watches and starts again."""

import ipaddress
import logging
import os
import uuid
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup
from ray.util.queue import Empty, Queue

from lmfmri.actors.runtime import RETRIES, use_threads
from lmfmri.store import Store
from lmfmri.store.entries import DRAFTS
from lmfmri.training.job import Job
from lmfmri.training.loop import Progress, follow, train

# The others wait while the first worker validates and writes a checkpoint.
_PATIENCE = timedelta(hours=2)
_END_SECONDS = 3


def train_together(
    store: Store,
    job: Job,
    checkpoints: list[int],
    n_workers: int,
    needs: dict[str, float],
    storage: dict[str, Any],
) -> Generator[Progress]:
    """Yield what `train` would. The workers go on only when the next report is asked for.

    `needs` are each worker's resources, and `storage` is where Ray may keep files of its own.
    """
    reports, answers = (Queue(actor_options={"num_cpus": 0}) for _ in range(2))
    trainer = DataParallelTrainer(
        partial(_work, store, job, checkpoints, needs, reports, answers),
        backend_config=_SharedGpus(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=n_workers, use_gpu="GPU" in needs, resources_per_worker=needs
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex[:8],
            failure_config=ray.train.FailureConfig(max_failures=RETRIES),
            **storage,
        ),
    )
    _release(store, job)
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    with ThreadPoolExecutor(1) as thread:
        fitting = thread.submit(trainer.fit)
        try:
            while not (fitting.done() and reports.empty()):
                with suppress(Empty):
                    report = reports.get(timeout=0.5)
                    if isinstance(report, Exception):
                        raise report
                    yield report
                    answers.put(report.step)
            fitting.result()
        finally:
            while not fitting.done():  # also to a first worker that has been started again
                answers.put(None)
                with suppress(TimeoutError):
                    fitting.exception(timeout=1)


def _release(store: Store, job: Job) -> None:
    """Free the resources of a team whose trial died. Ray would need its dashboard for that."""
    if store.has(key := _reservation_key(job)):
        group = PlacementGroup(ray.PlacementGroupID(bytes.fromhex(store.read_json(key))))
        ray.util.remove_placement_group(group)
        store.remove(key)


def _reservation_key(job: Job) -> str:
    return f"{DRAFTS}/tune/teams/{job.key}"


class _SharedGpuBackend(Backend):
    share_cuda_visible_devices = True  # so that a node's GPUs talk directly


@dataclass
class _SharedGpus(BackendConfig):
    """Leaves the process group to `_join`. Ray's own would listen on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpuBackend


def _work(
    store: Store,
    job: Job,
    checkpoints: list[int],
    needs: dict[str, float],
    reports: Queue,
    answers: Queue,
) -> None:
    """Lead or follow. An error of the training is reported, and only a lost worker is retried."""
    use_threads(threads := int(needs["CPU"]))
    from torch import distributed

    from lmfmri.training import team

    device = _join(store.place.local / DRAFTS, gpu="GPU" in needs)
    try:
        store.require_reachable()
        if not distributed.get_rank() and (group := ray.util.get_current_placement_group()):
            store.write_json(_reservation_key(job), group.id.hex())
        if distributed.get_rank():
            follow(store, job, device, team.announced())
            return
        for report in train(store, job, checkpoints, device, threads, team.announce):
            reports.put(report)
            # An answer to a worker that has since died is passed over.
            while (answer := answers.get()) not in (None, report.step):
                pass
            if answer is None:
                break
        team.announce(None)
    except team.LostWorkerError:
        with suppress(Empty):
            if answers.get(timeout=_END_SECONDS) is None:  # the other had reported an error
                return
        raise
    except Exception as error:
        reports.put(error)
    finally:
        distributed.destroy_process_group()


def _join(scratch: Path, *, gpu: bool) -> str:
    """Form the process group on the addresses that Ray itself uses, and return the device."""
    import torch
    from ray.train.collective import broadcast_from_rank_zero
    from ray.train.torch import get_device
    from torch import distributed

    context, host = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    stores: Any = distributed
    if ipaddress.ip_address(host).is_loopback:
        # A TCP store would listen on every interface, and ask a name server about its peers.
        scratch.mkdir(parents=True, exist_ok=True)
        name = broadcast_from_rank_zero(None if rank else uuid.uuid4().hex)
        meeting = stores.FileStore(str(scratch / name), size)
    elif rank == 0:
        meeting = stores.TCPStore(host, 0, is_master=True)
        broadcast_from_rank_zero((host, meeting.port))
    else:
        meeting = stores.TCPStore(*broadcast_from_rank_zero(None))
    for name, own in psutil.net_if_addrs().items():
        if host in (each.address for each in own):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
    device = get_device() if gpu else torch.device("cpu")
    if gpu:
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if gpu else "gloo"
    distributed.init_process_group(
        backend, store=meeting, rank=rank, world_size=size, timeout=_PATIENCE
    )
    return str(device)
