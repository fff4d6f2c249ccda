"""Detectors' HDF5, MATLAB, FITS, MRC and NIfTI, each against its own library."""

import subprocess
import sys
from pathlib import Path

import fsspec
import h5py
import hdf5plugin
import mrcfile
import nibabel
import numpy as np
import pytest
from astropy.io import fits
from scipy.io import savemat

from streampca import Archive
from streampca.errors import InputError
from streampca.sources import Listing
from tests.sources.helpers import noise, put, read_rows, take

FRAMES = noise(6, 8, 11, dtype="uint16")


def h5(path, **items):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, item in items.items():
            file[key.replace("__", "/")] = item
    return path


def test_a_master_file_gives_the_frames_of_all_its_links(tmp_path):
    h5(tmp_path / "d1.h5", data=FRAMES[:4])
    h5(tmp_path / "more/d2.h5", data=FRAMES[4:])
    master = h5(
        tmp_path / "master.h5",
        entry__data__d1=h5py.ExternalLink("d1.h5", "data"),
        entry__data__d2=h5py.ExternalLink("more/d2.h5", "/data"),
        entry__mask=np.eye(8, 11),
    )
    for source in (master, tmp_path):
        taken = take(source)
        assert np.array_equal(taken.pixels, FRAMES)
        assert taken.names[4] == f"{tmp_path}/more/d2.h5#data#0"
    memory = fsspec.filesystem("memory")
    for name in ("master.h5", "d1.h5", "more/d2.h5"):
        memory.pipe_file(f"/detector/{name}", (tmp_path / name).read_bytes())
    assert np.array_equal(take("memory://detector/master.h5").pixels, FRAMES)
    before = [part.stamp for part in Listing(master)]
    h5(tmp_path / "d1.h5", data=FRAMES[:3])
    assert [part.stamp == old for part, old in zip(Listing(master), before, strict=True)] == [0, 1]
    (tmp_path / "d1.h5").unlink()
    taken = take(master)
    assert np.array_equal(taken.pixels, FRAMES[4:])
    assert "d1.h5, which is missing" in taken.skipped[f"{master}#entry/data/d1"]


@pytest.mark.parametrize("key", ["outer/x", "soft", "g/relative", "via/x"])
def test_a_link_never_gives_an_array_of_the_wrong_file(tmp_path, key):
    h5(tmp_path / "other.h5", g__x=FRAMES)
    path = h5(
        tmp_path / "a.h5",
        g__x=FRAMES // 2,
        g__far=h5py.ExternalLink("other.h5", "g/x"),
        g__relative=h5py.SoftLink("far"),
        outer=h5py.ExternalLink("other.h5", "g"),
        soft=h5py.SoftLink("/outer/x"),
        via=h5py.SoftLink("outer"),
    )
    assert np.array_equal(take(f"{path}#{key}").pixels, FRAMES)
    assert np.array_equal(take(f"{path}#g/x").pixels, FRAMES // 2)


def test_a_link_is_not_followed_out_of_the_folder_or_round_a_loop(tmp_path):
    far = h5(tmp_path / "far.h5", data=FRAMES)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/alias.h5").symlink_to(far)
    for target in ("../far.h5", str(far), "alias.h5"):
        path = h5(tmp_path / "in/a.h5", frames=h5py.ExternalLink(target, "data"), mask=np.eye(8))
        for source in (path, f"{path}#frames"):
            with pytest.raises(InputError, match=r"frames is a link to .*outside this file's"):
                take(source)
    with pytest.raises(InputError, match="loop"):
        take(h5(tmp_path / "b.h5", x=h5py.ExternalLink("b.h5", "x")))
    assert len(take(h5(tmp_path / "c.h5", x=FRAMES, up=h5py.ExternalLink("c.h5", "/"))).names) == 6


def test_values_in_other_files_are_not_read_as_images_or_labels(tmp_path):
    far = put(tmp_path / "far.bin", FRAMES.tobytes())
    with h5py.File(path := h5(tmp_path / "in/a.h5"), "w") as file:
        file.create_dataset("x", FRAMES.shape, "u2", external=str(far))
        file.create_dataset("y", (6,), "u2", external=str(far))
        layout = h5py.VirtualLayout((6,), "u1")
        layout[:] = h5py.VirtualSource("other.h5", "y", (6,))
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(InputError, match=r"raw file .*far\.bin"):
        take(path)
    for key, cause in (("y", "raw file"), ("virtual", "virtual dataset")):
        with pytest.raises(InputError, match=cause):
            Archive(tmp_path / "s.zarr").ingest(FRAMES, labels=f"{path}#{key}")


def test_detector_filters_are_loaded_when_a_file_needs_them(tmp_path):
    for name in ("Bitshuffle", "LZ4", "Blosc", "Zstd"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("x", data=FRAMES // 999, **getattr(hdf5plugin, name)())
    code = (
        "import sys; from tests.sources.helpers import take; sys.modules['hdf5plugin'] = None\n"
        "try: take(sys.argv[1])\n"
        "except ValueError as error: print(error)\n"
        "del sys.modules['hdf5plugin']; print(take(sys.argv[1]).pixels.sum())"
    )
    command, root = [sys.executable, "-c", code, tmp_path], Path(__file__).parents[2]
    refusal, total = subprocess.check_output(command, cwd=root, text=True).splitlines()
    assert "streampca[hdf5-filters]" in refusal
    assert int(total) == 4 * (FRAMES // 999).sum()


def save_matlab(path, array, version):
    if version != "7.3":
        savemat(path, {"x": array, "note": "some text"}, do_compression=version == "7")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, values, kind in (
            ("x", array.T, "uint16"),
            ("note", np.ones((9, 1), "u2"), "char"),
        ):
            file.create_dataset(key, data=values).attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def test_a_colour_pfm_is_known_by_its_content(tmp_path):
    put(tmp_path / "scene", b"PF\n2 1\n-1.0\n" + np.arange(6, dtype="<f4").tobytes())
    assert take(tmp_path).pixels.ravel().tolist() == list(range(6))


def test_an_open_matlab_array_is_read_as_its_file_is(tmp_path):
    pictures = noise(8, 11, 3, 5, dtype="uint16")
    with h5py.File(save_matlab(tmp_path / "a.mat", pictures, "7.3")) as file:
        assert np.array_equal(take(file["x"]).pixels, np.moveaxis(pictures, 3, 0))


def test_other_files_with_the_same_suffixes_are_ignored_beside_photos(tmp_path):
    put(tmp_path / "a.png", noise(8, 11, 3))
    put(tmp_path / "material.mat", b"%YAML 1.1\n" * 99)
    put(tmp_path / "ride.fit", b"\x0e\x10\0\0\0\0\0\0.FIT" + bytes(99))
    put(tmp_path / "empty.mat", b"")
    landmarks = save_matlab(tmp_path / "a.mat", noise(68, 5), "7")
    taken = take(tmp_path)
    assert (len(taken.names), taken.ignored) == (1, 3)
    assert list(taken.skipped) == [f"{tmp_path}/empty.mat"]
    with pytest.raises(InputError, match="--axes in the order of MATLAB"):
        take(landmarks)


@pytest.mark.parametrize("version", ["6", "7", "7.3"])
def test_matlab_pictures_are_never_transposed(tmp_path, version):
    pictures = noise(5, 8, 11, 3, dtype="uint16")
    path = save_matlab(tmp_path / "a.mat", np.moveaxis(pictures, 0, 3), version)
    assert np.array_equal(take(path).pixels, pictures)
    for array, axes in ((np.moveaxis(FRAMES, 0, 2), "yxn"), (FRAMES, "nyx"), (FRAMES[0], "yx")):
        save_matlab(path, array, version)
        with pytest.raises(InputError, match=r"MATLAB.*--axes"):
            take(path)
        assert np.array_equal(take(path, axes=axes).pixels, FRAMES[: 1 if axes == "yx" else 6])


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_matlab_labels_beside_pictures_are_ignored(tmp_path, version):
    save_matlab(tmp_path / "labels.mat", np.ones((1, 99), "u2"), version)
    put(tmp_path / "a.png", noise(8, 11))
    taken = take(tmp_path)
    assert (len(taken.names), taken.skipped, taken.ignored) == (1, {}, 1)


def assert_read_in_place(taken, expected):
    np.testing.assert_array_equal(taken.pixels, expected)
    name = taken.names[0].rpartition("#")[0]
    np.testing.assert_array_equal(read_rows(name, 1, 2, taken.recipe), expected[1:2])


@pytest.mark.parametrize(
    ("name", "key"),
    [("arange", 0), ("scale", 0), ("comp", 1), ("o4sp040b0_raw", 4), ("test0", 2)],
)
def test_real_fits_files(name, key):
    path = Path(fits.__file__).parent / f"tests/data/{name}.fits"
    expected = fits.getdata(path, key)
    pixels = take(f"{path}#{key}" if key > 1 else path).pixels
    np.testing.assert_array_equal(pixels, expected.reshape(-1, *expected.shape[-2:]))


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(("scale", "zero"), [(1, 32768), (0.5, 100)])
def test_fits_scaling_and_blanks(tmp_path, kind, scale, zero):
    packed = FRAMES.view("i2").copy()
    packed[1, 2, 3] = -7
    hdu = kind(packed, name="SCI")
    hdu.header.update(BSCALE=scale, BZERO=zero, BLANK=-7)
    hdu.writeto(path := tmp_path / "a.fits")
    expected = np.where(packed == -7, np.nan, packed.astype(float) * scale + zero)
    assert_read_in_place(take(path), expected)
    assert_read_in_place(take(path, select="x=2:9"), expected[:, :, 2:9])


def test_a_radio_cube_has_the_sky_as_its_picture(tmp_path):
    hdu = fits.PrimaryHDU(FRAMES.transpose(1, 2, 0)[None].astype("f4"))
    hdu.header.update(CTYPE1="FREQ", CTYPE2="RA---SIN", CTYPE3="DEC--SIN", CTYPE4="STOKES")
    hdu.writeto(path := tmp_path / "a.fits")
    assert_read_in_place(take(path), FRAMES)
    assert np.array_equal(take(path, select="freq=2:4").pixels, FRAMES[2:4])


@pytest.mark.parametrize("dtype", ["i1", ">i2", "u2", "f2", "f4"])
def test_mrc(tmp_path, dtype):
    with mrcfile.new(path := tmp_path / "a.mrcs", (FRAMES % 99).astype(dtype)) as file:
        file.set_extended_header(np.zeros(100, "V1"))
    assert_read_in_place(take(path), mrcfile.read(path))
    with pytest.raises(InputError, match="truncated"):
        take(put(tmp_path / "cut.mrc", path.read_bytes()[:-1]))
    mrcfile.write(path, FRAMES[0], overwrite=True)
    assert np.array_equal(take(path).pixels, FRAMES[:1])


@pytest.mark.parametrize(
    "name", ["anatomical.nii", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz"]
)
def test_real_nifti_files(name):
    path = Path(nibabel.__file__).parent / "tests/data" / name
    volumes = np.asarray(nibabel.load(path).dataobj)
    if volumes.ndim == 3:
        assert_read_in_place(take(path), volumes.T)
        return
    with pytest.raises(InputError, match="--axes xynn or xycn"):
        take(path)
    np.testing.assert_array_equal(take(path, axes="xycn").pixels, volumes.transpose(3, 1, 0, 2))
    np.testing.assert_array_equal(take(path, select="z=1").pixels, volumes[:, :, 1].T)


@pytest.mark.parametrize(
    ("module", "extra", "name"),
    [
        ("astropy.io.fits", "fits", "a.fits"),
        ("mrcfile", "mrc", "a.mrc"),
        ("nibabel", "nifti", "a.nii"),
    ],
)
def test_a_missing_library_is_named(tmp_path, monkeypatch, module, extra, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"streampca\[{extra}\]"):
        take(put(tmp_path / name, bytes(999)))
