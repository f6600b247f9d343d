"""Running visionrig from tests, in this process or in a real one, and reading what it wrote."""

import atexit
import json
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import forking
import pytest
import shortcuts
import torch
import yaml

import visionrig
from visionrig import experiment
from visionrig.build.setup import resolve
from visionrig.cli import main
from visionrig.config.composition import compose_with_hydra
from visionrig.config.request import compose
from visionrig.distributed.ranks import Ranks
from visionrig.errors import Interrupted
from visionrig.lifecycle.start import prepare_task
from visionrig.system.signals import never
from visionrig.training.loop import TrainingLoop

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

# 90 training images in 6 batches, through a very small network.
TINY = [
    "dataset=cifar10",
    "model.widths=[4,8]",
    "loader.batch_size=16",
    "optimizer.lr=0.05",
    "trainer.epochs=2",
    "trainer.device=cpu",
    "trainer.threads=1",
    "trainer.precision=fp32",
]
BRIEFLY = {key: yaml.safe_load(value) for key, value in (each.split("=") for each in TINY)}  # as a dict
OFFLINE = ["model.name=test_resnet", "model.pretrained=false"]
# The recipes as they stand, but for what would take minutes or needs more images than the small files have.
SHORTER_RECIPES = {
    "mnist_padded": ["split.size=10"],
    "cifar10_translate": ["split.size=10"],
    "cifar100_speedrun_wide": ["split.size=10"],
    "cifar10_speedrun": ["split=holdout"],
    "cifar10_wide_resnet": ["model.width=1"],
    "fixmatch": ["split.labels=10", "model.depth=10"],
    "mean_teacher": ["split.labels=10", "model.depth=10"],
    "mnist_100_labels": ["split.labels=10", "split.size=10"],
    "digits_adaptation": ["split.size=10"],
    "office_adaptation": [*OFFLINE, "image_size=32"],
    "five_datasets": ["trainer.max_steps=5"],
    "reid": [*OFFLINE, "image_size=[32,16]", "task.instances=2", "split.size=2"],
    "camvid_segmentation": [*OFFLINE, "image_size=40"],
    "coco_detection": [*OFFLINE, "image_size=64"],
    "crowd_counting": ["image_size=32"],
    "clevr": ["image_size=32"],
    "finetune_fast": [*OFFLINE, "model.freeze=false", "image_size=32"],
    "linear_probe": [*OFFLINE, "image_size=32"],
    "imagenet_resnet": ["image_size=64", "model.name=shufflenet_v2_x0_5", "optimizer.lr=0.001"],
    "cifar10_pyramidnet": ["model.depth=8"],
    "detr": ["model.name=weights", "image_size=64"],
    "vit_labels": ["image_size=28"],
    "vit_masks": ["image_size=28"],
    "vit_boxes": ["image_size=28"],
    "finetune": [*OFFLINE, "image_size=32"],
    "imagenet_spiking": ["image_size=72", "model.width=8"],
}

SMALL = "model.widths=[4,8] model.dropout=0.1"
BACKBONE = "model.name=test_resnet model.pretrained=false"
ARROWS = (
    "dataset=coco dataset.root=${data_dir}/arrows image_size=[28,42] model.widths=[8,8] "
    "task.scoring_confidence=0.0001 optimizer.lr=0.1"
)
FEW = f"{SMALL} dataset=cifar10 split=few_labels split.labels=20 task.ratio=3"

# For each task: the settings that make it tiny, what `predict` needs beside images, and a picture of its own.
TASKS = {
    "classification": (f"{SMALL} dataset=cifar10", "", "confusion"),
    "linear_probe": (f"{BACKBONE} dataset=cifar10 aug=none", "", "confusion"),
    "probe_then_finetune": (
        f"{BACKBONE} dataset=cifar10 trainer=progressive task.probe_decay=1e4",
        "",
        "confusion",
    ),
    "distillation": (
        f"{SMALL} dataset.max_images=60 aug=shift split.copies=keep task.teacher=${{data_dir}}/teacher",
        "",
        "confusion",
    ),
    "multilabel": (f"{SMALL} dataset=list dataset.root=${{data_dir}}/tagged", "", "precision_recall"),
    "regression": (
        f"{SMALL} dataset=list dataset.root=${{data_dir}}/measured dataset.label_column=[red,blue]",
        "",
        "scatter",
    ),
    "fixmatch": (f"{FEW} aug=weak_strong task.threshold=0.1", "", "confusion"),
    "mean_teacher": (FEW, "", "confusion"),
    "adaptation": (f"{SMALL} dataset=usps split.size=10", "", "confusion"),
    "continual": (
        f"{SMALL} dataset=usps +dataset@sets.second=svhn task.method=ewc task.ewc_samples=4",
        "task.stage=second",
        "matrix",
    ),
    "autoencoder": ("dataset=usps model.variational=true model.widths=[4]", "", "reconstructions"),
    "reid": (f"{SMALL} dataset=market1501 image_size=[16,8] task.instances=2", "", "retrieval"),
    "segmentation": (
        f"{BACKBONE} dataset=camvid image_size=40 model.widths=[8,8] task.tta=flip",
        "",
        "masks",
    ),
    "detection": (
        f"{BACKBONE} dataset=coco aug=short_side image_size=48 model.width=32 model.depth=1",
        "task.confidence=0",
        "boxes",
    ),
    "instances": (ARROWS, "task.confidence=0", "masks"),
    "keypoints": (ARROWS, "task.confidence=0", "keypoints"),
    "counting": ("dataset=shanghaitech image_size=16 model.widths=[4] model.dilated=[4]", "", "densities"),
    "vqa": (
        "dataset=clevr image_size=32 model.relation_width=8 model.question_width=8",
        "task.question=Is there a red thing, or not?",
        "answers",
    ),
}


# What `data=` gives each task.
ON_VIT = {
    "classification": "experiment=vit_labels dataset=cub200 split.size=3 image_size=28",
    "multilabel": (
        "experiment=vit_labels task=multilabel dataset=list dataset.root=${data_dir}/tagged image_size=28"
    ),
    "regression": (
        "experiment=vit_labels task=regression dataset=list dataset.root=${data_dir}/measured "
        "dataset.label_column=[red,blue] image_size=28"
    ),
    "segmentation": "experiment=vit_masks dataset=camvid aug=whole image_size=[42,56] model.widths=[8,8,8]",
    "detection": "experiment=vit_boxes dataset=coco image_size=[42,56] model.widths=[8,8] task.confidence=0",
}

BRIEF = (
    "loader.batch_size=8 loader.workers=0 trainer.max_steps=7 trainer.threads=1 "
    "trainer.device=cpu trainer.precision=fp32"
)


def task_settings(task):
    return [f"task={task}", *TASKS[task][0].split(), *BRIEF.split()]


def train_task(task, *more):
    return visionrig.run([*task_settings(task), *more])


def train_on_vit(task, *more):
    return visionrig.run([*ON_VIT[task].split(), *BRIEF.split(), *more])


def fit(*overrides):
    """The task, trained in memory, for a test that needs no folder. It has the last step's weights."""
    setup = setup_of(*overrides)
    task = prepare_task(setup, fresh=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiment, "final_evaluation", lambda *_: None)
        experiment.train_rank(setup, task, None, None, Ranks(), never)
    return task


def predict_settings(task):
    return list(filter(None, [TASKS[task][1]]))


def setup_of(*overrides):
    return resolve(compose(overrides)[0])


def cli(*arguments):
    main([str(argument) for argument in arguments])


def refusal(*arguments):
    """The message of a command that must fail cleanly."""
    with pytest.raises(SystemExit) as exit:
        cli(*arguments)
    assert str(exit.value).startswith("error: ")
    assert "Traceback" not in str(exit.value)
    return str(exit.value)


def start_interpreter(*arguments, env=None):
    command = [sys.executable, "-m", "visionrig", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, **streams, text=True, start_new_session=True, env=env)


class Forked:
    """As `start_interpreter`, but forked from a process that has imported torch, which is far quicker."""

    def __init__(self, *arguments, env=None, main=cli):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["preloaded"])
        self._output, sender = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_forked_main, args=(main, arguments, dict(env or os.environ), sender)
        )
        self._process.start()
        sender.close()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def communicate(self, timeout):
        output, deadline = b"", time.monotonic() + timeout
        while self._output.poll(deadline - time.monotonic()):
            if not (more := os.read(self._output.fileno(), 1 << 16)):
                self._process.join()
                return output.decode(), None
            output += more
        os.killpg(self.pid, signal.SIGKILL)
        raise TimeoutError(output.decode())


def _forked_main(main, arguments, environment, output):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    output.close()
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1)
    patch = pytest.MonkeyPatch()
    shortcuts.leave_pictures_blank(patch)
    forking.fork_ranks(patch)
    shortcuts.take_all(patch)
    torch.set_num_threads(1)  # A process that has used OpenMP's threads cannot fork.
    try:
        main(*arguments)
    finally:
        # A real exit does this first. It ends any workers, which would otherwise be waited for.
        threading._shutdown()
        atexit._run_exitfuncs()


def run_script(*arguments):
    """What `python script.py …` does, for `Forked`."""
    sys.argv[:] = arguments
    sys.path.insert(0, str(Path(arguments[0]).parent))
    runpy.run_path(arguments[0], run_name="__main__")


start = start_interpreter if sys.platform == "win32" else Forked


def set_fault(patch, fault):
    """`plugins.Scripted` meets this fault here and in any fork, counting from now."""
    patch.setattr("plugins._counts", {})
    patch.setenv("FAULT", fault)


def killed_at(fault, *arguments):
    """Run a command until `plugins.Scripted` kills it."""
    Path("faulted").unlink(missing_ok=True)
    process = start(*arguments, env={**os.environ, "FAULT": fault})
    out = finish(process)
    assert Path("faulted").exists() and process.returncode, out


def signal_in_step(patch, fatal, which):
    """The last rank sends itself a signal when it comes to this step."""
    step = TrainingLoop.train_step

    def signalling(self, batches):
        if self.progress.step == fatal and self.ranks.rank == self.ranks.world - 1:
            signal.raise_signal(which)
        return step(self, batches)

    patch.setattr(TrainingLoop, "train_step", signalling)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def torchrun(*arguments):
    """What the `torchrun` command does, for `Forked`."""
    from torch.distributed import run

    forking.fork_modules(pytest.MonkeyPatch(), "visionrig")
    run.main([f"--master-port={free_port()}", *arguments])


def finish(process):
    """Its output. The pipe closes only when every process that it started has gone too."""
    return process.communicate(timeout=240)[0]


def wait_for(path, process):
    deadline = time.monotonic() + 200
    while not Path(path).exists():
        assert process.poll() is None, finish(process)
        assert time.monotonic() < deadline
        time.sleep(0.02)


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def outcome(folder):
    """All that two runs of one config must share."""
    found = result(folder)
    facts = {key: found[key] for key in ("status", "weights_sha256", "metrics", "steps", "best_step")}
    return facts, Path(folder, "metrics.jsonl").read_text()


@contextmanager
def stored_config(folder):
    """A run's config.yaml, which is written back with whatever has been changed in it."""
    file = Path(folder, "config.yaml")
    tree = yaml.safe_load(file.read_text("utf-8"))
    yield tree
    file.write_text(yaml.safe_dump(tree, sort_keys=False), "utf-8")


def edit_json(file, change):
    content = json.loads(Path(file).read_text())
    change(content)
    Path(file).write_text(json.dumps(content))


def rows(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def weights(folder, file="last.pt"):
    return torch.load(Path(folder, "checkpoints", file))["weights"]


def snapshot(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"
    }


@cache
def composed_once(overrides):
    """Composing takes a fifth of a second. The result is shared, so do not change it."""
    return compose_with_hydra(overrides, ())


def assert_resumes_exactly(monkeypatch, settings, step=3):
    """Returns the folder of the run that went straight through."""
    straight = visionrig.run(settings).dir
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, step, signal.SIGTERM)
        visionrig.run([*settings, "name=cut"])
    cli("resume", "outputs/cut", "--trust-code")
    assert outcome("outputs/cut") == outcome(straight)
    return straight
