import io
import tarfile
import zipfile

import av
import numpy as np
import pytest

from streampca.recipe import Recipe
from streampca.sources import Queries
from streampca.sources.formats.tars import Tar
from tests.sources.helpers import encoded, gap, noise, pack, put, smooth, take

PICTURES = noise(4, 6, 7)
RECIPE = Recipe((6, 7), "uint8")
MEMBERS = {
    "./0001.cls": b"7\n",
    "./0001.png": encoded(PICTURES[0]),
    "./0001.json": b"{}",
    "d/0002.left.png": encoded(PICTURES[1]),
    "d/0002.cls": b"cat",
    "d/._0003.png": b"junk",
    "d/0003.png": b"junk",
    "d/dog.1.png": encoded(PICTURES[2]),
    "d/dog.1.cls": b"pug",
    "d/dog.2#.png": encoded(PICTURES[3]),
}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_members_with_their_labels(tmp_path, name):
    path = pack(tmp_path / name, MEMBERS)
    taken = take(tmp_path)
    inside = ["0001.png", "d/0002.left.png", "d/dog.1.png", "d/dog.2#.png"]
    assert taken.names == [f"{path}#{member}" for member in inside]
    assert taken.labels == ["7", "cat", "pug", "d"]
    assert np.array_equal(taken.pixels, PICTURES)
    assert list(taken.skipped) == [f"{path}#d/0003.png"]
    assert taken.ignored == 2
    (batch,) = Queries(taken.names[::-1], RECIPE).batches(9)
    assert batch.labels == taken.labels[::-1]
    assert np.array_equal(batch.pixels, PICTURES[::-1].reshape(4, -1))


@pytest.mark.parametrize("length", [2048, 2100, 2600])
def test_a_cut_tar_keeps_its_whole_members_and_says_so(tmp_path, length):
    members = {f"{number}.png": encoded(picture) for number, picture in enumerate(PICTURES)}
    path = pack(tmp_path / "a.tar", members)
    taken = take(put(path, path.read_bytes()[:length]), RECIPE)
    assert np.array_equal(taken.pixels, PICTURES[:2])
    assert taken.skipped


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_the_sample_is_spread_over_a_container(tmp_path, name):
    gray, color = encoded(PICTURES[0]), encoded(noise(6, 7, 3))
    members = {f"{number}.png": gray if number < 200 else color for number in range(250)}
    assert take(pack(tmp_path / name, members)).recipe.shape == (6, 7, 3)


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_the_short_way_through_a_tar_finds_what_tarfile_does(form, mode):
    names = ["a.png", "d" * 90 + "/" + "e" * 90, "é \udcff", "é" * 40 + "=\n", "f" * 100]
    kinds = {"folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
    file = io.BytesIO()
    # tarfile takes over at the link or, in a PAX file, at the name that is not UTF-8.
    with tarfile.open(fileobj=file, mode=mode, format=form) as tar:
        for number, name in enumerate(["folder", *names[3:], *names, "link", *names]):
            info = tarfile.TarInfo(name)
            info.type, info.mtime = kinds.get(name, tarfile.REGTYPE), 1.5
            info.size = 256 * number * info.isfile()
            tar.addfile(info, io.BytesIO(noise(info.size, seed=number).tobytes()))
    file.seek(0)
    with tarfile.open(fileobj=file) as tar:
        expected = [
            (i.name, i.offset, i.size and tar.extractfile(i).read()) for i in tar if not i.isdir()
        ]
    ours = Tar(io.BytesIO(file.getvalue()), len(file.getvalue()))
    assert [(m.name, m.offset, m.size_bytes and ours.read(m)) for m in ours.members()] == expected


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_flipped_bit_in_a_zip_costs_only_its_member(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", method) as archive:
        for number, picture in enumerate(PICTURES):
            archive.writestr(f"{number}.pgm", b"P5 7 6 255\n" + picture.tobytes())
        place = archive.infolist()[2].header_offset - 20
    data = bytearray(path.read_bytes())
    data[place] ^= 4
    taken = take(put(path, bytes(data)), RECIPE)
    assert list(taken.skipped) == [f"{path}#1.pgm"]
    assert np.array_equal(taken.pixels, PICTURES[[0, 2, 3]])


def film(path, frames, rotation=0):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=64, height=48, bit_rate=10**7)
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv"])
def test_every_nth_frame(tmp_path, suffix):
    frames = np.stack([smooth(48, 64, seed) for seed in range(8)])
    path = film(tmp_path / f"a.{suffix}", frames)
    taken = take(path, every=3)
    assert taken.names == [f"{path}#{number}" for number in (0, 3, 6)]
    assert gap(taken.pixels, frames[::3]) < 4
    (batch,) = Queries(taken.names[1], taken.recipe).batches(9)
    assert np.array_equal(batch.pixels[0], taken.pixels[1].ravel())


def test_a_turned_video_comes_upright(tmp_path):
    path = film(tmp_path / "a.mp4", [smooth(48, 64)], rotation=90)
    assert gap(take(path).pixels[0], np.rot90(smooth(48, 64))) < 4


def test_a_playlist_is_not_followed(tmp_path):
    film(tmp_path / "real.mp4", [smooth(48, 64)])
    path = put(tmp_path / "list.mp4", b"ffconcat version 1.0\nfile real.mp4\n")
    assert "not a video" in take(path, RECIPE).skipped[str(path)]


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_a_plain_folder_passes_the_label_to_its_parent(tmp_path, name):
    paths = ["cats/images/1.png", "dogs/IMG/2.png", "images/owls/3.png", "imgs/4.png", "5.png"]
    members = dict.fromkeys(paths, encoded(noise(6, 7)))
    (tmp_path / "pets").mkdir()
    taken = take(pack(tmp_path / "pets" / name, members))
    assert taken.labels == ["cats", "dogs", "owls", "pets", "pets"]
