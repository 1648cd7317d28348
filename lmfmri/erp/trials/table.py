"""Long and wide tables of trials, brought to one layout."""

import unicodedata
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas
from numpy.typing import NDArray

from lmfmri.arrays import Mask
from lmfmri.data.text.tables import MISSING, Table, read_table
from lmfmri.erp.trials.checks import check_spellings, without_codes
from lmfmri.erp.trials.file import COMPONENTS, USUAL_COVARIATES, Role, TrialFile
from lmfmri.errors import InputError

_HEADINGS = {role: [role] for role in (*get_args(Role), "simulated")} | {
    "participant": ["participant", "subject", "subj", "participant_id", "subject_id", "subj_nr"],
    "sentence": ["sentence", "sent_nr"],
    "position": ["position", "word_pos"],
    "rejected": ["rejected", "reject"],
    "artefact": ["artefact", "artifact"],
}
_COVARIATE_HEADINGS = {"frequency": ["frequency", "log_freq"], "length": ["length", "nr_char"]}
# What an export has a row for, besides the trial. The rows of one trial are no separate trials.
_PARTS = ("electrode", "channel", "chan", "ch_name", "sensor", "roi", "time", "sample", "latency")
_LABELS = ("participant", "item", "component", "word_class")
_TEXTS = ("sentence", "context", "word")
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True}
_FLAGS |= dict.fromkeys(["0", "0.0", "false", "no", *MISSING], False)


@dataclass(frozen=True)
class RawTrials:
    """One row per amplitude: the roles that the file has, and its numeric columns by name.

    A column such as `electrode` is among the roles as "part electrode".
    """

    roles: pandas.DataFrame
    numbers: pandas.DataFrame


def read_trial_table(file: TrialFile) -> RawTrials:
    asked = [*file.predictors, *(file.covariates or ())]
    numeric = [*asked, *(USUAL_COVARIATES if file.covariates is None else ())]
    wide = file.components or COMPONENTS
    taken = {heading.casefold() for heading in file.columns.values()}
    names = {role: [h for h in each if h not in taken] for role, each in _HEADINGS.items()}
    names |= {role: [heading] for role, heading in file.columns.items()}
    names |= {f"number {name}": _COVARIATE_HEADINGS.get(name, [name]) for name in numeric}
    names |= {f"part {name}": [name] for name in _PARTS if name not in taken}
    if "position" in numeric:
        names["number position"] = names["position"]
    names |= {f"wide {name}": [name] for name in wide}
    names["response"] = [*names["amplitude"], *wide]
    required = ["response", *file.columns, *(f"number {name}" for name in asked)]
    required += [f"wide {name}" for name in file.components]
    more_flags = [] if "rejected" in file.columns else ["reject_*"]
    table = read_table(file.trials, names, required, patterns=more_flags)

    def present(kind: str, wanted: list[str] | tuple[str, ...]) -> pandas.DataFrame:
        found = [name for name in wanted if f"{kind} {name}" in table.columns]
        values = {name: _read_numbers(table, f"{kind} {name}") for name in found}
        return pandas.DataFrame(values, index=range(len(table.lines)))

    roles, numbers = _read_roles(table), present("number", numeric)
    if "amplitude" in table.columns and not file.components:
        roles["amplitude"] = _read_numbers(table, "amplitude")
        if "component" not in roles:
            roles["component"] = table.headings["amplitude"]
        return RawTrials(roles, numbers)
    if "component" in roles:
        raise InputError(f"{file.trials} has a column of components, but none named amplitude.")
    amplitudes = present("wide", wide)
    rows = np.repeat(np.arange(len(roles)), amplitudes.shape[1])
    roles, numbers = (frame.iloc[rows].reset_index(drop=True) for frame in (roles, numbers))
    roles["component"] = np.tile(amplitudes.columns, len(amplitudes))
    roles["amplitude"] = amplitudes.to_numpy().ravel()
    return RawTrials(roles, numbers)


def _read_numbers(table: Table, name: str) -> NDArray[np.float64]:
    return without_codes(table.numbers(name, missing=True), f"{table.path}, {table.headings[name]}")


def _read_roles(table: Table) -> pandas.DataFrame:
    roles = pandas.DataFrame(index=range(len(table.lines)))
    for role in table.columns.keys() & {*_LABELS, *_TEXTS}:
        codes, names = pandas.factorize(np.array(table.columns[role], dtype=object))
        form: Any = "NFKC" if role in _LABELS else "NFC"
        names = [" ".join(unicodedata.normalize(form, name).split()) for name in names]
        if role in ("participant", "item"):
            check_spellings(table.path, table.headings[role], names)
        gaps = MISSING if role in _LABELS else {""}
        first: dict[str, str] = {}
        if role in ("component", "word_class"):  # "n400" is "N400"
            names = [first.setdefault(name.casefold(), name) for name in names]
        roles[role] = np.array([None if n.casefold() in gaps else n for n in names], object)[codes]
    if "position" in table.columns:
        roles["position"] = table.numbers("position", missing=True)
    for name, cells in table.columns.items():
        if name.startswith("part "):
            roles[name] = cells
        elif name in ("artefact", "simulated"):
            roles[name] = _read_flags(table, name)
        elif name == "rejected" or name.lower().startswith("reject_"):
            roles["rejected"] = _read_flags(table, name) | roles.get("rejected", False)
    return _with_sentence_texts(roles)


def _read_flags(table: Table, name: str) -> Mask:
    flags = [_FLAGS.get(cell.casefold()) for cell in table.columns[name]]
    if None in flags:
        row = flags.index(None)
        raise InputError(
            f"{table.place(row)}: {table.headings[name]} is {table.columns[name][row]!r}; "
            "expected 0, 1, true or false."
        )
    return np.array(flags, dtype=bool)


def _with_sentence_texts(roles: pandas.DataFrame) -> pandas.DataFrame:
    """Where sentences are only numbered, but every word of each has a row, write them out."""
    needed = ["sentence", "position", "word"]
    if not set(needed) <= set(roles) or any(" " in s for s in roles["sentence"].dropna().unique()):
        return roles
    words = roles[needed].dropna().drop_duplicates().sort_values("position")
    by_sentence = words.groupby("sentence")
    is_whole = (words["position"] == by_sentence.cumcount() + 1).all()
    if not is_whole or any(" " in word for word in words["word"]):
        return roles
    texts = by_sentence["word"].agg(" ".join)
    return roles.assign(
        item=roles.get("item", roles["sentence"]), sentence=roles["sentence"].map(texts)
    )
