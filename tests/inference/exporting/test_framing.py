import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment import Letterbox
from visionrig.augment.placement import Placement, corners
from visionrig.data.stores.images import ArrayImages
from visionrig.errors import UserError
from visionrig.inference.exporting.framing import Framing

SIZES = (37, 91), (120, 45), (9, 14), (32, 32), (1, 60)
STEPS = {
    **{
        name: [("Resize", {"size": [20, 28], "interpolation": name})]
        for name in ("bilinear", "bicubic", "lanczos", "hamming")
    },
    "crop": [("Resize", {"size": 27, "interpolation": "bicubic"}), ("CenterCrop", {"size": 24})],
    "crop beyond the image": [("CenterCrop", {"size": [40, 41]})],
    "letterbox": [("Letterbox", {"size": [24, 32], "fill": 114})],
    "padding": [("Resize", {"size": [16, 16]}), ("Pad", {"padding": [2, 3], "padding_mode": "edge"})],
    "twice": [("Resize", {"size": [40, 30]}), ("Resize", {"size": 20}), ("CenterCrop", {"size": 16})],
}


def build(kind, settings):
    if kind == "Letterbox":
        return Letterbox(**settings)
    modes = (
        {"interpolation": InterpolationMode(settings["interpolation"])} if "interpolation" in settings else {}
    )
    return getattr(v2, kind)(**settings | modes)


def framing_of(steps):
    libraries = {"Letterbox": "visionrig.augment"}
    return Framing(
        [{"step": f"{libraries.get(kind, 'torchvision.transforms.v2')}.{kind}", **own} for kind, own in steps]
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", STEPS)
def test_the_pixels_are_pillows(name, size):
    """Pillow may resize the two axes in the other order, and it rounds between them."""
    pixels = np.random.default_rng(0).integers(50, 200, size=(*size, 3), dtype=np.uint8)
    expected = np.asarray(v2.Compose([build(*step) for step in STEPS[name]])(Image.fromarray(pixels)))
    found = (
        (255 * framing_of(STEPS[name])(torch.from_numpy(pixels)[None])[0]).round()[0].permute(1, 2, 0).numpy()
    )
    assert np.abs(found - expected).max() <= 2 and np.abs(found - expected).mean() < 0.35


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["bilinear", "letterbox"])
def test_points_and_planes_go_back_as_the_runs_own_do(name, size):
    picture, moved = build(*STEPS[name][0])(Image.new("RGB", size[::-1]), corners(size))
    place = Placement(size, (picture.height, picture.width), moved["corners"].numpy().ravel())
    _, frame = framing_of(STEPS[name])(torch.zeros(1, *size, 3))
    planes = torch.rand(2, *place.shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(frame.planes_back(planes), place.planes_back(planes), atol=1e-4, rtol=0)
    boxes = np.array([[3, 11.5, 17, 12.5]], np.float32)
    found = frame.points_back(torch.from_numpy(boxes).view(2, 2))
    np.testing.assert_allclose(found.view(1, 4), place.boxes_back(boxes), atol=1e-3)


@pytest.mark.parametrize(
    "step", [("Resize", {"size": 20}), ("Resize", {"size": [8, 8], "max_size": 9}), ("Grayscale", {})]
)
def test_other_steps_are_refused(step):
    with pytest.raises(UserError, match="its eval step"):
        framing_of([step])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", STEPS)
def test_reading_an_image_gives_what_a_graph_makes_of_it(name, size):
    pixels = np.random.default_rng(0).integers(50, 200, size=(1, *size, 3), dtype=np.uint8)
    framing = framing_of(STEPS[name])
    expected, expected_frame = framing(torch.from_numpy(pixels))
    found, frame = framing.read(ArrayImages(pixels), 0, 3)
    torch.testing.assert_close(found, expected, atol=2.01 / 255, rtol=0)
    torch.testing.assert_close((frame.start, frame.scale), (expected_frame.start, expected_frame.scale))
