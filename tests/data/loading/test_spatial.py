from dataclasses import replace

import numpy as np
import pytest
from running import setup_of

from visionrig.data.loading import spatial

SCRIBBLING = "+aug.train.scribble._target_=plugins.Scribble"


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "dataset=camvid image_size=40",
        "experiment=coco_detection image_size=48",
        f"dataset=camvid {SCRIBBLING}",
    ],
)
def test_later_epochs_open_no_image_again_and_get_the_batches_of_the_plain_path(overrides, monkeypatch):
    def epochs(feed):
        loader = replace(feed, settings=replace(feed.settings, workers=0)).training()
        return [
            (batch.images.numpy().tobytes(), [repr(vars(each)) for each in batch.targets])
            for batch in loader.batches(0, 3 * len(loader))
        ]

    settings = [*overrides.split(), "model.pretrained=false", "norm=half"]
    feed, plain = setup_of(*settings).feed, setup_of(*settings, "loader.reference=true").feed
    opened = []
    read = spatial.pixels_of
    monkeypatch.setattr(
        spatial, "pixels_of", lambda *own, **named: opened.append(own[1]) or read(*own, **named)
    )
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    with np.printoptions(threshold=10**6):
        kept = epochs(feed)
        assert sorted(opened) == feed.data.rows("train").tolist()
        monkeypatch.setattr(spatial, "_KEPT_BYTES", 0)
        assert kept == epochs(plain)
    assert len(opened) == 4 * feed.data.counts["train"]
