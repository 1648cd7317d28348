"""The commands, run as a user runs them."""

import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
from builders import edit_study, lmfmri

# From a brute-force float64 solver; the random and untrained rows are of one seed.
ALICE = {
    "word-rate": 0.094,
    "random": 0.080,
    "untrained:distilbert/distilgpt2": 0.081,
    "distilbert/distilgpt2": 0.141,
}


def test_real_alice_scores_agree_with_the_reference(alice, tmp_path):
    done = lmfmri("score", alice, *(f"--model={name}" for name in ALICE), "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Left out 1 of 28 subjects as unusable" in done.stderr
    assert "s33" in done.stderr
    scores = pyarrow.parquet.read_table(tmp_path / "scores.parquet").to_pandas()
    assert len(scores) == 4 * 27
    assert scores.groupby("model").brain_score.mean().to_dict() == pytest.approx(ALICE, abs=0.02)
    assert done.stdout.index("distilbert/distilgpt2") < done.stdout.index("word-rate")


def shorten_a_run(study):
    np.save(study.parent / "s2_run1.npy", np.load(study.parent / "s2_run1.npy")[:30])


@pytest.mark.parametrize(
    ("spoil", "model", "message"),
    [
        (lambda study: study.unlink(), "random", "study.yaml does not exist"),
        (lambda study: edit_study(study, TR=2), "random", "unknown key 'TR'; did you mean 'tr'?"),
        (shorten_a_run, "random", "subject 2 has 30 scans, but subject 1 has 40"),
        (lambda study: None, "./no/such/folder", "is not a folder"),
        (lambda study: None, "untrained:random", "no untrained twin"),
    ],
)
def test_bad_input_gives_one_message(study, tmp_path, spoil, model, message):
    spoil(study)
    done = lmfmri("score", study, "--model", model, "--out", tmp_path / "out")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: ")
    assert message in line


def test_a_script_runs_by_itself_and_a_dry_run_computes_nothing(study, tmp_path):
    (script := tmp_path / "mine.py").write_text(
        "from lmfmri.sweep import Sweep\n"
        f"sweep = Sweep(study={str(study)!r}, models=['word-rate'])\n"
        "if __name__ == '__main__':\n    sweep.main()\n"
    )
    assert "word-rate" in lmfmri("run", script, "--dry-run", cwd=tmp_path).stdout
    assert not (tmp_path / "results/mine/store/subject").exists()
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "results/mine/scores.parquet").is_file()


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("lmfmri.cli", "numpy torch ray mlflow"),
        ("lmfmri.sweep.driver", "torch ray mlflow transformers pymc"),
        (
            "lmfmri.encoding.ridge, lmfmri.models.transformer, lmfmri.training.neural",
            "ray mlflow nilearn nibabel openpyxl rapidfuzz",
        ),
    ],
)
def test_imports_stay_light(modules, absent):
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(absent.split()) & set(loaded)
