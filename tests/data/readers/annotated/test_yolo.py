from pathlib import Path

import numpy as np
import pytest
import samples
from running import cli

from visionrig.data import readers
from visionrig.data.subset import subset
from visionrig.errors import UserError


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


def write_batches(labelled):
    for n in range(24):
        samples.save_image(Path(f"set/batch{n // 8}/images/{n}.png"), 8, 8, seed=n)
        (labels := Path(f"set/batch{n // 8}/labels")).mkdir(exist_ok=True)
        if name := labelled(n):
            (labels / name).write_text("0 .5 .5 .5 .5")
    Path("set/data.yaml").write_text("train: [batch0/images, batch1/images, batch2/images]\nnames: [box]")


@pytest.mark.parametrize(
    ("labelled", "cause", "count"),
    [
        (lambda n: n < 8 and f"{n}.txt", "No image in .*batch1.*batch2.* has a file of labels", 8),
        (lambda n: f"{n}.png.txt" if n == 3 else f"{n}.txt", "1 label files match no image.*3.png", 23),
        (lambda n: n % 4 == 0 and f"{n}.txt", "18 of the 24 images have no file", 6),
    ],
)
def test_images_that_may_only_lack_their_labels_are_not_learnt_as_empty(labelled, cause, count):
    write_batches(labelled)
    with pytest.raises(UserError, match=f"{cause}.*missing_labels=skip.*missing_labels=empty"):
        readers.yolo("set")
    counts = [readers.yolo("set", missing_labels=meaning).counts["train"] for meaning in ("skip", "empty")]
    assert counts == [count, 24]


def test_a_folder_of_backgrounds_needs_no_labels():
    write_batches(lambda n: f"{n}.txt")
    samples.save_image(Path("set/batch0/images/backgrounds/sky.png"))
    assert readers.yolo("set").counts["train"] == 25


def fractions(points, *flag):
    return " ".join(" ".join(map(str, (x / 200, y / 100, *flag))) for x, y in points)


POINTS = [(100, 65), (130, 65), (115, 85)]
BOX = fractions([(116, 75), (40, 30)])


@pytest.mark.parametrize(
    "line",
    [
        f"{BOX} {fractions(POINTS)}",
        f"{BOX} {fractions([*POINTS, (0, 0)])}",
        f"{BOX} {fractions(POINTS, 2)}",
        f"{BOX} {fractions([*POINTS, (105, 80)], 1)}",
        fractions([(96, 60), (136, 60), (136, 90), (96, 90)]),
        fractions([(116, 60), (136, 75), (126, 90), (106, 90), (96, 75)]),
    ],
)
def test_keypoints_are_told_from_polygons_without_a_kpt_shape(line):
    yolo_set(f"0 {line}")
    np.testing.assert_allclose(readers.yolo("set").targets[0].boxes, [[96, 60, 136, 90]], atol=1e-3)


def test_lines_that_could_be_either_are_refused_until_the_user_says():
    yolo_set(f"0 {BOX} {fractions(POINTS[:2])}\n0 {fractions([(96, 60), (136, 60), (136, 90), (96, 90)])}")
    with pytest.raises(UserError, match=r"dataset\.keypoints=false or true"):
        readers.yolo("set")
    assert readers.yolo("set", keypoints=True).targets[0].boxes[0].tolist() == [96, 60, 136, 90]


def test_a_name_that_comes_twice_is_two_classes():
    yolo_set("2 .5 .5 .1 .1")
    assert readers.yolo("set", names=["crane", "owl", "crane"]).classes == ["crane", "owl", "crane (2)"]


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


def test_a_key_that_only_mentions_training_lists_no_images():
    yolo_set("1 .5 .5 .1 .1")
    Path("set/data.yaml").write_text("names: [cat, dog]\ntrain_count: 2")
    assert readers.yolo("set").counts["train"] == 2


def test_a_confidence_after_a_box_is_passed_over():
    yolo_set("1 0.5 0.25 0.2 0.5 0.87\n")
    np.testing.assert_allclose(readers.yolo("set").targets[0].boxes, [[80, 0, 120, 50]])


def test_a_description_may_have_been_pasted_from_a_page():
    yolo_set("1 .5 .5 .1 .1")
    Path("set/data.yaml").write_text("```yaml\nnames:\n\t0:\xa0big\xa0cat\n\t1: dog\n```\n", "utf-8")
    assert readers.yolo("set").classes == ["big cat", "dog"]
