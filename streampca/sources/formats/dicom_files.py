"""One DICOM file. pydicom parses its header and decodes its frames.

Only the elements in `_KEYWORDS` are kept, and none of them says who the patient is.
"""

import math
from itertools import islice
from types import SimpleNamespace
from typing import IO, Any

from pydicom import encaps, filereader, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options
from pydicom.tag import Tag

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.decoding import Request
from streampca.sources.formats import dicom_values

_KEYWORDS = """
    SOPClassUID Modality InstanceNumber ImagePositionPatient ImageOrientationPatient
    SeriesInstanceUID
    SamplesPerPixel PhotometricInterpretation PlanarConfiguration NumberOfFrames Rows Columns
    BitsAllocated BitsStored PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit
    LossyImageCompression RescaleIntercept RescaleSlope DoseGridScaling ModalityLUTSequence
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    RedPaletteColorLookupTableDescriptor RedPaletteColorLookupTableData
    GreenPaletteColorLookupTableData BluePaletteColorLookupTableData
    SegmentedRedPaletteColorLookupTableData SegmentedGreenPaletteColorLookupTableData
    SegmentedBluePaletteColorLookupTableData ExtendedOffsetTable ExtendedOffsetTableLengths
"""
_TAGS: list[Any] = list(map(Tag, _KEYWORDS.split()))
_PIXEL_KEYWORDS = {
    int(Tag(keyword)): keyword
    for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
}
# By whether the VR is implicit, for old files that name no transfer syntax.
_PLAIN_SYNTAXES = {True: uid.ImplicitVRLittleEndian, False: uid.ExplicitVRLittleEndian}
_WORKING_BYTES = 24  # For each value: up to three float64 copies while it is converted.


class TruncatedError(InputError):
    """The file ends inside a frame, so that the later ones are lost as well."""


def _read_header(file: IO[bytes]) -> tuple[Any, tuple[str, str | None, int] | None]:
    """The header, and the keyword, VR and length of the pixels' element, where the file is left."""
    found = []

    def is_at_pixels(tag: int, vr: str | None, n_bytes: int) -> bool:
        if keyword := _PIXEL_KEYWORDS.get(int(tag)):
            found.append((keyword, vr, n_bytes))
        return keyword is not None

    # pydicom would take a buffered file for one on the disk, and look its name up there.
    nameless: Any = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    header = filereader.read_partial(nameless, is_at_pixels, force=True, specific_tags=_TAGS)
    return header, found[-1] if found else None


class DicomFile:
    """A header, and the frames that follow it. Those are best read forwards, because the file
    may be a member of a compressed archive.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.header, element = _read_header(file)
        self.n_frames = self._n_passed = 0
        if element is None:
            self._check_imageless()
            return
        keyword, vr, self._n_bytes = element
        is_implicit = self.header.original_encoding[0]
        syntax = self.header.file_meta.get("TransferSyntaxUID") or _PLAIN_SYNTAXES[is_implicit]
        self._syntax = syntax
        # pydicom inflates such a file whole, and keeps the result.
        self._file = self.header.buffer if syntax == uid.DeflatedExplicitVRLittleEndian else file
        self._start = self._file.tell() + filereader.data_element_offset_to_value(vr is None, vr)
        self._options = as_pixel_options(self.header, pixel_keyword=keyword, pixel_vr=vr)
        self._offsets = self._options.pop("extended_offsets", None)
        self.n_frames = int(self._options.pop("number_of_frames"))
        self._shape = [self.header.get(name) for name in ("Rows", "Columns", "SamplesPerPixel")]
        if self.n_frames < 1 or not (all(self._shape) and self.header.get("BitsAllocated")):
            raise InputError("its header does not give the size of its image")

    def _check_imageless(self) -> None:
        """Tell a report, a plan or a directory from a file that is damaged."""
        header = self.header
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if not kind and header.preamble is None:
            raise InputError("it is not a DICOM file")
        if not (len(header) or kind) or "Image Storage" in getattr(kind, "name", ""):
            raise InputError("it has no pixel data, and may be truncated")

    def admit(self, request: Request) -> None:
        """Refuse frames that are too large, or that nothing installed can decode."""
        height, width, n_channels = self._shape
        request.check(width, height, n_channels)
        try:
            self._decoder = get_decoder(self._syntax)
        except NotImplementedError:
            raise InputError(
                f"pydicom cannot decode its transfer syntax, {self._syntax.name}; convert it first"
            ) from None
        if not self._decoder.is_available:
            raise InputError(f"it is compressed as {self._syntax.name}; {self._plugins_cure()}")
        value_bytes = 3 * -(-self.header.BitsAllocated // 8) + _WORKING_BYTES
        request.expect(width * height, math.prod(self._shape) * value_bytes, 4 * n_channels)

    def _plugins_cure(self) -> str:
        """pydicom words each as "gdcm - requires gdcm>=3.0.10", whose package is python-gdcm."""
        needs = (text.partition(" requires ")[2] for text in self._decoder.missing_dependencies)
        choices = ", or ".join(need.replace("gdcm", "python-gdcm") for need in needs)
        return f"install {choices}" if choices else "it may be damaged"

    def frame(self, number: int) -> tuple[Array, int | None]:
        """See `dicom_values.real_values`."""
        read = self._compressed_frame if self._syntax.is_encapsulated else self._plain_frames
        return dicom_values.real_values(self._stored(number, read(number)), self.header, number)

    def _compressed_frame(self, number: int) -> bytes:
        if not 0 < self._n_passed <= number:
            self._file.seek(self._start)
            self._n_passed, self._coming = (
                0,
                encaps.generate_frames(
                    self._file, number_of_frames=self.n_frames, extended_offsets=self._offsets
                ),
            )
        n_between, self._n_passed = number - self._n_passed, number + 1
        if not (data := next(islice(self._coming, n_between, None), None)):
            raise TruncatedError("the file is truncated")
        return encaps.encapsulate([data])

    def _run_of(self, number: int) -> range:
        """The frames to read for one. Frames of bits, or of swapped bytes, may share a word."""
        shares_words = self.header.BitsAllocated == 1 or not self._syntax.is_little_endian
        step = 16 // math.gcd(16, math.prod(self._shape) * self.header.BitsAllocated)
        step = step if shares_words else 1
        return range(first := number - number % step, min(first + step, self.n_frames))

    def _plain_frames(self, number: int) -> bytes:
        frame_bits = math.prod(self._shape) * self.header.BitsAllocated
        if self.header.PhotometricInterpretation == "YBR_FULL_422":
            if 8 * self._n_bytes >= frame_bits * self.n_frames:
                raise InputError("its header says YBR_FULL_422, but its colours are not subsampled")
            frame_bits = frame_bits * 2 // 3
        run = self._run_of(number)
        start, stop = run.start * frame_bits // 8, -(-run.stop * frame_bits // 8)
        self._file.seek(self._start + start)
        is_swapped = not self._syntax.is_little_endian  # Its last byte follows the padding.
        data: bytes = self._file.read(stop - start + (stop % 2 if is_swapped else 0))
        if len(data) < stop - start or stop > self._n_bytes:
            raise TruncatedError("the file is truncated")
        return data

    def _stored(self, number: int, data: bytes) -> Array:
        """A frame's values as the file holds them, except that pydicom turns YBR into RGB."""
        is_compressed = self._syntax.is_encapsulated
        run = range(number, number + 1) if is_compressed else self._run_of(number)
        options = {**self._options, "number_of_frames": len(run)}
        try:
            # All of the run is decoded, as pydicom misplaces one frame that begins inside a byte.
            values = self._decoder.as_array(data, **options)[0]
        except RuntimeError as error:  # Every plugin that is installed has failed.
            cause = " ".join(str(error).partition("plugins:")[2].split())[:120]
            raise InputError(
                f"its {self._syntax.name} data cannot be decoded ({cause}); {self._plugins_cure()}"
            ) from error
        return values[run.index(number)] if len(run) > 1 else values
