import json
from pathlib import Path

import numpy as np
import pytest
import samples
from PIL import Image, ImageDraw

from visionrig.data import readers
from visionrig.errors import UserError


def coco_set(bbox, **more):
    samples.save_image(Path("set/images/a.png"), 120, 160)
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "bar"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": bbox, **more}],
    }
    Path("set/train.json").write_text(json.dumps(content))
    return readers.coco("set")


def voc_set(corners, more=""):
    samples.save_image(Path("voc/JPEGImages/a.png"), 120, 160)
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
    Path("voc/Annotations").mkdir()
    Path("voc/Annotations/a.xml").write_text(
        f"<annotation><object><name>bar</name><bndbox>{box}</bndbox>{more}</object></annotation>"
    )
    return readers.voc("voc")


@pytest.mark.parametrize("degrees", [0, 30, 90, 135.5, 340])
def test_a_box_that_cvat_has_rotated_holds_its_object(degrees):
    drawing = Image.new("L", (160, 120))
    ImageDraw.Draw(drawing).rectangle((40, 54, 119, 65), 255)
    expected = [drawing.rotate(-degrees).getbbox()]
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    for data in (
        coco_set([40, 54, 80, 12], attributes={"occluded": False, "rotation": degrees}),
        voc_set([41, 55, 120, 66], f"<attributes>{attribute}</attributes>"),
    ):
        np.testing.assert_allclose(data.targets[0].boxes, expected, atol=1)


def test_a_rotation_in_words_turns_nothing():
    attribute = "<attribute><name>rotation</name><value>left</value></attribute>"
    for data in (
        coco_set([40, 54, 80, 12], attributes={"rotation": "left"}),
        voc_set([41, 55, 120, 66], f"<attributes>{attribute}</attributes>"),
    ):
        assert data.targets[0].boxes.tolist() == [[40, 54, 120, 66]]


def point_set(text):
    samples.save_image(Path("dots/images/a.png"), 120, 160)
    Path("dots/points").mkdir()
    Path("dots/points/a.csv").write_text(text)
    return readers.points("dots")


@pytest.mark.parametrize(
    ("read", "fractions"),
    [(coco_set, [0.9, 0.5, 0.25, 0.25]), (voc_set, [0.6, 0.5, 0.85, 0.75]), (point_set, "0.2,0.3\n0.9,1\n")],
)
def test_fractions_in_place_of_pixels_are_refused(read, fractions):
    with pytest.raises(UserError, match="in fractions of the image's sides"):
        read(fractions)


def test_an_object_in_the_first_pixel_is_no_fraction():
    assert coco_set([0, 0, 1, 1]).targets[0].boxes.tolist() == [[0, 0, 1, 1]]
    assert len(point_set("0.2,0.3\n50,60\n").targets[0].points) == 2
