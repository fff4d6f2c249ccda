"""A file's size, and a stamp that changes whenever its content may have."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

STAMP_MASK = 2**63 - 1
# Odd multipliers, so that a change in any one of a file's attributes changes its stamp.
_SIZE_FACTOR = 0x9E3779B97F4A7C15
_INODE_FACTOR = 0xC2B2AE3D27D4EB4F
_CTIME_FACTOR = 0x165667B19E3779F9
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")


class Info(NamedTuple):
    size_bytes: int
    stamp: int


def stamp_of(*values: object) -> int:
    from xxhash import xxh3_64_intdigest

    return xxh3_64_intdigest(ascii(values).encode()) & STAMP_MASK


def local_stamp(status: os.stat_result) -> int:
    """A number that differs whenever a path may have come to hold other bytes.

    Size and modification time are not enough: a rename or `cp -p` keeps both. A rename brings
    another inode to the path, and a copy over a file sets its ctime, which no program can forge.
    """
    return (
        status.st_mtime_ns
        + status.st_size * _SIZE_FACTOR
        + status.st_ino * _INODE_FACTOR
        + status.st_ctime_ns * _CTIME_FACTOR
    ) & STAMP_MASK


def ctime_ns_in(stamp: int, status: os.stat_result) -> int:
    """The ctime with which this file would have had `stamp`. A rename changes nothing else.

    For another file's stamp it is arbitrary, anywhere in 292 years.
    """
    inverse = pow(_CTIME_FACTOR, -1, STAMP_MASK + 1)
    return (status.st_ctime_ns + (stamp - local_stamp(status)) * inverse) & STAMP_MASK


def local_info(status: os.stat_result) -> Info:
    return Info(status.st_size, local_stamp(status))


def remote_info(details: Mapping[str, Any]) -> Info:
    """From an fsspec listing entry. A server that gives no version leaves only the size."""
    size = int(details.get("size") or 0)
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    if hasattr(version, "timestamp"):
        version = version.timestamp()
    return Info(size, stamp_of(size, str(version)))


def stamp_key(name: str, stamp: int) -> tuple[int, str]:
    """The arrays in one file share its stamp, so their place in it must agree too."""
    return stamp, name.partition("#")[2]
