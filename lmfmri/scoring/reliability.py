"""Predicting each subject from the others, holding one subject's voxels at a time."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.recording import Subject, map_subject
from lmfmri.encoding import shared_response as srm
from lmfmri.scoring.stage import Stage
from lmfmri.store import Store, make_key


def reliability_keys(subjects: list[Subject], n_components: int | None) -> list[str]:
    """Return, per subject, the key of two (runs, voxels) arrays of correlations.

    `ceiling[t]` is for run t. `without[t]` is the mean over the other runs, and owes nothing to
    run t. With `n_components` the prediction is a shared response model's; without, it is the
    mean of the other subjects in the same channel. One subject alone has none.
    """
    shared = _shared_key(subjects, n_components)
    keys = [make_key("reliability", shared=shared, subject=subject.key) for subject in subjects]
    return keys if len(subjects) > 1 else []


def reliability_stages(
    store: Store, subjects: list[Subject], n_scans: list[int], n_components: int | None
) -> list[Stage]:
    """Return the work that stores those entries."""
    keys, shared = reliability_keys(subjects, n_components), _shared_key(subjects, n_components)
    if not (missing := store.missing(keys)):
        return []
    if n_components is None:
        correlate = partial(_correlate, store, subjects, keys, n_scans)
        return [Stage("Correlating subjects", {missing[-1]: correlate})]
    grams = {_gram_key(subject): partial(_write_gram, store, subject) for subject in subjects}
    fit = partial(_fit, store, shared, subjects, n_scans, n_components)
    pairs = zip(keys, subjects, strict=True)
    calls = {key: partial(_predict, store, key, shared, each, n_scans) for key, each in pairs}
    return [
        Stage("Summarising subjects", grams),
        Stage("Fitting the shared response", {shared: fit}),
        Stage("Predicting each subject from the others", calls),
    ]


def stage_keys(subjects: list[Subject], n_components: int | None) -> list[str]:
    """Return the keys of what those stages store on the way."""
    return [_shared_key(subjects, n_components), *map(_gram_key, subjects)]


def _shared_key(subjects: list[Subject], n_components: int | None) -> str:
    return make_key("shared", subjects=[s.key for s in subjects], components=n_components)


def _gram_key(subject: Subject) -> str:
    return make_key("gram", subject=subject.key)


def _map_gram(store: Store, subject: Subject) -> NDArray[np.float32]:
    return np.asarray(np.load(store.path(_gram_key(subject), "gram.npy"), mmap_mode="r"))


def _write_gram(store: Store, subject: Subject) -> None:
    with store.publish(_gram_key(subject)) as draft:
        np.save(draft / "gram.npy", srm.gram_matrix(map_subject(store, subject.key)))


def _fit(
    store: Store, key: str, subjects: list[Subject], n_scans: list[int], n_components: int
) -> None:
    grams = [_map_gram(store, subject) for subject in subjects]
    store.write_arrays(key, vars(srm.fit_shared_response(grams, n_scans, n_components)))


def _predict(store: Store, key: str, shared_key: str, subject: Subject, n_scans: list[int]) -> None:
    shared = srm.SharedResponse(**store.read_arrays(shared_key))
    series, gram = map_subject(store, subject.key), _map_gram(store, subject)
    r = srm.predict_subject(series, gram, shared, n_scans)
    own = np.eye(len(n_scans), dtype=bool)
    without = np.where(own[..., None], 0, r).sum(axis=1) / (len(n_scans) - 1)
    store.write_arrays(key, {"ceiling": r[own], "without": without})


def _correlate(store: Store, subjects: list[Subject], keys: list[str], n_scans: list[int]) -> None:
    n_channels = max(int(subject.voxels[-1]) for subject in subjects) + 1
    total, count = np.zeros((n_channels, sum(n_scans)), np.float32), np.zeros(n_channels, int)
    for subject in subjects:
        total[subject.voxels] += map_subject(store, subject.key)
        count[subject.voxels] += 1
    for subject, key in zip(subjects, keys, strict=True):
        series = map_subject(store, subject.key)
        r = srm.correlate_runs(series, total[subject.voxels] - series, n_scans)
        r[:, count[subject.voxels] < 2] = np.nan
        store.write_arrays(key, {"ceiling": r})
