"""Taking an output folder into use."""

from pathlib import Path

from lmfmri.errors import InputError
from lmfmri.store import Store
from lmfmri.store.marker import MARKERS
from lmfmri.store.places import open_place, split_output

# All that any command writes in an output folder, besides the store.
_OUTPUTS = ["report.html", "scores.parquet", "erp_loo.parquet", "erp_effects.parquet", "mlflow.db"]
_OUTPUTS += [
    "comparisons.parquet",
    "figures",
    "tables",
    "maps",
    "traces",
    "artifacts",
    "export",
    "earlier",
]


def open_store(out: str | Path, *more_outputs: str) -> Store:
    """Return the output's store. A new one is refused where other files would be in the way."""
    folder, address = split_output(out)
    place = open_place(address)
    try:
        if not any(map(place.exists, MARKERS)):
            taken = [name for name in [*_OUTPUTS, *more_outputs] if _holds_files(folder / name)]
            if next(place.walk(), None):
                taken.append("store")
            if taken:
                raise InputError(
                    f"The folder {out} is no lmfmri output, but already has {', '.join(taken)}, "
                    "which lmfmri would write. Choose another --out, or move them."
                )
        return Store(address)
    except OSError as error:
        raise InputError(f"{address} cannot be written: {error.strerror or error}") from None


def _holds_files(path: Path) -> bool:
    return path.is_file() or any(each.is_file() for each in path.rglob("*"))
