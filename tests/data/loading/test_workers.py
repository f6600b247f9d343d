"""The loader's workers, above all as macOS and Windows start them."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from running import TINY, finish, outcome, result, run_script, setup_of, start

import visionrig
from visionrig.data.loading import workers

PER_IMAGE = [*TINY, "loader=reference", "+aug.train.noise._target_=plugins.Noise", "loader.eval_batch_size=4"]
SCRIPT = """
import visionrig

class Dimmed:
    def __call__(self, image):
        return image.point(lambda value: value // 2)

print("the script runs")
data = visionrig.loaders(
    ["dataset=cifar10", "+aug.train.own._target_=__main__.Dimmed", "loader.workers=1", "loader.batch_size=8",
     "norm=none", "trainer.device=cpu"]
)
unfinished = iter(data.train)
print("brightest", round(float(next(unfinished)[0].max()) * 255) < 128)
"""


def test_workers_start_once_change_no_bit_and_end_with_the_run(spawned_workers, monkeypatch):
    """On Linux they are forked, which is quicker, but are still kept and handed their work in a file."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    monkeypatch.setattr(workers, "process_context", lambda method: context)
    started = []
    start_process = context.Process.start
    monkeypatch.setattr(context.Process, "start", lambda self: (start_process(self), started.append(self)))
    run = visionrig.run([*PER_IMAGE, "loader.workers=1", "trainer.epochs=3"])
    assert len(started) == 2  # One trains, and the other serves every validation and the test.
    assert not any(process.is_alive() for process in started)
    assert outcome(run.dir) == outcome(
        visionrig.run([*PER_IMAGE, "loader.workers=0", "trainer.epochs=3"]).dir
    )


@pytest.mark.slow
def test_ranks_have_workers_of_their_own_also_with_a_space_in_the_temporary_folder(tmp_path, monkeypatch):
    (scratch := tmp_path / "Ann Lée").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    config = [*PER_IMAGE, "trainer.devices=2", "loader.eval_batch_size=64", "trainer.max_steps=3"]
    assert result(visionrig.run([*config, "loader.workers=1"]).dir)["status"] == "completed"


def test_mapped_pixels_are_shared_and_not_copied(tmp_path):
    loader = setup_of("dataset=cifar100").feed.training()
    pixels = loader.data.images.array
    workers.write_work((loader, pixels[3:5], pixels[::2, 0, 0]), tmp_path / "work")
    assert (tmp_path / "work").stat().st_size < pixels.nbytes / 20
    again, some, strided = workers.read_work(tmp_path / "work")
    assert isinstance(again.data.images.array.base, np.memmap)
    for found, expected in (
        (again.data.images.array, pixels),
        (some, pixels[3:5]),
        (strided, pixels[::2, 0, 0]),
    ):
        assert np.array_equal(found, expected)


def test_what_cannot_be_sent_to_a_worker_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(visionrig.UserError, match=r"cannot pickle.*loader\.workers=0"):
        workers.write_work(threading.Lock(), tmp_path / "work")


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_ends_with_a_pass_unfinished(spawned_workers):
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("the script runs") == 1
    assert done.stdout.endswith("brightest True\n")


@pytest.mark.slow
@pytest.mark.posix
def test_a_script_with_the_systems_own_kind_of_workers_ends_too():
    Path("script.py").write_text(SCRIPT)
    process = start("script.py", main=run_script)
    assert finish(process).endswith("brightest True\n")
    assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.posix
def test_ctrl_c_while_workers_start_saves_the_run(spawned_workers):
    process = start("train", *PER_IMAGE, "loader.workers=1", "name=cut")
    parent = psutil.Process(process.pid)
    while not any("spawn_main" in " ".join(_command(child)) for child in parent.children()):
        assert process.poll() is None, finish(process)
        time.sleep(0.02)
    time.sleep(0.3)  # The worker has its interpreter by now, and is importing torch.
    os.killpg(process.pid, signal.SIGINT)
    out = finish(process)
    assert (process.returncode, "Traceback" in out) == (130, False), out
    assert (result("outputs/cut")["status"], result("outputs/cut")["steps"]) == ("interrupted", 1)


def _command(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/shm")
def test_workers_need_no_shared_memory(monkeypatch):
    def full(*_):
        raise RuntimeError("unable to allocate shared memory")

    def first_images(count):
        return next(iter(visionrig.loaders([*PER_IMAGE, f"loader.workers={count}"]).train))[0]

    monkeypatch.setattr(workers, "disk_usage", lambda _: SimpleNamespace(free=64 << 20))
    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", full)
    assert torch.equal(first_images(1), first_images(0))
