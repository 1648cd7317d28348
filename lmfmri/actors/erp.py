"""Tasks that fit ERP models."""

from functools import partial

from lmfmri.actors.runtime import Runtime, worker_threads
from lmfmri.erp.design import Design
from lmfmri.erp.fit import write_fit
from lmfmri.store import Store


def fit_designs(
    runtime: Runtime, store: Store, designs: dict[str, Design], *, compared: bool
) -> dict[str, str]:
    """Fit the designs whose keys the store lacks, and return the failures by key."""
    calls = {key: partial(_fit, store, design, compared) for key, design in designs.items()}
    title = "Fitting {n} ERP models" + " to subsets" * (not compared)
    return runtime.run(title, store, calls)


def _fit(store: Store, design: Design, compared: bool) -> None:
    write_fit(store, design, worker_threads(), compared=compared)
