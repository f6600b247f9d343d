import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import plugins
import pytest
import samples
import torch
import torchvision
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from reading import table
from running import BRIEF, cli, result, rows, setup_of

import visionrig
from visionrig.data.targets.boxes import Boxes
from visionrig.lifecycle.start import prepare_task
from visionrig.metrics.detection import Measure
from visionrig.models import TorchvisionDetector
from visionrig.models.detector import as_detector

FCOS = [
    "dataset=coco",
    "model.name=test_resnet",
    "model.pretrained=false",
    "model.width=32",
    "trainer.threads=1",
]


@pytest.fixture
def shallow_mobilenet(monkeypatch):
    """Faster R-CNN keeps only the blocks that change the width, as exporting takes time for every layer."""

    def build(**options):
        net = torchvision.models.mobilenet_v3_large(**options)
        net.features = torch.nn.Sequential(*(net.features[number] for number in (0, 2, 4, 7, 11, 13, 16)))
        return net

    monkeypatch.setattr("torchvision.models.detection.faster_rcnn.mobilenet_v3_large", build)


def through_the_letterbox_and_back(*overrides):
    feed = setup_of(*FCOS, "loader.workers=0", *overrides).feed
    scored, truths, guesses = feed.evaluation(feed.data.rows("train")), [], []
    for batch, boxed in zip(scored.batches(), replace(scored, scoring=False).batches(), strict=True):
        assert batch.images.shape[2:] == (416, 416)
        truths += batch.targets
        for place, each in zip(batch.placements, boxed.targets, strict=True):
            guesses.append(
                Boxes(boxes=place.boxes_back(each.boxes), labels=each.labels, scores=np.ones(len(each.boxes)))
            )
    return np.nanmean(
        Measure().precisions_by_class(list(map(Measure().match, truths, guesses)), len(feed.data.classes))
    )


def test_the_truth_through_the_letterbox_and_back_scores_one():
    assert through_the_letterbox_and_back() == pytest.approx(1)


@pytest.mark.realdata
def test_real_truth_through_the_letterbox_and_back_scores_one(real_data):
    assert through_the_letterbox_and_back(f"dataset.root={real_data}/coco_tiny") == pytest.approx(1)


@pytest.mark.slow
def test_predicted_boxes_give_the_logged_map_by_cocos_own_evaluation(data_dir):
    run = visionrig.run(
        [*FCOS, "image_size=64", "loader.workers=0", "trainer.epochs=3", "optimizer.lr=0.01", "task.nms=0.2"]
    )
    answers = visionrig.load(run.dir, ["task.confidence=0.01", "task.nms=0.5"]).predict(
        data_dir / "coco/test"
    )
    found = [
        {
            "image_id": number,
            "category_id": int(box["label"]) + 1,
            "score": box["confidence"],
            "bbox": [box["left"], box["top"], box["right"] - box["left"], box["bottom"] - box["top"]],
        }
        for number, row in enumerate(answers)
        for box in row["boxes"]
    ]
    truth = COCO(data_dir / "coco/annotations/instances_test.json")
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert [run.metrics[f"test/{name}"] for name in ("map", "ap50", "ap75")] == pytest.approx(
        judge.stats[:3], abs=1e-4
    )
    assert judge.stats[1] > 0
    assert answers[0]["picture"].size == (truth.imgs[0]["width"], truth.imgs[0]["height"])

    chosen, photo = result(run.dir)["chosen"]["confidence"], data_dir / "coco/test/0.png"
    model = visionrig.load(run.dir, device="cpu")
    boxes = [box for row in model.predict(data_dir / "coco/test") for box in row["boxes"]]
    assert min(box["confidence"] for box in boxes) > chosen > 0.01
    lines = [each for each in table(run.dir / "predictions.csv") if each["part"] == "test" and each["label"]]
    assert [float(each["left"]) for each in lines] == pytest.approx([box["left"] for box in boxes], abs=0.02)

    cli("export", run.dir, "task.confidence=0.1")
    Image.open(photo).resize((64, 64)).save("square.png")
    pixels = torchvision.transforms.functional.to_tensor(Image.open("square.png").convert("RGB"))[None]
    (exported,) = onnxruntime.InferenceSession(run.dir / "model.onnx").run(
        ["boxes"], {"images": pixels.numpy()}
    )
    (row,) = visionrig.load(run.dir, ["task.confidence=0.1"], device="cpu").predict("square.png")
    columns = json.loads((run.dir / "model.onnx.json").read_text())["columns"]
    expected = [
        [(box | {"class": model.classes.index(box["label"]), "image": 0})[name] for name in columns]
        for box in row["boxes"]
    ]
    assert len(expected) > 1
    np.testing.assert_allclose(exported, expected, atol=0.01)

    level = float(np.median([box["confidence"] for box in answers[0]["boxes"]]))
    (row,) = visionrig.load(run.dir, [f"task.confidence={level}", "task.nms=0"]).predict(
        data_dir / "coco/test/0.png"
    )
    assert 0 < len(row["boxes"]) < len(answers[0]["boxes"]) / 2
    assert min(box["confidence"] for box in row["boxes"]) >= level
    cli("predict", run.dir, data_dir / "coco/test/0.png", "task.confidence=1", "--out", "none.csv")
    assert Path("none.csv").read_text().startswith("path,label,confidence,left,top,right,bottom,picture\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fasterrcnn_mobilenet_v3_large_320_fpn", "ssdlite320_mobilenet_v3_large"])
def test_torchvisions_detectors_keep_their_weights_and_are_normalised_once(name, monkeypatch):
    stock = torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=91).eval()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: stock.state_dict())
    setup = setup_of(
        "dataset=coco",
        "model=torchvision_detector",
        f"model.name={name}",
        "image_size=320",
        "loader.batch_size=2",
    )
    task, batch = prepare_task(setup, fresh=True), next(setup.feed.training().batches())
    assert isinstance(task.model, TorchvisionDetector)
    seen = []
    for net in (stock, task.model.net):
        net.backbone.register_forward_hook(lambda _, inputs, maps: seen.append((inputs[0], maps["0"])))
    with torch.no_grad():
        stock(batch.pixels)
        assert task.train()(batch, 0)["loss"].isfinite()
    torch.testing.assert_close(*seen, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_an_exported_detector_may_find_nothing(reference):
    cli("export", reference("detection"), "task.confidence=0.99", "--format", "pt2", "--out", "model.pt2")
    _, *shape = json.loads(Path("model.pt2.json").read_text())["input"]["shape"]
    assert torch.export.load("model.pt2").module()(torch.rand(1, *shape)).shape == (0, 7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["fasterrcnn_mobilenet_v3_large_320_fpn", "ssdlite320_mobilenet_v3_large", "retinanet_resnet50_fpn"],
)
def test_torchvisions_detectors_give_for_a_whole_batch_what_their_own_code_gives(name):
    torch.manual_seed(0)
    model = TorchvisionDetector(2, name, pretrained=False)
    images = torch.rand(3, 3, 70, 100)
    for layer in model.modules():  # Scores that differ, and statistics that suit these images
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model.net.backbone(model.net.transform(images)[0].tensors)
        detector = as_detector(model.eval())
        (expected,) = detector.detect(images, 0.001, [0.4])
        rows = detector.for_export(0.001, 0.4)(images).numpy()
    for number, own in enumerate(expected):
        found = rows[rows[:, 6] == number][:5]
        assert len(found) == 5
        np.testing.assert_allclose(found[:, :6], np.c_[own.boxes, own.scores, own.labels][:5], atol=1e-3)


@pytest.mark.slow
def test_a_two_stage_detector_is_exported_for_any_batch(shallow_mobilenet):
    settings = ["dataset=coco", "model=torchvision_detector", "model.pretrained=false", "image_size=64"]
    few = "+model.options={rpn_post_nms_top_n_train:20,rpn_post_nms_top_n_test:20}"
    run = visionrig.run(
        [*settings, *BRIEF.split(), "trainer.max_steps=1", "split=none", "dataset.test=false", few]
    )
    cli("export", run.dir, "task.confidence=0")
    session = onnxruntime.InferenceSession(run.dir / "model.onnx")
    for count in (1, 3):
        (rows,) = session.run(None, {"images": np.random.default_rng(0).random((count, 3, 64, 64), "f")})
        assert set(rows[:, 6]) == set(range(count))


def test_a_detector_needs_none_of_torchvisions_conventions(data_dir):
    settings = {"dataset": "coco", "model": plugins.OneBox, "image_size": 64, "trainer.max_steps": 3}
    run = visionrig.run(settings | {"loader.workers": 0, "trainer.device": "cpu"})
    assert rows(run.dir)[-1]["train/distance"] == rows(run.dir)[-1]["train/loss"] > 0
    model, photo = visionrig.load(run.dir, device="cpu", trust_code=True), data_dir / "coco/test/0.png"
    ((box,),) = [row["boxes"] for row in model.predict(photo)]
    assert (box["label"], box["confidence"]) == (model.classes[0], 0.9)
    assert model.embed(photo).shape == (1, model.only_member.preprocessing.shape[0])


@pytest.mark.parametrize("name", ["fcos", "torchvision_detector"])
def test_one_pass_for_two_overlaps_gives_the_boxes_of_a_pass_for_each(name):
    setup = setup_of(
        "dataset=coco",
        *(FCOS if name == "fcos" else [f"model={name}", "model.pretrained=false"]),
        "image_size=64",
    )
    detector = prepare_task(setup, fresh=True).eval().detector
    if name == "fcos":  # Its first boxes are too small to overlap.
        torch.nn.init.constant_(detector.model.net.head.regression_head.bbox_reg.bias, 2)
    with torch.no_grad():
        images = next(setup.feed.training().batches()).images[:1]
        (loose,), (tight,) = detector.detect(images, 0.01, [0.6, 0.1])
        for found, overlap in ((loose, 0.6), (tight, 0.1)):
            ((alone,),) = detector.detect(images, 0.01, [overlap])
            assert sorted(found.boxes.tolist()) == sorted(alone.boxes.tolist())
    assert loose.boxes.tolist() != tight.boxes.tolist()


def test_bgr255_reaches_the_backbone_as_it_is():
    setup = setup_of(*FCOS, "norm=bgr255", "image_size=64")
    task, batch, seen = prepare_task(setup, fresh=True), next(setup.feed.training().batches()), []
    task.model.net.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    task.train()(batch, 0)
    expected = batch.pixels.flip(1) * 255 - torch.tensor([102.9801, 115.9465, 122.7717])[:, None, None]
    torch.testing.assert_close(seen[0], expected, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fcos", "torchvision_detector"])
def test_the_limit_on_an_images_boxes_follows_the_data(model, tmp_path):
    samples.write_yolo(tmp_path / "set", count=4)
    grid = [f"0 {x / 20 + 0.025} {y / 15 + 0.03} 0.04 0.05" for x in range(20) for y in range(15)]
    for file in Path("set/labels").iterdir():
        file.write_text("\n".join(grid))
    small = FCOS[1:] if model == "fcos" else ["model.pretrained=false"]
    settings = [
        "dataset=yolo",
        "dataset.root=set",
        f"model={model}",
        *small,
        "image_size=160",
        *BRIEF.split(),
    ]
    run = visionrig.run([*settings, "trainer.max_steps=1", "loader.batch_size=1", "split=none"])
    cli("predict", run.dir, "set/images/0.jpg", "task.confidence=0", "task.nms=1", "--out", "found.csv")
    assert len(table("found.csv")) >= 300


def test_no_trainable_backbone_layers_freeze_the_backbone_also_when_a_checkpoint_brings_the_weights():
    options = {"trainable_backbone_layers": 0}
    model = TorchvisionDetector(2, "retinanet_resnet50_fpn_v2", options=options, load_weights=False)
    assert not any(parameter.requires_grad for parameter in model.net.backbone.body.parameters())
    assert all(parameter.requires_grad for parameter in model.net.head.parameters())
