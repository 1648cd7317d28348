"""One version of Python everywhere, and a `.venv` that has it."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
WANTED = (ROOT / ".python-version").read_text().strip()


def test_every_file_names_the_same_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["requires-python"] == f"=={WANTED}.*"
    assert project["tool"]["mypy"]["python_version"] == WANTED
    assert project["tool"]["ruff"]["target-version"] == f"py{WANTED.replace('.', '')}"


def test_a_venv_of_another_python_is_replaced_and_a_right_one_kept(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / ".python-version", tmp_path)
    (other := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    other.write_text("#!/bin/sh\necho 3.11\n")
    other.chmod(0o755)
    (config := tmp_path / ".venv/pyvenv.cfg").touch()

    def make(python):
        environment = os.environ | {"PYTHON": str(python)}
        script = ["sh", tmp_path / "scripts/make-venv"]
        return subprocess.run(script, env=environment, capture_output=True, text=True)

    assert f"is not Python {WANTED}" in make(other).stderr
    assert make(sys.executable).returncode == 0
    assert f"version = {WANTED}." in config.read_text()
    made = config.stat().st_mtime_ns
    assert make(sys.executable).returncode == 0
    assert config.stat().st_mtime_ns == made
