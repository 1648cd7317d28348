"""How often the time-shift null passes features that mean nothing, on a real study.

Scores are tested on noise regressors. Gains are tested on a model's features with the words
shuffled, which keeps word rate and nothing else. Beside each is a t-test over subjects.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas
from scipy import stats

from lmfmri.actors.features import read_layers
from lmfmri.data.fmri.bold import read_bold
from lmfmri.data.fmri.cleaning import clean
from lmfmri.data.stimulus.features import Features
from lmfmri.data.study import load_study
from lmfmri.encoding.gain import GainSolver
from lmfmri.encoding.nulls import shifted
from lmfmri.models.sources import load_model
from lmfmri.scoring.nuisance import nuisance_design
from lmfmri.stats.nulls import gain_p, shift_p
from lmfmri.sweep import PAPER_ALPHAS, Design


class Bench:
    def __init__(self, path, shifts):
        self.study, self.draws = load_study(path), range(shifts + 1)
        subjects = [
            [clean(read_bold(file, self.study.channels, self.study.space)) for file in files]
            for files in self.study.bold.values()
        ]
        subjects = [runs for runs in subjects if all(run.any(axis=0).all() for run in runs)]
        self.n_subjects = len(subjects)
        self.responses = self.folds([np.hstack(run) for run in zip(*subjects, strict=True)])
        groups = zip(*nuisance_design(self.study, Design()), strict=True)
        self.nuisance = [self.folds(group) for group in groups]

    def folds(self, runs):
        return [runs[fold.run][fold.start : fold.stop] for fold in self.study.splits.folds]

    def test(self, features, *, gain):
        """Return the score or gain of one (tokens, features) array per run, and how it tests."""
        pairs = zip(self.study.runs, features, strict=True)
        runs = [Design().matrices(run, self.study.tr, [Features(f)])[0] for run, f in pairs]
        solver = GainSolver(self.folds(runs), self.nuisance * gain, PAPER_ALPHAS, widen=True)
        found = solver.score(shifted(self.responses, self.draws, solver.nuisance))
        values = found.gain.mean(axis=0) if gain else found.model.r
        by_subject = values.reshape(len(self.draws), self.n_subjects, -1).mean(axis=2)
        t_test = stats.ttest_1samp(by_subject[0], 0, alternative="greater")
        draws = by_subject.mean(axis=1)
        tests = {"shifts": (gain_p if gain else shift_p)(draws), "t_test": t_test.pvalue}
        tests |= {"uncentred": shift_p(draws)} if gain else {}
        figures = {"mean": draws[0], "above_zero": draws[0] > 0, "null_sd": draws[1:].std(ddof=1)}
        return figures | {f"{name}_pass": p <= 0.05 for name, p in tests.items()}


def noise(rng, features):
    return rng.standard_normal((len(features), 1))


# How features are made from a model's, whether the gain is tested, and how many times.
CASES = {
    "noise-score": (noise, False, 1000),
    "noise-gain": (noise, True, 200),
    "shuffled-gain": (np.random.Generator.permutation, True, 200),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--shifts", type=int, default=39)
    args = parser.parse_args()
    bench, model = Bench(args.study, args.shifts), load_model(args.model)
    features = [
        np.hstack([layer.values for layer in read_layers(model, run, Design().context)])
        for run in bench.study.runs
    ]
    for name in args.cases:
        (make, gain, n), rng = CASES[name], np.random.default_rng(0)
        rows = pandas.DataFrame(
            bench.test([make(rng, run) for run in features], gain=gain) for _ in range(n)
        )
        figures = dict(rows.mean()) | {"sd": rows["mean"].std()}
        rounded = {key: round(value, 4) for key, value in figures.items()}
        print(json.dumps({"name": name, "n": n} | rounded), flush=True)


if __name__ == "__main__":
    main()
