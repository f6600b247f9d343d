"""What the shared machinery owes each task. A new task is covered by adding it to `running.TASKS`."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest
import samples
from running import TASKS, cli, outcome, predict_settings, refusal, signal_in_step, train_task

import visionrig
from visionrig.config.options import options
from visionrig.errors import Interrupted
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.stored_run import StoredRun

pytestmark = pytest.mark.slow

V2 = "torchvision.transforms.v2."


def test_every_task_is_listed():
    assert set(TASKS) == set(options()["task"])


@pytest.mark.draws
@pytest.mark.device(part="tasks")
@pytest.mark.filterwarnings("error:.*deterministic")
@pytest.mark.parametrize("task", TASKS)
def test_on_a_gpu_a_task_resumes_to_the_bit_and_its_weights_score_alike_on_a_cpu(task, device, monkeypatch):
    if task == "detection":
        pytest.importorskip("pycocotools")
    on_gpu = f"trainer.device={device}", "trainer.precision=auto"
    straight = train_task(task, *on_gpu, "loader.workers=2")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, 2, signal.SIGTERM)
        train_task(task, *on_gpu, "name=cut")
    cli("resume", "outputs/cut")
    assert outcome("outputs/cut") == outcome(straight.dir)
    for picture in ("samples", "curves", TASKS[task][2]):
        assert (straight.dir / f"{picture}.png").stat().st_size > 1000
    on_cpu = evaluate(StoredRun.open(straight.dir, False), ["trainer.device=cpu"])
    assert on_cpu == pytest.approx(straight.metrics, rel=1e-5, abs=1e-5)
    photo = samples.save_image(Path("x.png"), 40, 56)
    (gpu,), (cpu,) = (
        visionrig.load(straight.dir, predict_settings(task), device=each).predict(photo)
        for each in (device, "cpu")
    )
    assert list(gpu) == list(cpu)
    assert gpu.get("label") == cpu.get("label")
    for name in (name for name, value in cpu.items() if isinstance(value, float | np.ndarray)):
        assert gpu[name] == pytest.approx(cpu[name], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+dataset@sets.target=usps", "sets.target would have no effect: Classification takes no sets"),
        ("aug=weak_strong", "aug.views.strong would have no effect"),
        ("task=fixmatch", "no unlabelled images"),
        ("task=fixmatch aug=flip", "needs a view called strong"),
        ("task=fixmatch aug=[weak_strong,mixup]", "aug.after_norm.mixup blends"),
        ("task=adaptation dataset=mnist +sets.target.rot=x", "In sets.target.*Did you mean 'root'"),
        ("task=adaptation dataset=mnist split@sets.target.split=holdout", "needs the split 'none'"),
        ("task=adaptation dataset=mnist dataset@sets.target=notmnist", "sets.target has classes"),
        ("task=adaptation dataset=mnist trainer.patience=2", "keeps its last weights"),
        ("task=continual", "groups of one dataset's classes"),
        ("task=continual dataset=mnist task.groups=[[0,1],[1,2]]", "each class once"),
        ("task=continual dataset=mnist +dataset@sets.letters=notmnist", "'letters' has no test images"),
        ("task=autoencoder model=convnet", "returns pixels, a code"),
        ("model=autoencoder", "one score for each of the 10 classes"),
        ("dataset=market1501 loader.batch_size=6", "times a number of identities"),
        ("dataset=camvid task=classification", "learns from labels, but the dataset has masks"),
        ("task=multilabel", "learns from label sets, but the dataset has labels. For those, use task=class"),
        ("task=multilabel dataset=list dataset.root=${data_dir}/tagged loss=dice", "with classes, and the"),
        (
            "task=regression dataset=list dataset.root=${data_dir}/tagged",
            "expected a path and a label|a number",
        ),
        ("dataset=cifar10 dataset.value_range=[0,9]", "value_range has no effect"),
        ("task=detection", "learns from boxes, but the dataset has labels"),
        ("dataset=camvid model=convnet", "must return 11 maps"),
        ("dataset=coco model=convnet", "one of torchvision's detectors"),
        ("dataset=clevr model=convnet", "takes images and questions"),
        ("model=relation_network", "needs task=vqa"),
        ("dataset=camvid aug=mixup", "would move or mix"),
        ("dataset=camvid +aug.train.noise._target_=plugins.Noise", "must be a torchvision.transforms.v2"),
        ("dataset=camvid aug=randaugment", "cannot run on these images"),
        ("dataset=coco loader=balanced", "needs one label for each image"),
        ("dataset=coco loader.cache=64", "is for plain photos"),
        ("task=continual task.groups=2 trainer=progressive", "cannot use trainer.progressive_sizes"),
        ("logger=null", "A group takes the name of an option"),
        ("task=continual task.groups=2 trainer.ema=0.9", "would blur"),
        ("task=continual +dataset@sets.a=unlabelled sets.a.root=${data_dir}/mnist_m", "sets.a has none"),
        (
            "task=fixmatch +dataset@sets.unlabelled=masks sets.unlabelled.root=${data_dir}/camvid",
            "It has masks",
        ),
        ("task=adaptation dataset=usps +aug@sets.target.aug=weak_strong", "aug.views.strong would have no"),
        ("dataset=market1501 aug=reid_parts model=lenet", "cannot take images of 3 × 128 × 128"),
        (f"dataset=camvid +aug.after_norm.a={{_target_:{V2}RandAugment}}", "would move or mix"),
        (
            f"dataset=camvid +aug.after_norm.a._target_={V2}RandomOrder "
            f"+aug.after_norm.a.transforms=[{{_target_:{V2}Pad,padding:1}}]",
            "would move",
        ),
        (
            "dataset=coco model=torchvision_detector model.pretrained=false +model.options.min_size=9",
            "no effect",
        ),
        ("model._target_=plugins.ForColour ~model.widths ~model.dropout", "Let it take in_channels"),
        ("task._target_=torch.nn.Identity ~task.tta ~task.monitor ~task.label_smoothing", "subclass of"),
    ],
)
def test_what_a_task_cannot_use_is_refused_before_it_starts(overrides, message):
    assert re.search(message, refusal("train", *overrides.split(), "name=refused"))
    assert not Path("outputs/refused/result.json").exists()
