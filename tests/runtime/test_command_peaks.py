"""Every command keeps to `--memory`: with many workers, and with pictures that unpack to much."""

import json
import shutil
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import httpx
import numpy as np
import pytest
import tifffile
from PIL import Image

import streampca
from streampca_cli.main import cli
from tests.oracles import crops
from tests.runtime.peaks import high_water_bytes, linux_only, run, start

pytestmark = linux_only
CAP, CAP_BYTES = ("--memory", "300MB"), 300e6


def stripes(side):
    return Image.linear_gradient("L").resize((side, side), Image.Resampling.NEAREST).convert("RGB")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A 30 MB store `s` with a model, a few photographs, and a small file of a huge picture."""
    home, images = tmp_path_factory.mktemp("peaks"), crops(2500, 64, 64)
    np.save(home / "all.npy", images)
    streampca.Archive(home / "s").index(home / "all.npy", 20, labels=np.arange(2500) % 3)
    for folder in ("1", "big"):
        (home / folder).mkdir()
        for number in range(3):
            Image.fromarray(images[number * 800]).save(home / folder / f"{2 * number}.png")
    stripes(8000).save(home / "big" / "1.png", compress_level=1)
    with tarfile.open(home / "big.tar", "w") as tar:
        tar.add(home / "big", "big")
    return home


@pytest.fixture
def store(home, tmp_path, monkeypatch):
    """The working folder has its own copy of the store, as `s`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(home / "s", "s")
    for name in ("all.npy", "1", "big", "big.tar"):
        Path(name).symlink_to(home / name)


HEAVY = [
    "index new all.npy -k 20",
    "ingest s 1",
    "fit s -k 30",
    "update s --reindex",
    "merge new s",
    "match s all.npy --metric cosine",
    "project s all.npy -o codes.npy",
    "reconstruct s 1 -o out",
    "reconstruct s --residual -o out.zarr",
    "classify s 1",
    "classify s 1 --method subspace",
    "evaluate s 1",
    "duplicates s --sheet copies.png",
    "outliers s --sheet odd.png",
    "locate s 1 --draw out",
    "export s --codes codes.csv --images images.zarr",
    "report s",
    "verify s",
    "compact s",
]


def test_every_command_that_takes_a_cap_is_measured():
    capped = {
        name
        for name in cli.list_commands(None)
        if any(option.name == "memory" for option in cli.get_command(None, name).params)
    }
    assert capped == {line.split()[0] for line in HEAVY} | {"serve", "watch"}


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("line", HEAVY)
def test_32_workers_are_given_up_and_not_refused(line):
    done = run(*line.split(), *CAP, "--workers", 32)
    assert done.status == 0, done.stderr
    assert done.peak_bytes <= CAP_BYTES


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize(
    "line",
    [
        "index new big",
        "ingest s big.tar",
        "match s big --sheet hits.png",
        "project s big",
        "reconstruct s big -o out",
        "classify s big",
        "evaluate s big",
        "locate s big",
    ],
)
def test_a_picture_that_cannot_fit_is_skipped_unread(line):
    done = run(*line.split(), *CAP, "--workers", 32)
    assert done.status == 3, done.stderr
    assert done.stderr.count("Skipped") == 1
    assert "1.png: Decoding it needs about" in done.stderr
    assert done.peak_bytes <= CAP_BYTES


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize(
    "line",
    [
        "ingest new big/1.png",
        "ingest s big.tar",
        "match s big/1.png",
        "locate s big/1.png --scales 60",
        "outliers s -n 2000 --sheet odd.png",
    ],
)
def test_the_amount_that_a_refusal_names_is_enough_and_is_kept_to(line):
    refused = run(*line.split(), *CAP)
    assert refused.peak_bytes <= CAP_BYTES
    done = run(*line.split(), "--memory", f"{refused.asked_mb}MB", "--workers", 32)
    assert done.status == 0, done.stderr
    assert done.peak_bytes <= refused.asked_mb * 1e6


def test_a_group_that_is_the_whole_store_is_listed_within_the_cap(tmp_path):
    np.save(source := tmp_path / "a.npy", np.zeros((300_000, 2, 2), np.uint8))
    streampca.Archive(tmp_path / "s").ingest(source)
    done = run("duplicates", tmp_path / "s", "--threshold", 0, *CAP)
    assert done.status == 0, done.stderr
    assert done.peak_bytes <= CAP_BYTES


def saver(mode, suffix, **options):
    return suffix, lambda picture, path: picture.convert(mode).save(path, **options)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def save_video(picture, path):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", options={"preset": "ultrafast"})
        stream.width, stream.height = picture.size
        container.mux(stream.encode(av.VideoFrame.from_image(picture)) + stream.encode())


SAVERS = {
    "video": ("mp4", save_video),
    "alpha": saver("RGBA", "png", compress_level=1),
    "palette": saver("L", "gif", transparency=0),
    "turned": saver("RGB", "png", compress_level=1, exif=turned()),
    "deep": saver("I;16", "png", compress_level=1),
    "plain": saver("RGB", "bmp"),
    "netpbm": saver("RGB", "ppm"),
    "progressive": saver("CMYK", "jpg", progressive=True),
    "webp": saver("RGB", "webp", method=0),
    "tiff": (
        "tif",
        lambda p, path: tifffile.imwrite(path, np.float32(p.convert("L")), compression="zstd"),
    ),
    "array": ("npy", lambda picture, path: np.save(path, np.asarray(picture)[None])),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_each_decoder_asks_for_all_that_it_uses(tmp_path, kind):
    """Against the bare need, so that the slack in the rest of the budget hides nothing."""
    suffix, save = SAVERS[kind]
    small, large = (tmp_path / f"{side}.{suffix}" for side in (64, 4000))
    for path in (small, large):
        save(stripes(int(path.stem)), path)
    base, peak = (run("ingest", tmp_path / "s", path).peak_bytes for path in (small, large))
    (part,) = streampca.sources.Listing(large)
    asked = streampca.sources.decode_bytes(part, streampca.open(tmp_path / "s").snapshot().recipe)
    assert len(streampca.open(tmp_path / "s")) == 2
    assert asked / 5 <= peak - base <= asked + 8e6


def test_large_pictures_among_small_ones_keep_their_places(tmp_path):
    """The largest file is no guide: a noisy picture packs far worse than a huge plain one."""
    (folder := tmp_path / "in").mkdir()
    for number, image in enumerate(crops(12, 200, 200)):
        Image.fromarray(image).resize((900, 900)).save(folder / f"{number:02}.bmp")
    stripes(6000).save(folder / "03.png", compress_level=1)
    for name in ("04.png", "05.png", "10.png"):
        shutil.copy(folder / "03.png", folder / name)
    done = run("ingest", tmp_path / "s", folder, "--memory", "400MB", "--workers", 32)
    assert done.status == 0, done.stderr
    assert done.peak_bytes <= 400e6
    archive = streampca.open(tmp_path / "s")
    assert [image.name for image in archive.catalogue()] == sorted(map(str, folder.iterdir()))
    assert archive.verify().ok


@pytest.mark.usefixtures("store")
def test_watch_skips_a_picture_that_cannot_fit():
    with start("watch", "new", "big", "--settle", 0, *CAP, "--workers", 32) as process:
        try:
            done = json.loads(process.stdout.readline())
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.terminate()  # A shell makes its background jobs ignore SIGINT.
    assert (done["added"], len(done["skipped"])) == (3, 1)
    assert high_water_bytes(status) <= CAP_BYTES


@pytest.mark.usefixtures("store")
def test_big_uploads_wait_their_turn():
    stripes(4000).save("phone.jpg")
    options = ("--port", 0, "--writable", "--memory", "600MB", "--workers", 32)
    with start("serve", "s", *options) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]

            def post(route, path):
                files = {"image": Path(path).read_bytes()}
                return httpx.post(url + route, files=files, trust_env=False, timeout=120)

            routes = ["api/match", "api/project", "api/images", "api/classify"]
            with ThreadPoolExecutor(8) as pool:
                replies = list(pool.map(post, routes * 2, ["big/1.png"] * 4 + ["phone.jpg"] * 4))
            refused = post("api/locate", "big/1.png")
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.send_signal(signal.SIGINT)
    assert [reply.status_code for reply in replies] == [200] * 8
    assert (refused.status_code, "Pass --memory" in refused.text) == (413, True)
    assert high_water_bytes(status) <= 600e6
