from types import SimpleNamespace

import pytest

from visionrig import UserError
from visionrig.data.naming import NameIndex

NAMES = ["1.jpg", "extra/1.jpg", "cat/2.jpg", "dog/2.jpg", "dog/3.png", "dog/3.png"]
INDEX = NameIndex(SimpleNamespace(name=NAMES.__getitem__), range(len(NAMES)))


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("1.jpg", [0]),
        ("./extra/1.jpg", [1]),
        ("C:\\photos\\extra\\1.jpg", [1]),
        ("cat/2", [2]),
        ("3", [4, 5]),
        ("bird/2.jpg", []),
    ],
)
def test_a_name_finds_its_rows(name, rows):
    found, unknown = INDEX.find([name], "list")
    assert (found.tolist(), unknown) == (rows, [] if rows else [name])


def test_a_name_that_fits_two_images_is_refused():
    with pytest.raises(UserError, match=r"list: 2\.jpg could be cat/2\.jpg or dog/2\.jpg"):
        INDEX.find(["2.jpg"], "list")
