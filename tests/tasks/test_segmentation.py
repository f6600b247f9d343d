import csv
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from PIL import Image
from running import cli, fit, setup_of
from torch.nn import functional

import visionrig
from visionrig.lifecycle.start import prepare_task
from visionrig.losses.classification import soft_dice

UNET = ["model.name=test_resnet", "model.pretrained=false", "model.widths=[8,8]", "trainer.threads=1"]
OWN = [*UNET, "dataset=masks", "dataset.root=set", "loader.workers=0", "trainer.max_steps=3"]


@pytest.fixture(autouse=True)
def _grey_images_of_several_sizes():
    for seed, (part, size) in enumerate([("train", (40, 50)), ("val", (33, 37)), ("test", (45, 34))]):
        samples.write_masks(Path(f"set/{part}/images"), Path(f"set/{part}/masks"), 4, size=size, seed=seed)
    samples.write_masks(Path("set/test/images/more"), Path("set/test/masks/more"), 2, size=(35, 60), seed=3)
    Image.fromarray(np.where(samples.blocks(45, 34, 3) == 1, 255, 2).astype(np.uint8)).save(
        "set/test/masks/0.png"
    )
    for file in Path("set").rglob("*.jpg"):
        Image.open(file).convert("L").save(file)


@pytest.mark.slow
@pytest.mark.parametrize(
    "aug", ["paired_crop image_size=44", "edge_pad", "none image_size=32", "tiles image_size=32"]
)
def test_predicted_files_have_each_images_size_and_give_the_logged_miou(aug):
    run = visionrig.run([*OWN, *f"aug={aug}".split(), "task.tta=flip"])
    for tta, metric in (("none", "miou"), ("flip", "miou_tta")):
        cli("predict", run.dir, "set/test/images", f"task.tta={tta}", "--out", "out.csv")
        confusion = np.zeros((3, 3))
        with Path("out.csv").open(encoding="utf-8-sig") as file:
            for line in csv.DictReader(file):
                mask, true = (
                    Image.open(line["mask"]),
                    Image.open(line["path"].replace("images", "masks")[:-3] + "png"),
                )
                assert (mask.mode, mask.size, Image.open(line["overlay"]).size) == ("P", true.size, true.size)
                known = np.asarray(true) != 255
                np.add.at(confusion, (np.asarray(true)[known], np.asarray(mask)[known]), 1)
        ious = confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
        assert run.metrics[f"test/{metric}"] == pytest.approx(ious.mean(), abs=1e-3)
    assert (run.dir / "classes.csv").read_text(encoding="utf-8-sig").startswith("class,pixels,iou")


@pytest.mark.parametrize("mask_size", [None, 20])
def test_the_loss_leaves_out_padding_and_can_have_a_mask_size_of_its_own(mask_size):
    setup = setup_of(*OWN, "image_size=60", f"task.mask_size={mask_size or 'null'}", "task.dice=0")
    task, batch = prepare_task(setup, fresh=True).eval(), next(setup.feed.training().batches())
    masks, logits = (
        torch.tensor(np.stack([each.mask for each in batch.targets])).long(),
        task.model(batch.images),
    )
    assert (setup.feed.shape, (masks == 255).sum()) == ((1, 60, 60), 4 * (60 * 60 - 40 * 50))
    if mask_size:
        masks, logits = masks[:, 1::3, 1::3], logits[..., 1::3, 1::3]
    torch.testing.assert_close(
        task(batch, 0)["loss"], functional.cross_entropy(logits, masks, ignore_index=255)
    )


@pytest.mark.parametrize(("loss", "warnings"), [("auto", 0), ("focal", 1)])
def test_a_balance_that_another_loss_leaves_unused_is_named(loss, warnings, printed):
    fit(*OWN, "image_size=32", "trainer.max_steps=1", "task.balance=0.5", f"loss={loss}")
    assert printed().count("task.balance has no effect") == warnings


def test_dice_is_zero_when_right_and_counts_only_the_classes_that_are_there():
    truth = functional.one_hot(torch.tensor([0, 0, 0, 2]), 3).float()
    assert soft_dice(truth, truth) == 0
    all_first = functional.one_hot(torch.zeros(4).long(), 3).float()
    assert soft_dice(all_first, truth).item() == pytest.approx((1 - 6 / 7 + 1) / 2)
    assert soft_dice(all_first[:0], truth[:0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["torchvision_segmenter", "unet model.name=test_convnext", "unet model.name=test_vit"]
)
def test_other_models_give_a_map_of_the_images_size(model):
    setup = setup_of(
        "dataset=masks",
        "dataset.root=set",
        *f"model={model}".split(),
        "model.pretrained=false",
        "aug=none",
        "image_size=64",
    )
    assert prepare_task(setup, fresh=True).model(torch.zeros(2, 1, 64, 64)).shape == (2, 3, 64, 64)
