"""Finding who heard which story, in which file, and when in that the sound began."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from lmfmri.data.fmri.bids import Inheritance, entities, find_bids
from lmfmri.data.fmri.confounds import confounds_file
from lmfmri.data.patterns import chosen_subjects, fill, match_pattern
from lmfmri.data.shapes.common import listed
from lmfmri.data.study_file import StudyFile, locate
from lmfmri.data.text.tables import MISSING_NUMBER, read_table
from lmfmri.errors import InputError

_EVENT_COLUMNS = {name: [name] for name in ("onset", "trial_type", "stim_file")}


@dataclass(frozen=True)
class Heard:
    """One recording of a story. Its sound began `onset` seconds after the first scan did."""

    subject: str
    story: str
    run: str
    file: Path
    onset: float = 0.0
    table: Path | None = None


class _Sound(NamedTuple):
    """A sound file in a run's events: its name, when it began, and when its story did."""

    name: str
    onset: float
    story_onset: float


def find_heard(path: Path, entry: StudyFile) -> tuple[list[Heard], list[str]]:
    """Return the recordings whose story has a word file, and notes on all the others."""
    told = {
        fields["story"] for fields, _ in match_pattern(path, "words", entry.words or "", "story")
    }
    if entry.bids is None:
        matches = match_pattern(path, "bold", entry.bold or "", "subject story", "run")
        found = [Heard(f["subject"], f["story"], f.get("run", ""), file) for f, file in matches]
        notes = list[str]()
    else:
        found, notes = _from_bids(path, entry, told)
    subjects = chosen_subjects(path, entry, {each.subject for each in found})
    found = [each for each in found if each.subject in subjects]
    if unknown := sorted(set(entry.stories or ()) - {each.story for each in found}):
        raise InputError(f"{path}: `stories` names {listed(unknown)}, which nobody has heard.")
    if entry.stories:
        found = [each for each in found if each.story in (*entry.stories, *entry.test)]
    usable = [each for each in found if each.story in told]
    untold = sorted({each.story for each in found} - told)
    if not usable:
        raise InputError(f"{path}: none of the stories {listed(untold)} has a file {entry.words}.")
    if untold:
        notes.append(
            f"Left out {len(found) - len(usable):,} recordings of {len(untold):,} stories that "
            f"have no word file: {listed(untold)}."
        )
    if not entry.stories and (unheard := sorted(told - {each.story for each in found})):
        notes.append(f"{len(unheard):,} word files have no recording: {listed(unheard)}.")
    listeners = {each.subject for each in usable}
    if without := [name for name in subjects if name not in listeners]:
        notes.append(f"Left out {len(without):,} subjects with no story: {listed(without)}.")
    usable.sort(key=lambda each: subjects.index(each.subject))
    return [replace(each, table=_table(path, entry, each)) for each in usable], notes


def _table(path: Path, entry: StudyFile, heard: Heard) -> Path | None:
    if isinstance(entry.confounds, str):
        fields = {"subject": heard.subject, "story": heard.story, "run": heard.run}
        return locate(path, fill(entry.confounds, fields))
    return confounds_file(heard.file) if entry.confounds or entry.censor else None


def _from_bids(path: Path, entry: StudyFile, told: set[str]) -> tuple[list[Heard], list[str]]:
    """A story is its task, unless its sound file has a word file of its own."""
    folder, inheritance = path.parent / Path(entry.bids or "").expanduser(), Inheritance()
    by_subject, notes = find_bids(folder, entry.entities, any_task=True)
    files = {file: subject for subject, own in by_subject.items() for file in own.values()}
    sounds = {file: _sounds(inheritance, file) for file in files}
    leads = defaultdict(list)  # by sound file: how long it plays before its story
    for sound in (sound for own in sounds.values() for sound in own):
        leads[sound.name].append(round(sound.story_onset - sound.onset, 3))
    found, mixed, versions = [], [], defaultdict(set)
    for file, subject in files.items():
        parts = entities(file)
        heard = Heard(subject, parts.get("task", ""), parts.get("run", ""), file)
        if len(sounds[file]) > 1:
            mixed.append(heard.story)
            continue
        for name, _, story_onset in sounds[file]:
            onset = story_onset - statistics.mode(leads[name])
            heard = replace(heard, story=name if name in told else heard.story, onset=onset)
            versions[heard.story].add(name)
        found.append(heard)
    for story, names in versions.items():
        if len(names) > 1 and story in told and story in (entry.stories or told):
            raise InputError(
                f"{path}: the task {story} has the sounds {listed(sorted(names))}, but one word "
                "file. Give each its own, under that name."
            )
    if mixed:
        tasks = listed(sorted(set(mixed)))
        notes.append(f"Left out {len(mixed):,} runs of {tasks} that play several sound files.")
    return found, notes


def _sounds(inheritance: Inheritance, bold: Path) -> list[_Sound]:
    if not (files := inheritance.files(bold, "events.tsv")):
        return []
    table = read_table(files[-1], _EVENT_COLUMNS, ["onset"])
    kinds, rows = table.columns.get("trial_type"), defaultdict(list)
    for row, name in enumerate(table.columns.get("stim_file", [])):
        if name.casefold() not in MISSING_NUMBER:
            rows[Path(name).stem.removesuffix("_audio")].append(row)
    sounds = []
    for name, own in rows.items():
        told = [row for row in own if kinds and kinds[row].casefold() == "story"] or own
        onset, story_onset = (table.take(each).numbers("onset").min() for each in (own, told))
        sounds.append(_Sound(name, float(onset), float(story_onset)))
    return sounds
