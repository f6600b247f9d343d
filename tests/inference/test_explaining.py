from pathlib import Path

import numpy as np
import pytest
import samples
import timm
import torch
import torchvision
from PIL import Image
from reading import table
from running import TINY, cli, refusal

import visionrig
from visionrig.models.activation_maps import activation_map

pytestmark = pytest.mark.slow

SIDE = 24


def write_scenes(root, count, seed):
    """Synthetic blotches, each with one square whose stripes are its class. Gives the squares' corners."""
    rng, corners = np.random.default_rng(seed), {}
    for number in range(count):
        blotches = Image.fromarray(rng.integers(0, 256, (8, 14, 3), np.uint8))
        pixels = np.array(blotches.resize((140, 80), Image.Resampling.BICUBIC))
        x, y = rng.integers(36, 104 - SIDE), rng.integers(6, 74 - SIDE)
        stripes = np.tile(np.arange(SIDE) // 4 % 2 * 120 + 60, (SIDE, 1))
        pixels[y : y + SIDE, x : x + SIDE] = (stripes.T if number % 2 else stripes)[..., None]
        (file := root / "ab"[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
        corners[str(file)] = x, y
    return corners


def test_the_peak_lies_on_the_object_in_the_original_and_not_with_random_weights():
    write_scenes(Path("train"), 120, 0)
    corners = write_scenes(Path("new"), 40, 1)
    settings = [
        *TINY[1:],
        "dataset=folder",
        "dataset.root=train",
        "aug=imagenet",
        "aug.train.crop.scale=[0.5,1]",
    ]

    def share_on_the_object(epochs):
        run = visionrig.run([*settings, "image_size=48", "model.widths=[8,16]", f"trainer.epochs={epochs}"])
        cli("explain", run.dir, "new", "--out", f"maps{epochs}")
        lines = table(f"maps{epochs}/maps.csv")
        assert len(lines) == 40 and Image.open(lines[0]["map"]).size == (140, 80)
        offsets = np.array(
            [np.subtract((int(each["x"]), int(each["y"])), corners[each["path"]]) for each in lines]
        )
        return ((offsets >= 0) & (offsets < SIDE)).all(1).mean()

    assert share_on_the_object(8) >= 0.9
    assert share_on_the_object(0) < 0.5


@pytest.mark.parametrize(
    ("build", "sides", "layer", "grid"),
    [
        (lambda: timm.create_model("test_resnet"), (128, 192), "layer4", (4, 6)),
        (
            lambda: timm.create_model("test_vit", depth=2, img_size=(64, 96)),
            (64, 96),
            "blocks.1.norm1",
            (4, 6),
        ),
        (lambda: timm.create_model("test_convnext"), (128, 128), "norm_pre", (4, 4)),
        (
            lambda: timm.models.SwinTransformer(
                64, embed_dim=8, depths=(1, 1), num_heads=(1, 1), window_size=4
            ),
            (64, 64),
            "norm",
            (8, 8),
        ),
        (
            lambda: torchvision.models.VisionTransformer(64, 16, 2, 2, 8, 8),
            (64, 64),
            "encoder.layers.encoder_layer_1.ln_1",
            (4, 4),
        ),
    ],
)
def test_the_layer_is_found(build, sides, layer, grid):
    net = build().eval().requires_grad_(False)
    for parameter in net.parameters():  # Some layers start at zero.
        parameter.add_(torch.randn_like(parameter) / 20)
    evidence, found = activation_map(net, torch.randn(3, *sides), torch.max)
    assert (found, evidence.shape) == (layer, grid)


def test_with_average_pooling_the_map_is_the_classic_cam():
    net, image = timm.create_model("test_resnet").eval(), torch.randn(3, 128, 128)
    cam = torch.einsum("c,chw->hw", net.fc.weight[7], net.forward_features(image[None])[0])
    torch.testing.assert_close(activation_map(net, image, lambda outputs: outputs[7])[0] * 16, cam.detach())


def test_a_named_layer_is_explained_as_it_was_before_an_in_place_step():
    convolution, image = torch.nn.Conv2d(3, 2, 1), torch.randn(3, 4, 4)
    net = torch.nn.Sequential(convolution, torch.nn.Hardtanh(-0.3, 0.3, inplace=True))
    before = convolution(image).detach()
    evidence, _ = activation_map(net, image, lambda outputs: outputs.sum(), "0")
    torch.testing.assert_close(evidence, (before * (before.abs() < 0.3)).sum(0))


def test_what_has_no_map_is_refused(reference):
    photo = samples.save_image(Path("x.png"))
    run = visionrig.run([*TINY[:1], *TINY[2:], "model=mlp"]).dir
    assert "No layer of this model" in refusal("explain", run, photo)
    assert "Did you mean" in refusal("explain", run, photo, "--label", "thing 77")
    assert "predict draws" in refusal("explain", reference("counting"), photo)


def test_embeddings_are_what_the_head_takes_and_a_bad_file_is_named(reference):
    run = reference("classification")
    files = sorted(samples.class_folders(Path("new"), "a").rglob("*.png"))
    Path("new/a/broken.png").write_text("no picture")
    assert "1 of 5 files were not embedded" in refusal("embed", run, "new")
    stored, model = np.load("embeddings.npz"), visionrig.load(run, device="cpu")
    assert stored["paths"].tolist() == list(map(str, files))
    np.testing.assert_allclose(model.embed(files), stored["embeddings"], atol=1e-6)
    head = [each for each in model.model.modules() if isinstance(each, torch.nn.Linear)][-1]
    logits = model.model(torch.stack(list(map(model.preprocess, files))))
    torch.testing.assert_close(head(torch.from_numpy(stored["embeddings"])), logits)
    with pytest.raises(visionrig.UserError, match=r"broken\.png cannot be embedded"):
        model.embed("new")
