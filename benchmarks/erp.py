"""The ERP model on SIMULATED trials of the paper's size: 24 x 1,726 x 6 = 248,544 rows.

Sampling is beside the paper's form, with one term per row, under the same sampler. That would take
hours. So a short run times its gradient, and a whole run of the same density, made cheap, counts
its gradients and effective draws. The peer is credited with using all cores; ours uses one.
LOO is beside `arviz.loo` on a share of the rows, whose time is scaled up to all.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from erp_reference import arviz_efficiency, row_by_row_model, simulate_trials
from harness import report, seconds
from scipy import stats
from threadpoolctl import threadpool_limits

from lmfmri.actors.capacity import allowed_cpus
from lmfmri.erp.data import make_data
from lmfmri.erp.loo import estimate_loo
from lmfmri.erp.sampling import CHAINS, DRAWS, arviz, compiled_model, diagnose, nutpie, sample

PEER_LOO_ROWS = 20_000


def peer_sampling(data, cores):
    """Return the seconds that it would take, its least ESS, and its divergences."""
    options = {"seed": 0, "progress_bar": False, "target_accept": 0.95}

    def n_steps(trace):
        return float(trace.sample_stats.n_steps.sum() + trace.warmup_sample_stats.n_steps.sum())

    with threadpool_limits(1):
        by_rows = nutpie.compile_pymc_model(row_by_row_model(data))
        took, short = seconds(
            nutpie.sample, by_rows, chains=1, tune=20, draws=20, maxdepth=4, **options
        )
        cheap = nutpie.compile_pymc_model(row_by_row_model(data, shortcut=True))
        whole = nutpie.sample(cheap, chains=CHAINS, draws=DRAWS, **options)
    names = ["intercept", "slope", "sigma", *data.groupings]
    ess = arviz.ess(whole, var_names=names + [f"{name}_cov_stds" for name in data.groupings])
    least, divergences = min(float(v.min()) for v in ess.values()), whole.sample_stats.diverging
    return took / n_steps(short) * n_steps(whole) / cores, least, int(divergences.sum())


def compare_loo(data, posterior, efficiency):
    ours, found = seconds(estimate_loo, data, posterior.scales, posterior.coefficients, efficiency)
    tracemalloc.start()
    estimate_loo(data, posterior.scales, posterior.coefficients, efficiency, allowed_cpus())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    mean = posterior.coefficients @ data.matrix()[:PEER_LOO_ROWS].T
    pointwise = stats.norm.logpdf(
        data.amplitude[:PEER_LOO_ROWS], mean, posterior.scales.sigma[:, None]
    )
    given = {"amplitude": pointwise.reshape(CHAINS, DRAWS, -1)}
    trace, reff = (
        arviz.from_dict({"log_likelihood": given}),
        arviz_efficiency(efficiency, len(mean)),
    )
    peer, expected = seconds(arviz.loo, trace, pointwise=True, reff=reff)
    error = float(np.abs(found.elpd[:PEER_LOO_ROWS] - expected.elpd_i).max())
    assert error < 1e-9, f"elpd is off by {error}"
    report("LOO, one thread", ours, peer * len(found.elpd) / PEER_LOO_ROWS, "s", error=error)
    report(
        "LOO, memory against one copy of the matrix",
        peak / 1e9,
        8e-9 * found.elpd.size * len(mean),
        "GB",
    )


def time_the_command(trials, model):
    """From cold: a new store, and no compiled code."""
    with tempfile.TemporaryDirectory() as folder:
        trials.rows.join(trials.predictors).assign(simulated=1).to_csv(Path(folder, "trials.csv"))
        command = [
            sys.executable,
            "-m",
            "lmfmri",
            "erp",
            "trials.csv",
            "--out=out",
            f"--model={model}",
        ]
        command += [f"--predictor={name}" for name in trials.predictors]
        environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder}/compiled"}
        took, _ = seconds(
            subprocess.run, command, cwd=folder, env=environment, check=True, stdout=sys.stderr
        )
    report(f"lmfmri erp, three predictors, {model} model, against the budget", took, 120, "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["sampling", "peer", "loo", "command"])
    args, cores = parser.parse_args(), allowed_cpus()
    if "sampling" in args.parts:
        compiled_model()
        for model, item_sd in (("items", 0.5), ("paper", 0)):
            data = make_data(simulate_trials(item_sd=item_sd), "a", model)
            took, posterior = seconds(sample, data)
            found = diagnose(posterior.trace)
            quality = {"max_rhat": round(found.rhat.max(), 4), "min_ess": round(found.ess.min())}
            name = f"sampling the {model} model, against the budget"
            report(name, took, 10, "s", **quality, divergences=found.divergences)
        if "loo" in args.parts:
            compare_loo(data, posterior, found.efficiency)
        if "peer" in args.parts:
            peer, ess, divergences = peer_sampling(data, cores)
            more = {"peer_s": round(peer), "peer_ess": round(ess), "peer_divergences": divergences}
            rates = found.ess.min() / took, ess / peer
            report("effective samples", *rates, "1/s", higher_is_better=True, **more)
    if "command" in args.parts:
        time_the_command(simulate_trials(), "paper")
        time_the_command(simulate_trials(item_sd=0.5), "items")


if __name__ == "__main__":
    main()
