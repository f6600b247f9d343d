"""The readers of masks, boxes, points and questions."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import samples
import scenes
import torch
from PIL import Image, ImageFilter, ImageOps
from pycocotools import mask as runs
from pycocotools.coco import COCO
from running import cli, refusal, setup_of
from torchvision.datasets import VOCDetection
from torchvision.ops import masks_to_boxes

from visionrig.data import readers
from visionrig.data.subset import subset
from visionrig.data.targets.boxes import Boxes
from visionrig.errors import UserError
from visionrig.metrics.detection import average_precisions


def edit(file, change):
    content = json.loads(Path(file).read_text())
    change(content)
    Path(file).write_text(json.dumps(content))


@pytest.fixture
def coco(data_dir):
    shutil.copytree(data_dir / "coco", "set")
    return Path("set/annotations/instances_train.json")


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images", "masks"),
        ("train/images", "train/labels"),
        ("wrapper/images/Training", "wrapper/annotations/Training"),
        ("train", "trainannot"),
    ],
)
def test_masks_are_found_in_each_layout(images, masks):
    samples.write_masks(Path("set", images), Path("set", masks))
    data = readers.masks("set")
    assert (data.counts["train"], data.classes) == (6, ["0", "1", "2"])
    np.testing.assert_array_equal(data.targets[4].mask, samples.blocks(36, 44, 3, [0, 4]))


@pytest.mark.parametrize("kind", ["palette", "0/255", "bits", "16 bits", "grey as RGB"])
def test_each_kind_of_png_gives_class_numbers(kind):
    samples.save_image(Path("set/images/a.jpg"), 36, 44)
    mask = samples.blocks(36, 44, 2)
    stored = {
        "0/255": mask * 255,
        "bits": mask > 0,
        "16 bits": mask.astype(np.uint16),
        "grey as RGB": np.dstack([mask] * 3),
    }
    picture = Image.fromarray(stored.get(kind, mask))
    if kind == "palette":
        picture.putpalette([200, 0, 0, 0, 90, 0])
    Path("set/masks").mkdir()
    picture.save("set/masks/a_mask.png")
    data = readers.masks("set")
    assert len(data.classes) == 2
    np.testing.assert_array_equal(data.targets[0].mask, mask)


def test_masks_that_only_nearly_hold_class_numbers_are_refused():
    samples.write_masks(Path("set/images"), Path("set/masks"), count=3)
    mask = samples.blocks(36, 44, 3)
    for name, values in zip("012", ([0, 255, 255], [0, 0, 255], [0, 128, 255]), strict=True):
        Image.fromarray(np.uint8(values)[mask]).save(f"set/masks/{name}.png")
    with pytest.raises(UserError, match=r"2.png: it has the label 128"):
        readers.masks("set")
    only_objects = readers.masks("set", ignore_index=0, skip_unreadable=True)
    np.testing.assert_array_equal(only_objects.targets[0].mask, np.array([255, 1, 1])[mask])
    for name in "012":
        Image.fromarray(np.uint8([0, 29, 76])[mask]).save(f"set/masks/{name}.png")
    with pytest.raises(UserError, match="values are 0, 29, 76, which do not look like class numbers"):
        readers.masks("set")


def test_the_ignore_index_and_dropped_classes_are_ignored_and_a_changed_mask_is_noticed():
    samples.write_masks(Path("set/images"), Path("set/masks"), classes=4)
    data, stored = readers.masks("set", names=list("abc"), ignore_index=3), samples.blocks(36, 44, 4, [0, 0])
    np.testing.assert_array_equal(
        subset(data, ["c", "a"]).targets[0].mask, np.array([1, 255, 0, 255])[stored]
    )
    Image.fromarray(stored[::-1]).save("set/masks/0.png")
    assert readers.masks("set", names=list("abc"), ignore_index=3).fingerprint != data.fingerprint


def test_bad_masks_are_all_reported_by_name_before_training_or_skipped():
    samples.write_masks(Path("set/images"), Path("set/masks"), count=9)
    Path("set/masks/0.png").unlink()
    Image.new("L", (44, 35)).save("set/masks/1.png")
    Image.new("L", (44, 36), 3).save("set/masks/2.png")
    Image.new("RGB", (44, 36), "red").save("set/masks/3.png")
    Path("set/masks/4.png").write_bytes(Path("set/masks/4.png").read_bytes()[:60])
    config = ["dataset=masks", "dataset.root=set", "dataset.names=[a,b,c]"]
    message = refusal("train", *config, "name=run")
    for line in (
        "images/0.jpg: it has no mask",
        "masks/1.png: it is 35 × 44, and its image 36 × 44",
        "masks/2.png: it has the label 3, beyond the 3 classes",
        "masks/3.png: it holds colours",
        "masks/4.png: it cannot be read",
    ):
        assert line in message
    assert not Path("outputs/run/result.json").exists()
    data = setup_of(*config, "dataset.skip_unreadable=true", "split=none", "model.pretrained=false").feed.data
    assert (data.rows("train").tolist(), len(data.skipped)) == ([5, 6, 7, 8], 5)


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

    edit(coco, with_run_lengths)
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
    edit(coco, lambda content: content["annotations"][3].update(change))
    with pytest.raises(UserError, match=f"instances_train.json.*{message}"):
        getattr(readers, reader)("set")


def test_bad_coco_files_are_reported(coco):
    edit(coco, lambda content: content["images"][2].update(width=7))
    with pytest.raises(UserError, match=r"2.png: it is listed as \d+ × 7"):
        readers.coco("set")
    edit(coco, lambda content: content.pop("categories"))
    with pytest.raises(UserError, match="not in COCO's format: it lacks 'categories'"):
        readers.coco("set")
    coco.write_text(coco.read_text()[:-9])
    with pytest.raises(UserError, match=r"instances_train.json is not valid JSON"):
        readers.coco("set")


def yolo_set(text):
    for name in "ab":
        samples.save_image(Path(f"set/images/train/{name}.jpg"), 100, 200)
    Path("set/labels/train").mkdir(parents=True)
    Path("set/labels/train/a.txt").write_bytes(text.encode())
    Path("set/data.yaml").write_text("names:\n  0: cat\n  1: no\n")


def test_yolo_boxes_come_in_pixels_and_an_image_may_have_none(capsys):
    yolo_set("\ufeff1 0.5 0.25 0.2 0.5\r\n\r\n0\t.1 .1 .2 .2\r\n")
    data = readers.yolo("set")
    np.testing.assert_allclose(data.targets[0].boxes, [[80, 0, 120, 50], [0, 0, 40, 20]])
    assert (data.classes, data.targets[0].labels.tolist(), len(data.targets[1].boxes)) == (
        ["cat", "no"],
        [1, 0],
        0,
    )
    kept = subset(data, ["no"]).targets[0]
    assert (kept.labels.tolist(), kept.boxes.tolist()) == ([0], [[80, 0, 120, 50]])
    cli("stats", "dataset=yolo", "dataset.root=set", "split=none")
    assert ["cat", "1", "0", "0"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 .5 .5 .1 .1", "it has the label 2, beyond the 2 classes"),
        ("0 .5 .5 .1 .1\n0 .5 .5 .1", "line 2 is not"),
        ("cat .5 .5 .1 .1", "line 1 is not"),
        ("0 nan .5 .1 .1", "the box .* has no valid size"),
        ("0 100 50 20 20", "the box .* lies outside its image of 200 × 100"),
    ],
)
def test_a_bad_yolo_file_is_reported_by_name(text, message):
    yolo_set(text)
    with pytest.raises(UserError, match=f"a.txt: {message}"):
        readers.yolo("set")


@pytest.mark.parametrize(
    "text",
    ["3.5,4\n20,30\n", "\ufeffX;Y\r\n3,5;4\r\n\r\n20;30", 'id,"y","x"\n1,4,3.5\n2,30,20\n', "3.5 4\n20  30"],
)
def test_points_are_read_from_any_plain_table(text):
    samples.save_image(Path("set/images/a.jpg"))
    Path("set/points").mkdir()
    Path("set/points/a.csv").write_bytes(text.encode())
    assert readers.points("set").targets[0].points.tolist() == [[3.5, 4], [20, 30]]


def test_shanghaitechs_points_are_read_and_bad_ones_reported():
    scenes.write_crowds(Path("set"), "train", 5, seed=0)
    folder = Path("set/train_data/ground-truth")
    stated = scenes.scipy.io.loadmat(folder / "GT_IMG_2.mat")["image_info"][0][0][0][0]
    np.testing.assert_allclose(readers.points("set").targets[1].points, stated[0], rtol=1e-6)
    (folder / "GT_IMG_1.mat").unlink()
    (folder / "GT_IMG_2.mat").write_text("no matrix")
    (folder / "IMG_3.csv").write_text("1,2\n3,4,5")
    (folder / "IMG_4.csv").write_text("900,2")
    with pytest.raises(
        UserError, match=r"(?s)IMG_1.jpg: it has no p.*IMG_2.mat: .*IMG_3.csv: line 2.*IMG_4.csv: .*outside"
    ):
        readers.points("set")


def test_clevrs_questions_keep_their_images_and_scenes_through_a_split(data_dir):
    data = setup_of("dataset=clevr").feed.data
    names = [{data.name(row) for row in data.rows(part)} for part in ("train", "val", "test")]
    assert (list(map(len, names)), len(set.union(*names))) == ([18, 2, 5], 25)
    asked = json.loads((data_dir / "CLEVR_v1.0/questions/CLEVR_train_questions.json").read_text())[
        "questions"
    ][37]
    assert data.caption(37) == f"{asked['question']} {asked['answer']}"
    assert data.name(37) == f"images/train/{asked['image_filename']}"
    kinds = ["exist", "count", "query_attribute", "compare_integer", "compare_attribute"]
    assert data.extras["kind"][:5].tolist() == kinds
    things = json.loads((data_dir / "CLEVR_v1.0/scenes/CLEVR_train_scenes.json").read_text())["scenes"][7][
        "objects"
    ]
    (scene,) = data.extras["scene"][np.array([37])]
    assert scene[:, 3:].sum(1).tolist() == [4] * len(things) + [0] * (5 - len(things))
    np.testing.assert_allclose(scene[0, :3] * 3, things[0]["3d_coords"], rtol=1e-6)


def test_a_malformed_question_is_reported(data_dir):
    shutil.copytree(data_dir / "CLEVR_v1.0", "set")
    edit("set/questions/CLEVR_val_questions.json", lambda content: content["questions"][3].pop("answer"))
    with pytest.raises(UserError, match=r"CLEVR_val_questions.json: question 3 needs"):
        readers.clevr("set")


def one_mask(values, name="a.png", palette=None, **options):
    samples.save_image(Path("set/images", Path(name).stem + ".jpg"), *values.shape[:2])
    Path("set/masks").mkdir(exist_ok=True)
    picture = Image.fromarray(values)
    if palette:
        picture.putpalette(palette)
    picture.save(Path("set/masks", name), **options)


DISC = np.hypot(*np.mgrid[-40:40, -50:50]) < 25
COLOURS = np.uint8([[0, 0, 0], [0, 200, 0], [255, 0, 0]])


@pytest.mark.parametrize("form", ["soft", "JPEG", "RGB JPEG", "alpha"])
def test_a_black_and_white_mask_with_soft_edges_has_two_classes(form):
    white = Image.fromarray(np.uint8(DISC * 255))
    stored = {
        "soft": white.filter(ImageFilter.GaussianBlur(2)),
        "RGB JPEG": white.convert("RGB"),
        "alpha": Image.merge("RGBA", [Image.new("L", white.size)] * 3 + [white]),
    }
    one_mask(np.asarray(stored.get(form, white)), "a.jpg" if "JPEG" in form else "a.png")
    data = readers.masks("set")
    assert data.classes == ["background", "object"]
    assert (data.targets[0].mask != DISC).mean() < 0.003


def test_class_numbers_are_not_taken_for_soft_edges_and_cannot_come_as_jpeg():
    values = np.uint8([0, 100, 255])[samples.blocks(36, 44, 3)]
    one_mask(values)
    np.testing.assert_array_equal(readers.masks("set", names=range(101)).targets[0].mask, values)
    Path("set/masks/a.png").unlink()
    one_mask(samples.blocks(36, 44, 3), "a.jpg")
    with pytest.raises(UserError, match="JPEG, which blurs class numbers"):
        readers.masks("set")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("class_dict.csv", "name, r, g, b\nwet road, 255, 0, 0\nvoid, 0, 0, 0\ntree, 0, 200, 0"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nwet road:255,0,0::\nvoid:0,0,0::\ntree:0,200,0::"),
        ("label_colors.txt", "255 0 0\twet road\n0 0 0\tvoid\n0 200 0\ttree"),
        ("colours.csv", "id;name;colour\n1;wet road;#FF0000\n2;void;#000000\n3;tree;#00c800"),
    ],
)
def test_each_colour_is_a_class_that_a_table_names(file, text):
    one_mask(COLOURS[mask := samples.blocks(36, 44, 3)])
    data = readers.masks("set")
    assert data.classes == ["#000000", "#00c800", "#ff0000"]
    np.testing.assert_array_equal(data.targets[0].mask, mask)
    Path("set", file).write_text(text)
    data = readers.masks("set")
    assert data.classes == ["wet road", "void", "tree"]
    np.testing.assert_array_equal(data.targets[0].mask, np.array([1, 2, 0])[mask])


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_blurred_colours_join_the_nearest_class(name):
    mask = np.where(DISC, 2, np.arange(100) > 80)
    one_mask(np.asarray(Image.fromarray(COLOURS[mask]).filter(ImageFilter.GaussianBlur(1))), name, quality=90)
    data = readers.masks("set")
    assert len(data.classes) == 3
    assert (data.targets[0].mask != mask).mean() < 0.01


def test_a_colour_that_the_table_lacks_is_reported(printed):
    one_mask(COLOURS[samples.blocks(36, 44, 3)])
    data = readers.masks("set", colors={"tree": [0, 200, 0], "void": [0, 0, 0]})
    assert data.classes == ["tree", "void", "#ff0000"]
    assert "1 colours that their table lacks" in printed()


def test_palettes_that_number_a_colour_differently_are_matched_by_colour():
    mask = samples.blocks(36, 44, 3)
    one_mask(mask, "a.png", COLOURS.ravel().tolist())
    one_mask(np.uint8([0, 2, 1])[mask], "b.png", COLOURS[[0, 2, 1]].ravel().tolist())
    data = readers.masks("set")
    np.testing.assert_array_equal([data.targets[0].mask, data.targets[1].mask], [mask, mask])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("train/a.jpg", "train/a_mask.png"),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("train/a.png", "train_labels/a_color_mask.png"),
        ("Tile {}/images/a.jpg", "Tile {}/masks/A.PNG"),
        ("patient_{}/a.tif", "patient_{}/a_mask.tif"),
    ],
)
def test_masks_are_found_as_tools_place_them(image, mask):
    for n in (1, 2):
        samples.save_image(Path("set", image.format(n)), 36, 44, seed=n)
        Path("set", mask.format(n)).parent.mkdir(exist_ok=True)
        Image.fromarray(samples.blocks(36, 44, 3)).save(Path("set", mask.format(n)))
    data = readers.masks("set")
    assert list(data.names) == sorted({image.format(n) for n in (1, 2)})
    np.testing.assert_array_equal(data.targets[0].mask, samples.blocks(36, 44, 3))


def test_instance_masks_give_boxes_points_or_a_foreground():
    samples.write_instances(Path("set"))
    ids = torch.from_numpy(np.asarray(Image.open("set/masks/3.png")).astype(int))
    expected = masks_to_boxes(ids == torch.arange(1, 5)[:, None, None]) + torch.tensor([0, 0, 1, 1])
    assert readers.instance_masks("set").targets[3].boxes.tolist() == expected.tolist()
    assert readers.instance_masks("set", target_kind="points").targets[3].points[0].tolist() == [2, 10.5]
    np.testing.assert_array_equal(readers.instance_masks("set", target_kind="masks").targets[3].mask, ids > 0)


def test_the_void_outline_of_a_voc_object_is_no_object():
    samples.save_image(Path("set/JPEGImages/a.jpg"), 20, 30)
    mask = np.zeros((20, 30), np.uint8)
    mask[4:12, 4:12], mask[5:11, 5:11] = 255, 1
    Path("set/SegmentationObject").mkdir()
    Image.fromarray(mask).save("set/SegmentationObject/a.png")
    assert readers.instance_masks("set").targets[0].boxes.tolist() == [[5, 5, 11, 11]]
    np.testing.assert_array_equal(readers.instance_masks("set", target_kind="masks").targets[0].mask, mask)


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


def test_yolo_labels_that_match_no_image_are_counted(printed):
    yolo_set("0 .5 .5 .1 .1")
    Path("set/labels/train/b.jpg.txt").write_text("0 .5 .5 .1 .1")
    readers.yolo("set")
    assert re.search("1 label files match no image: .*b.jpg.txt. 1 images have no label file", printed())


@pytest.mark.parametrize(
    "files",
    [
        {"data.yml": "names: {1: person, 3: car}", "args.yaml": "epochs: 3", "broken.yaml": "a: ["},
        {"notes.json": '{"categories": [{"id": 3, "name": "car"}, {"id": 1, "name": "person"}]}'},
        {"labels/train/classes.txt": "x\nperson\ny\ncar"},
    ],
)
def test_yolo_names_and_polygons(files, printed):
    yolo_set("3 .1 .2 .5 .2 .3 .8\n1 .5 .5 .2 .2")
    Path("set/data.yaml").unlink()
    for name, text in files.items():
        Path("set", name).write_text(text)
    data = readers.yolo("set")
    assert [data.classes[each] for each in data.targets[0].labels] == ["car", "person"]
    assert "labels/train/classes.txt" in files or data.classes == ["person", "car"]
    np.testing.assert_allclose(data.targets[0].boxes, [[20, 20, 100, 80], [80, 40, 120, 60]], rtol=1e-6)
    assert "warning" not in printed()


def test_yolo_polygons_make_masks():
    yolo_set("1 .1 .2 .5 .2 .5 .8 .1 .8")
    data = readers.yolo("set", target_kind="masks")
    assert (data.classes, data.targets[0].mask[50, [10, 60, 110]].tolist()) == (
        ["background", "cat", "no"],
        [0, 2, 0],
    )


@pytest.mark.parametrize(
    "text",
    [
        "train: ../one/images\nval: ../two/images\ntest: ../gone/images",
        "path: ../datasets/set\ntrain: one/images\nval: [two/images]\ntest:",
        "path: C:/Users/me/set\ntrain: one/images\nvalidation: /content/set/two/images",
        "path: .\ntrain: one.txt\nval: two.txt",
    ],
)
def test_data_yaml_says_where_the_parts_are(text):
    for folder, listed in (("one", "./one/images/a.jpg"), ("two", "data/two/images/a.jpg")):
        samples.save_image(Path("set", folder, "images/a.jpg"))
        Path("set", folder, "labels").mkdir()
        Path("set", folder, "labels/a.txt").write_text(f"{int(folder == 'two')} .5 .5 .2 .2")
        Path("set", f"{folder}.txt").write_text(listed)
    Path("set/pets.yaml").write_text(f"{text}\nnames: [cat, dog]")
    for root in ("set", "set/pets.yaml"):
        data = readers.yolo(root)
        assert [
            data.targets[row].labels.tolist() for part in ("train", "val") for row in data.rows(part)
        ] == [[0], [1]]


def test_voc_reads_as_torchvision_does(real_or_made_voc):
    data = readers.voc(str(real_or_made_voc))
    for part in ("train", "val", "test"):
        oracle = VOCDetection("oracle", "2007", part)
        assert [data.name(row) for row in data.rows(part)] == [
            f"JPEGImages/{Path(each).name}" for each in oracle.images
        ]
        for row, file in zip(data.rows(part), oracle.annotations, strict=True):
            objects = oracle.parse_voc_xml(ElementTree.parse(file).getroot())["annotation"]["object"]
            corners = [
                [int(each["bndbox"][side]) for side in ("xmin", "ymin", "xmax", "ymax")] for each in objects
            ]
            sized = [
                (each["name"], [box[0] - 1, box[1] - 1, *box[2:]], each["difficult"] == "1")
                for each, box in zip(objects, corners, strict=True)
                if box[2] > box[0]
            ]
            found = data.targets[row]
            names = [data.classes[each] for each in found.labels]
            assert list(zip(names, found.boxes.tolist(), found.difficult.tolist(), strict=True)) == sized


@pytest.fixture(params=["made", pytest.param("bccd", marks=pytest.mark.realdata)])
def real_or_made_voc(request):
    root = Path("oracle/VOCdevkit/VOC2007")
    if request.param == "made":
        samples.write_voc(root)
    else:
        shutil.copytree(request.getfixturevalue("real_data") / "bccd", root)
    return root


def test_vocs_masks_have_their_own_lists_and_trainval_leaves_out_val():
    samples.write_voc(Path("set"))
    data = readers.voc("set", target_kind="masks")
    assert data.counts == {"train": 4, "val": 2, "test": 1}
    np.testing.assert_array_equal(data.targets[0].mask, samples.blocks(36, 44, 3, [0, 1]))
    Path("set/ImageSets/Main/train.txt").unlink()
    assert readers.voc("set").counts == {"train": 5, "val": 2, "test": 1}


def test_bad_voc_files_are_reported_by_name(printed):
    samples.write_voc(Path("set"))
    Path("set/Annotations/0.xml").write_text("<annotation><object>")
    Path("set/Annotations/1.xml").write_text(samples.voc_xml([("dog", 1, 2, "wide", 30, 0)]))
    Path("set/Annotations/2.xml").write_text(samples.voc_xml([], size=(72, 88)))
    Path("set/Annotations/3.xml").unlink()
    with pytest.raises(
        UserError, match=r"(?s)0.xml: it is not well-formed.*1.xml: it must.*2.xml: it is listed as"
    ):
        readers.voc("set")
    assert "Not using 1 images that have no annotation file" in printed()


def test_a_difficult_object_is_not_learnt_and_counts_neither_way():
    truth = Boxes(
        np.float32([[0, 0, 10, 10], [20, 20, 60, 60]]), np.zeros(2, int), difficult=np.array([False, True])
    )
    assert len(truth.to_tv_tensors((64, 64))["boxes"]) == 1

    def ap50(*surer):
        boxes = np.float32([*surer, [0, 0, 10, 10]])
        guess = Boxes(boxes, np.zeros(len(boxes), int), np.linspace(0.9, 0.5, len(boxes)))
        return average_precisions([truth], [guess], 1)[0, 0]

    assert [ap50(), ap50([20, 20, 60, 60], [21, 21, 60, 60])] == pytest.approx([1, 1])
    assert ap50([25, 25, 30, 30]) == pytest.approx(0.5)  # A crowd would swallow this one.
