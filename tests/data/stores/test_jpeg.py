import io

import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from visionrig.data.stores.jpeg import top_rows


def saved(mode="RGB", size=(40, 30), **options):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(noise).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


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
