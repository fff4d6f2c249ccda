"""Zeros in a tar file: between concatenated archives, and in place of a header."""

import gzip
import io
import lzma
import tarfile

import numpy as np
import pytest

from streampca.recipe import Recipe
from streampca.sources import Listing, Rows, Skipped, into_pieces, read
from tests.sources.helpers import encoded, noise, put

PICTURES = noise(9, 6, 7)


def tar(numbers, has_link):
    """tarfile's own walk takes over at a link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        if has_link:
            info = tarfile.TarInfo("link")
            info.type = tarfile.SYMTYPE
            archive.addfile(info)
        for number in numbers:
            info, data = tarfile.TarInfo(f"{number}.png"), encoded(PICTURES[number])
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def outcomes(path):
    """The pixels and the causes of skips: of the whole file, and of its pieces."""
    (part,) = Listing(path)
    for parts in ([part], list(into_pieces(part, 4, 4))):
        items = list(read(parts, Recipe((6, 7), "uint8")))
        pixels = [item.pixels[0] for item in items if isinstance(item, Rows)]
        yield np.array(pixels), {item.reason for item in items if isinstance(item, Skipped)}


@pytest.mark.parametrize("has_link", [False, True])
@pytest.mark.parametrize("packing", ["none", "together", "each"])
def test_concatenated_tars_give_every_part(tmp_path, packing, has_link):
    parts = [tar([], False), *(tar(range(n, n + 3), has_link) for n in (0, 3, 6))]
    data = b"".join(map(gzip.compress, parts) if packing == "each" else parts)
    data = gzip.compress(data) if packing == "together" else data
    for pixels, causes in outcomes(
        put(tmp_path / ("a.tar" if packing == "none" else "a.tgz"), data)
    ):
        assert np.array_equal(pixels, PICTURES)
        assert not causes


@pytest.mark.parametrize("has_link", [False, True])
@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
@pytest.mark.parametrize(("lost", "n_blocks"), [(0, 1), (4, 1), (4, 3), (8, 1)])
def test_a_zeroed_header_is_reported(tmp_path, name, has_link, lost, n_blocks):
    data = bytearray(tar(range(9), has_link))
    start = data.index(b"%d.png" % lost)
    data[start : start + 512 * n_blocks] = bytes(512 * n_blocks)
    path = put(tmp_path / name, gzip.compress(data) if name == "a.tgz" else bytes(data))
    for pixels, causes in outcomes(path):
        assert np.array_equal(pixels.ravel(), PICTURES[:lost].ravel())
        assert causes == {"the archive is truncated or damaged"}


@pytest.mark.parametrize("has_link", [False, True])
@pytest.mark.parametrize("n_zeros", [0, 4, 512, 70_000])
def test_zeros_after_an_xz_stream_are_padding(tmp_path, n_zeros, has_link):
    streams = [lzma.compress(tar(numbers, has_link), preset=0) for numbers in ([0], range(1, 9))]
    path = put(tmp_path / "a.tar.xz", b"".join(stream + bytes(n_zeros) for stream in streams))
    for pixels, causes in outcomes(path):
        assert np.array_equal(pixels, PICTURES)
        assert not causes


def test_a_truncated_xz_stream_is_reported(tmp_path):
    path = put(tmp_path / "a.tar.xz", lzma.compress(tar(range(9), False), preset=0)[:-8])
    for pixels, causes in outcomes(path):
        assert np.array_equal(pixels, PICTURES)
        assert causes == {"the file is truncated"}
