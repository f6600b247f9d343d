"""The DETR family, as tiny networks with random weights, beside transformers' own code."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from objects import write_detr
from PIL import Image
from running import BRIEF, cli, outcome, refusal, result, signal_in_step, weights
from torchvision.transforms.functional import to_tensor

import visionrig
from visionrig.errors import Interrupted

pytestmark = pytest.mark.slow


def assert_same_boxes(boxes, expected, pixels, confidence):
    assert len(boxes) == len(expected) > 0
    table = np.array(
        [[box[side] for side in ("left", "top", "right", "bottom", "confidence")] for box in boxes]
    )
    for own in expected:
        rivals = table[[box["label"] == own["label"] for box in boxes]]
        errors = np.abs(rivals - [*own["box"], own["score"]]) / [*[pixels] * 4, confidence]
        assert errors.max(1).min() < 1


def pipelines_boxes(name, photo, threshold):
    """Without rounding them, and within the image."""
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()
    image = Image.open(photo).convert("RGB")
    with torch.no_grad():
        outputs = model(**processor(image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold, [image.size[::-1]])
    return [
        {"label": model.config.id2label[label], "score": score, "box": np.clip(box, 0, image.size * 2)}
        for label, score, box in zip(
            *(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True
        )
    ]


@pytest.mark.parametrize("family", ["detr", "rt_detr_v2", "d_fine"])
def test_without_training_it_gives_the_boxes_of_transformers_and_then_needs_no_hub(family, data_dir, printed):
    write_detr(Path("weights"), family, ["right arrow", "left arrow"])
    settings = [f"data={data_dir}/arrows", "model=transformers", "model.name=weights", "trainer.epochs=0"]
    run = visionrig.run([*settings, "trainer.device=cpu", "loader.workers=0"])
    assert "never been trained" not in printed()
    photo = data_dir / "arrows/test/0.png"
    expected = pipelines_boxes("weights", photo, 0)
    shutil.rmtree("weights")
    (row,) = visionrig.load(run.dir, ["task.confidence=0"], device="cpu").predict(photo)
    assert_same_boxes(row["boxes"], expected, pixels=0.1, confidence=0.002)


@pytest.mark.parametrize("family", ["detr", "d_fine"])
def test_it_learns_new_classes_and_resumes_and_is_used(family, data_dir, monkeypatch):
    write_detr(Path("weights"), family, ["Left_Arrow", "cat", "dog"])
    if family == "d_fine":  # A third of its encoder's blocks are traced in far less time.
        config = Path("weights/config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | {"depth_mult": 0.34}))
    settings = [f"data={data_dir}/arrows", "model=transformers", "model.name=weights", *BRIEF.split()]
    settings += ["trainer.max_steps=3", "image_size=[64,96]"]
    straight = visionrig.run(settings).dir
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, 1, signal.SIGTERM)
        visionrig.run([*settings, "name=cut"])
    cli("resume", "outputs/cut")
    assert outcome("outputs/cut") == outcome(straight)
    model, photo = (
        visionrig.load(straight, ["task.confidence=0"], device="cpu"),
        data_dir / "arrows/test/0.png",
    )
    assert (model.model.outputs, result(straight)["classes"]) == ([0, 3], ["left arrow", "right arrow"])
    assert model.embed(photo).ndim == 2
    later = visionrig.run(
        [*settings, f"init_from={straight}", "dataset.classes=[left arrow]", "optimizer.lr=1e-9"]
    )
    before, after = (weights(folder, "best.pt") for folder in (straight, later.dir))
    name = next(name for name in after if after[name].shape != before[name].shape)
    torch.testing.assert_close(after[name][:3], before[name][:3])

    cli("export", straight, "task.confidence=0", "--format", "pt2", "--out", "model.pt2")
    pixels = to_tensor(Image.open(photo).resize((96, 64), Image.BILINEAR))
    rows = torch.export.load("model.pt2").module()(pixels.expand(3, -1, -1, -1))
    ((_, _, objects),) = model.labels(photo)
    np.testing.assert_allclose(rows[rows[:, 6] == 2, 4].detach(), objects.scores, atol=1e-4)


def test_another_kind_of_model_is_refused(data_dir):
    write_detr(Path("weights"), "detr", ["cat"])
    Path("weights/config.json").write_text('{"model_type": "yolos"}')
    assert "is a yolos" in refusal(
        "train", f"data={data_dir}/arrows", "model=transformers", "model.name=weights"
    )


@pytest.mark.realdata
def test_detrs_real_weights_give_the_boxes_of_transformers(real_data):
    run = visionrig.run(
        [
            f"data={real_data}/coco_tiny",
            "model=transformers",
            "trainer.epochs=0",
            "dataset.max_images=2",
            "split=none",
        ]
    )
    model = visionrig.load(run.dir, ["task.confidence=0.5"], device="cpu")
    for photo in sorted(Path(real_data, "coco_tiny/val2017").iterdir())[:3]:
        expected = pipelines_boxes("facebook/detr-resnet-50", photo, 0.5)
        assert_same_boxes(model.predict(photo)[0]["boxes"], expected, pixels=1, confidence=0.02)
