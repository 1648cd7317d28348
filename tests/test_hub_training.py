"""Hugging Face architectures, trained from their configs or further from their weights."""

import json

import numpy as np
import pytest
import torch
import transformers
from builders import make_tiny_model, story_of
from test_training import TOKENS, files, make_job

from lmfmri.errors import InputError
from lmfmri.models.interface import Context
from lmfmri.models.networks import read_tokenizer
from lmfmri.models.sources import resolve_model
from lmfmri.store import Store
from lmfmri.sweep import Corpus, Sweep, Training
from lmfmri.sweep.laptop import at_laptop_size
from lmfmri.sweep.models import untrained_model
from lmfmri.training import loop

# Gemma 2 caps its logits and Granite scales them; Mixtral has experts, and Mamba no attention.
OTHERS = ["gemma2", "granite", "mixtral", "mamba", "opt", "qwen2", "distilbert", "modernbert"]


def write_config(folder, kind):
    """The architecture's default config, which is that of a large published model."""
    transformers.AutoConfig.for_model(kind).save_pretrained(folder / kind)
    return folder / kind


def learner_of(store, job):
    return job.settings.kind.learner(job.settings, job.tokens, store, "cpu", 1)


@pytest.mark.parametrize(
    ("kind", "recipe"), [("llama", "fast"), ("gpt_neox", "paper"), ("roberta", "fast")]
)
def test_a_config_learns_resumes_and_is_read(books, tmp_path, kind, recipe):
    stores = Store(tmp_path / "whole"), Store(tmp_path / "parts")
    settings = {"config": write_config(tmp_path, kind), "recipe": recipe, "epochs": 1.5}
    job, _ = (make_job(store, books, "hub", **settings) for store in stores)
    n_steps = job.n_steps(stores[0])
    list(loop.train(stores[0], job, [0, n_steps], "cpu"))
    for steps in ([0, 9], [n_steps]):
        list(loop.train(stores[1], job, steps, "cpu"))
    assert files(stores[0], job, n_steps) == files(stores[1], job, n_steps)
    losses = job.read_history(stores[0]).validation_loss
    assert losses[-1] < 0.8 * losses[0]

    source = resolve_model(stores[0], str(stores[0].path(job.checkpoint_key(n_steps))))
    model = source.load("cpu")
    assert (model.network.config.model_type, model.positions) == (kind, 16)
    assert np.shape(model.layers(story_of(TOKENS), Context())) == (3, len(TOKENS), 32)


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "roberta", *OTHERS])
def test_the_loss_is_the_stock_one_and_the_export_keeps_its_tokens(books, tmp_path, kind):
    store = Store(tmp_path / "store")
    job = make_job(
        store, books, "hub", config=write_config(tmp_path, kind), dropout=0, batch_size=4
    )
    recipe = learner_of(store, job).recipe
    ids, network = torch.from_numpy(recipe.batch(job.tokens.stream(store), 0, 3)), recipe.network
    torch.manual_seed(0)
    ours = recipe.loss(ids, slice(None))
    torch.manual_seed(0)
    if job.settings.tokenizer == "wordpiece":
        inputs, at, targets = recipe.mask(ids)
        stock = network(inputs, labels=torch.full_like(inputs, -100).scatter(1, at, targets)).loss
    else:
        logits = network(torch.hstack([torch.zeros_like(ids[:, :1]), ids[:, :-1]])).logits
        stock = torch.nn.functional.cross_entropy(logits.mT, ids)
    weights = list(recipe.parameters())
    found, expected = ([x, *torch.autograd.grad(x, weights)] for x in (ours, stock))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert sum(map(torch.numel, weights)) <= job.settings.size.n_parameters < 400_000

    list(loop.train(store, job, [0], "cpu"))
    text = "The “Café” didn’t."
    exported = read_tokenizer(store.path(job.checkpoint_key(0)))(text)["input_ids"]
    assert exported == job.tokens.tokenizer(store).encode(text).ids


@pytest.mark.parametrize("kind", ["gpt2", "roberta"])
def test_a_start_begins_at_its_weights_and_its_twin_does_not(books, tmp_path, kind):
    store, start = Store(tmp_path / "store"), make_tiny_model(tmp_path / "start", kind, 40)
    job = make_job(store, books, "hub", start=start, epochs=0.5)
    n_steps, story = job.n_steps(store), story_of(TOKENS)
    list(loop.train(store, job, [0, n_steps], "cpu"))
    folders = [start, *(store.path(job.checkpoint_key(step)) for step in (0, n_steps))]
    sources = [resolve_model(store, str(folder)) for folder in folders]
    published, first, last = (each.load("cpu").layers(story, Context()) for each in sources)
    np.testing.assert_array_equal(first, published)
    assert not np.allclose(last, published, atol=0.01)
    assert all(source.trained for source in sources)
    losses = job.read_history(store).validation_loss
    assert losses[-1] < 0.9 * losses[0]

    twin = untrained_model(job).source
    drawn = type(twin)(**vars(twin) | {"path": folders[1]}).load("cpu").layers(story, Context())
    assert not twin.trained
    assert not np.allclose(drawn, published, atol=0.01)


def test_a_key_follows_the_configs_content_and_sizes_default_to_its_own(books, tmp_path):
    store, configs = Store(tmp_path / "store"), [tmp_path / name for name in "abc"]
    for folder, theta in zip(configs, (1e4, 1e4, 5e4), strict=True):
        config = {"model_type": "llama", "hidden_size": 128, "num_hidden_layers": 3}
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config | {"rope_theta": theta}))
    a, b, c = (make_job(store, books, "hub", config=folder).key for folder in configs)
    assert a == b != c
    own = Training(family="hub", config=configs[0])
    found = own.kind.resolve(own, store)
    assert (found.layers, found.width) == (3, 128)

    models = [own, Training(family="hub", name="more", start="x")]
    small = at_laptop_size(Sweep(study="s", corpus=Corpus(books=books), models=models))
    assert [(t.context, t.learning_rate) for t in small.trainings] == [(64, 3e-3), (64, 1e-4)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "hub"}, "either a config or a start"),
        ({"family": "hub", "config": "a", "start": "b"}, "either a config or a start"),
        ({"family": "hub", "start": "a", "width": 64}, "a start has its own width"),
        ({"family": "gpt2", "start": "a"}, 'are for family="hub"'),
    ],
)
def test_settings_that_cannot_be_meant(settings, message):
    with pytest.raises(InputError, match=message):
        Training(**settings)


def test_what_cannot_be_trained_is_refused_in_the_plan(tmp_path, tiny_gpt2):
    for settings, message in [
        ({"config": write_config(tmp_path, "t5")}, "t5 is no causal or masked"),
        ({"config": tmp_path}, "no Hugging Face folder"),
        ({"start": write_config(tmp_path, "llama")}, "no tokenizer"),
        ({"start": tiny_gpt2, "context": 64}, "above its 16 positions"),
    ]:
        training = Training(family="hub", **settings)
        with pytest.raises(InputError, match=message):
            training.kind.resolve(training, Store(tmp_path / "store"))


def test_distilgpt2_is_trained_further(books, tmp_path):
    store = Store(tmp_path)
    settings = {"start": "distilbert/distilgpt2", "batch_size": 4}
    rate = Training(family="hub", **settings).learning_rate
    job = make_job(store, books, "hub", learning_rate=rate, epochs=0.02, **settings)
    assert job.tokens.stream(store).read(0, 1) == [50256]
    learner = learner_of(store, job)
    before = learner.validate()
    for step in range(2):
        learner.advance(step)
    assert learner.validate() < before < 9  # random weights would give 10.8
