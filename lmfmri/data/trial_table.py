"""Long and wide tables of trials, brought to one layout."""

import unicodedata
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas

from lmfmri.data.tables import MISSING, Table, read_table
from lmfmri.data.trial_file import COMPONENTS, USUAL_COVARIATES, Role, TrialFile
from lmfmri.errors import InputError

_HEADINGS = {role: [role] for role in (*get_args(Role), "simulated")} | {
    "participant": ["participant", "subject", "subj", "participant_id", "subject_id"],
    "rejected": ["rejected", "reject"],
    "artefact": ["artefact", "artifact"],
}
_LABELS = ("participant", "item", "component", "word_class")
_TEXTS = ("sentence", "context", "word")
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True}
_FLAGS |= dict.fromkeys(["0", "0.0", "false", "no", *MISSING], False)


@dataclass(frozen=True)
class RawTrials:
    """One row per amplitude: the roles that the file has, and its numeric columns by name."""

    roles: pandas.DataFrame
    numbers: pandas.DataFrame


def read_trial_table(file: TrialFile) -> RawTrials:
    asked = [*file.predictors, *(file.covariates or ())]
    numeric = [*asked, *(USUAL_COVARIATES if file.covariates is None else ())]
    wide = file.components or COMPONENTS
    taken = {heading.casefold() for heading in file.columns.values()}
    names = {role: [h for h in each if h not in taken] for role, each in _HEADINGS.items()}
    names |= {role: [heading] for role, heading in file.columns.items()}
    names |= {f"number {name}": [name] for name in numeric}
    if "position" in numeric:
        names["number position"] = names["position"]
    names |= {f"wide {name}": [name] for name in wide}
    names["response"] = [*names["amplitude"], *wide]
    required = ["response", *file.columns, *(f"number {name}" for name in asked)]
    table = read_table(file.trials, names, required + [f"wide {c}" for c in file.components])

    def present(kind: str, wanted: list[str] | tuple[str, ...]) -> pandas.DataFrame:
        found = [name for name in wanted if f"{kind} {name}" in table.columns]
        values = {name: table.numbers(f"{kind} {name}", missing=True) for name in found}
        return pandas.DataFrame(values, index=range(len(table.lines)))

    roles, numbers = _read_roles(table), present("number", numeric)
    if "amplitude" in table.columns and not file.components:
        roles["amplitude"] = table.numbers("amplitude", missing=True)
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


def _read_roles(table: Table) -> pandas.DataFrame:
    roles = pandas.DataFrame(index=range(len(table.lines)))
    for role in table.columns.keys() & {*_LABELS, *_TEXTS}:
        codes, names = pandas.factorize(np.array(table.columns[role], dtype=object))
        form: Any = "NFKC" if role in _LABELS else "NFC"
        names = [" ".join(unicodedata.normalize(form, name).split()) for name in names]
        gaps = MISSING if role in _LABELS else {""}
        first: dict[str, str] = {}
        if role in ("component", "word_class"):  # "n400" is "N400"
            names = [first.setdefault(name.casefold(), name) for name in names]
        roles[role] = np.array([None if n.casefold() in gaps else n for n in names], object)[codes]
    if "position" in table.columns:
        roles["position"] = table.numbers("position", missing=True)
    for role in table.columns.keys() & {"rejected", "artefact", "simulated"}:
        flags = [_FLAGS.get(cell.casefold()) for cell in table.columns[role]]
        if None in flags:
            row = flags.index(None)
            raise InputError(
                f"{table.path}, line {table.lines[row]}: {table.headings[role]} is "
                f"{table.columns[role][row]!r}; expected 0, 1, true or false."
            )
        roles[role] = np.array(flags, dtype=bool)
    return roles
