"""Layers and checkpoints on the voxel set alone, against the same on all voxels."""

import numpy as np
from builders import make_tiny_model, write_study
from test_ridge import problem

from lmfmri import api
from lmfmri.encoding import PAPER_ALPHAS
from lmfmri.encoding.gain import GainSolver
from lmfmri.sweep import Controls, Revisions, Sweep


def test_each_fold_is_scored_as_if_its_own_set_were_all(rng):
    designs, responses = problem(rng, n_voxels=60)
    solver = GainSolver(designs, [[run[:, :2] for run in designs]], PAPER_ALPHAS, widen=True)
    counted = rng.random((4, 60)) < 0.3
    found = solver.score(responses, counted=counted)
    for fold, own in enumerate(counted):
        alone = solver.score([run[:, own] for run in responses])
        np.testing.assert_allclose(
            found.model.fold_r[fold, own], alone.model.fold_r[fold], atol=1e-5
        )
        np.testing.assert_allclose(found.gain[fold, own], alone.gain[fold], atol=1e-5)


def test_curves_are_those_of_whole_maps_if_voxels_choose_alone(tmp_path):
    study = write_study(tmp_path / "study", n_subjects=4, n_scans=60, n_channels=1100)
    for run in (1, 2, 3):
        files = sorted(study.parent.glob(f"s?_run{run}.npy"))
        common = np.mean([np.load(file)[:, :1] for file in files], axis=0)
        for file in files:
            np.save(file, np.load(file) + 0.2 * common * (np.arange(1100) % 4 == 0))
    for step in (0, 1, 2):
        make_tiny_model(tmp_path / f"model/step{step}", "gpt2", initializer_range=0.1 * (step + 1))
    models, found = [Revisions(model=str(tmp_path / "model"), steps=[0, 1, 2])], []
    for whole in (False, True):
        controls = Controls(layers=True, whole_maps=whole, shifts=0, gain=False)
        sweep = Sweep(study=study, models=models, controls=controls, alpha_choice="voxel")
        results = api.run(sweep, tmp_path / "out")
        (layers,) = results.summaries("layers").values()
        found.append((results[0].curves, layers))
    (curves, layers), (all_curves, all_layers) = found
    for name in ("layer_score", "brain_score"):
        np.testing.assert_allclose(curves[name], all_curves[name], atol=1e-6)
    # Other voxels have a say in which layer is best, so that choice itself may differ.
    *each_layer, best = layers["folds"]
    assert (np.abs(each_layer - best).min(axis=0) < 2e-3).all()
    assert np.isfinite(all_layers["best_layer"]).all()
    assert 0.24 < np.isfinite(layers["best_layer"]).mean() < 0.5
