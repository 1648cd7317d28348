"""The collapsed model and its LOO, against the model with one term per row."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from erp_reference import arviz_efficiency, row_by_row_model, simulate_trials
from scipy import linalg, stats

from lmfmri.erp import collapsed, effects
from lmfmri.erp.collapsed import Scales
from lmfmri.erp.data import BLOCKS, GROUPINGS, make_data
from lmfmri.erp.loo import estimate_loo, total_and_error
from lmfmri.erp.psis import leave_one_out
from lmfmri.erp.sampling import arviz, compiled_model, diagnose, draw_prior_scales, nutpie, sample
from lmfmri.errors import InputError

# Participants, items and components. The first three eliminate cells, and the others participants.
SHAPES = [(3, 8, 2), (1, 9, 3), (4, 9, 1), (9, 5, 2), (12, 4, 1)]
FITS = [("paper", "a"), ("items", "a"), ("items", "within")]


def small_design(shape, model, predictor="a", seed=0):
    """Unbalanced, with a covariate. The predictor "within" differs between an item's rows."""
    trials, rng = simulate_trials(*shape, item_sd=1.5, seed=seed), np.random.default_rng(seed)
    kept = rng.random(len(trials.rows)) < 0.85
    predictors = trials.predictors.assign(within=rng.standard_normal(len(kept)))
    trials = replace(trials, predictors=predictors, covariates=trials.predictors[["b"]])
    return replace(make_data(trials.take(kept), predictor, model), centre=0, unit=1)


def covariance_of_cells(data, scales):
    """What the cells' own terms add to the amplitudes' covariance."""
    x, codes = np.column_stack([np.ones_like(data.predictor), data.predictor]), data.codes
    cell = np.equal.outer(*[codes["item"]] * 2) & np.equal.outer(*[codes["component"]] * 2)
    if not data.by_item or cell.sum() == len(x):
        return 0 * cell
    if np.equal.outer(*[data.predictor] * 2)[cell].all():
        return scales.item_sd**2 * cell
    a, b, r = (values[BLOCKS.index("cell")] for values in scales[:3])
    return cell * (x @ [[a * a, r * a * b], [r * a * b, b * b]] @ x.T)


def covariance_by_rows(data, scales):
    """The amplitudes' covariance, written from the model's equation."""
    x, codes = np.column_stack([np.ones_like(data.predictor), data.predictor]), data.codes
    same = {name: each[:, None] == each for name, each in codes.items()}
    total = x @ np.diag([1, 0.25]) @ x.T + scales.sigma**2 * np.eye(len(x))
    for name, a, b, r in zip(GROUPINGS, *scales[:3], strict=False):
        if not same[name].all():
            total += same[name] * (x @ [[a * a, r * a * b], [r * a * b, b * b]] @ x.T)
    for values in data.covariates.values():
        total += same["component"] * np.outer(values, values) * data.amplitude.var()
    return total + covariance_of_cells(data, scales)


@pytest.mark.parametrize("predictor", ["a", "none", "within"])
@pytest.mark.parametrize("model", ["paper", "items"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_density_equals_that_of_all_rows(shape, model, predictor, rng):
    data = small_design(shape, model, predictor)
    for scales in (draw_prior_scales(rng) for _ in range(3)):
        expected = stats.multivariate_normal.logpdf(
            data.amplitude, cov=covariance_by_rows(data, scales)
        )
        found = collapsed.log_likelihood(scales, collapsed.summarise(data))[0]
        assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_pymc_model_has_that_density_with_the_papers_priors_and_its_gradient(shape, fit, rng):
    data, (likelihood, function) = small_design(shape, *fit), compiled_model()
    likelihood.sums = collapsed.summarise(data)

    def by_rows(free):
        sd, r, sigma = np.log1p(np.exp(free[:9])), np.tanh(free[9:13] / 2), np.exp(free[13])
        cov = covariance_by_rows(data, Scales(sd[:4], sd[4:8], r, sd[8], sigma))
        prior = (
            -sd.sum() + np.log(0.75 * (1 - r**2)).sum() + stats.halfcauchy.logpdf(sigma, scale=20)
        )
        jacobian = np.log([*(1 - np.exp(-sd)), *(1 - r**2) / 2, sigma]).sum()
        return stats.multivariate_normal.logpdf(data.amplitude, cov=cov) + prior + jacobian

    free = rng.normal(0.5, 0.7, 14)
    value, gradient = function(free)
    assert value == pytest.approx(by_rows(free))
    expected = [(by_rows(free + step) - by_rows(free - step)) / 2e-5 for step in 1e-5 * np.eye(14)]
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[3]])
def test_coefficients_are_drawn_from_their_exact_conditional(shape, fit, rng):
    data = small_design(shape, *fit)
    scales = Scales.of(np.array([2, 1, 3, 1.5, 3, 2, 1, 2, 0.7, -0.5, 0, 0.4, 2, 3]))
    blocks = [
        np.kron([[a * a, r * a * b], [r * a * b, b * b]], np.eye(len(data.levels[name])))
        for name, a, b, r in zip(GROUPINGS, *scales[:3], strict=False)
    ]
    prior, matrix = (
        linalg.block_diag(np.diag(data.fixed_sds**2), *blocks),
        data.matrix().toarray(),
    )
    gain = prior @ matrix.T @ np.linalg.inv(covariance_by_rows(data, scales))
    draws = collapsed.draw_coefficients(data, collapsed.summarise(data), [scales] * 4000, rng)
    root = np.linalg.cholesky(prior - gain @ matrix @ prior)
    white = np.linalg.solve(root, (draws - gain @ data.amplitude).T)
    assert np.abs(white.mean(axis=1)).max() < 0.07
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 0.09


@pytest.fixture(scope="module")
def fitted():
    data = small_design((6, 14, 3), "items")
    return data, sample(data)


@pytest.mark.slow
def test_the_posterior_equals_the_row_by_row_models():
    """The long tail of a scale needs this many draws for its quantiles to settle."""
    data = small_design((6, 14, 3), "items")
    ours = sample(data, draws=5000).trace.posterior
    compiled = nutpie.compile_pymc_model(row_by_row_model(data))
    theirs = nutpie.sample(
        compiled, chains=4, draws=5000, seed=0, target_accept=0.95, progress_bar=False
    ).posterior
    pairs = [(ours[name], theirs[name]) for name in ("sigma", "intercept", "slope", "item_sd")]
    pairs.append((ours.covariate_slope[:, :, 0], theirs["b"]))
    for name in GROUPINGS:
        pairs.append((ours[f"{name}_correlation"], theirs[f"{name}_cov_corr"][:, :, 0, 1]))
        for n, effect in enumerate(("intercept", "slope")):
            pairs.append((ours[f"{name}_{effect}"], theirs[name][:, :, n]))
            pairs.append((ours[f"{name}_{effect}_sd"], theirs[f"{name}_cov_stds"][:, :, n]))
    for pair in pairs:
        a, b = (np.quantile(draws, [0.1, 0.5, 0.9], axis=(0, 1)) for draws in pair)
        assert (np.abs(a - b) < 0.1 * (b[2] - b[0])).all(), pair[0].name


@pytest.mark.slow
def test_intervals_have_their_nominal_coverage():
    """Data drawn from the prior make every interval exact. The noise is nearly known."""
    rng, covered = np.random.default_rng(0), []
    for predictor in ["a", "within"] * 12:
        data = replace(small_design((5, 12, 3), "items", predictor), covariates={})
        scales, truth = effects.draw_prior(data, rng)
        cells = data.cells() @ effects.draw_cells(data, scales, rng)
        amplitude = data.matrix() @ truth + cells + rng.normal(0, 2, len(cells))
        drawn = sample(replace(data, amplitude=amplitude), chains=1, draws=200).coefficients
        covered.append(np.abs((drawn < truth).mean(axis=0) - 0.5) < np.array([[0.25], [0.45]]))
    assert np.mean(covered, axis=(0, 2)) == pytest.approx([0.5, 0.9], abs=0.08)


def test_a_fit_follows_the_amplitudes_unit():
    trials = simulate_trials(6, 40, 1, item_sd=1.5)
    in_volts = replace(
        trials, rows=trials.rows.assign(amplitude=1e-6 * trials.rows.amplitude + 3e-4)
    )
    first, second = (
        sample(make_data(each, "a", "items"), chains=1, draws=400).trace.posterior
        for each in (trials, in_volts)
    )
    for name in ("slope", "sigma", "item_sd"):
        a, b = first[name].to_numpy(), 1e6 * second[name].to_numpy()
        assert abs(a.mean() - b.mean()) < 0.3 * a.std()
        assert b.std() == pytest.approx(a.std(), rel=0.25)
    assert float(second["intercept"].mean()) == pytest.approx(3e-4, abs=2e-6)


def test_loo_by_row_equals_arviz():
    data = small_design((6, 14, 3), "paper")
    data.amplitude.flags.writeable = True
    data.amplitude[3] = 60
    posterior = sample(data)
    mean, trace = posterior.coefficients @ data.matrix().T, posterior.trace
    pointwise = stats.norm.logpdf(data.amplitude, mean, posterior.scales.sigma[:, None])
    given = arviz.from_dict({"log_likelihood": {"amplitude": pointwise.reshape(4, 1000, -1)}})
    trace["log_likelihood"], efficiency = given.log_likelihood, diagnose(trace).efficiency
    with pytest.warns(UserWarning, match="Pareto"):
        expected = arviz.loo(trace, pointwise=True, reff=arviz_efficiency(efficiency, 4000))
    found = estimate_loo(data, posterior.scales, posterior.coefficients, efficiency, 2)
    np.testing.assert_allclose(found.elpd, expected.elpd_i, rtol=1e-9)
    np.testing.assert_allclose(found.k, expected.pareto_k, atol=1e-7)
    assert found.item_elpd.sum() == pytest.approx(expected.elpd)


@pytest.mark.parametrize("predictor", ["a", "within"])
def test_loo_by_item_and_by_cell_equal_arviz_on_their_joint_densities(predictor):
    data = small_design((6, 14, 3), "items", predictor)
    posterior = sample(data, chains=1, draws=400)
    residuals = data.amplitude - posterior.coefficients @ data.matrix().T
    draws = [Scales(*values) for values in zip(*posterior.scales, strict=True)]
    noise = np.eye(len(data.amplitude))
    whole = np.array([covariance_of_cells(data, each) + each.sigma**2 * noise for each in draws])

    def by_arviz(groups):
        joint = []
        for own in np.unique(groups)[:, None] == groups:
            cov, left = whole[:, own][:, :, own], residuals[:, own]
            quadratic = (left * np.linalg.solve(cov, left[..., None])[..., 0]).sum(axis=1)
            joint.append(-(quadratic + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2)
        weights, k = array_stats.psislw(np.array(joint), arviz_efficiency(0.8, 400))
        return np.log(np.exp(weights + joint).sum(axis=1)), k

    found = estimate_loo(data, posterior.scales, posterior.coefficients, 0.8)
    item, component = data.codes["item"], data.codes["component"]
    np.testing.assert_allclose([found.elpd, found.k], by_arviz(item), atol=1e-7)
    by_cell = [found.cell_elpd.ravel(), found.cell_k.ravel()]
    np.testing.assert_allclose(by_cell, by_arviz(3 * item + component), atol=1e-7)


def test_a_point_without_a_tail_keeps_its_density():
    elpd, k = leave_one_out(np.full((1, 400), 2.0), 1)
    assert (elpd[0], k[0]) == (pytest.approx(-2), np.inf)


def test_the_error_of_a_sum_is_clustered():
    assert total_and_error(np.array([1.0, 3.0])) == (4, 2)


def test_unpooled_slopes_are_each_participants_least_squares(rng):
    data = make_data(simulate_trials(5, 30, 1), "a", "paper")
    coefficients = np.zeros((3, data.matrix().shape[1]))
    coefficients[:, : data.columns["participant"].stop] = rng.standard_normal(12)
    found = effects.unpooled_slopes(
        data, coefficients, effects.slopes(data, coefficients)["participant_slope"]
    )
    rows = [data.codes["participant"] == n for n in range(5)]
    expected = [np.polyfit(data.predictor[own], data.amplitude[own], 1)[0] for own in rows]
    np.testing.assert_allclose(found, expected)


def test_a_crossing_too_large_to_solve_is_refused():
    trials = simulate_trials(600, 1100, 1)
    collapsed.check_size(make_data(trials, "none", "paper"))
    with pytest.raises(InputError, match="600 participants crossed with 1,100 items"):
        collapsed.check_size(make_data(trials, "none", "items"))
