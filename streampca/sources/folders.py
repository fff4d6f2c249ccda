"""The entries of one folder, local or remote, in the natural order of their full names."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from streampca.errors import InputError, StreamPCAError
from streampca.io import failures, filesystems, urls
from streampca.io.natural import in_natural_order
from streampca.io.urls import Options
from streampca.sources import buckets, files, stamps

PAGE_SIZE = 1000
# A bucket lists its keys in plain order. So many at a time are held, to be put in natural order.
MOST_SORTED = 100_000


class Entry(NamedTuple):
    # A folder's ends in "/", which sorts it where its files' names sort. In a bucket it may be
    # just "/": that folder holds the keys with "//".
    name: str
    info: stamps.Info | None  # None for a folder.


def local_names(folder: str) -> list[str]:
    with os.scandir(folder) as found:
        names = [e.name + "/" if e.is_dir(follow_symlinks=False) else e.name for e in found]
    return in_natural_order(names)


def entries(folder: str, options: Options) -> Iterator[Entry]:
    if urls.is_local(folder):
        for name in local_names(folder):
            path = os.path.join(folder, name)
            yield Entry(name, None if os.path.isdir(path) else files.info(path, None))
        return
    try:
        yield from _remote_entries(folder, options)
    except (FileNotFoundError, StreamPCAError):
        raise
    except Exception as error:
        cause = failures.reason(error, folder)
        raise InputError(f"Cannot list {urls.canonical(folder)}: {cause}.") from error


def _remote_entries(folder: str, options: Options) -> Iterator[Entry]:
    if urls.is_in_bucket(folder):
        listed = buckets.entries(folder, options, PAGE_SIZE)
        while run := dict(islice(listed, MOST_SORTED)):
            yield from (Entry(name, run[name]) for name in in_natural_order(run))
        return
    fs, path = filesystems.filesystem(folder, options)
    found: dict[str, stamps.Info | None] = {}
    for details in failures.retrying(lambda: fs.ls(path, detail=True)):
        full = details["name"].rstrip("/")
        name = full.rpartition("/")[2]
        if full == path.rstrip("/") or (urls.is_web(folder) and "?" in name):
            continue
        if details["type"] == "directory":
            found[name + "/"] = None
        elif urls.is_web(folder):  # An index page gives neither sizes nor versions.
            found[name] = files.info(urls.child(folder, name), options)
        else:
            found[name] = stamps.remote_info(details)
    yield from (Entry(name, found[name]) for name in in_natural_order(found))
