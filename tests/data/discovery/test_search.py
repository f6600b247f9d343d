from pathlib import Path

import pytest
import samples
from PIL import Image

from visionrig.data.discovery.candidates import Constraints
from visionrig.data.discovery.search import ANY_IMAGES, find_candidates
from visionrig.first_recipe import choose_recipe


def found(**given):
    candidates = find_candidates(Path("set").absolute(), Constraints(**given))
    return [(candidate.dataset, candidate.root.name, candidate.kind) for candidate in candidates]


def test_a_yolo_description_leads_to_images_in_no_usual_layout_and_each_one_is_a_candidate():
    samples.save_image(Path("set/photos/june/images/a.png"))
    Path("set/photos/june/labels").mkdir()
    Path("set/photos/june/labels/a.txt").write_text("0 0.5 0.5 0.2 0.2")
    Path("set/one.yaml").write_text("names: [cat]\ntrain: photos/june/images")
    assert found() == [("yolo", "set", "boxes")]
    Path("set/two.yaml").write_text("names: [dog]\ntrain: photos/june/images")
    assert found() == [("yolo", "one.yaml", "boxes"), ("yolo", "two.yaml", "boxes")]


def test_a_named_table_is_read_whatever_lies_beside_its_folder():
    samples.save_image(Path("set/a.png"))
    Path("set/labels.csv").write_text("path,label\na.png,cat")
    for name in ("test", "testing"):
        Path(name).mkdir()
    (candidate,) = find_candidates(Path("set/labels.csv").absolute(), Constraints())
    assert (candidate.dataset, candidate.root.name) == ("list", "set")


@pytest.mark.posix
def test_a_json_file_that_is_a_broken_link_is_passed_over():
    samples.class_folders(Path("set"))
    Path("set/info.json").symlink_to("nowhere")
    assert found() == [("folder", "set", "labels")]


def test_a_task_that_needs_no_targets_takes_images_without_any():
    samples.save_image(Path("set/a.png"))
    assert found(kind=ANY_IMAGES) == [("unlabelled", "set", "no labels")]


@pytest.mark.parametrize(("side", "crop"), [(768, {}), (769, {"image_size": "512"})])
def test_large_masked_images_are_learnt_in_crops(side, crop):
    for folder in ("set/images", "set/masks"):
        Path(folder).mkdir(parents=True)
        Image.new("L", (side, side)).save(f"{folder}/a.png")
    (candidate,) = find_candidates(Path("set").absolute(), Constraints())
    assert choose_recipe(candidate, "segmentation", {"model": "unet"}) == {"task": "segmentation", **crop}
