"""What a study is, whatever its shape."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from lmfmri.arrays import Indices
from lmfmri.data.clock import Clock, Scans, Sentences
from lmfmri.data.recording import Recording
from lmfmri.data.space import Space
from lmfmri.data.stimulus.features import Features, find_features, read_runs
from lmfmri.data.stimulus.story import SENTENCE_PAUSE_SECONDS, Story, make_story, untimed_story
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study_file import RunEntry, StudyFile, locate
from lmfmri.encoding.splits import Splits

MIN_FOLD_ROWS = 10
_MAX_NAMED = 10


@dataclass(frozen=True)
class Run:
    """One story, and the times at which the responses to it were measured.

    In a study of sentences, each sentence is one timed token of the story.
    """

    story: Story
    clock: Clock
    name: str = ""

    @property
    def tr(self) -> float | None:
        return self.clock.tr if isinstance(self.clock, Scans) else None

    @cached_property
    def passages(self) -> list[Story]:
        """The texts that a model reads, each by itself."""
        if isinstance(self.clock, Sentences):
            return [untimed_story(sentence) for sentence in self.story.tokens]
        return [self.story]


@dataclass(frozen=True)
class Participant:
    """A subject, before it is prepared. `channels` are the places in `space` that are analysed."""

    recordings: list[Recording]
    splits: Splits
    space: Space
    channels: Indices

    @property
    def files(self) -> list[Path]:
        responses = [file for each in self.recordings for file in each.files]
        return responses + [file for each in self.recordings for file in each.tables]

    def moved(self, place_of: Callable[[Path], Path]) -> Participant:
        return replace(self, recordings=[each.moved(place_of) for each in self.recordings])


@dataclass(frozen=True)
class Study:
    """Runs, and the subjects who responded to them.

    Attributes
    ----------
    entry : what its file says.
    regions : places in the subjects' common space, by name.
    regressors : the user's own nuisance regressors, by name and run.
    notes : what the user should be told.
    """

    path: Path
    entry: StudyFile
    runs: list[Run]
    participants: dict[str, Participant]
    notes: list[str]
    regions: dict[str, Indices] = field(default_factory=dict)
    regressors: dict[str, list[Features]] = field(default_factory=dict)

    @property
    def first(self) -> Participant:
        """The first subject, whose space and channels are everyone's unless each has its own."""
        return next(iter(self.participants.values()))

    @property
    def own_spaces(self) -> bool:
        return self.entry.space == "subject"

    @property
    def tr(self) -> float | None:
        """The first run's, in an fMRI study of stories."""
        return self.runs[0].tr

    @property
    def simulated(self) -> bool:
        return self.entry.simulated

    @property
    def confounds(self) -> tuple[str, ...]:
        return () if isinstance(self.entry.confounds, str) else self.entry.confounds


def read_story(path: Path, entry: StudyFile, run: RunEntry) -> Story:
    words = locate(path, run.words)
    timings = read_timings(words, tier=run.tier, section=run.section, pauses=entry.pauses)
    transcript = None if run.text is None else locate(path, run.text)
    return make_story(timings, transcript, lowercase=entry.lowercase, language=entry.language)


def read_regressors(path: Path, entry: StudyFile, runs: list[Run]) -> dict[str, list[Features]]:
    names, timings = [run.name for run in runs], [run.story.timings for run in runs]
    patterns = {
        name: path.parent / Path(own).expanduser() for name, own in entry.regressors.items()
    }
    return {
        name: list(read_runs(find_features(str(pattern), names), timings))
        for name, pattern in patterns.items()
    }


def describe_stories(stories: dict[str, Story]) -> list[str]:
    """Return notes on what had to be mended or guessed, under these titles."""
    notes = [f"{title}: {text}" for title, story in stories.items() for text in _describe(story)]
    if not all(story.punctuated for story in stories.values()):
        notes.append(
            f"The words have no punctuation, so a pause of {SENTENCE_PAUSE_SECONDS} s ends a "
            "sentence. Give a run its `text:` to use real sentences."
        )
    return notes


def listed(names: list[str]) -> str:
    """Return the first few names, and how many more there are."""
    more = f" and {len(names) - _MAX_NAMED:,} more" if names[_MAX_NAMED:] else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def _describe(story: Story) -> list[str]:
    notes = list(story.timings.notes)
    if unknown := len(story.timings.unknown):
        notes.append(
            f"{unknown} intervals are marked as unknown speech, and are left out. A transcript "
            "that has their words would name them."
        )
    if story.mismatches:
        examples = ", ".join(
            f"{timed[:30]!r} for {text[:30]!r}" for timed, text in story.mismatches[:3]
        )
        notes.append(
            f"The timed words differ from the transcript in {len(story.mismatches)} places "
            f"({examples}); models read the timed words."
        )
    return notes
