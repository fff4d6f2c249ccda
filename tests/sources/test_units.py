"""Pictures in other units are refused, and hot pixels set no range."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

import streampca
from streampca import pictures
from streampca.errors import InputError
from streampca.ranges import robust_range
from streampca.recipe import Recipe
from tests.oracles import archive_of, crops
from tests.service.support import png, serving

pytestmark = pytest.mark.usefixtures("no_fsync")
BYTES = crops(60, 48, 48)[..., 0]
BYTES[5] //= 40  # A photograph taken in the dark.
QUERY = 50
FORMS = {
    "8-bit": BYTES,
    "12-bit": BYTES.astype(np.uint16) * 16,
    "14-bit": BYTES.astype(np.uint16) * 64,
    "16-bit": BYTES.astype(np.uint16) * 257,
    "fractions": BYTES / np.float32(255),
    "standardised": (BYTES - np.float32(128)) / 64,
    "8-bit floats": BYTES.astype(np.float32),
    "8-bit doubles": BYTES.astype(np.float64),
    "8-bit resized": BYTES * np.float32(0.999),
    "16-bit floats": BYTES * np.float32(257),
}
MIX_UPS = [
    ("8-bit", "fractions"),
    ("8-bit", "standardised"),
    ("8-bit", "12-bit"),
    ("12-bit", "8-bit"),
    ("14-bit", "8-bit"),
    ("16-bit", "fractions"),
    ("fractions", "8-bit"),
    ("fractions", "8-bit floats"),
    ("fractions", "8-bit doubles"),
    ("8-bit floats", "fractions"),
    ("8-bit floats", "16-bit"),
    ("16-bit floats", "8-bit"),
    ("8-bit resized", "fractions"),
    ("fractions", "8-bit resized"),
]


def saved(path, image):
    tifffile.imwrite(path, image)
    return path


@pytest.mark.parametrize(("stored", "given"), MIX_UPS)
def test_a_query_in_other_units_is_refused_with_both_ranges(tmp_path, stored, given):
    archive, query = archive_of(tmp_path, FORMS[stored]), FORMS[given][QUERY]
    archive.fit(3)
    low, high = robust_range(query)
    for ask in (archive.match, archive.project, archive.locate):
        with pytest.raises(InputError, match=f"from {low:g} to {high:g}, and the store's .* from"):
            ask(query)


@pytest.mark.parametrize(("stored", "given"), MIX_UPS)
def test_a_file_in_other_units_is_skipped(tmp_path, stored, given):
    archive = archive_of(tmp_path, FORMS[stored])
    done = archive.ingest([saved(tmp_path / f"{n}.tif", FORMS[n][QUERY]) for n in (given, stored)])
    assert (done.added, [one.name for one in done.skipped]) == (1, [f"{tmp_path}/{given}.tif"])


@pytest.mark.parametrize("stored", ["12-bit", "fractions"])
def test_a_first_ingest_of_mixed_units_skips_the_odd_file(tmp_path, stored):
    np.save(tmp_path / "a.npy", FORMS[stored])
    paths = [tmp_path / "a.npy", saved(tmp_path / "b.tif", BYTES[QUERY])]
    done = streampca.Archive(tmp_path / "s").ingest(paths)
    assert (done.added, [one.name for one in done.skipped]) == (60, [str(paths[1])])


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        *((form, form) for form in FORMS),
        ("8-bit", "8-bit doubles"),
        ("8-bit floats", "8-bit"),
        ("16-bit", "8-bit"),
        ("16-bit floats", "16-bit"),
    ],
)
def test_every_image_in_the_stores_units_finds_itself_however_dark(tmp_path, stored, given):
    results = archive_of(tmp_path, FORMS[stored]).match(FORMS[given], 1)
    assert [result.matches[0].distance for result in results] == [0] * len(BYTES)


def test_one_deep_file_does_not_keep_photographs_out(tmp_path):
    paths = [saved(tmp_path / f"{number}.tif", image) for number, image in enumerate(BYTES[:9])]
    done = streampca.Archive(tmp_path / "s").ingest([*paths, FORMS["12-bit"][QUERY : QUERY + 1]])
    assert (done.added, len(done.skipped)) == (9, 1)


def test_a_damaged_array_among_mixed_types_is_only_skipped(tmp_path):
    np.savez(bad := tmp_path / "bad.npz", FORMS["fractions"])
    bad.write_bytes(bad.read_bytes()[:300] + b"?" * 50 + bad.read_bytes()[350:])
    done = streampca.Archive(tmp_path / "s").ingest([bad, FORMS["fractions"], png(BYTES[QUERY])])
    assert (done.added, len(done.skipped)) == (60, 2)


def test_full_16_bits_are_scaled_and_a_hot_pixel_does_not_pass_for_them(tmp_path):
    archive, hot = archive_of(tmp_path, BYTES), FORMS["12-bit"][QUERY].copy()
    assert archive.match(FORMS["16-bit"][QUERY])[0].matches[0].distance == 0
    hot[3, 3] = 65535
    with pytest.raises(InputError, match="other units"):
        archive.match(hot)


def test_bright_frames_may_follow_dark_ones(tmp_path):
    rng = np.random.default_rng(0)
    for dtype in ("uint16", "float32"):
        archive = streampca.Archive(tmp_path / dtype)
        for dose in (0.05, 900, 0.01):
            assert archive.ingest(rng.poisson(dose, (9, 20, 20)).astype(dtype)).added == 9


def test_metrics_that_ignore_gain_take_any_units_also_over_http(tmp_path):
    archive = archive_of(tmp_path, FORMS["fractions"])
    assert archive.match(BYTES[QUERY], metric="cosine")[0].matches[0].position == QUERY
    with serving(archive, writable=True) as client:
        files = {"image": png(BYTES[QUERY])}
        assert client.post("/api/match?metric=cosine", files=files).status_code == 200
        for route in ("/api/match", "/api/images"):
            reply = client.post(route, files=files)
            assert (reply.status_code, "other units" in reply.text) == (422, True)


@pytest.mark.parametrize("seed", range(20))
def test_a_few_wild_values_leave_the_range_as_it_was(seed):
    rng = np.random.default_rng(seed)
    dtype = ("uint16", "int16", "float32", "float64")[seed % 4]
    image = rng.uniform(100, 3000, rng.integers(20, 300, 2)).astype(dtype)
    assert robust_range(image) == (image.min(), image.max())
    wild = rng.choice(image.size, max(1, image.size // 2000), replace=False)
    rest = np.delete(image, wild)
    image.flat[wild] = 30000
    assert robust_range(image) == (rest.min(), rest.max())


def test_a_sparse_image_keeps_its_counts():
    image = np.zeros((200, 200), np.uint16)
    image.flat[::997], image[7, 7] = np.arange(41) % 3 + 1, 65535
    assert robust_range(image) == (0, 3)


@pytest.mark.parametrize("hot", [np.s_[9, 5, 5], np.s_[:, 5, 5], np.s_[9]])
def test_hot_pixels_make_no_duplicates_and_no_black_pictures(tmp_path, hot):
    frames = np.random.default_rng(0).integers(0, 4096, (40, 32, 32), np.uint16)
    frames[20] = frames[21]
    frames[hot] = 65535
    archive = archive_of(tmp_path, frames)
    assert [group.positions for group in archive.duplicates()] == [[20, 21]]
    recipe = Recipe((32, 32), "uint16")
    assert 110 < np.mean(pictures.displayable(frames[9], recipe)) < 145


def test_an_open_file_is_read_whole_and_once(tmp_path):
    buffer = io.BytesIO()
    Image.fromarray(BYTES[0]).save(buffer, "PNG")  # This leaves the position at the end.
    archive = streampca.Archive(tmp_path / "s")
    assert archive.ingest(buffer).added == 1
    assert archive.match(buffer)[0].matches[0].distance == 0
