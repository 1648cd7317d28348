"""A sweep's smaller stages beside the usual way of doing each. The maps are SIMULATED."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import report, seconds

from lmfmri.actors.runtime import Runtime
from lmfmri.corpus.documents import list_files, read_documents
from lmfmri.corpus.splits import plan_corpus
from lmfmri.corpus.tokenizer import train_tokenizer
from lmfmri.corpus.tokens import TokenSet
from lmfmri.stats.group import Statistics, group_test
from lmfmri.store import Store
from lmfmri.sweep import Corpus
from lmfmri.sweep.stages import prepare_corpus, prepare_tokens

FLIPS, VOCABULARY = 5000, 50_001


def permutations():
    from nilearn.mass_univariate import permuted_ols

    maps = np.random.default_rng(0).standard_normal((51, 26164))
    settings = Statistics(correction="permutation", permutations=FLIPS)
    ours, test = seconds(group_test, maps, settings, two_sided=True)
    options = {"model_intercept": False, "n_perm": FLIPS, "n_jobs": -1, "random_state": 0}
    peer, found = seconds(permuted_ols, np.ones((51, 1)), maps, **options)
    np.testing.assert_allclose(test.t, found["t"][0], atol=1e-6)
    report(f"{FLIPS:,} sign flips", ours, peer, "s")


def corpus(folder, books):
    """The peer cleans and tokenises in memory, and looks for neither duplicates nor the story."""
    store = Store(folder / "store")
    plan = plan_corpus(store, Corpus(books=books, held_out=0.001), [])

    def ours(runtime):
        prepare_corpus(runtime, store, plan, [])
        prepare_tokens(runtime, store, [TokenSet(plan, "full", "bpe", VOCABULARY)])

    def plain():
        texts = [text for file in list_files(books) for text in read_documents(file)]
        train_tokenizer("bpe", VOCABULARY, lambda: texts).encode_batch_fast(texts)

    with Runtime() as runtime:
        runtime.start()
        took, _ = seconds(ours, runtime)
    report("corpus", took, seconds(plain)[0], "s", megabytes=round(plan.source_bytes[0] / 1e6))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", type=Path)
    books = parser.parse_args().books
    with tempfile.TemporaryDirectory() as folder:
        corpus(Path(folder), books)
    permutations()


if __name__ == "__main__":
    main()
