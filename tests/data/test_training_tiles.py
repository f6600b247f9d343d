import numpy as np

from visionrig.data.imageset import ImageSet
from visionrig.data.stores.rasters import RasterImages
from visionrig.data.targets.masks import MASKS, Mask
from visionrig.data.tiles import TileImages
from visionrig.data.training_tiles import cut_training_tiles


def test_the_tiles_of_normalised_images_keep_values_beyond_the_range():
    values = np.linspace(-3, 3, 64, dtype=np.float32).reshape(8, 8, 1)
    images = RasterImages(lambda row: values, np.array([[8, 8]]), 1, value_range=[-1, 1], is_normalized=True)
    rows = np.arange(1)
    targets = [Mask(np.ones((8, 8), np.uint8))]
    data = ImageSet(images, rows, ["a", "b"], {"train": rows}, "normalised", kind=MASKS, targets=targets)
    scored = TileImages.of(images, (4, 4), rows).store
    learnt = cut_training_tiles(data, (4, 4), (4, 4), "bilinear").images
    for tiles in (scored, learnt):
        np.testing.assert_allclose(tiles.planes(0, 1)[0], (values[:4, :4, 0] + 1) / 2, atol=1e-6)
