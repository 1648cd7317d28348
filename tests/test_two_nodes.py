"""A real two-node cluster; see two_nodes.py."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ordeal
import pytest


@pytest.mark.slow
def test_ray_up_a_sweep_that_loses_its_worker_and_ray_down(tmp_path):
    tools = ["unshare", "ip", "/usr/sbin/sshd", "ssh", "rsync", "tmux"]
    if os.geteuid() or not all(map(shutil.which, tools)):
        pytest.skip(f"needs root, and {', '.join(tools)}")
    inputs = ordeal.write_inputs(tmp_path / "inputs", epochs=24)
    spaces = ["unshare", "--net", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]
    script = Path(__file__).with_name("two_nodes.py")
    subprocess.run([*spaces, sys.executable, script, tmp_path], check=True, timeout=1200)

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["kills"] == 2
    assert seen["head"] == seen["worker"] == ["ImplicitFunc", "Scorer", "_call"]
    assert not (tmp_path / "worker/home/lmfmri/study").exists()
    ordeal.finish(ordeal.start(inputs, tmp_path / "calm"))
    ordeal.assert_undisturbed(tmp_path / "results/lab/ordeal", tmp_path / "calm")
