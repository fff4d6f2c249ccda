"""Opening a URL's fsspec file system with those of the storage options that are meant for it."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from streampca.errors import InputError, MissingExtraError, require
from streampca.io.failures import AccessError, is_credentials_fault
from streampca.io.urls import Location, Options, canonical, local_path, protocol, public_url, redact

_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs")}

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
_WEB_SECRETS = {"headers", "auth", "cookies", "params", "client_kwargs"}
_S3_CLIENT = re.compile(r"aws_\w+|endpoint_url|region_name|api_version|use_ssl|verify")
_GOOGLE_TOKEN = re.compile(r"anon|google_default|cache|cloud|browser|ya29\..*|.*\.json")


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


def check_web_secrets(sources: Iterable[object], options: Options) -> None:
    """Refuse to send a secret that names no host to more than one web server."""
    if not options:
        return
    links = (link for one in sources if isinstance(one, str) for link in one.split("::"))
    servers = sorted({_server(link) for link in links if protocol(link) in _WEB})
    plain, sections = _split(options)
    for_any = {name for name in plain if _takers(name, plain) >= _WEB}
    for_any.update(*(sections.get(web, ()) for web in _WEB))
    if len(servers) > 1 and (secrets := sorted(for_any & _WEB_SECRETS)):
        raise AccessError(
            f"The storage option {secrets[0]} would go to both {servers[0]} and {servers[1]}. Say "
            f"""whom it is for, as in {servers[0]}={{"{secrets[0]}": ...}}."""
        )


def _split(options: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plain options, and the sections under their canonical names."""
    from fsspec import available_protocols, registry

    plain, sections = {}, {}
    for name, value in (options or {}).items():
        if isinstance(value, Mapping) and "://" in name:
            sections[_server(name)] = value
            if _server(name) != public_url(name).lower():
                raise AccessError(
                    f"The storage options for {public_url(name)} name more than a bucket or a "
                    f"host. Give them for {_server(name)}."
                )
        elif isinstance(value, Mapping) and (name in registry or name in available_protocols()):
            sections[protocol(name)] = value
        else:
            plain[name] = value
    return plain, sections


def _server(url: str) -> str:
    """A URL up to the end of its bucket, or of its host and port."""
    return "/".join(re.split("[/?#]", public_url(url))[:3]).lower()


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
