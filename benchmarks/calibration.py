"""How often the time-shift null passes features that mean nothing, on a real study.

Scores are tested on noise regressors. Gains are tested on a model's features with the words
shuffled, which keeps word rate and nothing else. Beside each is a t-test over subjects.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

from lmfmri.actors.features import read_layers
from lmfmri.data.bold import read_bold
from lmfmri.data.regressors import Regressors
from lmfmri.data.study import load_study
from lmfmri.data.subjects import clean
from lmfmri.encoding.gain import GainSolver
from lmfmri.encoding.nulls import shifted
from lmfmri.models.sources import load_model
from lmfmri.stats.nulls import shift_p
from lmfmri.sweep import PAPER_ALPHAS, Design
from lmfmri.sweep.nuisance import nuisance_design


class Bench:
    def __init__(self, path, shifts):
        self.study, self.draws = load_study(path), range(shifts + 1)
        subjects = [
            [clean(read_bold(file, self.study.channels, self.study.grid)) for file in files]
            for files in self.study.bold.values()
        ]
        subjects = [runs for runs in subjects if all(run.any(axis=0).all() for run in runs)]
        self.n_subjects = len(subjects)
        self.responses = self.folds([np.hstack(run) for run in zip(*subjects, strict=True)])
        groups = zip(*nuisance_design(self.study, Design()), strict=True)
        self.nuisance = [self.folds(group) for group in groups]

    def folds(self, runs):
        return [runs[fold.run][fold.start : fold.stop] for fold in self.study.folds]

    def test(self, features, *, gain):
        """Return the score or gain of one (tokens, features) array per run, and its two p."""
        pairs = zip(self.study.runs, features, strict=True)
        runs = [Design().matrices(run, self.study.tr, [Regressors(f)])[0] for run, f in pairs]
        solver = GainSolver(self.folds(runs), self.nuisance * gain, PAPER_ALPHAS, widen=True)
        found = solver.score(shifted(self.responses, self.draws, solver.nuisance))
        values = found.gain.mean(axis=0) if gain else found.model.r
        by_subject = values.reshape(len(self.draws), self.n_subjects, -1).mean(axis=2)
        t_test = stats.ttest_1samp(by_subject[0], 0, alternative="greater")
        return by_subject[0].mean(), shift_p(by_subject.mean(axis=1)), t_test.pvalue


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--noise", type=int, default=1000)
    parser.add_argument("--shuffles", type=int, default=200)
    parser.add_argument("--shifts", type=int, default=39)
    args = parser.parse_args()
    bench, model, rng = (
        Bench(args.study, args.shifts),
        load_model(args.model),
        np.random.default_rng(0),
    )
    features = [
        np.hstack([layer.values for layer in read_layers(model, run, Design().context)])
        for run in bench.study.runs
    ]
    cases = {
        "score of a noise regressor": (
            args.noise,
            lambda f: rng.standard_normal((len(f), 1)),
            False,
        ),
        "gain of a noise regressor": (args.noise, lambda f: rng.standard_normal((len(f), 1)), True),
        "gain of shuffled words": (args.shuffles, rng.permutation, True),
    }
    for name, (n, make, gain) in cases.items():
        values, ours, peer = np.array(
            [bench.test([*map(make, features)], gain=gain) for _ in range(n)]
        ).T
        figures = {
            "mean": values.mean(),
            "sd": values.std(ddof=1),
            "above_zero": np.mean(values > 0),
        }
        figures |= {"shifts_pass": np.mean(ours <= 0.05), "t_test_passes": np.mean(peer <= 0.05)}
        print(
            json.dumps({"name": name, "n": n} | {k: round(v, 4) for k, v in figures.items()}),
            flush=True,
        )


if __name__ == "__main__":
    main()
