"""The commands, run as a user runs them."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from builders import edit_study, lmfmri
from typer.testing import CliRunner

from lmfmri import cli
from lmfmri.sweep import Controls, Design, Erp

# From a brute-force float64 solver, whose windows lay otherwise on the story; with the tolerance.
ALICE = {"word-rate": (0.094, 0.002), "distilbert/distilgpt2": (0.141, 0.015)}


def test_real_alice_scores_agree_with_the_reference(alice, tmp_path):
    models = [f"--model={name}" for name in ALICE]
    done = lmfmri("score", alice, *models, "--positions=raw", "--shifts=0", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Left out 1 of 28 subjects as unusable" in done.stderr
    assert "s33" in done.stderr
    scores = pyarrow.parquet.read_table(tmp_path / "scores.parquet").to_pandas()
    assert len(scores) == 2 * 27
    for model, (expected, within) in ALICE.items():
        assert scores[scores.model == model].brain_score.mean() == pytest.approx(
            expected, abs=within
        )
    assert done.stdout.index("distilbert/distilgpt2") < done.stdout.index("word-rate")


def sweep_of(monkeypatch, *arguments):
    """Return the sweep that a command would run."""
    made = []

    def stop(sweep, *others):
        made.append(sweep)
        raise KeyboardInterrupt

    monkeypatch.setattr("lmfmri.sweep.driver.run_sweep", stop)
    monkeypatch.setattr("lmfmri.sweep.export.export_models", stop)
    CliRunner().invoke(cli.app, [*arguments, "--out", "out"])
    return made[0]


@pytest.mark.parametrize("command", ["score", "export"])
def test_each_design_option_reaches_its_setting(monkeypatch, command):
    settings = {"context_tokens": 64, "context_sentences": 2, "pooling": "last", "trim": 3}
    settings |= {"positions": "raw", "event": "onset", "hrf": "glover"}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    options += ["--precision=bfloat16", "--memory-gb=2"]
    sweep = sweep_of(monkeypatch, command, "s.yaml", "--model=a", *options)
    assert sweep.designs == (Design(**settings),)
    assert (sweep.precision, sweep.resources.memory_gb) == ("bfloat16", 2)


def test_each_control_option_reaches_its_setting(monkeypatch):
    options = "--no-gain --shifts 7 --layers --subject-maps --partition a b --seeds 2 --alpha 5 "
    options += "--criterion r2 --voxels all --actors 1"
    sweep = sweep_of(monkeypatch, "score", "s.yaml", "--model=c", *options.split())
    controls = Controls(
        gain=False, shifts=7, layers=True, subject_maps=True, partitions=[("a", "b")]
    )
    assert (sweep.controls, sweep.models, sweep.seeds) == (controls, ["c", "a", "b"], 2)
    assert (sweep.alphas, sweep.criterion, sweep.voxels, sweep.resources.actors) == (
        (5,),
        "r2",
        "all",
        1,
    )


def test_each_erp_option_reaches_its_setting(monkeypatch):
    options = "--predictor p --column item=id --component P2 --covariate none --model both "
    options += "--selection paper --subset 0.25"
    expected = {"predictors": ["p"], "columns": {"item": "id"}, "components": ["P2"]}
    expected |= {"covariates": [], "models": ["items", "paper"], "subsets": [0.25]}
    sweep = sweep_of(monkeypatch, "erp", "t.csv", *options.split())
    assert sweep.erp == Erp(trials="t.csv", selection="paper", **expected)


@pytest.mark.parametrize(
    "script", sorted(Path(__file__).parents[1].glob("benchmarks/*.py")), ids=lambda p: p.stem
)
def test_every_benchmark_can_be_imported(script):
    assert importlib.import_module(script.stem).__doc__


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
    assert "4 done, 0 missing" in lmfmri("status", "results/mine", cwd=tmp_path).stdout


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
