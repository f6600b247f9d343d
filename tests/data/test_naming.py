import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import samples
from running import TINY, cli, refusal, setup_of

import visionrig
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


PHOTOS = ["dataset=folder", "dataset.root=photos", "split=ids", "split.val=[a0,b0,c0]"]


@pytest.fixture
def _photos():
    samples.class_folders(Path("photos"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", b"a/a1.png\r\n\r\nb2.png\r\nc/c0.png"),
        ("list.txt", b"C:\\sets\\photos\\a\\a1.png\n./b/b2.png"),
        ("list.csv", b"a/a1.png\nb/b2.png"),
        ("list.csv", b"path\na/a1.png\nb/b2.png\n"),
        ("list.csv", b"photo,exclude\na/a1,1.0\na/a2,0.0\nb/b2,1.0\nb/b1,\n"),
        (
            "list.csv",
            "path;label;exclude\na/a1.png;a;Yes\na/a2.png;a;\nb/b2.png;b;TRUE\nb/b1.png;b;no".encode(
                "utf-8-sig"
            ),
        ),
    ],
)
@pytest.mark.usefixtures("_photos")
def test_a_list_as_people_save_it_leaves_training_and_nothing_else(name, content):
    Path(name).write_bytes(content)
    whole, data = setup_of(*PHOTOS).feed.data, setup_of(*PHOTOS, f"dataset.exclude={name}").feed.data
    assert set(map(data.name, {*whole.rows("train")} - {*data.rows("train")})) == {"a/a1.png", "b/b2.png"}
    assert data.rows("val").tolist() == whole.rows("val").tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.png", "names no image of the set"),
        ("path,exclude\na/a1.png,maybe", "line 2: 'exclude' must be yes or no"),
    ],
)
@pytest.mark.usefixtures("_photos")
def test_a_list_that_cannot_be_meant_is_refused(text, message):
    Path("list.csv").write_text(text)
    assert message in refusal("train", *PHOTOS, "dataset.exclude=list.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("_photos")
def test_a_run_records_what_it_left_out_and_notices_another_list():
    Path("list.txt").write_text("a/a1.png")
    settings = [*TINY[1:], *PHOTOS, "dataset.exclude=list.txt", "name=run"]
    run = visionrig.run(settings)
    assert json.loads((run.dir / "provenance.json").read_text())["excluded_files"] == ["a/a1.png"]
    Path("list.txt").write_text("a/a2.png")
    assert "The data has changed" in refusal("train", *settings)
    Path("list.txt").unlink()
    cli("eval", run.dir, "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text()) == pytest.approx(run.metrics)
