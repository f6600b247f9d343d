"""What the shared machinery owes each task. A new task is covered by adding it to `running.TASKS`."""

import pickle
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import samples
from PIL import Image
from running import (
    TASKS,
    cli,
    outcome,
    predict_settings,
    refusal,
    result,
    setup_of,
    signal_in_step,
    task_settings,
    train_task,
)
from torch.nn.functional import cross_entropy

import visionrig
from visionrig import tasks
from visionrig.config.options import options
from visionrig.errors import Interrupted
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.start import prepare_task
from visionrig.lifecycle.stored_run import StoredRun

pytestmark = pytest.mark.slow

V2 = "torchvision.transforms.v2."


def test_every_task_is_listed():
    assert set(TASKS) == set(options()["task"])


@pytest.mark.device(part="tasks")
@pytest.mark.filterwarnings("error:.*deterministic")
@pytest.mark.parametrize("task", TASKS)
def test_a_task_resumes_to_the_bit_and_a_cpu_scores_and_answers_alike_in_other_batches(
    task, device, reference, monkeypatch
):
    on_device = [] if device == "cpu" else [f"trainer.device={device}", "trainer.precision=auto"]
    straight = train_task(task, *on_device, "loader.workers=2").dir if on_device else reference(task)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, 2, signal.SIGTERM)
        train_task(task, *on_device, "name=cut")
    cli("resume", "outputs/cut")
    assert outcome("outputs/cut") == outcome(straight)

    on_cpu = evaluate(StoredRun.open(straight, False), ["trainer.device=cpu", "loader.eval_batch_size=7"])
    assert on_cpu == pytest.approx(result(straight)["metrics"], rel=1e-5, abs=1e-5)
    photos = [samples.save_image(Path(f"{seed}.png"), 40, 56, seed=seed) for seed in range(2)]
    (alone,) = visionrig.load(straight, predict_settings(task), device=device).predict(photos[1])
    _, second = visionrig.load(straight, predict_settings(task), device="cpu").predict(photos)
    assert list(alone) == list(second)
    assert alone.get("label") == second.get("label")
    for name, value in second.items():
        if isinstance(value, float | np.ndarray):
            assert alone[name] == pytest.approx(value, rel=1e-4, abs=1e-5)


@pytest.mark.draws
@pytest.mark.parametrize("task", {picture: task for task, (*_, picture) in reversed(TASKS.items())}.values())
def test_a_task_saves_its_picture_and_shows_it_on_its_page(task):
    folder = train_task(task, "trainer.epochs=0", "trainer.max_steps=null").dir
    picture = Image.open(folder / f"{TASKS[task][2]}.png")
    assert min(picture.size) > 100 and np.ptp(picture) > 200
    assert re.search(
        f"<h2>[^<]*{TASKS[task][2].replace('_', ' ')}</h2>", (folder / "report.html").read_text("utf-8"), re.I
    )


@pytest.mark.parametrize("task", TASKS)
def test_a_tasks_answers_are_its_outputs_in_words(task, reference):
    """The model's weights are spoilt between the two steps, so the wording cannot be running it again."""
    model = visionrig.load(reference(task), predict_settings(task), device="cpu")
    photo = samples.save_image(Path("x.png"), 40, 56)

    def in_two_steps(batch):
        expected = model.task.predict(batch, 2)
        outputs = model.task.compute_outputs(batch)
        for parameter in model.task.parameters():
            parameter.fill_(float("nan"))
        return zip(model.task.format_answers(outputs, 2), expected, strict=True)

    ((_, _, (found, expected)),) = model.map_images(photo, in_two_steps)
    assert pickle.dumps(found) == pickle.dumps(expected)


def test_shared_code_asks_for_no_particular_task():
    names = "|".join(
        name
        for name, value in vars(tasks).items()
        if isinstance(value, type) and issubclass(value, tasks.Task) and value is not tasks.Task
    )
    source = Path(visionrig.__file__).parent
    shared = [file for file in source.rglob("*.py") if file.parent.name != "tasks"]
    imports = re.compile(rf"from visionrig\.tasks\S* import [^\n]*\b({names})\b")
    assert [file.name for file in shared if imports.search(file.read_text("utf-8"))] == []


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
        (
            "dataset=coco model=convnet",
            "one of torchvision's detectors.*compute_losses, detect, compute_maps, for",
        ),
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
        (
            "task._target_=plugins.Mute ~task.tta ~task.monitor ~task.label_smoothing",
            "needs the method `predict`",
        ),
    ],
)
def test_what_a_task_cannot_use_is_refused_before_it_starts(overrides, message):
    assert re.search(message, refusal("train", *overrides.split(), "name=refused"))
    assert not Path("outputs/refused/result.json").exists()


@pytest.mark.parametrize("task", ["fixmatch", "mean_teacher", "adaptation"])
def test_an_inherited_setting_takes_effect(task):
    setup = setup_of(*task_settings(task), "task.weight=0", "+task.label_smoothing=0.5")
    built = prepare_task(setup, fresh=True).eval()
    batch = next(built.stream(setup.feed).batches(0, 1))
    labelled = batch.parts[0]
    expected = cross_entropy(built.model(labelled.images), labelled.targets, label_smoothing=0.5)
    values = built(batch, 0)
    assert (values["loss"] - values.get("domain_loss", 0)).item() == pytest.approx(expected.item())


@pytest.mark.parametrize("views", ["strong", ("strong",)])
@pytest.mark.parametrize("aug", ["weak_strong", "pad_crop"])
def test_a_view_that_a_task_needs_arrives_without_a_stream_of_its_own(views, aug, monkeypatch):
    monkeypatch.setattr(tasks.Classification, "needs", tasks.Needs(views=views))
    setup = setup_of(*task_settings("classification"), f"aug={aug}")
    batch = next(prepare_task(setup, fresh=True).stream(setup.feed).batches(0, 1))
    assert batch.views["strong"].shape == batch.images.shape
    assert not batch.views["strong"].equal(batch.images)
