"""DICOM files, against pydicom's own pixels and against planted values."""

import io
import sys
import tracemalloc
from pathlib import Path

import fsspec
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pack_bits

import streampca
from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import Listing, Queries, Rows, into_pieces, read
from tests.sources.helpers import encoded, noise, pack, put, take

# Named by path, as pydicom's own look-up downloads whatever it does not find.
BUNDLED = Path(pydicom.__file__).parent / "data" / "test_files"
SLICES = noise(5, 6, 9, dtype="int16") // 8 - 1000


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def dicom(pixels, syntax=uid.ExplicitVRLittleEndian, look="MONOCHROME2", **elements):
    dataset = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID="1.2.3", PatientName="Roe^Jane")
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, look, 8 * pixels.itemsize)
    dataset.update(elements)
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def grid(path):
    return next(read(Listing(path), take(path).recipe)).grid()


@pytest.mark.filterwarnings("ignore::UserWarning")  # Some of these files break the standard.
@pytest.mark.parametrize(
    "name",
    """CT_small ExplVR_BigEnd JPEG2000 MR_small MR_small_RLE MR_small_bigendian MR_small_implicit
    MR_small_padded SC_rgb_jpeg_dcmtk SC_rgb_rle_16bit_2frame SC_rgb_small_odd_big_endian
    SC_ybr_full_422_uncompressed examples_overlay examples_palette image_dfl liver_1frame rtdose
    rtdose_expb rtdose_rle 693_J2KI""".split(),  # noqa: SIM905
)
def test_real_files_give_pydicoms_values_at_their_own_size(name):
    dataset = pydicom.dcmread(path := BUNDLED / f"{name}.dcm")
    is_palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
    expected = (apply_color_lut if is_palette else apply_modality_lut)(dataset.pixel_array, dataset)
    expected = expected * float(dataset.get("DoseGridScaling", 1))
    taken = take(path)
    assert taken.recipe.shape[:2] == (dataset.Rows, dataset.Columns)
    assert np.array_equal(taken.pixels.reshape(expected.shape), expected)
    assert not taken.skipped


def test_a_real_disc_gives_its_images_although_they_have_no_suffix():
    taken = take(folder := BUNDLED / "dicomdirtests" / "77654033", size=(16, 16))
    assert taken.names == sorted(path.as_posix() for path in folder.rglob("*") if path.is_file())
    assert not taken.skipped


@pytest.mark.parametrize("container", [None, "a.zip", "a.tar", "a.tar.gz"])
def test_a_series_with_any_names_and_factors_gives_real_values(tmp_path, container):
    names = ["1.2.840.5.17", "IM0002", "a.dcm", "b.DCM", "c.ima"]
    factors = [(1, 0), (1, -1024), (0.25, 3.5), (2, 0), (1e-3, 0.1)]
    members = {
        f"ct/{name}": dicom(pixels, RescaleSlope=slope, RescaleIntercept=intercept)
        for name, pixels, (slope, intercept) in zip(names, SLICES, factors, strict=True)
    }
    others = {"DICOMDIR": "dicomdirtests/DICOMDIR", "PLAN": "rtplan.dcm", "z.dcm": "test-SR.dcm"}
    members |= {name: (BUNDLED / real).read_bytes() for name, real in others.items()}
    members["README"] = b"words " * 99
    if container:
        pack(tmp_path / container, members)
    else:
        for name, data in members.items():
            put(tmp_path / name, data)
    taken = take(tmp_path)
    expected = [p.astype(float) * a + b for p, (a, b) in zip(SLICES, factors, strict=True)]
    assert np.array_equal(taken.pixels, np.array(expected, np.float32))
    assert (taken.labels, taken.ignored, taken.skipped) == (["ct"] * 5, 4, {})


def test_slices_without_factors_share_a_store_with_a_rescaled_one(tmp_path):
    counts = noise(3, 6, 9, dtype="uint16")
    for number, elements in enumerate([{}, {}, {"RescaleSlope": 0.5, "RescaleIntercept": 0}]):
        put(tmp_path / f"{number}.dcm", dicom(counts[number], **elements))
    assert np.array_equal(take(tmp_path).pixels, counts * [[[1]], [[1]], [[0.5]]])


def test_a_modality_lut_is_applied_to_signed_values(tmp_path):
    table = item()
    table.add_new("LUTDescriptor", "SS", [3, -2, 16])
    table.add_new("LUTData", "US", [10, 500, 60000])
    pixels = np.array([[-9, -2, -1], [0, 1, 32767]], np.int16)
    taken = take(put(tmp_path / "a.dcm", dicom(pixels, ModalityLUTSequence=[table])))
    assert taken.pixels.tolist() == [[[10, 10, 500], [60000, 60000, 60000]]]


@pytest.mark.parametrize(
    ("modality", "padding", "is_missing"),
    [("CT", -2000, True), ("CT", 0, False), ("MG", -2000, False)],
)
def test_only_ct_padding_below_air_is_missing(tmp_path, modality, padding, is_missing):
    pixels = np.array([[padding, 5, 6], [7, 8, padding]], np.int16)
    elements = {"RescaleSlope": 1, "RescaleIntercept": -1024, "PixelPaddingValue": padding}
    taken = take(put(tmp_path / "a.dcm", dicom(pixels, Modality=modality, **elements)))
    expected = np.where((pixels == padding) & is_missing, np.nan, pixels - 1024)
    assert np.array_equal(taken.pixels[0], expected, equal_nan=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_large_slices_are_neither_shrunk_nor_inverted(tmp_path, dtype):
    pixels = noise(260, 300, dtype=dtype)
    data = dicom(pixels, look="MONOCHROME1")
    for source in (put(tmp_path / "a.dcm", data), pack(tmp_path / "a.zip", {"a": data}), data):
        taken = take(source)
        assert taken.recipe.dtype == dtype
        assert np.array_equal(taken.pixels[0], pixels)


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
)
def test_frames_are_numbered_picked_thinned_and_shared(tmp_path, syntax):
    path = put(tmp_path / "a.dcm", dicom(SLICES, syntax))
    taken = take(path)
    assert taken.names == [f"{path.as_posix()}#{number}" for number in range(5)]
    assert np.array_equal(taken.pixels, SLICES)
    (batch,) = Queries(taken.names[3], taken.recipe).batches(9)
    assert np.array_equal(batch.pixels, SLICES[3].reshape(1, -1))
    assert take(path, every=2).names == taken.names[::2]
    for every in (1, 2):
        (part,) = Listing(path, every=every)
        pieces = list(into_pieces(part, 3, 3))
        assert len(pieces) == 3
        rows = list(read(pieces, taken.recipe))
        assert [name for run in rows for name in run.names()] == taken.names[::every]
        assert np.array_equal([run.pixels[0] for run in rows], SLICES[::every])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_axes_and_select_apply_to_frames(tmp_path, syntax):
    path = put(tmp_path / "a.dcm", dicom(SLICES, syntax, RescaleSlope=2, RescaleIntercept=0))
    taken = take(path, select=("frame=1:4", "x=2:7"))
    assert taken.names == [f"{path.as_posix()}#{number}" for number in (1, 2, 3)]
    assert np.array_equal(taken.pixels, 2 * SLICES[1:4, :, 2:7])
    assert take(path, taken.recipe, every=2).names == taken.names[::2]
    (part,) = Listing(path, recipe=taken.recipe)
    assert len(list(read(into_pieces(part, 3, 3), taken.recipe))) == 3
    (batch,) = Queries(taken.names[1], taken.recipe).batches(9)
    assert np.array_equal(batch.pixels, taken.pixels[1].reshape(1, -1))
    assert np.array_equal(take(path, axes="cyx").pixels, [2 * SLICES.transpose(1, 2, 0)])
    packed = take(pack(tmp_path / "a.zip", {"IM1": path.read_bytes()}), taken.recipe)
    assert np.array_equal(packed.pixels, taken.pixels)
    with pytest.raises(InputError, match=r"--select t needs one axis .* frame, y, x"):
        take(path, select=("t=0",))


def test_select_applies_to_colours(tmp_path):
    movie = noise(3, 6, 9, 3)
    path = put(tmp_path / "a.dcm", dicom(movie, look="RGB"))
    assert np.array_equal(take(path, select=("c=1",)).pixels, movie[..., 1])
    planes = movie.transpose(0, 3, 1, 2).reshape(9, 6, 9)
    assert np.array_equal(take(path, axes="nyxn").pixels, planes)


@pytest.mark.parametrize("select", [None, ("y=2:5",)])
def test_a_series_comes_back_in_the_order_of_its_positions(tmp_path, select):
    axial = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    for name, z in enumerate([3, 0, 4, 1, 2]):
        data = dicom(SLICES[z], ImagePositionPatient=[0, 0, 2.5 * z], **axial)
        put(tmp_path / "ct" / f"IM{name}", data)
    archive = streampca.open(tmp_path / "store.zarr", create=True)
    archive.ingest(tmp_path / "ct", select=select)
    expected = SLICES[:, 2:5] if select else SLICES
    assert np.array_equal(np.asarray(archive.images), expected)
    assert archive.grid.shape == expected.shape
    assert archive.grid.counting[0].coordinate.tolist() == [0, 2.5, 5, 7.5, 10]
    with pytest.raises(InputError, match="--select z needs one axis"):
        take(tmp_path / "ct", select=("z=0",))


def test_each_dose_is_scaled_by_its_own_factor(tmp_path):
    counts = noise(6, 9, dtype="uint16")
    for number, scale in enumerate([0.5, 0.125]):
        put(tmp_path / f"{number}.dcm", dicom(counts, DoseGridScaling=scale))
    assert np.array_equal(take(tmp_path).pixels, [counts / 2, counts / 8])


def test_frames_of_bits_may_share_a_byte(tmp_path):
    bits = noise(19, 3, 5) % 2
    data = dicom(bits, BitsAllocated=1, BitsStored=1, HighBit=0, PixelData=pack_bits(bits.ravel()))
    assert np.array_equal(take(put(tmp_path / "a.dcm", data)).pixels, bits)


def test_an_enhanced_file_has_factors_and_a_position_for_each_frame(tmp_path):
    each = [
        item(
            PixelValueTransformationSequence=[item(RescaleSlope=n + 1, RescaleIntercept=-n)],
            PlanePositionSequence=[item(ImagePositionPatient=[7, 8, 2.5 * n])],
        )
        for n in range(5)
    ]
    shared = [item(PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])])]
    groups = {"PerFrameFunctionalGroupsSequence": each, "SharedFunctionalGroupsSequence": shared}
    path = put(tmp_path / "a.dcm", dicom(SLICES, **groups))
    assert np.array_equal(take(path).pixels, [SLICES[n] * (n + 1) - n for n in range(5)])
    assert grid(path).dimensions[0].coordinate.tolist() == [0, 2.5, 5, 7.5, 10]


def test_a_slice_is_placed_along_its_normal_or_else_by_its_number(tmp_path):
    sagittal = {
        "ImagePositionPatient": [12.5, 3, 4],
        "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
    }
    placed = grid(put(tmp_path / "a.dcm", dicom(SLICES[0], InstanceNumber=7, **sagittal)))
    assert [axis[:3] for axis in placed.dimensions] == [("z", "n", 1), ("y", "y", 6), ("x", "x", 9)]
    z = placed.dimensions[0]
    assert (z.coordinate.tolist(), z.attributes) == ([-12.5], {"units": "mm"})
    (numbered,) = grid(put(tmp_path / "b.dcm", dicom(SLICES[0], InstanceNumber=7))).counting
    assert (numbered.name, numbered.coordinate.tolist()) == ("instance", [7])
    assert grid(put(tmp_path / "c.dcm", dicom(SLICES[0]))).counting[0].coordinate is None


@pytest.mark.parametrize("select", [None, ["y=0:6"]])
@pytest.mark.parametrize(
    ("depths", "numbers", "order"),
    [
        ([5, 5, 5], [30, 4, 12], [1, 2, 0]),
        ([9, 7, 5], [30, 4, 12], [0, 1, 2]),
        ([5, 5, 5], [2, 1, 1], [0, 1, 2]),
    ],
)
def test_slices_of_one_position_follow_their_numbers(tmp_path, select, depths, numbers, order):
    for name, pixels, depth, number in zip("abc", SLICES, depths, numbers, strict=False):
        where = {
            "ImagePositionPatient": [0, 0, depth],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        }
        put(tmp_path / "ct" / f"{name}.dcm", dicom(pixels, InstanceNumber=number, **where))
    archive = streampca.open(tmp_path / "store.zarr", create=True)
    archive.ingest(tmp_path / "ct", select=select)
    np.testing.assert_array_equal(archive.images, SLICES[order])
    assert not archive.grid.attributes


def test_damage_is_skipped_with_its_cause(tmp_path):
    one, several = dicom(SLICES[0]), dicom(SLICES)
    contents = [
        one,
        encoded(SLICES[1].astype("uint8")),
        several[:-9],
        one[:-9],
        one[:400],
        b"",
        b"?" * 200,
    ]
    for number, data in enumerate(contents):
        put(tmp_path / f"{number}.dcm", data)
    taken = take(tmp_path, Recipe((6, 9), "int16"))
    assert np.array_equal(taken.pixels, [SLICES[0], SLICES[1].astype("uint8"), *SLICES[:4]])
    assert list(taken.skipped.values()) == [
        "the file is truncated",
        "the file is truncated",
        "it has no pixel data, and may be truncated",
        "the file is empty",
        "it is not a DICOM file",
    ]


def test_a_query_with_no_pixels_is_refused():
    with pytest.raises(InputError, match=r"rtplan\.dcm: it holds no images"):
        list(Queries(BUNDLED / "rtplan.dcm", Recipe((6, 9), "int16")).batches(1))


def test_what_to_install_is_named(monkeypatch):
    decoder = get_decoder(uid.JPEGLSLossless)
    monkeypatch.setattr(decoder, "_available", {})
    monkeypatch.setattr(decoder, "_unavailable", {"gdcm": ("gdcm>=3",), "other": ("a", "b")})
    with pytest.raises(InputError, match=r"JPEG-LS.*install python-gdcm>=3, or a and b"):
        take(BUNDLED / "MR_small_jpeg_ls_lossless.dcm")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"streampca\[dicom\]"):
        take(BUNDLED / "CT_small.dcm")


def test_a_large_file_is_held_a_frame_at_a_time(tmp_path):
    path = put(tmp_path / "a.dcm", dicom(np.ones((96, 256, 384), np.uint16)))  # 19 MB
    tracemalloc.start()
    n_rows = sum(isinstance(run, Rows) for run in read(Listing(path), Recipe((256, 384), "uint16")))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert n_rows == 96
    assert peak_bytes < 3e6


@pytest.mark.parametrize("place", ["memory", "a.zip", "a.tar"])
def test_a_large_file_is_streamed_from_a_server_or_an_archive(tmp_path, monkeypatch, place):
    monkeypatch.setattr("streampca.sources.reading.reader.BLOCK_BYTES", 0)
    monkeypatch.setattr("streampca.sources.formats.zips.BLOCK_BYTES", 0)
    if place == "memory":
        with fsspec.open(source := f"memory://{tmp_path.name}/a.dcm", "wb") as remote:
            remote.write(dicom(SLICES))
    else:
        source = pack(tmp_path / place, {"IM1": dicom(SLICES)})
    assert np.array_equal(take(source).pixels, SLICES)


def test_a_store_holds_nothing_of_the_patient(tmp_path):
    for number, pixels in enumerate(SLICES):
        put(tmp_path / "ct" / f"IM{number}", dicom(pixels, InstanceNumber=number))
    archive = streampca.open(store := tmp_path / "store.zarr", create=True)
    assert archive.ingest(tmp_path / "ct").added == 5
    assert archive.ingest(tmp_path / "ct").unchanged == 5
    assert not any(b"Roe" in path.read_bytes() for path in store.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("series", "order"), [("12121", [2, 0, 4, 1, 3]), ("12345", [3, 2, 1, 0, 4])]
)
def test_the_series_of_one_folder_follow_each_other(tmp_path, series, order):
    """Unless each slice has one of its own, as some programs write them."""
    for name, pixels, depth, own in zip("abcde", SLICES, (4, 3, 2, 1, 5), series, strict=True):
        where = {
            "ImagePositionPatient": [0, 0, depth],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "SeriesInstanceUID": f"1.2.{own}",
        }
        put(tmp_path / "ct" / f"{name}.dcm", dicom(pixels, **where))
    archive = streampca.open(tmp_path / "store.zarr", create=True)
    archive.ingest(tmp_path / "ct")
    np.testing.assert_array_equal(archive.images, SLICES[order])
