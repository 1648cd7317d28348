"""One function per command. Each raises `lmfmri.errors.InputError` for input it cannot use.

Imports wait until a function is called, which keeps `lmfmri --help` quick.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmfmri.errors import InputError

if TYPE_CHECKING:
    from lmfmri.report.results import Result
    from lmfmri.sweep import Sweep

DEMO_FOLDER = Path("results/demo")
UI_PORT = 5000


def run(
    sweep: Sweep | str | Path, out: str | Path | None = None, *, dry_run: bool = False
) -> list[Result]:
    """Run a sweep or its script, computing only what `out` lacks. Returns results, best first."""
    from lmfmri.sweep.driver import open_plan, run_sweep
    from lmfmri.sweep.dry_run import print_plan
    from lmfmri.sweep.script import load_sweep

    if isinstance(sweep, str | Path):
        sweep = load_sweep(Path(sweep))
    folder = _folder(Path("results", sweep.name) if out is None else out)
    if dry_run:
        print_plan(open_plan(sweep, folder))
        return []
    return run_sweep(sweep, folder)


def score(
    study: str | Path, models: str | Sequence[str], out: str | Path, **settings: Any
) -> list[Result]:
    """Score existing models against a study. `settings` are those of `Sweep`."""
    from lmfmri.sweep import Sweep

    names = [models] if isinstance(models, str) else list(dict.fromkeys(map(str, models)))
    return run(Sweep(study=Path(study), models=list(names), **{"name": "score"} | settings), out)


def demo(out: str | Path = DEMO_FOLDER) -> list[Result]:
    """Simulate a corpus and an fMRI study, and run a small sweep on them. Needs no network."""
    from lmfmri.sweep.demo import demo_sweep

    return run(demo_sweep(_folder(out) / "simulated"), out)


def ui(out: str | Path, port: int = UI_PORT) -> None:
    """Serve the MLflow UI for an output folder on loopback, until interrupted."""
    from lmfmri.report.ui import serve

    serve(_folder(out), port)


def _folder(out: str | Path) -> Path:
    if "://" in str(out):
        raise InputError(f"The output folder must be a local path, not {out}.")
    return Path(out).expanduser()
