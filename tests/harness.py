"""The fixtures and hooks of every process that runs tests."""

import gc
import json
import os
import shutil
import sys
from pathlib import Path

import forking
import pytest
import running
import samples
import shortcuts
import torch
from filelock import FileLock
from hypothesis import settings

from visionrig.runs.folder import RunFolder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tests themselves run side by side

REAL_DATA = os.environ.get("VISION_DATA")


def pytest_collection_finish(session):
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    if any(item.get_closest_marker("slow") for item in session.items):
        forking.warm_up()
        os.register_at_fork(before=shortcuts.shed_memory)
        forking.start_forkserver()


def pytest_runtest_setup(item):
    if item.get_closest_marker("realdata") and not REAL_DATA:
        pytest.skip("VISION_DATA is not set")
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("this is Windows")


def pytest_runtest_logreport(report):
    """`make gpu-check` hears of each outcome at once, in case its time runs out."""
    if (file := os.environ.get("RESULTS_FILE")) and (report.when == "call" or not report.passed):
        reason = report.longrepr[2] if report.skipped else getattr(report.longrepr, "reprcrash", None)
        reason = getattr(reason, "message", reason or "").partition("\n")[0]
        with Path(file).open("a") as lines:
            lines.write(
                json.dumps({"test": report.nodeid, "outcome": report.outcome, "reason": reason}) + "\n"
            )


@pytest.fixture(scope="session", autouse=True)
def data_dir(tmp_path_factory):
    """Small synthetic files in every published layout, so that no test reaches for the network."""
    root = tmp_path_factory.mktemp("data")
    samples.write_published(root)
    shutil.copytree(
        min(Path(__file__).parent.glob("fixtures/sweep_format_1/*/result.json")).parent, root / "teacher"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISION_DATA", str(root))
        patch.setenv("VISIONRIG_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Each child process would compile everything.
        patch.setenv("OMP_NUM_THREADS", "1")  # Child processes run side by side too.
        patch.setenv("HF_DATASETS_OFFLINE", "1")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield root


@pytest.fixture(scope="session", autouse=True)
def _shortcuts(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSED_OPTIONS", str(tmp_path_factory.mktemp("composed")))
        shortcuts.take_all(patch)
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_imports(tmp_path, monkeypatch):
    """Two tests may each write a module of the same name."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(
            vars(sys.modules[name]).get("__file__") or vars(sys.modules[name]).get("__spec__")
        ):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def _blank_pictures(request, monkeypatch):
    """Drawing takes most of a tiny run's time, so only the tests that are marked `draws` do it."""
    if not request.node.get_closest_marker("draws"):
        shortcuts.leave_pictures_blank(monkeypatch)


@pytest.fixture(autouse=True)
def _forked_ranks(request, monkeypatch):
    if "spawned_workers" not in request.fixturenames:
        forking.fork_ranks(monkeypatch)
    yield
    forking.end_pool()
    torch.set_num_threads(1)  # A later test's fork would hang in OpenMP if this one left more.


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A function that gives the folder of a task's plain run. Tests share it, so they must not change it."""

    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def train(task):
        folder = root / f"reference_{task}"
        with FileLock(f"{folder}.lock"):
            if not RunFolder(folder).is_completed:
                running.train_task(task, f"hydra.run.dir={folder}")
        return folder

    return train


@pytest.fixture
def real_data():
    return Path(REAL_DATA)


@pytest.fixture
def device(request):
    assert request.node.get_closest_marker("device"), "mark the test, or no GPU will ever run it"
    return request.config.getoption("device")


@pytest.fixture
def spawned_workers(monkeypatch):
    """Workers and ranks start as they do on macOS and Windows, here and in any child process."""
    monkeypatch.setenv("VISIONRIG_START_METHOD", "spawn")


@pytest.fixture
def jobs_here(monkeypatch):
    """A sweep's jobs run in the test's own process, where they see its patches on every system."""
    forking.run_jobs_here(monkeypatch)


@pytest.fixture
def printed(capsys):
    """A function that gives what has been printed since its last call, on one line."""
    return lambda: " ".join(capsys.readouterr().out.split())
