"""Choices that the voxels of a pool share."""

import numpy as np
import pytest
from oracles import brute_force_ridge, shared_choice
from test_ridge import DEVICES, problem

from lmfmri.encoding import PAPER_ALPHAS, nested_ridge
from lmfmri.encoding.gain import GainSolver


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(3))
def test_a_voxel_takes_its_pools_alpha_unless_another_is_clearly_better(seed, device):
    rng, alphas = np.random.default_rng(seed), [3000, 30, 0.1]
    designs, responses = problem(rng, (150, 140, 160, 150), n_features=30, n_voxels=20)
    for x, y in zip(designs, responses, strict=True):
        x[:, 0] *= 0.02
        y[:, 3] = x[:, 0]  # only the smallest alpha can fit this voxel
    inner, test = brute_force_ridge(designs, responses, alphas, "r")
    expected = [
        shared_choice(inner[..., at], test[..., at], 600) for at in (np.s_[:12], np.s_[12:])
    ]
    found = GainSolver(designs, [], alphas, device=device).score(responses, [12, 8]).model
    np.testing.assert_allclose(found.fold_r, np.hstack(expected), atol=1e-5)
    assert (found.fold_alpha[:, 3] == 0.1).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("widen", [False, True])
def test_without_sharing_the_choice_is_that_of_nested_ridge(rng, widen, device):
    designs, responses = problem(rng, (90, 80, 100, 90), n_features=20, n_voxels=40)
    responses[1][:, 5] = np.nan
    solver = GainSolver(designs, [], [300, 1000], widen=widen, share_alpha=False, device=device)
    found = solver.score(responses).model
    expected = nested_ridge(designs, responses, [300, 1000], widen=widen, device="cpu")
    np.testing.assert_allclose(found.fold_r, expected.fold_r, atol=1e-5)
    np.testing.assert_allclose(found.fold_alpha, expected.fold_alpha)


def test_pools_scored_together_equal_pools_scored_apart(rng):
    both, responses = problem(rng, n_voxels=30)
    groups = [[run[:, :1] for run in both], [run[:, 1:3] for run in both]]
    solver = GainSolver([run[:, 3:] for run in both], groups, [300, 1000], widen=True)
    together = solver.score(responses, [10, 20])
    apart = [solver.score([run[:, at] for run in responses]) for at in (np.s_[:10], np.s_[10:])]
    for part in (lambda found: found.model.fold_r, lambda found: found.gain):
        np.testing.assert_allclose(part(together), np.hstack(list(map(part, apart))), atol=1e-5)


def test_idle_nuisance_regressors_do_not_weaken_the_baseline(rng):
    rate, idle, designs = (rng.standard_normal((6, 55, n)) for n in (1, 6, 20))
    responses = 0.1 * rate + rng.standard_normal((6, 55, 200))
    found = GainSolver(designs, [rate, idle], PAPER_ALPHAS).score(responses)
    assert found.baseline.mean() > nested_ridge(rate, responses).r.mean() - 0.005
