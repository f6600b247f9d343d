import re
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


def test_a_confidence_after_a_box_is_passed_over():
    yolo_set("1 0.5 0.25 0.2 0.5 0.87\n")
    np.testing.assert_allclose(readers.yolo("set").targets[0].boxes, [[80, 0, 120, 50]])
