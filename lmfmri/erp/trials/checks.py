"""Faults of a trial table that would be fitted as if they were data."""

import re
from pathlib import Path

import numpy as np
import pandas
from numpy.typing import NDArray

from lmfmri.arrays import Mask
from lmfmri.errors import InputError
from lmfmri.terminal import note

_MISSING_CODES = [sign * int("9" * digits) for sign in (-1, 1) for digits in range(2, 8)]
_LEAST_REPEATS = 30
# Two presentations of an item have their own noise. Two electrodes share most of theirs.
_LEAST_OWN_NOISE = 0.5


def without_codes(values: NDArray[np.float64], column: str) -> NDArray[np.float64]:
    """Replace codes for a missing value, such as -999, by NaN, if no real value comes near them."""
    is_code = np.isin(values, _MISSING_CODES)
    others = values[~is_code & np.isfinite(values)]
    if not is_code.any() or not others.size:
        return values
    reach = np.ptp(others)
    is_code &= (values < others.min() - reach) | (values > others.max() + reach)
    if is_code.any():
        codes = " and ".join(f"{code:.0f}" for code in np.unique(values[is_code]))
        note(f"{column}: {is_code.sum():,} values of {codes} are taken to be missing.")
    return np.where(is_code, np.nan, values)


def check_spellings(path: Path, heading: str, names: list[str]) -> None:
    """Refuse names such as 1 and 01, or p1 and P1, which may or may not be one participant."""
    first: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0$", "", name.casefold())
        # Items that are words may differ in their case alone.
        if any(map(str.isdigit, name)) and (other := first.setdefault(plain, name)) != name:
            raise InputError(
                f"{path}: {heading} has both {other} and {name}. Spell them alike if they are the "
                "same, and otherwise tell them apart by more than a leading zero or a capital."
            )


def copied_rows(rows: pandas.DataFrame, trial: list[str]) -> Mask:
    """Mark the rows that repeat an earlier one in every column. `trial` names a trial's columns.

    Where items were really shown twice, a few amplitudes are equal by chance, and are kept.
    """
    measured = rows["amplitude"].notna()
    copies, repeats = rows.duplicated() & measured, rows.duplicated(trial) & measured
    return np.asarray(copies & (copies.sum() > 0.2 * repeats.sum()))


def check_one_row_per_trial(path: Path, roles: pandas.DataFrame) -> None:
    """Refuse a row for each electrode or sample, by its column or else by the noise they share."""
    if "participant" not in roles:
        if roles.duplicated(["item", "component"]).any():
            raise InputError(
                f"{path} repeats items, but has no column named participant. Name the column "
                "of participants or, for averaged data, one that tells all items apart."
            )
        return
    trial = ["participant", "item", "component"]
    rows = roles[roles.duplicated(trial, keep=False)]
    remedy = "Average them, so that each trial and component has one row."
    for name in [name for name in rows if name.startswith("part ")]:
        # A clock time differs in every row. An electrode or a latency recurs in every trial.
        if not rows.duplicated([*trial, name]).any() and 1 < rows[name].nunique() < len(rows) / 4:
            raise InputError(
                f"{path} has a row for each {name.removeprefix('part ')} of a trial, and those "
                f"are no separate trials. {remedy}"
            )
    if (n_repeats := rows.duplicated(trial).sum()) < _LEAST_REPEATS:
        return
    noise = roles["amplitude"]
    for label in ("participant", "item"):
        noise = noise - noise.groupby([roles[label], roles["component"]]).transform("mean")
    own = noise - noise.groupby([roles[name] for name in trial]).transform("mean")
    if (own**2).sum() / n_repeats < _LEAST_OWN_NOISE * noise.var():
        raise InputError(
            f"{path} has several rows for a participant and item, and they share most of their "
            f"noise, as electrodes or samples of one trial do. {remedy}"
        )
