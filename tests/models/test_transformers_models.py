"""Classifiers and segmenters from repositories, beside their libraries' own preprocessing and answers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
import timm
import torch
import transformers
from PIL import Image
from running import BRIEF, assert_resumes_exactly, cli, refusal, setup_of

import visionrig
from visionrig.lifecycle.start import prepare_task

pytestmark = pytest.mark.slow

PHOTOS = [*BRIEF.split(), "dataset=folder", "dataset.root=photos"]
OURS = ["model=transformers", "model.name=weights"]
VIT = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 32,
}
RESNET = {"depths": [1, 1], "hidden_sizes": [8, 8], "embedding_size": 8}
FAMILIES = {
    "vit": (VIT, "ViTImageProcessor", {"size": {"height": 32, "width": 32}}),
    "resnet": (RESNET, "ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
    "dinov2": (
        VIT,
        "BitImageProcessor",
        {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}},
    ),
    "mobilevit": (
        {"image_size": 32, "num_attention_heads": 2, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
        "MobileViTImageProcessor",
        {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}},
    ),
}


@pytest.fixture
def photo():
    samples.class_folders(Path("photos"), ["cat", "dog"], each=10, photos=True)
    Image.fromarray(samples.pixels(1)[0]).convert("RGB").resize((60, 50), Image.BICUBIC).save("photo.png")
    return Image.open("photo.png")


def write_weights(family, kind=transformers.AutoModelForImageClassification):
    sizes, processor, settings = FAMILIES[family]
    net = kind.from_config(transformers.AutoConfig.for_model(family, num_labels=5, **sizes))
    net.save_pretrained("weights")
    getattr(transformers, processor)(**settings).save_pretrained("weights")
    return net, transformers.AutoImageProcessor.from_pretrained("weights")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_starts_from_its_weights_with_their_preprocessing(family, photo):
    net, processor = write_weights(family)
    task = prepare_task(setup_of(*PHOTOS, *OURS), fresh=True)
    torch.testing.assert_close(task.model.net.base_model.state_dict(), net.base_model.state_dict())
    run = visionrig.run([*PHOTOS, *OURS, "trainer.max_steps=1"])
    shutil.rmtree("weights")
    model = visionrig.load(run.dir, device="cpu")
    expected = processor(photo, return_tensors="pt")["pixel_values"][0]
    torch.testing.assert_close(model.preprocess("photo.png"), expected, rtol=0, atol=0.04)
    assert model.predict("photo.png")[0]["label"] in ("cat", "dog")


def test_a_classifier_takes_another_size_resumes_and_is_used(photo, monkeypatch):
    write_weights("vit")
    folder = assert_resumes_exactly(monkeypatch, [*PHOTOS, *OURS, "image_size=48", "model.freeze=true"])
    assert visionrig.load(folder, device="cpu").embed("photo.png").shape == (1, 16)
    cli("export", folder, "--format", "pt2", "--out", "model.pt2")
    assert "has no segmenter for weights, a vit" in refusal(
        "train", "task=segmentation", "dataset=camvid", *OURS
    )


def test_a_segmenter_learns(monkeypatch):
    sizes = {
        "depths": [1] * 4,
        "hidden_sizes": [8] * 4,
        "num_attention_heads": [1] * 4,
        "decoder_hidden_size": 8,
    }
    monkeypatch.setitem(
        FAMILIES, "segformer", (sizes, "SegformerImageProcessor", {"size": {"height": 64, "width": 64}})
    )
    write_weights("segformer", transformers.AutoModelForSemanticSegmentation)
    scenes = ["dataset._target_=script.Scenes", "+dataset.form=mask", "aug=none", "optimizer.lr=0.02"]
    run = visionrig.run([*BRIEF.split(), *scenes, *OURS, "trainer.max_steps=60"])
    assert run.metrics["val/miou"] > 0.6


def test_timm_takes_a_repository_and_then_needs_it_no_more(photo):
    net = timm.create_model("test_vit", num_classes=5, depth=2, img_size=32)
    weights = {
        "input_size": (3, 32, 32),
        "mean": (0.1, 0.2, 0.3),
        "crop_pct": 0.8,
        "interpolation": "bicubic",
    }
    net.pretrained_cfg |= weights | {"num_classes": 5}
    timm.models._hub.save_for_hf(
        net, "weights", model_args={"depth": 2, "img_size": 32}, safe_serialization=True
    )
    settings = [*PHOTOS, "model=timm", "model.name=local-dir:weights"]
    task = prepare_task(setup_of(*settings), fresh=True)
    torch.testing.assert_close(task.model.net.blocks.state_dict(), net.blocks.state_dict())
    run = visionrig.run(settings)
    shutil.rmtree("weights")
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(net))(photo)
    np.testing.assert_allclose(
        visionrig.load(run.dir, device="cpu").preprocess("photo.png"), expected, atol=1e-5
    )
