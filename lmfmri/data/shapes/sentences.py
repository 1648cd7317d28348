"""A study with one response to each sentence."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lmfmri.arrays import AnyArray, Array, Indices
from lmfmri.data.clock import Sentences
from lmfmri.data.fmri.bold import inspect_bold, read_bold
from lmfmri.data.fmri.images import companions
from lmfmri.data.patterns import chosen_subjects, match_pattern
from lmfmri.data.recording import Recording, Responses
from lmfmri.data.shapes.common import MIN_FOLD_ROWS, Participant, Run, Study, read_regressors
from lmfmri.data.shapes.grids import find_grids, read_regions
from lmfmri.data.space import Space
from lmfmri.data.stimulus.story import plain_words, story_of_sentences
from lmfmri.data.study_file import StudyFile, locate
from lmfmri.data.text.tables import MISSING_NUMBER, Table, read_table
from lmfmri.encoding.splits import Fold, Part, Splits
from lmfmri.errors import InputError

MAX_SENTENCES = 10_000
_ROLES = {"sentence": ["sentence"], "subject": ["subject", "participant"], "group": ["group"]}
_ONLY_SUBJECT = "1"


@dataclass(frozen=True)
class SentenceRecording(Recording):
    """Rows that are the responses to these `items`. They are the `values`, or else in the file.

    Several responses to one sentence are averaged, and a sentence with none is missing.
    """

    items: Indices
    values: Array | None = None

    @property
    def files(self) -> list[Path]:
        return companions(self.file)

    def key_fields(self) -> Any:
        content = b"" if self.values is None else self.values.tobytes()
        return hashlib.sha256(self.items.tobytes() + content).hexdigest()

    def read(self, space: Space, channels: Indices, n_rows: int) -> Responses:
        rows = (
            read_bold(self.file, channels, space)
            if self.values is None
            else self.values[:, channels]
        )
        total, count = np.zeros((2, n_rows, len(channels)), dtype=np.result_type(rows, np.float32))
        np.add.at(total, self.items, np.where(np.isfinite(rows), rows, 0))
        np.add.at(count, self.items, np.isfinite(rows))
        return Responses(total / np.where(count > 0, count, np.nan))


def load_sentences(path: Path, entry: StudyFile) -> Study:
    file, pattern = locate(path, entry.sentences or ""), entry.responses
    columns = () if "{subject}" in pattern else [pattern] if isinstance(pattern, str) else pattern
    names = _ROLES | {f"response {name}": [name] for name in columns}
    table = read_table(file, names, ["sentence", *(f"response {name}" for name in columns)])
    _check_cells(table)
    texts = [" ".join(unicodedata.normalize("NFC", s).split()) for s in table.columns["sentence"]]
    if not texts:
        raise InputError(f"{file} holds no sentences.")
    rows = list(zip(table.columns.get("group", texts), texts, strict=True))
    items = {row: number for number, row in enumerate(dict.fromkeys(rows))}
    if len(items) > MAX_SENTENCES:
        raise InputError(
            f"{file} has {len(items):,} sentences, and the limit is {MAX_SENTENCES:,}."
        )
    item_of = np.array([items[row] for row in rows], dtype=np.int64)
    by_subject = defaultdict(list)
    for row, subject in enumerate(table.columns.get("subject", [_ONLY_SUBJECT] * len(rows))):
        by_subject[subject].append(row)

    if columns:
        values = np.column_stack([table.numbers(f"response {n}", missing=True) for n in columns])
        space = Space("matrix", (len(columns),), layout="\n".join(columns))
        found = {
            name: (
                SentenceRecording(file, item_of[by_subject[name]], values[by_subject[name]]),
                space,
            )
            for name in chosen_subjects(path, entry, by_subject)
        }
    else:
        found = _from_files(path, entry, table, {n: item_of[own] for n, own in by_subject.items()})
    grids = find_grids(path, entry, {n: {own.file: space} for n, (own, space) in found.items()})
    folds = _cut(entry, file, list(items))
    participants = {
        name: Participant([own], _splits(name, folds, own.items, len(items)), *grids[name])
        for name, (own, _) in found.items()
    }
    places, seen = [], Counter[str]()
    for group, _ in items:
        places.append(seen[group])
        seen[group] += 1
    story = story_of_sentences([text for _, text in items], lowercase=entry.lowercase)
    runs, notes = [Run(story, Sentences(tuple(places)))], []
    if n_repeats := sum(len(own.items) - len(set(own.items)) for own, _ in found.values()):
        notes.append(f"{n_repeats:,} responses repeat a subject's sentence, and are averaged.")
    regions = read_regions(path, entry, next(iter(grids.values()))[0])
    return Study(
        path, entry, runs, participants, notes, regions, read_regressors(path, entry, runs)
    )


def _check_cells(table: Table) -> None:
    for role in _ROLES.keys() & table.columns.keys():
        for row, cell in enumerate(table.columns[role]):
            is_empty = not any(map(str.isalnum, cell)) or cell.casefold() in MISSING_NUMBER
            if is_empty or cell.startswith("#") and cell.endswith(("?", "!")):  # noqa: RUF021
                raise InputError(f"{table.place(row)}: the {role} is {cell!r}.")


def _from_files(
    path: Path, entry: StudyFile, table: Table, items: dict[str, Indices]
) -> dict[str, tuple[SentenceRecording, Space]]:
    """Each file has a row for each of the table's, or for each of that subject's in it."""
    matches = match_pattern(path, "responses", str(entry.responses), "subject")
    files, found = {fields["subject"]: file for fields, file in matches}, {}
    for name in chosen_subjects(path, entry, files):
        own = items.get(name if "subject" in table.columns else _ONLY_SUBJECT, np.arange(0))
        n_rows, space = inspect_bold(files[name])
        if n_rows != len(own):
            raise InputError(
                f"{files[name]} has {n_rows:,} rows, but {table.path} has {len(own):,} sentences "
                f"for subject {name}. Save it as sentences x voxels, in the table's order."
            )
        found[name] = SentenceRecording(files[name], own), space
    return found


def _cut(entry: StudyFile, file: Path, items: list[tuple[str, str]]) -> list[Fold]:
    """Cut (group, sentence) items into folds, in their order. Each part is of one group.

    Groups that share a sentence stay together, whatever its case and punctuation.
    """
    groups = np.unique([group for group, _ in items], return_inverse=True)[1]
    texts = np.unique([" ".join(plain_words(text)) for _, text in items], return_inverse=True)[1]
    links = sparse.csr_array((np.ones(len(items)), (groups, texts)))
    kin = connected_components(links @ links.T)[1][groups]
    members: dict[int, list[int]] = defaultdict(list)
    for item, own in enumerate(kin.tolist()):
        members[own].append(item)
    folds: dict[int, list[Part]] = defaultdict(list)
    n_before = 0
    for own in members.values():
        folds[int((n_before + len(own) / 2) * entry.blocks / len(items))] += _parts(own, groups)
        n_before += len(own)
    sizes = [sum(part.stop - part.start for part in fold) for fold in folds.values()]
    if len(sizes) < 3 or min(sizes) < MIN_FOLD_ROWS:
        raise InputError(
            f"{file}: its {len(items):,} sentences in {len(members):,} groups give folds of "
            f"{', '.join(map(str, sizes))}. It takes three folds of {MIN_FOLD_ROWS}; try another "
            "number of `blocks:`."
        )
    return list(map(tuple, folds.values()))


def _parts(items: list[int], groups: AnyArray) -> list[Part]:
    breaks = np.flatnonzero((np.diff(items) != 1) | (np.diff(groups[items]) != 0)) + 1
    return [Part(0, int(own[0]), int(own[-1]) + 1) for own in np.split(np.array(items), breaks)]


def _splits(subject: str, folds: list[Fold], items: Indices, n_items: int) -> Splits:
    """Give a subject the folds of which it has enough sentences."""
    has = np.isin(np.arange(n_items), items)
    counts = [sum(has[part.start : part.stop].sum() for part in fold) for fold in folds]
    if len(own := [n for n, count in enumerate(counts) if count >= MIN_FOLD_ROWS]) < 3:
        raise InputError(
            f"Subject {subject} has {MIN_FOLD_ROWS} sentences in only {len(own)} folds, and needs "
            "three. Raise `blocks:`, or choose others with `subjects:`."
        )
    return Splits((0,), (n_items,), tuple(folds[n] for n in own), tuple(own), in_time=False)
