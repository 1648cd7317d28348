"""Training beside the stock tools, at the paper's width and vocabulary, on a folder of books.

Neural families: the peer is the stock forward pass and loss (transformers' own; for the LSTM,
`nn.Linear` and `cross_entropy`). Both sides have the same weights, batches, precision and fused
optimiser, and take their steps in turn. Set THP_MEM_ALLOC_ENABLE=1 for both, as a sweep does.
GloVe: the peer is Stanford's program, on the same pairs.
"""

import argparse
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import report, seconds

from lmfmri.corpus.documents import list_files, read_documents
from lmfmri.corpus.tokenizer import END_OF_TEXT, train_tokenizer
from lmfmri.corpus.tokens import TokenStream, encode
from lmfmri.training.cooccurrence import count_pairs, map_blocks
from lmfmri.training.glove import X_MAX, GloveLearner
from lmfmri.training.neural import NeuralLearner
from lmfmri.training.settings import Training

VALIDATION_TOKENS = 4096


def tokenise(texts, settings):
    kind = settings.kind.tokenizer
    tokenizer = train_tokenizer(kind, settings.vocabulary, lambda: texts)
    ids = np.concatenate(list(encode(tokenizer, kind, texts)))
    spare = settings.vocabulary - tokenizer.get_vocab_size()  # a few books have fewer words
    tokenizer.add_tokens([f"<spare{n}>" for n in range(spare)])
    return tokenizer, ids


def stock_loss(recipe, ids, rows):
    network, family = recipe.network, recipe.settings.family
    if family == "bert":
        inputs, at, targets = recipe.mask(ids)
        return network(inputs, labels=torch.full_like(inputs, -100).scatter(1, at, targets)).loss
    if family == "gpt2":
        inputs = torch.hstack([torch.full_like(ids[:, :1], recipe.ids[END_OF_TEXT]), ids[:, :-1]])
        return network(inputs, labels=ids, shift_labels=ids, use_cache=False).loss
    logits = network.head(network(ids.T[:-1], recipe.carried[:, :, rows])[-1])
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids.T[1:].flatten())


class StockLearner(NeuralLearner):
    def __init__(self, *args):
        super().__init__(*args)
        self._loss = partial(stock_loss, self.recipe)

    @contextmanager
    def _precision(self):
        mixed = self._settings.precision == "bfloat16"
        with torch.autocast(self._device.type, torch.bfloat16, enabled=mixed):
            yield


def activation_bytes(learner, step, device):
    """The peak that a step allocates, less the gradients that any method must hold."""
    gradients = sum(4 * parameter.numel() for parameter in learner.recipe.parameters())
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        learner.advance(step)
        return torch.cuda.max_memory_allocated() - before - gradients
    with torch.profiler.profile(profile_memory=True) as profile:
        learner.advance(step)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(np.cumsum([event.nbytes() for event in events]).max()) - gradients


def neural(settings, tokenizer, ids, n_steps, device):
    """Return our tokens per second."""
    streams = TokenStream([ids[:-VALIDATION_TOKENS]]), TokenStream([ids[-VALIDATION_TOKENS:]])
    sides = [
        kind(settings, tokenizer, *streams, n_steps + 2, device)
        for kind in (NeuralLearner, StockLearner)
    ]
    times = [
        [seconds(lambda s=side, n=step: float(s.advance(n)))[0] for side in sides]
        for step in range(n_steps + 1)
    ]
    speeds = settings.batch_size * settings.context / np.median(times[1:], axis=0)
    memory = [activation_bytes(side, n_steps + 1, device) / 1e6 for side in sides]
    ours, peer = (round(side.validate(), 4) for side in sides)
    assert abs(ours - peer) < 0.02 * peer, f"held-out losses differ: {ours} and {peer}"
    name = f"{settings.family}, {settings.layers} layers, {settings.precision}"
    losses = {"our_held_out_loss": ours, "peer_held_out_loss": peer}
    report(name, *speeds, "tokens/s", higher_is_better=True, **losses)
    report(f"{name}, activation memory", *memory, "MB")
    return speeds[0]


def glove(settings, tokenizer, ids, binary, n_epochs, folder):
    """Fit both to the same pairs, and take GloVe's cost on those held out."""
    threads, rng = torch.get_num_threads(), np.random.default_rng(0)
    n_words, separator = int(ids.max()) + 1, tokenizer.token_to_id(END_OF_TEXT)
    count_pairs(folder / "pairs", TokenStream([ids]), n_words, settings.context, separator, threads)
    blocks = map_blocks(folder / "pairs")
    GloveLearner(settings, [""] * n_words, [[blocks[0][0]]], threads).advance(0)  # compiles
    learner = GloveLearner(settings, [""] * n_words, blocks, threads)
    ours = sum(seconds(learner.advance, epoch)[0] for epoch in range(n_epochs))
    pairs = np.concatenate([block for row in learner.pairs for block in row])

    records = rng.permutation(pairs).astype([("word", "i4"), ("context", "i4"), ("count", "f8")])
    records["word"] += 1
    records["context"] += 1
    records.tofile(folder / "pairs.bin")
    (folder / "words").write_text("".join(f"w{n} 1\n" for n in range(n_words)))
    options = {"input-file": "pairs.bin", "vocab-file": "words", "save-file": "out", "binary": 1}
    options |= {"vector-size": settings.width, "x-max": X_MAX, "threads": threads, "seed": 1}

    def stanford(epochs):
        words = " ".join(f"-{name} {value}" for name, value in options.items()).split()
        command = [binary.resolve(), *words, "-iter", str(epochs)]
        return seconds(subprocess.run, command, cwd=folder, check=True, capture_output=True)[0]

    peer = -stanford(0) + stanford(n_epochs)  # without its set-up and saving
    theirs = np.fromfile(folder / "out.bin").reshape(2, n_words, -1)
    costs = {"our_held_out_loss": round(learner.validate(), 5)}
    learner.weights, learner.biases = np.float32(theirs[..., :-1]), np.float32(theirs[..., -1])
    costs["peer_held_out_loss"] = round(learner.validate(), 5)
    assert costs["our_held_out_loss"] < 1.05 * costs["peer_held_out_loss"], costs
    updates = n_epochs * len(pairs)
    report("glove", updates / ours, updates / peer, "pairs/s", higher_is_better=True, **costs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", type=Path)
    parser.add_argument("--families", nargs="*", default=["bert", "gpt2", "lstm"])
    parser.add_argument("--precisions", nargs="+", default=["bfloat16", "float32"])
    parser.add_argument("--layers", type=int, nargs="+", default=[2])
    parser.add_argument("--sequences", type=int, default=8, help="in a transformer's batch")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--glove", type=Path, help="the path of Stanford's `glove` program")
    parser.add_argument("--glove-epochs", type=int, default=3)
    args = parser.parse_args()
    texts = [text for file in list_files(args.books) for text in read_documents(file)]

    for family in args.families:
        tokens = tokenise(texts, Training(family=family))
        size = {} if family == "lstm" else {"batch_size": args.sequences}
        for layers in args.layers:
            for precision in args.precisions:
                settings = Training(family=family, layers=layers, precision=precision, **size)
                neural(settings, *tokens, args.steps, args.device)
    if args.glove:
        settings = Training(family="glove")
        with tempfile.TemporaryDirectory() as folder:
            glove(settings, *tokenise(texts, settings), args.glove, args.glove_epochs, Path(folder))


if __name__ == "__main__":
    main()
