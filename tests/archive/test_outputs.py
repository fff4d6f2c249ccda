"""No output harms the user's files."""

import os
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from PIL import Image

import streampca
from streampca.errors import DamagedError, InputError
from streampca.io import outputs
from streampca_cli.main import cli
from tests.oracles import crops

pytestmark = pytest.mark.usefixtures("no_fsync")
IMAGES = crops(40, 10, 14)


def run(line):
    return CliRunner().invoke(cli, line.split(), catch_exceptions=False)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A store `s` of pictures, a linked array, a packed array and a Zarr array; and other files."""
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["ph/a.png", "ph/b.png", "far/c.png", "q/d.png", "q/e.jpg"]):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(IMAGES[number]).save(name)
    os.symlink(tmp_path / "far/c.png", "ph/link.png")
    os.symlink(tmp_path / "ph", "alias")
    os.symlink(tmp_path / "s", "other-name")
    np.save("x.npy", IMAGES[5:15])
    np.save("q/stack.npy", IMAGES[15:20])
    np.savez("y.npz", images=IMAGES[20:30])
    np.save("matrix.npy", np.ones((50, 4)))
    Path("labels.csv").write_bytes(b"name,label\r\na.png,cat\r\n")
    Path("index.html").write_text("<title>My page</title>")
    np.savez("mine.npz", images=IMAGES[:2])
    zarr.create_array("z.zarr", data=IMAGES[30:])
    archive = streampca.Archive("s")
    archive.ingest("x.npy", link=True)
    archive.index(["ph", "y.npz", "z.zarr"], 4)
    return archive


@pytest.mark.parametrize("force", ["", "--force"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("match s --sheet ph/a.png ph/b.png", "is a source"),
        ("match s q --sheet alias/a.png", "is a source"),
        ("match s q --sheet far/c.png", "is a source"),
        ("match s q --sheet q/d.png", "is a query"),
        ("match s q/*.jpg --sheet q/../q/e.jpg", "is a query"),
        ("outliers s --sheet ph/a.png", "is a source"),
        ("duplicates s --sheet s/sheet.png", "inside the store"),
        ("export s --codes x.npy", "is a source"),
        ("export s -o y.npz", "is a source"),
        ("export s -o new.npz --codes x.npy", "is a source"),
        ("export s --codes both.csv --names both.csv", "two outputs"),
        ("export s --images other-name/images/mine", "inside the store"),
        ("export s --images z.zarr/c/9", "inside a source"),
        ("project s ph -o x.npy", "is a source"),
        ("project s q/stack.npy#1 -o q/stack.npy", "is a query"),
        ("reconstruct s q -o s", "inside the store"),
        ("locate s q/d.png --draw s/log", "inside the store"),
        ("report s -o s/report.html", "inside the store"),
    ],
)
def test_inputs_and_the_store_are_never_written_to(archive, line, cause, force):
    before = everything()
    result = run(f"{line} {force}")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert everything() == before


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("match s --sheet q/d.png q/e.jpg", "q/d.png"),
        ("outliers s --sheet q/e.jpg", "q/e.jpg"),
        ("project s -o q/stack.npy q/d.png", "q/stack.npy"),
        ("export s -o mine.npz", "mine.npz"),
        ("export s --codes matrix.npy", "matrix.npy"),
        ("project s ph -o labels.csv", "labels.csv"),
        ("report s -o index.html", "index.html"),
    ],
)
def test_other_files_are_replaced_only_by_force(archive, line, path):
    before = everything()
    result = run(line)
    assert (result.exit_code, "--force" in result.stderr) == (1, True)
    assert everything() == before
    assert run(f"{line} --force").exit_code == 0
    assert Path(path).read_bytes() != before[Path(path)]


@pytest.mark.parametrize(
    "line",
    [
        *(f"match s q --sheet out{suffix}" for suffix in outputs.PICTURE_SUFFIXES),
        "project s q -o out.npy",
        "project s q -o out.csv",
        "export s -o out.npz",
        "export s --codes out.npy",
        "export s --names out.csv",
        "report s -o out.html",
    ],
)
def test_our_own_outputs_and_empty_files_are_replaced(archive, line):
    path = Path(line.split()[-1])
    path.touch()
    assert run(line).exit_code == 0
    first = path.read_bytes()
    archive.remove("ph")
    archive.fit(3)
    assert run(line).exit_code == 0
    assert path.read_bytes() not in (first, b"")


def test_force_replaces_earlier_pictures_in_a_folder_but_no_source(archive):
    def written(folder, **options):
        results = archive.reconstruct(["ph/a.png", "ph/a.png"], folder, **options)
        return [Path(result.path).name for result in results]

    first, source = written("out"), Path("ph/a.png").read_bytes()
    assert (first[0], len({*first, *written("out")})) == ("a.png", 4)
    assert written("out", force=True) == first
    assert "a.png" not in written("ph", force=True)
    assert Path("ph/a.png").read_bytes() == source


@pytest.mark.parametrize("place", ["disk", "memory", "s3"])
def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path, s3, place):
    folder = {"disk": str(tmp_path), "memory": f"memory://{tmp_path.name}", "s3": s3.url}[place]
    options = s3.options if place == "s3" else None
    with outputs.writing(f"{folder}/a.csv", options) as file:
        file.write(b"earlier")

    def fail(name):
        with outputs.writing(f"{folder}/{name}", options) as file:
            file.write(bytes(11 << 20))
            raise KeyboardInterrupt

    for name in ("a.csv", "b.csv"):
        with pytest.raises(KeyboardInterrupt):
            fail(name)
    with pytest.raises(FileExistsError), outputs.writing(f"{folder}/a.csv", options, replace=False):
        pass
    fs, path = fsspec.url_to_fs(folder, **(options or {}), use_listings_cache=False)
    assert [fs.cat_file(name) for name in fs.find(path)] == [b"earlier"]


def test_a_refused_upload_is_one_line_and_leaves_no_parts(s3):
    s3.proxy.fault = lambda method, path: "403" if "partNumber=2" in path else None
    with (
        pytest.raises(InputError, match=rf"^Cannot write {s3.url}/a.npy: AccessDenied\.$"),
        outputs.writing(f"{s3.url}/a.npy", s3.options) as file,
    ):
        file.write(bytes(11 << 20))
    fs, bucket = fsspec.url_to_fs(s3.url, **s3.options, use_listings_cache=False)
    assert (fs.find(bucket), fs.list_multipart_uploads(bucket)) == ([], [])


@pytest.mark.parametrize("bucket", ["s3", "gcs"])
def test_a_failed_export_of_images_deletes_only_its_own_chunks(request, monkeypatch, bucket):
    bucket = request.getfixturevalue(bucket)
    monkeypatch.setattr("streampca.store.chunks.CHUNK_BYTES", 5000)
    monkeypatch.setattr("streampca.io.remote.RemoteStorage.send_bytes", 1)
    archive = streampca.Archive(f"{bucket.url}/lower.zarr", storage_options=bucket.options)
    for half in (IMAGES[:30], IMAGES[30:]):
        archive.ingest(half)
    archive.store.storage.delete(archive.snapshot().segments[1].images.path)
    fs, root = fsspec.url_to_fs(bucket.url, **bucket.options, use_listings_cache=False)
    before = fs.find(root)

    def progress(title, total):
        fs.pipe_file(f"{root}/low/notes.txt", b"someone else's, written meanwhile")
        return streampca.runtime.progress.silent(title, total)

    again = streampca.open(archive.store.name, storage_options=bucket.options, progress=progress)
    with pytest.raises(DamagedError):
        again.export(images=f"{bucket.url}/low")
    assert sorted(fs.find(root)) == sorted([*before, f"{root}/low/notes.txt"])


def test_remote_sources_and_pictures_are_protected_too(s3, archive):
    fs, bucket = fsspec.url_to_fs(s3.url, **s3.options, use_listings_cache=False)
    for name in ("ph/a.png", "ph/b.png", "q/d.png"):
        fs.put_file(name, f"{bucket}/{name}")
    remote = streampca.Archive(f"{s3.url}/s", storage_options=s3.options)
    remote.ingest(f"{s3.url}/ph")
    for name, cause in (("ph/a.png", "a source"), ("q/d.png", "--force"), ("s/a.png", "store")):
        with pytest.raises(InputError, match=cause):
            remote.match("q/d.png", sheet=f"{s3.url}/{name}")
    for n in (1, 2):
        remote.match("q/d.png", n, sheet=f"{s3.url}/sheet.png")
    assert Image.open(fs.open(f"{bucket}/sheet.png")).width > 3 * 128
