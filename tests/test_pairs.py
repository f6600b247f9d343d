"""Each feature with each way of running and of using a run.

A row of the table has several features, so that all of them meet those ways in few runs. The trackers take
seconds to start, so they meet resumes, ranks and parallel jobs in their own tests.
"""

import csv
import json
import multiprocessing
import shutil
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
    stored_config,
    task_settings,
)

import visionrig
from visionrig.config.options import options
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
    "counting": "dataset=instance_masks split.size=4 loss=huber",
}
ROWS = [(task, FEATURES.get(task, "")) for task in TASKS]
WRITERS = {
    "dataset=webdataset": samples.write_webdataset,
    "dataset=huggingface": samples.write_hub_set,
    "dataset=voc": samples.write_voc,
    "dataset=yolo": samples.write_yolo,
    "dataset=instance_masks": samples.write_instances,
}
SEARCHES = {
    "race": "optimizer.lr=0.01,0.02 seed=0,1,2",
    "optuna": "optimizer.lr=interval(0.01,0.02) hydra.sweeper.n_trials=2 hydra.sweeper.n_jobs=2",
    "asha": "optimizer.lr=interval(0.01,0.02) hydra.sweeper.n_trials=2 hydra.sweeper.n_jobs=2",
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
    words = (word.partition("=") for _, more in ROWS for word in more.split())
    chosen = {name for key, _, value in words if key == group for name in value.strip("[]").split(",")}
    assert set(options()[group]) - chosen <= {"auto", "none"}


@pytest.mark.parametrize(("task", "more"), ROWS)
def test_a_row_runs_in_parallel_jobs_and_on_two_ranks_resumes_and_is_used(task, more, monkeypatch):
    settings = [*task_settings(task), *more.split()]
    if write := WRITERS.get(more.partition(" ")[0]):
        write(Path("set"))
        settings = [each for each in settings if not each.startswith("dataset.")] + ["dataset.root=set"]
    cli("train", "-m", *settings, *PARALLEL, "seed=0,1", "name=jobs")
    (job,) = Path("outputs/jobs").glob("seed-0*")
    shared = visionrig.run([*settings, "trainer.devices=2"]).dir

    with monkeypatch.context() as patch:
        signal_in_step(patch, 5, signal.SIGKILL)
        process = multiprocessing.get_context().Process(target=visionrig.run, args=([*settings, "name=cut"],))
        process.start()
        process.join()
        with pytest.raises(visionrig.UserError, match="Rank 1 died"):
            visionrig.run([*settings, "trainer.devices=2", "name=cut_shared"])
    assert (process.exitcode, result("outputs/cut")["status"]) == (-signal.SIGKILL, "running")
    for folder, unbroken in (("outputs/cut", job), ("outputs/cut_shared", shared)):
        assert 4 <= result(folder)["steps"] <= 5
        cli("resume", folder)
        assert outcome(folder) == outcome(unbroken)
    assert result(shared)["scored"] == result(job)["scored"]
    check_scores(shared, task)
    check_answers(job, task)
    check_export(job, task)
    cli("preview", *settings)
    assert Path("preview.png").stat().st_size > 1000


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_runs_in_parallel_jobs_of_two_ranks_resumes_and_is_used(search):
    settings = [*task_settings("classification"), "task._target_=plugins.Scripted", "trainer.devices=2"]
    command = ["train", *settings, f"search={search}", *SEARCHES[search].split(), *PARALLEL, "name=s"]
    killed_at("step:6:kill all", *command)
    cut = max((each.parent for each in Path("outputs/s").glob("*/result.json")), key=steps_done)
    assert (result(cut)["status"], steps_done(cut)) == ("running", 4)
    cli(*command)
    cli("rerun", cut, "--trust-code", "--out", "again")
    assert outcome(cut) == outcome("again")
    with stored_config(cut) as config:
        config["task"]["_target_"] = "visionrig.tasks.Classification"
    shutil.rmtree(cut / "code")
    for check in (check_scores, check_answers, check_export):
        check(cut, "classification")


def steps_done(folder):
    return result(folder).get("steps", 0)


def check_scores(folder, task):
    """One process scores the saved weights as the ranks did, and the run's files agree with that."""
    found = result(folder)
    assert evaluate(StoredRun.open(folder, False), []) == pytest.approx(found["metrics"], abs=1e-5)
    monitored = f"val/{found['monitor']['metric']}"
    per_image = read_per_image(RunFolder(folder), monitored)
    assert per_image.mean() == pytest.approx(found["metrics"][monitored], abs=1e-5)
    with (folder / "predictions.csv").open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert list(lines[0])[:2] == ["part", "path"] and len(lines[0]) > 2
    for part, scored in found["scored"].items():
        own = [line["path"] for line in lines if line["part"] == part]
        assert len(set(own) if task == "detection" else own) == scored["images"]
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
    if task in NOT_EXPORTED:
        assert NOT_EXPORTED[task] in refusal("export", folder, "--format", "pt2")
        return
    cli("export", folder, "--format", "pt2")
    shape = json.loads((folder / "model.pt2.json").read_text())["input"]["shape"]
    answer = torch.export.load(folder / "model.pt2").module()(torch.rand(1, *shape[1:]))
    assert answer.isfinite().all() and (task == "detection" or len(answer) == 1)
