"""The numbers in a file that is more than a picture: one with over 8 bits, with bands, or from a scanner."""

import io
import logging
from typing import Any, NamedTuple

import numpy as np

from visionrig.errors import UnreadableImage, install_command, is_installed

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses
MAX_VALUES = 1_000_000_000  # in all of an image's bands together

_TIFF = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_PNG, _NUMPY = b"\x89PNG", b"\x93NUMPY"
_PNG_DEPTH, _DICOM_MARK = 24, slice(128, 132)  # where they stand in the header
_PAGES = "IQ"  # tifffile's letters for an axis of which the file does not say what it is

logging.getLogger("tifffile").setLevel(logging.ERROR)  # It warns of metadata that is not used.
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)  # It complains of many bands.


class Stored(NamedTuple):
    values: np.ndarray  # [H, W, bands], upright. A value that is marked as missing is NaN.
    has_more_frames: bool = False
    patient: str = ""


def is_dicom(start: bytes) -> bool:
    return start[_DICOM_MARK] == b"DICM"


def is_picture(data: bytes, values: np.ndarray) -> bool:
    """Whether the file holds bytes in grey or RGB. Three pages of a TIFF are bands."""
    return values.dtype == np.uint8 and values.shape[2] in (1, 3) and not data.startswith(_TIFF)


def read_values(data: bytes) -> Stored | None:
    """None for an ordinary picture that Pillow reads."""
    try:
        if is_dicom(data):
            return _read_dicom(data)
        if data.startswith(_TIFF):
            return _read_tiff(data)
        if data.startswith(_NUMPY):
            return Stored(as_bands(np.load(io.BytesIO(data))))
        return _read_png(data) if data.startswith(_PNG) and data[_PNG_DEPTH] == 16 else None
    except UnreadableImage:
        raise
    except Exception as error:  # These libraries raise a dozen kinds on damaged input.
        raise UnreadableImage(str(error).partition("\n")[0] or repr(error)) from None


def as_bands(array: np.ndarray) -> np.ndarray:
    """Of three axes, the bands are the first or the last, whichever is shorter."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
        raise UnreadableImage(f"an array of {array.dtype} {array.shape} is no image")
    array = np.moveaxis(array, 0, 2) if array.ndim == 3 and array.shape[0] < array.shape[2] else array
    return np.atleast_3d(array * np.uint8(255) if array.dtype == bool else array)


def check_size(height: int, width: int, bands: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise UnreadableImage(f"it has more than {MAX_PIXELS:,} pixels")
    if height * width * bands > MAX_VALUES:
        raise UnreadableImage(f"its {bands} bands have more than {MAX_VALUES:,} values together")


def _read_png(data: bytes) -> Stored:
    from imagecodecs import png_decode

    check_size(int.from_bytes(data[20:24]), int.from_bytes(data[16:20]))
    values = np.atleast_3d(png_decode(data))
    return Stored(values[..., : 1 if values.shape[2] < 3 else 3])


def _read_tiff(data: bytes, is_ome: bool | None = None) -> Stored | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data), is_ome=is_ome) as file:
        page: Any = file.pages.first
        if file.is_ome and any(plane is None for plane in file.series[0].pages):
            return _read_tiff(data, is_ome=False)  # Its other planes lie in other files.
        axes = file.series[0].axes
        has_values = page.photometric.name in ("MINISBLACK", "MINISWHITE", "RGB") or "C" in axes
        if not has_values or page.bitspersample < 8:
            return None
        # Pages that were appended one by one each form a series of their own.
        series = [own for own in file.series if not own.keyframe.is_mask]
        if file.is_ome or not all(own.shape == page.shape and own.axes == "YX" for own in series):
            series = series[:1]
        has_more = file.is_ome and len(file.series) > 1
        is_band = [axis in "SC" or (axis in _PAGES and not set(axes) & set("SC")) for axis in axes]
        count = len(series) * int(np.prod(series[0].shape, where=is_band))
        is_plain = page.dtype == np.uint8 and count == page.samplesperpixel
        if is_plain and count == (3 if page.photometric.name == "RGB" else 1):
            return None
        planes = series[0].size * len(series) // page.size * page.samplesperpixel
        check_size(page.imagelength, page.imagewidth, planes)
        array = np.concatenate([own.asarray() for own in series]).reshape(len(series), *series[0].shape)
        first = [
            slice(None) if band or axis in "YX" else slice(1)
            for axis, band in zip(axes, is_band, strict=True)
        ]
        values = np.moveaxis(array[:, *first], (1 + axes.index("Y"), 1 + axes.index("X")), (0, 1))
        values = values.reshape(*values.shape[:2], count)
        is_alpha = [sample.name != "UNSPECIFIED" for sample in map(tifffile.EXTRASAMPLE, page.extrasamples)]
        if is_alpha == [True] and count == page.samplesperpixel and is_transparency(values):
            if is_plain:
                return None
            values = values[..., :-1]
        if "GDAL_NODATA" in page.tags and values.dtype != np.uint8:
            values = np.where(values == page.nodata, np.float32("nan"), values)
        orientation = int(page.tags.valueof("Orientation", 1))
    has_more = has_more or array.size > count * page.imagelength * page.imagewidth
    return Stored(_upright(values, orientation), has_more)


def is_transparency(values: np.ndarray) -> bool:
    """Programs tag any last band as alpha. A real one is mostly clear or opaque, and infrared is not."""
    if not values[..., :-1].any():  # It is a black drawing, or else a tile without any data.
        return bool(values.any())
    band = values[..., -1][values.any(2)]
    opaque = np.iinfo(band.dtype).max if band.dtype.kind in "ui" else 1
    return bool(np.mean((band == 0) | (band == opaque)) > 0.5)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation > 4 else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _read_dicom(data: bytes) -> Stored:
    if not is_installed("pydicom"):
        raise UnreadableImage(f"DICOM needs the 'dicom' extra: {install_command('dicom')}")
    import pydicom

    scan = pydicom.dcmread(io.BytesIO(data))
    if "Rows" not in scan:
        raise UnreadableImage("it is a DICOM file without an image")
    check_size(scan.Rows, scan.Columns)
    values = pydicom.pixels.pixel_array(scan, index=0)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, scan)
    if scan.get("BitsStored") == 1:
        values = values * np.uint8(255)
    values = _in_units(values, scan)
    if scan.PhotometricInterpretation == "MONOCHROME1":  # Its lowest value is white.
        signed = scan.PixelRepresentation << scan.BitsStored - 1
        ends = _in_units(np.array([0, (1 << scan.BitsStored) - 1]) - signed, scan)
        values = (ends.sum() - values).astype(values.dtype)
    has_more = int(scan.get("NumberOfFrames") or 1) > 1
    return Stored(np.atleast_3d(values), has_more, str(scan.get("PatientID") or ""))


def _in_units(values: np.ndarray, scan: Any) -> np.ndarray:
    """Such as Hounsfield's. Bytes that need no rescaling stay bytes."""
    from pydicom.pixels import apply_modality_lut

    is_identity = (scan.get("RescaleSlope") or 1, scan.get("RescaleIntercept") or 0) == (1, 0)
    return values if is_identity and "ModalityLUTSequence" not in scan else apply_modality_lut(values, scan)
