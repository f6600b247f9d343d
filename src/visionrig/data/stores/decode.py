"""Image files, read as an image viewer shows them."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms

from visionrig.data.stores.rasters import as_shown
from visionrig.data.stores.values import MAX_PIXELS, Stored, check_size, read_values
from visionrig.errors import UnreadableImage, install_command
from visionrig.system.processes import release_freed_memory

# JPEG XL is here so that it is reported as unreadable, not passed over as if it were a note.
_SUFFIXES = "jpg jpeg jpe jfif mpo png apng bmp gif tif tiff webp ppm pgm pbm pnm avif jp2 heic heif jxl"
SUFFIXES = tuple(f".{suffix}" for suffix in f"{_SUFFIXES} dcm dicom ima".split())
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "HEIF")

# By EXIF orientation. ImageOps.exif_transpose also rewrites the metadata, and can trip over odd tags.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = [turn for orientation, turn in _UPRIGHT.items() if orientation > 4]

_DEEP_GREY = b"P5", b"P2", b"\0\0\0\x0cjP"  # the starts of PGM and JPEG 2000, which can have 16 bits
LARGE = 1 << 24  # pixels, beyond which an image is never copied without need
_one_large = threading.Lock()
_FAINT = 192  # Nothing lighter than this grey shows well on white.

# The markers of a JPEG, and where two facts stand in its frame's header.
_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE_FRAME, _SCAN, _APPLICATION_1 = b"\xff\xc0", b"\xff\xda", b"\xff\xe1"
_HEIGHT, _COMPONENTS = 5, 9
_CHROMA_REACH = 4  # Colour is stored for every second or fourth row, and is blended with the next one's.

# Pillow warns of large images, which MAX_PIXELS deals with, and of damaged metadata, which is not used.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)")


def decode(source: str | Path | bytes, shrink: float = 1) -> tuple[Image.Image, tuple[int, int]]:
    """An upright grey or RGB image, and its full (height, width). A JPEG may be `shrink` times smaller."""
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        if not data:
            raise UnreadableImage("the file is empty")
        try:
            return _with_pillow(data, shrink)
        except Image.UnidentifiedImageError:
            stored = read_values(data)
            if stored is None:
                raise
            return as_shown(stored.values), stored.values.shape[:2]
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        if data[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1") and "HEIF" not in known_formats():
            raise UnreadableImage(f"HEIC needs the 'heic' extra: {install_command('heic')}") from None
        raise UnreadableImage("it is damaged, or not in a supported image format") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged input
        raise UnreadableImage(getattr(error, "strerror", None) or str(error) or repr(error)) from None


def _with_pillow(data: bytes, shrink: float) -> tuple[Image.Image, tuple[int, int]]:
    image = opened(data)
    width, height = image.size
    check_size(height, width)
    if shrink >= 2:
        image.draft(None, (max(1, int(width / shrink)), max(1, int(height / shrink))))
    image.load()
    turn = upright_turn(image)
    if image.format == "TIFF":  # Pillow turns it upright as it loads.
        width, height = image.size
    if turn is not None:
        image = image.transpose(turn)
        width, height = (height, width) if turn in SIDEWAYS else (width, height)
    return viewable(image), (height, width)


def jpeg_header(data: bytes) -> tuple[tuple[int, int], int] | None:
    """The upright (height, width) and the channels of a JPEG that is whole, without decoding it."""
    if data.startswith(_START) and data.endswith(_END):
        with suppress(Exception):  # `decode` says what is wrong with it.
            image = opened(data)
            width, height = image.size[::-1] if upright_turn(image) in SIDEWAYS else image.size
            return (height, width), 1 if image.mode == "L" else 3
    return None


def alone_if_large(source: Path | bytes) -> AbstractContextManager[Any]:
    """Threads take turns with a large image, as several at once could fill the memory."""
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=known_formats()) as image:
            is_large = image.width * image.height > LARGE
    except Exception:  # It is damaged, or a raster that Pillow does not know.
        is_large = isinstance(source, bytes) and len(source) > LARGE
    return taking_turns() if is_large else nullcontext()


@contextmanager
def taking_turns() -> Iterator[None]:
    with _one_large:
        yield
        release_freed_memory()


def opened(data: bytes) -> Image.Image:
    """Only its header has been read."""
    return Image.open(io.BytesIO(data), formats=known_formats())


@cache
def known_formats() -> list[str]:
    Image.init()
    if find_spec("pillow_heif"):
        from pillow_heif import register_heif_opener

        register_heif_opener(thumbnails=False, decode_threads=1)
    return [name for name in _FORMATS if name in Image.OPEN]


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What its EXIF orientation asks for. Pillow turns a TIFF by itself."""
    if image.format == "TIFF":
        return None
    try:
        return _UPRIGHT.get(int(image.getexif()[ExifTags.Base.Orientation]))
    except Exception:  # A viewer shows a photo without metadata, or with damaged metadata, as it is stored.
        return None


def viewable(image: Image.Image) -> Image.Image:
    """Any of Pillow's modes as 8-bit grey or RGB, without transparent parts."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_scale_grey(image))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    channels = 1 if image.mode in ("1", "L", "LA") else 3
    if image.has_transparency_data:
        image = _on_ground(image.convert("RGBA"))
    return with_channels(image, channels)


def _on_ground(image: Image.Image) -> Image.Image:
    """On white, unless the drawing is so light that it would hardly show there."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.min(on_white.convert("L").getextrema()) < _FAINT or not image.getbbox():
        return on_white
    on_black = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return max(on_white, on_black, key=lambda shown: np.ptp(shown.convert("L").getextrema()))


def _scale_grey(image: Image.Image) -> np.ndarray:
    """By the range of its type or, if it leaves that, by its own."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if hasattr(image, "tag_v2") and image.tag_v2.get(ExifTags.Base.BitsPerSample) == (12,):
        white = 4095
    if not 0 <= values.min() <= values.max() <= white:
        return np.asarray(as_shown(values[..., None]))
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return grey


def with_channels(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def raster_in(data: bytes) -> Stored | None:
    """The file's values, unless it is an ordinary picture that Pillow reads."""
    stored = read_values(data)
    with suppress(Exception):  # `decode` says what is wrong with a damaged file.
        if stored is None and data.startswith(_DEEP_GREY) and opened(data).mode.startswith("I"):
            return Stored(np.asarray(opened(data))[..., None])
    return stored


def top_rows(data: bytes, rows: int) -> np.ndarray | None:
    """At least the first `rows` rows, as [H, W, 3]. None for any file that is better left to Pillow.

    This is the quick way for an upright colour JPEG. simplejpeg and Pillow both use libjpeg-turbo, so the
    pixels are the same, but simplejpeg decodes straight into an array and frees the interpreter's lock.
    """
    if not (data.startswith(_START) and data.endswith(_END)):
        return None
    segments = _segments(data)
    if (frame := segments.get(_BASELINE_FRAME)) is None or data[frame + _COMPONENTS] != 3:
        return None
    with suppress(ValueError, OSError):
        if _APPLICATION_1 in segments and upright_turn(opened(data)) is not None:
            return None
        # Told that the image is shorter, the decoder stops early, and skips the rest of the scan.
        shortened = bytearray(data)
        height = slice(frame + _HEIGHT, frame + _HEIGHT + 2)
        shortened[height] = min(int.from_bytes(data[height]), rows + _CHROMA_REACH).to_bytes(2)
        return simplejpeg.decode_jpeg(shortened, strict=False)
    return None


def _segments(data: bytes) -> dict[bytes, int]:
    """By marker, where each segment of the header starts. Empty if they do not follow one another."""
    found = {}
    place = len(_START)
    while (marker := data[place : place + 2]) != _SCAN:
        if not marker.startswith(b"\xff"):
            return {}
        found[marker] = place
        place += 2 + int.from_bytes(data[place + 2 : place + 4])
    return found
