"""What `data=` trains: a head on a frozen transformer, whose features are cached."""

import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import samples
import torch
from PIL import Image
from pretending import pretended
from running import (
    BRIEF,
    ON_VIT,
    TINY,
    cli,
    outcome,
    result,
    rows,
    setup_of,
    signal_in_step,
    train_on_vit,
)

import visionrig
from visionrig.errors import Interrupted
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.layers import Normalizing
from visionrig.models.vit import VitBackbone
from visionrig.tasks import features, frozen_vit, vit_start

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VISIONRIG_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def seen(monkeypatch):
    """The sizes of the batches that go through a backbone."""
    sizes, forward = [], VitBackbone.forward
    monkeypatch.setattr(VitBackbone, "forward", lambda self, x: sizes.append(len(x)) or forward(self, x))
    return sizes


def losses(run):
    return [row["train/loss"] for row in rows(run.dir)]


@pytest.mark.device(part="tasks")
@pytest.mark.filterwarnings("error:.*deterministic")
@pytest.mark.parametrize("task", ON_VIT)
def test_it_resumes_to_the_bit_without_its_cache_and_eval_agrees(task, device, monkeypatch):
    on_device = [] if device == "cpu" else [f"trainer.device={device}", "trainer.precision=auto"]
    straight = train_on_vit(task, *on_device).dir
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, 2, signal.SIGTERM)
        train_on_vit(task, *on_device, "name=cut")
    shutil.rmtree("cache")
    cli("resume", "outputs/cut")
    assert outcome("outputs/cut") == outcome(straight)
    on_cpu = evaluate(StoredRun.open(straight, False), ["trainer.device=cpu", "loader.eval_batch_size=7"])
    assert on_cpu == pytest.approx(result(straight)["metrics"], rel=1e-3, abs=1e-4)
    photo = samples.save_image(Path("x.png"), 40, 56)
    assert "error" not in visionrig.load(straight, device=device).predict(photo)[0]
    cli("embed", straight, photo)


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_an_exported_model_answers_as_the_run_does(task):
    """test_objects.py exports the detector."""
    folder = train_on_vit(task).dir
    cli("export", folder)
    predictor = visionrig.load(folder)
    pixels = torch.rand(1, *result(folder)["input"]["eval"], generator=torch.Generator().manual_seed(0))
    (found,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"images": pixels.numpy()})
    run = StoredRun.open(folder, False)
    with torch.no_grad():
        expected = predictor.task.exported()[0](Normalizing(run.preprocessing("").normalize)(pixels))
    assert len(found) == len(expected) > 0
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("task", ["classification", "segmentation", "detection"])
def test_cached_features_teach_what_the_backbone_does_in_every_step(task, seen, printed):
    longer = "trainer.max_steps=12"
    cached = train_on_vit(task, longer)
    once = sum(seen)
    live = train_on_vit(task, longer, "callbacks=unfreeze", "callbacks.unfreeze.epoch=99")
    assert "the backbone runs in every step, because callbacks.unfreeze may change it" in printed()
    assert sum(seen) - once > once + 30
    assert losses(cached) == pytest.approx(losses(live), rel=0.02)


def test_a_sweeps_jobs_and_folds_share_their_features(jobs_here, capsys):
    settings = [*ON_VIT["segmentation"].split(), *BRIEF.split(), "trainer.max_steps=1"]
    cli("train", "-m", *settings, "seed=0,1", "optimizer.lr=0.001,0.01")
    assert len(list(Path("cache").rglob("features.bin"))) == 1


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("aug=flip", "aug.train.flip draws at random"),
        ("task._target_=plugins.Scripted", "Scripted needs the images"),
        ("+callbacks.own._target_=plugins.CountingScalars", "callbacks.own may change it"),
    ],
)
def test_what_may_change_an_image_makes_the_backbone_run_in_every_step(settings, reason, printed):
    train_on_vit("classification", settings, "trainer.max_steps=1")
    assert reason in printed()


def test_a_set_beyond_the_caches_bound_learns_the_same_and_older_features_make_room(monkeypatch):
    whole = train_on_vit("segmentation")
    (file,) = Path("cache").rglob("features.bin")
    monkeypatch.setattr(features, "MOST_BYTES", file.stat().st_size // 2)
    partly = train_on_vit("segmentation")
    (file,) = Path("cache").rglob("features.bin")
    assert 0 < file.stat().st_size <= features.MOST_BYTES
    assert losses(partly) == pytest.approx(losses(whole), rel=1e-3)


def test_features_that_were_cut_off_go_on_from_the_last_whole_batch(monkeypatch):
    monkeypatch.setitem(frozen_vit._PATCHES_AT_ONCE, "cpu", 24)
    expected = outcome(train_on_vit("segmentation").dir)
    (file,) = Path("cache").rglob("features.bin")
    content = file.read_bytes()
    file.write_bytes(content[: len(content) * 2 // 3 + 1])
    file.parent.rename(f"{file.parent}-partial")
    assert outcome(train_on_vit("segmentation").dir) == expected
    assert file.read_bytes() == content


def test_mirrored_scoring_sees_the_mirrored_images():
    for task in ("classification", "segmentation"):
        run = train_on_vit(task, "task.tta=flip")
        assert evaluate(StoredRun.open(run.dir, False), []) == pytest.approx(run.metrics, rel=1e-3)


@pytest.mark.parametrize("task", ["classification", "detection"])
def test_two_ranks_share_the_features_and_the_first_head(task):
    two = train_on_vit(task, "trainer.devices=2")
    assert result(two.dir)["status"] == "completed"
    if task == "classification":
        assert losses(two) == pytest.approx(losses(train_on_vit(task)), rel=1e-3)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("task", ["classification", "segmentation", "detection"])
def test_no_step_waits_for_a_pretended_gpu(task, kind):
    with pretended(kind) as accelerator:
        train_on_vit(task, f"trainer.device={kind}", "trainer.max_steps=3", "loader.pin_memory=false")
    assert list(map(repr, accelerator.faults)) == []


def test_a_classifier_explains_itself_and_teaches_a_small_model():
    run = train_on_vit("classification")
    cli("explain", run.dir, samples.save_image(Path("x.png"), 40, 56), "--out", "maps")
    assert len(list(Path("maps").glob("*.png")) + list(Path("maps").glob("*.jpg"))) == 1
    student = [*TINY, "dataset=cub200", "split.size=3", "image_size=16", "task=distillation"]
    assert visionrig.run([*student, f"task.teacher={run.dir}"]).metrics


def test_the_first_head_tells_where_a_thing_is_and_a_later_run_keeps_it(tmp_path, printed):
    for number in range(40):
        pixels = samples.pixels(1, 56, 56, seed=number)[0] // 8
        pixels[14:42, :28] += 200
        (folder := tmp_path / "set" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[:, ::-1] if number % 2 else pixels).save(folder / f"{number}.png")
    settings = [
        "data=set",
        "image_size=56",
        "split.size=10",
        "split.copies=keep",
        *BRIEF.split(),
        "trainer.max_steps=1",
    ]
    run = visionrig.run(settings)
    assert (run.metrics["val/top1"], "ridge regression" in printed()) == (1, True)
    visionrig.run([*settings, f"init_from={run.dir}"])
    assert "ridge regression" not in printed()


@pytest.mark.parametrize(
    ("more", "epochs"), [([], 17), (["trainer.min_steps=5"], 10), (["trainer.epochs=2"], 2)]
)
def test_a_small_set_gets_the_epochs_that_give_enough_steps(more, epochs, printed):
    setup = setup_of(*TINY, "trainer.epochs=auto", "trainer.min_steps=100", *more)
    assert setup.config.trainer.epochs == epochs
    assert ("min_steps has no effect" in printed()) == (epochs == 2)


@pytest.mark.realdata
@pytest.mark.parametrize(("name", "is_upright"), [("camvid", True), ("bccd", False)])
def test_only_images_without_a_top_are_learnt_upside_down(name, is_upright, real_data, monkeypatch):
    monkeypatch.setenv("REAL_WEIGHTS", "1")
    run = visionrig.run([f"data={real_data / name}", "image_size=224", "trainer.max_steps=1"])
    assert bool(visionrig.load(run.dir).task.model.is_upright) is is_upright


@pytest.mark.realdata
def test_mirrored_maps_keep_left_and_right_classes_apart(real_data, monkeypatch):
    """The two classes are the same white square, in the one or the other half."""
    monkeypatch.setenv("REAL_WEIGHTS", "1")
    for number, (top, left) in enumerate(np.random.default_rng(0).integers(0, [90, 30], (40, 2))):
        mask = np.zeros((112, 112), np.uint8)
        mask[top : top + 22, left : left + 22] = 1
        mask = 2 * mask[:, ::-1] if number % 2 else mask
        pixels = np.where(mask[..., None], 255, samples.pixels(1, 112, 112, seed=number)[0] // 2)
        for folder, values in (("images", pixels), ("masks", mask)):
            Path("set", folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(f"set/{folder}/{number}.png")
    settings = "data=set image_size=112 split.size=10 split.copies=keep trainer.min_steps=200"
    assert visionrig.run(settings.split()).metrics["val/miou"] > 0.85


@pytest.mark.parametrize(
    ("fitted", "more", "share"),
    [
        (100, "seed=0", 0.8),
        (40, "seed=0", 0.8),
        (100, "loader.balanced=true", 0.5),
        (100, "task.label_smoothing=0.4", 0.68),
    ],
)
def test_on_images_that_tell_nothing_the_first_head_answers_with_the_trained_shares(
    fitted, more, share, monkeypatch
):
    monkeypatch.setattr(vit_start, "_MOST_FITTED", fitted)
    np.savez("set.npz", x_train=np.zeros((100, 28, 28, 3), np.uint8), y_train=np.arange(100) // 80)
    settings = (
        "experiment=vit_labels dataset=arrays dataset.root=set.npz image_size=28 split=none split.copies=keep"
    )
    run = visionrig.run([*settings.split(), *BRIEF.split(), more, "trainer.max_steps=1"])
    found = visionrig.load(run.dir).task.model.head.bias.softmax(0)[0]
    assert found.item() == pytest.approx(share, abs=0.02)
