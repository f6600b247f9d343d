"""Predictions as labels."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from objects import instances_of, pixels_of
from reading import table
from running import cli, refusal, setup_of

import visionrig
from visionrig.data import readers
from visionrig.data.discovery.candidates import Constraints
from visionrig.data.discovery.search import find_candidates
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.poses import Poses, Skeleton
from visionrig.data_override import for_training
from visionrig.inference.labels import WRITERS, Labelled

pytestmark = pytest.mark.slow

CLASSES = ["no", "2", "=café: b"]
SKELETON = Skeleton(["a", "b", "c"], [0, 2, 1])


def random_objects(kind, size, count, rng):
    """Masks have holes and several pieces, and overlap."""
    masks = (rng.random((count, 5, 6)) < 0.6).repeat(size[0] // 5, 1).repeat(size[1] // 6, 2)
    masks[:, 0, 0] = True
    instances = instances_of(masks, rng.integers(3, size=count))
    if kind == "instances":
        return instances
    starts = rng.uniform(0, 0.4, (count, 2)) * size[::-1]
    boxes = replace(
        instances.bare(), boxes=np.float32(np.hstack([starts, starts + rng.uniform(3, 9, (count, 2))]))
    )
    points, flags = rng.random((count, 3, 2)) * size[::-1], rng.integers(3, size=(count, 3))
    flags[:1] = 2
    return boxes if kind == "boxes" else Poses.of(boxes, points, flags, SKELETON, np.ones(count))


@pytest.mark.parametrize("kind", ["boxes", "instances", "keypoints"])
@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=6)
@given(st.integers(0, 999))
def test_what_is_written_is_found_and_read_back(form, kind, seed):
    rng, top = np.random.default_rng(seed), Path(tempfile.mkdtemp(dir=".")).absolute()
    images = []
    for name, count in (("a/x.png", 3), ("b/y 1.jpg", 0), ("b/y 1.png", 1)):
        size = 5 * int(rng.integers(4, 30)), 6 * int(rng.integers(4, 30))
        path = samples.save_image(top / "photos" / name, *size)
        images.append(Labelled(str(path), size, random_objects(kind, size, count, rng)))
    (top / "elsewhere").mkdir()
    out = top / "elsewhere" / {"coco": "labels.json", "yolo": "labels"}[form]
    WRITERS[form](out, images, CLASSES)

    (found,) = find_candidates(out, Constraints("instances" if kind == "instances" else None))
    assert (found.dataset, found.kind) == (form, kind)
    data = getattr(readers, form)(str(found.root), **found.settings, target_kind=kind)
    assert data.classes == CLASSES
    by_size = {
        tuple(size): target for size, target in zip(data.images.sizes.tolist(), data.targets, strict=True)
    }
    for _, size, written in images:
        read = by_size[size]
        assert read.labels.tolist() == written.labels.tolist()
        np.testing.assert_allclose(read.boxes, written.boxes, atol=0.011)
        if kind == "instances":
            assert (pixels_of(read) == pixels_of(written)).all()
        if kind == "keypoints":
            assert (read.flags.tolist(), read.skeleton.names) == (written.flags.tolist(), SKELETON.names)
            assert read.skeleton.opposites == SKELETON.opposites
            np.testing.assert_allclose(read.points, written.points, atol=0.011)


@pytest.mark.parametrize(("form", "out"), [("coco", "labels.json"), ("yolo", "labels")])
@pytest.mark.parametrize("task", ["instances", "keypoints"])
def test_a_runs_labels_train_another_and_are_never_overwritten(task, form, out, reference, data_dir):
    command = ["predict", reference(task), data_dir / "arrows/val", "task.confidence=0", "--format", form]
    cli(*command, "--out", out)
    data = setup_of(*for_training([f"data={out}", f"task={task}", "split=none"], (), "")).feed.data
    rows = visionrig.load(reference(task), ["task.confidence=0"]).predict(data_dir / "arrows/val")
    assert sorted(len(own.boxes) for own in data.targets) == sorted(len(row["boxes"]) for row in rows)
    assert data.kind.name == task and len(rows[0]["boxes"])
    assert "is there already" in refusal(*command, "--out", out)
    assert form == "yolo" or "holds COCO's labels" in refusal(*command[:-2], "--out", out)
    assert "needs --out" in refusal(*command)


def test_labels_of_an_archive_read_back_and_a_lost_image_is_the_only_one_missed(reference, data_dir):
    shutil.copytree(data_dir / "arrows/val", "photos", ignore=shutil.ignore_patterns("*.json"))
    Path("labels").mkdir()
    for name, photos in (("zip", shutil.make_archive("packed", "zip", "photos")), ("folder", "photos")):
        cli("predict", reference("keypoints"), photos, "--format", "coco", "--out", f"labels/{name}.json")
    Path("photos/0.png").unlink()
    found = [readers.coco("labels", f"{name}.json", skip_unreadable=True) for name in ("zip", "folder")]
    assert [data.counts["train"] for data in found] == [5, 4]


def test_labels_join_the_checked_ones_by_their_class_names_and_their_guesses_are_not_trusted(
    data_dir, printed
):
    checked = readers.coco(str(data_dir / "arrows"))
    photo = samples.save_image(Path("rest/x.png"), 40, 56)
    guess = Boxes(np.float32([[2, 2, 20, 20]]), np.array([0]), scores=np.array([0.9]))
    guesses = Path("pre.json").absolute()
    WRITERS["coco"](guesses, [Labelled(str(photo), (40, 56), guess)], checked.classes[::-1])
    (found,) = find_candidates(data_dir / "arrows", Constraints(None))
    files = found.settings | {"train": [found.settings["train"], str(guesses)]}
    both = readers.coco(str(found.root), **files)
    assert (both.classes, both.counts) == (
        checked.classes,
        checked.counts | {"train": checked.counts["train"] + 1},
    )
    assert both.targets[both.rows("train")[-1]].labels.tolist() == [len(checked.classes) - 1]
    assert "guesses" not in printed()
    readers.coco(str(found.root), files["train"])
    assert "judged by that model's guesses" in printed()


def test_only_objects_are_labels(reference):
    photo = samples.save_image(Path("x.png"))
    command = ["predict", reference("classification"), photo, "--format", "coco", "--out", "labels.json"]
    assert "Only objects" in refusal(*command)
    assert not Path("labels.json").exists()


def test_jsonl_has_a_line_for_each_image_with_what_the_table_has(reference, capsys):
    photo = samples.save_image(Path("x.png"), 40, 56)
    command = ["predict", reference("instances"), photo, "task.confidence=0"]
    cli(*command, "--out", "found.csv")
    Path("bad.png").write_text("no image")
    capsys.readouterr()
    assert "1 of 2 files" in refusal(*command, "bad.png", "--format", "jsonl")
    good, bad = map(json.loads, capsys.readouterr().out.splitlines())
    assert (list(good), list(bad)) == (["path", "boxes"], ["path", "error"])
    assert len(good["boxes"]) > 1
    for line, box in zip(table("found.csv"), good["boxes"], strict=True):
        assert list(map(float, line["outline"].split())) == np.ravel(box["outline"]).tolist()
        assert (line["label"], int(line["area"])) == (box["label"], box["area"])
    assert "--out must end in .jsonl" in refusal(*command, "--format", "jsonl", "--out", "found.csv")
