import numpy as np
import pytest
import samples

from visionrig import UserError
from visionrig.data.readers import arrays

X, Y = samples.pixels(12, 8, 10), samples.labels(12, 3)


def read(**content):
    np.savez("set.npz", **content)
    return arrays("set.npz")


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y[:, None]),
        (X.transpose(0, 3, 1, 2), np.eye(3)[Y]),
        (X / 255, Y.astype(float)),
        (X.astype(np.float32), Y.astype(str)),
        (X.astype(np.uint16) * 257, Y.astype("S")),
        (X.astype(np.int64), Y),
    ],
)
def test_layouts_and_scales_come_to_the_same_bytes(x, y):
    data = read(x_train=x, y_train=y, x_test=x[:3], y_test=y[:3])
    assert np.array_equal(data.images.array[data.rows("train")], X)
    assert (data.labels[data.rows("train")].tolist(), data.classes) == (Y.tolist(), ["0", "1", "2"])
    assert data.counts == {"train": 12, "val": 0, "test": 3}


def test_a_folder_of_npy_files_with_grey_images(tmp_path):
    for name, array in {
        "X_train": X[..., 0],
        "y_train": Y,
        "val_images": X[:3, ..., 0],
        "val_labels": Y[:3],
    }.items():
        np.save(name, array)
    data = arrays(str(tmp_path))
    assert (data.images.channels, data.counts["val"]) == (1, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": X}, "no array of train labels"),
        ({"arr_0": X, "arr_1": Y}, "Cannot tell images from labels"),
        ({"x": X, "y": Y[:-1]}, "12 images and 11 labels"),
        ({"x": X / 64 - 2, "y": Y}, "value_range=auto"),
        ({"x": X * np.nan, "y": Y}, "nan"),
        ({"x": X.reshape(12, -1), "y": Y}, r"not \[N, H, W\]"),
        ({"x": X[:, :3], "y": Y}, "dataset.layout"),
        ({"x": X, "y": Y / 2}, "whole number"),
        ({"x": X, "y": np.array([None] * 12)}, "Object arrays cannot be loaded"),
    ],
)
def test_unclear_arrays_are_refused(content, message):
    with pytest.raises(UserError, match=message):
        read(**content)
