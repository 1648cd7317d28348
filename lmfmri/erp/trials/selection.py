"""The ERP trials to analyse, with a count of every row that was left out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas

from lmfmri.arrays import AnyArray, Indices, Mask
from lmfmri.data.sentences import check_segmented
from lmfmri.data.stimulus.story import plain_words
from lmfmri.erp.trials.checks import check_one_row_per_trial, copied_rows
from lmfmri.erp.trials.file import USUAL_COVARIATES, TrialFile
from lmfmri.erp.trials.frank import read_frank
from lmfmri.erp.trials.table import RawTrials, read_trial_table
from lmfmri.erp.trials.word_classes import word_classes
from lmfmri.errors import InputError

LABELS = ("participant", "item", "component", "word_class")
MIN_ITEMS = 4


@dataclass(frozen=True)
class Trials:
    """All three frames have one row per amplitude.

    Attributes
    ----------
    rows : `amplitude` and the categorical `LABELS`; with sentences, also `token`, the place of the
        row's word among all words of `sentences`.
    excluded : how many rows were left out, under the first cause that applied.
    """

    rows: pandas.DataFrame
    predictors: pandas.DataFrame
    covariates: pandas.DataFrame
    sentences: list[str]
    excluded: dict[str, int]
    tagged: bool = False
    simulated: bool = False

    def levels(self, label: str) -> list[str]:
        return list(self.rows[label].cat.categories)

    def codes(self, label: str) -> Indices:
        return np.asarray(self.rows[label].cat.codes, dtype=np.int64)

    def take(self, keep: Any) -> Trials:
        rows = self.rows[keep].reset_index(drop=True)
        rows = rows.assign(**{name: rows[name].cat.remove_unused_categories() for name in LABELS})
        predictors, covariates = (
            frame[keep].reset_index(drop=True) for frame in (self.predictors, self.covariates)
        )
        return replace(self, rows=rows, predictors=predictors, covariates=covariates)

    def with_predictors(self, by_word: Mapping[str, AnyArray]) -> Trials:
        """Add one value per word of `sentences`. A row that any predictor lacks is left out."""
        added = {name: values[self.rows["token"]] for name, values in by_word.items()}
        new = pandas.DataFrame(added, index=self.rows.index)
        causes = {f"word unknown to {name}": new[name].isna() for name in new}
        keep, counts = _exclude(len(new), causes)
        whole = replace(self, predictors=self.predictors.join(new), excluded=self.excluded | counts)
        return whole.take(keep).checked()

    def checked(self) -> Trials:
        if len(self.levels("item")) < MIN_ITEMS:
            raise InputError(f"Fewer than {MIN_ITEMS} items are left. {self.describe()}")
        for name, values in self.predictors.items():
            if values.nunique() < 2:
                raise InputError(f"The predictor {name} has the same value in every trial.")
            if (
                self.rows["amplitude"].nunique() > 1
                and abs(values.corr(self.rows["amplitude"])) > 0.9999
            ):
                raise InputError(f"The predictor {name} is the amplitude itself.")
        if self.rows["amplitude"].nunique() < 2:
            raise InputError("The amplitude is the same in every trial.")
        return self

    def describe(self) -> str:
        nouns = ("participants", "items", "components", "word classes")
        sizes = ", ".join(
            f"{noun} {len(self.levels(label)):,}" for label, noun in zip(LABELS, nouns, strict=True)
        )
        causes = ", ".join(f"{cause} {count:,}" for cause, count in self.excluded.items())
        noun = "SIMULATED amplitudes" if self.simulated else "amplitudes"
        return f"There are {len(self.rows):,} {noun} ({sizes}). Left out: {causes or 'none'}."


def load_trials(file: TrialFile) -> Trials:
    if not file.trials.is_file():
        raise InputError(f"The trials {file.trials} do not exist. See `lmfmri fetch --help`.")
    raw = (
        read_frank(file.trials) if file.trials.suffix.lower() == ".mat" else read_trial_table(file)
    )
    usual = [name for name in USUAL_COVARIATES if name in raw.numbers]
    compared = {name.casefold() for name in file.predictors}
    covariates = usual if file.covariates is None else file.covariates
    covariates = [name for name in dict.fromkeys(covariates) if name.casefold() not in compared]
    predictors = list(dict.fromkeys(file.predictors))
    if absent := ", ".join(sorted({*predictors, *covariates} - set(raw.numbers))):
        raise InputError(f"{file.trials} has no {absent}; it has {', '.join(raw.numbers)}.")

    # Under another heading, as log_freq is frequency, a usual covariate may be a predictor too.
    covariates = [
        name
        for name in covariates
        if not any(map(raw.numbers[name].equals, (raw.numbers[p] for p in predictors)))
    ]

    identity = _identity(file, raw.roles)
    keep, excluded = _exclude(len(raw.roles), _causes(file, raw, identity, predictors + covariates))
    roles, numbers = (frame[keep].reset_index(drop=True) for frame in (raw.roles, raw.numbers))
    roles["item"] = roles.groupby(identity, sort=False).ngroup()
    check_one_row_per_trial(file.trials, roles)
    sentences, tokens = _locate_words(file, roles)
    check_segmented(file.trials, sentences)
    tagged = "word_class" not in roles and ("word" in roles or bool(sentences))
    if tagged:
        words = np.array(" ".join(sentences).split())[tokens] if sentences else roles["word"]
        codes, distinct = pandas.factorize(words)
        roles["word_class"] = np.array(word_classes(list(distinct)))[codes]

    rows = pandas.DataFrame({"amplitude": roles["amplitude"], "token": tokens})
    for label in LABELS:
        codes, names = pandas.factorize(
            roles[label] if label in roles else np.full(len(rows), "all")
        )
        rows[label] = pandas.Categorical.from_codes(codes, list(map(str, names)))
    varying = [name for name in covariates if numbers[name].nunique() > 1]
    simulated = "simulated" in roles and bool(roles["simulated"].any())
    return Trials(
        rows, numbers[predictors], numbers[varying], sentences, excluded, tagged, simulated
    ).checked()


def _identity(file: TrialFile, roles: pandas.DataFrame) -> list[str]:
    """Name the columns that tell one word in one sentence from another."""
    whole = [name for name in ("item", "sentence", "context") if name in roles][:1]
    if not whole:
        raise InputError(f"{file.trials} has no column named item or sentence. Name one.")
    return whole + [name for name in ("position", "word") if name in roles]


def _causes(
    file: TrialFile, raw: RawTrials, identity: list[str], numeric: list[str]
) -> dict[str, Any]:
    roles = raw.roles
    causes = {"no amplitude": roles["amplitude"].isna()}
    trial = [name for name in ("participant", *identity, "component") if name in roles]
    causes["repeated row"] = copied_rows(roles.join(raw.numbers.add_prefix("number ")), trial)
    if file.selection == "clean":
        causes |= {name: roles[name] for name in ("artefact", "rejected") if name in roles}
    elif "position" in roles:
        causes["first word"] = roles["position"] == roles["position"].min().clip(max=1)
    causes |= {f"no {n}": roles[n].isna() for n in (*LABELS, *identity) if n in roles}
    return causes | {f"no {name}": raw.numbers[name].isna() for name in numeric}


def _exclude(n_rows: int, causes: Mapping[str, Any]) -> tuple[Mask, dict[str, int]]:
    keep, counts = np.ones(n_rows, dtype=bool), {}
    for cause, applies in causes.items():
        if count := int((keep & applies).sum()):
            counts[cause] = count
        keep &= ~np.asarray(applies)
    return keep, counts


def _locate_words(file: TrialFile, roles: pandas.DataFrame) -> tuple[list[str], Indices]:
    """Return the texts that a model must read, and each row's place among their words."""
    by_context = "context" in roles and "word" in roles
    needed = ["context", "word"] if by_context else ["sentence", "position"]
    # A column of sentences may hold only their numbers.
    if not set(needed) <= set(roles) or not any(
        " " in text for text in roles[needed[0]].dropna().unique()
    ):
        return [], np.full(len(roles), -1)
    columns = [name for name in dict.fromkeys([*needed, "word"]) if name in roles]
    groups = roles[columns].fillna({needed[0]: ""}).groupby(columns, sort=False)
    starts: dict[str, int] = {}
    n_words, places = 0, []
    for text, last, *word in groups.size().index:
        words = text.split() + (last.split() if by_context else [])
        position = len(words) if by_context else last
        if (by_context and len(last.split()) > 1) or position not in range(1, len(words) + 1):
            raise InputError(
                f"{file.trials}: {last!r} is not one word of {text!r}. Words are separated by "
                "spaces, and positions count from 1."
            )
        if word and plain_words(word[0]) != plain_words(words[int(position) - 1]):
            raise InputError(
                f"{file.trials}: word {position:g} of {text!r} is not {word[0]!r}. Positions "
                "count from 1."
            )
        if (joined := " ".join(words)) not in starts:
            starts[joined], n_words = n_words, n_words + len(words)
        places.append(starts[joined] + int(position) - 1)
    return list(starts), np.array(places)[groups.ngroup()]
