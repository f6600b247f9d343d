"""What every kind of target owes the rest of visionrig. A new kind is covered by naming a set of it here."""

from dataclasses import replace

import numpy as np
import pytest
from running import setup_of

from visionrig.build.dataset import apply_cache, read_whole
from visionrig.config.request import compose
from visionrig.data.subset import relabel
from visionrig.data.targets import KINDS
from visionrig.data.targets.kind import TargetKind
from visionrig.viz.preview import preview

SETS = {
    "labels": "dataset=cifar10",
    "no labels": "dataset=unlabelled dataset.root=${data_dir}/cub200",
    "label sets": "dataset=list dataset.root=${data_dir}/tagged task=multilabel",
    "numbers": "dataset=list dataset.root=${data_dir}/measured task=regression dataset.label_column=red",
    "questions": "dataset=clevr",
    "masks": "dataset=camvid",
    "boxes": "dataset=coco",
    "instances": "dataset=coco dataset.root=${data_dir}/arrows task=instances",
    "keypoints": "dataset=coco dataset.root=${data_dir}/arrows task=keypoints",
    "points": "dataset=shanghaitech",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_kind_is_batched_counted_drawn_and_renumbered(name):
    data = read_whole(compose(SETS[name].split())[0].config)
    kind, rows = data.kind, data.rows("train")
    assert kind == KINDS[name]
    assert len(kind.collate(data, rows[:3])) == 3
    assert kind.caption(data, rows[0])
    plain = data.images.open(rows[0])
    drawn = kind.picture(data, rows[0], max(plain.size))
    assert (drawn.convert("RGB").tobytes() != plain.convert("RGB").tobytes()) == kind.spatial
    counts = np.bincount(kind.classes_in(data, rows), minlength=len(data.classes))
    commonest = relabel(data, [data.classes[counts.argmax()]])
    assert np.bincount(kind.classes_in(commonest, commonest.rows("train"))).tolist() == [counts.max()]


def test_a_new_kind_needs_no_change_elsewhere():
    class Numbers(TargetKind):
        def caption(self, data, row):
            return str(data.targets[row])

    feed = setup_of("dataset=cub200", "image_size=16", "loader.workers=0").feed
    numbers = np.arange(2.0 * len(feed.data.labels)).reshape(-1, 2)
    data = replace(feed.data, kind=Numbers("numbers"), targets=numbers)
    feed = replace(feed, data=apply_cache(data, replace(feed.settings, cache=24)))
    batch = next(feed.training().batches())
    assert batch.targets.tolist() == numbers[batch.rows].tolist()
    assert preview(feed).width > 500
