"""Loading a study: its files found, read and checked against each other."""

from collections.abc import Callable
from pathlib import Path

from lmfmri.data.shapes.common import Run, Study
from lmfmri.data.shapes.runs import load_runs
from lmfmri.data.shapes.sentences import load_sentences
from lmfmri.data.shapes.stories import load_stories
from lmfmri.data.shapes.words import load_words
from lmfmri.data.study_file import StudyFile, read_study_file

__all__ = ["Run", "Study", "load_study"]

SHAPES: dict[str, Callable[[Path, StudyFile], Study]] = {
    "runs": load_runs,
    "stories": load_stories,
    "sentences": load_sentences,
    "words": load_words,
}


def load_study(path: Path) -> Study:
    """Read `study.yaml`, or a folder's, and check all that can be checked without long work."""
    path = path / "study.yaml" if path.is_dir() else path
    entry = read_study_file(path)
    return SHAPES[entry.shape](path, entry)
