"""Other people's architectures give a plain forward pass's features, or are refused by name."""

import json

import numpy as np
import pytest
import torch
import transformers
from builders import make_tiny_model, sentences, story_of

from lmfmri.errors import InputError
from lmfmri.models.interface import Context
from lmfmri.models.positions import position_effect, rotations
from lmfmri.models.transformer import Transformer
from lmfmri.models.windows import pooling_matrix

TOKENS = [token for sentence in sentences(6) for token in sentence]
T5 = {"d_kv": 8, "d_ff": 32, "decoder_start_token_id": 0}


def sentence_by_sentence(folder, masked):
    """One pass of the stock network for each sentence, with no padding and no batch."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder)
    network = network.get_encoder() if network.config.is_encoder_decoder else network
    story = story_of(TOKENS)
    encoded = tokenizer(story.text, add_special_tokens=False, return_offsets_mapping=True)
    ids, offsets = np.array(encoded["input_ids"]), np.array(encoded["offset_mapping"])
    before, after = [tokenizer.bos_token_id], []
    if masked:
        before, after = [tokenizer.cls_token_id], [tokenizer.sep_token_id]
    elif network.config.model_type == "t5":
        before = []
    rows = []
    for piece in np.split(ids, offsets[:, 0].searchsorted(story.sentence_ends)[:-1]):
        with torch.no_grad():
            found = network(torch.tensor([[*before, *piece, *after]]), output_hidden_states=True)
        rows.append(torch.cat(found.hidden_states, dim=-1)[0, len(before) :][: len(piece)])
    return pooling_matrix(story, offsets) @ torch.cat(rows).numpy()


@pytest.mark.parametrize(
    ("kind", "masked", "config"),
    [
        ("convbert", True, {"embedding_size": 16}),
        ("fnet", True, {}),
        ("cpmant", False, {"dim_head": 8, "dim_ff": 32, "init_std": 0.2}),
        ("t5", False, T5),
        ("llama", False, {}),
    ],
)
def test_features_are_those_of_a_plain_pass(tmp_path, kind, masked, config):
    folder = make_tiny_model(tmp_path, kind, positions=128, masked=masked, **config)
    found = np.hstack(Transformer.load(folder).layers(story_of(TOKENS), Context(sentences=0)))
    np.testing.assert_allclose(found, sentence_by_sentence(folder, masked), atol=1e-4)


def test_layer_0_of_a_mamba_is_its_embedding(tmp_path):
    folder = make_tiny_model(tmp_path, "mamba", positions=512, state_size=4)
    model, story = Transformer.load(folder), story_of(TOKENS)
    layers = model.layers(story, Context())
    ids, offsets = model._encode(story.text)
    network, pooling = (
        transformers.AutoModel.from_pretrained(folder),
        pooling_matrix(story, offsets),
    )
    with torch.no_grad():
        inputs = torch.tensor([[model.tokenizer.bos_token_id, *ids]])
        embedded = network.embeddings(inputs)
        expected = [embedded, network.layers[0](embedded), network(inputs).last_hidden_state]
    assert len(layers) == 3
    for layer, states in zip(layers, expected, strict=True):
        np.testing.assert_allclose(layer, pooling @ states[0, 1:].numpy(), atol=1e-4)


def test_a_network_that_pools_its_tokens_is_refused_by_name(tmp_path):
    sizes = {"block_sizes": [1, 1], "d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 32}
    make_tiny_model(tmp_path, "bert")
    config = transformers.FunnelConfig(vocab_size=120, **sizes)
    transformers.FunnelForMaskedLM(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="funnel does not give one state for each token"):
        Transformer.load(tmp_path)


def test_xlnet_sees_no_later_sentence_and_gives_no_surprisal(tmp_path):
    make_tiny_model(tmp_path, "bert")
    config = transformers.XLNetConfig(vocab_size=120, d_model=16, n_layer=2, n_head=2, d_inner=32)
    transformers.XLNetLMHeadModel(config).save_pretrained(tmp_path)
    model = Transformer.load(tmp_path)
    found = np.hstack(model.layers(story_of(TOKENS), Context(sentences=0)))
    np.testing.assert_allclose(found, sentence_by_sentence(tmp_path, masked=True), atol=1e-4)
    assert model.predict(["it was"]) is None


def test_a_chat_models_turn_marker_is_not_its_start_token(tmp_path):
    folder = make_tiny_model(tmp_path, "llama", vocab_size=330)
    before = Transformer.load(folder).loss(["it was the"]).nats
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"})
    tokenizer.save_pretrained(folder)
    assert Transformer.load(folder).loss(["it was the"]).nats == before


def test_a_planted_effect_of_position_is_recovered(rng):
    by_token, places = rng.standard_normal((200, 3)), np.linspace(0, 1, 200)[:, None]
    planted = np.hstack([places, np.sin(7 * places), np.cos(12 * places)])
    found = position_effect(np.float32(by_token[rotations(200)] + planted))
    np.testing.assert_allclose(found[5:-5], (planted - planted[100:].mean(axis=0))[5:-5], atol=0.06)


@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_centring_takes_the_windows_sawtooth_out(tmp_path, kind):
    """A network with a strong wave for its positions reads a story at two window lengths."""
    folder = make_tiny_model(tmp_path, kind, positions=128)
    model, story = Transformer.load(folder), story_of([t for s in sentences(60) for t in s])
    body = model.network.base_model
    table = body.wpe if kind == "gpt2" else body.embeddings.position_embeddings
    table.weight.data = 0.3 * torch.sin(torch.arange(128)[:, None] / 25 + torch.arange(16))

    def difference(positions):
        a, b = (model.layers(story, Context(tokens=n, positions=positions))[0] for n in (96, 128))
        return (a - b).std(axis=0).mean()

    assert difference("centred") < 0.5 * difference("raw")


def test_centred_features_owe_nothing_to_later_words(tiny_gpt2):
    def features(labels):
        return np.hstack(
            Transformer.load(tiny_gpt2).layers(story_of(labels), Context(positions="centred"))
        )

    other = features([*TOKENS[:20], "quite", "different"])
    np.testing.assert_allclose(other[:20], features(TOKENS)[:20], atol=2e-5)


def test_a_mixture_of_experts_is_sized_with_its_experts(tmp_path):
    from lmfmri.models.sources import resolve_model
    from lmfmri.store import Store

    folder, found = make_tiny_model(tmp_path / "model", "gpt2"), []
    for experts in ({}, {"num_experts": 64, "intermediate_size": 1024}):  # OLMoE has 7 billion
        config = {"model_type": "olmoe", "hidden_size": 2048, "num_hidden_layers": 16}
        (folder / "config.json").write_text(json.dumps(config | experts))
        found.append(resolve_model(Store(tmp_path / "store"), str(folder)).precision)
    assert found == ["float32", "bfloat16"]


def test_a_large_vocabulary_is_read_in_smaller_batches(tiny_gpt2, monkeypatch):
    model, texts, sizes = Transformer.load(tiny_gpt2), [" ".join(TOKENS)] * 5, []
    whole = model.loss(texts).nats
    monkeypatch.setattr("lmfmri.models.transformer._MOST_LOGITS", 12_000)
    model.network.lm_head.register_forward_hook(lambda _, x, logits: sizes.append(logits.numel()))
    assert model.loss(texts).nats == pytest.approx(whole, rel=1e-6)
    assert max(sizes) <= 12_000 < sum(sizes)
