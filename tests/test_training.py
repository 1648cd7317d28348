"""The loop and the learners, in this process."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from builders import prepare_tokens_here, sentences, story_of

from lmfmri.corpus.settings import Corpus
from lmfmri.corpus.splits import held_out_texts, plan_corpus
from lmfmri.errors import DamagedEntryError
from lmfmri.models.interface import Context
from lmfmri.models.sources import resolve_model
from lmfmri.models.surprisal import word_surprisal
from lmfmri.store import Store
from lmfmri.training import loop
from lmfmri.training.job import Job, checkpoint_steps
from lmfmri.training.neural import NeuralLearner
from lmfmri.training.settings import Training

FAMILIES = ["glove", "lstm", "gpt2", "bert", "fast lstm", "fast gpt2", "fast bert"]
TOKENS = [token for sentence in sentences(6, seed=9) for token in sentence]


def make_job(store, books, family, **settings):
    *fast, family = family.split()
    tiny = {"width": 32, "vocabulary": 900, "context": 16, "batch_size": 32, "epochs": 2}
    tiny |= {"precision": "float32", "layers": 2, "corpus": "large"}
    tiny |= {"learning_rate": 1e-2} if family in ("gpt2", "bert", "hub") else {}
    tiny |= {"recipe": "fast"} if fast else {}
    if "start" in settings:
        del tiny["width"], tiny["layers"], tiny["vocabulary"]
    corpus = plan_corpus(store, Corpus(books=books, evaluation_bytes=4000), [])
    training = Training(family=family, **tiny | settings)
    job = Job(training.kind.resolve(training, store), corpus)
    training.kind.prepare(job.settings, store)
    prepare_tokens_here(store, job.tokens)
    return job


def make_learner(store, job):
    tokens = job.tokens
    streams = tokens.stream(store), tokens.validation(store)
    return NeuralLearner(job.settings, tokens.tokenizer(store), *streams, 100, "cpu")


def files(store, job, step):
    return {f.name: f.read_bytes() for f in store.path(job.checkpoint_key(step)).iterdir()}


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request, books, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp(request.param))
    job = make_job(
        store,
        books,
        request.param,
        epochs={"glove": 6, "lstm": 12, "fast gpt2": 2, "fast lstm": 2}.get(request.param, 3),
    )
    n_steps = job.n_steps(store)
    list(loop.train(store, job, [0, n_steps], "cpu"))
    return store, job, n_steps


def test_an_interrupted_run_resumes_to_the_same_weights(trained, books, tmp_path, monkeypatch):
    whole, job, n_steps = trained
    monkeypatch.setattr(loop, "_SAVE_STATE_SECONDS", 0)
    store = Store(tmp_path)
    prepare_tokens_here(store, job.tokens)
    for stop in (n_steps // 4, 2 * n_steps // 3):
        next(p for p in loop.train(store, job, [0, n_steps], "cpu") if p.step >= stop)
    monkeypatch.undo()
    rest = list(loop.train(store, job, [0, n_steps], "cpu", threads=2))
    assert rest[0].step > 2 * n_steps // 3
    assert files(store, job, n_steps) == files(whole, job, n_steps)
    np.testing.assert_equal(vars(job.read_history(store)), vars(job.read_history(whole)))
    assert not store.has(job.state_key)


def test_training_lowers_the_validation_loss(trained):
    store, job, _ = trained
    losses = job.read_history(store).validation_loss
    assert losses[-1] < 0.8 * losses[0]


def test_checkpoints_are_models_with_features_for_every_token(trained):
    store, job, n_steps = trained
    twin, final = (
        resolve_model(store, str(store.path(job.checkpoint_key(s)))) for s in (0, n_steps)
    )
    family = job.settings.family
    assert (twin.trained, final.trained, final.family) == (False, True, family)
    layers = final.load().layers(story_of(["Unheard-of", *TOKENS]), Context())
    assert np.shape(layers) == (1 if family == "glove" else 3, 1 + len(TOKENS), 32)
    assert np.abs(layers).sum(axis=2).all()
    if family != "bert":
        shorter = final.load().layers(story_of(["Unheard-of", *TOKENS[:9]]), Context())
        np.testing.assert_allclose(shorter, np.array(layers)[:, :10], atol=1e-4)


@pytest.mark.parametrize("trained", ["lstm", "gpt2", "fast lstm", "fast gpt2"], indirect=True)
def test_causal_models_beat_a_unigram_model_on_held_out_text(trained):
    store, job, n_steps = trained
    stream, tokenizer = job.tokens.stream(store), job.tokens.tokenizer(store)
    counts, texts = (
        Counter(stream.read(0, len(stream))),
        held_out_texts(store, job.corpus.key, "test"),
    )
    ids = [n for text in texts for n in tokenizer.encode(text).ids]
    unigram = -sum(math.log((counts[n] + 1) / (len(stream) + 900)) for n in ids)
    loss = resolve_model(store, str(store.path(job.checkpoint_key(n_steps)))).load().loss(texts)
    assert loss.n_tokens == len(ids)
    assert loss.nats < 0.9 * unigram


@pytest.mark.parametrize("trained", ["gpt2", "bert"], indirect=True)
def test_transformers_loads_checkpoints_with_the_tokenizer_they_were_trained_on(trained):
    store, job, n_steps = trained
    folder, masked = store.path(job.checkpoint_key(n_steps)), job.settings.family == "bert"
    loader = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    _, report = loader.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    text = "The “Café” didn’t."
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
    assert ids == job.tokens.tokenizer(store).encode(text).ids


@pytest.mark.parametrize("trained", ["lstm"], indirect=True)
def test_unknown_words_are_paid_for_in_bits_per_byte(trained):
    store, job, n_steps = trained
    model = resolve_model(store, str(store.path(job.checkpoint_key(n_steps)))).load()
    short, long = model.loss(["the qq"]), model.loss(["the qqqqqq"])
    assert short.perplexity == long.perplexity
    assert long.bits_per_byte * 10 - short.bits_per_byte * 6 == pytest.approx(4 * math.log2(27))


@pytest.mark.parametrize("trained", ["lstm", "gpt2"], indirect=True)
def test_a_checkpoints_surprisal_adds_up_and_does_not_depend_on_the_batch(trained):
    store, job, n_steps = trained
    model = resolve_model(store, str(store.path(job.checkpoint_key(n_steps)))).load()
    texts = [" ".join(tokens).replace(" ,", ",").replace(" .", ".") for tokens in sentences(40)]
    together = word_surprisal(model, texts, corrected=False)
    alone = [word_surprisal(model, [text], corrected=False) for text in texts]
    np.testing.assert_allclose(together, np.concatenate(alone), atol=1e-4)
    lead = ""
    if job.settings.family == "lstm":
        lead = " ".join(map(model.tokenizer.id_to_token, model.lead)) + " "
    whole = model.loss([lead + texts[0]]).nats - (model.loss([lead]).nats if lead else 0)
    assert alone[0].sum() == pytest.approx(whole, rel=1e-5)
    most = {"lstm": 2.5, "gpt2": 4}[job.settings.family]
    assert np.mean([nats[0] for nats in alone]) < most, "first words are a handful"
    unknown = np.isnan(word_surprisal(model, ["the qqq, the"])).tolist()
    assert unknown == [False, job.settings.family == "lstm", False]


@pytest.mark.parametrize("trained", ["lstm"], indirect=True)
def test_the_lstms_loss_equals_one_plain_pass(trained):
    store, job, n_steps = trained
    model = resolve_model(store, str(store.path(job.checkpoint_key(n_steps)))).load("cpu")
    texts = held_out_texts(store, job.corpus.key, "test")
    expected = 0
    for ids in (torch.from_numpy(model.encode(text)[0]) for text in texts):
        logits = model.network.head(model.network(ids[:-1, None], model.network.zero_state(1))[-1])
        expected += torch.nn.functional.cross_entropy(logits[:, 0], ids[1:], reduction="sum").item()
    assert model.loss(texts).nats == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("family", ["lstm", "gpt2", "bert"])
def test_the_loss_and_gradients_equal_the_stock_ones(books, tmp_path, family):
    store = Store(tmp_path)
    job = make_job(store, books, family, dropout=0, context=32, width=128)
    recipe = make_learner(store, job).recipe
    ids, network = torch.from_numpy(recipe.batch(job.tokens.stream(store), 0, 3)), recipe.network
    torch.manual_seed(0)
    ours = recipe.loss(ids, slice(None))
    torch.manual_seed(0)
    if family == "bert":
        inputs, at, targets = recipe.mask(ids)
        assert (inputs == recipe.ids["[MASK]"]).sum(dim=1).tolist() == [round(0.15 * 30)] * 32
        stock = network(inputs, labels=torch.full_like(inputs, -100).scatter(1, at, targets)).loss
    elif family == "gpt2":
        logits = network(torch.hstack([torch.zeros_like(ids[:, :1]), ids[:, :-1]])).logits
        stock = torch.nn.functional.cross_entropy(logits.mT, ids)
    else:
        states = network.embedding(ids.T[:-1])
        for layer in network.layers:
            states, _ = layer(states)
        stock = torch.nn.functional.cross_entropy(network.head(states).mT, ids.T[1:])
    found, expected = (
        [x, *torch.autograd.grad(x, list(recipe.parameters()))] for x in (ours, stock)
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("family", ["lstm", "gpt2"])
def test_accumulation_and_mixed_precision_follow_the_plain_run(books, tmp_path, family):
    store = Store(tmp_path)

    def losses(**settings):
        learner = make_learner(store, make_job(store, books, family, dropout=0, **settings))
        return [float(learner.advance(step)) for step in range(4)]

    plain = losses()
    assert losses(accumulation=4) == pytest.approx(plain, rel=1e-4)
    assert plain != losses(precision="bfloat16") == pytest.approx(plain, rel=2e-2)


def test_an_epoch_shows_each_sequence_once_in_a_new_order(books, tmp_path):
    store = Store(tmp_path)
    job = make_job(store, books, "gpt2", epochs=1)
    recipe, stream, n = (
        make_learner(store, job).recipe,
        job.tokens.stream(store),
        job.n_steps(store),
    )
    first, second = (np.vstack([recipe.batch(stream, e, s) for s in range(n)]) for e in (0, 1))
    assert len(np.unique(first, axis=0)) == len(first) > len(stream) // 16 - 32
    assert (first != second).any()


def test_the_lstm_schedule(books, tmp_path):
    store = Store(tmp_path)
    recipe = make_learner(store, make_job(store, books, "lstm")).recipe
    assert [recipe.decay(epoch / 23) for epoch in (4, 5, 10, 22)] == [1, 0.5, 0.25, 1 / 32]
    for epoch, loss in enumerate([5.0, 4.0, 4.5], 1):
        recipe.start_epoch(epoch, lambda loss=loss: loss)
    assert recipe.decay(0) == 0.25


def test_checkpoints_asked_for_later_belong_to_the_same_run(books, tmp_path):
    stores = Store(tmp_path / "a"), Store(tmp_path / "b")
    job, _ = (make_job(store, books, "lstm") for store in stores)
    list(loop.train(stores[0], job, [3, 9], "cpu"))
    list(loop.train(stores[1], job, [9], "cpu"))
    list(loop.train(stores[1], job, [3, 9], "cpu"))
    assert [files(stores[0], job, s) == files(stores[1], job, s) for s in (3, 9)] == [True] * 2


def test_a_damaged_history_loses_no_loss(books, tmp_path):
    store = Store(tmp_path)
    job = make_job(store, books, "lstm")
    list(loop.train(store, job, [0, job.n_steps(store)], "cpu"))
    whole = job.read_history(store)
    (tmp_path / job.key / "history.json").write_text("{")
    with pytest.raises(DamagedEntryError):
        job.read_history(store)
    np.testing.assert_equal(vars(job.read_history(store)), vars(whole))

    (tmp_path / job.key / "history.spare.json").unlink()
    store.remove(job.checkpoint_key(job.n_steps(store)))
    list(loop.train(store, job, [0, job.n_steps(store)], "cpu"))
    np.testing.assert_equal(vars(job.read_history(store)), vars(whole))


def test_checkpoint_steps():
    assert checkpoint_steps(10_000, 4) == [0, 100, 316, 1000, 3162, 10_000]
    assert checkpoint_steps(2, 5) == [0, 1, 2]
    assert checkpoint_steps(50, 0) == [0, 50]
