"""Finding planted objects: where, how big, which one, and on what input."""

import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.ndimage import gaussian_filter

import streampca
from streampca.errors import BudgetError, InputError, NoVarianceError
from streampca.io.disk import DiskStorage
from streampca.recognition.locate import exemplars, locate, sweep
from streampca.recognition.locate.boxes import Box, suppress
from streampca.recognition.locate.features import Look
from streampca.recognition.locate.filters import features_of
from streampca.runtime.compute import Compute
from streampca.store.output_paths import Outputs
from streampca_cli.main import cli


def textures(seed, *shape, sigma=2):
    """8-bit pictures (n, H, W[, C]) of blurred noise."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    noise = gaussian_filter(noise, sigma, axes=(1, 2), mode="wrap")
    return (128 + 35 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def stored(path, images, **options):
    archive = streampca.open(path / "store.zarr", create=True)
    archive.ingest(images, **options)
    return archive


def pasted(scene, *placed):
    scene = scene.copy()
    for image, x, y in placed:
        scene[y : y + image.shape[0], x : x + image.shape[1]] = image
    return scene


def found(archive, scene, compute=None, **options):
    if "draw" in options:
        options["draw"] = Outputs(archive.snapshot()).folder(options["draw"])
    (one,) = locate(archive.snapshot(), [("scene", scene)], compute or Compute(), **options)
    return one.detections


def places(detections):
    return [(one.position, one.x, one.y) for one in detections]


OBJECTS = textures(0, 20, 48, 36)
SCENE = textures(1, 1, 200, 330)[0]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("locate"), OBJECTS, labels=[f"l{i}" for i in range(20)])


@pytest.mark.parametrize("channels", [1, 3])
def test_the_sweep_equals_scoring_each_window_in_float64(channels):
    """Over the seams of tiles too, where the features must be those of the whole scene."""
    scene, look = textures(2, 1, 140, 150, channels)[0], Look((14, 10), 128.0, 30.0)
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((140 * (channels + 2), 6)))[0].T.astype(np.float32)
    units = rng.standard_normal((9, 140 * (channels + 2))).astype(np.float32)
    scores, sweeper = np.full((131, 137), np.nan), sweep.Sweeper(look, basis, units)
    tiles = list(sweep.tiles((150, 140), (14, 10), look))
    for tile in tiles:
        scores[np.ix_(tile.rows, tile.columns)] = sweeper.scores(scene, tile)

    features = features_of(look.planes(scene)).astype(np.float64)
    windows = np.lib.stride_tricks.sliding_window_view(features, (channels + 2, 10, 14))
    windows = windows.reshape(131, 137, -1)
    targets = units @ basis.T @ basis
    targets /= np.linalg.norm(targets, axis=1, keepdims=True)
    assert len(tiles) == 4
    expected = (windows @ targets.T).max(axis=2) / np.linalg.norm(windows, axis=2)
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_stored_images_are_found_to_the_pixel_in_corners_and_side_by_side(archive):
    planted = [(3, 0, 0), (7, 294, 152), (11, 151, 77), (12, 187, 77)]
    scene = pasted(SCENE, *((OBJECTS[i], x, y) for i, x, y in planted))
    detections = found(archive, scene, n=6)
    assert sorted(places(detections[:4])) == planted
    assert [one.score for one in detections[:4]] == pytest.approx([1] * 4, abs=1e-5)
    assert 0.6 > detections[4].score >= detections[5].score > 0
    first = min(detections, key=lambda one: (-round(one.score), one.x))
    name = archive.snapshot().describe([3])[0].name
    box = {"x": 0, "y": 0, "width": 36, "height": 48}
    likeness = {"score": first.score, "name": name, "label": "l3", "is_clutter": False}
    assert first.to_json() == box | likeness
    assert found(archive, scene, Compute(workers=1), n=6) == detections


def test_uneven_light_does_not_matter(archive):
    scene = pasted(SCENE, (OBJECTS[5], 101, 33)) * np.linspace(0.05, 1, 330) + np.arange(330) / 4
    (best,) = found(archive, scene)
    assert places([best]) == [(5, 101, 33)]
    assert best.score > 0.97


@pytest.mark.parametrize("size", [(18, 24), (28, 37), (51, 68), (72, 96)])
def test_an_unknown_scale_is_found(archive, size):
    image = np.asarray(Image.fromarray(OBJECTS[9]).resize(size, Image.Resampling.LANCZOS))
    (best,) = found(archive, pasted(SCENE[:120, :130], (image, 41, 13)), scales="0.5:2")
    assert best.position == 9
    assert (best.x, best.y, best.width, best.height) == pytest.approx((41, 13, *size), abs=1)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset", "channels"),
    [
        ("uint8", 1, 0, (3,)),
        ("uint16", 1 / 16, 60000, ()),
        ("int16", 200, -25000, (3,)),
        ("float32", 1e-30, 0, ()),
        ("float32", 1e30, 0, (5,)),
        ("float64", 0.01, 1e8, ()),
    ],
)
def test_any_type_and_colour(tmp_path, dtype, gain, offset, channels):
    objects, scenes = (
        (textures(seed, *shape, *channels).astype(float) * gain + offset).astype(dtype)
        for seed, shape in enumerate([(6, 20, 30), (1, 70, 90)])
    )
    scene = pasted(scenes[0], (objects[4], 37, 21))
    (best,) = found(stored(tmp_path, objects), scene, draw=tmp_path)
    assert places([best]) == [(4, 37, 21)]
    assert best.score == pytest.approx(1, abs=1e-4)


def test_colour_tells_apart_what_is_equally_bright(tmp_path):
    image = textures(3, 1, 24, 24, 3)
    scene = pasted(textures(4, 1, 60, 90, 3)[0], (image[0, ..., ::-1], 3, 5), (image[0], 50, 20))
    assert places(found(stored(tmp_path, image), scene)) == [(0, 50, 20)]


@pytest.mark.parametrize("shape", [(8, 8), (3, 90), (150, 9)])
def test_tiny_and_thin_images(tmp_path, shape):
    objects = textures(5, 3, *shape, sigma=1)
    scene = pasted(SCENE, (objects[1], 17, 9))
    assert places(found(stored(tmp_path, objects), scene)) == [(1, 17, 9)]


def test_scenes_with_one_window_or_none(archive, tmp_path):
    assert places(found(archive, OBJECTS[2], n=3, scales=(1, 4), draw=tmp_path)) == [(2, 0, 0)]
    assert found(archive, SCENE[:47], draw=tmp_path) == []
    assert found(archive, np.full((90, 90), 255, np.uint8), draw=tmp_path) == []


def test_a_slope_of_light_is_not_an_object(archive):
    slope = np.add.outer(np.arange(100), np.arange(120)).astype(np.uint8)
    assert found(archive, slope) == []


def test_overlaps_are_suppressed():
    boxes = [Box(0.9, 0, 0, 10, 10), Box(0.8, 2, 0, 10, 10), Box(0.7, 1, 1, 4, 4)]
    boxes.append(Box(0.6, 6, 0, 10, 10))
    assert suppress(boxes[::-1], 9, nested=False) == [boxes[0], boxes[3]]
    assert suppress(boxes, 2, nested=True) == [boxes[0], boxes[2]]


def test_every_one_of_many_objects_is_found(archive):
    planted = sorted((i % 20, 2 + i % 8 * 41, i // 8 * 50) for i in range(32))
    scene = pasted(SCENE, *((OBJECTS[i], x, y) for i, x, y in planted))
    assert sorted(places(found(archive, scene, n=32))) == planted


def test_drawing_marks_the_box_and_the_heat_peaks_in_it(archive, tmp_path):
    scene = pasted(np.tile(SCENE, (1, 6)), (OBJECTS[0], 1500, 100))  # It is drawn at half size.
    folder = Outputs(archive.snapshot()).folder(tmp_path)
    (one,) = locate(archive.snapshot(), [("/a/b.jpg", scene)], Compute(), draw=folder)
    assert one.to_json()["drawn"] == [f"{tmp_path}/b-boxes.png", f"{tmp_path}/b-heat.png"]
    boxes, heat = (np.asarray(Image.open(path), int) for path in one.drawn)
    rows, columns = np.nonzero(boxes[60:, :, 1] != boxes[60:, :, 0])
    assert (columns.min(), columns.max(), rows.max() + 60) == (750, 768, 74)
    peak = np.unravel_index(heat.sum(axis=2).argmax(), (100, 990))
    assert peak == pytest.approx((62, 759), abs=1)


def test_a_big_scene_is_never_converted_whole(archive):
    scene = np.zeros((4000, 5000), np.uint8)
    scene[3000:3384, 4100:4388] = OBJECTS[6].repeat(8, 0).repeat(8, 1)
    found(archive, SCENE)
    tracemalloc.start()
    detections = found(archive, scene, Compute(memory_bytes=220 * 10**6), scales=8)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert places(detections) == [(6, 4100, 3000)]
    assert peak_bytes < 50 * 10**6  # The scene in float32 would take 80 MB.
    with pytest.raises(BudgetError, match="Searching scene needs about"):
        found(archive, scene, Compute(memory_bytes=160 * 10**6))


@pytest.mark.parametrize(
    ("scene", "options", "message"),
    [
        (SCENE, {"n": 0}, "at least 1"),
        (SCENE, {"n": 10**6}, "limited to"),
        *((SCENE, {"scales": s}, "--scales") for s in ("2:1", "", "nan", "0:1", (1, 2, 3), None)),
        (SCENE, {"max_windows": 1000}, "over the limit of 1,000"),
        (np.zeros((90, 90, 3)), {}, "not a gray picture"),
        (np.zeros(900), {}, "not a gray picture"),
        (np.where(SCENE == 128, np.nan, SCENE), {}, "NaN"),
    ],
)
def test_bad_requests(archive, scene, options, message):
    with pytest.raises(InputError, match=message):
        found(archive, scene, **options)


def test_stores_with_nothing_to_look_for(tmp_path):
    with pytest.raises(InputError, match="flat rows"):
        found(stored(tmp_path / "rows", OBJECTS.reshape(20, -1)), SCENE)
    with pytest.raises(NoVarianceError, match="is flat"):
        found(stored(tmp_path / "flat", np.full((3, 9, 9), 7, np.uint8)), SCENE)


def test_the_basis_is_kept_and_follows_the_archive(tmp_path, monkeypatch):
    archive = stored(tmp_path, OBJECTS[:5])
    scene = pasted(SCENE, (OBJECTS[5], 200, 90))
    assert found(archive, scene)[0].score < 0.6
    version = archive.snapshot().commit.version
    with monkeypatch.context() as patch:
        patch.delattr(exemplars, "choose")
        assert found(streampca.open(tmp_path / "store.zarr"), scene) == found(archive, scene)
    assert archive.snapshot().commit.version == version

    archive.ingest(OBJECTS[5:7])
    (best,) = found(archive, scene)
    assert places([best]) == [(5, 200, 90)]
    whole = archive.snapshot().commit.version
    archive.remove([best.name])
    assert found(archive, scene)[0].score < 0.6
    archive.rollback(whole)
    assert places(found(archive, scene)) == [(5, 200, 90)]
    archive.remove([archive.snapshot().describe([0])[0].name])
    found(archive, scene)
    archive.compact()
    assert [(one.name, one.position) for one in found(archive, scene)] == [(best.name, 4)]


def test_a_store_that_is_not_written_to_still_answers(tmp_path, monkeypatch):
    archive, scene = stored(tmp_path, OBJECTS), pasted(SCENE, (OBJECTS[1], 9, 8))
    files = sorted(tmp_path.rglob("*"))
    assert places(found(archive, scene, keep=False)) == [(1, 9, 8)]
    assert sorted(tmp_path.rglob("*")) == files

    def refuse(storage, objects):
        with storage._doing("write", "models"):
            raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(DiskStorage, "write_many", refuse)
    assert places(found(streampca.open(tmp_path / "store.zarr"), scene)) == [(1, 9, 8)]
    assert sorted(tmp_path.rglob("*")) == files


@pytest.mark.parametrize("keep", [True, False])
def test_a_large_archive_keeps_its_rare_and_its_new_images(tmp_path, monkeypatch, keep):
    kinds, rare = textures(6, 4, 16, 16, sigma=1), textures(7, 2, 16, 16, sigma=1)
    images = kinds[np.arange(1500) % 4] // 4 * 3 + textures(8, 1500, 16, 16, sigma=1) // 4
    images[701] = rare[0]
    archive = stored(tmp_path, images)
    scene = pasted(SCENE[:80, :120], (rare[0], 5, 9), (rare[1], 50, 60), (images[1234], 90, 20))
    assert sorted(places(found(archive, scene, n=2, keep=keep))) == [(701, 5, 9), (1234, 90, 20)]

    starts, scan = [], exemplars._scan
    monkeypatch.setattr(exemplars, "_scan", lambda *a: starts.append(a[-1]) or scan(*a))
    archive.ingest(rare[1:])
    everything = [(701, 5, 9), (1234, 90, 20), (1500, 50, 60)]
    assert sorted(places(found(archive, scene, n=3, keep=keep))) == everything
    assert starts == [1500]
    archive.remove([image.name for image in archive.snapshot().describe([701, 1234])])
    assert not {701, 1234} & {one.position for one in found(archive, scene, n=3, keep=keep)}


def test_the_command_prints_boxes_and_reports_what_it_skipped(archive, tmp_path):
    Image.fromarray(pasted(SCENE, (OBJECTS[4], 60, 70))).convert("RGB").save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes(b"not a picture")
    words = ["locate", archive.store.name, str(tmp_path)]
    result = CliRunner().invoke(cli, [*words, "--json", "-n", "2"])
    best, second = json.loads(result.stdout)["detections"]
    assert (best["x"], best["y"], best["label"], result.exit_code) == (60, 70, "l4", 3)
    assert best["score"] > second["score"]
    assert "b.png" in result.stderr
    table = CliRunner().invoke(cli, words).stdout.splitlines()
    assert table[1].split()[1:7] == ["60", "70", "36", "48", "1", "l4"]
    assert CliRunner().invoke(cli, [*words, "--scales", "2:1"]).exit_code == 2


def test_strangers_faces_are_found_in_photographs(orl, tmp_path):
    from skimage import data

    archive = stored(tmp_path, [orl / f"s{person}" for person in range(1, 31)])
    photographs = [data.coffee()[..., 1], data.grass(), data.brick(), data.rocket()[..., 1]]
    for person in range(31, 41):
        face = np.asarray(Image.open(orl / f"s{person}" / "1.pgm"))
        face = face // 2 + 60 if person % 2 else face
        (best,) = found(archive, pasted(photographs[person % 4], (face, 9 * person, 5 * person)))
        assert (best.x, best.y) == pytest.approx((9 * person, 5 * person), abs=15)


def test_a_box_that_is_no_better_than_clutter_is_called_so(archive, tmp_path):
    noisy = (OBJECTS[3] * 0.7 + textures(5, 1, 48, 36)[0] * 0.3).astype(np.uint8)
    crowd = pasted(SCENE, *((OBJECTS[i], 40 * (i % 8), 60 * (i // 8)) for i in range(20)))
    scenes = [SCENE, pasted(SCENE, (noisy, 100, 70)), crowd, OBJECTS[0]]
    empty, one, many, alone = archive.locate(scenes, 2)
    assert [found.is_clutter for found in empty.detections] == [True, True]
    assert [found.is_clutter for found in one.detections] == [False, True]
    assert [found.is_clutter for found in many.detections] == [False, False]
    assert (alone.clutter_score, alone.detections[0].is_clutter) == (None, False)
    assert archive.locate(SCENE, 30)[0].clutter_score == empty.clutter_score
    Image.fromarray(SCENE).save(path := tmp_path / "scene.png")
    shown = CliRunner().invoke(cli, ["locate", archive.store.name, str(path)])
    assert "(clutter)" in shown.stdout
    assert "is no better than clutter" in shown.stderr
