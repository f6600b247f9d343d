from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from PIL import Image
from torchvision import datasets
from torchvision.datasets import ImageFolder

from visionrig import UserError
from visionrig.data import readers
from visionrig.data.readers.own.datasets import dataset, from_datasets


def test_a_torchvision_dataset_gives_its_parts_and_class_names(data_dir):
    data, own = readers.dataset(datasets.MNIST, str(data_dir), False), readers.mnist(str(data_dir), False)
    assert np.array_equal(data.images.array, own.images.array)
    assert np.array_equal(data.labels, own.labels)
    assert (data.counts, data.classes[1]) == (own.counts, "1 - one")


def test_tensors_arrays_and_mixed_sizes_are_taken():
    small, large = samples.pixels(1, 8, 9)[0], samples.pixels(1, 20, 9)[0]
    data = from_datasets([(torch.from_numpy(small).permute(2, 0, 1) / 255, torch.tensor(7)), (large, "cat")])
    assert data.classes == ["7", "cat"]
    assert [data.images.open(row).tobytes() for row in (0, 1)] == [small.tobytes(), large.tobytes()]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([(-torch.ones(3, 4, 4), 0)], "not normalised"),
        ([1], "Cannot use an image"),
        (3, "__len__"),
        ({"dev": []}, "dev"),
    ],
)
def test_anything_else_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        from_datasets(source)


@pytest.mark.parametrize("photos", [False, True], ids=["small images", "photos"])
def test_a_dataset_is_decoded_once_until_one_of_its_files_changes(photos):
    files, opened = sorted(samples.class_folders(Path("set"), each=20, photos=photos).rglob("*.*")), []

    class Counted(ImageFolder):
        def __getitem__(self, index):
            opened.append(index)
            return super().__getitem__(index)

    first = dataset(Counted, "set")
    opened.clear()
    again = dataset(Counted, "set")
    assert len(set(opened)) <= 20
    assert (again.fingerprint, again.in_memory) == (first.fingerprint, not photos)
    assert again.images.open(7).tobytes() == first.images.open(7).tobytes()
    unseen = min(set(range(60)) - set(opened))
    Image.open(files[0]).rotate(180).save(Counted("set").samples[unseen][0])
    assert dataset(Counted, "set").fingerprint != first.fingerprint


def test_floats_beyond_one_are_read_as_they_are():
    data = from_datasets([(Image.fromarray(np.full((4, 4), 200.5, np.float32)), 0)], "auto")
    assert data.images.values(0).tolist() == [[[200.5]] * 4] * 4
