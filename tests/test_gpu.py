"""Training, features and surprisal on a GPU, against the CPU. Ridge's are in test_ridge.py.

Each also runs on a stand-in, as do a few that need its counts and limits.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import sentences, story_of
from devices import GPU, STANDING_IN
from test_ridge import problem
from test_training import make_job

from lmfmri.encoding import PAPER_ALPHAS, nested_ridge, products
from lmfmri.encoding.gain import GainSolver
from lmfmri.models.interface import Context
from lmfmri.models.sources import load_model
from lmfmri.models.surprisal import word_surprisal
from lmfmri.store import Store
from lmfmri.training import loop
from lmfmri.training.recipe import Recipe

RECIPES = [(family, "float32") for family in ("lstm", "gpt2", "bert", "fast lstm", "fast hub")]
RECIPES += [(family, "bfloat16") for family in ("lstm", "gpt2", "fast gpt2", "fast bert")]
STORY, TEXTS = story_of(np.concatenate(sentences(9))), list(map(" ".join, sentences(9)))


@pytest.mark.skipif(STANDING_IN, reason="this is that process")
def test_every_gpu_test_passes_on_a_stand_in():
    files = [Path(__file__).with_name(f"test_{n}.py") for n in ("gpu", "ridge", "direct", "bands")]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "standin", *files]
    environment = os.environ | {"LMFMRI_STAND_IN": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]
    assert "skipped" not in done.stdout


@pytest.mark.parametrize(("family", "precision"), RECIPES)
@pytest.mark.parametrize("device", [GPU])
def test_a_resumed_training_follows_the_cpus_and_its_model_reads_alike(
    books, tmp_path, tiny_gpt2, family, precision, device
):
    stores, settings = (Store(tmp_path / "gpu"), Store(tmp_path / "cpu")), {"dropout": 0}
    settings |= {"config": tiny_gpt2} if "hub" in family else {}
    job, _ = (
        make_job(s, books, family, precision=precision, epochs=0.04, **settings) for s in stores
    )
    n_steps = job.n_steps(stores[0])
    for steps in ([0, n_steps // 2], [n_steps]):
        reports = list(loop.train(stores[0], job, steps, device))
    assert reports[0].step > n_steps // 2
    first, *_, last = loop.train(stores[1], job, [0, n_steps], "cpu")
    fall = first.validation_loss - last.validation_loss
    assert abs(reports[-1].validation_loss - last.validation_loss) < 0.2 * fall

    folder = str(stores[0].path(job.checkpoint_key(n_steps)))
    models = [load_model(folder, each) for each in (device, "cpu")]
    np.testing.assert_allclose(*(m.layers(STORY, Context()) for m in models), atol=1e-4)
    np.testing.assert_allclose(*(m.loss(TEXTS).nats for m in models), rtol=1e-5)
    if "bert" not in family:
        np.testing.assert_allclose(*(word_surprisal(m, TEXTS) for m in models), atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_callers_low_precision_stays_out_of_ridge_and_features(rng, tiny_gpt2, device):
    def compute():
        layers = load_model(str(tiny_gpt2), device).layers(STORY, Context())
        return nested_ridge(*data, device=device).r, np.array(layers)

    data, seen = problem(rng), set()
    exact, backends = compute(), [torch.backends.cuda.matmul, torch.backends.cudnn.rnn]

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func in (torch.nn.functional.linear, torch.addmm):
                seen.update(each.fp32_precision for each in backends)
            return func(*args, **kwargs or {})

    before, backends[0].fp32_precision = backends[0].fp32_precision, "tf32"
    try:
        with torch.autocast("cpu", torch.bfloat16), Watching():
            np.testing.assert_equal(compute(), exact)
        assert (seen, backends[0].fp32_precision) == ({"ieee"}, "tf32")
    finally:
        backends[0].fp32_precision = before


if STANDING_IN:
    import stand_in

    def test_the_standin_catches_planted_mistakes(rng, books, tmp_path, monkeypatch):
        with monkeypatch.context() as planted:
            planted.setattr(products, "to_device", lambda data, device: data)
            with pytest.raises(RuntimeError, match="that is on the CPU"):
                nested_ridge(*problem(rng), device=GPU)
        predict, store = Recipe.predict, Store(tmp_path)
        monkeypatch.setattr(Recipe, "predict", lambda own, x, ids: predict(own, x, ids.cpu()))
        with pytest.raises(RuntimeError, match="that is on the CPU"):
            list(loop.train(store, make_job(store, books, "gpt2"), [0], GPU))

    def test_the_standin_is_sent_no_more_for_twelve_subjects_than_for_one(rng):
        designs, responses = problem(rng, n_voxels=1200)
        nuisance = [[run[:, :2] for run in designs]]
        solver, counts = GainSolver(designs, nuisance, PAPER_ALPHAS, device=GPU, memory_gb=1e-3), []
        for n_voxels in (100, 100, 1200):
            stand_in.launches.clear()
            solver.score([run[:, :n_voxels] for run in responses])
            counts.append(stand_in.launches.total())
        assert counts[1] == counts[2] > 0

    def test_ridge_and_features_go_on_when_the_standin_is_full(rng, tiny_gpt2, monkeypatch):
        data, model = problem(rng, n_voxels=2000), load_model(str(tiny_gpt2), GPU)
        story = story_of(np.concatenate(sentences(60)))
        whole = nested_ridge(*data, device=GPU).r, model.layers(story, Context())
        monkeypatch.setattr(stand_in, "n_refused", 0)
        monkeypatch.setitem(stand_in.limits, "bytes", 300_000)
        np.testing.assert_allclose(nested_ridge(*data, device=GPU).r, whole[0], atol=1e-6)
        assert stand_in.n_refused
        np.testing.assert_allclose(model.layers(story, Context()), whole[1], atol=1e-4)
        assert model.batch_tokens < 16384

    @pytest.mark.parametrize("family", ["lstm", "gpt2", "bert", "fast gpt2"])
    def test_training_goes_on_unchanged_when_the_standin_is_full(
        books, tmp_path, monkeypatch, family
    ):
        def train():
            learner = job.settings.kind.learner(job.settings, job.tokens, store, GPU, 1)
            losses = [float(learner.advance(step)) for step in range(3)]
            return losses, learner.recipe.rows_at_once

        store = Store(tmp_path)
        job = make_job(store, books, family, dropout=0, batch_size=64)
        whole, _ = train()
        monkeypatch.setitem(stand_in.limits, "bytes", 400_000)
        losses, n_rows = train()
        assert n_rows < 64
        assert losses == pytest.approx(whole, rel=1e-4)
