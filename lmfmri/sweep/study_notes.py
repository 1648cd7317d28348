"""What the prepared BOLD says of the study itself. It is reported, and changes no result."""

from functools import partial

import numpy as np

from lmfmri.actors.runtime import Runtime
from lmfmri.data.study import Study
from lmfmri.data.subjects import Subject, map_subject
from lmfmri.encoding.lags import MAX_LAG_SECONDS, fit_by_lag
from lmfmri.store import Store, make_key
from lmfmri.sweep.plan import Scoring

_MAX_SUBJECTS = 30
# A subject is named whose ceiling is below this share of a median that is clearly above zero.
_LOW_SHARE, _CLEAR_CEILING = 0.25, 0.1


def lag_note(runtime: Runtime, plan: Scoring, subjects: list[Subject]) -> str:
    keys = [subject.key for subject in subjects[:_MAX_SUBJECTS]]
    key = make_key("lags", subjects=keys, stimulus=plan.stimulus.key)
    call = partial(_store_lags, plan.store, key, plan.study, keys)
    runtime.require("Checking the words' timing", plan.store, {key: call})
    found = plan.store.read_arrays(key)
    best = found["lags"][found["fit"].argmax()]
    place = (
        "as they are timed"
        if best == 0
        else f"{abs(best):g} s {'later' if best > 0 else 'earlier'}"
    )
    return (
        f"Word rate fits the BOLD best with the words {place}, of lags up to {MAX_LAG_SECONDS} s. "
        "No result is changed by this; a lag of several scans suggests a wrong first_scan_at."
    )


def outsider_notes(subjects: list[Subject], ceilings: list[float]) -> list[str]:
    """Name the subjects whom the others hardly predict."""
    if len(subjects) < 3 or not (usual := float(np.median(ceilings))) > _CLEAR_CEILING:
        return []
    pairs = zip(subjects, ceilings, strict=True)
    low = [f"{subject.name} ({r:.2f})" for subject, r in pairs if r < _LOW_SHARE * usual]
    if not low:
        return []
    return [
        f"These subjects share little or no response with the others, whose noise ceiling is about "
        f"{usual:.2f}: {', '.join(low)}. They are counted. Check their files, and leave out any "
        "that are faulty with `subjects:`."
    ]


def _store_lags(store: Store, key: str, study: Study, subject_keys: list[str]) -> None:
    store.write_arrays(key, fit_by_lag(study, (map_subject(store, each) for each in subject_keys)))
