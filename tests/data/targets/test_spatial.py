"""Masks, boxes and points stay on their objects: a white square, which can be found again in the pixels."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from objects import instances_of, pixels_of
from PIL import Image
from torchvision.transforms import v2

from visionrig.augment import Letterbox, Mosaic, Normalize, PadToMultiple
from visionrig.augment.operations import moves_pixels
from visionrig.augment.pipeline import plan
from visionrig.augment.placement import Placement, corners
from visionrig.build.steps import build_steps
from visionrig.config.groups import AugConfig
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.masks import IGNORED, Mask
from visionrig.data.targets.points import Points
from visionrig.data.targets.poses import Poses, Skeleton
from visionrig.randomness import Draws

V2, OWN = "torchvision.transforms.v2.", "visionrig.augment."
FIXED = {
    f"{V2}Pad": {"padding": [3, 9, 0, 5], "fill": 1},
    f"{V2}CenterCrop": {"size": [70, 90]},
    f"{V2}Resize": {"size": [57, 121]},
    f"{OWN}Letterbox": {"size": 96, "fill": 1},
    f"{OWN}PadToMultiple": {"multiple": 32, "centred": True},
    f"{OWN}Band": {"top": 0.1, "bottom": 0.9},
}
STEPS = FIXED | {
    f"{V2}RandomCrop": {"size": 80, "pad_if_needed": True, "fill": 1},
    f"{V2}RandomHorizontalFlip": {},
    f"{V2}RandomVerticalFlip": {},
    f"{V2}RandomResizedCrop": {"size": 80, "scale": [0.5, 1]},
    f"{V2}RandomResize": {"min_size": 50, "max_size": 120},
    f"{V2}RandomShortestSize": {"min_size": [60, 100]},
    f"{V2}ScaleJitter": {"target_size": [100, 100], "scale_range": [0.7, 1.5]},
    f"{V2}RandomZoomOut": {"side_range": [1, 2], "fill": 1},
    f"{V2}RandomRotation": {"degrees": 40, "fill": 1},
    f"{V2}RandomAffine": {"degrees": 20, "translate": [0.1, 0.1], "scale": [0.8, 1.2], "shear": 10},
    f"{V2}RandomPerspective": {"distortion_scale": 0.3, "fill": 1},
    f"{V2}ElasticTransform": {"alpha": 10.0},
    f"{V2}RandomIoUCrop": {"min_scale": 0.7},
}
FLOOR = 40  # the backdrop's grey, which no padding has


def scene(height, width, down, across):
    top, left = int(down * (height - 24)), int(across * (width - 24))
    mask = np.zeros((height, width), np.uint8)
    mask[top : top + 24, left : left + 24] = 1
    box, point = np.float32([[left, top, left + 24, top + 24]]), np.float32([[left + 11.5, top + 11.5]])
    return Image.fromarray(mask * (255 - FLOOR) + FLOOR), (
        Mask(mask),
        Boxes(box, np.array([7])),
        Points(point),
    )


def built(names):
    steps = {str(n): {"_target_": name, **STEPS[name]} for n, name in enumerate(names)}
    return build_steps(AugConfig(train=steps), "train", spatial=True)


def moved(names, image, parts, seed=0):
    pipeline = plan(built(names), Normalize(0, 1), in_memory=False, spatial=True)
    [(image, parts)] = pipeline.run_random([pipeline.run_fixed((image, parts))], Draws.of(seed))
    pixels = np.atleast_3d(np.array(image))
    return pixels[..., 0], parts


def together(targets):
    """A mask, boxes and points go through the steps as one, and so with the same draws."""
    return {
        name: each
        for target in targets[::-1]
        for name, each in target.to_tv_tensors(targets[0].mask.shape).items()
    }


def extent(found):
    rows, columns = np.nonzero(found)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


scenes = st.builds(
    scene, st.integers(64, 110), st.integers(64, 110), st.floats(0.3, 0.7), st.floats(0.3, 0.7)
)


def test_every_geometric_step_is_tried():
    stock = {
        V2 + name for name in dir(v2) if getattr(getattr(v2, name), "__module__", "") == v2.Pad.__module__
    }
    assert stock - set(STEPS) == {f"{V2}FiveCrop", f"{V2}TenCrop"}  # which give several images
    assert all(map(moves_pixels, built(STEPS).values()))


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
@settings(max_examples=12)
@given(scenes, st.integers(0, 999))
def test_targets_stay_on_their_object(name, scene, seed):
    image, targets = scene
    pixels, parts = moved([name], image, together(targets), seed)
    (after, boxes, points), white = (
        (each.from_tv_tensors(parts, pixels.shape) for each in targets),
        pixels > 147,
    )
    assert after.mask.dtype == np.uint8
    assert set(np.unique(after.mask)) <= {0, 1, IGNORED}
    assert (white & (after.mask == 1)).sum() > 0.8 * (white | (after.mask == 1)).sum()
    assert (
        (pixels < FLOOR / 2) != (after.mask == IGNORED)
    ).mean() < 0.04  # padding is ignored, whatever its fill
    np.testing.assert_allclose(boxes.boxes, [extent(white)], atol=2.5)
    assert boxes.labels.tolist() == [7]
    ((x, y),) = points.points
    assert white[round(y), round(x)]
    if extent(white).min() > 0 and (extent(white)[2:] < pixels.shape[::-1]).all():  # none of it is cut off
        np.testing.assert_allclose([y, x], np.argwhere(white).mean(0), atol=2)


def two_squares(height, width, down, across):
    """A red square that overlaps a green one, as instances and as poses. Each has a blue dot as its point."""
    top, left = int(down * (height - 36)), int(across * (width - 36))
    planes = np.zeros((3, height, width), bool)
    corners = np.array([[left, top], [left + 12, top + 12]])
    for plane, (x, y) in zip(planes, corners, strict=False):
        plane[y : y + 24, x : x + 24] = True
    points = corners + np.array([[8, 8], [16, 16]])
    for x, y in points:
        planes[2, y - 2 : y + 2, x - 2 : x + 2] = True
    instances = instances_of(planes[:2], [0, 1])
    poses = Poses.of(instances.bare(), points[:, None], np.full((2, 1), 2), Skeleton(["dot"]), np.ones(2))
    return Image.fromarray(np.uint8(255 * planes.transpose(1, 2, 0))), instances, poses


def assert_on_their_colours(image, instances, poses, least_overlap=0.85):
    planes = np.array(image).transpose(2, 0, 1) / 255
    for label in (0, 1):
        mask, drawn = pixels_of(instances)[instances.labels == label].any(0), planes[label] > 0.55
        assert (mask & drawn).sum() >= least_overlap * (mask | drawn).sum()
    for mask, box in zip(pixels_of(instances), instances.boxes, strict=True):
        np.testing.assert_allclose(box, extent(mask), atol=1.5)
    for x, y in poses.points[poses.flags > 0].astype(int):
        assert planes[2, max(0, y - 1) : y + 1, max(0, x - 1) : x + 1].max() > 0.55


squares = st.builds(
    two_squares, st.integers(64, 110), st.integers(64, 110), st.floats(0.3, 0.7), st.floats(0.3, 0.7)
)


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
@settings(max_examples=8)
@given(squares, st.integers(0, 999))
def test_overlapping_masks_and_keypoints_stay_on_their_objects(name, scene, seed):
    image, *targets = scene
    pipeline = plan(built([name]), Normalize(0, 1), in_memory=False, spatial=True)
    after = []
    for target in targets:
        start = pipeline.run_fixed((image, target.to_tv_tensors(image.size[::-1])))
        [(picture, parts)] = pipeline.run_random([start], Draws.of(seed))
        after.append(target.from_tv_tensors(parts, picture.size[::-1]))
    assert_on_their_colours(picture, *after)
    assert after[1].flags.any() or "Crop" in name


@pytest.mark.parametrize("step", [v2.Resize((147, 93)), v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)])
def test_a_resize_or_a_mirror_shifts_no_target_by_a_fraction_of_a_pixel(step):
    image, instances, poses = two_squares(100, 100, 0.4, 0.6)

    def middle(weights):
        return (np.indices(weights.shape)[::-1] * weights).sum((1, 2)) / weights.sum() + 0.5

    red, _, blue = np.array(step(image)).transpose(2, 0, 1)
    for target in (instances, Mask(np.uint8(pixels_of(instances)[0])), poses):
        after = target.from_tv_tensors(
            step(image, copy.deepcopy(target.to_tv_tensors((100, 100))))[1], red.shape
        )
        if target is poses:
            np.testing.assert_allclose(after.points.mean((0, 1)), middle(blue), atol=0.15)
        else:
            mask = pixels_of(after)[0] if target is instances else after.mask
            np.testing.assert_allclose(middle(mask), middle(red > 127), atol=0.05)


@settings(max_examples=20)
@given(st.lists(squares, min_size=4, max_size=4), st.integers(0, 999))
def test_a_mosaic_keeps_targets_on_their_objects(scenes, seed):
    images, *kinds = zip(*scenes, strict=True)
    after = []
    for targets in kinds:
        samples = [
            (image, own.to_tv_tensors(image.size[::-1])) for image, own in zip(images, targets, strict=True)
        ]
        canvas, placed = Mosaic().lay_out((100, 120), samples, Draws.of(seed))
        first, *others = (
            own.from_tv_tensors(parts, (100, 120)) for own, parts in zip(targets, placed, strict=True)
        )
        after.append(first.joined(others))
    assert_on_their_colours(canvas, *after, least_overlap=0.75)  # Slivers lose their masks.


def test_a_dropped_box_takes_its_mask_and_its_points_along():
    image, instances, poses = two_squares(100, 100, 0, 0)
    step = v2.Compose(
        [v2.Pad([-26, 0, 0, 0]), v2.SanitizeBoundingBoxes(labels_getter=lambda both: both[1]["labels"])]
    )
    masks, points = (
        own.from_tv_tensors(step(image, own.to_tv_tensors((100, 100)))[1], (100, 74))
        for own in (instances, poses)
    )
    assert (masks.labels.tolist(), masks.areas.tolist()) == ([1], [240])
    assert (points.labels.tolist(), points.points.tolist()) == ([1], [[[2, 28]]])


def test_what_leaves_the_image_is_dropped():
    image, targets = scene(110, 110, 0, 0)
    _, parts = v2.CenterCrop(40)(image, together(targets))
    _, boxes, points = (each.from_tv_tensors(parts, (40, 40)) for each in targets)
    assert (len(boxes.boxes), len(boxes.labels), len(points.points)) == (0, 0, 0)


@given(scenes, st.lists(st.sampled_from(list(FIXED)), min_size=1, max_size=2))
def test_predictions_find_their_way_back(scene, names):
    image, (target, boxes, _) = scene
    pixels, parts = moved(names, image, corners(target.mask.shape))
    place = Placement(target.mask.shape, pixels.shape, parts["corners"].numpy().ravel())
    back = place.planes_back(torch.from_numpy(pixels).float()[None])[0].numpy() > 147
    np.testing.assert_allclose(extent(back), boxes.boxes[0], atol=2)
    np.testing.assert_allclose(place.boxes_back(extent(pixels > 147)[None]), boxes.boxes, atol=2)


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from(["L", "RGB"]))
def test_a_letterbox_is_exactly_square(height, width, mode):
    assert Letterbox(416)(Image.new(mode, (width, height))).size == (416, 416)


def test_the_frames_of_the_usual_examples():
    boxed = np.asarray(Letterbox(416)(Image.new("L", (500, 333))))
    assert boxed[:, 0].tolist() == [128] * 69 + [0] * 277 + [128] * 70
    params = PadToMultiple(32, centred=True).make_params([Image.new("L", (101, 101))])
    assert params["padding"] == [13, 13, 14, 14]
