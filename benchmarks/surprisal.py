"""Word surprisal beside minicons (`pip install minicons`), at whichever batch size suits it best.

Both models are loaded and warm. Both sides use the start token and the word-boundary correction.
"""

import argparse
from pathlib import Path

import numpy as np
from harness import report, seconds

from lmfmri.data.sentences import read_sentences
from lmfmri.models.sources import load_model
from lmfmri.models.surprisal import word_surprisal


def compare(sentences, name, device, batches, repeats=2):
    from minicons.scorer import IncrementalLMScorer

    model, peer = load_model(name, device), IncrementalLMScorer(name, device)
    ordered = sorted(sentences, key=len)  # which saves the peer padding

    def peer_totals(size, corrected=True):
        options = {"bos_token": True, "bow_correction": corrected, "surprisal": True}
        parts = (ordered[start : start + size] for start in range(0, len(ordered), size))
        return [
            sum(s for _, s in scores)
            for part in parts
            for scores in peer.token_score(part, **options)
        ]

    ours, theirs = [], {size: [] for size in batches}
    for _ in range(repeats):
        ours.append(seconds(word_surprisal, model, sentences)[0])
        for size, times in theirs.items():
            times.append(seconds(peer_totals, size)[0])
    best = min(theirs, key=lambda size: min(theirs[size]))
    starts = np.cumsum([0, *(len(sentence.split()) for sentence in ordered[:-1])])
    totals = np.add.reduceat(word_surprisal(model, ordered, corrected=False), starts)
    error = float(np.abs(totals - peer_totals(best, corrected=False)).max())
    assert error < 0.01, f"a sentence is off by {error}"
    report(
        f"surprisal on {device}", min(ours), min(theirs[best]), "s", peer_batch=best, error=error
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[8, 16, 32, 64, 205])
    args = parser.parse_args()
    compare(read_sentences(args.sentences), args.model, args.device, args.peer_batches)


if __name__ == "__main__":
    main()
