"""Real clusters under Ray's autoscaler; see two_nodes.py and no_workers.py."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ordeal
import pytest

SPACES = ["unshare", "--net", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
def test_ray_up_a_sweep_that_loses_its_worker_and_ray_down(tmp_path):
    tools = ["unshare", "ip", "/usr/sbin/sshd", "ssh", "rsync", "tmux"]
    if os.geteuid() or not all(map(shutil.which, tools)):
        pytest.skip(f"needs root, and {', '.join(tools)}")
    inputs = ordeal.write_inputs(tmp_path / "inputs", epochs=24)
    script = Path(__file__).with_name("two_nodes.py")
    subprocess.run([*SPACES, sys.executable, script, tmp_path], check=True, timeout=1200)

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["kills"] == 2
    assert seen["head"] == seen["worker"] == ["ImplicitFunc", "Scorer", "_call"]
    assert not (tmp_path / "worker/home/lmfmri/study").exists()
    ordeal.finish(ordeal.start(inputs, tmp_path / "calm"))
    ordeal.assert_undisturbed(tmp_path / "results/lab/ordeal", tmp_path / "calm")


@pytest.mark.slow
def test_a_sweep_whose_workers_are_refused_says_why_and_ends(tmp_path):
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root, and ip")
    command = [*SPACES, sys.executable, Path(__file__).with_name("no_workers.py"), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    said = " ".join(done.stderr.split())
    assert done.returncode == 1, said
    assert "worker could not be started" in said
    assert "MaxSpotInstanceCountExceeded" in said.partition("No worker has come")[2]
