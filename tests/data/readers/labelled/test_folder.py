import os
import shutil

import numpy as np
import pytest
import samples
from running import setup_of

from visionrig import UserError
from visionrig.data.readers import folder


def clean(root, train="train", val="val"):
    samples.class_folders(root / train, "abc")
    samples.class_folders(root / val, "bc", each=2, seed=1)
    return root


def labelled(data, part):
    return [data.classes[label] for label in data.labels[data.rows(part)]]


def test_a_class_has_one_number_in_all_parts(tmp_path):
    data = folder(str(clean(tmp_path)))
    assert data.labels[data.rows("val")].tolist() == [1, 1, 2, 2]
    assert labelled(data, "val") == list("bbcc")


def test_a_class_that_only_val_has_is_refused_by_name_unless_left_out(tmp_path):
    samples.class_folders(clean(tmp_path) / "val", ["zebra"])
    with pytest.raises(UserError, match=r"val part has classes.*zebra"):
        folder(str(tmp_path))
    assert setup_of("dataset=folder", "dataset.root=.", "dataset.classes=[c,b]").feed.data.classes == [
        "c",
        "b",
    ]


@pytest.mark.posix
def test_clutter_at_any_depth_is_neither_class_nor_sample(tmp_path):
    expected = folder(str(clean(tmp_path / "clean"))).fingerprint
    root = clean(tmp_path / "messy")
    for place in (root, root / "train", root / "train/a"):
        for name in (".ipynb_checkpoints/x.png", "__MACOSX/a/x.png", "._x.png"):
            samples.save_image(place / name)
        for name in (".DS_Store", "Thumbs.db", "notes.txt"):
            (place / name).write_text("x")
    (root / "train/a/loop").symlink_to(root / "train")
    assert folder(str(root)).fingerprint == expected


@pytest.mark.posix
def test_other_spellings_of_the_layout_read_the_same(tmp_path, monkeypatch):
    expected = folder(str(clean(tmp_path / "clean"))).fingerprint
    monkeypatch.setenv("HOME", str(tmp_path))
    clean(tmp_path / "mes données/unzipped", "Train", "valid")
    samples.save_image(tmp_path / "mes données/__MACOSX/x.png")
    linked = clean(tmp_path / "linked", val="validation")
    (linked / "train/b").rename(tmp_path / "outside")
    (linked / "train/b").symlink_to(tmp_path / "outside")
    (linked / "train/a/a0.png").rename(linked / "train/a/a0.PNG")
    (tmp_path / "link").symlink_to(linked)
    assert {folder(root).fingerprint for root in ("~/mes données/", "link")} == {expected}


def test_classes_come_in_natural_order_unless_listed(tmp_path):
    samples.class_folders(tmp_path, ["10", "2", "0", "1"])
    assert folder(str(tmp_path)).classes == ["0", "1", "2", "10"]
    data = setup_of("dataset=folder", "dataset.root=.", "dataset.classes=[10,0]", "split=none").feed.data
    assert data.classes == ["10", "0"]
    assert [data.name(row).partition("/")[0] for row in data.rows("train")] == labelled(data, "train")


def test_train_may_be_the_name_of_a_class(tmp_path):
    assert folder(str(samples.class_folders(tmp_path, ["bus", "train"]))).classes == ["bus", "train"]


@pytest.mark.posix
def test_bad_files_are_listed_by_name_or_skipped_and_recorded(tmp_path):
    samples.class_folders(tmp_path, photos=True)
    (tmp_path / "a/empty.png").touch()
    os.truncate(tmp_path / "b/b1.jpg", 1500)
    (tmp_path / "c/gone.jpg").symlink_to("nowhere")
    with pytest.raises(
        UserError, match=r"(?s)3 of the image files.*empty\.png: the file is empty.*b1\.jpg.*gone\.jpg"
    ):
        folder(str(tmp_path))
    data = folder(str(tmp_path), skip_unreadable=True)
    assert len(data.skipped) == 3
    assert "".join(labelled(data, "train")) == "aaaabbbcccc"
    assert [data.images.open(row).size[::-1] for row in range(11)] == list(map(tuple, data.images.sizes))


def test_the_cache_notices_changes_and_stays_out_of_the_folder(tmp_path):
    samples.class_folders(tmp_path)
    files, seen = set(tmp_path.rglob("*")), [folder(str(tmp_path))]
    assert set(tmp_path.rglob("*")) == files
    for change in (
        lambda: samples.save_image(tmp_path / "a/a0.png", 16, 16, seed=99),
        lambda: samples.save_image(tmp_path / "c/new.png", 16, 16),
        (tmp_path / "b/b1.png").unlink,
    ):
        change()
        seen.append(folder(str(tmp_path)))
    assert len({data.fingerprint for data in seen}) == 4
    assert np.array_equal(seen[-1].images.array[0], samples.pixels(1, 16, 16, seed=99)[0])


def test_a_copy_elsewhere_has_the_same_fingerprint(tmp_path):
    shutil.copytree(clean(tmp_path / "one"), tmp_path / "two", copy_function=shutil.copy)
    assert folder("one").fingerprint == folder("two").fingerprint


def test_photos_stay_on_disk_unless_cached_at_a_short_side(tmp_path):
    samples.class_folders(tmp_path, photos=True)
    assert not folder(str(tmp_path)).in_memory
    images = setup_of("dataset=folder", "dataset.root=.", "loader.cache=50").feed.data.images
    for row in range(12):
        expected = folder(str(tmp_path)).images.open(row).resize(images.open(row).size)
        assert min(expected.size) == 50
        assert images.open(row).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["x.png"], "no class folders"),
        (["train/a/x.png", "val/a/x.png", "valid/a/x.png"], "both val and valid"),
        (["train/a/x.png", "val/x.png"], "val has no class folders"),
    ],
)
def test_a_layout_that_cannot_be_meant_is_refused(files, message, tmp_path):
    for name in files:
        samples.save_image(tmp_path / name)
    with pytest.raises(UserError, match=message):
        folder(str(tmp_path))


@pytest.mark.realdata
def test_notmnists_two_empty_files_are_reported(real_data, capsys):
    setup_of("dataset=notmnist", f"data_dir={real_data}")
    assert capsys.readouterr().out.count("the file is empty") == 2
