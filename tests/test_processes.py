"""Ray starts on a struggling machine or says why not, and a killed command leaves no process."""

import os
import subprocess
import sys
from pathlib import Path

import pandas
import psutil
import pytest
from builders import lmfmri
from ordeal import all_gone, wait_for

START = """
from lmfmri.actors.runtime import Runtime
with Runtime(cpus=1) as runtime:
    print(runtime.capacity().slots(1), flush=True)
    input()
"""


def start():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return psutil.Popen([sys.executable, "-c", START], text=True, **pipes)


def raylets(driver):
    return [child for child in driver.children() if child.name() == "raylet"]


def test_a_killed_driver_leaves_no_process_and_no_files():
    with start() as driver:
        assert driver.stdout.readline() == "1\n"
        family = driver.children(recursive=True)
        (folder,) = [w for w in raylets(driver)[0].cmdline() if w.startswith("--temp_dir=")]
        driver.kill()
    assert len(family) > 4
    wait_for(lambda: all_gone(family), seconds=30)
    assert not Path(folder.partition("=")[2]).exists()


def test_a_small_score_starts_no_ray_and_gives_the_workers_numbers(study, tiny_gpt2, tmp_path):
    models = ["--model=random", f"--model={tiny_gpt2}"]
    no_ray = os.environ | {"RAY_gcs_server_port_wait_time_s": "0"}
    for out, more, environment in [("here", [], no_ray), ("there", ["--actors=1"], os.environ)]:
        done = lmfmri("score", study, *models, *more, "--out", tmp_path / out, env=environment)
        assert done.returncode == 0, done.stderr
    tables = (pandas.read_parquet(tmp_path / out / "scores.parquet") for out in ("here", "there"))
    pandas.testing.assert_frame_equal(*tables, rtol=0, atol=1e-6)


def test_a_ray_that_never_starts_gives_one_message(study, tmp_path):
    impatient = os.environ | {"RAY_gcs_server_port_wait_time_s": "0"}
    done = lmfmri(
        "score", study, "--model=random", "--actors=1", "--out", tmp_path / "out", env=impatient
    )
    assert done.returncode == 1
    assert "Error: Ray did not start in 3 attempts" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_ray_that_times_out_is_started_again():
    with start() as driver:
        (stalled,) = wait_for(lambda: raylets(driver))
        stalled.suspend()
        printed, notes = driver.communicate("\n", timeout=300)
    assert (driver.returncode, printed) == (0, "1\n"), notes
    assert "Trying again" in notes
    assert all_gone([stalled])
