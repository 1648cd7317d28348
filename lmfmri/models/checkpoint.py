"""The file that marks a folder as a checkpoint of a sweep, and says what it holds."""

import json
from pathlib import Path
from typing import Any

_FILE = "lmfmri.json"


def write_description(folder: Path, description: dict[str, Any]) -> None:
    """Write the file that says what a checkpoint is.

    `description` has at least the `family` and the `step`.
    """
    (folder / _FILE).write_text(json.dumps(description, indent=1))


def read_description(folder: Path) -> dict[str, Any]:
    """Return nothing for a folder that is no checkpoint."""
    return json.loads((folder / _FILE).read_bytes()) if (folder / _FILE).is_file() else {}
