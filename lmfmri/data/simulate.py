"""A simulated corpus, story and fMRI study, with a known signal in known regions.

The language has a small grammar and invented words, each belonging to one hidden topic that lasts
a few sentences. Auditory regions follow the rate of words, and language regions the hidden topic.
The signal comes from the generator alone, so a model can match it only by learning the language.
"""

import csv
import math
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import yaml
from nibabel.affines import apply_affine

from lmfmri.arrays import AnyArray, Mask

# MNI centres in mm.
AUDITORY = [(-56, -20, 8), (56, -20, 8)]
LANGUAGE = [(-56, -44, 0), (-48, 24, 12), (-48, -64, 28), (-52, 4, -20)]
REGION_RADIUS_MM = 16

_TR = 2.0
_N_TOPICS, _WORDS_PER_CLASS = 8, 20
_TOPIC_CHANGE = 0.4  # per sentence
_SENTENCES = [
    "the A N V the N .",
    "a N V with the A N .",
    "the N and the N V .",
    "when the N V , a A N V .",
    "some N V in the N of the A N .",
    "it V that the N was A .",
]


class Language:
    """Draws sentences with their hidden topics. Its vocabulary is always the same."""

    def __init__(self, seed: int | list[int]) -> None:
        self._rng = np.random.default_rng(seed)
        syllables = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
        stems = np.random.default_rng(0).permutation(
            [a + b for a, b in product(syllables, repeat=2)]
        )
        grouped = stems[: 3 * _N_TOPICS * _WORDS_PER_CLASS].reshape(3, _N_TOPICS, -1)
        endings = {"N": "n", "V": "d", "A": "l"}
        self._words = {
            kind: np.char.add(group, ending).tolist()
            for (kind, ending), group in zip(endings.items(), grouped, strict=True)
        }
        self._slots = {word: kind for kind, group in self._words.items() for word in chain(*group)}

    def sentences(self) -> Iterator[tuple[int, list[str]]]:
        rng = self._rng
        topic = int(rng.integers(_N_TOPICS))
        while True:
            if rng.random() < _TOPIC_CHANGE:
                topic = int(rng.integers(_N_TOPICS))
            slots = _SENTENCES[rng.integers(len(_SENTENCES))].split()
            picks = rng.integers(_WORDS_PER_CLASS, size=len(slots))
            pairs = zip(slots, picks, strict=True)
            yield topic, [self._words[s][topic][n] if s in self._words else s for s, n in pairs]

    def is_content(self, token: str) -> bool:
        return token in self._slots

    def surprisal(self, tokens: list[str]) -> list[float]:
        """Return each token's true surprisal in a sentence that is read by itself."""
        patterns, nats, n_topics = [pattern.split() for pattern in _SENTENCES], [], _N_TOPICS
        for position, token in enumerate(tokens):
            fitting = [p for p in patterns if p[position] == self._slots.get(token, token)]
            choices = len(patterns) / len(fitting)
            if self.is_content(token):
                choices, n_topics = choices * n_topics * _WORDS_PER_CLASS, 1
            patterns = fitting
            nats.append(math.log(choices))
        return nats


def simulate_corpus(folder: Path, n_documents: int = 40, n_sentences: int = 1000) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(n_documents):
        drawn = zip(range(n_sentences), Language([1, number]).sentences(), strict=False)
        text = _write_out([tokens for _, (_, tokens) in drawn])
        (folder / f"simulated-{number:03}.txt").write_text(text, encoding="utf-8")
    return folder


def simulate_study(
    folder: Path, n_subjects: int = 8, n_runs: int = 4, n_scans: int = 150, voxel_mm: int = 8
) -> Path:
    """Write NIfTI runs in MNI space, word tables, transcripts and `study.yaml`; return the last."""
    from nilearn.datasets import load_mni152_gm_mask

    (folder / "func").mkdir(parents=True, exist_ok=True)
    mask = load_mni152_gm_mask(resolution=voxel_mm)
    inside = np.asanyarray(mask.dataobj) > 0
    planted = {"auditory": region(mask, AUDITORY), "language": region(mask, LANGUAGE)}
    auditory, language = (volume[inside] for volume in planted.values())
    for name, volume in planted.items():
        _save(volume.astype(np.uint8), mask.affine, folder / f"{name}.nii.gz")
    _save(inside.astype(np.uint8), mask.affine, folder / "mask.nii.gz")

    rng = np.random.default_rng(2)
    shared = rng.standard_normal((_N_TOPICS, len(language)))
    signals = [simulate_run(folder, run, n_scans) for run in range(1, n_runs + 1)]
    for subject in range(1, n_subjects + 1):
        tuning = (shared + 0.5 * rng.standard_normal(shared.shape)) * language / np.sqrt(_N_TOPICS)
        for run, (rate, topics) in enumerate(signals, 1):
            noise = rng.standard_normal((n_scans + 1, len(language)))
            drift = np.outer(np.linspace(-1, 1, n_scans), rng.standard_normal(len(language)))
            series = (
                noise[1:] + 0.3 * noise[:-1] + drift + np.outer(rate, auditory) + topics @ tuning
            )
            volume = np.zeros((*inside.shape, n_scans), dtype=np.int16)
            volume[inside] = np.rint(1000 + 10 * series.T)
            _save(volume, mask.affine, folder / f"func/sub-{subject:02}_run-{run}_bold.nii.gz")

    study = {
        "simulated": True,
        "tr": _TR,
        "bold": "func/sub-{subject}_run-{run}_bold.nii.gz",
        "mask": "mask.nii.gz",
        "regions": {f"planted {name}": f"{name}.nii.gz" for name in planted},
        "runs": [{"words": f"run{n}.csv", "text": f"run{n}.txt"} for n in range(1, n_runs + 1)],
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return folder / "study.yaml"


def region(image: Any, centres: list[tuple[int, int, int]]) -> Mask:
    """Return the volume that is true within `REGION_RADIUS_MM` of any centre."""
    positions = apply_affine(image.affine, np.moveaxis(np.indices(image.shape[:3]), 0, -1))
    distances = np.linalg.norm(positions[..., None, :] - np.array(centres), axis=-1)
    return np.asarray(distances.min(axis=-1) <= REGION_RADIUS_MM)


def simulate_run(folder: Path, run: int, n_scans: int) -> tuple[AnyArray, AnyArray]:
    """Write a run's words, and return its z-scored responses to word rate and to each topic."""
    from nilearn.glm.first_level import compute_regressor

    rng = np.random.default_rng([3, run])
    rows, topics, told, clock = [], [], [], 1.0
    for topic, tokens in Language([4, run]).sentences():
        if clock > _TR * n_scans - 10:
            break
        for word in filter(str.isalpha, tokens):
            end = clock + rng.uniform(0.05, 0.1) * (len(word) + 1)
            rows.append((word, round(clock, 3), round(end, 3)))
            topics.append(topic)
            clock = end
        told.append(tokens)
        clock += 0.3 + rng.exponential(0.8)
    with (folder / f"run{run}.csv").open("w", newline="") as handle:
        csv.writer(handle).writerows([("word", "onset", "offset"), *rows])
    (folder / f"run{run}.txt").write_text(_write_out(told), encoding="utf-8")

    offsets, scans = np.array([row[2] for row in rows]), _TR * np.arange(n_scans)
    amplitudes = [np.ones(len(rows)), *(np.eye(_N_TOPICS)[topics] - 1 / _N_TOPICS).T]
    columns = [
        compute_regressor((offsets, 0.5 + 0 * offsets, a), "spm", scans)[0] for a in amplitudes
    ]
    responses = np.hstack(columns)
    responses -= responses.mean(axis=0)
    return responses[:, 0] / responses[:, 0].std(), responses[:, 1:] / responses[:, 1:].std()


def _write_out(sentences: list[list[str]]) -> str:
    lines = (" ".join(tokens).replace(" ,", ",").replace(" .", ".") for tokens in sentences)
    return "".join(f"{line.capitalize()}\n" for line in lines)


def _save(values: AnyArray, affine: AnyArray, path: Path) -> None:
    image = nibabel.Nifti1Image(values, affine)
    image.header["descrip"] = "SIMULATED by lmfmri"
    image.to_filename(path)
