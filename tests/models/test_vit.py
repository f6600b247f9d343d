import numpy as np
import pytest
import samples
import timm
import torch
from running import BRIEF, fit, setup_of
from torch.nn import functional

import visionrig
from visionrig.config.upgrade import upgrade
from visionrig.model_names import DINOV2_SMALL
from visionrig.models.vit import VitBackbone


def test_the_backbone_gives_the_blocks_of_timms_own_forward_pass():
    backbone = VitBackbone(DINOV2_SMALL, True, True, 3, (28, 42), freeze=True).eval()
    theirs = timm.create_model(DINOV2_SMALL, img_size=(28, 42)).eval()
    theirs.norm = torch.nn.Identity()
    images = torch.randn(2, 3, 28, 42)
    with torch.no_grad():
        tokens, patches = backbone(images)
        expected = functional.layer_norm(theirs.forward_features(images), [16])
    torch.testing.assert_close(tokens[:, -16:], expected[:, 0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(patches[..., -16:].flatten(1, 2), expected[:, 1:], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "dataset=camvid model=unet model.widths=[8,8] image_size=30",
        "dataset=coco model=fcos model.width=32 model.depth=1 aug=short_side image_size=45",
        "dataset=shanghaitech model=vit_segmenter model.widths=[8,8] image_size=20",
        "dataset=cifar10 model=vit_classifier",
    ],
)
@pytest.mark.parametrize(("freeze", "learning"), [("true", []), ("0.5", [2, 3]), ("false", [0, 1, 2, 3])])
def test_a_transformer_takes_any_size_frozen_in_part_or_tuned_with_layer_decay(settings, freeze, learning):
    chosen = [
        f"model.name={DINOV2_SMALL}",
        f"model.freeze={freeze}",
        "optimizer=adamw",
        "optimizer.layer_decay=0.5",
    ]
    task = fit(*settings.split(), *chosen, *BRIEF.split(), "trainer.max_steps=2", "schedule=constant")
    (backbone,) = (part for part in task.modules() if isinstance(part, VitBackbone))
    pairs = zip(
        backbone.net.blocks,
        timm.create_model(DINOV2_SMALL, img_size=backbone.net.patch_embed.img_size).blocks,
        strict=True,
    )
    moves = [float((own.mlp.fc1.weight - first.mlp.fc1.weight).detach().abs().max()) for own, first in pairs]
    assert [number for number, move in enumerate(moves) if move] == learning
    assert moves == sorted(moves)


def test_a_convolutional_name_is_refused_with_the_models_that_take_it():
    with pytest.raises(visionrig.UserError, match="It suits model=timm, unet or fcos"):
        fit("dataset=cifar10", "model=vit_classifier", "model.name=resnet18")


@pytest.mark.parametrize(("size", "expected"), [((32, 32), 126), ((300, 300), 168), ((150, 600), [84, 336])])
def test_a_classifiers_size_follows_the_images_under_any_aug(size, expected, tmp_path):
    for number in range(6):
        samples.save_image(tmp_path / "set" / "ab"[number % 2] / f"{number}.jpg", *size, seed=number)
    for aug in ("whole", "imagenet"):
        assert (
            setup_of("experiment=vit_labels", "dataset.root=set", f"aug={aug}").config.image_size == expected
        )


@pytest.mark.parametrize(("share", "patches"), [(0.5, 256), (0.1, 400), (0.01, 768)])
def test_a_detectors_size_follows_the_objects(share, patches, tmp_path):
    (tmp_path / "set/labels").mkdir(parents=True)
    for number in range(4):
        samples.save_image(tmp_path / f"set/images/{number}.jpg", 400, 400, seed=number)
        (tmp_path / f"set/labels/{number}.txt").write_text(f"0 .5 .5 .6 .6\n1 .5 .5 {share} {share}")
    size = setup_of(
        "experiment=vit_boxes", "dataset=yolo", "dataset.root=set", "split=none"
    ).config.image_size
    assert np.resize(size, 2).prod() / 14**2 == pytest.approx(patches, rel=0.03)


@pytest.mark.parametrize(("name", "pyramid"), [("vit_tiny_patch16_224", False), ("resnet18", None)])
def test_a_stored_unet_on_a_transformer_keeps_its_maps_of_one_stride(name, pyramid):
    stored = {"model": {"_target_": "visionrig.models.UNet", "name": name}}
    assert upgrade(stored, "run")["model"].get("pyramid") is pyramid
