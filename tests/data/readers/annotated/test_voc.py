import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import samples
from torchvision.datasets import VOCDetection

from visionrig.data import readers
from visionrig.data.targets.boxes import Boxes
from visionrig.errors import UserError
from visionrig.metrics.detection import Measure


def test_voc_reads_as_torchvision_does(real_or_made_voc):
    data = readers.voc(str(real_or_made_voc))
    for part in ("train", "val", "test"):
        oracle = VOCDetection("oracle", "2007", part)
        assert [data.name(row) for row in data.rows(part)] == [
            f"JPEGImages/{Path(each).name}" for each in oracle.images
        ]
        for row, file in zip(data.rows(part), oracle.annotations, strict=True):
            objects = oracle.parse_voc_xml(ElementTree.parse(file).getroot())["annotation"]["object"]
            corners = [
                [int(each["bndbox"][side]) for side in ("xmin", "ymin", "xmax", "ymax")] for each in objects
            ]
            sized = [
                (each["name"], [box[0] - 1, box[1] - 1, *box[2:]], each["difficult"] == "1")
                for each, box in zip(objects, corners, strict=True)
                if box[2] > box[0]
            ]
            found = data.targets[row]
            names = [data.classes[each] for each in found.labels]
            assert list(zip(names, found.boxes.tolist(), found.difficult.tolist(), strict=True)) == sized


@pytest.fixture(params=["made", pytest.param("bccd", marks=pytest.mark.realdata)])
def real_or_made_voc(request):
    root = Path("oracle/VOCdevkit/VOC2007")
    if request.param == "made":
        samples.write_voc(root)
    else:
        shutil.copytree(request.getfixturevalue("real_data") / "bccd", root)
    return root


def test_vocs_masks_have_their_own_lists_and_trainval_leaves_out_val():
    samples.write_voc(Path("set"))
    data = readers.voc("set", target_kind="masks")
    assert data.counts == {"train": 4, "val": 2, "test": 1}
    np.testing.assert_array_equal(data.targets[0].mask, samples.blocks(36, 44, 3, [0, 1]))
    Path("set/ImageSets/Main/train.txt").unlink()
    assert readers.voc("set").counts == {"train": 5, "val": 2, "test": 1}


def test_bad_voc_files_are_reported_by_name(printed):
    samples.write_voc(Path("set"))
    Path("set/Annotations/0.xml").write_text("<annotation><object>")
    Path("set/Annotations/1.xml").write_text(samples.voc_xml([("dog", 1, 2, "wide", 30, 0)]))
    Path("set/Annotations/2.xml").write_text(samples.voc_xml([], size=(72, 88)))
    Path("set/Annotations/3.xml").unlink()
    with pytest.raises(
        UserError, match=r"(?s)0.xml: it is not well-formed.*1.xml: it must.*2.xml: it is listed as"
    ):
        readers.voc("set")
    assert "Not using 1 images that have no annotation file" in printed()


def test_a_difficult_object_is_not_learnt_and_counts_neither_way():
    truth = Boxes(
        np.float32([[0, 0, 10, 10], [20, 20, 60, 60]]), np.zeros(2, int), difficult=np.array([False, True])
    )
    assert len(truth.to_tv_tensors((64, 64))["boxes"]) == 1

    def ap50(*surer):
        boxes = np.float32([*surer, [0, 0, 10, 10]])
        guess = Boxes(boxes, np.zeros(len(boxes), int), np.linspace(0.9, 0.5, len(boxes)))
        return Measure().precisions_by_class(list(map(Measure().match, [truth], [guess])), 1)[0, 0]

    assert [ap50(), ap50([20, 20, 60, 60], [21, 21, 60, 60])] == pytest.approx([1, 1])
    assert ap50([25, 25, 30, 30]) == pytest.approx(0.5)  # A crowd would swallow this one.
