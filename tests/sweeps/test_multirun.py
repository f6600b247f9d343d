import csv
import os
import shlex
import signal
import time
from pathlib import Path

import forking
import pytest
from running import (
    TINY,
    cli,
    finish,
    killed_at,
    outcome,
    refusal,
    result,
    set_fault,
    snapshot,
    start,
    task_settings,
    wait_for,
)

import visionrig
from visionrig.runs.folder import RunFolder

pytestmark = pytest.mark.slow

BRIEF = [*TINY, "trainer.max_steps=1"]
SCRIPTED = [*TINY, "task._target_=plugins.Scripted", "model.dropout=0.2"]


def jobs(name="s"):
    return {
        path.parent.name.rpartition("_")[0]: path.parent
        for path in sorted(Path("outputs", name).glob("*/result.json"))
    }


def statuses():
    return {name: result(folder)["status"] for name, folder in jobs().items()}


def faulting(fault):
    return {**os.environ, "FAULT": fault}


@pytest.mark.posix
def test_a_killed_sweep_ends_in_the_unbroken_sweeps_report(jobs_here):
    sweep = ["train", "-m", *SCRIPTED, "seed=0,1,2"]
    killed_at("step:21:kill all", *sweep, "name=s")
    assert statuses() == {"seed-0": "completed", "seed-1": "running"}
    finished = snapshot(jobs()["seed-0"])
    cli(*sweep, "name=s")
    cli(*sweep, "hydra.sweep.dir=outputs/unbroken")
    assert Path("outputs/s/report.csv").read_text() == Path("outputs/unbroken/report.csv").read_text()
    assert snapshot(jobs()["seed-0"]) == finished
    assert "resuming after step 6" in (jobs()["seed-1"] / "train.log").read_text()
    assert list(map(outcome, jobs().values())) == list(map(outcome, jobs("unbroken").values()))


def test_adding_a_value_runs_only_the_new_jobs(jobs_here):
    cli("train", *BRIEF, "-m", "name=s", "seed=0")
    before = snapshot(jobs()["job"])
    cli("train", "-m", "seed=range(2)", "name=s", *BRIEF)
    assert list(jobs()) == ["job", "seed-1"]
    assert snapshot(jobs()["job"]) == before
    assert "holds" in refusal("train", *TINY, "name=s")


def test_a_job_records_the_command_as_it_was_typed_also_in_a_launchers_worker(monkeypatch):
    launcher = ["launcher=parallel", "launcher.jobs=2"]
    command = ["visionrig", "train", "-m", *BRIEF, *launcher, "seed=0,1", "name=s"]
    monkeypatch.setattr("sys.argv", command)
    cli(*command[1:])
    assert [shlex.split(RunFolder(job).provenance().command) for job in jobs().values()] == [command] * 2


def test_a_signal_too_late_for_one_job_still_stops_the_sweep(monkeypatch):
    monkeypatch.setattr("plugins._counts", {})
    monkeypatch.setenv("FAULT", "final:3:SIGTERM")  # in the last of its test batches
    with pytest.raises(SystemExit, match="143"):
        cli("train", "-m", *SCRIPTED, "seed=0,1", "name=s")
    assert statuses() == {"seed-0": "completed"}


def test_a_job_resumed_by_hand_stays_in_its_row(monkeypatch, jobs_here):
    set_fault(monkeypatch, "step:1:raise")
    refusal("train", "-m", *SCRIPTED, "seed=0,1", "name=s")
    cli("resume", jobs()["seed-0"], "--trust-code")
    cli("report", "outputs/s")
    assert Path("outputs/s/report.csv").read_text().splitlines()[1].startswith("2,0,top1")


def test_failed_jobs_stop_no_other_are_reported_and_are_retried(monkeypatch):
    sweep = [
        "train",
        "-m",
        *TINY,
        "trainer.max_steps=2",
        "name=s",
        "model._target_=plugins.Moody",
        "+model.mood=raise,unbuildable,exit,nans,fine",
    ]
    assert "4 of 5 jobs have no result" in refusal(*sweep)
    assert list(statuses().values()) == ["failed", "completed", "diverged", "failed", "failed"]
    report = Path("outputs/s/report.md").read_text()
    for mood, cause in (("raise", "RuntimeError: a bad mood"), ("unbuildable", "KeyError: 'no such layer'")):
        logged = (jobs()[f"model.mood-{mood}"] / "train.log").read_text()
        assert logged.count("Traceback") == 1
        assert cause in logged
        assert cause in report
    Path("mended").touch()
    forking.run_jobs_here(monkeypatch)
    cli(*sweep)
    assert set(statuses().values()) == {"completed"}


@pytest.mark.parametrize(
    ("swept", "message"),
    [
        ("loader.batch_size=16,abc", "In the job loader.batch_size=abc"),
        ("aug.train.crop.size=32,64", "larger than the image"),
        ("seed=0,-1", "seed=-1"),
        ("aug=flip,flop", "Did you mean 'flip'?"),
        ("optimizer.lr=interval(0.1,1)", "search=optuna"),
        ("hydra.sweep.subdir=x", "has no effect"),
        ("name=a,b", "cannot be swept"),
        ("seed=range(0,1000000000000)", "more than 10,000 jobs, and the limit is 10,000"),
    ],
)
def test_a_mistake_in_a_later_job_is_found_before_the_first_trains(swept, message, jobs_here):
    assert message in refusal("train", "-m", *TINY, swept)
    assert not list(Path().glob("outputs/*"))


def test_an_edited_file_makes_a_new_job_and_the_report_shows_it(tmp_path, jobs_here):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    for decay in (0.1, 0.2):
        sweeping = "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '0,1'}}}"
        text = f"# @package _global_\noptimizer: {{weight_decay: {decay}}}\n{sweeping}"
        (tmp_path / "mine/experiment/own.yaml").write_text(text)
        cli("train", "--config-dir", "mine", "experiment=own", *BRIEF, "name=s")
    rows = csv.DictReader(Path("outputs/s/report.csv").read_text().splitlines())
    assert {(row["optimizer.weight_decay"], row["n"]) for row in rows} == {("0.1", "2"), ("0.2", "2")}


def test_a_file_edited_while_jobs_are_queued_shows_in_the_report(tmp_path, monkeypatch, jobs_here):
    (tmp_path / "mine/aug").mkdir(parents=True)
    flip = "train: {{flip: {{_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: {}}}}}"
    (file := tmp_path / "mine/aug/own.yaml").write_text(flip.format(0.1))
    monkeypatch.setattr("visionrig.sweeps.job.release_memory", lambda: file.write_text(flip.format(0.9)))
    assert "edited" in refusal("train", "-m", "--config-dir", "mine", *BRIEF, "aug=own", "seed=0,1", "name=s")
    rows = csv.DictReader(Path("outputs/s/report.csv").read_text().splitlines())
    assert {(row["aug.train.flip.p"], row["n"]) for row in rows} == {("0.1", "1"), ("0.9", "1")}


@pytest.mark.posix
@pytest.mark.parametrize(
    "launcher",
    [[], ["launcher=parallel", "launcher.jobs=2", "loader=reference", "loader.workers=1"]],
    ids=["basic", "parallel"],
)
def test_ctrl_c_stops_every_job_resumably(launcher, jobs_here):
    sweep = ["train", "-m", *SCRIPTED, *launcher, "trainer.epochs=3", "seed=0,1,2,3", "name=s"]
    process = start(*sweep, env=faulting("step:3:wait"))
    wait_for("faulted", process)
    while launcher and len(jobs()) < 2 and process.poll() is None:  # the other worker may still be importing
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)
    Path("go on").touch()
    out = finish(process)
    assert process.returncode == 130, out
    assert "interrupted" in statuses().values()
    assert "running" not in statuses().values()
    assert "seed-3" not in jobs()
    assert "interrupted" in Path("outputs/s/report.md").read_text()
    cli(*sweep, "seed=0,1", *["launcher.jobs=1"] * bool(launcher))
    alone = visionrig.run([*SCRIPTED, *launcher[2:], "trainer.epochs=3"]).dir
    assert outcome(jobs()["seed-0"]) == outcome(alone)


def test_a_job_with_two_ranks_runs_once_beside_another():
    sweep = [
        "-m",
        *TINY,
        "trainer.epochs=1",
        "trainer.threads=auto",
        "trainer.devices=1,2",
        "launcher=parallel",
        "launcher.jobs=2",
    ]
    process = start("train", *sweep, "name=s")
    out = finish(process)
    assert process.returncode == 0, out
    assert out.count("epoch 1/1") == len(jobs()) == 2


def test_auto_and_the_value_that_it_replaced_are_two_jobs(jobs_here):
    cli(
        "train",
        "-m",
        *task_settings("detection"),
        "trainer.max_steps=1",
        "task.confidence=auto,0.8",
        "name=s",
    )
    assert len(list(Path("outputs/s").glob("*/result.json"))) == 2
