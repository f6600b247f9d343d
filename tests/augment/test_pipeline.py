import io

import numpy as np
import pytest
import samples
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from visionrig import UserError
from visionrig.augment import AlternatingFlip, Normalize, RandomPatch
from visionrig.augment.pipeline import plan
from visionrig.augment.resize import draw_boxes
from visionrig.data.stores.decode import decode
from visionrig.randomness import Draws

PLAIN = Normalize(0, 1)
STEPS = {
    "resize": v2.Resize(40),
    "blur": v2.GaussianBlur(3),
    "crop": v2.RandomCrop(32),
    "flip": v2.RandomHorizontalFlip(),
}


def through(pipeline, pictures):
    draws = Draws.of(0, np.arange(len(pictures)))
    sizes = np.array([picture.size[::-1] for picture in pictures])
    return pipeline.augment(
        pipeline.prepare([lambda shrink=1, rows=0, p=p: p for p in pictures], sizes, draws), draws
    )


def test_the_longest_known_tail_is_batched_and_the_log_names_the_step_that_decided():
    pipeline = plan(STEPS, PLAIN, in_memory=True)
    assert (list(pipeline.per_image), list(pipeline.batched)) == (["resize", "blur"], ["crop", "flip"])
    assert "because blur (GaussianBlur)" in pipeline.describe()


def test_photos_are_batched_once_they_have_one_size():
    assert list(plan(STEPS, PLAIN, in_memory=False).batched) == ["flip"]


def test_the_reference_batches_no_step():
    assert not plan(STEPS, PLAIN, in_memory=True, reference=True).batched


def test_a_users_step_may_change_the_size_before_a_batched_crop():
    pipeline = plan({"own": v2.RandomResize(34, 60), "crop": v2.RandomCrop(32)}, PLAIN, in_memory=True)
    assert through(pipeline, list(map(Image.fromarray, samples.pixels(8)))).shape == (8, 32, 32, 3)


def test_a_step_after_one_that_returns_numpy_is_not_skipped():
    pipeline = plan({"own": np.asarray, "invert": v2.RandomInvert(1)}, PLAIN, in_memory=True)
    assert np.array_equal(
        through(pipeline, list(map(Image.fromarray, samples.pixels(2)))), 255 - samples.pixels(2)
    )


def test_a_step_that_makes_floats_is_refused():
    pipeline = plan({"own": lambda image: np.asarray(image) / 255}, PLAIN, in_memory=True)
    with pytest.raises(UserError, match=r"own returned float64.*after_norm"):
        through(pipeline, [Image.new("RGB", (8, 8))])


@pytest.mark.parametrize("step", [v2.Resize(64), v2.RandomResizedCrop(64, scale=(0.5, 1))])
def test_a_large_jpeg_decodes_smaller_to_nearly_the_same_picture(step):
    file = io.BytesIO()
    Image.fromarray(samples.pixels(1, 1203, 1601)[0]).save(file, "JPEG")
    widths = []

    def opener(shrink):
        picture = decode(file.getvalue(), shrink)[0]
        widths.append(picture.width)
        return picture

    pipeline = plan({"first": step, "crop": v2.CenterCrop(64)}, PLAIN, in_memory=False)
    quick, full = (
        pipeline.prepare([each], np.array([[1203, 1601]]), Draws.of(0))[0]
        for each in (opener, lambda _: opener(1))
    )
    assert widths[0] <= 401 < widths[1]
    assert (quick.float() - full.float()).abs().mean() < 1


def flat_batch(after_norm, seed=0):
    """Image n has the value n + 1 everywhere, and the label n."""
    images = (torch.arange(1, 9, dtype=torch.uint8)[:, None, None, None]).expand(8, 16, 16, 3).contiguous()
    pipeline = plan({}, Normalize(0, 1, scale=255), after_norm, in_memory=True)
    return pipeline.finish(images, torch.arange(8), 8, Draws.of(seed, np.arange(8)))


@pytest.mark.parametrize(
    "mixers", [{"a": v2.MixUp()}, {"b": v2.CutMix()}, {"a": v2.MixUp(), "b": v2.CutMix()}]
)
def test_mixed_labels_have_the_shares_of_the_mixed_pixels(mixers):
    for seed in range(3):
        images, shares = flat_batch(mixers, seed)
        torch.testing.assert_close(images.mean((1, 2, 3)), shares @ torch.arange(1.0, 9))
        assert ((shares > 0).sum(1) == 2).all()
        assert torch.equal(images, flat_batch(mixers, seed)[0])


def test_a_random_patch_comes_from_another_image_and_keeps_the_label():
    images, labels = flat_batch({"patch": RandomPatch(p=1)})
    assert labels.tolist() == list(range(8))
    assert [set(image.unique().tolist()) for image in images] == [{n + 1, (n - 1) % 8 + 1} for n in range(8)]


def test_mixup_before_the_normalisation_is_refused():
    with pytest.raises(UserError, match=r"aug\.after_norm"):
        plan({"mix": v2.MixUp()}, PLAIN, in_memory=True)


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomHorizontalFlip(),
        AlternatingFlip(),
        v1.RandomHorizontalFlip(),
        v1.RandomApply([v1.RandAugment()]),
        torch.nn.Sequential(v2.RandomRotation(9)),
    ],
)
def test_a_step_that_would_move_the_pixels_away_from_their_targets_is_refused(step):
    with pytest.raises(UserError, match="late would move or mix"):
        plan({}, PLAIN, {"erase": v1.RandomErasing(), "late": step}, in_memory=False, spatial=True)


def test_an_alternating_flip_after_the_norm_is_refused_where_it_would_flip_at_random():
    assert plan({}, PLAIN, {"flip": AlternatingFlip()}, in_memory=False).describe().endswith("flip)")
    with pytest.raises(UserError, match="only on the batched path"):
        plan({}, PLAIN, {"flip": AlternatingFlip()}, in_memory=True, reference=True)


@pytest.mark.parametrize("form", [np.asarray, Image.fromarray])
@pytest.mark.parametrize("mode", [v2.InterpolationMode.BICUBIC, v2.InterpolationMode.LANCZOS])
def test_a_photos_random_resized_crop_is_pillows_to_rounding(form, mode):
    photo, step = samples.pixels(1, 90, 120)[0], v2.RandomResizedCrop((40, 56), interpolation=mode)
    sizes, draws = np.array([[90, 120]]), Draws.of(3)
    (result,) = plan({"crop": step}, PLAIN, in_memory=False).prepare(
        [lambda shrink=1, rows=0: form(photo)], sizes, draws
    )
    box = draw_boxes(step, sizes, draws.at("crop"))[0].tolist()
    expected = v2.functional.resized_crop(Image.fromarray(photo), *box, [40, 56], mode)
    assert np.abs(result[0].numpy() - np.asarray(expected, float)).max() <= 2
