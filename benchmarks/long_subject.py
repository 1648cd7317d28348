"""One long SIMULATED subject with a held-out story, through a real sweep, beside himalaya.

By default it has 27,000 training scans x 95,000 voxels x 3,072 features, in five inner folds, and
needs about 26 GB of disk. himalaya is timed on one inner fold and a few batches of voxels. That is
scaled to five folds and all voxels, and leaves out its final fit.
"""

import argparse
import contextlib
import time
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from harness import report
from scipy import linalg, signal
from scipy.stats import zscore
from watching import timed_sweep

from lmfmri import api
from lmfmri.data.stimulus.features import Features
from lmfmri.data.study import load_study
from lmfmri.encoding import PAPER_ALPHAS, hrf_matrix
from lmfmri.models.interface import normalised
from lmfmri.sweep import Design

STORY_SCANS, MEMORY_BUDGET_GB, N_CHECKED, N_BATCHES = 300, 8, 200, 4


def simulate(folder, n_stories, n_voxels, n_features):
    rng = np.random.default_rng(0)
    tuning = rng.standard_normal((16, n_voxels), np.float32) * rng.random(n_voxels, np.float32) ** 3
    for name in ["test", *(f"story{n:03}" for n in range(n_stories))]:
        onsets = np.append(0, np.sort(rng.uniform(0, 2 * STORY_SCANS, 3 * STORY_SCANS)))
        words = ("".join(rng.choice(list("aeiklmnost"), 4)) for _ in onsets)
        rows = (f"{word},{at:.3f},{at + 0.2:.3f}\n" for word, at in zip(words, onsets, strict=True))
        (folder / f"{name}.csv").write_text("word,onset,offset\n" + "".join(rows))
        features = (
            rng.standard_normal((len(onsets), n_features)) / np.arange(1, n_features + 1) ** 0.5
        )
        np.save(folder / f"features_{name}.npy", features.astype(np.float32))
        driven = hrf_matrix(onsets + 0.2, 2.0 * np.arange(STORY_SCANS)) @ features[:, :16]
        bold = rng.standard_normal((STORY_SCANS, n_voxels), np.float32)
        np.save(folder / f"s1_{name}.npy", np.float16(bold + np.float32(driven) @ tuning))
    study = {"tr": 2, "bold": "s{subject}_{story}.npy", "words": "{story}.csv", "test": ["test"]}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | {"simulated": True}))


def load_folds(folder, n_voxels):
    """Return each fold's design and its first voxels, the test last."""
    study, designs, responses = load_study(folder), [], []
    for run in study.runs:
        features = Features(normalised(np.load(folder / f"features_{run.name}.npy")))
        (design,) = Design().matrices(run, run.tr, [features])
        designs.append(design - design.mean(axis=0))
        bold = np.load(folder / f"s1_{run.name}.npy", mmap_mode="r")[:, :n_voxels]
        responses.append(zscore(signal.detrend(np.float32(bold), axis=0)))
    return study.first.splits.of_runs(designs), study.first.splits.of_runs(responses)


def check(folder, results):
    """Compare R with a direct solve in float64, at the alpha that its own inner folds choose."""
    (*xs, test_x), (*ys, test_y) = load_folds(folder, N_CHECKED)
    grams, crosses = (
        [np.float64(x).T @ np.float64(z) for x, z in zip(xs, zs, strict=True)] for zs in (xs, ys)
    )

    def scores(train, x, y):
        values, vectors = linalg.eigh(sum(grams[n] for n in train))
        left, right = x @ vectors, vectors.T @ sum(crosses[n] for n in train)
        return [
            np.mean(zscore(left / (values + a) @ right) * zscore(y), axis=0) for a in PAPER_ALPHAS
        ]

    folds = set(range(len(xs)))
    inner = np.mean([scores(folds - {n}, xs[n], ys[n]) for n in folds], axis=0)
    chosen = np.where(inner >= inner.max(axis=0) - 1e-6, scores(folds, test_x, test_y), np.nan)
    error = np.nanmin(np.abs(chosen - results.map(results[0].model)[:N_CHECKED]), axis=0).max()
    assert error < 1e-5, f"lmfmri is off by {error}"
    return float(f"{error:.1g}")


def himalaya_seconds(folder, n_voxels, batch):
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV
    from himalaya.scoring import correlation_score

    (*xs, _), (*ys, _) = load_folds(folder, N_BATCHES * batch)
    x, y, times = np.vstack(xs), np.vstack(ys), []

    def score(true, predicted):
        found = correlation_score(true, predicted)
        times.append(time.perf_counter())
        if len(times) == N_BATCHES:
            raise TimeoutError  # its first fold is done
        return found

    held = np.arange(len(x)) < len(xs[0])
    options = {"score_func": score, "n_targets_batch": batch, "n_alphas_batch": len(PAPER_ALPHAS)}
    kind = RidgeCV if x.shape[1] < len(x) else KernelRidgeCV
    model = kind(
        np.array(PAPER_ALPHAS),
        cv=[(np.flatnonzero(~held), np.flatnonzero(held))],
        solver_params=options,
    )
    start = time.perf_counter()
    with contextlib.suppress(TimeoutError):
        model.fit(x, y)
    each = np.diff(times).min()
    return len(xs) * (times[0] - start + each * (n_voxels / batch - 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the simulated study, which is reused")
    parser.add_argument("--scans", type=int, default=27_000)
    parser.add_argument("--voxels", type=int, default=95_000)
    parser.add_argument("--features", type=int, default=3072)
    parser.add_argument("--peer-batch", type=int, default=1000, help="voxels; 0 for no peer")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if not (args.folder / "study.yaml").exists():
        simulate(args.folder, args.scans // STORY_SCANS, args.voxels, args.features)
    model, out = f"features:{args.folder}/features_{{story}}.npy", args.folder / "results"
    score = partial(api.score, alphas=PAPER_ALPHAS)  # each voxel chooses, as the peer's do
    ours, results = timed_sweep(MEMORY_BUDGET_GB, score, args.folder, model, out)
    error = check(args.folder, results)
    if args.peer_batch:
        peer = himalaya_seconds(args.folder, args.voxels, args.peer_batch)
        report("the whole sweep, beside himalaya's inner folds", ours, peer, "s", our_error=error)


if __name__ == "__main__":
    main()
