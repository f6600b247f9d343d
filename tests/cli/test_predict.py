import csv
import json
import shutil
from pathlib import Path

import pytest
import samples
from PIL import Image
from running import TINY, cli, refusal

import visionrig

pytestmark = pytest.mark.slow


def test_the_ending_of_out_names_the_format(reference):
    run, photo = reference("classification"), samples.save_image(Path("a,b.png"), 32, 32)
    for name in ("x.csv", "x.TSV", "x.json"):
        cli("predict", run, photo, "--out", name)
    (record,) = json.loads(Path("x.json").read_text("utf-8"))
    assert record["path"] == "a,b.png" and 0 < record["confidence"] <= 1
    for name, delimiter in (("x.csv", ","), ("x.TSV", "\t")):
        (line,) = csv.DictReader(Path(name).read_text("utf-8").splitlines(), delimiter=delimiter)
        assert line == {key: str(value) for key, value in record.items()}
    cli("preview", *TINY, "--out", "x.jpg")
    assert Image.open("x.jpg").format == "JPEG"

    for command in (["predict", run, photo], ["preview"], ["eval", run]):
        assert "--out must end in" in refusal(*command, "--out", "x.xlsx")
    assert not Path("x.xlsx").exists()
    assert "but --out ends in .onnx" in refusal("export", run, "--format", "pt2", "--out", "x.onnx")


def test_a_runs_charts_are_never_taken_for_images(reference):
    run, photo = reference("classification"), samples.save_image(Path("all/new/x.png"), 32, 32)
    Path("all/new/result.json").write_text("{}")  # as a labelling tool leaves it
    other = shutil.copytree(run, "all/other")
    assert list(Path(other).glob("*.png"))
    assert "all/other is a run's folder" in refusal("predict", run, other, photo).replace("\\", "/")
    assert [row["path"] for row in visionrig.load(run).predict("all")] == [str(photo)]
