"""Loading a sweep from its script."""

import re
import runpy
from pathlib import Path

from lmfmri.errors import InputError
from lmfmri.sweep.settings import Sweep


def load_sweep(script: Path) -> Sweep:
    """Run a script, and return the `sweep` that it defines."""
    if not script.is_file():
        raise InputError(f"The sweep script {script} does not exist.")
    if script.suffix != ".py":
        raise InputError(f"{script} is not a Python script. To score a study, use `lmfmri score`.")
    names = runpy.run_path(str(script))
    sweep = names.get("sweep")
    if not isinstance(sweep, Sweep):
        raise InputError(f"{script} must define `sweep = Sweep(...)`.")
    if "name" not in sweep.model_fields_set:
        return sweep.changed(name=re.sub(r"^\W|[^\w .-]", "_", script.stem))
    return sweep
