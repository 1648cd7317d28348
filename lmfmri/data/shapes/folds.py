"""Each subject's folds in a study of stories, such that no story lies on both sides of a split.

A subject with three stories or more has one in each fold, and one with fewer is cut into blocks.
Where stories are `pooled`, more than ten share five inner folds.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lmfmri.data import study_checks as checks
from lmfmri.data.clock import Scans, Sentences
from lmfmri.data.shapes.common import MIN_FOLD_ROWS, Run
from lmfmri.data.study_file import StudyFile
from lmfmri.encoding.splits import Fold, Holdout, Part, Splits
from lmfmri.errors import InputError

_MIN_FOLDS, _MAX_SINGLE_STORIES, _INNER_FOLDS = 3, 10, 5


@dataclass(frozen=True)
class _Cut:
    """A fold, which is block `block` of the `n_blocks` that the stories of one `kin` have."""

    parts: Fold
    kin: int
    block: int = 0
    n_blocks: int = 1


def plan_splits(
    entry: StudyFile, runs: list[Run], heard: dict[str, list[int]], kin: list[int], *, pooled: bool
) -> dict[str, Splits]:
    """Return each subject's folds.

    `heard` has the runs of each subject's recordings. Runs with one `kin` are the same story.
    """
    trained = sorted({kin[n] for n, run in enumerate(runs) if run.name not in entry.test})
    n_pools = _INNER_FOLDS if entry.test else _INNER_FOLDS + 1
    pools = {story: n % n_pools for n, story in enumerate(trained)} if pooled else {}
    distinct = dict.fromkeys(map(tuple, heard.values()))
    cuts = {own: _cut(entry, runs, own, kin, pools) for own in distinct}
    # Subjects' scores are matched at the coarsest level that any of them has.
    is_pooled = any(
        len({kin[own[p.recording]] for p in c.parts}) > 1 for own in cuts for c in cuts[own]
    )
    n_blocks = min(cut.n_blocks for each in cuts.values() for cut in each)
    stretches, labels = math.ceil(entry.blocks / max(1, len(entry.test))), dict[object, int]()
    splits = {}
    for own, each in cuts.items():
        folds, n_rows = [cut.parts for cut in each], tuple(runs[run].clock.n for run in own)
        _check(entry, runs, own, each)
        if tests := [n for n, run in enumerate(own) if runs[run].name in entry.test]:
            folds += [(Part(n, 0, n_rows[n]),) for n in tests]
            places = [(kin[own[n]], stretch) for n in tests for stretch in range(stretches)]
        else:
            places = [
                (pools[cut.kin] if is_pooled else cut.kin, cut.block * n_blocks // cut.n_blocks)
                for cut in each
            ]
        numbers = tuple(labels.setdefault(place, len(labels)) for place in places)
        holdout = Holdout(len(tests), stretches) if tests else None
        splits[own] = Splits(own, n_rows, tuple(folds), numbers, holdout)
    return {name: splits[tuple(own)] for name, own in heard.items()}


def needs_blocks(n_stories: int) -> bool:
    return n_stories < _MIN_FOLDS


def _cut(
    entry: StudyFile, runs: list[Run], own: tuple[int, ...], kin: list[int], pools: dict[int, int]
) -> list[_Cut]:
    """Return the folds of the recordings that are no test stories."""
    by_story: dict[int, list[int]] = defaultdict(list)
    for number, run in enumerate(own):
        if runs[run].name not in entry.test:
            by_story[kin[run]].append(number)
    if needs_blocks(len(by_story)):
        n_blocks, cuts = math.ceil(entry.blocks / len(by_story)), []
        for story, numbers in by_story.items():
            blocks = _blocks(entry, {number: runs[own[number]] for number in numbers}, n_blocks)
            cuts += [_Cut(parts, story, n, len(blocks)) for n, parts in enumerate(blocks)]
        return cuts
    is_long = len(by_story) > _MAX_SINGLE_STORIES and pools
    shares_folds = is_long and len({pools[story] for story in by_story}) >= _MIN_FOLDS
    by_fold: dict[int, list[int]] = defaultdict(list)
    for story, numbers in by_story.items():
        by_fold[pools[story] if shares_folds else story] += numbers
    return [
        _Cut(tuple(Part(n, 0, runs[own[n]].clock.n) for n in numbers), kin[own[numbers[0]]])
        for numbers in by_fold.values()
    ]


def _blocks(entry: StudyFile, recordings: dict[int, Run], n_blocks: int) -> list[Fold]:
    """Cut all recordings of one story at the same places in it."""
    first = next(iter(recordings.values())).clock
    assert not isinstance(first, Sentences)
    gap = entry.gap if isinstance(first, Scans) or "gap" in entry.model_fields_set else 0
    folds = []
    for block in first.blocks(n_blocks, gap):
        parts = []
        for number, run in recordings.items():
            start, stop = block
            if isinstance(first, Scans) and isinstance(run.clock, Scans):
                places = run.clock.place_of(first.start + first.tr * np.array(block))
                start, stop = places.round().clip(0, run.clock.n).astype(int).tolist()
            parts.append(Part(number, start, stop))
        folds.append((parts[0], *(part for part in parts[1:] if part.stop - part.start > 1)))
    return folds


def _check(entry: StudyFile, runs: list[Run], own: tuple[int, ...], cuts: list[_Cut]) -> None:
    places, heard = [], []
    for cut in cuts:
        number, start, stop = cut.parts[0]
        run = runs[own[number]]
        title = f"Story {run.name}" if entry.words else f"Run {number + 1}"
        places.append(f"{title}, {run.clock.unit}s {start} to {stop}")
        if stop - start < MIN_FOLD_ROWS:
            raise InputError(
                f"{places[-1]}: a fold needs {MIN_FOLD_ROWS} {run.clock.unit}s. A study with fewer "
                "than three runs is cut into blocks; lower `blocks:` or `gap:`."
            )
        timings = run.story.timings
        rows = np.cumsum(timings.is_word) - 1.0
        if isinstance(run.clock, Scans):
            rows = run.clock.place_of(timings.offsets)
        if not ((rows >= start) & (rows < stop - 1)).any():
            raise InputError(f"{places[-1]}: no word is heard in this fold. Check first_scan_at.")
        spans = run.story.spans[(rows >= start) & (rows < stop)]
        heard.append([run.story.text[a:b] for a, b in spans])
    # Where stories are found by name, whole ones that share a passage already share a fold.
    if "repeats" not in entry.skip_checks and (cuts[0].n_blocks > 1 or not entry.words):
        checks.check_folds_differ(places, heard)
