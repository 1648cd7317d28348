"""Nested ridge beside himalaya's KernelRidgeCV, on simulated data of the paper's size.

Both sides get the same runs, folds and alphas, choose by correlation, and take subjects stacked.
himalaya fits one outer fold, and its time is multiplied by the number of folds.
"""

import argparse

import numpy as np
import torch
from harness import report, seconds
from scipy.stats import zscore
from threadpoolctl import threadpool_info

from lmfmri.encoding import PAPER_ALPHAS, hrf_matrix, nested_ridge

SCANS = [282, 298, 340, 303, 265, 343, 325, 292, 368]
CHECKED = 500  # voxels whose R is compared with a direct solve at the nearest alpha
TEST_RUN = 3  # 303 scans: the run nearest to the mean length


def simulate(n_features, n_voxels, seed=0):
    """Designs from five tokens a scan, and voxels that follow them to varying degrees."""
    rng = np.random.default_rng(seed)
    spectrum = np.arange(1, n_features + 1) ** -0.5
    weights = rng.standard_normal((min(n_features, 64), n_voxels), dtype=np.float32)
    weights *= rng.uniform(0, 0.3, n_voxels).astype(np.float32) ** 2 * 10
    designs, responses = [], []
    for n_scans in SCANS:
        features = (rng.standard_normal((5 * n_scans, n_features)) + 0.5) * spectrum
        features *= max(1, n_features / 768) ** 0.5 / np.linalg.norm(features, axis=1).mean()
        times = np.sort(rng.uniform(0, 2 * n_scans, 5 * n_scans))
        design = (hrf_matrix(times, 2.0 * np.arange(n_scans)) @ features).astype(np.float32)
        response = rng.standard_normal((n_scans, n_voxels), dtype=np.float32)
        response += design[:, : len(weights)] @ weights
        designs.append(design - design.mean(axis=0))
        responses.append(response - response.mean(axis=0))
    return designs, responses


def himalaya_fold(designs, responses, backend, batch):
    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.scoring import correlation_score

    library = set_backend(backend)
    train = [run for run in range(len(designs)) if run != TEST_RUN]
    labels = np.repeat(train, [len(designs[run]) for run in train])
    folds = [(np.flatnonzero(labels != run), np.flatnonzero(labels == run)) for run in train]
    options = {"score_func": correlation_score, "n_targets_batch": batch}
    options |= {"n_targets_batch_refit": batch, "n_alphas_batch": len(PAPER_ALPHAS)}
    model = KernelRidgeCV(alphas=np.array(PAPER_ALPHAS), cv=folds, solver_params=options)
    model.fit(*(np.vstack([arrays[run] for run in train]) for arrays in (designs, responses)))
    r = correlation_score(responses[TEST_RUN], model.predict(designs[TEST_RUN]))
    return library.to_numpy(r)


def exact_scores(designs, responses):
    """Return the test run's (alphas, voxels) correlations, solved directly in float64."""
    x, y = (
        np.vstack(runs[:TEST_RUN] + runs[TEST_RUN + 1 :], dtype="f8")
        for runs in (designs, responses)
    )
    kernel, cross, identity = x @ x.T, designs[TEST_RUN] @ x.T, np.eye(len(x))
    predictions = [cross @ np.linalg.solve(kernel + alpha * identity, y) for alpha in PAPER_ALPHAS]
    return np.mean(zscore(predictions, axis=1) * zscore(np.float64(responses[TEST_RUN])), axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, default=3840)
    parser.add_argument("--voxels", type=int, default=26164)
    parser.add_argument("--subjects", type=int, default=3, help="for the cost of each further one")
    parser.add_argument("--repeats", type=int, default=1, help="each side's best time is kept")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer-backend", help="default: numpy on a CPU, torch_cuda on a GPU")
    parser.add_argument("--peer-batch", type=int, default=500, help="voxels; tuned on a CPU")
    args = parser.parse_args()
    backend = args.peer_backend or ("numpy" if args.device == "cpu" else "torch_cuda")
    designs, responses = simulate(args.features, args.voxels * args.subjects)

    ours, peer = {}, {}
    for n in [1, args.subjects] * args.repeats:
        stacked = [run[:, : n * args.voxels] for run in responses]
        took, scores = seconds(nested_ridge, designs, stacked, device=args.device)
        ours[n] = min(took, ours.get(n, np.inf))
        took, peer_r = seconds(himalaya_fold, designs, stacked, backend, args.peer_batch)
        peer[n] = min(took * len(SCANS), peer.get(n, np.inf))

    exact = exact_scores(designs, [run[:, :CHECKED] for run in responses])
    errors = [np.abs(exact - r[:CHECKED]).min(0).max() for r in (scores.fold_r[TEST_RUN], peer_r)]
    assert errors[0] < 1e-5, f"lmfmri is off by {errors[0]}"
    kernels = sorted({pool["architecture"] for pool in threadpool_info() if "architecture" in pool})
    more = {"our_error": float(f"{errors[0]:.1g}"), "peer_error": float(f"{errors[1]:.1g}")}
    more |= {"threads": torch.get_num_threads(), "openblas": kernels, "features": args.features}
    report("ridge, one subject", ours[1], peer[1], "s", **more)
    further = [(side[args.subjects] - side[1]) / (args.subjects - 1) for side in (ours, peer)]
    report("ridge, each further subject", *further, "s", **more)


if __name__ == "__main__":
    main()
