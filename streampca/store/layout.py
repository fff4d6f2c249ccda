"""The fixed keys of a store, and the metadata that makes it a Zarr hierarchy."""

import json
from typing import Any

from streampca.store.chunks import ArrayRef, metadata
from streampca.store.commit import FORMAT_VERSION

GROUPS = ("images", "catalogue", "codes", "models")
LOG, SCRATCH = "log", "scratch"
LATEST = f"{LOG}/latest"  # A copy of a recent commit.
RESERVE = f"{LOG}/reserve"  # Filler, which is deleted to make room on a full disk.
ROOT = "zarr.json"


def slot(version: int) -> str:
    return f"{LOG}/{version}.json"


def _group(**attributes: Any) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def roots() -> list[bytes]:
    """The root's `zarr.json` in each format, oldest first."""
    return [_group(streampca={"format": version + 1}) for version in range(FORMAT_VERSION)]


def nodes() -> dict[str, bytes]:
    """The `zarr.json` of the root and of each folder in it.

    The log and the scratch folder pass as empty arrays: Zarr warns of other files in a group.
    """
    empty = metadata(ArrayRef("", (0,), "uint8", 1))
    folders = dict.fromkeys(GROUPS, _group()) | dict.fromkeys((LOG, SCRATCH), empty)
    return {ROOT: roots()[-1]} | {f"{folder}/zarr.json": data for folder, data in folders.items()}


def format_of(root: bytes | None) -> int | None:
    """The format version in a root `zarr.json`, or None if that is not a store's."""
    try:
        return int(json.loads(root or b"")["attributes"]["streampca"]["format"])
    except (ValueError, KeyError, TypeError):
        return None
