"""The ERP model on SIMULATED trials of the paper's size: 24 x 1,726 x 6 = 248,544 rows.

Sampling is beside the same model with one term per row, under the same sampler. That peer takes
a few draws; its time per draw is extrapolated to four tuned chains of 1,000 that share the
cores perfectly, and it is credited with the effective sample size that ours reached.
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
from erp_reference import row_by_row_model, simulate_trials
from harness import report, seconds
from scipy import stats
from threadpoolctl import threadpool_limits

from lmfmri.actors.runtime import allowed_cpus
from lmfmri.erp.design import make_design
from lmfmri.erp.loo import estimate_loo
from lmfmri.erp.sampling import CHAINS, DRAWS, arviz, compiled_model, diagnose, nutpie, sample

PEER_LOO_ROWS = 20_000
TUNE = 400  # nutpie's default


def peer_sampling(design, n_draws, cores):
    """Time its gradient at full size; count its steps and effective draws in a short run."""
    compiled = nutpie.compile_pymc_model(row_by_row_model(design))
    with threadpool_limits(1):
        options = {"chains": cores, "cores": cores, "seed": 0, "progress_bar": False}
        took, trace = seconds(
            nutpie.sample, compiled, tune=n_draws, draws=n_draws, target_accept=0.95, **options
        )
    steps = trace.sample_stats.n_steps
    per_step = took / float(steps.sum() + trace.warmup_sample_stats.n_steps.sum())
    return per_step * float(steps.mean()) * CHAINS * (TUNE + DRAWS), float(steps.mean())


def compare_loo(design, posterior, efficiency):
    ours, found = seconds(
        estimate_loo, design, posterior.scales, posterior.coefficients, efficiency
    )
    tracemalloc.start()
    estimate_loo(design, posterior.scales, posterior.coefficients, efficiency, allowed_cpus())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    mean = posterior.coefficients @ design.matrix()[:PEER_LOO_ROWS].T
    pointwise = stats.norm.logpdf(
        design.amplitude[:PEER_LOO_ROWS], mean, posterior.scales.sigma[:, None]
    )
    trace = arviz.from_dict(log_likelihood={"amplitude": pointwise.reshape(CHAINS, DRAWS, -1)})
    peer, expected = seconds(arviz.loo, trace, pointwise=True, reff=efficiency)
    error = float(np.abs(found.elpd[:PEER_LOO_ROWS] - expected.loo_i).max())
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
    parser.add_argument("--peer-draws", type=int, default=25, help="to tune, and again to keep")
    args, cores = parser.parse_args(), allowed_cpus()
    if "sampling" in args.parts:
        compiled_model()
        for model, item_sd in (("items", 0.5), ("paper", 0)):
            design = make_design(simulate_trials(item_sd=item_sd), "a", model)
            took, posterior = seconds(sample, design)
            found = diagnose(posterior.trace)
            quality = {"max_rhat": round(found.rhat.max(), 4), "min_ess": round(found.ess.min())}
            name = f"sampling the {model} model, against the budget"
            report(name, took, 10, "s", **quality, divergences=found.divergences)
        if "loo" in args.parts:
            compare_loo(design, posterior, found.efficiency)
        if "peer" in args.parts:
            peer, steps = peer_sampling(design, args.peer_draws, cores)
            rates = found.ess.min() / np.array([took, peer])
            report("effective samples", *rates, "1/s", higher_is_better=True, peer_steps=steps)
    if "command" in args.parts:
        time_the_command(simulate_trials(), "paper")
        time_the_command(simulate_trials(item_sd=0.5), "items")


if __name__ == "__main__":
    main()
