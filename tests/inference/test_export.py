import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import samples
import torch
from PIL import ExifTags, Image
from running import TINY, cli, refusal

import visionrig


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [[], ["norm=bgr255", "model=resnet20", "model.blocks=1", "optimizer.lr=0.001"]]
)
def test_both_formats_give_the_models_logits_for_any_batch(settings):
    folder = visionrig.run([*TINY, *settings]).dir
    cli("export", folder, "--out", "net.onnx")
    cli("export", folder, "--format", "pt2")
    model, session = visionrig.load(folder, device="cpu"), onnxruntime.InferenceSession("net.onnx")
    program = torch.export.load(folder / "model.pt2").module()
    for count in (1, 5):
        pixels = samples.pixels(count)
        expected = model.model(torch.stack([model.preprocess(each) for each in pixels])).detach()
        images = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).contiguous()
        for logits in (
            program(images),
            torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0]),
        ):
            torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    notes = json.loads(Path("net.onnx.json").read_text())
    assert notes == json.loads(session.get_modelmeta().custom_metadata_map["visionrig.json"])
    assert (notes["classes"], notes["resize"][0]["size"]) == (model.classes, [32, 32])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("visionrig.errors.find_spec", lambda _: None)
    assert 'pip install "visionrig[onnx]"' in refusal("export", visionrig.run(TINY).dir)


@pytest.mark.slow
def test_the_manuals_script_answers_as_predict_does():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    exec(page.partition("`serve.py`:\n\n```python")[2].partition("```")[0], script := {})
    samples.class_folders(Path("photos"), ["cat", "dog"], each=8, photos=True)
    settings = ["dataset=folder", "dataset.root=photos", "aug=imagenet", "image_size=32", "crop_fraction=0.9"]
    folder = visionrig.run([*TINY, *settings, "interpolation=bicubic"]).dir
    cli("export", folder)
    generator, exif = np.random.default_rng(0), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(generator.integers(256, size=(47, 61, 3), dtype="u1")).save("turned.jpg", exif=exif)
    Image.fromarray(generator.integers(256, size=(50, 50, 4), dtype="u1")).save("clear.png")
    for row in visionrig.load(folder, device="cpu").predict(["turned.jpg", "clear.png"]):
        chances = script["classify"](folder / "model.onnx", row["path"])
        assert chances[row["label"]] == pytest.approx(row["confidence"], abs=2e-6)
