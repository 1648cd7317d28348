"""Cohorts: subjects with the same runs and folds, who share every design and its factorisation."""

from dataclasses import dataclass

from lmfmri.data.subject import Subject
from lmfmri.encoding.splits import Splits


@dataclass(frozen=True)
class Cohort:
    """Subjects whose stored rows correspond. One with censored rows is still fitted by itself."""

    splits: Splits
    subjects: list[Subject]


def find_cohorts(subjects: list[Subject]) -> list[Cohort]:
    cohorts: dict[Splits, list[Subject]] = {}
    for subject in subjects:
        cohorts.setdefault(subject.splits.uncensored(), []).append(subject)
    return [Cohort(*each) for each in cohorts.items()]
