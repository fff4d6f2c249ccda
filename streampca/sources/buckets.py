"""Folders on S3 and GCS: their entries a page at a time, and whether they may be read at all."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from streampca.io import filesystems, urls
from streampca.io.failures import http_status, is_credentials_fault, retrying
from streampca.io.urls import Options
from streampca.sources.stamps import Info, remote_info

# A forbidden object is its own fault if one of this many, spread over that many, can be read.
_NEIGHBOURS_TRIED, _NEIGHBOURS_LISTED = 8, 1000


def entries(folder: str, options: Options, page_size: int) -> Iterator[tuple[str, Info | None]]:
    """The names in a folder on S3 or GCS, in order. A folder's ends in "/" and has no info.

    fsspec's own listing would hold the whole folder, and would lose the folder with an empty name
    that "//" makes.
    """
    fs, path = filesystems.filesystem(folder, options)
    n_slashes = max(1, len(folder) - len(folder.rstrip("/")))
    bucket, _, prefix = (path.rstrip("/") + "/" * n_slashes).partition("/")
    pages = _s3_pages if urls.protocol(folder) == "s3" else _gcs_pages
    for objects, prefixes in pages(fs, bucket, prefix, page_size):
        found = {item["name"]: remote_info(item) for item in objects} | dict.fromkeys(prefixes)
        yield from ((key[len(prefix) :], found[key]) for key in sorted(found) if key != prefix)


_Pages = Iterator[tuple[list[dict[str, Any]], list[str]]]


def _s3_pages(fs: Any, bucket: str, prefix: str, page_size: int) -> _Pages:
    request = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/", "MaxKeys": page_size}
    while True:
        page = retrying(partial(fs.call_s3, "list_objects_v2", **request, **fs.req_kw))
        yield (
            [{**one, "name": one["Key"], "size": one["Size"]} for one in page.get("Contents", ())],
            [one["Prefix"] for one in page.get("CommonPrefixes", ())],
        )
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _gcs_pages(fs: Any, bucket: str, prefix: str, page_size: int) -> _Pages:
    request = {"prefix": prefix, "delimiter": "/", "maxResults": page_size}
    while True:
        page = retrying(partial(fs.call, "GET", "b/{}/o", bucket, json_out=True, **request))
        yield page.get("items", []), page.get("prefixes", [])
        if not page.get("nextPageToken"):
            return
        request["pageToken"] = page["nextPageToken"]


def all_forbidden(url: str, options: Options) -> bool:
    """Whether the folder of a forbidden object, or every other file tried there, is forbidden too.

    The object was found a moment ago, so a folder that cannot be listed has lost its rights.
    """
    folder, _, name = url.rpartition("/")
    fs, path = filesystems.filesystem(url, options)
    others: list[str] = []

    def list_others() -> None:
        listed = islice(entries(folder + "/", options, _NEIGHBOURS_LISTED), _NEIGHBOURS_LISTED)
        others.extend(n for n, found in listed if found and found.size_bytes and n != name)

    if _is_forbidden(list_others):
        return True
    return bool(others) and all(
        _is_forbidden(partial(fs.cat_file, path.removesuffix(name) + other, start=0, end=1))
        for other in others[:: 1 + (len(others) - 1) // _NEIGHBOURS_TRIED]
    )


def _is_forbidden(call: Callable[[], object]) -> bool:
    try:
        call()
    except Exception as error:
        return http_status(error) == 403 or is_credentials_fault(error)
    return False
