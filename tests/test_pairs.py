"""Each feature with each way of running and of using a run.

A row of the table has several features, so that all of them meet those ways in few runs. Ranks and parallel
jobs take long to start, so only a representative few rows have them. The trackers have tests of their own.
"""

import csv
import json
import multiprocessing
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from running import (
    TASKS,
    cli,
    killed_at,
    outcome,
    predict_settings,
    refusal,
    result,
    signal_in_step,
    task_settings,
)
from variants import VARIANTS, variant_settings

import visionrig
from visionrig.config.options import options
from visionrig.errors import Interrupted
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import read_per_image

pytestmark = pytest.mark.slow

PHOTOS = "dataset=cub200 image_size=24 split.size=3"
# What is laid over a task's own settings.
FEATURES = {
    "classification": "callbacks=[unfreeze,time_budget] metrics=[ece,auroc,kappa,macro_f1,mcc]",
    "linear_probe": f"{PHOTOS} loader.cache=32 dataset.exclude=[train/a/a0.jpg] loss=focal",
    "probe_then_finetune": f"{PHOTOS} loader.cache_format=jpeg loss=cross_entropy loss.weight=balanced",
    "multilabel": "loss=bce callbacks=profiler",
    "regression": "loss=mse callbacks=grad_norm",
    "fixmatch": "dataset=huggingface image_size=16 split.labels=6",
    "mean_teacher": "dataset=webdataset image_size=16 split.labels=6",
    "adaptation": "loss=dice",
    "autoencoder": "loss=l1",
    "segmentation": "dataset=voc loss=dice_ce",
    "detection": "dataset=yolo split.size=4 aug=letterbox",
    "instances": "aug=[mosaic,flip]",
    "keypoints": "aug=[mosaic,flip]",
    "counting": "dataset=instance_masks split.size=4 loss=huber",
}
WRITERS = {
    "dataset=webdataset": samples.write_webdataset,
    "dataset=huggingface": samples.write_hub_set,
    "dataset=voc": samples.write_voc,
    "dataset=yolo": samples.write_yolo,
    "dataset=instance_masks": samples.write_instances,
}
# These rows' features keep a state or a cache. test_every_task.py resumes each task as it is.
RESUMED = (
    "classification",
    "linear_probe",
    "probe_then_finetune",
    "multilabel",
    "fixmatch",
    "mean_teacher",
    "instances",
    "keypoints",
    "counting",
)
# These differ in what ranks must share: cached features, stages with replay, and objects.
ON_RANKS = ("linear_probe", "continual", "detection", "keypoints")
IN_PARALLEL = ("linear_probe", "mean_teacher")  # Their jobs fill one cache at the same time.
PREVIEWED = (
    "multilabel",
    "regression",
    "fixmatch",
    "adaptation",
    "reid",
    "segmentation",
    "detection",
    "instances",
    "keypoints",
    "counting",
    "vqa",
)
# For each way of exporting, how a task's outputs become the exported tensor. Detectors have their own tests.
EXPORTED = {
    "mean_teacher": lambda logits: logits,
    "linear_probe": lambda logits: logits,
    "multilabel": torch.sigmoid,
    "regression": lambda numbers: numbers,
    "autoencoder": lambda outputs: outputs[1],
    "reid": lambda embeddings: embeddings,
    "segmentation": torch.stack,
    "counting": lambda maps: torch.from_numpy(maps[0].values)[None, None],
}
NOT_EXPORTED = {"vqa": "cannot be exported", "continual": "no one export fits"}
PARALLEL = ["launcher=parallel", "launcher.jobs=2"]


@pytest.fixture(autouse=True)
def fork(monkeypatch):
    """Ranks and jobs that start in an instant, and that inherit this process's patches."""
    if sys.platform != "linux" or torch.cuda.is_initialized():
        pytest.skip("only on Linux can a process fork, and not once it has used CUDA")
    context = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda method=None: context)


@pytest.mark.parametrize("group", ["loss", "metrics", "callbacks"])
def test_every_option_is_in_a_row(group):
    words = (word.partition("=") for more in FEATURES.values() for word in more.split())
    chosen = {name for key, _, value in words if key == group for name in value.strip("[]").split(",")}
    assert set(options()[group]) - chosen <= {"auto", "none"}


def settings_of_row(task):
    more = FEATURES.get(task, "")
    settings = [*task_settings(task), *more.split()]
    if write := WRITERS.get(more.partition(" ")[0]):
        write(Path("set"))
        return [setting for setting in settings if not setting.startswith("dataset.")] + ["dataset.root=set"]
    return settings


@pytest.mark.parametrize("task", TASKS)
def test_a_row_resumes_and_is_used(task, reference, monkeypatch):
    settings = settings_of_row(task)
    unbroken = visionrig.run(settings).dir if task in FEATURES else reference(task)
    if task in RESUMED:
        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            signal_in_step(patch, 4, signal.SIGTERM)
            visionrig.run([*settings, "name=cut"])
        cli("resume", "outputs/cut")
        assert outcome("outputs/cut") == outcome(unbroken)
    check_scores(unbroken)
    check_answers(unbroken, task)
    check_export(unbroken, task)
    if task in PREVIEWED:
        cli("preview", *settings)
        assert Path("preview.png").stat().st_size > 1000


@pytest.mark.parametrize("row", [*ON_RANKS, *VARIANTS])
def test_a_row_resumes_on_two_ranks_after_one_has_died(row, monkeypatch):
    settings = variant_settings(row) if row in VARIANTS else settings_of_row(row)
    settings += ["trainer.devices=2", "trainer.max_steps=4", "trainer.checkpoint_every=2"]
    unbroken = visionrig.run(settings).dir
    with monkeypatch.context() as patch, pytest.raises(visionrig.UserError, match="Rank 1 died"):
        signal_in_step(patch, 3, signal.SIGKILL)
        visionrig.run([*settings, "name=cut"])
    assert 2 <= result("outputs/cut")["steps"] <= 3
    cli("resume", "outputs/cut", "--trust-code")
    assert outcome("outputs/cut") == outcome(unbroken)
    check_scores(unbroken)


@pytest.mark.parametrize("task", IN_PARALLEL)
def test_a_rows_parallel_job_equals_a_run_alone(task):
    settings = settings_of_row(task)
    cli("train", "-m", *settings, *PARALLEL, "seed=0,1", "name=jobs")
    (job,) = Path("outputs/jobs").glob("seed-0*")
    assert outcome(job) == outcome(visionrig.run(settings).dir)


def test_a_search_runs_in_parallel_jobs_resumes_and_is_used():
    settings = [
        *task_settings("classification"),
        "task._target_=plugins.Scripted",
        "trainer.checkpoint_every=2",
    ]
    search = "search=asha optimizer.lr=interval(0.01,0.02) hydra.sweeper.n_trials=2 hydra.sweeper.n_jobs=2"
    command = ["train", *settings, *search.split(), *PARALLEL, "name=s"]
    killed_at("step:6:kill all", *command)
    cut = max((file.parent for file in Path("outputs/s").glob("*/result.json")), key=steps_done)
    assert (result(cut)["status"], steps_done(cut)) == ("running", 4)
    cli(*command)
    cli("rerun", cut, "--trust-code", "--out", "again")
    assert outcome(cut) == outcome("again")


def steps_done(folder):
    return result(folder).get("steps", 0)


def check_scores(folder):
    """One process scores the saved weights as the run did, and the run's files agree with that."""
    found = result(folder)
    assert evaluate(StoredRun.open(folder, True), []) == pytest.approx(found["metrics"], abs=1e-5)
    monitored = f"val/{found['monitor']['metric']}"
    per_image = read_per_image(RunFolder(folder), monitored)
    assert per_image.mean() == pytest.approx(found["metrics"][monitored], abs=1e-5)
    with (folder / "predictions.csv").open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert list(lines[0])[:2] == ["part", "path"] and len(lines[0]) > 2
    for part, scored in found["scored"].items():
        own = [line["path"] for line in lines if line["part"] == part]
        assert len(set(own) if "val/ap50" in found["metrics"] else own) == scored["images"]
    assert monitored.removeprefix("val/") in (folder / "report.html").read_text("utf-8")


def check_answers(folder, task):
    sizes = {"a/x.png": (40, 56), "b/x.jpg": (61, 47)}
    files = [samples.save_image(Path(name), *size) for name, size in sizes.items()]
    cli("predict", folder, "a", "b", *predict_settings(task), "--out", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        lines = list(csv.DictReader(file))
    assert {line["path"] for line in lines} == set(map(str, files))
    assert all(len(line) > 1 and all(line[name] for name in line if name != "labels") for line in lines)
    drawn = [cell for line in lines for cell in line.values() if cell.startswith("out_pictures")]
    assert {Path(cell) for cell in drawn} == set(Path("out_pictures").glob("*"))
    if task != "vqa":
        embeddings = visionrig.load(folder, predict_settings(task)).embed(files)
        assert embeddings.ndim == 2 and len(embeddings) == 2 and np.isfinite(embeddings).all()


def check_export(folder, task):
    """The file gives for an image what the run's own task makes of it."""
    if task in NOT_EXPORTED:
        assert NOT_EXPORTED[task] in refusal("export", folder, "--format", "pt2", "--out", "model.pt2")
    if task not in EXPORTED:
        return
    cli("export", folder, "--format", "pt2", "--out", "model.pt2")
    program = torch.export.load("model.pt2").module()
    model = visionrig.load(folder, device="cpu")
    _, _, *size = json.loads(Path("model.pt2.json").read_text())["input"]["shape"]

    def both(batch):
        return [(program(batch.pixels.contiguous()), EXPORTED[task](model.task.compute_outputs(batch)))]

    ((_, _, (exported, own)),) = model.map_images(samples.save_image(Path("x.png"), *size), both)
    exported = exported.softmax(1) if task == "segmentation" else exported
    torch.testing.assert_close(exported, own, atol=1e-4, rtol=1e-4)
