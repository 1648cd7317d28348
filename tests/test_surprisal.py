"""Word surprisal from transformers and n-grams."""

import math
from collections import Counter

import numpy as np
import pandas
import pytest
import torch
import transformers
from builders import lmfmri, make_tiny_model, sentences

from lmfmri import api
from lmfmri.corpus.tokenizer import END_OF_TEXT, UNKNOWN, word_tokenizer
from lmfmri.data.simulate import Language
from lmfmri.errors import InputError
from lmfmri.models.ngram import KneserNey
from lmfmri.models.surprisal import word_surprisal
from lmfmri.models.transformer import Transformer

TEXTS = ["The cat hasn't sat,", "symbolize", "a ☃ b.", *map(" ".join, sentences(3))]


def word_by_word(folder, text, corrected):
    """One pass of the stock model for each prefix of whole words."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    spaced = torch.tensor(
        [t[0] == "Ġ" for t in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))]
    )
    end = torch.arange(len(tokenizer)) == tokenizer.eos_token_id
    words, totals = text.split(), []
    for n in range(len(words) + 1):
        ids = [tokenizer.bos_token_id, *tokenizer(" ".join(words[:n]))["input_ids"]]
        with torch.no_grad():
            p = network(torch.tensor([ids])).logits[0].double().softmax(dim=1)
        follows = spaced if n or spaced[tokenizer(text)["input_ids"][0]] else ~spaced
        boundary = p[-1, follows | end].sum() if corrected else 1
        totals.append(-float(p[range(len(ids) - 1), ids[1:]].log().sum()) - math.log(boundary))
    return np.diff(totals)


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox"])
def test_equals_one_pass_per_word(tmp_path, kind, corrected):
    folder = make_tiny_model(tmp_path, kind, positions=128)
    expected = np.concatenate([word_by_word(folder, text, corrected) for text in TEXTS])
    found = word_surprisal(Transformer.load(folder), TEXTS, corrected=corrected)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_sentence_longer_than_the_models_positions_loses_no_word(tiny_gpt2):
    model, text = Transformer.load(tiny_gpt2), " ".join(TEXTS)
    found = word_surprisal(model, [text], corrected=False)
    assert (found > 0).tolist() == [True] * len(text.split())
    assert found.sum() == pytest.approx(model.loss([text]).nats, rel=1e-5)


def test_gpt2_on_the_real_sentences_has_the_known_correlation_with_the_n400(real_data, tmp_path):
    order = pandas.read_csv(real_data / "frank2015/sentences_frank_order.tsv", sep="\t")
    (file := tmp_path / "sentences.txt").write_text("\n".join(order.sentence))
    table = api.surprisal(file, "openai-community/gpt2")
    first = word_by_word("openai-community/gpt2", order.sentence[3], corrected=True)
    np.testing.assert_allclose(table[table.sentence == 4].surprisal, first, atol=1e-3)

    measures = pandas.read_csv(real_data / "frank2015/all_measures.csv").query("is_start_end == 0")
    places = (
        order.set_index("sent_id").first_word_index[measures.sent_id]
        + measures.context_length.to_numpy()
    )
    assert (len(table), len(places)) == (1931, 1521)
    assert np.corrcoef(table.surprisal[places], measures.N400)[0, 1] == pytest.approx(
        -0.259, abs=0.001
    )


def kneser_ney(padded, order, vocabulary):
    """The textbook recursion on dictionaries. `padded` are sentences that begin with 0."""
    raw = Counter(
        tuple(s[end - n : end])
        for s in padded
        for n in range(1, order + 1)
        for end in range(max(n, 2), len(s) + 1)
    )
    counts = {
        gram: count if len(gram) == order or gram[0] == 0 else sum(g[1:] == gram for g in raw)
        for gram, count in raw.items()
    }

    def discount(n, count):
        t = Counter(c for gram, c in counts.items() if len(gram) == n)
        if all(t[k] for k in (1, 2, 3, 4)):
            d = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
            if min(d) > 0:
                return [0, *d][min(count, 3)]
        return min(count, 3) / 2

    def p(gram):
        lower = p(gram[1:]) if gram[1:] else 1 / (vocabulary - 1)
        seen = [c for g, c in counts.items() if g[:-1] == gram[:-1]]
        if not seen:
            return lower
        own = counts.get(gram, 0)
        spare = sum(discount(len(gram), c) for c in seen)
        return (own - discount(len(gram), own) + spare * lower) / sum(seen)

    return p


@pytest.mark.parametrize("order", [1, 2, 3, 5, 20])
def test_the_ngram_equals_the_textbook_recursion_and_sums_to_one(order):
    rng, names = (
        np.random.default_rng(order),
        [END_OF_TEXT, UNKNOWN, ".", *"abcdefghijklmnopqrstuvwxyz"],
    )
    weights = 1 / np.arange(1, 27) ** 1.3
    drawn = [
        [*rng.choice(26, rng.integers(1, 7), p=weights / weights.sum()) + 3, 2] for _ in range(66)
    ]
    tokenizer = word_tokenizer({name: n for n, name in enumerate(names)})
    model = KneserNey.fit(tokenizer, np.concatenate([[0], *drawn[:60]]), order)
    p = kneser_ney([[0, *s] for s in drawn[:60]], order, len(names))
    tests = [[0, *s] for s in drawn[57:]]
    for ids, found in zip(tests, model.token_nats(list(map(np.array, tests))), strict=True):
        expected = [p(tuple(ids[max(0, end - order) : end])) for end in range(2, len(ids) + 1)]
        np.testing.assert_allclose(np.exp(-found), expected, rtol=1e-12)
        following = model.token_nats([np.array([*ids[:-1], n]) for n in range(1, len(names))])
        assert sum(math.exp(-nats[-1]) for nats in following) == pytest.approx(1)


def test_the_command_counts_unknown_words_and_writes_no_formula(books, tmp_path):
    known = sentences(1)[0][:3]
    lines = ["", f"{known[0].upper()}  {known[1]}\t{known[2]},", "", "the =HYPERLINK(1) -- the."]
    (file := tmp_path / "in.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    out = tmp_path / "new/out.csv"
    done = lmfmri("surprisal", file, "--model", "ngram:3", "--corpus", books, "--out", out)
    assert "2 of 7 words are unknown" in done.stderr
    table = pandas.read_csv(out)
    assert list(table) == ["sentence", "position", "word", "surprisal"]
    assert table.sentence.tolist() == [1, 1, 1, 2, 2, 2, 2]
    assert table.position.tolist() == [1, 2, 3, 1, 2, 3, 4]
    assert table[table.surprisal.isna()].word.tolist() == ["'=HYPERLINK(1)", "--"]


def test_no_model_beats_the_simulated_languages_true_surprisal(books, tmp_path):
    drawn = sentences(300, seed=77)
    (file := tmp_path / "in.txt").write_text("\n".join(map(" ".join, drawn)))
    true = np.concatenate([Language(0).surprisal(tokens) for tokens in drawn])
    unigram, trigram = (api.surprisal(file, f"ngram:{n}", corpus=books).surprisal for n in (1, 3))
    assert true.mean() < trigram.mean() < 0.9 * unigram.mean()
    assert np.corrcoef(true, trigram)[0, 1] > 0.75  # three words often miss the topic


def test_refusals(tiny_bert, books, tmp_path):
    (file := tmp_path / "in.txt").write_text("a b")
    for arguments, options, message in [
        ((file, tiny_bert), {}, "takes a causal model"),
        ((file, "random"), {}, "takes a causal model"),
        ((file, "ngram:3"), {}, "needs a corpus"),
        ((file, "ngram:x"), {"corpus": books}, "order"),
        ((file, "random", file), {}, "in.txt exists"),
        ((tmp_path / "no.txt", "random"), {}, "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            api.surprisal(*arguments, **options)
    assert file.read_text() == "a b"


@pytest.mark.parametrize("corrected", [False, True])
def test_chinese_words_are_read_without_the_spaces_that_mark_them(tmp_path, corrected):
    folder = make_tiny_model(tmp_path, "gpt2", positions=128)
    (file := tmp_path / "in.txt").write_text("我 喜欢 小 王子 。", encoding="utf-8")
    table = api.surprisal(file, folder, corrected=corrected)
    assert len(table) == 5
    assert table.surprisal.sum() == pytest.approx(
        Transformer.load(folder).loss(["我喜欢小王子。"]).nats
    )
    file.write_text("我喜欢小王子。", encoding="utf-8")
    with pytest.raises(InputError, match="Put spaces between the words"):
        api.surprisal(file, folder)
