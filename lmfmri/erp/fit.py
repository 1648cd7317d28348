"""One fit, from its data to its entry in the store. Reading an entry loads no PyMC."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmfmri.arrays import AnyArray
from lmfmri.erp.data import ErpData
from lmfmri.erp.psis import HIGH_K
from lmfmri.store import Store, make_key

MAX_RHAT, MIN_ESS = 1.01, 400


@dataclass(frozen=True)
class Fit:
    """A stored fit. `arrays` has the diagnostics and, only if the fit converged, its results."""

    key: str
    levels: dict[str, list[str]]
    converged: bool
    divergences: int
    arrays: dict[str, AnyArray]

    @property
    def diagnostics(self) -> dict[str, Any]:
        k = self.arrays.get("pareto_k", np.array([np.nan]))
        return {
            "converged": self.converged,
            "max_rhat": float(self.arrays["rhat"].max()),
            "min_ess": float(self.arrays["ess"].min()),
            "divergences": self.divergences,
            "max_pareto_k": float(k.max()),
            "n_high_k": int((k > HIGH_K).sum()),
        }

    @property
    def failure(self) -> str | None:
        """Why it has no result, if it has none."""
        found = self.diagnostics
        return (
            None
            if self.converged
            else (
                f"It did not converge: R-hat {found['max_rhat']:.3f} (at most {MAX_RHAT}), ESS "
                f"{found['min_ess']:.0f} (at least {MIN_ESS}), {self.divergences} divergences."
            )
        )


def fit_key(data: ErpData, *, compared: bool) -> str:
    return make_key("erp", design=data.digest, compared=compared)


def read_fit(store: Store, key: str) -> Fit:
    with np.load(store.path(key, "arrays.npz")) as arrays:
        return Fit(key, arrays=dict(arrays), **json.loads(store.path(key, "fit.json").read_bytes()))


def write_fit(store: Store, data: ErpData, threads: int = 1, *, compared: bool = True) -> None:
    """Sample, and once more with care if that fails. A fit that is `compared` also gets its LOO."""
    from lmfmri.erp import effects
    from lmfmri.erp.loo import estimate_loo
    from lmfmri.erp.sampling import diagnose, sample

    for careful in (False, True):
        posterior = sample(data, careful=careful)
        found = diagnose(posterior.trace)
        mixed = found.rhat.max() <= MAX_RHAT and found.ess.min() >= MIN_ESS
        if converged := bool(mixed and not found.divergences):
            break
    arrays: dict[str, Any] = {"rhat": found.rhat, "ess": found.ess}
    if converged and data.predictor.any():
        arrays |= effects.slopes(data, posterior.coefficients)
        pooled = arrays.pop("participant_slope")
        del arrays["participant_offset"]
        arrays["pooled"] = pooled.mean(axis=0)
        arrays["unpooled"] = effects.unpooled_slopes(data, posterior.coefficients, pooled)
    if converged and compared:
        loo = estimate_loo(
            data, posterior.scales, posterior.coefficients, found.efficiency, threads
        )
        arrays |= {"elpd": loo.elpd, "pareto_k": loo.k, "item_elpd": loo.item_elpd}
        arrays |= {"cell_elpd": loo.cell_elpd, "cell_k": loo.cell_k}
        arrays |= effects.predictive_checks(data, posterior)

    levels = {name: data.levels[name] for name in ("component", "word_class")}
    record = {"levels": levels, "converged": converged, "divergences": found.divergences}
    with store.publish(fit_key(data, compared=compared)) as draft:
        posterior.trace.to_netcdf(draft / "trace.nc", engine="h5netcdf")
        np.savez(draft / "arrays.npz", allow_pickle=False, **arrays)
        (draft / "fit.json").write_text(json.dumps(record))
