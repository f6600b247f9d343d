"""Image files, read as an image viewer shows them."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses

# HEIC and JPEG XL are here so that they are reported as unreadable, not passed over as if they were notes.
_SUFFIXES = "jpg jpeg jpe jfif mpo png apng bmp gif tif tiff webp ppm pgm pbm pnm avif jp2 heic heif jxl"
SUFFIXES = tuple(f".{suffix}" for suffix in _SUFFIXES.split())
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")

# Pillow warns of large images, which MAX_PIXELS deals with, and of damaged metadata, which is not used.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)")


class UnreadableImage(Exception):
    """Its message is the reason, without the file's name."""


def decode(source: str | Path | bytes, shrink: float = 1) -> tuple[Image.Image, tuple[int, int]]:
    """An upright grey or RGB image, and its full (height, width). A JPEG may be `shrink` times smaller."""
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        if not data:
            raise UnreadableImage("the file is empty")
        image = Image.open(io.BytesIO(data), formats=_known_formats())
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if shrink >= 2:
            image.draft(None, (max(1, int(width / shrink)), max(1, int(height / shrink))))
        image.load()
        stored = image.size
        upright = _upright(image)
        turned = upright.size != stored or image.size == (height, width) != (width, height)
        return viewable(upright), (width, height) if turned else (height, width)
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage("it is damaged, or not in a supported image format") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged input
        raise UnreadableImage(getattr(error, "strerror", None) or str(error) or repr(error)) from None


def _known_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _upright(image: Image.Image) -> Image.Image:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # a viewer shows a photo with damaged metadata as it is stored
        return image
    if orientation == 1:
        return image
    # Only the orientation is handed on: Pillow rewrites the other tags, and can trip over odd ones.
    image.getexif().clear()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(image) or image


def viewable(image: Image.Image) -> Image.Image:
    """Any of Pillow's modes as 8-bit grey or RGB, with transparent parts on white."""
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image)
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
        raise UnreadableImage(f"its values, {values.min()} to {values.max()}, have no fixed black and white")
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def with_channels(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)
