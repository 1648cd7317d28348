from collections import Counter

import numpy as np
import pytest
from builders import story_of

from lmfmri.corpus.tokens import TokenStream
from lmfmri.errors import InputError
from lmfmri.models.interface import Context
from lmfmri.models.sources import resolve_model
from lmfmri.models.vectors import read_vectors, write_vectors
from lmfmri.store import Store
from lmfmri.training import cooccurrence
from lmfmri.training.cooccurrence import count_pairs, map_blocks
from lmfmri.training.glove import GloveLearner
from lmfmri.training.settings import Training


def counted(folder, documents, n_words, window):
    shards = [
        np.concatenate([[0, *d] for d in part]).astype("u2")
        for part in (documents[:2], documents[2:])
    ]
    count_pairs(folder / "pairs", TokenStream(shards), n_words, window, separator=0, threads=2)
    return map_blocks(folder / "pairs")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("table_bytes", [2**27, 500])
def test_counts_equal_a_plain_loop(tmp_path, monkeypatch, seed, table_bytes):
    monkeypatch.setattr(cooccurrence, "_TABLE_BYTES", table_bytes)
    monkeypatch.setattr(cooccurrence, "_MAX_GROUPS", 32)
    rng = np.random.default_rng(seed)
    n_words, window = int(rng.integers(5, 120)), int(rng.integers(1, 16))
    documents = [rng.integers(1, n_words, rng.integers(1, 200)).tolist() for _ in range(5)]
    expected = Counter()
    for words in documents:
        for i, word in enumerate(words):
            for j, other in enumerate(words):
                if 0 < abs(i - j) <= window:
                    expected[word, other] += 1 / abs(i - j)
    blocks = counted(tmp_path, documents, n_words, window)
    found = []
    for i, row in enumerate(blocks):
        for j, block in enumerate(row):
            assert all((w % len(blocks), c % len(blocks)) == (i, j) for w, c, _ in block)
            found += block.tolist()
    assert len(found) == len(expected)
    assert {(w, c): x for w, c, x in found} == pytest.approx(expected, rel=1e-6)


def test_an_epoch_equals_adagrad_in_numpy(tmp_path, rng):
    documents = [rng.integers(1, 12, 150).tolist() for _ in range(3)]
    pairs = np.concatenate([block for row in counted(tmp_path, documents, 12, 3) for block in row])
    learner = GloveLearner(Training(family="glove", width=19), [""] * 12, [[pairs]], 1)
    assert learner.held_out.tolist() == pairs[:1].tolist()
    pairs = pairs[1:]
    learner.weights *= 20
    w, b = np.float64(learner.weights), np.float64(learner.biases)
    w_squares, b_squares, cost = np.ones_like(w), np.ones_like(b), 0
    for i, j, count in pairs.tolist():
        at = ([0, 1], [i, j])
        error = w[0, i] @ w[1, j] + b[at].sum() - np.log(count)
        slope = min(1, count / 10) ** 0.75 * error
        cost += slope * error / 2
        step = 0.05 * slope * w[at][::-1]
        w[at] -= step / np.sqrt(w_squares[at])
        b[at] -= slope / np.sqrt(b_squares[at])
        w_squares[at] += step**2
        b_squares[at] += slope**2
    assert learner.advance(0) == pytest.approx(cost / len(pairs), rel=1e-4)
    np.testing.assert_allclose(learner.weights, w, atol=1e-4)
    np.testing.assert_allclose(learner.biases, b, atol=1e-4)
    ((i, j, count),) = learner.held_out.tolist()
    error = w[0, i] @ w[1, j] + b[0, i] + b[1, j] - np.log(count)
    assert learner.validate() == pytest.approx(min(1, count / 10) ** 0.75 * error**2 / 2, abs=1e-3)


def test_words_of_one_topic_become_neighbours(tmp_path, rng):
    topics = np.arange(1, 41).reshape(4, 10)
    documents = [
        rng.choice(topics[n % 4], 200).tolist() + rng.integers(1, 41, 30).tolist()
        for n in range(24)
    ]
    blocks = counted(tmp_path, documents, 41, 5)
    learner = GloveLearner(Training(family="glove", width=16), [""] * 41, blocks, 2)
    for epoch in range(23):
        learner.advance(epoch)
    vectors = learner.weights.sum(axis=0)[1:]
    nearest = (np.corrcoef(vectors) - np.eye(40)).argmax(axis=1)
    assert (nearest // 10 == np.arange(40) // 10).all()


def test_the_text_format_round_trips(tmp_path, rng):
    words, vectors = ["the", '"', "été", "1"], rng.standard_normal((4, 3), dtype=np.float32)
    write_vectors(path := tmp_path / "v.txt", words, vectors)
    assert [line.split(" ")[0] for line in path.read_text().splitlines()] == words
    np.testing.assert_array_equal(list(read_vectors(path).values()), vectors)


@pytest.mark.parametrize("header", ["", "6 2\r\n\r\n"])
def test_published_vectors_are_a_model(tmp_path, header):
    lines = ["the 1 0", ". . . 9 9", "The 2 0", "did 0 1", "well 0 3", "- 0 2", "<unk> 0 7"]
    (path := tmp_path / "glove.6B.txt").write_text(header + "\r\n".join(lines))
    model = resolve_model(Store(tmp_path / "store"), str(path)).load()
    (rows,) = model.layers(story_of(["The", "THE", "well-did", "zzz", "."]), Context())
    assert rows.tolist() == [[2, 0], [1, 0], [0, 2], [0, 7], [0, 7]]
    assert model.n_unknown(story_of(["THE", "well-did", "zzz", "well-zzz"])) == 2


def test_a_short_line_is_named(tmp_path):
    (path := tmp_path / "v.txt").write_text("a 1 2\nb 3\n")
    with pytest.raises(InputError, match="line 2: expected a word and 2 numbers"):
        read_vectors(path)
