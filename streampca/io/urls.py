"""Locations: their names, their options and file systems, and what remote errors mean."""

import errno
import logging
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from streampca.errors import InputError, MissingExtraError, StreamPCAError, require

T = TypeVar("T")
Options = Mapping[str, Any] | None
Location = str | os.PathLike[str]

_SCHEME = re.compile(r"(?:[a-z][a-z0-9+.-]+::)*([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_EXTENDED = re.compile(r"^//\?/(?=[a-z]:)|(?<=^//)\?/UNC/", re.IGNORECASE)
_ALIASES = {"s3a": "s3", "gcs": "gs"}
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs")}
# Query keys that sign or authorise a request. The short ones are Azure's shared access signatures.
_SIGNING = re.compile(
    r"x-amz-.*|x-goog-.*|.*(sig|token|secret|pass|pwd|auth|credential|session|expir|policy).*"
    r"|.*(access|api)[-_]?(key|id).*|key|key-pair-id|code|jwt|s[eiprstv]|spr|srt|sk[a-z]+",
    re.IGNORECASE,
)
_LONGEST_PLAIN_VALUE = 12

# Whom an option's name shows it to be for. `_takers` judges the names that need their values too.
_WEB = {"http", "https"}
_TAKERS = {
    name: takers
    for takers, names in (
        (
            {"s3"},
            "anon key secret username password profile session use_ssl config_kwargs cache_regions "
            "s3_additional_kwargs max_concurrency default_block_size default_cache_type",
        ),
        (
            {"gs"},
            "project access consistency cache_timeout requests_timeout session_kwargs "
            "default_location",
        ),
        (
            _WEB,
            "headers auth cookies params ssl verify_ssl proxy proxy_auth allow_redirects "
            "raise_for_status encoded simple_links same_scheme get_client cache_type cache_options",
        ),
        ({"gs", *_WEB}, "timeout block_size"),
        ({"s3", "gs", *_WEB}, "skip_instance_cache batch_size"),
    )
    for name in names.split()
}
_S3_CLIENT = re.compile(r"aws_\w+|endpoint_url|region_name|api_version|use_ssl|verify")
_GOOGLE_TOKEN = re.compile(r"anon|google_default|cache|cloud|browser|ya29\..*|.*\.json")

# Failures of the credentials themselves, whichever object was asked for.
_CREDENTIAL_CODES = {
    "AccountProblem",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidSecurity",
    "InvalidToken",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
_CREDENTIAL_CLASSES = {
    "CredentialRetrievalError",
    "NoCredentialsError",
    "PartialCredentialsError",
    "RefreshError",
    "SSOError",
    "TokenRetrievalError",
}
# For these, botocore raises a plain RuntimeError and gcsfs a plain ValueError.
_EXPIRED = re.compile(r"credentials are still expired|not valid, or expired|raw token expires")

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


# gcsfs logs a traceback for each error that it also raises. With no handler, Python prints those.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


class AccessError(StreamPCAError):
    """The credentials or options do not open a server. That is no fault of one file."""

    @classmethod
    def of(cls, location: str, error: BaseException) -> "AccessError":
        cause, code = redact(str(error), location).rstrip("."), s3_code(error) or ""
        if code.isalpha() and code not in cause:
            cause = f"{code}: {cause}"
        return cls(
            f"The credentials for {canonical(location)} were not accepted ({cause}). Renew them, "
            "or give some that may read it, and run the same command again."
        )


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
    return local_path(location) or "::".join(map(_public, os.fspath(location).split("::")))


def protocol(url: str) -> str:
    """The one name of a URL's protocol, or of the first in a chain."""
    scheme = url.partition(":")[0].lower()
    return _ALIASES.get(scheme, scheme)


def _public(url: str) -> str:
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


def options_for(url: str, options: Options) -> dict[str, Any]:
    """Those of the storage options that are meant for a URL, or for the first link of a chain.

    They are the plain options that its protocol takes, then the section named for the protocol
    (`"s3": {...}`), then the section named for its bucket or host (`"s3://bucket": {...}`).
    """
    plain, sections = _split(options)
    own, chosen = protocol(url), _from_sections(url, sections)
    if own not in ("s3", "gs", *_WEB):  # We cannot tell what other back ends take.
        return plain | chosen
    taken = {name: value for name, value in plain.items() if own in _takers(name, plain)}
    # Nothing shows that the endpoint is not this back end's, and a guess either way would send
    # its credentials or its data to a server that the user did not mean.
    is_left_out = own not in _WEB and "endpoint_url" in plain.keys() - taken.keys()
    if is_left_out and not (chosen or own in sections or _has_s3_options(plain)):
        raise AccessError(
            f"Cannot open {canonical(url)}: the storage option endpoint_url may be meant for S3 "
            """or for GCS. Say which, as in s3={"endpoint_url": ...} or gs={...}."""
        )
    return taken | chosen


def _split(options: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plain options, and the sections under their canonical names."""
    from fsspec import available_protocols, registry

    plain, sections = {}, {}
    for name, value in (options or {}).items():
        if isinstance(value, Mapping) and "://" in name:
            sections[_server(name)] = value
            if _server(name) != _public(name).lower():
                raise AccessError(
                    f"The storage options for {_public(name)} name more than a bucket or a host. "
                    f"Give them for {_server(name)}."
                )
        elif isinstance(value, Mapping) and (name in registry or name in available_protocols()):
            sections[protocol(name)] = value
        else:
            plain[name] = value
    return plain, sections


def _server(url: str) -> str:
    """A URL up to the end of its bucket, or of its host and port."""
    return "/".join(re.split("[/?#]", _public(url))[:3]).lower()


def _from_sections(url: str, sections: Mapping[str, Any]) -> dict[str, Any]:
    link = url.partition("::")[0]
    return {**sections.get(protocol(link), {}), **sections.get(_server(link), {})}


def _takers(name: str, plain: Mapping[str, Any]) -> set[str]:
    """Which of S3, GCS and the web a plain option is for."""
    value = plain[name]
    if name == "token":  # S3's session token is of no use without its key.
        is_googles = (
            not isinstance(value, str) or _GOOGLE_TOKEN.fullmatch(value) or os.path.isfile(value)
        )
        return {"s3"} if plain.keys() & {"key", "username"} and not is_googles else {"gs"}
    if name == "client_kwargs":
        return {"s3"} if any(map(_S3_CLIENT.fullmatch, value or ())) else _WEB
    if name == "endpoint_url":  # It is GCS's only where no Google token could go astray.
        return {"gs"} if plain.get("token") == "anon" and not _has_s3_options(plain) else {"s3"}
    # s3fs reports a name that it does not know. HTTP would take it for a missing file.
    return _TAKERS.get(name, {"s3", "gs"})


def _has_s3_options(plain: Mapping[str, Any]) -> bool:
    return any(_TAKERS.get(name) == {"s3"} for name in plain)


def fsspec_options(url: str, options: Options) -> dict[str, Any]:
    """What to pass to fsspec with a URL. Listings are never cached."""
    sections = _split(options)[1]
    inner = {
        link.partition(":")[0]: chosen
        for link in url.split("::")[1:]
        if (chosen := _from_sections(link, sections))
    }
    # Otherwise s3fs asks for each object's size before it reads the object, to split the download.
    # We fetch objects side by side, and a refused HEAD does not say why.
    fixed = {"max_concurrency": 1} if protocol(url) == "s3" else {}
    return options_for(url, options) | inner | fixed | {"use_listings_cache": False}


def filesystem(url: Location, options: Options = None) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path on it.

    `options` are storage options, and apply to remote URLs only.
    """
    import fsspec

    if (path := local_path(url)) is not None:
        return fsspec.filesystem("file"), path
    url = os.fspath(url)
    for scheme in re.findall(r"(?:^|::)(\w+)://", url):
        if protocol(scheme) == "gs":
            # gcsfs would tell Google what calls it and on what kind of machine, having asked the
            # metadata service. It has no other switch.
            os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        if extra := _EXTRAS.get(protocol(scheme)):
            require(*extra, f"Opening {canonical(url)}")
    try:
        fs, path = fsspec.core.url_to_fs(url, **fsspec_options(url, options))
    except ImportError as error:
        raise MissingExtraError(f"Cannot open {canonical(url)}: {error}") from error
    except (TypeError, ValueError) as error:
        if is_credentials_fault(error):
            raise AccessError.of(url, error) from error
        cause = redact(str(error), url)
        raise InputError(
            f"Cannot open {canonical(url)}: {cause}. Check the URL and the storage options."
        ) from error
    return fs, str(path)


def redact(message: str, url: str = "") -> str:
    """A library's message on one line, with `url` and any other URL under its public name."""
    message = " ".join(message.splitlines())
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


def is_transient(error: BaseException) -> bool:
    """Whether an error, or one that it wraps, is a 5xx, a throttle, a time-out or a reset."""
    for cause in _causes(error):
        if isinstance(cause, _FINAL):
            break
        if (status := _own_status(cause)) is not None:
            return status in (408, 429, 500, 502, 503, 504) or (
                status == 400 and "RequestTimeout" in str(cause)
            )
        if isinstance(cause, OSError) and cause.errno in _TRANSIENT_ERRNOS:
            return True
        if _is_among(cause, _TRANSIENT_CLASSES):
            return True
    return False


def is_credentials_fault(error: BaseException) -> bool:
    """Whether an object store's error says that the credentials are missing, wrong or expired."""
    return (
        http_status(error) == 401
        or s3_code(error) in _CREDENTIAL_CODES
        or bool(_EXPIRED.search(str(error)))
        or any(_is_among(cause, _CREDENTIAL_CLASSES) for cause in _causes(error))
    )


def s3_code(error: BaseException) -> str | None:
    """S3's name for an error. The reply to a HEAD has none, and gives its status as digits."""
    response = getattr(error.__cause__, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def http_status(error: BaseException) -> int | None:
    """The status of the reply behind an error, if there was one."""
    return next(filter(None, map(_own_status, _causes(error))), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_among(error: BaseException, class_names: set[str]) -> bool:
    return any(kind.__name__ in class_names for kind in type(error).__mro__)


def _own_status(error: BaseException) -> int | None:
    """The status in a botocore, aiohttp or gcsfs error."""
    if type(error) is OSError and str(error).startswith("Forbidden: "):  # gcsfs keeps no status.
        return 403
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None) or vars(error).get("code")
    return status if isinstance(status, int) else None
