"""Datasets as scripts have them: with any kind of target, with their own augmentation and normalisation."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
import script
import torch
from PIL import Image
from running import BRIEF, OFFLINE, assert_resumes_exactly, cli, outcome, refusal, result, setup_of
from torchvision import transforms
from torchvision.models import detection

import visionrig
from visionrig.data.readers.own.datasets import from_datasets
from visionrig.data.targets.run_lengths import cut_out
from visionrig.errors import UserError
from visionrig.lifecycle.start import prepare_task

SCENES = [*BRIEF.split(), "dataset._target_=script.Scenes"]
SMALL = ["model._target_=script.Net"]
AUGMENTING = [*BRIEF.split(), *SMALL, "dataset._target_=script.augmenting"]
PIXELS, BOX, _ = script.scene(1)


def read(form, wanted):
    return from_datasets(script.Scenes(form), "auto", wanted)


@pytest.mark.parametrize("form", ["indexed", "dict"])
def test_a_label_is_found(form):
    assert read(form, "labels").fingerprint == read("label", "labels").fingerprint


@pytest.mark.parametrize(
    ("form", "classes", "number"),
    [("mask", 3, 2), ("mask dict", 3, 2), ("white mask", 2, 1)],
)
def test_a_mask_is_found(form, classes, number):
    data = read(form, "masks")
    assert (len(data.classes), read(form, "masks").fingerprint) == (classes, data.fingerprint)
    np.testing.assert_array_equal(data.targets[1].mask, (PIXELS[..., 1] > 200) * number)


@pytest.mark.parametrize(
    ("form", "wanted"),
    [
        ("boxes", "boxes"),
        ("box dict", "boxes"),
        ("centred", "boxes"),
        ("instances", "boxes"),
        ("instances", "instances"),
        ("keypoints", "keypoints"),
    ],
)
def test_objects_are_found(form, wanted):
    data = read(form, wanted)
    assert read(form, wanted).fingerprint == data.fingerprint
    target = data.targets[1]
    assert (data.kind.name, target.boxes.tolist(), data.classes[target.labels[0]]) == (wanted, [BOX], "green")
    if wanted == "instances":
        pixels, window = cut_out(target.masks[0], target.size)
        assert pixels.all() and window == (slice(BOX[1], BOX[3]), slice(BOX[0], BOX[2]))
    if wanted == "keypoints":
        assert (target.points[0, 0].tolist(), target.flags.tolist()) == (BOX[:2], [[2, 0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "metric", "more"),
    [
        ("tags", "val/map", SMALL),
        ("numbers", "val/mae", SMALL),
        ("mask", "val/miou", ["model=unet", *OFFLINE, "model.widths=[8,8]"]),
        ("boxes", "val/ap50", ["model=fcos", *OFFLINE, "image_size=64", "model.width=32", "model.depth=1"]),
        ("keypoints", "val/keypoint_map", ["image_size=28", "model=vit_detector", "model.widths=[8,8]"]),
    ],
)
def test_the_fitting_task_is_trained(form, metric, more):
    cli("train", *SCENES, f"+dataset.form={form}", *more, "name=own")
    assert metric in result("outputs/own")["metrics"]
    if form == "tags":  # A command finds its finished run in the same way under any task.
        cli("train", *SCENES, f"+dataset.form={form}", *more, "name=own")
    cli("eval", "outputs/own", "--trust-code")


@pytest.mark.slow
def test_other_commands_find_the_task_too(printed, jobs_here):
    masks = [*SCENES, "+dataset.form=mask", "model._target_=script.Segmenter"]
    assert len(visionrig.sweep([*masks, "seed=0,1"]).runs) == 2
    assert visionrig.loaders(masks).classes == ["background", "red", "green"]
    cli("stats", *masks)
    cli("preview", *masks)
    assert printed().count("so task=segmentation") == 4
    assert "Use task=segmentation" in refusal("train", *masks, "task=classification")


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((PIXELS, np.zeros((8, 8))), r"mask of \(8, 8\) for an image of \(32, 32\)"),
        ((PIXELS, np.full((32, 32), 0.3)), "fractions"),
        ((PIXELS, {"boxes": [[20, 20, 5, 5]], "labels": [1]}), "left, top, right and bottom"),
        ((PIXELS, {"boxes": [[0.1, 0.1, 0.5, 0.5]], "labels": [1]}), "in pixels"),
        ((PIXELS, [{"bbox": [1, 2, 3, 4]}]), "use data=PATH"),
        (([PIXELS, PIXELS], 1), "aug.views"),
        ((PIXELS, [0.5, 0.2], 7), "Only its index or a path may follow"),
        ({"image": PIXELS, "boxes": [[1, 2, 8, 9]], "kinds": [1]}, "must be under 'labels'"),
        ({"photo": PIXELS, "label": 1}, "The image must be under"),
    ],
)
def test_an_item_that_is_not_understood_is_refused(item, message):
    with pytest.raises(UserError, match=message):
        from_datasets([item] * 4, "auto", None)


def images_by_row(feed, epoch):
    loader = feed.training()
    batches = loader.batches(epoch * len(loader))
    return {
        row: image for batch in batches for row, image in zip(batch.rows.tolist(), batch.images, strict=True)
    }


@pytest.mark.parametrize("library", ["torchvision", "albumentations"])
def test_a_dataset_that_augments_is_called_in_each_epoch_and_its_tensors_arrive_as_they_are(library):
    setup = setup_of(*AUGMENTING, f"+dataset.library={library}")
    first, second, again = (images_by_row(setup.feed, epoch) for epoch in (0, 1, 0))
    assert np.mean([torch.equal(first[row], second[row]) for row in first]) < 0.1
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    np.testing.assert_allclose(
        [setup.config.norm.tree[key] for key in ("mean", "std")], [script.MEAN, script.STD]
    )
    scored = next(setup.feed.evaluation(setup.feed.data.rows("val")).batches()).images
    torch.testing.assert_close(scored, torch.stack([script.augmenting()["val"][n][0] for n in range(8)]))


@pytest.mark.slow
def test_it_resumes_with_any_workers_and_predicts_as_its_transform_would(monkeypatch):
    settings = [*AUGMENTING, "+dataset.library=albumentations"]
    folder = assert_resumes_exactly(monkeypatch, settings)
    assert outcome(visionrig.run([*settings, "loader.workers=2"]).dir) == outcome(folder)
    model = visionrig.load(folder, device="cpu", trust_code=True)
    expected = script.test_transform(Image.fromarray(PIXELS))
    for image in (PIXELS, expected):
        torch.testing.assert_close(model.preprocess(image), expected)


def test_values_that_are_normalised_by_hand_arrive_as_they_are():
    items = [(torch.randn(3, 8, 8, generator=torch.manual_seed(n)), n % 2) for n in range(20)]
    batches = visionrig.loaders({"dataset": lambda: {"train": items[:12], "val": items[12:]}}).val
    torch.testing.assert_close(next(iter(batches))[0], torch.stack([image for image, _ in items[12:]]))


def test_a_mask_stays_with_the_draw_of_its_image():
    feed = setup_of(*BRIEF.split(), "task=segmentation", "dataset._target_=script.mirroring", "aug=none").feed
    mirrored = []
    for batch in feed.training().batches(0, 10):
        for row, pixels, target in zip(batch.rows, batch.pixels, batch.targets, strict=True):
            np.testing.assert_array_equal(pixels.amax(0) > 0.8, target.mask > 0)
            mirrored.append((row, not np.array_equal(target.mask, script.Scenes("mask")[row][1])))
    assert len(set(mirrored)) > 1.3 * len({row for row, _ in mirrored})


def test_a_rare_step_is_noticed():
    rare = transforms.RandomApply([transforms.Grayscale(3)], p=0.02)
    assert from_datasets(script.Scenes(transform=rare)).is_random
    assert not from_datasets(script.Scenes(transform=transforms.RandomApply([rare], p=0))).is_random


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            ["split=holdout", "dataset._target_=script.Mirroring"],
            "The val images would be augmented at random",
        ),
        (["norm=half"], "The dataset normalises by mean"),
        (["loader.cache=16"], "would keep one draw"),
        (["+aug.eval._target_=script.test_transform"], "normalised already"),
    ],
)
def test_what_does_not_go_with_it_is_refused(more, message):
    assert message in refusal("train", *AUGMENTING, *more)


def test_draws_that_cannot_be_repeated_or_that_change_the_label_are_refused():
    unseeded = script.Scenes(transform=lambda image: image.rotate(random.SystemRandom().uniform(0, 90)))
    with pytest.raises(UserError, match="no seed repeats"):
        from_datasets(unseeded)

    class Relabelling(script.Scenes):
        def __getitem__(self, index):
            return PIXELS, random.randrange(2)

    with pytest.raises(UserError, match="another target at each call"):
        from_datasets(Relabelling())


def test_augmenting_one_rare_class_is_noticed():
    class Oversampling(script.Scenes):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image.rotate(random.uniform(0, 90) if index == 101 else 0), label

    assert from_datasets(Oversampling(count=200)).is_random


@pytest.mark.parametrize("norm", [[], [transforms.Normalize(0.5, 0.5)]], ids=["from 0 to 1", "normalised"])
def test_a_model_of_ones_own_gets_tensors_at_their_own_sizes(norm):
    train, val = (
        transforms.Compose([step, transforms.ToTensor(), *norm])
        for step in (transforms.RandomCrop(24), transforms.Resize(260))
    )
    parts = {"train": script.Scenes(transform=train), "val": script.Scenes(transform=val, start=50, count=4)}
    loaders = visionrig.loaders({"dataset": lambda: parts, "model": script.Net})
    assert loaders.shape == (3, 24, 24)
    torch.testing.assert_close(next(iter(loaders.val))[0][0], parts["val"][0][0])


@pytest.mark.slow
def test_pictures_are_predicted_only_if_it_is_known_how_they_would_be_normalised():
    def by_hand(image):
        return (transforms.functional.to_tensor(image) - 0.5) / 0.5

    settings = {
        "dataset": lambda: script.Scenes(transform=by_hand),
        "model": script.Net,
        "trainer.max_steps": 1,
    }
    unknown, stated = (
        visionrig.load(visionrig.run(settings | {"norm": norm}).dir, device="cpu", trust_code=True)
        for norm in ("auto", "half")
    )
    assert "not known how" in unknown.predict(PIXELS)[0]["error"]
    for model, image in ((unknown, by_hand(PIXELS)), (stated, PIXELS)):
        torch.testing.assert_close(model.preprocess(image), by_hand(PIXELS))


def test_a_subset_has_the_names_of_its_datasets_tags():
    whole = torch.utils.data.TensorDataset(torch.rand(2, 3, 4, 4), torch.eye(2))
    whole.classes = ["dent", "rust"]
    data = from_datasets(torch.utils.data.Subset(whole, [0, 1]), "auto", "label sets")
    assert data.classes == whole.classes


def test_a_split_that_is_made_on_import_is_the_same_in_every_run():
    Path("splitting.py").write_text(
        "import script, torch\n"
        "parts = dict(zip(('train', 'val'), torch.utils.data.random_split(script.ready, [30, 10])))"
    )
    fingerprints = set()
    for seed in range(2):
        torch.manual_seed(seed)
        fingerprints.add(setup_of("dataset._target_=splitting.parts").feed.fingerprint)
        del sys.modules["splitting"]
    assert len(fingerprints) == 1


@pytest.mark.slow
def test_a_torchvision_detector_gets_an_output_for_the_background(monkeypatch):
    def tutorial(num_classes):
        return detection.ssdlite320_mobilenet_v3_large(num_classes=num_classes, weights_backbone=None)

    monkeypatch.setattr(script, "tutorial", tutorial, raising=False)
    setup = setup_of(
        *SCENES, "+dataset.form=boxes", "task=detection", "model._target_=script.tutorial", "image_size=64"
    )
    assert prepare_task(setup, fresh=True).model.head.classification_head.num_columns == 3
