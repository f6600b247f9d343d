import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import samples
import torch
from PIL import Image
from reading import table
from running import TINY, cli, refusal, result, train_on_vit, train_task

import visionrig
from visionrig.inference.exporting import writing
from visionrig.models.object_head import ObjectHead
from visionrig.models.regions import cell_middles
from visionrig.tasks import Classification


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
        expected /= result(folder)["chosen"]["confidence_temperature"]
        images = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).contiguous()
        for logits in (
            program(images),
            torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0]),
        ):
            torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    assert [(own.domain, own.version) for own in onnx.load("net.onnx").opset_import] == [("", 20)]
    assert str(Path(visionrig.__file__).parent).encode() not in Path("net.onnx").read_bytes()
    notes = json.loads(Path("net.onnx.json").read_text())
    assert notes == json.loads(session.get_modelmeta().custom_metadata_map["visionrig.json"])
    assert (notes["classes"], notes["resize"][0]["size"]) == (model.classes, [32, 32])


def test_a_missing_extra_is_named(reference, monkeypatch):
    run = reference("classification")
    monkeypatch.setattr("visionrig.errors.find_spec", lambda _: None)
    assert 'pip install "visionrig[onnx]"' in refusal("export", run)


def pictures():
    rng = np.random.default_rng(0)
    for number, size in enumerate([(47, 61), (90, 33), (32, 32), (7, 5)]):
        Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype="u1")).resize(size).save(f"{number}.png")
        yield f"{number}.png"


@pytest.mark.slow
def test_the_manuals_five_lines_answer_as_an_ensemble_does():
    page = (Path(__file__).parents[3] / "docs/export.md").read_text("utf-8")
    script = page.partition("`classify.py`:\n\n```python\n")[2].partition("```")[0]
    assert len(list(filter(None, script.splitlines()))) == 5
    samples.class_folders(Path("photos"), ["cat", "dog"], each=8, photos=True)
    settings = [*TINY, "dataset=folder", "dataset.root=photos"]
    cropped = ["aug=imagenet", "image_size=32", "crop_fraction=0.9", "interpolation=bicubic", "task.tta=flip"]
    runs = [visionrig.run([*settings, *more]).dir for more in (cropped, ["image_size=16"])]
    assert "needs --with-preprocessing" in refusal("export", runs[0], "--with", runs[1])
    cli("export", runs[0], "--with", runs[1], "--with-preprocessing", "--out", "pets.onnx")
    for row in visionrig.load(runs, device="cpu").predict(list(pictures())):
        exec(script.replace("photo.jpg", row["path"]), names := {})
        assert names["probabilities"][["cat", "dog"].index(row["label"])] == pytest.approx(
            row["confidence"], abs=1e-3
        )


def assert_same_answers(file, runs, settings=()):
    files = list(pictures())
    expected = visionrig.load(runs, settings, device="cpu").predict(files)
    for ours, theirs in zip(expected, visionrig.load(file).predict(files), strict=True):
        ours.pop("unfamiliar", None)
        assert list(ours) == list(theirs)
        if "mask" in ours:
            assert np.mean(np.asarray(ours["mask"]) == np.asarray(theirs["mask"])) > 0.98
        elif "boxes" in ours:
            assert ours["boxes"].columns == theirs["boxes"].columns
            best = [
                {
                    name: own["boxes"][0][name]
                    for name in own["boxes"].columns
                    if name not in ("area", "outline")
                }
                for own in (ours, theirs)
            ]
            assert best[1] == pytest.approx(best[0], abs=0.3)
        else:
            assert theirs == {
                name: pytest.approx(own, 2e-3, 2e-3) if isinstance(own, float) else own
                for name, own in ours.items()
            }


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_predict_runs_a_file_without_its_preprocessing(task, reference):
    cli("export", reference(task), "--out", "net.onnx")
    assert_same_answers("net.onnx", reference(task))
    assert "runs alone" in refusal("predict", "net.onnx", "0.png", "--uncalibrated")


@pytest.mark.slow
def test_masks_come_at_the_inputs_size():
    run = train_on_vit("segmentation", "task.tta=flip").dir
    cli("export", run, "--with-preprocessing", "--out", "net.onnx")
    assert_same_answers("net.onnx", run)


def discs(head, images, maps, owners, places, points):
    """A synthetic `ObjectHead.forward`, whose every map is a disc at a place of its own."""
    middles = torch.linspace(-0.2, 0.3, head.output.out_channels)[:, None, None, None]
    logits = 15 - 12 * (cell_middles(points) - middles).square().sum(3)
    return logits.expand(points.shape[0], -1, -1, -1)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["instances", "keypoints"])
def test_objects_come_in_the_inputs_pixels(task, reference, monkeypatch):
    runs = [reference(task)]
    if task == "keypoints":
        runs.append(train_task(task, "aug=letterbox", "image_size=42").dir)
    # The real head takes most of the tracing, and the tasks' own tests export it.
    monkeypatch.setattr(ObjectHead, "forward", discs)
    options = "task.confidence=0", "--with-preprocessing", "--out", "net.onnx"
    cli("export", runs[0], "--with", runs[-1], *options)
    assert_same_answers("net.onnx", runs, ["task.confidence=0"])


@pytest.mark.slow
def test_a_file_that_answers_otherwise_is_not_kept(reference, monkeypatch):
    save = writing._save_onnx

    def save_wrongly(*arguments):
        save(*arguments)
        model = onnx.load(arguments[-1])
        next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Abs"
        onnx.save(model, arguments[-1])

    monkeypatch.setattr(writing, "_save_onnx", save_wrongly)
    Path("out").mkdir()
    Path("out/net.onnx").write_text("earlier")
    assert "differ from the run's" in refusal("export", reference("classification"), "--out", "out/net.onnx")
    assert {file.name: file.read_text() for file in Path("out").iterdir()} == {"net.onnx": "earlier"}


@pytest.mark.slow
def test_large_weights_lie_beside_the_file_and_the_data_need_not_be_here(monkeypatch):
    samples.class_folders(Path("photos"), ["cat", "dog"], each=8)
    run = visionrig.run([*TINY, "dataset=folder", "dataset.root=photos"]).dir
    Path("photos").rename("gone")
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 100)
    cli("export", run, "--out", "net.onnx")
    assert Path("net.onnx.data").stat().st_size > 1000
    assert_same_answers("net.onnx", run)


@pytest.mark.slow
@pytest.mark.parametrize("harmless", [1, -1], ids=["convolutions", "only their weights"])
def test_int8_is_a_third_of_the_size_and_prints_its_true_score(harmless, monkeypatch, capsys):
    run = visionrig.run([*TINY, "model.widths=[64,128]", "task.monitor=loss"]).dir
    monkeypatch.setattr("visionrig.inference.exporting.quantizing._HARMLESS", harmless)
    capsys.readouterr()
    cli("export", run, "--int8")
    figures = {
        line[:4]: list(map(float, line.split()[1:]))
        for line in capsys.readouterr().out.splitlines()
        if line[:4] in ("fp32", "int8")
    }
    weights = sum(parameter.numel() for parameter in visionrig.load(run).model.parameters())
    assert (run / "model.int8.onnx").stat().st_size < 4 * weights / 3
    cli("eval", run, "--out", "all.csv")
    loss = np.mean([float(line["loss"]) for line in table("all.csv") if line["part"] == "val"])
    assert figures["fp32"][2] == pytest.approx(loss, abs=2e-3)
    assert figures["int8"][2] == pytest.approx(loss, abs=0.05)


class Mirrored(Classification):
    def logits(self, images):
        return self.model(1 - 3 * images.flip(2))


class TwoInputs(Classification):
    def logits(self, images):
        return self.model(images, 2.0)


class Scaled(torch.nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.head = torch.nn.Linear(3, num_classes)

    def forward(self, images, factor):
        return self.head(images.mean((2, 3))) * factor


@pytest.mark.slow
def test_a_task_that_answers_otherwise_than_its_network_finishes_but_is_not_exported():
    brief = {"dataset": "cifar10", "trainer.max_steps": 3, "trainer.device": "cpu"}
    run = visionrig.run(brief | {"task": TwoInputs, "model": Scaled}).dir
    assert "unfamiliar" in visionrig.load(run, trust_code=True).predict(next(pictures()))[0]
    run = visionrig.run(brief | {"task": Mirrored, "model.widths": [4]}).dir
    assert "other logits than Mirrored" in refusal("export", run, "--trust-code", "--format", "pt2")
