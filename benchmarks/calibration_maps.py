"""How often a group map marks any voxel wrongly, on SIMULATED volumes with a shared response.

All subjects follow one smooth response that no model knows, strongly in some places and not at all
in others. A model's chance fit to it is then the same in everyone: the luck of the story.
"""

import argparse

import numpy as np
from harness import rate
from scipy import ndimage, signal

from lmfmri.data.space import Space
from lmfmri.encoding import PAPER_ALPHAS
from lmfmri.encoding.gain import GainSolver
from lmfmri.stats.group import Statistics, group_test, smooth, story_variance
from lmfmri.sweep import PAPER_STATISTICS

GRID = Space("volume", (8, 8, 6), np.diag([4.0, 4, 4, 1]))
CHANNELS = np.arange(GRID.size)
N_SUBJECTS, N_SCANS, N_FEATURES = 12, 80, 10
PLANTED = GRID.size // 6 > CHANNELS  # the lowest slice
SHARED = np.clip(np.tile(np.arange(8), GRID.size // 8) - 2, 0, None) * 0.15  # rising along x


def series(rng, *shape):
    """Return (..., scans, channels) of unit variance, slow in time."""
    return signal.lfilter([0.8], [1, -0.6], rng.standard_normal(shape), axis=-2)


def volumes(rng, n_runs):
    field = series(rng, n_runs, N_SCANS, GRID.size).reshape(n_runs, N_SCANS, *GRID.shape[::-1])
    field = ndimage.gaussian_filter(field, 1, axes=(2, 3, 4)).reshape(n_runs, N_SCANS, -1)
    return field / field.std(axis=(0, 1))


def score(design, responses):
    """Return (subjects, folds, voxels) of R, from (subjects, runs, scans, voxels)."""
    runs = np.concatenate(responses, axis=2, dtype=np.float32)
    found = GainSolver(design, [], PAPER_ALPHAS, widen=True).score(runs, [GRID.size] * N_SUBJECTS)
    return np.array(np.hsplit(found.model.fold_r, N_SUBJECTS))


def marks(r, ceiling, settings, *, two_sided):
    """Return the voxels that pass, as `Maps.test` finds them."""
    by_subject, by_fold, ceiling = (
        smooth(maps, GRID, CHANNELS, settings.smoothing_mm)
        for maps in (r.mean(axis=1), r.mean(axis=0), ceiling[None])
    )
    story = story_variance(by_fold, ceiling[0]) if settings.allows_for_story else None
    return group_test(by_subject, settings, two_sided=two_sided, story=story).significant


def simulate(rng, n_runs, n_models, planted):
    """Return some models' R, and the ceiling. The `planted` effect is of the first model."""
    designs = series(rng, n_models, n_runs, N_SCANS, N_FEATURES)
    effect = designs[0] @ rng.standard_normal(N_FEATURES)
    shared = SHARED * volumes(rng, n_runs) + planted * effect[..., None] / effect.std() * PLANTED
    responses = shared + np.array([volumes(rng, n_runs) for _ in range(N_SUBJECTS)])
    ceiling = np.mean(responses[::2].mean(axis=0) * responses[1::2].mean(axis=0), axis=(0, 1))
    return [score(design, responses) for design in designs], ceiling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=50)
    parser.add_argument("--runs", type=int, nargs="+", default=[4, 9])
    args, rng = parser.parse_args(), np.random.default_rng(0)
    ways = {"default": Statistics(), "paper": PAPER_STATISTICS}
    for n_runs in args.runs:
        found = {}
        for _ in range(args.studies):
            (planted, *idle), ceiling = simulate(rng, n_runs, 5, planted=0.3)
            for way, settings in ways.items():
                cases = [("one model", each, False) for each in idle]
                cases += [("A against B", idle[n] - idle[n + 1], True) for n in (0, 2)]
                for name, r, two_sided in cases:
                    wrong = marks(r, ceiling, settings, two_sided=two_sided).any()
                    found.setdefault(f"{way}, {name}: any voxel", []).append(wrong)
                right = marks(planted, ceiling, settings, two_sided=False)[PLANTED]
                found.setdefault(f"{way}: planted voxels", []).extend(right)
        for name, events in found.items():
            rate(f"{n_runs} runs, {name}", events)


if __name__ == "__main__":
    main()
