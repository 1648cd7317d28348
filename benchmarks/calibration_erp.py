"""How often the ERP model finds a slope in real trials, with none there and with one planted.

Each predictor is noise. It has one value per item or, for "within", also varies between an item's
trials. A planted slope per item that averages to zero must not be taken for a common slope.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import rate

from lmfmri.erp import effects
from lmfmri.erp.data import make_data
from lmfmri.erp.loo import estimate_loo, total_and_error
from lmfmri.erp.sampling import sample
from lmfmri.erp.settings import NO_PREDICTOR
from lmfmri.erp.trials.file import TrialFile
from lmfmri.erp.trials.selection import load_trials

PLANTED, ITEM_SLOPE_SD = 0.5, 1.5  # in the amplitudes' unit, per SD of the predictor


def fit(data):
    """Return the slope's 95% interval, and each item's elpd."""
    posterior = sample(data, chains=1, draws=400)
    slopes = effects.slopes(data, posterior.coefficients)["component_slope"][:, 0]
    loo = estimate_loo(data, posterior.scales, posterior.coefficients, 1)
    return np.quantile(slopes, [0.025, 0.975]), loo.item_elpd


def case(trials, rng, n, *, within, planted):
    item, covered, found, preferred = trials.codes("item"), [], [], []
    for _ in range(n):
        x = rng.standard_normal(len(item)) if within else rng.standard_normal(item.max() + 1)[item]
        x = (x - x.mean()) / x.std()
        slopes = planted + rng.normal(0, ITEM_SLOPE_SD if within else 0, item.max() + 1)[item]
        rows = trials.rows.assign(amplitude=trials.rows["amplitude"] + slopes * x)
        own = replace(trials, rows=rows, predictors=trials.predictors.assign(x=x))
        (low, high), elpd = fit(make_data(own, "x", "items"))
        covered.append(low <= planted <= high)
        found.append(low > 0 or high < 0)
        if not within:
            gain, error = total_and_error(elpd - fit(make_data(own, NO_PREDICTOR, "items"))[1])
            preferred.append(gain > 2 * error)
    label = f"{'within items' if within else 'by item'}, planted {planted}"
    rate(f"slope's interval covers: {label}", covered)
    rate(f"slope's interval leaves out zero: {label}", found)
    if preferred:
        rate(f"elpd beats no predictor: {label}", preferred)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--items", type=int, default=200, help="the first so many are used")
    parser.add_argument("--fits", type=int, default=100)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    trials = load_trials(TrialFile(trials=args.trials))
    trials = trials.take(trials.codes("item") < args.items)
    case(trials, rng, args.fits, within=False, planted=0)
    case(trials, rng, args.fits, within=True, planted=0)
    case(trials, rng, args.fits // 4, within=False, planted=PLANTED)


if __name__ == "__main__":
    main()
