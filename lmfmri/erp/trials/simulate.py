"""Simulated ERP trials on sentences of the simulated language, which follow its true surprisal."""

import csv
from itertools import islice
from pathlib import Path

import numpy as np

from lmfmri.data.simulate import Language

SLOPES = {"N400": -0.8, "P600": 0.3}  # microvolts per standard deviation of surprisal
_NOISE, _ITEM_SD = 4.0, 0.5


def simulate_trials(path: Path, n_participants: int = 12, n_sentences: int = 60) -> Path:
    rng, language, items = np.random.default_rng(5), Language(6), []
    for _, tokens in islice(language.sentences(), n_sentences):
        text = " ".join(tokens).replace(" ,", ",").replace(" .", ".").capitalize()
        spoken = [n for n, token in enumerate(tokens) if token.isalpha()]
        nats = np.add.reduceat(language.surprisal(tokens), spoken)
        for position, (word, at) in enumerate(zip(text.split(), spoken, strict=True), 1):
            kind = "content" if language.is_content(tokens[at]) else "function"
            items.append((text, position, word, kind, round(nats[position - 1], 4)))
    surprisal = np.array([item[-1] for item in items])
    surprisal = (surprisal - surprisal.mean()) / surprisal.std()

    shape = (n_participants, len(items), len(SLOPES))
    slopes = np.array(list(SLOPES.values())) + rng.normal(0, 0.15, (n_participants, 1, 1))
    amplitudes = slopes * surprisal[:, None] + rng.normal(0, 0.5, (n_participants, 1, 1))
    amplitudes += rng.normal(0, _ITEM_SD, shape[1:]) + rng.normal(0, _NOISE, shape)
    headings = ["participant", "sentence", "position", "word", "word_class", "true_surprisal"]
    with path.open("w", newline="", encoding="utf-8") as handle:
        writer = csv.writer(handle)
        writer.writerow([*headings, *SLOPES, "simulated"])
        for participant, values in enumerate(amplitudes.round(3), 1):
            writer.writerows(
                [participant, *item, *row, True] for item, row in zip(items, values, strict=True)
            )
    return path
