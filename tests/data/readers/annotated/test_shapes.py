"""Each object's mask or keypoints, from every reader that has them."""

from pathlib import Path

import numpy as np
import pytest
import samples
from objects import pixels_of, write_arrows
from PIL import Image
from pycocotools.coco import COCO
from running import edit_json

from visionrig import UserError
from visionrig.data import readers
from visionrig.data.discovery.candidates import Constraints
from visionrig.data.discovery.search import find_candidates

FILE = "set/train/_annotations.coco.json"


def assert_has_pycocotools_masks(root, file, **settings):
    data, truth = readers.coco(str(root), target_kind="instances", **settings), COCO(file)
    by_name = {Path(data.name(row)).name: data.targets[row] for row in data.rows("train")}
    for image in truth.imgs.values():
        expected = [truth.annToMask(thing) for thing in truth.imgToAnns[image["id"]]]
        assert np.array_equal(pixels_of(by_name[image["file_name"]]).ravel(), np.ravel(expected))


def test_cocos_masks_are_pycocotools():
    write_arrows(Path("set"), "train", 4)
    assert_has_pycocotools_masks("set", FILE)


@pytest.mark.realdata
def test_real_polygons_and_crowds_are_pycocotools(real_data):
    root = Path(real_data, "coco_tiny")
    assert_has_pycocotools_masks(root, root / "annotations/instances_train2017.json")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_masks_and_keypoints_turn_upright_with_their_image(orientation):
    write_arrows(Path("set"), "train", 1)
    picture, exif = Image.open("set/train/0.png").copy(), Image.Exif()
    exif[0x0112] = orientation
    picture.save("set/train/0.png", exif=exif)
    data = readers.coco("set", target_kind="instances")
    is_drawn = np.ptp(data.images.open(0), axis=2) > 100
    masks = pixels_of(data.targets[0]).any(0)
    assert masks.shape == (64, 48) and (masks & is_drawn).sum() > 0.8 * (masks | is_drawn).sum()
    poses = readers.coco("set", target_kind="keypoints").targets[0]
    np.testing.assert_allclose(np.hstack([poses.points.min(1), poses.points.max(1)]), poses.boxes, atol=1e-4)
    assert all(is_drawn[int(y), int(x)] for x, y in poses.points.mean(1))


def test_categories_share_the_keypoints_that_have_one_name():
    write_arrows(Path("set"), "train", 4)

    def vary(content):
        content["categories"][1] |= {"keypoints": ["tail", "tip"], "skeleton": [[0, 1]]}
        for thing in content["annotations"]:
            if thing["category_id"] == 2:
                thing["keypoints"] = [5, 6, 1, float("nan"), float("nan"), 2]

    edit_json(FILE, vary)
    targets = readers.coco("set", target_kind="keypoints").targets
    poses = targets[0].joined(targets[1:])
    assert poses.skeleton.names == ["tip", "left_corner", "right_corner", "tail"]
    assert (poses.skeleton.opposites, poses.skeleton.limbs) == ([0, 2, 1, 3], [[0, 1], [0, 2], [3, 0]])
    assert {tuple(flags) for flags in poses.flags.tolist()} == {(2, 2, 2, 0), (0, 0, 0, 1)}
    assert poses.points[poses.labels == 1][0].tolist() == [[0, 0]] * 3 + [[5, 6]]


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("instances", {"segmentation": []}, "has no segmentation"),
        ("instances", {"segmentation": {"size": [48, 64], "counts": "ooooooooooo0"}}, "neither polygons"),
        ("keypoints", {"keypoints": [1, 2, 2]}, "for each of its 3 keypoints"),
        ("keypoints", {"keypoints": [0.1, 0.2, 2] * 3}, "fractions"),
    ],
)
def test_a_bad_shape_is_named_with_its_image(kind, change, message):
    write_arrows(Path("set"), "train", 3)
    edit_json(FILE, lambda content: content["annotations"][2].update(change))
    with pytest.raises(UserError, match=f"1.png: .*{message}"):
        readers.coco("set", target_kind=kind)


def test_each_file_has_its_own_order_of_points_and_all_must_have_some_for_data_to_choose_them():
    for part in ("train", "val"):
        write_arrows(Path("set"), part, 1)

    def reverse(content):
        for category in content["categories"]:
            category["keypoints"].reverse()
        for thing in content["annotations"]:
            thing["keypoints"] = np.reshape(thing["keypoints"], (3, 3))[::-1].ravel().tolist()

    edit_json("set/val/_annotations.coco.json", reverse)
    train, val = readers.coco("set", target_kind="keypoints").targets
    assert train.points.tolist() == val.points.tolist()
    edit_json(
        "set/val/_annotations.coco.json",
        lambda content: [own.pop("keypoints") for own in content["annotations"]],
    )
    assert find_candidates(Path("set").absolute(), Constraints())[0].kind == "boxes"


def test_cocos_own_download_gives_keypoints_only_when_asked():
    write_arrows(Path("set"), "train2017", 3)
    file = Path("set/train2017/_annotations.coco.json")
    Path("set/annotations").mkdir()
    Path("set/annotations/instances_train2017.json").write_text(
        file.read_text().replace("keypoints", "other")
    )
    file.rename("set/annotations/person_keypoints_train2017.json")
    for asked, kind, name in ((None, "boxes", "instances"), ("keypoints", "keypoints", "person_keypoints")):
        (found,) = find_candidates(Path("set").absolute(), Constraints(asked))
        assert (found.kind, found.settings) == (kind, {"train": f"annotations/{name}_train2017.json"})
    assert len(readers.coco("set", target_kind="keypoints").targets[0].points) == 2


@pytest.mark.parametrize(
    ("description", "points", "flags", "opposites"),
    [
        ("kpt_shape: [2, 3]\nflip_idx: [1, 0]", "0.5 0.25 1 0 0 0", [1, 0], [1, 0]),
        ("kpt_shape: [2, 3]\nflip_idx: [0, 1]", "0.5 0.25 1 0 0 0", [1, 0], None),
        ("kpt_shape: [2, 2]\nkpt_names: {0: [l_ear, r_ear], 1: [a, b]}", "0.5 0.25 0 0", [2, 0], None),
        ("kpt_shape: [2, 2]", "0.5 0.25 0 0", [2, 0], None),
        ("", "0.5 0.25 2 0.6 0.5 0", [2, 0], None),
        ("kpt_shape: [2, 3]\nkpt_names: {0: [l_ear, r_ear]}", "0.5 0.25 2 0 0 0", [2, 0], [1, 0]),
    ],
)
def test_yolos_keypoints(description, points, flags, opposites):
    samples.write_yolo(Path("set"), 2)
    Path("set/data.yaml").write_text(f"names: [cat]\n{description}")
    for file in Path("set/labels").iterdir():
        file.write_text(f"0 0.5 0.5 0.5 0.6 {points}")
    poses = readers.yolo("set", target_kind="keypoints").targets[0]
    assert (poses.points.tolist(), poses.flags.tolist()) == ([[[22, 9], [0, 0]]], [flags])
    assert poses.skeleton.opposites == opposites


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("kpt_shape: [3, 3]", "not followed by 3 keypoints"),
        ("kpt_shape: 17", "kpt_shape must be"),
        ("kpt_shape: [2, 3]\nflip_idx: [0, 0]", "flip_idx must list"),
    ],
)
def test_a_description_that_does_not_fit_its_keypoints_is_refused(description, message):
    samples.write_yolo(Path("set"), 1)
    Path("set/data.yaml").write_text(f"names: [cat]\n{description}")
    Path("set/labels/0.txt").write_text("0 0.5 0.5 0.5 0.6 0.5 0.25 1 0 0 0")
    with pytest.raises(UserError, match=message):
        readers.yolo("set", target_kind="keypoints")


def test_each_id_of_a_mask_is_an_instance():
    samples.write_instances(Path("set"), 6)
    data = readers.instance_masks("set", target_kind="instances")
    for row in range(6):
        ids = np.array(Image.open(f"set/masks/{row}.png"))
        assert (pixels_of(data.targets[row]) == (ids == np.arange(1, row + 2)[:, None, None])).all()


@pytest.mark.parametrize("names", [["background", "cat", "dog"], ["bird", "cat", "dog", "background"]])
def test_vocs_objects_get_their_classes_from_the_other_mask(names):
    samples.write_voc(Path("set"))
    Path("set/SegmentationObject").mkdir()
    ids = np.zeros((36, 44), np.uint8)
    ids[2:12, 2:12], ids[20:30, 5:40], ids[11] = 1, 2, 255
    for n in range(8):
        Image.fromarray(ids).save(f"set/SegmentationObject/{n}.png")
        Image.fromarray(np.where(ids % 255, 3 - ids, ids)).save(f"set/SegmentationClass/{n}.png")
    (found,) = find_candidates(Path("set").absolute(), Constraints("instances"))
    data = readers.voc(str(found.root), names, target_kind=found.kind)
    assert data.classes == [name for name in names if name != "background"]
    objects = data.targets[0]
    assert (found.dataset, [data.classes[label] for label in objects.labels]) == ("voc", ["dog", "cat"])
    assert (objects.boxes.tolist(), objects.areas.tolist()) == ([[2, 2, 12, 11], [5, 20, 40, 30]], [90, 350])
