"""Locations: their names, their file systems, and retries of remote calls."""

import errno
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from streampca.errors import InputError, MissingExtraError, require

T = TypeVar("T")
Options = Mapping[str, Any] | None
Location = str | os.PathLike[str]

_SCHEME = re.compile(r"(?:[a-z][a-z0-9+.-]+::)*([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_ALIASES = {"s3a": "s3", "gcs": "gs"}
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs")}
# Query keys that sign or authorise a request. The short ones are Azure's shared access signatures.
_SIGNING = re.compile(
    r"x-amz-.*|x-goog-.*|.*(sig|token|secret|pass|pwd|auth|credential|session|expir|policy).*"
    r"|.*(access|api)[-_]?(key|id).*|key|key-pair-id|code|jwt|s[eiprstv]|spr|srt|sk[a-z]+",
    re.IGNORECASE,
)
_LONGEST_PLAIN_VALUE = 12

_DELAYS_S = (0.1, 0.3, 1.0, 3.0, 6.0)
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError)
_TRANSIENT_ERRNOS = {errno.EBUSY, errno.EAGAIN, errno.ENETUNREACH, errno.EHOSTUNREACH}
# botocore and aiohttp are optional, so their exceptions are known by name.
_TRANSIENT_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteRead",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}


def local_path(location: Location) -> str | None:
    """The absolute path of a location on this machine, or None for a remote URL.

    Links among its folders are resolved. A link to a file keeps its own name.
    """
    text = os.fspath(location)
    if scheme := _SCHEME.match(text):
        if scheme[0].lower() not in ("file://", "local://"):
            return None
        text = _file_url_path(text[scheme.end() :])
    text = os.path.expanduser(text)
    if os.path.islink(text) and not os.path.isdir(text):
        folder, name = os.path.split(text)
        return os.path.join(os.path.realpath(folder), name)
    return os.path.realpath(text)


def _file_url_path(text: str) -> str:
    """fsspec writes file URLs unescaped and browsers escape them; the one that exists wins."""
    from urllib.parse import unquote

    path = text.removeprefix("localhost") if text.startswith("localhost/") else text
    unescaped = unquote(path, errors="surrogateescape")
    return unescaped if not os.path.lexists(path) and os.path.lexists(unescaped) else path


def canonical(location: Location) -> str:
    """The one name of a location: an absolute path, or a URL that holds no secret."""
    return local_path(location) or "::".join(map(_public, os.fspath(location).split("::")))


def _public(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    scheme = _ALIASES.get(scheme.lower(), scheme.lower())
    query = fragment = ""
    if scheme in ("http", "https"):
        rest, mark, fragment = rest.partition("#")
        rest, _, query = rest.partition("?")
        query, fragment = _public_query(query), mark + fragment
    host, slash, path = rest.partition("/")
    if scheme not in ("abfs", "abfss"):  # There, the part before "@" is the container.
        host = host.rpartition("@")[2]
    if scheme == "memory" and not host:
        host = slash = ""
    return f"{scheme}://{(host + slash + path).rstrip('/')}{query}{fragment}"


def _public_query(query: str) -> str:
    """Keep what tells two images apart. A long value may be a token, so only its digest stays."""
    kept = []
    for field in filter(None, query.split("&")):
        key, equals, value = field.rpartition("=")
        if _SIGNING.fullmatch(field.partition("=")[0]):
            continue
        if "=" in key:  # The value ends in base64 padding.
            key, equals, value = field.partition("=")
        if len(value) > _LONGEST_PLAIN_VALUE:
            from hashlib import sha256

            value = sha256(os.fsencode(value)).hexdigest()[:_LONGEST_PLAIN_VALUE]
        kept.append(key + equals + value)
    return "?" + "&".join(kept) if kept else ""


def filesystem(url: Location, options: Options = None) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path on it. Listings are never cached.

    `options` are storage options, and apply to remote URLs only.
    """
    import fsspec

    if (path := local_path(url)) is not None:
        return fsspec.filesystem("file"), path
    url = os.fspath(url)
    for scheme in re.findall(r"(?:^|::)(\w+)://", url):
        if extra := _EXTRAS.get(_ALIASES.get(scheme, scheme)):
            require(*extra, f"Opening {canonical(url)}")
    try:
        fs, path = fsspec.core.url_to_fs(url, **{**(options or {}), "use_listings_cache": False})
    except ImportError as error:
        raise MissingExtraError(f"Cannot open {canonical(url)}: {error}") from error
    except (TypeError, ValueError) as error:
        cause = redact(str(error), url)
        raise InputError(
            f"Cannot open {canonical(url)}: {cause}. Check the URL and the storage options."
        ) from error
    return fs, str(path)


def redact(message: str, url: str = "") -> str:
    """A library's message with `url`, and any other URL in it, replaced by its public name."""
    if _SCHEME.match(url):
        message = message.replace(url, canonical(url))
    return re.sub(r"\b[a-z][a-z0-9]+://[^\s'\"]*[@?][^\s'\"]*", lambda m: _public(m[0]), message)


def retrying(call: Callable[[], T]) -> T:
    """Return `call()`, trying again for about ten seconds after a transient remote error."""
    for delay_s in _DELAYS_S:
        try:
            return call()
        except Exception as error:
            if not is_transient(error):
                raise
        # Jitter keeps many workers from returning to a throttled server in step.
        time.sleep(delay_s * (0.5 + os.urandom(1)[0] / 256))
    return call()


def is_transient(error: BaseException | None) -> bool:
    """Whether an error, or one that it wraps, is a 5xx, a throttle, a time-out or a reset."""
    while error is not None and not isinstance(error, _FINAL):
        if (status := _http_status(error)) is not None:
            return status in (408, 429, 500, 502, 503, 504) or (
                status == 400 and "RequestTimeout" in str(error)
            )
        if isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS:
            return True
        if any(kind.__name__ in _TRANSIENT_CLASSES for kind in type(error).__mro__):
            return True
        error = error.__cause__
    return False


def _http_status(error: BaseException) -> int | None:
    """The status in a botocore, aiohttp or gcsfs error."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None) or vars(error).get("code")
    return status if isinstance(status, int) else None
