"""What an error of a disk or a server means: try again, stop the job, or skip one file."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from streampca.errors import InputError, StreamPCAError
from streampca.io.urls import canonical, is_web, redact

T = TypeVar("T")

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


class OutageError(InputError):
    """A server stayed unreachable through every retry. That is no fault of one file."""


def reason(error: Exception, location: str = "") -> str:
    """Why a file cannot be read, in one line with no secret.

    What would stop every other file too, such as an outage or expired credentials, is raised.
    """
    if isinstance(error, MemoryError | OutageError | AccessError):
        raise error
    if isinstance(error, StreamPCAError):
        return str(error)
    text = redact(" ".join(str(error).split()), location) or type(error).__name__
    if "://" in location and is_transient(error):
        raise OutageError(
            f"Cannot reach {canonical(location)} ({text}). Run the same command again."
        ) from error
    if "://" in location and not is_web(location) and is_credentials_fault(error):
        raise AccessError.of(location, error) from error  # From a listing, or from Zarr's reads.
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    if isinstance(error, OSError) and error.errno and error.strerror:
        return redact(error.strerror, location).lower()
    return text[:300]


def describe(error: Exception, location: str = "") -> str:
    """A library's own words for an error, on one line, with no secret and no full stop."""
    text = getattr(error, "strerror", None) or " ".join(str(error).split()) or repr(error)
    return redact(text, location).rstrip(".")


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
