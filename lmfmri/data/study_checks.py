"""Signs that a study's files do not belong together as it says. Most can be overruled by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lmfmri.data.clock import Scans
from lmfmri.data.space import Space
from lmfmri.data.stimulus.story import Story, phrases, plain_words
from lmfmri.errors import InputError

# Runs are often trimmed by a few scans, or go on after the story. Beyond these margins a wrong
# file, TR or unit of time is the likelier cause.
_MAX_UNSCANNED_SECONDS = 30.0
_MAX_SILENT_SECONDS, _MAX_SILENT_SHARE = 60.0, 0.25
# Stories have refrains. More than this much of a fold, heard in others, is a passage played again.
_MAX_REPEATED_PHRASES, _MAX_REPEATED_SHARE = 20, 0.2
_KIN_SHARE = 0.1


def overrule(check: str) -> str:
    return f"If all is as meant, add `skip_checks: [{check}]` to the study."


def check_duration(name: str, story: Story, used: Scans, n_recorded: int) -> None:
    """Compare the words' end with that of the scans: those `used`, and all that were recorded."""
    last, recorded = story.timings.offsets.max(), replace(used, n=n_recorded)
    too_long = used.end - last > max(_MAX_SILENT_SECONDS, _MAX_SILENT_SHARE * used.n * used.tr)
    if too_long or last - recorded.end > _MAX_UNSCANNED_SECONDS:
        scans = used if too_long else recorded
        raise InputError(
            f"{name}: its {scans.n} scans of {scans.tr:g} s end at {scans.end:g} s, but its "
            f"words end at {last:g} s. Check the files, tr, first_scan_at, that times are in "
            f"seconds, and that a matrix has a row for each scan. {overrule('duration')}"
        )


def check_run_numbers(names: dict[str, list[str]], lengths: list[int]) -> None:
    """Refuse a run that is another story for two subjects, unless the stories' lengths differ.

    `names` has each subject's recordings in order, and `lengths` each story's scans.
    """
    first: dict[tuple[str, int], tuple[str, int]] = {}
    for subject, own in names.items():
        for story, name in enumerate(own):
            other, its_story = first.setdefault((name, lengths[story]), (subject, story))
            if its_story != story:
                raise InputError(
                    f"Subjects {other} and {subject} have different run numbers: "
                    f"{', '.join(names[other])} and {', '.join(own)}. In that order {name} would "
                    f"be story {its_story + 1} for one and story {story + 1} for the other, so a "
                    f"run may be missing. {overrule('run_numbers')}"
                )


def check_headings(spaces: dict[Path, Space]) -> None:
    """Columns are matched by place, so those that have names must have the same."""
    named = [(file, space.headings) for file, space in spaces.items() if space.headings]
    for file, headings in named[1:]:
        first, expected = named[0]
        own, usual = ([each.casefold() for each in names] for names in (headings, expected))
        if own != usual and sorted(own) == sorted(usual):
            raise InputError(
                f"{file} has the columns of {first} in another order. Sort them alike."
            )
        if own != usual:
            common = set(own) & set(usual)
            differing = [name for name in headings + expected if name.casefold() not in common]
            raise InputError(
                f"{file} and {first} differ in the columns {', '.join(differing[:10])}. All "
                "subjects need the same regions, under the same headings."
            )


def check_orientation(path: Path, matrix: np.ndarray) -> None:
    """Refuse a matrix whose rows behave like channels: each has its own level, or is z-scored."""
    if not np.isfinite(matrix).all():
        return
    matrix = matrix.astype(np.float64)
    rows, columns = matrix.mean(axis=1), matrix.mean(axis=0)
    noise = (matrix - rows[:, None] - columns + matrix.mean()).std()
    spread, step = np.median(abs(rows - np.median(rows))), np.median(abs(np.diff(rows)))
    own_levels = spread > 3 * max(noise, columns.std()) and step > spread  # and no slow drift

    def is_standard(axis: int) -> bool:
        means, sds = matrix.mean(axis=axis), matrix.std(axis=axis)
        return bool(abs(means).max() < 1e-3 and np.ptp(sds) < 1e-3 < sds.min())

    if own_levels or (is_standard(1) and not is_standard(0)):
        raise InputError(
            f"{path} seems to be transposed: its {len(rows)} rows look like channels. Save it as "
            f"scans x channels. {overrule('orientation')}"
        )


def check_runs_differ(path: Path, stories: Sequence[Story]) -> None:
    """Refuse two runs with mostly the same text."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(story.key, n), n) for n, story in enumerate(stories)]
    same = [pair for pair in pairs if pair[0] != pair[1]]
    if pair := same[0] if same else _find_repeat([story.tokens for story in stories], share=0.5):
        earlier, later = pair
        raise InputError(
            f"{path}: runs {earlier + 1} and {later + 1} have the same words, so each would be "
            "tested on a model trained on its own text. Keep one, or average their BOLD."
        )


def check_test_stories(path: Path, test: Sequence[str], names: Sequence[str]) -> None:
    if unknown := [name for name in test if name not in names]:
        raise InputError(
            f"{path}: the test story {unknown[0]} is not among the study's: {', '.join(names)}."
        )
    if test and set(names) <= set(test):
        raise InputError(f"{path}: every story is a test story, so none is left to train on.")


def find_kin(stories: Sequence[Story]) -> list[int]:
    """Give versions of one story the same number: that of the first of them.

    Versions share a tenth of their phrases, or are the same words in another order.
    """
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    kin, tellers, sizes = DisjointSet(range(len(stories))), dict[tuple[str, ...], list[int]](), []
    for index, story in enumerate(stories):
        words = plain_words(story.text)
        sizes.append(len(own := phrases(words)))
        shared = Counter(other for phrase in own for other in tellers.get(phrase, ()))
        least = {
            n: max(_MAX_REPEATED_PHRASES, _KIN_SHARE * min(sizes[n], len(own))) for n in shared
        }
        for other in [n for n in shared if shared[n] > least[n]]:
            kin.merge(index, other)
        for other in tellers.get(unordered := ("", *sorted(words)), []):
            kin.merge(index, other)
        for phrase in (*own, unordered):
            tellers.setdefault(phrase, []).append(index)
    return [min(kin.subset(index)) for index in range(len(stories))]


def check_folds_differ(places: list[str], tokens: list[list[str]]) -> None:
    """Refuse a passage that is heard in two folds. Both lists have one item for each fold."""
    if pair := _find_repeat(tokens, _MAX_REPEATED_SHARE):
        earlier, later = pair
        raise InputError(
            f"{places[later]}: a passage of {places[earlier].lower()} is repeated here, so it "
            "would be tested on a model trained on the same words. Leave it out with `scans:` or "
            f"by cutting the files. {overrule('repeats')}"
        )


def _find_repeat(texts: list[list[str]], share: float) -> tuple[int, int] | None:
    """Return an earlier and a later text that have more than that share of phrases in common."""
    first: dict[tuple[str, ...], int] = {}
    sizes = []
    for index, tokens in enumerate(texts):
        own = phrases(plain_words(" ".join(tokens)))
        sizes.append(len(own))
        sources = Counter(first[phrase] for phrase in own if phrase in first)
        if sources.total() > _MAX_REPEATED_PHRASES:
            ((earlier, count),) = sources.most_common(1)
            if max(sources.total() / len(own), count / sizes[earlier]) > share:
                return earlier, index
        first |= {phrase: index for phrase in own if phrase not in first}
    return None
