import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from builders import make_tiny_model, sentences, story_of

from lmfmri.actors.features import read_layers
from lmfmri.data.clock import Scans
from lmfmri.data.study import Run
from lmfmri.errors import InputError
from lmfmri.models.baselines import RandomEmbeddings, WordRate
from lmfmri.models.interface import Context
from lmfmri.models.sources import resolve_model
from lmfmri.models.transformer import Transformer
from lmfmri.models.windows import plan_windows, pooling_matrix
from lmfmri.store import Store

TOKENS = [token for sentence in sentences(8) for token in sentence]


def features(model, labels, **context):
    return np.hstack(model.layers(story_of(labels), Context(**context)))


def word_by_word(folder, story, masked, earlier=None):
    """One pass of the stock model for each token, over exactly the text that it may see."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder)
    edges, rows = [0, *story.sentence_ends], []
    for start, stop in story.spans:
        sentence = np.searchsorted(story.sentence_ends, start, "right")
        begin = 0 if earlier is None else edges[max(0, sentence - earlier)]
        text = story.text[begin : edges[sentence + 1] if masked else stop]
        encoded = tokenizer(text, return_offsets_mapping=True)
        ids = encoded["input_ids"] if masked else [tokenizer.bos_token_id, *encoded["input_ids"]]
        spans = [(0, 0)] * (not masked) + encoded["offset_mapping"]
        own = [
            n for n, (a, b) in enumerate(spans) if b > a and a < stop - begin and b > start - begin
        ]
        with torch.no_grad():
            states = network(torch.tensor([ids]), output_hidden_states=True).hidden_states
        rows.append(torch.cat(states, dim=-1)[0, own].mean(dim=0))
    return torch.stack(rows).numpy()


@pytest.mark.parametrize("earlier", [None, 0, 2])
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "bert"])
def test_equals_one_pass_per_word(tmp_path, kind, earlier):
    folder = make_tiny_model(tmp_path, kind, positions=256)
    labels = ["hasn't", "symbolize", ",", *TOKENS[:30]]
    expected = word_by_word(folder, story_of(labels), kind == "bert", earlier)
    assert expected.shape == (len(labels), 3 * 16)
    found = features(Transformer.load(folder), labels, sentences=earlier)
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("kind", "config", "skips"),
    [("gpt2", {}, True), ("bert", {}, True), ("albert", {"inner_group_num": 2}, False)],
)
def test_the_last_layer_skips_the_context_only_where_that_changes_nothing(
    tmp_path, kind, config, skips
):
    model = Transformer.load(make_tiny_model(tmp_path, kind, **config))
    found = features(model, TOKENS)
    assert (model._n_attentions == 2) == skips
    model._n_attentions = -1
    np.testing.assert_allclose(found, features(model, TOKENS), atol=2e-5)


@pytest.mark.parametrize("earlier", [None, 3])
def test_a_causal_model_never_sees_a_later_word(tiny_gpt2, earlier):
    model = Transformer.load(tiny_gpt2)
    whole = features(model, TOKENS, sentences=earlier)
    assert np.abs(whole).sum(axis=1).all()
    for cut in range(1, len(TOKENS), 4):
        other = features(model, [*TOKENS[:cut], "quite", "different"], sentences=earlier)
        np.testing.assert_allclose(other[:cut], whole[:cut], atol=2e-5)


def test_a_masked_model_sees_to_the_end_of_the_sentence_and_no_further(tiny_bert):
    model, first = Transformer.load(tiny_bert), ["it", "was", "the", "."]
    base = features(model, [*first, *TOKENS])
    np.testing.assert_allclose(features(model, [*first, "a", "."])[:4], base[:4], atol=2e-5)
    assert np.abs(features(model, ["it", "was", "a", ".", *TOKENS])[0] - base[0]).max() > 1e-2


@pytest.mark.parametrize("kind", ["gpt2", "bert", "roberta"])
def test_batched_equals_alone_in_a_story_longer_than_the_window(tmp_path, kind):
    model = Transformer.load(make_tiny_model(tmp_path, kind))
    batched = features(model, TOKENS, sentences=1)
    model.batch_tokens = 1
    np.testing.assert_allclose(batched, features(model, TOKENS, sentences=1), atol=2e-5)
    assert np.abs(batched).sum(axis=1).all()


@pytest.mark.parametrize("seed", range(40))
def test_windows_keep_each_token_once(seed):
    rng = np.random.default_rng(seed)
    ends, capacity = np.cumsum(rng.integers(1, 30, size=12)), int(rng.integers(2, 60))
    causal, earlier = bool(seed % 2), [None, 0, 2][seed % 3]
    windows = plan_windows(ends, capacity, causal=causal, earlier_sentences=earlier)
    assert [n for w in windows for n in range(w.keep, w.end)] == list(range(ends[-1]))
    for begin, keep, end in windows:
        sentence = np.searchsorted(ends, keep, "right")
        assert 0 <= begin <= keep < end <= begin + capacity
        assert causal or end <= ends[sentence]
        assert earlier is None or begin >= [0, *ends][max(0, sentence - earlier)]


def test_a_sub_word_that_spans_two_words_belongs_to_the_later():
    story = story_of(["我", "的", "王", "子"])
    pooling = pooling_matrix(story, np.array([[0, 1], [1, 3], [3, 4]])).toarray()
    assert pooling.argmax(axis=1).tolist() == [0, 0, 1, 2]


def test_each_layer_has_unit_mean_norm(tiny_gpt2):
    found = read_layers(Transformer.load(tiny_gpt2), Run(story_of(TOKENS), Scans(9, 2)), Context())
    norms = np.linalg.norm([layer.values for layer in found], axis=2).T
    np.testing.assert_allclose(norms.mean(axis=0), 1, rtol=1e-5)
    assert norms[:, 0].std() > 0.01


def test_causal_loss_counts_the_first_token_after_the_models_own_start_token(tiny_gpt2):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_gpt2)
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2)
    assert tokenizer.bos_token_id != network.config.bos_token_id
    texts, nats, count = ["the cat sat", "it"], 0, 0
    for text in texts:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(text)["input_ids"]]])
        nats += network(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
        count += ids.shape[1] - 1
    loss = Transformer.load(tiny_gpt2).loss(texts)
    assert (loss.n_tokens, loss.n_bytes, loss.masked) == (count, 13, False)
    assert loss.nats == pytest.approx(nats, rel=1e-5)


def test_masked_loss_hides_each_token_once(tiny_bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    network = transformers.AutoModelForMaskedLM.from_pretrained(tiny_bert)
    ids, nats = tokenizer("it was the", return_tensors="pt")["input_ids"], 0
    for at in range(1, ids.shape[1] - 1):
        masked = ids.index_fill(1, torch.tensor(at), tokenizer.mask_token_id)
        nats -= network(masked).logits[0, at].log_softmax(-1)[ids[0, at]].item()
    loss = Transformer.load(tiny_bert).loss(["it was the"])
    assert loss.nats == pytest.approx(nats, rel=1e-5)
    assert loss.masked
    assert np.isnan(loss.bits_per_byte)


def test_a_masked_model_that_ignores_its_context_is_still_masked(tmp_path):
    model = Transformer.load(make_tiny_model(tmp_path, "bert", initializer_range=1e-6))
    assert model.loss(["it was"]).masked


def test_a_model_without_its_head_has_features_but_no_loss(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    transformers.AutoModel.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    model = Transformer.load(tmp_path)
    np.testing.assert_array_equal(
        features(model, TOKENS), features(Transformer.load(tiny_bert), TOKENS)
    )
    assert model.loss(["it was"]) is None


def test_bfloat16_weights(tiny_gpt2, tmp_path):
    shutil.copytree(tiny_gpt2, tmp_path, dirs_exist_ok=True)
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2)
    network.bfloat16().save_pretrained(tmp_path)
    found, expected = (
        features(Transformer.load(folder), TOKENS) for folder in (tmp_path, tiny_gpt2)
    )
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=0.2)


def test_the_untrained_twin_is_repeatable_and_has_other_weights(tiny_gpt2, tmp_path):
    names = [str(tiny_gpt2), f"untrained:{tiny_gpt2}", f"untrained:{tiny_gpt2}"]
    sources = [resolve_model(Store(tmp_path), name) for name in names]
    trained, twin, again = (features(source.load(), TOKENS) for source in sources)
    assert [source.trained for source in sources] == [True, False, False]
    np.testing.assert_array_equal(twin, again)
    assert np.abs(twin - trained).mean() > 0.1


def test_baselines():
    assert features(WordRate(), ["a", ",", "b"]).tolist() == [[1], [0], [1]]
    one, two = (
        features(RandomEmbeddings(), ["Cat", "dog", "cat"]),
        features(RandomEmbeddings(), ["dog"]),
    )
    assert one.shape == (3, 768)
    assert (one[0] == one[2]).all()
    assert (one[1] == two[0]).all()
    assert abs(np.corrcoef(one[0], one[1])[0, 1]) < 0.2


def test_changed_weights_change_the_key(tiny_gpt2, tmp_path):
    store, folder = Store(tmp_path / "store"), shutil.copytree(tiny_gpt2, tmp_path / "copy")
    assert resolve_model(store, str(folder)).key == resolve_model(store, str(tiny_gpt2)).key
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    assert resolve_model(store, str(folder)).key != resolve_model(store, str(tiny_gpt2)).key


def test_pickled_or_incomplete_weights_are_refused(tiny_gpt2, tmp_path):
    folder = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"n_layer": 3}))
    with pytest.raises(InputError, match=r"lack transformer\.h\.2"):
        Transformer.load(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="loads no pickle"):
        resolve_model(Store(tmp_path / "store"), str(folder))


@pytest.mark.parametrize("pooling", ["sum", "first", "last"])
def test_other_poolings(pooling):
    offsets = np.array([[0, 2], [2, 3], [3, 5], [5, 8]])
    found = pooling_matrix(story_of(["hasnt", "it"]), offsets, pooling).toarray()
    own = {"sum": [1, 1, 1, 0], "first": [1, 0, 0, 0], "last": [0, 0, 1, 0]}[pooling]
    assert found.tolist() == [own, [0, 0, 0, 1]]
