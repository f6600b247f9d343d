import gzip
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import samples
from torchvision import datasets

from visionrig import UserError
from visionrig.data import readers
from visionrig.data.readers.published.small_images import PACKAGED

BY_FLAG, BY_NAME = ({"train": True}, {"train": False}), ({"split": "train"}, {"split": "test"})
ORACLES = {
    "mnist": (datasets.MNIST, BY_FLAG),
    "cifar10": (datasets.CIFAR10, BY_FLAG),
    "cifar100": (datasets.CIFAR100, BY_FLAG),
    "usps": (datasets.USPS, BY_FLAG),
    "svhn": (datasets.SVHN, BY_NAME),
    "stl10": (datasets.STL10, BY_NAME),
}


def assert_reads_as_torchvision(name, root, monkeypatch):
    for module in (datasets.cifar, datasets.svhn, datasets.stl10):  # a repacked copy has other checksums
        monkeypatch.setattr(module, "check_integrity", lambda *_: True)
    data, (oracle, arguments) = getattr(readers, name)(str(root), download=False), ORACLES[name]
    for part, chosen in zip(("train", "test"), arguments, strict=True):
        for row, (image, label) in zip(data.rows(part), oracle(str(root), **chosen), strict=True):
            assert (data.images.open(row).tobytes(), data.labels[row]) == (image.tobytes(), label)


@pytest.mark.parametrize("name", ORACLES)
def test_pixels_and_labels_are_torchvisions(name, data_dir, monkeypatch):
    assert_reads_as_torchvision(name, data_dir, monkeypatch)


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["mnist", "cifar10", "cifar100", "usps"])
def test_real_files_read_as_in_torchvision(name, real_data, monkeypatch):
    assert_reads_as_torchvision(name, real_data, monkeypatch)


def test_the_packaged_sample_is_balanced_and_small():
    data = readers.fashion_mini()
    assert [set(np.bincount(data.labels[data.rows(part)])) for part in ("train", "test")] == [{600}, {100}]
    assert sum(file.stat().st_size for file in PACKAGED.iterdir()) < 3_500_000


def test_coarse_labels_and_the_unlabelled_part(data_dir):
    fine, coarse = (readers.cifar100(str(data_dir), labels=kind) for kind in ("fine", "coarse"))
    assert (coarse.labels == fine.labels // 5).all()
    assert coarse.classes[3] == "coarse 3"
    data = readers.stl10(str(data_dir), unlabelled=True)
    assert np.array_equal(data.images.array[data.rows("unlabelled")], samples.pixels(7, 96, 96))


@pytest.mark.parametrize("zipped", [False, True])
def test_idx_files_may_lie_in_the_root_itself(zipped, tmp_path, data_dir):
    samples.write_idx_set(tmp_path, zipped)
    assert readers.mnist(str(tmp_path), False).fingerprint == readers.mnist(str(data_dir), False).fingerprint


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (
            struct.pack(">4I", 2051, 2**31, 28, 28) + bytes(99),
            "promises 1,683,627,180,032 bytes, and it holds 99",
        ),
        (gzip.compress(samples.idx_bytes(np.zeros((60, 28, 28))))[:-20], "damaged"),
        (b"<html>", "header"),
        (b"", "header"),
        (samples.idx_bytes(np.zeros((59, 28, 28))), "59 images and 60 labels"),
    ],
    ids=range(5),
)
def test_a_damaged_idx_file_is_refused(content, reason, tmp_path):
    samples.write_idx_set(tmp_path)
    readers.mnist(str(tmp_path), False)  # a cached copy must not hide the damage
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(UserError, match=reason):
        readers.mnist(str(tmp_path), False)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_may_be_repacked_with_any_pickle_protocol(protocol, tmp_path, data_dir):
    samples.write_cifar(tmp_path, protocol)
    inner = tmp_path / "cifar-10-batches-py"
    assert readers.cifar10(str(inner), False).fingerprint == readers.cifar10(str(data_dir), False).fingerprint


class Hostile:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda _: pickle.dumps({"data": Hostile()}), "only arrays, lists, strings and numbers"),
        (lambda _: pickle.dumps({"data": np.array([None])}), "not of numbers"),
        (lambda _: pickle.dumps([1]), "damaged"),
        (lambda good: good[:5000], "damaged"),
    ],
)
def test_a_hostile_or_damaged_cifar_file_is_refused_without_running(content, reason, tmp_path, data_dir):
    batch = (
        shutil.copytree(data_dir / "cifar-10-batches-py", tmp_path / "cifar-10-batches-py") / "data_batch_2"
    )
    batch.write_bytes(content(batch.read_bytes()))
    with pytest.raises(UserError, match=f"data_batch_2.*{reason}"):
        readers.cifar10(str(tmp_path), False)
    assert not Path("ran").exists()
