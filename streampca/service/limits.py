"""What one request may ask for, and how many may be in hand."""

from dataclasses import dataclass

from streampca.errors import InputError, StreamPCAError

MAX_N = 1000  # Matches, neighbours, detections or listed images in one reply.
MAX_RESULTS = 100_000  # Over all of a file's pages or patches.
MAX_FILES = 256  # In one post.
MAX_LABEL_CHARS = 256
MAX_JSON_BYTES = 1 << 20
MAX_WINDOWS = 200_000_000  # That `locate` scores in one scene.
MAX_SLOW = 16  # Requests in hand of each slow kind.
FAR = 1e150  # The greatest coordinate or distance. Its square is still a float.
STALL_S = 30.0  # How long an upload may pause.
SLOW_BYTES_PER_S = 1e6  # In a full service, a slower upload gives its place to a new request.


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 100_000_000  # One request's body.
    n_pixels: int = 2**27  # One file's, over all its pages.
    n_requests: int = 128  # Running, waiting or still uploading.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise InputError(f"The limit {name} must be at least 1, not {value}.")


class RefusedError(StreamPCAError):
    """A request that is answered with `status` and this message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def busy(what: str, limit: int) -> RefusedError:
    return RefusedError(429, f"The limit of {limit} {what} at once is reached. Try again shortly.")
