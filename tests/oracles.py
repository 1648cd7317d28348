"""Slow and obvious versions of the fast paths."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score


def correlate(a, b):
    return np.array([np.corrcoef(x, y)[0, 1] for x, y in zip(a.T, b.T, strict=True)])


def brute_force_ridge(designs, responses, alphas, criterion="r"):
    """Return mean inner scores and test correlations, each (alphas, runs, voxels)."""
    xs, ys = (
        [np.float64(a) - np.float64(a).mean(0) for a in runs] for runs in (designs, responses)
    )
    runs = range(len(xs))

    def predict(alpha, run, left_out):
        train = [n for n in runs if n not in left_out]
        model = Ridge(alpha=alpha, solver="svd")
        model.fit(np.vstack([xs[n] for n in train]), np.vstack([ys[n] for n in train]))
        return model.predict(xs[run]).reshape(ys[run].shape)

    def score(run, prediction):
        if criterion == "r":
            return correlate(ys[run], prediction)
        return r2_score(ys[run], prediction, multioutput="raw_values")

    inner = [
        [np.mean([score(v, predict(a, v, {t, v})) for v in runs if v != t], axis=0) for t in runs]
        for a in alphas
    ]
    test = [[correlate(ys[t], predict(a, t, {t})) for t in runs] for a in alphas]
    return np.array(inner), np.array(test)


def shared_choice(inner, test, n_scans):
    """Return one pool's (folds, voxels) R, from its (fits, folds, voxels) scores."""
    inner, test = np.array(inner), np.array(test)
    chosen = np.empty(test.shape[1:])
    for (fold, voxel), _ in np.ndenumerate(chosen):
        own, common = inner[:, fold, voxel], inner[:, fold].mean(axis=1).argmax()
        is_clear = own.max() > own[common] + 4.5 / np.sqrt(n_scans)
        chosen[fold, voxel] = test[own.argmax() if is_clear else common, fold, voxel]
    return chosen


def assert_matches_brute_force(scores, designs, responses, alphas, criterion="r"):
    """Each chosen alpha is the best within rounding, and its R is the oracle's within 1e-5."""
    inner, test = brute_force_ridge(designs, responses, sorted(alphas), criterion)
    chosen = np.searchsorted(sorted(alphas), scores.fold_alpha)[None]
    np.testing.assert_allclose(np.take_along_axis(inner, chosen, 0)[0], inner.max(0), 0, 1e-6)
    np.testing.assert_allclose(scores.fold_inner, inner.max(0), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(scores.fold_r, np.take_along_axis(test, chosen, 0)[0], 0, 1e-5)
