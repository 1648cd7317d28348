"""Running a sweep, with the time of each stage and the peak memory of all its processes."""

import contextlib
import io
import json
import re
import sys
import threading
from pathlib import Path

import psutil
from harness import report, seconds


def private_bytes():
    """Anonymous and shared memory of this process and its descendants: all but mapped files."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(OSError):
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup)))
    return total


class Log(io.StringIO):
    def write(self, text):
        sys.__stderr__.write(text)
        return super().write(text)


def timed_sweep(budget_gb, function, *arguments, **options):
    """Print each stage's time and the memory. Returns the time of all, and the results."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(2):  # reading the page tables of large mappings is slow
            peak[0] = max(peak[0], private_bytes())

    threading.Thread(target=watch, daemon=True).start()
    with contextlib.redirect_stderr(log := Log()), contextlib.redirect_stdout(log):
        total, results = seconds(function, *arguments, **options)
    done.set()
    for name, took in [*re.findall(r"(.+): done in (\d+) s", log.getvalue()), ("All", total)]:
        print(json.dumps({"name": name, "ours": int(took), "peer": None, "unit": "s"}), flush=True)
    report("peak private memory", peak[0] / 1e9, budget_gb, "GB")
    return total, results
