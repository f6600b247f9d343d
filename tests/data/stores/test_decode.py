import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from visionrig import UserError
from visionrig.data import readers
from visionrig.data.stores.decode import SUFFIXES, decode, known_formats, top_rows
from visionrig.errors import UnreadableImage

PICTURE = Image.fromarray(samples.pixels(1, 24, 40)[0])


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied_once(kind):
    options = {} if kind == "TIFF" else {"quality": 95}
    for orientation in range(1, 9):
        tagged = PICTURE.copy()
        tagged.info["exif"] = with_orientation(orientation)
        expected = np.asarray(ImageOps.exif_transpose(tagged))
        image, size = decode(encoded(PICTURE, kind, exif=tagged.getexif(), **options))
        assert size == image.size[::-1] == ((40, 24) if orientation > 4 else (24, 40)), orientation
        assert np.abs(np.asarray(image, float) - expected).mean() < 9, orientation


def test_a_reduced_decode_still_reports_the_full_upright_size():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(encoded(Image.new("RGB", (4, 2)), "JPEG", exif=exif))[0].size == (2, 4)
    assert decode(encoded(Image.new("RGB", (4, 2)), "JPEG", exif=exif), shrink=8)[1] == (4, 2)
    assert decode(encoded(Image.new("RGB", (80, 78)), "JPEG", exif=exif), shrink=8)[1] == (80, 78)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    deep = Image.fromarray(np.array([[300, 40_000, 65_535]], np.uint16))
    assert np.asarray(decode(encoded(deep, kind))[0]).tolist() == [[1, 156, 255]]


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("P", "GIF"), ("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "BMP")],
)
def test_every_colour_mode_looks_like_the_picture(mode, kind):
    stored = PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)
    assert np.abs(np.asarray(decode(encoded(stored, kind))[0], float) - np.asarray(PICTURE)).mean() < 9


@pytest.mark.parametrize(("mode", "white"), [("RGBA", (255, 255, 255)), ("LA", 255)])
def test_transparent_parts_are_white(mode, white):
    assert decode(encoded(Image.new(mode, (2, 2)), "PNG"))[0].getpixel((0, 0)) == white


def png_that_claims(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + bytes([8, 2, 0, 0, 0])
    small = encoded(PICTURE, "PNG")
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (encoded(PICTURE, "JPEG")[:-200], "truncated"),
        (encoded(PICTURE, "PNG")[:-200], "truncated"),
        (encoded(PICTURE, "EPS"), "not in a supported"),
        (png_that_claims(13_300, 13_300), "more than 175,000,000 pixels"),
        (png_that_claims(99_000, 99_000), "more than 175,000,000 pixels"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "damaged"),
    ],
    ids=range(7),
)
def test_a_bad_file_has_a_reason(content, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(content, shrink=8)


@pytest.mark.realdata
def test_unusual_real_files_are_read_and_all_orientations_agree(real_data):
    images = {
        path.name: decode(path)[0]
        for path in (real_data / "image_formats").rglob("*")
        if path.suffix in SUFFIXES
    }
    assert len(images) > 190
    upright = np.asarray(images["Landscape_1.jpg"], float)
    for orientation in range(9):
        assert np.abs(np.asarray(images[f"Landscape_{orientation}.jpg"]) - upright).mean() < 5


def saved(mode="RGB", size=(40, 30), **options):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    return encoded(Image.fromarray(noise).convert(mode), "JPEG", **options)


def with_orientation(value):
    (exif := Image.Exif())[0x0112] = value
    return exif.tobytes()


@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 40)),
    subsampling=st.integers(0, 2),
    restart_marker_blocks=st.sampled_from([0, 1, 3]),
    keep_rgb=st.booleans(),
)
def test_the_first_rows_are_those_that_pillow_decodes(size, subsampling, restart_marker_blocks, keep_rgb):
    # The thumbnail in its metadata has a frame header of its own.
    options = {
        "exif": with_orientation(1) + saved(size=(9, 9)),
        "restart_marker_blocks": restart_marker_blocks,
    }
    data = saved(size=size, subsampling=0 if keep_rgb else subsampling, keep_rgb=keep_rgb, **options)
    whole = np.asarray(Image.open(io.BytesIO(data)))
    for rows in range(1, size[0] + 1):
        top = top_rows(data, rows)
        assert len(top) < rows + 8
        assert np.array_equal(top[:rows], whole[:rows])


@pytest.mark.parametrize(
    "data",
    [
        saved("L"),
        saved("CMYK"),
        saved(progressive=True),
        saved(exif=with_orientation(3)),
        saved()[:-200],
        saved()[:163] + b"\xff\xd9",
        b"\xff\xd8\xff\xd9",
        samples.encoded(samples.pixels(1)[0]),
    ],
    ids=["grey", "CMYK", "progressive", "turned", "cut off", "cut in its header", "empty", "PNG"],
)
def test_any_other_file_is_left_to_pillow(data):
    assert top_rows(data, 5) is None


def test_stacks_get_a_warning(printed):
    Path("set/a").mkdir(parents=True)
    first, *others = map(Image.fromarray, samples.pixels(3))
    first.save("set/a/stack.tif", save_all=True, append_images=others)
    readers.folder("set", value_range=[0, 9])
    out = printed()
    assert "first frame is read of 1" in out


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_a_phones_photo_is_read_upright(suffix):
    known_formats()
    stored, exif = Image.fromarray(samples.pixels(1, 64, 96)[0]), Image.Exif()
    exif[0x0112] = 6
    stored.save(f"photo.{suffix}", quality=95, exif=exif.tobytes())
    image, size = decode(f"photo.{suffix}")
    assert size == (96, 64)
    assert np.abs(np.asarray(image, int) - np.rot90(stored, -1)).mean() < 8


def test_heic_without_its_extra_says_what_to_install(monkeypatch):
    known_formats()
    Image.new("RGB", (64, 64)).save("photo.heic")
    monkeypatch.setattr("visionrig.data.stores.decode.known_formats", lambda: ["JPEG"])
    with pytest.raises(UserError, match="needs the 'heic' extra"):
        readers.unlabelled(".")


@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (220, 0), (120, 255), (0, 255)])
@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_a_drawing_on_nothing_gets_a_ground_on_which_it_shows(ink, ground, mode):
    drawing = Image.new("LA", (8, 8), (ink, 0))
    drawing.putpixel((3, 3), (ink, 255))
    drawing.convert(mode).save("drawing.png")
    shown = decode("drawing.png")[0].convert("L")
    assert (shown.getpixel((3, 3)), shown.getpixel((0, 0))) == (ink, ground)
