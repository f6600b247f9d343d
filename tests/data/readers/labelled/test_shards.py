"""Parquet and tar shards, as the datasets and webdataset libraries write them."""

import gzip
import json
import lzma
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import samples
from pyarrow import parquet
from running import cli, refusal, setup_of

from visionrig import UserError
from visionrig.data import readers
from visionrig.data.loading.workers import read_work, write_work
from visionrig.data.readers.labelled import huggingface, webdataset
from visionrig.data.stores import checking

WRITERS = {"webdataset": samples.write_webdataset, "huggingface": samples.write_hub_set}


def compress(root, **options):
    """As older versions of the datasets library did."""
    for file in root.rglob("*.parquet"):
        parquet.write_table(parquet.read_table(file), file, row_group_size=3, **options)


@pytest.mark.parametrize("size", [16, 140])
@pytest.mark.parametrize("name", [*WRITERS, "compressed", "uncompressed"])
def test_shards_are_indexed_once_and_read_in_place(name, size, monkeypatch):
    reader = getattr(readers, name, readers.huggingface)
    write = WRITERS.get(name, samples.write_hub_set)
    images = np.concatenate([write(Path("set"), size=size), write(Path("set"), 1, 3, "validation", size)])
    if name not in WRITERS:
        compress(Path("set"), compression="snappy" if name == "compressed" else "none")
    first = reader("set")
    for module, work in ((webdataset, "_index_tar"), (huggingface, "_index_parquet")):
        monkeypatch.setattr(module, work, lambda *_: pytest.fail("indexed again"))
    monkeypatch.setattr(checking, "_check", lambda *_: pytest.fail("checked again"))
    data = reader("set")
    assert (data.counts, data.fingerprint) == ({"train": 20, "val": 3, "test": 0}, first.fingerprint)
    assert data.classes == (["0", "1", "2"] if name == "webdataset" else ["zebra", "ant", "moth"])
    assert data.labels.tolist() == [*samples.labels(20, 3), 0, 1, 2]
    order = np.random.default_rng(0).permutation(23)
    np.testing.assert_array_equal([data.images.open(row) for row in order], images[order])
    if size > 128 and name != "huggingface":
        assert (data.images.files.places[:, 1] >= 0).all() == (name != "compressed")


@pytest.mark.parametrize("name", WRITERS)
def test_shards_give_the_same_images_from_any_start_and_in_workers_and_ranks(name, tmp_path):
    """That is all that a run needs of a store in order to resume, and to be shared."""
    WRITERS[name](Path("set"), size=140)
    if name == "huggingface":
        compress(Path("set"))
    settings = "dataset.root=set image_size=16 loader.batch_size=6 loader.workers=0"
    loader = setup_of(f"dataset={name}", *settings.split()).feed.training()

    def images(loader, start=0):
        batches = loader.batches(start, len(loader))
        return {
            row: batch.images[place].tolist() for batch in batches for place, row in enumerate(batch.rows)
        }

    expected = images(loader)
    assert list(images(loader, start=1).items()) == list(expected.items())[6:]
    assert images(replace(loader, workers=2)) == expected
    assert images(replace(loader, world=2)) | images(replace(loader, world=2, rank=1)) == expected
    write_work(loader, tmp_path / "work")
    assert images(read_work(tmp_path / "work")) == expected


def test_a_key_of_a_samples_json_can_be_the_target_or_the_group():
    samples.write_webdataset(Path("set"))
    data = readers.webdataset("set", label_column="age", group_column="site", target_kind="numbers")
    assert (data.targets[:3, 0].tolist(), data.groups[:7].tolist()) == ([0, 0.5, 1], [0, 1, 2, 3, 4, 0, 1])
    Path("set/classnames.txt").write_text("a\nb\nc\n")
    assert readers.webdataset("set").classes == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "kept"), [("webdataset", 2048 + 1024), ("webdataset", 5000), ("huggingface", 5000)]
)
def test_a_shard_that_is_cut_off_is_named(name, kept):
    WRITERS[name](Path("set"))
    last = max(each for each in Path("set").rglob("train-*"))
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(UserError, match=last.name):
        getattr(readers, name)("set")


def test_a_hub_sets_withheld_test_labels_and_its_data_card():
    samples.write_hub_set(Path("set"))
    samples.write_hub_set(Path("set"), 1, 4, "test", labelled=False)
    for file in Path("set").rglob("*.parquet"):
        parquet.write_table(parquet.read_table(file).replace_schema_metadata(), file)
    card = {
        "dataset_info": {
            "features": [
                {"name": "label", "dtype": {"class_label": {"names": {"0": "z", "1": "no", "2": "a"}}}}
            ]
        }
    }
    Path("set/README.md").write_text(f"---\n{json.dumps(card)}\n---\n# Card")
    data = readers.huggingface("set")
    assert (data.classes, data.counts["test"], len(data.rows("unlabelled"))) == (["z", "no", "a"], 0, 4)


def test_a_hub_sets_label_sets_and_objects_have_their_names():
    import datasets

    label, images = datasets.ClassLabel(names=["dog", "cat"]), samples.pixels(2)
    objects = {
        "bbox": datasets.List(datasets.List(datasets.Value("float32"))),
        "category": datasets.List(label),
    }
    columns = {
        "labels": (datasets.List(label), [[1], [0, 1]]),
        "objects": (
            objects,
            [{"bbox": [[1, 2, 5, 6]], "category": [1]}, {"bbox": [[0, 0, 9, 9]], "category": [0]}],
        ),
    }
    for name, (feature, cells) in columns.items():
        content = {"image": [{"bytes": samples.encoded(each), "path": None} for each in images], name: cells}
        features = datasets.Features({"image": datasets.Image(), name: feature})
        datasets.Dataset.from_dict(content, features).to_parquet(f"{name}/train.parquet")
    tagged, boxed = readers.huggingface("labels", target_kind="label sets"), readers.huggingface("objects")
    assert (tagged.classes, tagged.targets.tolist()) == (["dog", "cat"], [[0, 1], [1, 1]])
    assert (boxed.classes[boxed.targets[0].labels[0]], boxed.targets[0].boxes.tolist()) == (
        "cat",
        [[1, 2, 6, 8]],
    )


@pytest.mark.parametrize("top", ["set", "set/data"])
def test_a_hub_set_with_metadata_files(top):
    for part in ("train", "test"):
        samples.class_folders(Path(top, part), ["images"], each=2, seed=len(part))
        Path(top, part, "metadata.csv").write_text(
            "file_name,label\nimages/images0.png,cat\nimages/images1.png,dog"
        )
    data = readers.huggingface("set")
    assert (data.classes, data.counts["test"], data.name(2)) == (["cat", "dog"], 2, "test/images/images0.png")


def test_each_image_column_gives_its_own_pixels():
    import pyarrow

    images = {name: samples.pixels(4, 16, 16, seed=seed) for seed, name in enumerate("ab")}
    columns = {name: list(map(samples.encoded, each)) for name, each in images.items()}
    parquet.write_table(pyarrow.table(columns | {"label": list("xyxy")}), "train.parquet")
    for name, expected in images.items():
        assert np.array_equal(readers.huggingface("train.parquet", name).images.array, expected)


@pytest.mark.parametrize("other", ["gaussian_noise", "holdout", "train_extra", "test_blurred"])
def test_only_the_training_split_is_trained_on_and_another_can_be_named_for_scoring(other, printed):
    for part, each in (("train", 9), ("test", 3), (other, 6)):
        samples.write_hub_set(Path("set"), 1, each, part)
    assert readers.huggingface("set").counts == {"train": 9, "val": 0, "test": 3}
    assert f"not using the splits {other}" in printed()
    assert readers.huggingface("set", test=other).counts == {"train": 9, "val": 0, "test": 6}
    with pytest.raises(UserError, match="has no split 'tset'"):
        readers.huggingface("set", val="tset")


def test_a_lone_shard_has_no_split_to_name():
    samples.write_hub_set(Path("set"), 1, 6)
    (shard,) = Path("set").rglob("*.parquet")
    assert "is one shard" in refusal("stats", f"data={shard}", "dataset.val=validation")


def test_a_set_without_a_training_split_is_refused_until_one_is_named():
    for part in ("motion_blur", "test"):
        samples.write_hub_set(Path("set"), 1, 6, part)
    assert "no split for training, among motion_blur, test" in refusal("stats", "data=set")
    cli("stats", "data=set", "dataset.train=motion_blur")


@pytest.mark.parametrize(("ending", "library"), [("tgz", gzip), ("tar.gz", gzip), ("tar.xz", lzma)])
def test_compressed_tar_shards_are_read(ending, library, printed):
    samples.write_webdataset(Path("set"))
    expected = readers.webdataset("set").fingerprint
    for file in list(Path("set").iterdir()):
        file.with_suffix(f".{ending}").write_bytes(library.compress(file.read_bytes()))
        file.unlink()
    assert readers.webdataset("set").fingerprint == expected
    for path in ("set", f"set/train-000000.{ending}"):
        cli("stats", f"data={path}")
        assert "read as dataset=webdataset" in printed()
    shard = Path(f"set/train-000001.{ending}")
    shard.write_bytes(shard.read_bytes()[:-200])
    with pytest.raises(UserError, match=shard.name):
        readers.webdataset("set")


def test_each_line_of_classnames_is_a_class_in_that_order():
    samples.write_webdataset(Path("set"))
    Path("set/classnames.txt").write_text("crane\nant\ncrane\n")
    data = readers.webdataset("set")
    assert (data.classes, data.labels[:3].tolist()) == (["crane", "ant", "crane (2)"], [0, 1, 2])
    assert readers.webdataset("set", sort_classes=True).classes == ["ant", "crane", "crane (2)"]
