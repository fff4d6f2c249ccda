"""The names of locations: paths and URLs as users spell them, and as stores keep them."""

import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any

Options = Mapping[str, Any] | None
Location = str | os.PathLike[str]

_SCHEME = re.compile(r"(?:[a-z][a-z0-9+.-]+::)*([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_EXTENDED = re.compile(r"^//\?/(?=[a-z]:)|(?<=^//)\?/UNC/", re.IGNORECASE)
_ALIASES = {"s3a": "s3", "gcs": "gs"}
# Query keys that sign or authorise a request. The short ones are Azure's shared access signatures.
_SIGNING = re.compile(
    r"x-amz-.*|x-goog-.*|.*(sig|token|secret|pass|pwd|auth|credential|session|expir|policy).*"
    r"|.*(access|api)[-_]?(key|id).*|key|key-pair-id|code|jwt|s[eiprstv]|spr|srt|sk[a-z]+",
    re.IGNORECASE,
)
_LONGEST_PLAIN_VALUE = 12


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
        return posixpath.join(real_path(folder), name)
    return real_path(text)


def real_path(path: str) -> str:
    """The absolute path with no link in it, in the form of stored names."""
    return with_slashes(os.path.realpath(path))


def with_slashes(path: str) -> str:
    """Names have "/" between their steps on Windows too, which accepts paths in that form.

    Its prefix for extended paths goes: it would give a file a second name, and read as a wildcard.
    """
    return path if os.sep == "/" else _EXTENDED.sub("", path.replace(os.sep, "/"))


def _file_url_path(text: str) -> str:
    """fsspec writes file URLs unescaped and browsers escape them; the one that exists wins."""
    from urllib.parse import unquote

    path = text.removeprefix("localhost") if text.startswith("localhost/") else text
    if os.path.splitdrive(path[1:])[0].endswith(":"):  # Windows writes file:///C:/photos.
        path = path[1:]
    unescaped = unquote(path, errors="surrogateescape")
    return unescaped if not os.path.lexists(path) and os.path.lexists(unescaped) else path


def canonical(location: Location) -> str:
    """The one name of a location: an absolute path, or a URL that holds no secret."""
    return local_path(location) or "::".join(map(public_url, os.fspath(location).split("::")))


def protocol(url: str) -> str:
    """The one name of a URL's protocol, or of the first in a chain."""
    scheme = url.partition(":")[0].lower()
    return _ALIASES.get(scheme, scheme)


def public_url(url: str) -> str:
    """One link of a chain, without credentials."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    scheme = protocol(url)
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


def redact(message: str, url: str = "") -> str:
    """A library's message on one line, with `url` and any other URL under its public name."""
    message = " ".join(message.splitlines())
    if _SCHEME.match(url):
        message = message.replace(url, canonical(url))
    return re.sub(r"\b[a-z][a-z0-9]+://[^\s'\"]*[@?][^\s'\"]*", lambda m: public_url(m[0]), message)


def is_local(location: str) -> bool:
    """For what `locate` or `canonical` gave, which is an absolute path or a URL."""
    return os.path.isabs(location)


def is_web(location: str) -> bool:
    return location[:8].lower().startswith(("http://", "https://"))


def is_in_bucket(location: str) -> bool:
    """Whether a location is on S3 or GCS, where "/" is only a letter of a key."""
    return "://" in location and protocol(location) in ("s3", "gs")


def locate(text: str) -> str:
    """The location that a user's path or URL means."""
    return local_path(text) or text


def child(location: str, path: str) -> str:
    """The location of `path` inside a folder. A URL keeps its query and its chain."""
    if is_local(location):
        return posixpath.join(location, path)
    links = location.split("::")
    place = next(i for i, link in enumerate(links) if "://" in link)
    base, mark, query = links[place].partition("?") if is_web(location) else (links[place], "", "")
    links[place] = f"{base}{'' if base.endswith('/') else '/'}{path}{mark}{query}"
    return "::".join(links)


def image_name(file: str, member: str | None, index: int = -1) -> str:
    """Such as "faces.tar#s7/3.tif#2": the file, any member of it, and any row, page or frame."""
    name = file if member is None else f"{file}#{member}"
    return name if index < 0 else f"{name}#{index}"


def path_of(location: str) -> str:
    """The part of a location that ends in the file's name."""
    if is_local(location):
        return location
    link = next((link for link in location.split("::") if "://" in link), location)
    return link.partition("?")[0] if is_web(link) else link
