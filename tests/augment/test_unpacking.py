"""A script's Compose, beside what it gives when it is called by itself."""

import json
from pathlib import Path

import numpy as np
import pytest
import script
import torch
from PIL import Image
from running import BRIEF, assert_resumes_exactly, cli, refusal, setup_of
from script import MEAN, STD
from torchvision import transforms as v1
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

import visionrig
from visionrig.augment.unpacking import as_v2

SCENES = [*BRIEF.split(), "dataset._target_=script.ready", "model._target_=script.Net"]
BOTH = ["+aug.train._target_=script.data_transforms.train", "+aug.eval._target_=script.test_transform"]
FIRST = script.ready[0][0]


def feed_with(monkeypatch, train, evaluation=None, *more):
    monkeypatch.setattr(script, "data_transforms", {"train": train, "val": evaluation})
    sections = [BOTH[0], *["+aug.eval._target_=script.data_transforms.val"] * bool(evaluation)]
    return setup_of(*SCENES, *sections, *more).feed


def floats(library):
    return [v1.ToTensor()] if library is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


FIXED = {
    "plain": lambda t: [*floats(t)],
    "normalised": lambda t: [t.Resize(40), t.CenterCrop(36), *floats(t), t.Normalize(MEAN, STD)],
    "from an array": lambda t: [t.PILToTensor(), t.ToPILImage(), *floats(t), t.Normalize((0.5,), (0.5,))],
    "grey": lambda t: [t.Grayscale(), t.Pad((1, 2, 3, 4), 99), *floats(t), t.Normalize((0.1,), (0.3,))],
    "padded late": lambda t: [*floats(t), t.Pad(1, 1.0), t.Normalize(MEAN, STD), t.Pad(2), t.Resize(24)],
    "on floats": lambda t: [
        t.Grayscale(),
        *floats(t),
        t.Lambda(lambda x: x.repeat(3, 1, 1) ** 2),
        t.Normalize(MEAN, STD),
    ],
    "after the norm": lambda t: [*floats(t), t.Normalize(MEAN, STD), t.Lambda(lambda x: x.flip(0))],
    "on a tensor": lambda t: [
        t.PILToTensor(),
        t.Lambda(lambda x: x // 2),
        t.ConvertImageDtype(torch.float32),
    ],
    "nested": lambda t: [t.Compose([t.CenterCrop(20), t.Compose(floats(t))]), t.Normalize(MEAN, STD)],
    "to 255": lambda t: [v2.ToImage(), v2.ToDtype(torch.float32), t.Normalize((120,) * 3, (60,) * 3)],
}


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", FIXED)
def test_the_model_gets_what_the_compose_gives(name, library, monkeypatch):
    compose = library.Compose(FIXED[name](library))
    feed = feed_with(monkeypatch, compose, compose)
    rounds_to_bytes = name in ("normalised", "padded late", "grey", "on floats")
    levels = 2 if rounds_to_bytes else 0.01
    for loader in (feed.training(), feed.evaluation(feed.data.rows("val"))):
        batch = next(loader.batches())
        expected = torch.stack([compose(script.ready[row][0]) for row in batch.rows.tolist()])
        torch.testing.assert_close(batch.images, expected, rtol=0, atol=levels / 255 / min(STD))


@pytest.mark.parametrize(
    "step",
    [
        v1.AugMix(severity=2),
        v1.AutoAugment(v1.AutoAugmentPolicy.CIFAR10, fill=9),
        v1.ColorJitter(0.4, hue=0.1),
        v1.GaussianBlur(3, (0.5, 1)),
        v1.RandAugment(3, 7),
        v1.RandomAffine(5, (0.1, 0.2), (0.9, 1.1), 4),
        v1.RandomApply([v1.RandomGrayscale(0.5)], 0.8),
        v1.RandomCrop((20, 24), (1, 2, 3, 4), padding_mode="reflect"),
        v1.RandomPerspective(0.3, 0.9),
        v1.RandomResizedCrop(20, (0.5, 1), interpolation=v1.InterpolationMode.BICUBIC),
        v1.RandomRotation((3, 9), expand=True),
        v1.RandomSolarize(100, 0.7),
        v1.TrivialAugmentWide(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_an_older_step_becomes_a_newer_one_that_gives_such_images(step):
    def mean_image(transform):
        torch.manual_seed(0)
        return np.mean([np.asarray(transform(FIRST).resize((4, 4))) for _ in range(150)], axis=0)

    assert isinstance(as_v2(step), v2.Transform)
    np.testing.assert_allclose(mean_image(as_v2(step)), mean_image(step), atol=14)


def catalogue(t):
    """The pipelines of the aug options, as scripts write them. Each has its size for images of 32 px."""
    flip, bicubic = t.RandomHorizontalFlip(), v1.InterpolationMode.BICUBIC
    resized = [t.Resize(64), t.CenterCrop(56)]
    return {
        "flip": ([flip], [], 32),
        "pad_crop": ([t.RandomCrop(32, padding=4), flip], [], 32),
        "reflect_crop": ([t.Pad(4, padding_mode="reflect"), flip, t.RandomCrop(32)], [], 32),
        "reflect_jitter": (
            [t.Pad(2, padding_mode="reflect"), t.ColorJitter(0.4, 0.4, 0.4, 0.1), t.RandomCrop(32), flip],
            [],
            32,
        ),
        "pad_jitter": ([t.RandomCrop(32, 4), t.ColorJitter(0.5, 0.5, 0.4, 0.05), flip], [], 32),
        "crop_jitter": ([t.RandomCrop(28), flip, t.ColorJitter(0.3, 0.3, 0.3)], [t.CenterCrop(28)], 28),
        "edge_translate": (
            [flip, t.Pad(2, padding_mode="edge"), t.RandomAffine(0, (0.05, 0.05)), t.CenterCrop(32)],
            [],
            32,
        ),
        "pad": ([t.Pad(2)], [t.Pad(2)], 36),
        "shift": ([t.Pad(4), t.RandomCrop(36)], [t.Pad(2)], 36),
        "pad_rotate": (
            [t.Resize((40, 40)), t.Pad(8), t.RandomCrop(40), t.RandomRotation(2.8)],
            [t.Resize((40, 40))],
            40,
        ),
        "strong": ([flip, t.RandomCrop(32, 2, padding_mode="reflect"), t.RandAugment(2, 10)], [], 32),
        "imagenet": ([t.RandomResizedCrop(56), flip], resized, 56),
        "autoaugment": ([t.RandomResizedCrop(56), t.AutoAugment()], resized, 56),
        "resize_crop": ([t.Resize(64), t.RandomCrop(56), flip], [t.Resize((56, 56))], 56),
        "center_pad": ([t.Resize(48), t.CenterCrop(48), t.Pad(4)],) * 2 + (56,),
        "reid": (
            [t.Resize((48, 24)), flip, t.Pad(4), t.RandomCrop((48, 24))],
            [t.Resize((48, 24))],
            (48, 24),
        ),
        "reid_strong": (
            [t.Resize((48, 24), bicubic), flip, t.RandomApply([t.AutoAugment()], 0.1), t.AugMix()],
            [t.Resize((48, 24), bicubic)],
            (48, 24),
        ),
        "paired_crop": ([t.RandomCrop(40, pad_if_needed=True), flip], [t.CenterCrop(40)], 40),
        "edge_pad": ([t.Pad((3, 3, 5, 5), padding_mode="edge")],) * 2 + (40,),
        "letterbox": ([t.Resize(39, max_size=40), t.Pad((0, 0, 1, 1), 128)],) * 2 + (40,),
        "lanczos": (
            [t.Resize(40, v1.InterpolationMode.LANCZOS), t.TrivialAugmentWide()],
            [t.Resize(40, v1.InterpolationMode.HAMMING)],
            40,
        ),
    }


@pytest.mark.parametrize(
    ("name", "version"), [*((name, "v1") for name in catalogue(v1)), ("pad_crop", "v2"), ("imagenet", "v2")]
)
def test_the_usual_pipelines_run_unchanged(name, version, monkeypatch):
    """An older step runs as the newer one of its name, so each v1 pipeline tries both."""
    library = v1 if version == "v1" else v2
    train, evaluation, size = catalogue(library)[name]
    end = [*floats(library), library.Normalize(MEAN, STD)]
    train, evaluation = (
        library.Compose([*train, *end, library.RandomErasing()]),
        library.Compose(evaluation + end),
    )
    feed = feed_with(monkeypatch, train, evaluation)
    assert feed.shape == feed.eval_shape == (3, *np.resize(size, 2))
    assert feed.train_pipeline.is_per_image == (name in ("reid_strong", "lanczos"))
    scored = next(feed.evaluation(np.arange(4)).batches()).images
    expected = torch.stack([evaluation(script.ready[row][0]) for row in range(4)])
    torch.testing.assert_close(scored, expected, rtol=0, atol=2.1 / 255 / min(STD))
    ours = torch.cat([batch.images for batch in feed.training(np.zeros(200, np.int64)).batches()])
    torch.manual_seed(0)
    theirs = torch.stack([train(FIRST) for _ in range(200)])
    torch.testing.assert_close(ours.mean((0, 2, 3)), theirs.mean((0, 2, 3)), rtol=0, atol=0.25)


def test_a_compose_for_training_alone_gives_evaluation_its_size_and_its_norm(monkeypatch):
    feed = feed_with(monkeypatch, v1.Compose([v1.RandomCrop(24), v1.ToTensor(), v1.Normalize(0.5, 0.25)]))
    assert [type(step) for step in feed.train_pipeline.steps.values()] == [v2.RandomCrop]
    assert (feed.eval_shape, feed.eval_pipeline.normalize.std) == ((3, 24, 24), (0.25,))


def test_it_moves_masks_and_pads_them_with_ignored_pixels(monkeypatch):
    compose = v1.Compose([v1.Pad(2, 50), v1.RandomHorizontalFlip(), v1.ToTensor()])
    masks = "task=segmentation", "dataset._target_=script.Scenes", "+dataset.form=mask"
    batch = next(feed_with(monkeypatch, compose, None, *masks).training().batches())
    for pixels, target in zip(batch.images, batch.targets, strict=True):
        np.testing.assert_array_equal(pixels.amax(0) > 0.8, np.isin(target.mask, (1, 2)))
        assert (target.mask[:2] == 255).all() and pixels[0, 0, 0] == pytest.approx(50 / 255)


@pytest.mark.slow
def test_a_run_resumes_predicts_and_is_exported(monkeypatch, printed):
    folder = assert_resumes_exactly(monkeypatch, [*SCENES, *BOTH])
    assert "batched path (RandomCrop, RandomHorizontalFlip, normalise, RandomErasing)" in printed()
    model = visionrig.load(folder, device="cpu", trust_code=True)
    image = script.ready[0][0]
    torch.testing.assert_close(model.preprocess(image), script.test_transform(image))
    assert model.preprocess(Image.new("RGB", (90, 70))).shape == (3, 32, 32)
    cli("export", folder, "--trust-code", "--format", "pt2", "--out", "model.pt2")
    assert json.loads(Path("model.pt2.json").read_text())["resize"][0]["size"] == [32, 32]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([*BOTH, "norm=half"], "norm says otherwise"),
        (["+aug.eval._target_=script.train_transform"], "aug.eval.compose.RandomCrop is random"),
        ([BOTH[0], "+aug.eval._target_=script.data_transforms.other"], "normalise differently"),
        ([BOTH[0], "+aug.train.p=1"], "no setting 'aug.train.compose.p'"),
    ],
)
def test_what_contradicts_it_is_refused(more, message, monkeypatch):
    monkeypatch.setitem(script.data_transforms, "other", v1.Compose([v1.ToTensor()]))
    assert message in refusal("train", *SCENES, *more)


def test_the_transforms_of_torchvisions_weights_are_taken(monkeypatch):
    preset = ResNet18_Weights.DEFAULT.transforms()
    feed = feed_with(monkeypatch, preset, preset)
    images = next(feed.evaluation(np.arange(1)).batches()).images
    torch.testing.assert_close(images[0], preset(script.ready[0][0]), rtol=0, atol=0.02)


def test_a_compose_among_other_steps_stays_one_step():
    steps = "{_target_:V2.Compose,transforms:[{_target_:V2.RandomVerticalFlip}]}".replace("V2", v2.__name__)
    assert list(setup_of(*SCENES, f"+aug.train.both={steps}").feed.train_pipeline.per_image) == [
        "aug.train.both"
    ]
