"""Models and kinds of data that take paths of their own, beside the tasks of `running.TASKS`.

Each function writes what it needs into the working folder, and returns the settings of a tiny run.
An entry in `VARIANTS` is tested on two ranks, on the pretended GPUs, and by `make gpu-check`.
"""

from pathlib import Path

import numpy as np
import pytest
import samples
import tifffile
from objects import write_detr
from running import BRIEF, ON_VIT, SMALL, task_settings

FOLDER = "dataset=folder dataset.root=set split.size=4"


def bands():
    for number, values in enumerate(np.random.default_rng(0).integers(4000, size=(24, 5, 16, 16))):
        (folder := Path("set", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number}.tif", np.uint16(values), planarconfig="separate")
    return f"{SMALL} {FOLDER} aug=flip"


def tiles():
    return " ".join(
        [
            *task_settings("instances"),
            "aug=whole tile_scale=0.7 dataset.max_images=4 task.scoring_confidence=0.01",
        ]
    )


def script():
    return "dataset._target_=script.augmenting model._target_=script.Net"


def frozen_vit():
    return ON_VIT["segmentation"]


def transformers_classifier():
    transformers = pytest.importorskip("transformers")
    samples.class_folders(Path("set"), each=8, photos=True)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(image_size=32, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained("weights")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("weights")
    return f"{FOLDER} model=transformers model.name=weights"


def detr():
    pytest.importorskip("transformers")
    write_detr(Path("weights"), "detr", ["cat", "dog"])
    return "experiment=detr model.name=weights image_size=[32,48] dataset.max_images=8"


VARIANTS = {
    write.__name__: write for write in (bands, tiles, script, frozen_vit, transformers_classifier, detr)
}


def variant_settings(name):
    return [*VARIANTS[name]().split(), *BRIEF.split(), "trainer.max_steps=4", "trainer.checkpoint_every=2"]
