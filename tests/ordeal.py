"""A small sweep with every stage, run as a command, and what must hold after any fault."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import pandas
import psutil
from builders import COMMAND, write_study

from lmfmri.data.simulate import simulate_corpus
from lmfmri.tracking.database import local_uri, open_client

SCRIPT = """
from lmfmri.sweep import Corpus, Resources, Sweep, grid

size = dict(width=16, vocabulary=900, context=16, batch_size=32, layers=1, precision="float32")
sweep = Sweep(
    study="study/study.yaml",
    corpus=Corpus(books="books", evaluation_bytes=4000),
    models=[*grid(family="lstm", epochs=[2, {epochs}], **size), "random", "word-rate"],
    checkpoints=2,
    resources=Resources(trial_cpus=1, actors=2, memory_gb=0.5),
)
"""


def write_inputs(folder, epochs=12):
    write_study(folder / "study", n_subjects=4, n_scans=60, n_channels=4200)
    simulate_corpus(folder / "books", n_documents=20, n_sentences=300)
    (folder / "ordeal.py").write_text(SCRIPT.format(epochs=epochs))
    return folder


def start(folder, out, **environment):
    command = [*COMMAND, "run", "ordeal.py", "--out", str(out)]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and would pass that on.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return psutil.Popen(
        command, cwd=folder, env=os.environ | environment, start_new_session=True, **options
    )


def finish(driver, status=0):
    _, log = driver.communicate(timeout=600)
    assert driver.returncode == status, log
    assert "Traceback" not in log, log
    return log


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def workers(driver, title):
    """The driver's own descendants whose process title has these words."""
    found = []
    with suppress(psutil.Error):
        for process in driver.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * (title in " ".join(process.cmdline()[:1]))
    return found


def all_gone(processes):
    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(is_gone, processes))


def kill_driver(driver):
    """Return when all of its processes have ended too."""
    family = driver.children(recursive=True)
    driver.kill()
    assert driver.wait() == -signal.SIGKILL
    wait_for(lambda: all_gone(family), seconds=30)


def finished_work(out):
    """When each stored shard and checkpoint was written."""
    files = [*out.glob("store/shard/*/*"), *out.glob("store/checkpoint/*")]
    return {file: file.stat().st_mtime_ns for file in files if file.is_file()}


def assert_undisturbed(out, expected):
    found, wanted = (
        pandas.read_parquet(o / "scores.parquet").drop(columns="checkpoint")
        for o in (out, expected)
    )
    pandas.testing.assert_frame_equal(found, wanted, rtol=0, atol=1e-6)
    client = open_client(local_uri(out))
    runs = client.search_runs(
        [e.experiment_id for e in client.search_experiments()], run_view_type=3
    )
    assert {run.info.status for run in runs} == {"FINISHED"}
    active = [run.info.run_name for run in runs if run.info.lifecycle_stage == "active"]
    assert sorted(active) == sorted(set(wanted.model))
    assert logged_steps(out) == logged_steps(expected)


def logged_steps(out):
    """The step of every point of every run's curves, and the runs' number."""
    client = open_client(local_uri(out))
    runs = client.search_runs(["1"], run_view_type=3)
    return len(runs), {
        (run.info.run_name, name): sorted(
            p.step for p in client.get_metric_history(run.info.run_id, name)
        )
        for run in runs
        for name in run.data.metrics
    }


def kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()
