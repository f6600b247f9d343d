"""The values of deep files, beside those that the libraries which wrote them read."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.pixels import apply_modality_lut

from visionrig.data.stores import values
from visionrig.data.stores.decode import decode
from visionrig.data.stores.images import values_in
from visionrig.errors import UnreadableImage

SHIPPED = Path(pydicom.__file__).parent / "data/test_files"


def noise(*shape, dtype="u2"):
    return np.random.default_rng(0).uniform(-100 * (dtype[0] != "u"), 250, shape).astype(dtype)


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 6])
@pytest.mark.parametrize(
    "options",
    [
        {"planarconfig": "contig", "compression": "lzw"},
        {"planarconfig": "separate", "tile": (16, 16), "compression": "zlib", "byteorder": ">"},
        {"bigtiff": True, "metadata": None},  # a page for each band
        {"ome": True, "metadata": {"axes": "CYX"}},
    ],
    ids=["interleaved", "planar", "pages", "OME"],
)
def test_a_tiffs_bands_are_those_that_were_written(options, bands):
    is_interleaved = options.get("planarconfig") == "contig"
    if bands == 1:
        options = {key: options[key] for key in options if key not in ("planarconfig", "metadata")}
    for dtype in ("u1", "u2", "i2", "u4", "f4", "f8"):
        planes = noise(bands, 20, 24, dtype=dtype)
        array = planes.transpose(1, 2, 0) if is_interleaved else planes
        data = tiff(array.squeeze(), photometric="minisblack", **options)
        np.testing.assert_array_equal(values_in(data), planes.transpose(1, 2, 0), dtype)
        assert decode(data)[1] == (20, 24), dtype


def test_pages_that_were_appended_are_bands_and_frames_are_not():
    planes = noise(5, 20, 24)
    for plane in planes:
        tifffile.imwrite("pages.tif", plane, append=True)
    np.testing.assert_array_equal(values_in(Path("pages.tif").read_bytes()), planes.transpose(1, 2, 0))
    stack = values.read_values(tiff(planes[:4].reshape(2, 2, 20, 24), imagej=True, metadata={"axes": "ZCYX"}))
    np.testing.assert_array_equal(stack.values, planes[:2].transpose(1, 2, 0))
    assert stack.has_more_frames


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_bytes(orientation):
    tags = [(274, "H", 1, orientation)]
    shown = decode(tiff(noise(5, 7, dtype="u1"), extratags=tags))[0]
    np.testing.assert_array_equal(values_in(tiff(noise(5, 7), extratags=tags))[..., 0], shown)


def test_a_fourth_band_is_transparency_only_if_it_looks_so():
    pixels = noise(20, 24, 4, dtype="u1")
    for bands in (4, 3):
        Image.fromarray(pixels).save(file := io.BytesIO(), "TIFF")
        assert values_in(file.getvalue()).shape[2] == bands
        pixels[..., 3] = 255 * (pixels[..., 3] > 50)


def test_gdals_mark_for_no_data_becomes_nan():
    heights = np.int16([[-9999, 12], [30, 7]])
    found = values_in(tiff(heights, extratags=[(42113, "s", 0, "-9999")]))
    np.testing.assert_array_equal(found[..., 0], [[np.nan, 12], [30, 7]])


@pytest.mark.parametrize("bands", [1, 3, 4])
def test_all_sixteen_bits_of_a_png_are_read(bands):
    pixels = noise(20, 24, bands) * 41
    np.testing.assert_array_equal(values_in(imagecodecs.png_encode(pixels)), pixels[..., :3])


@pytest.mark.parametrize("shape", [(20, 24), (20, 24, 6), (6, 20, 24)])
def test_an_array_has_its_bands_first_or_last(shape):
    np.save(file := io.BytesIO(), array := noise(*shape, dtype="f4"))
    expected = array.transpose(1, 2, 0) if shape[0] == 6 else np.atleast_3d(array)
    np.testing.assert_array_equal(values_in(file.getvalue()), expected)


@pytest.mark.parametrize(
    "name",
    [
        "CT_small",
        "MR_small_bigendian",
        "MR_small_RLE",
        "MR_small_jpeg_ls_lossless",
        "MR_small_jp2klossless",
        "SC_rgb_jpeg_gdcm",  # lossless JPEG
        "SC_rgb_jpeg_dcmtk",
        "image_dfl",
    ],
)
def test_dicom_has_pydicoms_values(name):
    scan = pydicom.dcmread(SHIPPED / f"{name}.dcm")
    expected = np.atleast_3d(apply_modality_lut(scan.pixel_array, scan))
    np.testing.assert_array_equal(values_in((SHIPPED / f"{name}.dcm").read_bytes()), expected)


@pytest.mark.parametrize("name", ["CT_small", "MR_small", "image_dfl"])
def test_monochrome1_is_turned_into_white_on_black(name):
    scan = pydicom.dcmread(SHIPPED / f"{name}.dcm")
    scan.PhotometricInterpretation = "MONOCHROME1"
    scan.save_as(file := io.BytesIO())
    sums = values_in(file.getvalue())[..., 0].astype(float) + apply_modality_lut(scan.pixel_array, scan)
    assert np.ptp(sums) == 0


def test_what_cannot_be_read_is_told_in_one_line(monkeypatch):
    with pytest.raises(UnreadableImage, match="without an image"):
        decode(SHIPPED / "reportsi.dcm")
    with pytest.raises(UnreadableImage, match=r"^[^\n]+$"):
        values_in(tiff(noise(6, 200, 200), compression="zlib", photometric="minisblack")[:9000])
    monkeypatch.setattr(values, "MAX_VALUES", 1000)
    with pytest.raises(UnreadableImage, match="more than 1,000 values"):
        values_in(tiff(noise(6, 20, 24), photometric="minisblack"))
    monkeypatch.setattr("visionrig.errors.find_spec", lambda _: None)
    with pytest.raises(UnreadableImage, match="'dicom' extra"):
        decode(SHIPPED / "CT_small.dcm")


def test_a_fourth_band_stays_in_a_tile_that_is_mostly_without_data():
    pixels = noise(20, 24, 4, dtype="u1")
    pixels[:15] = 0
    np.testing.assert_array_equal(values_in(tiff(pixels, photometric="rgb", extrasamples=[2])), pixels)


def test_a_mask_page_and_further_positions_are_no_bands():
    image = noise(20, 24)
    with tifffile.TiffWriter(masked := io.BytesIO()) as file:
        file.write(image, metadata=None)
        file.write(image > 0, subfiletype=4, photometric=4, metadata=None)
    with tifffile.TiffWriter(positions := io.BytesIO(), ome=True) as file:
        for shift in range(3):
            file.write(image + shift, metadata={"axes": "YX"})
    for written in (masked, positions):
        np.testing.assert_array_equal(values_in(written.getvalue()), image[..., None])


def test_imagejs_channels_are_read_whatever_their_colour_table():
    planes = noise(2, 20, 24, dtype="u1")
    table = np.tile(np.arange(256, dtype="u2") * 256, (3, 1))
    written = tiff(planes, imagej=True, colormap=table, metadata={"axes": "CYX"})
    np.testing.assert_array_equal(values_in(written), planes.transpose(1, 2, 0))


def test_a_file_of_a_series_that_spans_several_gives_its_own_plane():
    planes = "".join(
        f'<TiffData FirstT="{n}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{n}.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in range(2)
    )
    description = (
        '<?xml version="1.0"?><OME UUID="urn:uuid:1"><Image><Pixels DimensionOrder="XYZCT" Type="uint16" '
        f'SizeX="24" SizeY="20" SizeZ="1" SizeC="1" SizeT="2">{planes}</Pixels></Image></OME>'
    )
    image = noise(20, 24)
    np.testing.assert_array_equal(
        values_in(tiff(image, description=description, metadata=None))[..., 0], image
    )
