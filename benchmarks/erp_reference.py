"""The ERP model as the paper writes it, with one term per row, and simulated trials for it."""

import math

import numpy as np
import pandas

from lmfmri.erp.data import GROUPINGS
from lmfmri.erp.trials.selection import LABELS, Trials

SLOPES = [0.13, -0.15, -0.21, 0.03, 0.13, 0.15]  # near those of the real data


def simulate_trials(n_participants=24, n_items=1726, n_components=6, item_sd=0.0, seed=0):
    """Three correlated predictors, of which the amplitudes follow the first."""
    rng = np.random.default_rng(seed)
    shape = (n_participants, n_items, n_components)
    participant, item, component = np.indices(shape).reshape(3, -1)
    word_class = np.arange(n_items) % 2
    first = rng.gamma(3, 1.8, n_items) + 2 * word_class
    noisy = {"a": first, "b": first + rng.normal(0, 3, n_items), "c": rng.gamma(3, 2, n_items)}
    slope = np.resize(SLOPES, n_components)[component] + 0.05 * word_class[item]
    slope += rng.normal(0, 0.05, n_participants)[participant]
    amplitude = slope * ((first - first.mean()) / first.std())[item]
    for codes, sd in ((participant, 0.3), (component, 0.3), (item * shape[2] + component, item_sd)):
        amplitude += rng.normal(0, sd, codes.max() + 1)[codes]
    amplitude += rng.normal(0, 4.8, len(amplitude))
    labels = zip(LABELS, (participant, item, component, word_class[item]), strict=True)
    rows = pandas.DataFrame({name: pandas.Categorical(codes.astype(str)) for name, codes in labels})
    predictors = pandas.DataFrame({name: values[item] for name, values in noisy.items()})
    nothing = pandas.DataFrame(index=rows.index)
    return Trials(rows.assign(amplitude=amplitude), predictors, nothing, [], {}, simulated=True)


def arviz_efficiency(efficiency, n_draws):
    """Return the efficiency at which ArviZ smooths as many draws as lmfmri does at this one.

    ArviZ rounds the length of the tail down, and lmfmri rounds it up.
    """
    return 9 * n_draws / (math.ceil(3 * math.sqrt(n_draws / efficiency)) + 0.5) ** 2


def row_by_row_model(data, *, shortcut=False):
    """Non-centred, with PyMC's own LKJ. The items model also gets its covariates and cells.

    For the paper's model, `shortcut` gives the same density from a QR factor of the rows.
    """
    import pymc

    with pymc.Model() as model:
        intercept, slope = pymc.Normal("intercept", 0, 1), pymc.Normal("slope", 0, 0.5)
        for name in GROUPINGS:
            if (n := len(data.levels[name])) > 1:
                sds = pymc.Exponential.dist(1.0, shape=2)
                root, *_ = pymc.LKJCholeskyCov(f"{name}_cov", n=2, eta=2, sd_dist=sds)
                offsets = pymc.Deterministic(name, root @ pymc.Normal(f"{name}_z", shape=(2, n)))
                intercept += offsets[0][data.codes[name]]
                slope += offsets[1][data.codes[name]]
        component, n_components = data.codes["component"], len(data.levels["component"])
        for name, values in data.covariates.items():
            weights = pymc.Normal(name, 0, data.amplitude.std(), shape=n_components)
            intercept += weights[component] * values
        if data.by_item:
            cells = pymc.Normal("cell_z", shape=len(data.levels["item"]) * n_components)
            own = cells[data.codes["item"] * n_components + component]
            intercept += pymc.Exponential("item_sd", 1.0) * own
        mean, sigma = intercept + slope * data.predictor, pymc.HalfCauchy("sigma", 20)
        if shortcut:
            root = np.linalg.qr(np.column_stack([data.matrix().toarray(), data.amplitude]), "r")
            terms = [model[name].ravel() for name in ("intercept", "slope", *data.groupings)]
            misfit = ((root[:, :-1] @ pymc.math.concatenate(terms) - root[:, -1]) ** 2).sum()
            n_rows = len(data.amplitude)
            pymc.Potential("amplitude", -n_rows * pymc.math.log(sigma) - misfit / (2 * sigma**2))
        else:
            pymc.Normal("amplitude", mean, sigma, observed=data.amplitude)
    return model
