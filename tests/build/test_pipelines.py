"""Each `aug` option against the pipeline that one would write by hand."""

import numpy as np
import pytest
import torch
from running import setup_of
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import visionrig
from visionrig.augment import Cutout, Letterbox, PadToMultiple
from visionrig.config.options import options

BILINEAR, BICUBIC = Mode.BILINEAR, Mode.BICUBIC
R, RC, CC, CJ, Pad = v2.Resize, v2.RandomCrop, v2.CenterCrop, v2.ColorJitter, v2.Pad
F, RRC = v2.RandomHorizontalFlip(), v2.RandomResizedCrop(224, interpolation=BILINEAR)
SMALL, DIGITS, PHOTOS = ["dataset=cifar10"], ["dataset=mnist"], ["dataset=cub200"]
CENTRE = [R(256, BILINEAR), CC(224)]
PEOPLE = (256, 128)

BY_HAND = {
    "none": (SMALL, [], []),
    "flip": (SMALL, [F], []),
    "pad_crop": (SMALL, [Pad(4), RC(32), F], []),
    "reflect_crop": (SMALL, [Pad(4, padding_mode="reflect"), F, RC(32)], []),
    "reflect_jitter": (SMALL, [Pad(2, padding_mode="reflect"), CJ(0.4, 0.4, 0.4, 0.1), RC(32), F], []),
    "pad_jitter": (SMALL, [Pad(4), RC(32), CJ(0.5, 0.5, 0.4, 0.05), F], []),
    "crop_jitter": ([*SMALL, "image_size=28"], [RC(28), F, CJ(0.3, 0.3, 0.3)], [CC(28)]),
    "edge_translate": (SMALL, [F, Pad(2, padding_mode="edge"), v2.RandomAffine(0, [0.05, 0.05]), CC(32)], []),
    "pad_to_32": (DIGITS, [Pad(2)], [Pad(2)]),
    "shift": ([*DIGITS, "image_size=32"], [Pad(4), RC(32)], [Pad(2)]),
    "pad_rotate": (
        PHOTOS,
        [R((128, 128), BILINEAR), Pad(8), RC(128), v2.RandomRotation(2.8, BILINEAR)],
        [R((128, 128))],
    ),
    "imagenet": (PHOTOS, [RRC, F], CENTRE),
    "autoaugment": (PHOTOS, [RRC, v2.AutoAugment()], CENTRE),
    "resize_crop": (PHOTOS, [R(256, BILINEAR), RC(224), F], CENTRE),
    "resize_crop_square": (PHOTOS, [R((256, 256), BILINEAR), RC(224), F], [R((224, 224))]),
    "center_pad": (PHOTOS, [R(448, BILINEAR), CC(448), Pad(42)], [R(448), CC(448), Pad(42)]),
    "reid": (PHOTOS, [R(PEOPLE, BILINEAR), F, Pad(10), RC(PEOPLE), v2.RandomErasing()], [R(PEOPLE)]),
    "reid_strong": (
        PHOTOS,
        [R(PEOPLE, BICUBIC), F, Pad(10), RC(PEOPLE), CJ(0.1, 0.1, 0.1, 0)],
        [R(PEOPLE, BICUBIC)],
    ),
    "reid_parts": (
        PHOTOS,
        [
            R(PEOPLE, BILINEAR),
            v2.RandomRotation(5),
            CJ(0.1, 0.1, 0.1),
            Pad(10),
            RC(PEOPLE),
            v2.RandomErasing(),
        ],
        [R(PEOPLE)],
    ),
    "weak_strong": (SMALL, [F, Pad(2, padding_mode="reflect"), RC(32)], []),
    "paired_crop": ([*SMALL, "image_size=40"], [RC(40, pad_if_needed=True), F], []),
    "paired_crop_unmirrored": (
        [*SMALL, "image_size=40"],
        [RC(40, pad_if_needed=True), v2.RandomHorizontalFlip(0.0)],
        [],
    ),
    "whole": (PHOTOS, [R((224, 224), BILINEAR)], [R((224, 224))]),
    "edge_pad": (DIGITS, [PadToMultiple(32, "edge", centred=True)], [Pad(2, padding_mode="edge")]),
    "letterbox": ([*DIGITS, "image_size=[56,60]"], [Letterbox([56, 60])], [R(56), Pad([2, 0], 128)]),
    "short_side": ([*SMALL, "image_size=32"], [R(32, BILINEAR, max_size=1333)], []),
    "tiles": ([*DIGITS, "image_size=10"], [PadToMultiple(10)], [Pad([0, 0, 2, 2])]),
    "erase": (SMALL, [v2.RandomErasing()], []),
    "cutout": (SMALL, [Cutout(0.5)], []),
    "randaugment": (SMALL, [v2.RandAugment()], []),
    "trivialaugment": (SMALL, [v2.TrivialAugmentWide()], []),
    "mixup": (SMALL, [v2.MixUp(alpha=0.2)], []),
    "cutmix": (SMALL, [v2.CutMix()], []),
}


def steps_of(pipeline):
    return list(pipeline.steps.values())


def described(step):
    public = {key: value for key, value in vars(step).items() if not key.startswith("_")}
    return type(step), {
        key: list(value) if isinstance(value, tuple) else value for key, value in public.items()
    }


def assert_evaluates_as(feed, steps, tolerance=0.0):
    normalize = feed.eval_pipeline.normalize
    by_hand = v2.Compose(
        [
            *steps,
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(normalize.mean, normalize.std),
        ]
    )
    batch = next(feed.evaluation(feed.data.rows("test")).batches())
    expected = torch.stack([by_hand(feed.data.images.open(row)) for row in batch.rows])
    torch.testing.assert_close(batch.images, expected, rtol=0, atol=tolerance)


def test_every_option_is_written_out_here():
    """Those for objects are compared with their pixels, and with transformers' own code, elsewhere."""
    assert set(BY_HAND) == set(options()["aug"]) - {"mosaic", "detr"}


@pytest.mark.parametrize("option", BY_HAND)
def test_an_option_is_the_pipeline_written_by_hand(option):
    data, train, evaluate = BY_HAND[option]
    feed = setup_of(*data, f"aug={option}").feed
    assert list(map(described, steps_of(feed.train_pipeline))) == list(map(described, train))
    assert_evaluates_as(feed, evaluate)
    assert feed.train_pipeline.is_per_image == (
        data is PHOTOS or option in ("edge_pad", "letterbox", "tiles")
    )


def test_further_views_are_those_written_by_hand():
    feed = setup_of(*SMALL, "aug=weak_strong").feed
    strong = [*BY_HAND["weak_strong"][1], v2.RandAugment(2, 10), Cutout(0.5)]
    assert list(map(described, steps_of(feed.train_views["strong"]))) == list(map(described, strong))
    assert not feed.eval_views

    feed = setup_of("dataset=market1501", "aug=reid_parts", "norm=none").feed
    batch = next(feed.evaluation(feed.data.rows("test")[:1]).batches())
    for view, rows, size in (("body", (4, 19), (128, 128)), ("limb", (14, 32), (160, 128))):
        band = feed.data.images.open(batch.rows[0]).crop((0, rows[0], 16, rows[1]))
        expected = v2.functional.pil_to_tensor(R(size)(band)) / 255
        torch.testing.assert_close(batch.views[view][0], expected, rtol=0, atol=2.01 / 255)


def test_options_stack_and_steps_can_be_changed_removed_and_switched_on():
    feed = setup_of(
        *SMALL, "aug=[pad_crop,randaugment,erase]", "aug.train.pad.padding=2", "~aug.train.flip"
    ).feed
    assert list(map(described, steps_of(feed.train_pipeline))) == list(
        map(described, [Pad(2), RC(32), v2.RandAugment(), v2.RandomErasing()])
    )
    switches = ["train.autoaugment", "train.augmix", "after_norm.erase", "after_norm.patch"]
    feed = setup_of(*PHOTOS, "aug=reid_strong", *(f"aug.{key}.enabled=true" for key in switches)).feed
    assert [type(step).__name__ for step in steps_of(feed.train_pipeline)[-4:]] == [
        "AutoAugment",
        "AugMix",
        "RandomErasing",
        "RandomPatch",
    ]


def test_mixed_sizes_are_brought_to_image_size_with_a_log_line(capsys):
    assert_evaluates_as(setup_of(*PHOTOS, "aug=none", "image_size=[40,56]").feed, [R((40, 56))])
    assert "mixed sizes are brought to image_size, 40 × 56" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos", "hamming"])
def test_each_interpolation_is_pillows(name):
    feed = setup_of(*SMALL, "image_size=48", f"interpolation={name}", "norm=none").feed
    assert feed.shape == (3, 48, 48)
    assert_evaluates_as(feed, [R(48, Mode(name))], tolerance=2.01 / 255)


@pytest.mark.parametrize(("data", "channels"), [(SMALL, 1), (DIGITS, 3), (PHOTOS, 1)])
def test_channels_convert_as_pillow_does(data, channels):
    feed = setup_of(*data, f"channels={channels}", "aug=none").feed
    assert_evaluates_as(feed, [v2.Grayscale(channels), R(feed.shape[1:])])


def test_measured_statistics_are_those_of_the_training_split():
    setup = setup_of(*SMALL)
    data = setup.feed.data
    values = data.images.array[data.rows("train")].reshape(-1, 3) / 255
    np.testing.assert_allclose(
        [setup.config.norm.arguments[key] for key in ("mean", "std")],
        [values.mean(0), values.std(0)],
        atol=1e-6,
    )


@pytest.mark.parametrize("data", ["mnist", "svhn", "usps", "notmnist", "mnist_m"])
def test_a_flip_on_digits_or_letters_warns(data, capsys):
    setup_of(f"dataset={data}", "aug=shift")
    assert "flips" not in capsys.readouterr().out
    setup_of(f"dataset={data}", "aug=pad_crop")
    assert "warning: aug.train.flip flips digits or letters" in capsys.readouterr().out


@pytest.mark.parametrize("step", ["visionrig.augment.AlternatingFlip", "plugins.nested_flip"])
def test_no_random_step_passes_for_evaluation(step):
    with pytest.raises(visionrig.UserError, match="is random"):
        setup_of("dataset=cifar10", f"+aug.eval.own._target_={step}")
