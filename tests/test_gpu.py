"""Training, features and surprisal on a GPU, against the CPU. Ridge's are in test_ridge.py."""

import numpy as np
import pytest
import torch
from builders import sentences, story_of
from test_training import make_job

from lmfmri.models.interface import Context
from lmfmri.models.sources import load_model
from lmfmri.models.surprisal import word_surprisal
from lmfmri.store import Store
from lmfmri.training import loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["lstm", "gpt2", "bert"])
def test_a_resumed_training_learns_and_its_model_reads_alike(books, tmp_path, family, precision):
    store = Store(tmp_path)
    job = make_job(store, books, family, precision=precision, epochs=12 if family == "lstm" else 3)
    n_steps = job.n_steps(store)
    for steps in ([0, n_steps // 2], [n_steps]):
        reports = list(loop.train(store, job, steps, "cuda"))
    assert reports[0].step > n_steps // 2
    assert reports[-1].validation_loss < 0.8 * job.read_history(store).validation_loss[0]

    models = [load_model(str(store.path(job.checkpoint_key(n_steps))), d) for d in ("cuda", "cpu")]
    story, texts = story_of(np.concatenate(sentences(9))), list(map(" ".join, sentences(9)))
    np.testing.assert_allclose(*(m.layers(story, Context()) for m in models), atol=1e-4)
    np.testing.assert_allclose(*(m.loss(texts).nats for m in models), rtol=1e-5)
    if family != "bert":
        np.testing.assert_allclose(*(word_surprisal(m, texts) for m in models), atol=1e-4)
