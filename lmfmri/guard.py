"""A watchdog that ends the servers that lmfmri started, even if lmfmri itself is killed.

The watchdog is this file, run as a process of its own. It waits for its standard input to close,
which happens however its parent ends. It then ends the processes that inherited its random mark.
"""

import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "LMFMRI_GUARD"
_ROUNDS = 5  # a process may start another just before it is ended


@contextmanager
def guarded(*scratch: str) -> Iterator[dict[str, str]]:
    """Yield variables for a server's environment. It and its children end when this block does.

    The `scratch` folders are then deleted.
    """
    mark = uuid.uuid4().hex
    with subprocess.Popen(
        [sys.executable, "-P", __file__, mark, *scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            # Without SPT_NOENV, a Ray process writes its title over its environment.
            yield {_MARK: mark, "SPT_NOENV": "1"}
        finally:
            watchdog.communicate(b"\n")  # a fork of this process may hold the pipe open


def _end_marked(mark: str) -> bool:
    """Kill the processes that have the mark, and return whether there were any."""
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().real == os.getuid() and process.environ().get(_MARK) == mark:
                process.kill()
                found = True
    return found


def _watch(mark: str, *scratch: str) -> None:
    sys.stdin.readline()
    for _ in range(_ROUNDS):
        if not _end_marked(mark):
            break
    for folder in scratch:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(*sys.argv[1:])
