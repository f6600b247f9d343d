import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
from PIL import Image, ImageOps
from pycocotools import mask as runs
from pycocotools.coco import COCO
from running import edit_json

from visionrig.data import readers
from visionrig.errors import UserError


@pytest.fixture
def coco(data_dir):
    shutil.copytree(data_dir / "coco", "set")
    return Path("set/annotations/instances_train.json")


def assert_reads_as_pycocotools(root, file):
    oracle, boxes, masks = COCO(file), readers.coco(root), readers.coco_masks(root)
    for row, image in enumerate(oracle.imgs.values()):
        objects = oracle.imgToAnns[image["id"]]
        assert boxes.name(row).endswith(image["file_name"])
        corners = [
            [x, y, x + width, y + height] for x, y, width, height in (each["bbox"] for each in objects)
        ]
        np.testing.assert_allclose(boxes.targets[row].boxes, np.reshape(corners, (-1, 4)), atol=0.1)
        names = [oracle.cats[each["category_id"]]["name"] for each in objects]
        assert [boxes.classes[label] for label in boxes.targets[row].labels] == names
        expected = np.zeros((image["height"], image["width"]), np.uint8)
        for each, name in sorted(
            zip(objects, names, strict=True), key=lambda pair: -int(oracle.annToMask(pair[0]).sum())
        ):
            expected[oracle.annToMask(each) > 0] = 255 if each["iscrowd"] else masks.classes.index(name)
        np.testing.assert_array_equal(masks.targets[row].mask, expected)


def test_coco_reads_as_pycocotools_does_with_polygons_run_lengths_and_empty_images(coco):
    def with_run_lengths(content):
        first, second = content["annotations"][:2]
        sizes = [
            [(image := content["images"][each["image_id"]])["height"], image["width"]]
            for each in (first, second)
        ]
        first |= {
            "iscrowd": 1,
            "segmentation": {"size": sizes[0], "counts": [9, 90, int(np.prod(sizes[0])) - 99]},
        }
        packed = runs.encode(np.asfortranarray(samples.blocks(*sizes[1], 2)))
        second["segmentation"] = {"size": sizes[1], "counts": packed["counts"].decode()}

    edit_json(coco, with_run_lengths)
    assert_reads_as_pycocotools("set", coco)
    data = readers.coco("set")
    assert data.counts == {"train": 20, "val": 5, "test": 5}
    assert min(len(data.targets[row].boxes) for row in range(20)) == 0


@pytest.mark.realdata
def test_real_coco_reads_as_pycocotools_does(real_data):
    assert_reads_as_pycocotools(
        real_data / "coco_tiny", real_data / "coco_tiny/annotations/instances_train2017.json"
    )


@pytest.mark.parametrize(
    ("reader", "change", "message"),
    [
        ("coco", {"bbox": [500, 5, 20, 20]}, r"\d+.png: the box from \(500, 5\) to \(520, 25\) lies outside"),
        ("coco", {"bbox": [5, 5, -2, 20]}, r"\d+.png: the box .* has no valid size"),
        ("coco", {"bbox": [5, 5, "wide"]}, r"\d+.png: each object needs a bbox"),
        ("coco", {"category_id": 11}, r"\d+.png: the category_id 11 is not among"),
        ("coco", {"image_id": 99}, "image_ids that it does not list: 99"),
        ("coco_masks", {"segmentation": [[1, 2, 3]]}, r"\d+.png: a segmentation is neither"),
        (
            "coco_masks",
            {"segmentation": {"size": [3, 3], "counts": [9]}},
            r"\d+.png: a segmentation is neither",
        ),
    ],
)
def test_a_bad_coco_object_is_reported_with_its_files(coco, reader, change, message):
    edit_json(coco, lambda content: content["annotations"][3].update(change))
    with pytest.raises(UserError, match=f"instances_train.json.*{message}"):
        getattr(readers, reader)("set")


def test_bad_coco_files_are_reported(coco):
    edit_json(coco, lambda content: content["images"][2].update(width=7))
    with pytest.raises(UserError, match=r"2.png: it is listed as \d+ × 7"):
        readers.coco("set")
    edit_json(coco, lambda content: content["images"][2].update(width="7"))
    with pytest.raises(UserError, match=r"2.png: it is listed as \d+ × '7'"):
        readers.coco("set")
    edit_json(coco, lambda content: content.pop("categories"))
    with pytest.raises(UserError, match="not in COCO's format: it lacks 'categories'"):
        readers.coco("set")
    coco.write_text(coco.read_text()[:-9])
    with pytest.raises(UserError, match=r"instances_train.json is not valid JSON"):
        readers.coco("set")


def test_masks_of_a_test_part_without_annotations_are_not_scored(data_dir):
    root = shutil.copytree(data_dir / "coco", Path("set"))
    file = root / "annotations/instances_test.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"annotations": []}))
    assert [len(reader("set").rows("test")) for reader in (readers.coco, readers.coco_masks)] == [0, 0]


def small_coco(name="a.jpg", size=(36, 44), **annotation):
    content = {
        "images": [{"id": 0, "file_name": name, "height": size[0], "width": size[1]}],
        "categories": [
            {"id": 0, "name": "pets", "supercategory": "none"},
            {"id": 1, "name": "cat", "supercategory": "pets"},
            {"id": 2, "name": "dog", "supercategory": "pets"},
        ],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [4, 8, 10, 12], **annotation}],
    }
    Path("set").mkdir(exist_ok=True)
    Path("set/train.json").write_text(json.dumps(content))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_annotations_from_before_an_exif_turn_land_on_their_objects(orientation):
    small_coco("a.png", segmentation=[[4, 8, 14, 8, 14, 20, 4, 20]])
    stored, exif = np.zeros((36, 44), np.uint8), Image.Exif()
    stored[8:20, 4:14], exif[0x0112] = 255, orientation
    Image.fromarray(stored).save("set/a.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open("set/a.png"))
    assert readers.coco("set").targets[0].boxes.tolist() == [list(upright.getbbox())]
    np.testing.assert_array_equal(readers.coco_masks("set").targets[0].mask, np.asarray(upright) > 0)


def test_a_coco_image_is_found_by_its_name_if_that_is_unique():
    small_coco("upload/3/ab12-cat.jpg")
    samples.save_image(Path("set/images/ab12-cat.jpg"), 36, 44)
    assert list(readers.coco("set").names) == ["images/ab12-cat.jpg"]
    samples.save_image(Path("set/others/ab12-cat.jpg"), 36, 44)
    with pytest.raises(UserError, match="fits several files"):
        readers.coco("set")


def test_a_parent_category_without_objects_is_no_class():
    small_coco()
    samples.save_image(Path("set/a.jpg"), 36, 44)
    assert readers.coco("set").classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("box", "kept", "warning"),
    [
        ([30, 8, 22, 12], [[30, 8, 44, 20]], "Clipping 1 boxes"),
        ([4, 8, 0, 12], [], "Dropping 1 boxes of no size"),
    ],
)
def test_a_box_over_the_edge_is_clipped_and_one_of_no_size_dropped(box, kept, warning, printed):
    small_coco(bbox=box)
    samples.save_image(Path("set/a.jpg"), 36, 44)
    assert readers.coco("set").targets[0].boxes.tolist() == kept
    assert warning in printed()


@pytest.mark.parametrize("height", [30, 40])
def test_compressed_run_lengths_must_fill_their_image(height):
    counts = runs.encode(np.asfortranarray(samples.blocks(height, 44, 2)))["counts"].decode()
    small_coco(segmentation={"size": [36, 44], "counts": counts})
    samples.save_image(Path("set/a.jpg"), 36, 44)
    with pytest.raises(UserError, match="neither polygons nor run lengths for an image of this size"):
        readers.coco_masks("set")


def test_a_mask_that_was_painted_in_cvat_is_no_crowd():
    small_coco(iscrowd=1, attributes={"occluded": False})
    samples.save_image(Path("set/a.jpg"), 36, 44)
    assert readers.coco("set").targets[0].crowds.tolist() == [False]


def test_naming_one_part_keeps_the_others(coco):
    whole = readers.coco("set", test=False)
    content = json.loads(coco.read_text())
    content["images"], content["annotations"] = content["images"][:1], content["annotations"][:1]
    content["annotations"][0]["image_id"] = content["images"][0]["id"]
    shutil.copy(Path("set/train", content["images"][0]["file_name"]), "set/other.png")
    content["images"][0]["file_name"] = "other.png"
    Path("set/annotations/instances_test.json").write_text(json.dumps(content))
    assert readers.coco("set", val="annotations/instances_val.json").counts == whole.counts | {"test": 1}
    assert readers.coco("set", val="annotations/instances_test.json").counts == whole.counts | {"val": 1}
    assert whole.counts["test"] == 0


def test_two_corners_in_place_of_a_size_are_read_as_such(coco):
    expected = readers.coco("set")

    def to_corners(content):
        for thing in content["annotations"]:
            left, top, width, height = thing["bbox"]
            thing["bbox"] = [left, top, left + width, top + height]

    for file in coco.parent.glob("*.json"):
        edit_json(file, to_corners)
    assert readers.coco("set").fingerprint == expected.fingerprint
