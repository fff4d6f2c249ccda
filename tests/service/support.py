import contextlib
import io
import threading
import time

import httpx
import numpy as np
from PIL import Image

import streampca
from streampca.service import create_app, listening

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;"
FORMULA = "=1+1"
N_IMAGES = 120


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def upload(pixels, name="query.png"):
    return {"image": (name, png(pixels))}


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def blobs(n_images, seed):
    """24x20 mixtures of twelve smooth patterns, with a little noise."""
    patterns = np.kron(np.random.default_rng(0).normal(size=(12, 5, 6)), np.ones((4, 4)))
    rng = np.random.default_rng(seed)
    mixed = np.tensordot(rng.normal(size=(n_images, 12)) * np.linspace(20, 6, 12), patterns, 1)
    return (128 + mixed + rng.normal(0, 2, mixed.shape)).clip(0, 255).astype(np.uint8)


def wait_until(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def indexed(location, paths):
    archive = streampca.open(location, create=True)
    archive.index(paths, 10)
    return archive


@contextlib.contextmanager
def serving(archive, port=0, **options):
    """A client of a real server on loopback."""
    server = listening.configured(create_app(archive, **options))
    with listening.bound("127.0.0.1", port, loopback_only=True) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                assert client.get("/health").json() == {"status": "ok"}
                yield client
        finally:
            server.should_exit = True
            thread.join()
