"""What must hold on both S3 and GCS: keys as they really are, and credentials that fail."""

import io
import sys
import tarfile
from urllib.parse import unquote

import numpy as np
import pytest
import zarr

import streampca
from streampca.errors import StreamPCAError
from streampca.io import filesystems
from streampca.io.remote import open_storage
from streampca.sources import Listing, folders, read
from streampca.sources.formats import zarrs
from tests.sources.helpers import encoded, take
from tests.sources.test_arrays import RECIPE, STACK, save


def upload(bucket, objects):
    fs, root = filesystems.filesystem(bucket.url, bucket.options)
    for key, data in objects.items():
        fs.pipe_file(f"{root}/{key}", data if isinstance(data, bytes) else encoded(data))


def upload_folder(bucket, folder):
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    upload(bucket, {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})


@pytest.mark.parametrize("is_loose", [False, True], ids=["as it is", "matching any prefix"])
def test_deleting_and_listing_never_touch_a_sibling(bucket, monkeypatch, is_loose):
    keys = ["low.zarr/a", "low/a", "low/b/c", "lower", "one", "one.png"]
    upload(bucket, dict.fromkeys(keys, b"x"))
    storage, (fs, root) = (
        open_storage(bucket.url, bucket.options),
        filesystems.filesystem(*bucket[:2]),
    )

    def starting_with(path, **_):
        return [f"{root}/{key}" for key in keys if f"{root}/{key}".startswith(path)]

    with monkeypatch.context() as patch:
        for method in ("find", "ls") if is_loose else ():
            patch.setattr(storage._fs, method, starting_with)
        assert storage.names("low") == ["a", "b"]
        assert storage.names("lo") == storage.names("one") == []
        storage.delete("lo", "low", "one")
    assert fs.find(root) == [f"{root}/{key}" for key in ("low.zarr/a", "lower", "one.png")]


DOUBLED = ["/top.png", "a///x.png", "a//b/y.png", "a//x.png", "a/b//z.png", "a/x.png"]


def test_keys_with_doubled_slashes_are_read_under_their_own_names(bucket, monkeypatch):
    monkeypatch.setattr(folders, "PAGE_SIZE", 2)
    upload(bucket, {**dict(zip(DOUBLED, STACK, strict=False)), "a//notes.txt": b"x"})
    cases = {
        "": range(6),
        "/a": range(1, 6),
        "/a//": range(1, 6),
        "/a//b": [2],
        "/a//x.png": [3],
        "/**/*.png": range(6),
        "/*": range(6),
        "/a/*": range(1, 6),
        "/a/**": range(1, 6),
        "/a//*.png": [3],
        "/a/*.png": [5],
        "/*//x.png": [3],
    }
    for source, places in cases.items():
        taken = take(bucket.url + source, RECIPE, bucket.options)
        assert taken.names == [f"{bucket.url}/{DOUBLED[place]}" for place in places], source
        assert np.array_equal(taken.pixels, STACK[list(places)])
    assert take(bucket.url, RECIPE, bucket.options).ignored == 1


def test_zarr_chunks_that_swap_places_change_the_stamp(s3, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=STACK[:2], chunks=(1, *STACK.shape[1:]))
    upload_folder(s3, tmp_path)
    before = zarrs.stamp(f"{s3.url}/a.zarr", s3.options)
    assert zarrs.stamp(f"{s3.url}/a.zarr/", s3.options) == before
    first, second = sorted(path for path in tmp_path.glob("a.zarr/c/**/*") if path.is_file())
    data = first.read_bytes()
    second.replace(first)
    second.write_bytes(data)
    upload_folder(s3, tmp_path)
    assert zarrs.stamp(f"{s3.url}/a.zarr", s3.options) != before


def stops(call, cause):
    with pytest.raises(StreamPCAError, match=cause) as raised:
        call()
    assert "credentials" in str(raised.value)
    assert "\n" not in str(raised.value)


REFUSALS = [
    ("s3", "expired", "ExpiredToken"),
    ("s3", "unknown key", "InvalidAccessKeyId"),
    ("s3", "403", "AccessDenied|Forbidden"),
    ("gcs", "401", "Unauthorized"),
    ("gcs", "403", "AccessDenied"),
]


@pytest.mark.parametrize(("bucket", "fault", "cause"), REFUSALS, indirect=["bucket"])
def test_credentials_that_fail_after_the_listing_stop_every_kind_of_read(
    bucket, tmp_path, fault, cause
):
    for kind in ("npy", "h5", "npz", "zarr-3", "idx.gz"):
        save(kind, tmp_path, STACK[:7])
    (tmp_path / "a.png").write_bytes(encoded(STACK[0]))
    (tmp_path / "a.mp4").write_bytes(b"never read")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "a.png", "a.png")
    upload_folder(bucket, tmp_path)
    parts = list(Listing(bucket.url, options=bucket.options))
    assert len(parts) == 8
    bucket.proxy.fault = lambda method, path: fault
    for part in parts:
        stops(lambda part=part: list(read([part], RECIPE, bucket.options)), cause)


def test_credentials_that_expire_among_a_zarr_arrays_chunks_stop_the_read(s3, tmp_path):
    save("zarr-3", tmp_path, STACK[:7])
    upload_folder(s3, tmp_path)
    s3.proxy.fault = lambda method, path: "expired" if "zarr/c/" in path.partition("?")[0] else None
    stops(lambda: take(s3.url, RECIPE, s3.options), "ExpiredToken")


@pytest.mark.parametrize(("fault", "cause"), [refusal[1:] for refusal in REFUSALS[:2]])
def test_bad_credentials_stop_a_piped_list(s3, monkeypatch, fault, cause):
    """S3's answer to a HEAD has no body, so it does not give the cause."""
    s3.proxy.fault = lambda method, path: fault
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{s3.url}/a.png".encode())))
    stops(lambda: take("-", RECIPE, s3.options), cause)


def test_a_linked_array_is_not_blamed_for_expired_credentials(s3, tmp_path):
    save("npy", tmp_path, STACK)
    upload_folder(s3, tmp_path)
    streampca.Archive(tmp_path / "s", storage_options=s3.options).index(s3.url, 2, link=True)
    s3.proxy.fault = lambda method, path: "expired"
    with pytest.raises(StreamPCAError, match="ExpiredToken") as raised:
        streampca.open(tmp_path / "s", storage_options=s3.options).match(STACK[0])
    assert "remove" not in str(raised.value)


def test_a_forbidden_file_is_skipped_unless_its_neighbours_are_forbidden_too(bucket, tmp_path):
    def forbid(*names):
        bucket.proxy.fault = lambda _, path: (
            "403" if unquote(path.partition("?")[0]).endswith(names) else None
        )

    upload(bucket, {f"p/{number}.png": STACK[number] for number in range(4)})
    archive = streampca.Archive(tmp_path / "s", storage_options=bucket.options, workers=1)
    archive.ingest(STACK[4:])
    forbid(".png")
    stops(lambda: archive.ingest(bucket.url), "AccessDenied")
    forbid("0.png", "1.png")
    done = archive.ingest(bucket.url)
    assert done.added == 2
    assert [skip.name for skip in done.skipped] == [f"{bucket.url}/p/{n}.png" for n in (0, 1)]


def test_a_piped_list_needs_no_right_to_list(s3, monkeypatch):
    """Without that right, S3 answers 403 for a key that is missing."""
    upload(s3, {"b.png": STACK[0]})
    s3.proxy.fault = lambda method, path: None if path.endswith("b.png") else "403"
    lines = f"{s3.url}/a.png\n{s3.url}/b.png".encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    taken = take("-", RECIPE, s3.options)
    assert (taken.names, list(taken.skipped)) == ([f"{s3.url}/b.png"], [f"{s3.url}/a.png"])
