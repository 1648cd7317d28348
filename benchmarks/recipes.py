"""The fast recipe beside the paper's and Hugging Face's Trainer, on a folder of books.

Each side has the settings of `--laptop` and one thread, and is timed by the CPU's clock, without
validation. Trainer gets the same network, batches and schedule as the paper's recipe, fused AdamW,
and the best of three learning rates. A ratio counts only if the fast recipe ends at least as low.
It needs `accelerate`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from harness import report

from lmfmri.corpus.parts import prepare_part
from lmfmri.corpus.settings import Corpus
from lmfmri.corpus.splits import plan_corpus, split_corpus
from lmfmri.corpus.tokens import prepare_shard, prepare_tokenizer
from lmfmri.store import Store
from lmfmri.training.job import Job
from lmfmri.training.settings import Training

TRAINER_RATES = {"gpt2": [5e-4, 1.5e-3, 4e-3], "bert": [3e-4, 1e-3, 2e-3]}


def make_learner(store, corpus, family, recipe, size):
    usual = Training(family=family, recipe=recipe)
    small = {**usual.kind.at_laptop_size(usual), **size}
    job = Job(Training(family=family, recipe=recipe, precision="float32", **small), corpus)
    if not store.has(job.tokens.tokenizer_key):
        prepare_tokenizer(store, job.tokens)
        for key, rows in job.tokens.shards(store).items():
            prepare_shard(store, job.tokens, key, rows)
    return job, job.settings.kind.learner(job.settings, job.tokens, store, "cpu", 1)


def ours(store, job, learner):
    """Return the last validation loss, and the seconds."""
    start = time.process_time()
    for step in range(job.n_steps(store)):
        learner.advance(step)
    seconds = time.process_time() - start
    return learner.validate(), seconds


def trainer(store, job, learner, rate):
    import transformers

    settings, recipe, stream = job.settings, learner.recipe, job.tokens.stream(store)
    length = settings.tokens_per_sequence
    rows = torch.from_numpy(stream.read(0, len(stream) // length * length)).view(-1, length)

    def collate(some):
        ids = torch.stack(some)
        if settings.family == "gpt2":
            return {"input_ids": recipe.shifted(ids), "labels": ids, "shift_labels": ids}
        inputs, at, targets = recipe.mask(ids)
        return {
            "input_ids": inputs,
            "labels": torch.full_like(inputs, -100).scatter(1, at, targets),
        }

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=job.n_steps(store),
            per_device_train_batch_size=settings.batch_size,
            learning_rate=rate,
            warmup_steps=round(settings.warmup * job.n_steps(store)),
            weight_decay=0.01,
            optim="adamw_torch_fused",
            use_cpu=True,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            remove_unused_columns=False,
        )
        run = transformers.Trainer(recipe.network, arguments, collate, list(rows))
        run.remove_callback(transformers.PrinterCallback)
        start = time.process_time()
        run.train()
        seconds = time.process_time() - start
    return learner.validate(), seconds


def compare(name, fast, other, **more):
    losses = {"our_loss": round(fast[0], 3), "peer_loss": round(other[0], 3)}
    report(name, fast[1], other[1], "s", **losses, **more)
    return fast[0] <= other[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", type=Path)
    parser.add_argument("--families", nargs="+", default=["gpt2", "bert", "lstm"])
    parser.add_argument("--sizes", nargs="+", default=["1x64", "3x128"], help="layers x width")
    parser.add_argument("--scale", type=float, default=0.0005)
    args = parser.parse_args()
    torch.set_num_threads(1)
    reached = []
    with tempfile.TemporaryDirectory() as folder:
        store, text = Store(folder), Corpus(books=args.books, scale=args.scale)
        corpus = plan_corpus(store, text.model_copy(update={"evaluation_bytes": 100_000}), [])
        for part in corpus.parts:
            prepare_part(store, part, [])
        split_corpus(store, corpus)
        for label in args.sizes:
            size = dict(zip(("layers", "width"), map(int, label.split("x")), strict=True))
            for family in args.families:
                fast, paper = (
                    ours(store, *make_learner(store, corpus, family, recipe, size))
                    for recipe in ("fast", "paper")
                )
                reached.append(compare(f"{family} {label}, paper's recipe", fast, paper))
                tried = {
                    rate: trainer(store, *make_learner(store, corpus, family, "paper", size), rate)
                    for rate in TRAINER_RATES.get(family, [])
                }
                if tried:
                    by_rate = {rate: round(loss, 3) for rate, (loss, _) in tried.items()}
                    name = f"{family} {label}, Trainer"
                    reached.append(compare(name, fast, min(tried.values()), by_rate=by_rate))
    assert all(reached), "the fast recipe ended higher"


if __name__ == "__main__":
    main()
