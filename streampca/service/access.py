"""Who is answered: the checks of address, Host, Origin and token."""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from streampca.errors import InputError
from streampca.service.limits import RefusedError

TOKEN_VARIABLE = "STREAMPCA_TOKEN"
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?")


def _host_of(authority: str) -> str:
    """The name or address in "host:port", or "" if it is not of that form."""
    found = _AUTHORITY.fullmatch(authority.lower())
    return (found[1] or found[2]) if found else ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


@dataclass(frozen=True)
class Access:
    token: str | None = field(repr=False)
    names: frozenset[str]  # Besides loopback and IP addresses.

    @classmethod
    def of(cls, token: str | None, allow_hosts: Sequence[str]) -> "Access":
        token = token or os.environ.get(TOKEN_VARIABLE) or None
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("The token goes in a header, so it must be ASCII with no spaces.")
        if allow_hosts and not token:
            raise InputError(f"--allow-host needs a token. Set {TOKEN_VARIABLE} to a long secret.")
        names = [allow_hosts] if isinstance(allow_hosts, str) else list(allow_hosts)
        for name in names:
            if not (_host_of(name) or _address(name)):
                raise InputError(f"{name!r} is not a host name. Give one like images.example.org.")
        return cls(token, frozenset(map(_host_of, [*names, socket.gethostname()])) - {""})

    def check_host(self, headers: Mapping[str, str], local_address: str | None) -> None:
        """Another site can point its own name at this machine, but cannot change the name sent."""
        host = _host_of(headers.get("host", ""))
        if self.token:
            if not (is_loopback(host) or _address(host) or host in self.names):
                raise RefusedError(403, "This host name is not served. Add it with --allow-host.")
        elif not is_loopback(host) or (local_address and not is_loopback(local_address)):
            raise RefusedError(403, f"Only loopback is served without a token in {TOKEN_VARIABLE}.")

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """Browsers send no Origin when they load a picture, but do say which site asked."""
        origin = headers.get("origin")
        own = (f"{scheme}://{headers['host'].lower()}" for scheme in ("http", "https"))
        is_foreign = origin is not None and origin.lower() not in own
        if is_foreign or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise RefusedError(403, "Requests from other sites' pages are refused.")

    def check_token(self, headers: Mapping[str, str]) -> None:
        if self.token is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self.token.encode())
        if not (matches and scheme.lower() == "bearer"):
            raise RefusedError(401, "Send the token as the header Authorization: Bearer TOKEN.")
