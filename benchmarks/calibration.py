"""How often each test of scores passes on a real study, with nothing to find and with something.

A random embedding gives each word a random vector, so any two are equally good and none gains over
the nuisance model. A planted effect adds one mixture of a model's features to all subjects alike.
A long study can learn single words from their vectors, so there it takes `--by-token`.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
from harness import rate
from scipy import stats

from lmfmri.data.fmri.cleaning import clean
from lmfmri.data.stimulus.features import Features
from lmfmri.data.study import load_study
from lmfmri.encoding.gain import GainSolver
from lmfmri.encoding.nulls import null_for
from lmfmri.scoring.nuisance import nuisance_design
from lmfmri.stats.nulls import shift_p
from lmfmri.stats.paired import Spread, estimate, holm
from lmfmri.sweep import PAPER_ALPHAS, Design

LEVEL, N_SHIFTS, N_SEEDS, N_IN_FAMILY = 0.05, 199, 3, 5
PLANTED = (0.15, 0.3)  # the signal's standard deviation, beside the response's


class Bench:
    """A study's cleaned responses and nuisance regressors, by fold, as a sweep takes them.

    It has the subjects who heard all of the runs.
    """

    def __init__(self, path, *, by_token=False):
        self.by_token = by_token
        self.study, subjects = load_study(path), []
        self.splits = splits = self.study.first.splits
        for own in self.study.participants.values():
            pairs = zip(own.recordings, splits.run_rows, strict=True)
            runs = [clean(each.read(own.space, own.channels, n).values) for each, n in pairs]
            if own.splits == splits and all(run.any(axis=0).all() for run in runs):
                subjects.append(runs)
        self.sizes = [runs[0].shape[1] for runs in subjects]
        self.responses = self.folds([np.hstack(run) for run in zip(*subjects, strict=True)])
        groups = zip(*nuisance_design(self.study, Design()), strict=True)
        self.nuisance = [self.folds(group) for group in groups]

    def folds(self, runs):
        return self.splits.of_runs(runs)

    def design(self, make_features):
        """`make_features` turns a run's words into (words, features)."""
        features = ([Features(make_features(run.story.timings.labels))] for run in self.study.runs)
        pairs = zip(self.study.runs, features, strict=True)
        return self.folds([Design().matrices(run, run.tr, own)[0] for run, own in pairs])

    def noise(self, rng, width):
        return self.design(lambda words: rng.standard_normal((len(words), width)))

    def embedding(self, rng, width):
        if self.by_token:
            return self.noise(rng, width)
        known = sorted({word for run in self.study.runs for word in run.story.timings.labels})
        table = dict(zip(known, rng.standard_normal((len(known), width)), strict=True))
        return self.design(lambda words: np.array([table[word] for word in words]))

    def planted(self, rng, design, size):
        weights = rng.standard_normal((design[0].shape[1], self.sizes[0]))
        signals = [
            np.tile((fold - fold.mean(axis=0)) @ weights, len(self.sizes)) for fold in design
        ]
        spread = np.vstack(signals).std(axis=0)
        return [y + size * s / spread for y, s in zip(self.responses, signals, strict=True)]

    def measure(self, design, responses):
        """Return the score and the gain, each as (subjects, folds)."""
        solver = GainSolver(
            design, self.nuisance, PAPER_ALPHAS, widen=True, holdout=self.splits.holdout
        )
        found = solver.score(responses, self.sizes)
        return {
            name: values.reshape(len(values), len(self.sizes), -1).mean(axis=2).T
            for name, values in (("score", found.model.fold_r), ("gain", found.gain))
        }

    def beats_shifts(self, design, responses, name, by_fold):
        y, holdout = np.vstack(responses), self.splits.holdout
        tested = np.vstack(responses[-holdout.n_test :]) if holdout else y
        nuisance = [np.hstack(fold) for fold in zip(*self.nuisance, strict=True)]
        draws = null_for(
            self.splits, design, y @ tested.T, N_SHIFTS, nuisance if name == "gain" else None
        )
        return by_fold.mean() > 0 and shift_p(draws) <= LEVEL


def t_test_passes(by_fold):
    return (
        len(by_fold) > 1
        and by_fold.any()
        and stats.ttest_1samp(by_fold.mean(axis=1), 0).pvalue <= LEVEL
    )


def nulls(bench, rng, n, widths):
    """Noise must not score, and a random embedding must not gain."""
    for name, make in (("score", bench.noise), ("gain", bench.embedding)):
        for size in (0, *PLANTED):
            passed, means = [], []
            for index in range(n if size == 0 else n // 4):
                design = make(rng, widths[index % len(widths)])
                responses = bench.planted(rng, design, size)
                by_fold = bench.measure(design, responses)[name]
                passed.append(bench.beats_shifts(design, responses, name, by_fold))
                means.append(by_fold.mean())
            rate(f"{name} against shifts, planted {size}", passed, mean=np.mean(means))


def pairs(bench, rng, n, widths):
    for width in widths:
        models = [bench.measure(bench.embedding(rng, width), bench.responses) for _ in range(n)]
        for name in ("score", "gain"):
            equals(f"{name}, {width} features", np.array([each[name] for each in models]), rng)


def equals(label, models, rng):
    """Test equally good (models, subjects, folds) against each other."""
    chosen = [rng.choice(len(models), 2 * N_SEEDS, replace=False) for _ in range(2000)]
    differences = [models[a] - models[b] for a, b, *_ in chosen]
    passed = [estimate(each).p <= LEVEL for each in differences]
    t_test = np.mean(list(map(t_test_passes, differences)))
    rate(f"A against B: {label}", passed, t_test_over_subjects=t_test)
    alone = [estimate(each[[rng.integers(len(each))]]).p <= LEVEL for each in differences]
    rate(f"A against B, one subject: {label}", alone)

    def by_seeds(a, b):
        spreads = [Spread(g.mean(axis=(1, 2)).var(ddof=1) / N_SEEDS, N_SEEDS - 1) for g in (a, b)]
        return estimate(a.mean(axis=0) - b.mean(axis=0), spreads).p <= LEVEL

    def any_pair(family):
        p = np.array([estimate(a - b).p for a, b in combinations(family, 2)])
        return holm(p, len(p)).min() <= LEVEL

    rate(f"means of seeds: {label}", [by_seeds(*np.split(models[at], 2)) for at in chosen])
    rate(f"any pair of five: {label}", [any_pair(models[at[:N_IN_FAMILY]]) for at in chosen])
    truth = models.mean()
    rate(f"interval covers: {label}", [e.low <= truth <= e.high for e in map(estimate, models)])


def power(bench, rng, n, widths):
    for size in PLANTED:
        found = {"score": [], "gain": []}
        for _ in range(n // 4):
            a, b = (bench.embedding(rng, widths[len(widths) // 2]) for _ in range(2))
            responses = bench.planted(rng, a, size)
            a, b = (bench.measure(design, responses) for design in (a, b))
            for name, differences in found.items():
                differences.append(a[name] - b[name])
        for name, differences in found.items():
            passed = [each.low > 0 for each in map(estimate, differences)]
            rate(f"A against B: {name}, planted {size}", passed, mean=np.mean(differences))
            alone = [estimate(row[None]).low > 0 for each in differences for row in each]
            rate(f"A against B, one subject: {name}, planted {size}", alone)


def main():
    cases = {case.__name__: case for case in (nulls, pairs, power)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--models", type=int, default=300, help="random ones in each case")
    parser.add_argument("--widths", type=int, nargs="+", default=[8, 64, 768], help="of those")
    parser.add_argument("--by-token", action="store_true", help="draw anew at each occurrence")
    args = parser.parse_args()
    bench = Bench(args.study, by_token=args.by_token)
    for name in args.cases:
        cases[name](bench, np.random.default_rng(0), args.models, args.widths)


if __name__ == "__main__":
    main()
