import gzip
import json
import re
import shutil
import tracemalloc
from itertools import pairwise

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from builders import prepare_tokens_here

from lmfmri.corpus import tokens as tokens_module
from lmfmri.corpus.documents import list_files, read_documents
from lmfmri.corpus.parts import plan_parts, prepare_part, read_passages
from lmfmri.corpus.settings import BOOK_BYTES, Corpus
from lmfmri.corpus.splits import (
    corpus_report,
    held_out_texts,
    plan_corpus,
    split_corpus,
    training_rows,
)
from lmfmri.corpus.tokenizer import SEPARATOR, train_tokenizer
from lmfmri.corpus.tokens import TokenSet, TokenStream
from lmfmri.data.simulate import simulate_corpus
from lmfmri.errors import InputError
from lmfmri.store import Store


class Split:
    def __init__(self, folder, stimuli=(), **settings):
        self.store = Store(folder)
        self.plan = plan_corpus(self.store, Corpus(**settings), stimuli)
        for part in self.plan.parts:
            prepare_part(self.store, part, stimuli)
        split_corpus(self.store, self.plan)
        self.report = corpus_report(self.store, self.plan.key)

    def texts(self, name):
        if name in ("test", "validation"):
            return held_out_texts(self.store, self.plan.key, name)
        rows = training_rows(self.store, self.plan.key, name)
        return list(read_passages(self.store, self.plan.part_keys, rows))


def texts_of(folder):
    return [text for file in list_files(folder) for text in read_documents(file) if text]


def test_boilerplate_is_stripped(tmp_path):
    (tmp_path / "a.txt").write_bytes(
        "The Project Gutenberg eBook of X\r\n*** START OF THE PROJECT GUTENBERG EBOOK\r\nX ***\r\n"
        "\r\nProduced by Volunteers\r\n\r\n[Illustration: a]A _café_\r\nat dawn.\r\n\r\n"
        "End of Project Gutenberg's X\r\n*** END OF THE PROJECT GUTENBERG EBOOK X ***\r\n"
        "Licence".encode("latin-1")
    )
    assert texts_of(tmp_path) == ["A café at dawn."]


def test_real_books_and_articles(real_data):
    books = texts_of(real_data / "gutenberg")
    assert len(books) == 15
    assert not [book[:50] for book in books if re.search(r"(?i)gutenberg.(tm|org)|\bebook|Ã", book)]
    assert 2.3e6 < sum(len(book.split()) for book in books) < 2.5e6
    assert 115 < len(texts_of(real_data / "wikitext2")) < 130


@pytest.mark.parametrize("form", ["jsonl", "jsonl.gz", "parquet"])
def test_every_form_gives_the_same_sets(books, tmp_path, form):
    texts, file = [f.read_text() for f in list_files(books)][::-1], tmp_path / f"all.{form}"
    lines = "".join(json.dumps({"id": 1, "text": text}) + "\n\n" for text in texts).encode()
    if form == "parquet":
        pyarrow.parquet.write_table(pyarrow.table({"TEXT": [*texts, None]}), file)
    else:
        file.write_bytes(gzip.compress(lines) if form.endswith("gz") else lines)
    found, expected = Split(tmp_path / "a", books=file), Split(tmp_path / "b", books=books)
    for name in ("small", "full", "test"):
        assert found.texts(name) == expected.texts(name)


def test_sets_nest_in_the_papers_proportions_and_share_no_document_with_the_test(books, tmp_path):
    (tmp_path / "wiki.jsonl").write_text("\n".join(f'{{"text": "Article {n}."}}' for n in range(9)))
    split = Split(tmp_path / "store", books=books, wikipedia=tmp_path / "wiki.jsonl", scale=2e-5)
    for name, size in BOOK_BYTES.items():
        assert len("".join(split.texts(name))) == round(size * 2e-5)
    for smaller, larger in pairwise(BOOK_BYTES):
        assert "".join(split.texts(larger)).startswith("".join(split.texts(smaller)))
    assert len(split.texts("wikipedia")) == 9
    assert sorted(split.texts("full")) == sorted(split.texts("xlarge") + split.texts("wikipedia"))

    everything = Split(tmp_path / "store", books=books)
    groups = [everything.texts(name) for name in ("xlarge", "validation", "test")]
    assert list(map(len, groups)) == [16, 2, 2]
    assert sorted(text for group in groups for text in group) == sorted(texts_of(books))


def test_copies_editions_and_the_stimulus_are_left_out(real_data, tmp_path):
    folder = tmp_path / "books"
    folder.mkdir()
    for name in ("55.txt", "289.txt", "120-0.txt", "84-0.txt"):
        shutil.copy(real_data / "gutenberg" / name, folder)
    oz, alice = texts_of(folder / "55.txt")[0], real_data / "alice_fmri/stim/alice_chapter1.txt"
    (folder / "copy.txt").write_text(oz.upper(), encoding="utf-16")
    (folder / "edition.txt").write_text("A new preface. " + oz.replace('"', "“")[3000:])
    (folder / "anthology.txt").write_text("Tales for children.\n" + alice.read_text()[2000:4000])
    heard = alice.read_text().lower().replace(",", "").replace(".", "")
    report = Split(tmp_path / "store", [heard], books=folder).report
    assert (report["documents"], report["duplicates"]) == (4, 2)
    assert report["with_stimulus"] == ["anthology.txt (document 1)"]


@pytest.mark.parametrize("n_words", [5, 12, 60])
def test_the_stimulus_is_left_out_of_a_corpus_of_short_records(tmp_path, rng, n_words):
    story, other = ([f"w{n}" for n in rng.integers(0, 5000, 1200)] for _ in range(2))
    records = [
        " ".join(w[n : n + n_words]) for w in (story, other) for n in range(0, 1200, n_words)
    ]
    (file := tmp_path / "a.jsonl").write_text("".join(f'{{"text": "{r}"}}\n' for r in records))
    (part,) = plan_parts(store := Store(tmp_path / "store"), file, [" ".join(story)])
    prepare_part(store, part, [" ".join(story)])
    assert store.path(part.key, "text").read_text() == "".join(records[len(records) // 2 :])


def test_memory_does_not_grow_with_the_file(tmp_path):
    text = (simulate_corpus(tmp_path / "one", 1) / "simulated-000.txt").read_text()

    def peak(n_documents):
        file, store = tmp_path / f"{n_documents}.jsonl", Store(tmp_path / "store")
        file.write_text(
            "".join(json.dumps({"text": f"{n} {text}"}) + "\n" for n in range(n_documents))
        )
        (part,) = plan_parts(store, file, [])
        tracemalloc.start()
        prepare_part(store, part, [])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(100) < 1.2 * peak(10)


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "word"])
def test_shards_hold_the_tokens_of_each_whole_document(books, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(tokens_module, "SHARD_BYTES", 30_000)
    split = Split(tmp_path, books=books)
    tokens = TokenSet(split.plan, "large", kind, 400)
    prepare_tokens_here(split.store, tokens)
    tokenizer, stream, expected = tokens.tokenizer(split.store), tokens.stream(split.store), []
    for text in split.texts("large"):
        expected += [tokenizer.token_to_id(SEPARATOR[kind])]
        expected += tokenizer.encode(text, add_special_tokens=False).ids
    assert len(stream.shards) > 1
    assert tokenizer.get_vocab_size() == 400
    assert stream.read(0, len(stream)).tolist() == expected


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "word"])
def test_tokenizer_training_repeats(books, kind):
    first, *others = (train_tokenizer(kind, 600, lambda: texts_of(books)) for _ in range(3))
    assert all(other.get_vocab() == first.get_vocab() for other in others)


def test_a_stream_reads_across_shards(rng):
    whole = np.arange(50)
    stream = TokenStream(np.split(whole, [7, 8, 30]))
    for start, stop in np.sort(rng.integers(51, size=(200, 2))):
        if stop > start:
            assert stream.read(start, stop - start).tolist() == whole[start:stop].tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2 is not JSON"),
        ("a.jsonl", '{"body": "a"}', r"no field named text; it has \['body'\]"),
        ("a.parquet", "text", "a.parquet cannot be read"),
        ("a.txt", "One book.", "has 1 usable documents"),
        ("a.pdf", "", "no files ending in"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Split(tmp_path / "store", books=tmp_path / "in")


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "word"])
def test_encoding_by_distinct_words_equals_encoding_whole_texts(kind, rng):
    from lmfmri.corpus.tokens import encode

    parts = [
        "the",
        "The",
        "didn’t",
        "'s",
        "ΟΔΟΣ",
        "é",
        "\u0301",
        "小王子",
        "3.5",
        "--",
        ",",
        "[MASK]",
        "😀",
    ]
    clean = [" ".join("".join(rng.choice(parts, 2)) for _ in range(n)) for n in (1, 30, 4000)]
    rough = ["".join(rng.choice([*parts, " ", " ", "\n", "\xa0"], 9)) for _ in range(300)]
    texts = [*clean, *rough, "", " ", " the", "the "]
    tokenizer = train_tokenizer(kind, 400, lambda: texts)
    tokenizer.encode_special_tokens = True
    expected = []
    for text in texts:
        expected += [tokenizer.token_to_id(SEPARATOR[kind])]
        expected += tokenizer.encode(text, add_special_tokens=False).ids
    assert np.concatenate(list(encode(tokenizer, kind, texts))).tolist() == expected
