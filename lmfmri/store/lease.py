"""One sweep at a time on a store: a lock within a machine, and a heartbeat between machines."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from lmfmri.errors import DamagedEntryError, InputError
from lmfmri.store.entries import DRAFTS, Store

_LEASE = "lease.json"
_BEAT_SECONDS, _EXPIRY_SECONDS = 10.0, 60.0


def holder(store: Store) -> str | None:
    """Describe the live process that holds the store, if there is one."""
    lease: dict[str, Any] = {}
    with suppress(DamagedEntryError):
        lease = store.read_json(_LEASE) if store.has(_LEASE) else {}
    if lease.get("host", socket.gethostname()) == socket.gethostname():
        with _lock_file(store) as file:
            alive = not _try_lock(file, fcntl.LOCK_SH)
    else:
        alive = time.time() - lease["beat"] < _EXPIRY_SECONDS
    return (
        f"process {lease.get('pid', '?')} on {lease.get('host', 'this machine')}" if alive else None
    )


def require_free(store: Store) -> None:
    if other := holder(store):
        raise _in_use(store, other)


@contextmanager
def hold(store: Store) -> Iterator[None]:
    """Hold the store, and clear what an interrupted run left half written."""
    own, done = {"host": socket.gethostname(), "pid": os.getpid()}, threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(OSError):  # the sweep meets the same fault, and reports it
                store.write_json(_LEASE, own | {"beat": time.time()})

    require_free(store)
    with _lock_file(store) as file:
        if not _try_lock(file, fcntl.LOCK_EX):
            raise _in_use(store, "another process")
        store.place.clear(DRAFTS)
        store.write_json(_LEASE, own | {"beat": time.time()})
        (heart := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            heart.join()
            with suppress(OSError):
                store.remove(_LEASE)


def _in_use(store: Store, other: str) -> InputError:
    return InputError(
        f"{store.place.address} is in use by {other}. Wait for it, or use another output. One that "
        "died on another machine lets go after a minute."
    )


def _lock_file(store: Store) -> IO[str]:
    store.place.local.mkdir(parents=True, exist_ok=True)
    return (store.place.local / "lock").open("a+")


def _try_lock(file: IO[str], kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return True
    return False
