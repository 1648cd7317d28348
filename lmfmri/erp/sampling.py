"""The PyMC model, compiled once for any data, and its posterior as an ArviZ trace."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import arviz
import numpy as np
import nutpie
import pymc
import pytensor
from nutpie.compiled_pyfunc import from_pyfunc
from scipy.special import expit
from threadpoolctl import threadpool_limits

from lmfmri.arrays import Array
from lmfmri.erp.collapsed import (
    N_SCALES,
    Scales,
    Sums,
    draw_coefficients,
    log_likelihood,
    summarise,
)
from lmfmri.erp.data import BLOCKS, ErpData

CHAINS, DRAWS = 4, 1000
_SD_RATE, _LKJ_ETA, _SIGMA_SCALE = 1.0, 2.0, 20.0


@dataclass(frozen=True)
class Posterior:
    """The draws of one fit.

    `scales` and `coefficients` have the draws of all chains on their first axis.
    """

    scales: Scales
    coefficients: Array
    trace: Any


class _Likelihood(pytensor.graph.Op):  # type: ignore[misc]
    """The collapsed likelihood and its gradient, for whichever `sums` it has been given."""

    sums: Sums

    def make_node(self, scales: Any) -> Any:
        return pytensor.graph.Apply(self, [scales], [pytensor.tensor.dscalar(), scales.type()])

    def perform(self, node: Any, inputs: list[Array], outputs: list[list[Any]]) -> None:
        with np.errstate(all="ignore"):  # the sampler rejects a point whose density is NaN
            value, outputs[1][0] = log_likelihood(Scales.of(inputs[0]), self.sums)
        outputs[0][0] = np.asarray(value)

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list[Any]:
        return [gradients[0] * outputs[1]]


@cache
def compiled_model() -> tuple[_Likelihood, Any]:
    """Return the likelihood, and the log-density and gradient of the unconstrained parameters.

    Every fit has the same parameters. Those that it has no use for follow their prior.
    """
    likelihood, n = _Likelihood(), len(BLOCKS)
    with pymc.Model(check_bounds=False) as model:
        # On a log scale this prior ends in a wall, which causes divergences; under softplus not.
        softplus = pymc.distributions.transforms.log_exp_m1
        sd = pymc.Exponential("sd", _SD_RATE, shape=2 * n + 1, default_transform=softplus)
        # For two variables, LKJ(eta) is a Beta(eta, eta) stretched over (-1, 1).
        unit = pymc.Beta("unit_correlation", _LKJ_ETA, _LKJ_ETA, shape=n)
        sigma = pymc.HalfCauchy("sigma", _SIGMA_SCALE, shape=1)
        pymc.Potential("amplitude", likelihood(_join(pytensor.tensor, sd, unit, sigma))[0])
    free = pytensor.tensor.dvector()
    parts = dict(zip(model.value_vars, pytensor.tensor.split(free, [2 * n + 1, n, 1]), strict=True))
    density = pytensor.graph.graph_replace(model.logp(), parts)
    with warnings.catch_warnings():  # the likelihood is NumPy code, and is meant to run as such
        warnings.filterwarnings("ignore", "Numba will use object mode")
        outputs = [density, pytensor.grad(density, free)]
        function = pytensor.function([free], outputs, mode="NUMBA", trust_input=True)
    return likelihood, function


def _join(xp: Any, sd: Any, unit_correlation: Any, sigma: Any) -> Any:
    return xp.concatenate([sd[..., :-1], 2 * unit_correlation - 1, sd[..., -1:], sigma], axis=-1)


def draw_prior_scales(rng: np.random.Generator) -> Scales:
    sd = rng.exponential(1 / _SD_RATE, 2 * len(BLOCKS) + 1)
    unit = rng.beta(_LKJ_ETA, _LKJ_ETA, len(BLOCKS))
    return Scales.of(_join(np, sd, unit, _SIGMA_SCALE * np.abs(rng.standard_cauchy(1))))


def sample(
    data: ErpData, *, careful: bool = False, chains: int = CHAINS, draws: int = DRAWS
) -> Posterior:
    """Run the chains in turn, on one core. `careful` takes smaller steps after longer tuning."""
    likelihood, function = compiled_model()
    likelihood.sums = sums = summarise(data.standardised())
    # A healthy fit needs a depth of about three, and the limit bounds the time of a hopeless one.
    effort = (
        {"tune": 1000, "target_accept": 0.98} if careful else {"tune": 300, "target_accept": 0.8}
    )
    effort["maxdepth"] = 7 if careful else 5

    def density(free: Array) -> tuple[float, Array]:
        value, gradient = function(free)
        return float(value), gradient

    sampler = from_pyfunc(
        N_SCALES,
        lambda: density,
        lambda *seeds: lambda free: {"free": free},
        [np.dtype(float)],
        [(N_SCALES,)],
        ["free"],
    )
    with threadpool_limits(1):
        found = nutpie.sample(
            sampler, draws=draws, chains=chains, cores=1, seed=1, save_warmup=False,
            progress_bar=False, **effort,
        )  # fmt: skip
        soft_sd, log_odds, log_sigma = np.hsplit(
            np.concatenate(found.posterior["free"].to_numpy()), [2 * len(BLOCKS) + 1, N_SCALES - 1]
        )
        values = _join(np, np.logaddexp(0, soft_sd), expit(log_odds), np.exp(log_sigma))
        coefficients = draw_coefficients(
            data, sums, list(map(Scales.of, values)), np.random.default_rng(2)
        )
    scales, coefficients = in_own_unit(data, Scales.of(values), coefficients)
    trace = _name_draws(data, scales, coefficients, chains, has_cells=sums.totals[1] > 0)
    trace["sample_stats"] = found.sample_stats
    return Posterior(scales, coefficients, trace)


def in_own_unit(data: ErpData, scales: Scales, coefficients: Array) -> tuple[Scales, Array]:
    """Turn draws from the unit of the priors into that of the amplitudes."""
    scaled = Scales(*(data.unit * values for values in scales))
    shift = np.where(np.arange(coefficients.shape[-1]) == 0, data.centre, 0)  # of the intercept
    return scaled._replace(correlation=scales.correlation), data.unit * coefficients + shift


def _name_draws(
    data: ErpData, scales: Scales, coefficients: Array, chains: int, *, has_cells: bool
) -> Any:
    drawn = {name: coefficients[:, at] for name, at in data.columns.items()}
    variables: dict[str, tuple[list[str], Any]] = {"sigma": ([], scales.sigma)}
    for index, effect in enumerate(
        ["intercept", "slope"] if data.predictor.any() else ["intercept"]
    ):
        variables[effect] = ([], drawn[effect][:, 0])
        for name in data.groupings:
            variables[f"{name}_{effect}"] = ([name], np.hsplit(drawn[name], 2)[index])
            variables[f"{name}_{effect}_sd"] = ([], scales[index][:, BLOCKS.index(name)])
            if effect == "slope":
                correlation = scales.correlation[:, BLOCKS.index(name)]
                variables[f"{name}_correlation"] = ([], correlation)
    if data.covariates:
        slopes = drawn["covariates"].reshape(len(coefficients), len(data.covariates), -1)
        variables["covariate_slope"] = (["covariate", "component"], slopes)
    if has_cells:
        variables["item_sd"] = ([], scales.item_sd)
    elif data.has_item_slopes:
        for name, values in zip(
            ("item_sd", "item_slope_sd", "item_correlation"), scales, strict=False
        ):
            variables[name] = ([], values[:, BLOCKS.index("cell")])
    posterior = {name: np.stack(np.split(draws, chains)) for name, (_, draws) in variables.items()}
    return arviz.from_dict(
        {"posterior": posterior, "observed_data": {"amplitude": data.amplitude}},
        coords={**data.levels, "covariate": list(data.covariates)},
        dims={name: dims for name, (dims, _) in variables.items()} | {"amplitude": ["row"]},
    )


@dataclass(frozen=True)
class Diagnostics:
    """R-hat and bulk ESS per parameter; `efficiency` is the mean ESS of the mean, per draw."""

    rhat: Array
    ess: Array
    efficiency: float
    divergences: int


def diagnose(trace: Any) -> Diagnostics:
    def flat(values: Any) -> Array:
        return np.concatenate([variable.to_numpy().ravel() for variable in values.values()])

    n_draws = trace.posterior.sizes["chain"] * trace.posterior.sizes["draw"]
    return Diagnostics(
        flat(arviz.rhat(trace)),
        flat(arviz.ess(trace)),
        float(flat(arviz.ess(trace, method="mean")).mean() / n_draws),
        int(trace.sample_stats["diverging"].sum()),
    )
