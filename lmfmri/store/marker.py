"""A store's format version and id. They are plain JSON, so that any release can read them."""

import json
import uuid
from contextlib import suppress
from typing import Any

import xxhash

from lmfmri.errors import InputError
from lmfmri.store.places import Bucket, Disk

FORMAT_VERSION = 3
MARKERS = ("format.json", "format.spare.json")  # nothing else could restore one that is damaged


def read_marker(place: Disk | Bucket, *, create: bool) -> tuple[dict[str, Any], list[str]]:
    """Return the marker, or one for a new store, and the files that lack it."""
    present = {name: _parse(place.read(name)) for name in MARKERS if place.exists(name)}
    for version in (marker.get("version") for marker in present.values()):
        if isinstance(version, int) and version != FORMAT_VERSION:
            remedy = "Upgrade lmfmri" if version > FORMAT_VERSION else "Use a new folder"
            raise InputError(
                f"{place.address} has store format {version}, and this lmfmri reads format "
                f"{FORMAT_VERSION}. {remedy}."
            )
    found = {name: m for name, m in present.items() if m == _make_marker(m.get("id", ""))}
    if not found and (present or not create):
        problem = f"has a damaged {MARKERS[0]}" if present else "holds no results"
        raise InputError(f"{place.address} {problem}. Give the --out folder of a sweep.")
    marker = next(iter(found.values()), None) or _make_marker(uuid.uuid4().hex)
    return marker, [name for name in MARKERS if name not in found]


def _parse(data: bytes) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(data))
    return {}


def _make_marker(identity: str) -> dict[str, Any]:
    checksum = xxhash.xxh3_128_hexdigest(f"{FORMAT_VERSION} {identity}".encode())
    return {"version": FORMAT_VERSION, "id": identity, "sum": checksum}
