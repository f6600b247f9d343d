import json
import shutil

import pytest
import samples
from PIL import Image
from running import cli


def test_stats_counts_measures_and_finds_bad_files_and_leaks(tmp_path, capsys):
    samples.class_folders(tmp_path / "set/train", "ab", each=10)
    samples.class_folders(tmp_path / "set/val", "ab", each=2, seed=1)
    Image.open(tmp_path / "set/train/a/a3.png").save(tmp_path / "set/val/b/twin.bmp")
    samples.save_image(tmp_path / "set/train/a/large.png", 40, 20, seed=9)
    shutil.copy(__file__, tmp_path / "set/train/b/text.jpg")
    cli("stats", "dataset=folder", "dataset.root=set")
    out = " ".join(capsys.readouterr().out.split())
    assert "a 10 2 0 b 10 3 0 total 20 5 0" in out
    assert "16 × 16 (24), 40 × 20 (1)" in out
    assert "text.jpg: it is damaged" in out
    assert "copies and frames of other images: 1 val/b/twin.bmp = train/a/a3.png" in out
    assert "left out of training: 1 train/a/a3.png goes with the scored val/b/twin.bmp" in out


@pytest.mark.realdata
def test_cifar100_has_its_known_statistics(real_data, capsys):
    cli("stats", "dataset=cifar100", "split=none", "split.copies=keep", f"data_dir={real_data}")
    out = capsys.readouterr().out
    assert "mean: 0.5071 0.4865 0.4409" in out
    assert "std: 0.2673 0.2564 0.2762" in out


def test_boxes_are_counted(data_dir, capsys):
    cli("stats", "dataset=coco")
    files = (data_dir / f"coco/annotations/instances_{part}.json" for part in ("train", "val", "test"))
    counts = [len(json.loads(each.read_text())["annotations"]) if each.exists() else 0 for each in files]
    assert ["objects", *map(str, counts)] in map(str.split, capsys.readouterr().out.splitlines())
