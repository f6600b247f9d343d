"""A run as a whole: its folder, and what it survives."""

import errno
import io
import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from PIL import Image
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
    stored_config,
    task_settings,
    wait_for,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import visionrig
from visionrig.errors import Interrupted
from visionrig.runs.checkpoints import weights_sha256
from visionrig.runs.folder import RunFolder
from visionrig.training.loop import TrainingLoop

SCRIPTED = [*TINY, "task._target_=plugins.Scripted"]
# Everything that has state or draws at random. An epoch is 6 batches, in 3 steps.
STATEFUL = [
    *SCRIPTED,
    "aug=[pad_crop,mixup]",
    "model.dropout=0.3",
    "trainer.ema=0.9",
    "trainer.accumulate=2",
    "trainer.epochs=4",
    "trainer.log_every=2",
]
PER_IMAGE = ["loader=reference", "+aug.train.noise._target_=plugins.Noise"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder of a run that nothing has disturbed. Tests share it, so they must not change it."""
    return visionrig.run([*SCRIPTED, f"hydra.run.dir={tmp_path_factory.mktemp('whole')}"]).dir


def faulting(fault):
    Path("faulted").unlink(missing_ok=True)
    return {**os.environ, "FAULT": fault}


def interrupted(config, monkeypatch, fault="step:8:SIGTERM"):
    """Stop a run in this process, as a signal would. Each call counts from the start."""
    set_fault(monkeypatch, faulting(fault)["FAULT"])
    with pytest.raises(Interrupted):
        visionrig.run([*config, "name=cut"])
    return Path("outputs/cut")


def board_steps(folder, tag):
    """Read raw, so that TensorBoard's own purging hides nothing."""
    events = (
        event
        for file in Path(folder, "tensorboard").iterdir()
        for event in LegacyEventFileLoader(str(file)).Load()
    )
    return [event.step for event in events for value in event.summary.value if value.tag == tag]


@pytest.mark.slow
@pytest.mark.draws
def test_the_folder_is_complete(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    run = visionrig.run([*TINY, "name=whole"])
    pictures = {f"{name}.png" for name in ("curves", "samples", "confusion", "mistakes")}
    records = {"config.yaml", "result.json", "provenance.json", "metrics.jsonl", "train.log", "classes.csv"}
    assert {path.name for path in run.dir.glob("[!.]*")} == {
        *pictures,
        *records,
        "learnt.npy",
        "per_image.npz",
        "outputs.npz",
        "references.npz",
        "predictions.csv",
        "report.html",
        "tensorboard",
        "checkpoints",
    }
    found = result(run.dir)
    assert (found["format"], found["status"], found["steps"]) == (3, "completed", 12)
    assert (found["counts"], found["metrics"]) == ({"train": 90, "val": 10, "test": 20}, run.metrics)
    saved = {file.name: torch.load(file, weights_only=True) for file in (run.dir / "checkpoints").iterdir()}
    assert set(saved) == {"best.pt", "last.pt"}
    assert weights_sha256(saved["last.pt"]["weights"]) == found["weights_sha256"]
    assert "hunter2" not in (run.dir / "provenance.json").read_text()
    assert RunFolder(run.dir).provenance().environment.versions["torch"] in torch.__version__
    board = EventAccumulator(str(run.dir / "tensorboard")).Reload()
    assert board.Scalars("result/test_top1")[0].value == pytest.approx(run.metrics["test/top1"])
    assert {"samples", "confusion"} <= set(board.Tags()["images"])
    row = parse_session_start_info_plugin_data(
        board.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    )
    assert row.hparams["aug"].string_value == "pad_crop"


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("path", [[], [*PER_IMAGE, "loader.workers=1"]], ids=["batched", "per image"])
def test_sigkill_anywhere_loses_nothing(path):
    config = [*STATEFUL, *path, "trainer.checkpoint_every=2"]
    straight = visionrig.run([*config, "loader.workers=0"]).dir
    for fault in ("step:6:SIGKILL", "validation:2:SIGKILL", "save:2:SIGKILL", "final:2:SIGKILL"):
        killed_at(fault, "train", *config, "name=cut")
    cli("resume", "outputs/cut", "--trust-code")
    assert outcome("outputs/cut") == outcome(straight)
    steps = [row["step"] for row in RunFolder(straight).history()]
    assert board_steps("outputs/cut", "train/loss") == steps == sorted(set(steps))
    assert Path("outputs/cut/train.log").read_text().count("resuming after step") == 4
    assert not list(Path("outputs/cut").rglob("*.partial"))


@pytest.mark.slow
@pytest.mark.device(part="resume")
@pytest.mark.parametrize(
    "settings",
    [
        ["optimizer=adamw", "trainer.precision=fp16", "trainer.epochs=3"],
        ["optimizer=muon", "loader=balanced", "trainer.precision=bf16", "trainer.epochs=2"],
        ["trainer.patience=1", "optimizer.lr=2", "task.monitor=loss"],
    ],
    ids=["adamw", "muon", "patience"],
)
def test_stopping_after_every_single_step_changes_nothing(settings, device, monkeypatch):
    config = [*STATEFUL, *settings, f"trainer.device={device}"]
    straight = visionrig.run(config).dir
    for _ in range(result(straight)["steps"]):
        folder = interrupted(config, monkeypatch, "step:1:SIGTERM")
    visionrig.run([*config, "name=cut"])
    assert outcome(folder) == outcome(straight)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_saves_and_says_how_to_go_on(number):
    """For workers that are spawned, see test_workers.py."""
    process = start(
        "train", *SCRIPTED, *PER_IMAGE, "loader.workers=1", "name=cut", env=faulting("step:4:wait")
    )
    wait_for("faulted", process)
    assert "Another process is using" in refusal("train", *SCRIPTED, "name=cut")
    os.killpg(process.pid, number)
    Path("go on").touch()
    out = finish(process)
    assert process.returncode == 128 + number, out
    assert f"visionrig resume {Path('outputs/cut').absolute()} --trust-code" in out
    assert "Traceback" not in out
    assert (result("outputs/cut")["status"], result("outputs/cut")["steps"]) == ("interrupted", 4)


@pytest.mark.posix
def test_a_second_ctrl_c_exits_at_once():
    process = start("train", *SCRIPTED, *PER_IMAGE, "loader.workers=2", env=faulting("step:4:wait"))
    wait_for("faulted", process)
    for _ in range(100):
        process.send_signal(signal.SIGINT)
        if process.poll() is not None:
            break
        time.sleep(0.1)
    assert (finish(process), process.returncode)[1] == 130


def test_checkpoints_also_come_by_the_clock(monkeypatch):
    monkeypatch.setenv("FAULT", "step:5:raise")
    monkeypatch.setattr("plugins._counts", {})
    with pytest.raises(RuntimeError, match="scripted"):
        visionrig.run([*SCRIPTED, "trainer.checkpoint_minutes=1e-9", "name=cut"])
    assert (result("outputs/cut")["status"], result("outputs/cut")["steps"]) == ("failed", 4)
    assert "Traceback" in Path("outputs/cut/train.log").read_text()


def test_a_finished_run_is_left_alone(capsys):
    folder = visionrig.run([*TINY, "name=done"]).dir
    before = snapshot(folder)
    cli("train", *TINY, "name=done", "loader.workers=1")
    cli("resume", folder)
    assert capsys.readouterr().out.count("already completed") == 2
    assert snapshot(folder) == before


def test_another_config_or_changed_data_is_refused_and_changes_nothing(tmp_path, monkeypatch):
    samples.class_folders(tmp_path / "set", each=20)
    config = [*SCRIPTED, "dataset=folder", "dataset.root=set"]
    before = snapshot(folder := interrupted(config, monkeypatch, "step:5:SIGTERM"))
    assert "optimizer.lr: 0.05 → 0.3" in refusal("train", *config, "optimizer.lr=0.3", "name=cut")
    assert "cannot be applied" in refusal("resume", folder, "--trust-code", "seed=1")
    samples.save_image(tmp_path / "set/a/new.png", 16, 16, seed=77)
    assert "images of train: 54 → 55" in refusal("train", *config, "name=cut")
    (tmp_path / "set/a/new.png").rename(tmp_path / "set/a/a0.png")
    assert "The data has changed" in refusal("resume", folder, "--trust-code")
    assert snapshot(folder) == before


@pytest.mark.posix
def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    import resource

    config = [*SCRIPTED, "model.widths=[16,64]"]
    folder = interrupted(config, monkeypatch)
    saved = (folder / "checkpoints/last.pt").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved) // 2, limits[1]))  # writes really fail, halfway
    try:
        message = refusal("resume", folder, "--trust-code")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{os.strerror(errno.EFBIG)}. The last checkpoint is whole" in message
    assert (folder / "checkpoints/last.pt").read_bytes() == saved
    cli("resume", folder, "--trust-code")
    assert outcome(folder) == outcome(visionrig.run(config).dir)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [lambda data: data[:999], lambda data: data[:-9000] + bytes([1] * 200) + data[-8800:]]
)
def test_a_damaged_checkpoint_falls_back_on_the_one_before(damage, whole, monkeypatch, capsys):
    last = interrupted(SCRIPTED, monkeypatch) / "checkpoints/last.pt"
    last.write_bytes(damage(last.read_bytes()))
    cli("resume", "outputs/cut", "--trust-code")
    assert "last.pt is damaged" in capsys.readouterr().out
    assert outcome("outputs/cut") == outcome(whole)


def test_a_run_goes_on_after_it_and_its_data_have_moved(whole, tmp_path, data_dir, monkeypatch):
    shutil.copytree(data_dir / "cifar-10-batches-py", tmp_path / "old/cifar-10-batches-py")
    interrupted([*SCRIPTED, "data_dir=old"], monkeypatch).rename("moved")
    shutil.rmtree("old")
    cli("resume", "moved", "--trust-code")
    assert outcome("moved") == outcome(whole)


def test_a_newer_format_is_refused():
    folder = visionrig.run([*TINY, "name=new"]).dir
    torch.save({"format": 99}, folder / "checkpoints/best.pt")
    assert "best.pt has format 99" in refusal("eval", folder)
    (folder / "result.json").write_text(json.dumps({"format": 99}))
    for command in (["eval", folder], ["resume", folder], ["train", *TINY, "name=new"]):
        assert "Upgrade visionrig" in refusal(*command)


def test_a_run_from_windows_finds_its_published_set_here(data_dir, monkeypatch):
    folder = RunFolder(interrupted([*SCRIPTED, "dataset=notmnist", "loader.batch_size=2"], monkeypatch))
    with stored_config(folder.path) as config:
        config["data_dir"], config["dataset"]["root"] = r"C:\no\such", r"C:\no\such\notmnist"
    cli("resume", folder.path, "--trust-code")
    assert result(folder.path)["status"] == "completed"


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_a_lack_of_memory_names_what_to_shrink(allocate, monkeypatch):
    monkeypatch.setattr(TrainingLoop, "train_step", lambda *_: allocate(1 << 50))
    assert "smaller loader.batch_size or image_size" in refusal("train", *TINY, "name=big")
    assert result("outputs/big")["status"] == "failed"


@pytest.mark.parametrize("status", ["completed", "interrupted"])
def test_an_empty_result_file_is_made_again_as_advised(status, whole, monkeypatch):
    folder = (
        shutil.copytree(whole, Path("copy")) if status == "completed" else interrupted(SCRIPTED, monkeypatch)
    )
    (folder / "result.json").write_text("")
    assert "visionrig resume " in refusal("eval", folder, "--trust-code")
    cli("resume", folder, "--trust-code")
    assert outcome(folder) == outcome(whole)


def test_a_run_with_both_checkpoints_damaged_starts_again_as_advised(whole, monkeypatch):
    folder = interrupted(SCRIPTED, monkeypatch)
    files = [folder / "checkpoints" / name for name in ("last.pt", "previous.pt")]
    for file in files:
        file.write_bytes(file.read_bytes()[:999])
    message = refusal("resume", folder, "--trust-code")
    assert all(f"{file.name} is damaged" in message for file in files)
    assert "delete them to train from the start" in message
    for file in files:
        file.unlink()
    cli("resume", folder, "--trust-code")
    assert outcome(folder) == outcome(whole)


@pytest.mark.parametrize("file", ["provenance.json", "config.yaml", "result.json"])
def test_a_disk_that_is_full_from_the_start_needs_only_the_command_again(file, monkeypatch):
    replace = Path.replace

    def failing(path, target):
        if Path(target).name == file:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        assert "Make room, then repeat the command." in refusal("train", *TINY, "name=cut")
    cli("train", *TINY, "name=cut")
    assert result("outputs/cut")["status"] == "completed"


def test_a_read_only_run_goes_on_in_a_copy_as_advised(monkeypatch):
    folder = interrupted(SCRIPTED, monkeypatch)
    open_file = os.open

    def refusing(path, flags, *more, **options):
        if flags & (os.O_RDWR | os.O_WRONLY) and Path(path).absolute().is_relative_to(folder.absolute()):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open_file(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", refusing)  # Permissions would not stop a test that runs as root.
    assert "Go on with a copy of it" in refusal("resume", folder, "--trust-code")
    cli("resume", shutil.copytree(folder, "own"), "--trust-code")
    assert result("own")["status"] == "completed"


def test_a_cache_that_cannot_be_written_to_is_moved_as_advised(monkeypatch, tmp_path):
    command = ["train", *TINY, "dataset=folder", f"dataset.root={samples.class_folders(tmp_path / 'set')}"]
    Path("file").touch()
    monkeypatch.setenv("VISIONRIG_CACHE", str(tmp_path / "file/cache"))
    assert "Set VISIONRIG_CACHE to a folder that can be written to" in refusal(*command)
    monkeypatch.setenv("VISIONRIG_CACHE", str(tmp_path / "cache"))
    cli(*command)


@pytest.mark.parametrize("kind", ["photo", "mask"])
def test_a_file_that_is_overwritten_during_a_run_stops_it_until_it_is_put_back(kind, tmp_path, monkeypatch):
    samples.write_masks(tmp_path / "set/images", tmp_path / "set/masks", size=(150, 140))
    settings = [*task_settings("segmentation"), "dataset=masks", "dataset.root=set", "split=none"]
    file = min(Path("set", "images" if kind == "photo" else "masks").iterdir())
    original = file.read_bytes()
    fit = TrainingLoop.fit

    def overwriting(loop):
        Image.open(io.BytesIO(original)).rotate(180).save(file)
        fit(loop)

    with monkeypatch.context() as patch:
        patch.setattr(TrainingLoop, "fit", overwriting)
        assert f"{file.name} has been changed since the data was read" in refusal(
            "train", *settings, "name=cut"
        )
    assert result("outputs/cut")["status"] == "failed"
    file.write_bytes(original)
    cli("resume", "outputs/cut")
    assert outcome("outputs/cut") == outcome(visionrig.run(settings).dir)
