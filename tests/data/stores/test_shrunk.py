import io
from pathlib import Path

import numpy as np
import samples
from PIL import Image
from running import setup_of


def test_the_jpeg_cache_holds_what_pillow_makes_of_the_shrunk_photos():
    samples.class_folders(Path("photos"), photos=True)
    raw, jpeg, implied = (
        setup_of("dataset=folder", "dataset.root=photos", "image_size=32", *each.split()).feed.data
        for each in (
            "loader.cache=40",
            "loader.cache=40 loader.cache_format=jpeg",
            "loader.cache_format=jpeg",
        )
    )
    for row in range(12):
        raw.images.open(row).save(file := io.BytesIO(), "JPEG", quality=90)
        assert np.array_equal(jpeg.images.open(row), Image.open(file))
        assert jpeg.images.open(row).size[::-1] == tuple(jpeg.images.sizes[row])
        assert min(jpeg.images.sizes[row]) == 40 < min(implied.images.sizes[row])
    assert len({raw.fingerprint, jpeg.fingerprint, implied.fingerprint}) == 3


def test_the_label_columns_of_one_table_share_a_cache():
    photos = sorted(samples.class_folders(Path("photos"), photos=True).glob("*/*"))
    lines = (f"{file.relative_to('photos')},{n}.5,{n * n}.5" for n, file in enumerate(photos))
    Path("photos/train.csv").write_text("\n".join(["path,age,weight", *lines]))
    settings = "task=regression dataset=list dataset.root=photos image_size=32 loader.cache_format=jpeg"
    age, weight = (
        setup_of(*settings.split(), f"dataset.label_column={each}").feed.data for each in ("age", "weight")
    )
    assert np.array_equal(age.images.open(0), weight.images.open(0))
    assert age.fingerprint != weight.fingerprint
