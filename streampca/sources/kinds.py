"""What a file is, by its name or by its first bytes."""

import re

from streampca.io import urls

_SUFFIXES = {
    "image": "jpg jpeg jpe jfif mpo png apng tif tiff btf svs bmp gif webp avif heic heif hif "
    "pgm ppm pbm pnm pfm jp2 j2k qoi",
    "npy": "npy",
    "npz": "npz",
    "idx": "idx",
    "hdf5": "h5 hdf5 hdf he5 nxs nc nc4 mat",  # With the older forms of NetCDF and MATLAB.
    "fits": "fits fit fts fz",
    "mrc": "mrc mrcs",
    "nifti": "nii",
    "dicom": "dcm dicom",
    "parquet": "parquet",
    "tar": "tar tgz tbz2 txz",
    "zip": "zip cbz",
    "video": "mp4 m4v mov avi mkv webm mpg mpeg wmv flv ogv mts m2ts 3gp",
}
KIND_OF_SUFFIX = {suffix: kind for kind, text in _SUFFIXES.items() for suffix in text.split()}
_UNREAD = {
    # Most are TIFF files, whose first picture is a thumbnail.
    "camera RAW": "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl "
    "sr2 srf srw x3f",
    "GRIB": "grib grib1 grib2 grb grb2",
    "JPEG XL": "jxl",
    "OpenEXR": "exr",
    "Photoshop": "psd",
    "Zeiss CZI": "czi",
    "Nikon ND2": "nd2",
    "Leica LIF": "lif",
    "Gatan DigitalMicrograph": "dm3 dm4",
    "electron-event (EER)": "eer",
}
_UNREAD_OF_SUFFIX = {suffix: kind for kind, text in _UNREAD.items() for suffix in text.split()}
# Text and the like; and copies, unfinished downloads, thumbnails and overviews of other pictures.
_OTHER = (
    "txt csv tsv json jsonl xml xmp aae yaml yml toml ini md html log py cls db pdf pkl pt gz "
    "bak orig tmp temp part partial filepart crdownload download thm ovr msk"
)
_OTHER_SUFFIXES = frozenset(_OTHER.split())
STACK_KINDS = ("npy", "idx", "idx.gz", "npz", "hdf5", "zarr", "fits", "mrc", "nifti", "nifti.gz")
STREAMED_KINDS = ("idx.gz", "npz", "nifti.gz")  # Stacks whose rows can only be read in order.
# Files whose arrays or columns have names, as in `data.h5#x`.
KEYED_KINDS = ("hdf5", "npz", "fits", "parquet")
PICTURE_KINDS = ("image", "dicom")  # Files of one encoded picture, or of its pages or frames.
HEAD_BYTES = 132  # Enough of a file's start to tell those kinds by.
OBJECT_KINDS = ("numpy", "dask", "sliceable")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_PLAIN_FOLDERS = ("images", "imgs", "img")  # Their names say nothing of a class.
_HIDDEN_STEP = re.compile(rf"/(?:\.(?!\.?/)|(?:{'|'.join(map(re.escape, _SYSTEM_FOLDERS))})/)")
_LONG_SUFFIX = re.compile(r"(?P<tar>\.tar\.(gz|bz2|xz))$|(idx\d?-ubyte|\.idx)(?P<gz>\.gz)?$")
# Only these Pillow plugins ever see a user's bytes. Others run programs or open further files.
_FORMATS = (
    (rb"\xff\xd8\xff", "Jpeg"),
    (rb"\x89PNG", "Png"),
    (rb"GIF8", "Gif"),
    (rb"BM", "Bmp"),
    (rb"RIFF....WEBP", "WebP"),
    (rb"P[1-6fF]\s", "Ppm"),
    (rb"II[*+]\0|MM\0[*+]", "Tiff"),
    (rb"....ftyp(avi[fs]|m[is]f1.{4,24}avi[fs])", "Avif"),
    (rb"....ftyp(he[iv][cxms]|m[is]f1)", "Heif"),
    (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "Jpeg2K"),
    (rb"qoif", "Qoi"),
)
_MAGIC = {
    b"\x93NUMPY": "npy",
    **dict.fromkeys((b"\x89HDF", b"CDF\1", b"CDF\2", b"CDF\5", b"MATLAB "), "hdf5"),
    b"SIMPLE  =": "fits",
    b"PK\x03\x04": "zip",
    b"PAR1": "parquet",
    **{bytes([0, 0, code, n]): "idx" for code in (8, 9, 11, 12, 13, 14) for n in (1, 2, 3, 4)},
}


def kind_of_name(name: str) -> str | None:
    """The kind that a file's name promises, if any."""
    _, dot, suffix = name.lower().rpartition(".")
    if dot and (kind := KIND_OF_SUFFIX.get(suffix)):
        return kind
    if found := _LONG_SUFFIX.search(name.lower()):
        return "tar" if found["tar"] else "idx.gz" if found["gz"] else "idx"
    return "nifti.gz" if name.lower().endswith(".nii.gz") else None


def unread_kind(name: str) -> str | None:
    """What users call the file's kind, if it is a known one that is not read."""
    _, dot, suffix = name.lower().rpartition(".")
    is_packed_fits = name.lower().endswith((".fits.gz", ".fit.gz"))
    return "gzipped FITS" if is_packed_fits else _UNREAD_OF_SUFFIX.get(suffix) if dot else None


def may_be_image(name: str) -> bool:
    """Whether a file in a folder is worth opening, although its name promises nothing."""
    _, dot, suffix = name.lower().rpartition(".")
    is_known = dot and (suffix in _OTHER_SUFFIXES or suffix in _UNREAD_OF_SUFFIX)
    return not (is_known or name.endswith("~") or name.rpartition("/")[2] == "DICOMDIR")


def is_dicom(head: bytes) -> bool:
    """The 128 bytes before the mark are free, and often hold a TIFF header."""
    return head[128:132] == b"DICM"


def is_surely_image(head: bytes) -> bool:
    """Two formats' signatures are so short that a text may begin with one."""
    form = image_format(head)
    if form == "Bmp":
        return head[15:18] == b"\0\0\0"  # The high bytes of its header's length.
    return re.match(rb"P.\s+(#|\d+\s+\d)", head) is not None if form == "Ppm" else form is not None


def is_tiff_name(name: str) -> bool:
    return name.lower().endswith((".tif", ".tiff", ".btf"))


def kind_of_content(head: bytes) -> str:
    """The kind of a file that was asked for by a name that says nothing, from 512 bytes."""
    if head[257:262] == b"ustar":
        return "tar"
    if is_dicom(head):
        return "dicom"
    if image_format(head):
        return "image"
    return next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), "other")


def image_format(head: bytes) -> str | None:
    """The format of an image file that begins so, as Pillow's plugins spell it."""
    return next((name for magic, name in _FORMATS if re.match(magic, head, re.DOTALL)), None)


def is_hidden(path: str) -> bool:
    """Whether a relative path leads through a hidden name or a system's own folder."""
    return _HIDDEN_STEP.search(f"/{path}/") is not None


def folder_label(path: str) -> str | None:
    """The name of a file's or member's folder. A plain one passes the turn to its own parent."""
    grandparent, parent = f"//{path}".rsplit("/", 3)[-3:-1]
    return (grandparent if parent.lower() in _PLAIN_FOLDERS else parent) or None


def place_label(file: str) -> str | None:
    """The `folder_label` of a path or a URL."""
    if "://" in file:
        file = re.sub("/+", "/", urls.path_of(file).partition("://")[2])
    return folder_label(file)


def file_on_disk(name: str) -> str:
    """The file itself, where a name goes on to an array inside it. Any other "#" is a letter."""
    if "#" not in name:
        return name
    cuts = (name[: mark.start()] for mark in re.finditer("#", name))
    return next((cut for cut in cuts if kind_of_name(cut) in KEYED_KINDS), name)
