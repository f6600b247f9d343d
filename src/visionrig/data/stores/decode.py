"""Image files, read as an image viewer shows them."""

import io
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms

from visionrig.data.stores.depth import as_bytes, deep_values, is_deep_colour, range_advice
from visionrig.errors import install_command
from visionrig.ranges import ValueRange

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses

# JPEG XL is here so that it is reported as unreadable, not passed over as if it were a note.
_SUFFIXES = "jpg jpeg jpe jfif mpo png apng bmp gif tif tiff webp ppm pgm pbm pnm avif jp2 heic heif jxl"
SUFFIXES = tuple(f".{suffix}" for suffix in _SUFFIXES.split())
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

# Pillow warns of large images, which MAX_PIXELS deals with, and of damaged metadata, which is not used.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)")


class UnreadableImage(Exception):
    """Its message is the reason, without the file's name."""


def decode(
    source: str | Path | bytes, shrink: float = 1, value_range: ValueRange | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """An upright grey or RGB image, and its full (height, width). A JPEG may be `shrink` times smaller."""
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        if not data:
            raise UnreadableImage("the file is empty")
        image = opened(data)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if shrink >= 2:
            image.draft(None, (max(1, int(width / shrink)), max(1, int(height / shrink))))
        is_scaled_here = value_range is not None and is_deep_colour(image)
        image.load()
        turn = upright_turn(image)
        if image.format == "TIFF":  # which Pillow turns upright as it loads
            width, height = image.size
        if value_range and is_scaled_here:
            image = Image.fromarray(as_bytes(deep_values(data), value_range))
        if turn is not None:
            image = image.transpose(turn)
            width, height = (height, width) if turn in SIDEWAYS else (width, height)
        return viewable(image, value_range), (height, width)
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
    try:
        return (
            None if image.format == "TIFF" else _UPRIGHT.get(int(image.getexif()[ExifTags.Base.Orientation]))
        )
    except Exception:  # A viewer shows a photo without metadata, or with damaged metadata, as it is stored.
        return None


def viewable(image: Image.Image, value_range: ValueRange | None = None) -> Image.Image:
    """Any of Pillow's modes as 8-bit grey or RGB, with transparent parts on white."""
    if image.mode.startswith(("I", "F")):
        return (
            Image.fromarray(as_bytes(np.asarray(image), value_range))
            if value_range
            else _from_deep_grey(image)
        )
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
        except ImageCms.PyCMSError:
            converted = None
        image = converted or image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _from_deep_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if hasattr(image, "tag_v2") and image.tag_v2.get(ExifTags.Base.BitsPerSample) == (12,):
        white = 4095
    if not 0 <= values.min() <= values.max() <= white:
        low, high = np.nanmin(values), np.nanmax(values)
        raise UnreadableImage(
            f"its values, {low} to {high}, have no fixed black and white. {range_advice(low, high)}"
        )
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def with_channels(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)
