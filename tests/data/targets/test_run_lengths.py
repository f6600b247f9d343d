import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as runs

from visionrig.data.targets.outlines import bridged, polygons_of
from visionrig.data.targets.run_lengths import contains, cut_out, pack

masks = st.builds(
    lambda coarse, scale: coarse.repeat(scale, 0).repeat(scale, 1),
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.booleans(), fill=st.nothing()),
    st.sampled_from([1, 2, 11]),
)


def packed(mask):
    return runs.encode(np.asfortranarray(mask, np.uint8))["counts"]


@given(masks)
def test_a_mask_is_packed_and_read_as_pycocotools_does_it(mask):
    ys, xs = np.ogrid[-2 : len(mask) + 2, -2 : mask.shape[1] + 2]
    assert (contains(packed(mask), mask.shape, xs + 0.5, ys + 0.5) == np.pad(mask, 2)).all()
    pixels, window = cut_out(packed(mask), mask.shape)
    assert pack(pixels, window, mask.shape) == packed(mask)


@given(masks.filter(np.any))
def test_pycocotools_fills_a_masks_polygons_with_exactly_its_pixels(mask):
    pieces = polygons_of(packed(mask), mask.shape)
    for polygons in (pieces, [bridged(pieces)]):
        filled = runs.merge(runs.frPyObjects([polygon.ravel().tolist() for polygon in polygons], *mask.shape))
        assert (runs.decode(filled) == mask).all()
