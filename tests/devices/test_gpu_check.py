import json
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import forking
import pytest
from running import Forked, finish, run_script

ROOT = Path(__file__).parents[2]


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import gpu_check

    return gpu_check


@pytest.mark.slow
@pytest.mark.posix
def test_the_check_passes_on_a_cpu(tmp_path):
    """One part with tests stands for the rest, which this suite runs itself."""
    make = [
        "make",
        "--dry-run",
        "gpu-check",
        "DEVICE=cpu",
        "PYTHON=python",
        f"OUT={tmp_path}",
        "ARGS=augment",
    ]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTEST"))
    }
    _, script, *arguments = shlex.split(subprocess.check_output(make, cwd=ROOT, env=environment, text=True))
    process = Forked(str(ROOT / script), *arguments, env=environment, main=run_with_forked_children)
    out = finish(process)
    assert process.returncode == 0, out + "".join(map(Path.read_text, tmp_path.glob("*.log")))
    parts = json.loads((tmp_path / "results.json").read_text())["parts"]
    assert list(parts) == ["augment"]
    assert all(part["status"] == "passed" and part["results"] for part in parts.values())
    assert "augment" in (tmp_path / "results.md").read_text("utf-8")


def run_with_forked_children(*arguments):
    context = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: context
    forking.fork_modules(pytest.MonkeyPatch(), "pytest")
    run_script(*arguments)


@pytest.mark.slow
@pytest.mark.posix
def test_the_checks_benchmarks_give_results_on_a_cpu(tmp_path, gpu_check):
    parts = {part.name: part for part in gpu_check.benchmark_parts("cpu", tmp_path)}
    assert parts.pop("speedrun").note == parts.pop("record").note == "it needs a GPU"
    for name, part in parts.items():
        environment = os.environ | part.environment | {"RESULTS_FILE": str(tmp_path / f"{name}.jsonl")}
        process = Forked(*part.command[1:], env=environment, main=run_with_forked_children)
        out = finish(process)
        assert process.returncode == 0 and part.record(tmp_path)["results"], out


@pytest.mark.slow
def test_a_part_that_fails_or_hangs_stops_no_other_and_keeps_its_results_so_far(tmp_path, gpu_check):
    row = json.dumps({"work": "Loading", "who": "visionrig", "text": "5 images/s"})
    noting = f"import os, time; print({row!r}, file=open(os.environ['RESULTS_FILE'], 'w'), flush=True)"
    scripts = {"fails": "raise KeyError('why')", "hangs": f"{noting}; time.sleep(600)", "works": noting}
    parts = [gpu_check.Part(name, [sys.executable, "-c", code], limit=0.8) for name, code in scripts.items()]
    assert not gpu_check.check([], parts, {"device": "cpu"}, tmp_path)
    found = json.loads((tmp_path / "results.json").read_text())["parts"]
    assert [(each["status"], len(each["results"])) for each in found.values()] == [
        ("failed", 0),
        ("timed out", 1),
        ("passed", 1),
    ]
    assert "KeyError: 'why'" in (tmp_path / "fails.log").read_text()
    assert (tmp_path / "results.md").read_text().count("| Loading | visionrig | 5 images/s |") == 2


def test_on_cuda_the_limits_add_up_to_under_nine_minutes_and_missing_data_is_named(
    tmp_path, gpu_check, monkeypatch
):
    monkeypatch.delenv("VISION_DATA")
    monkeypatch.setattr("synthetic.cifar100", lambda root, count: root)
    tests, benchmarks = gpu_check.test_parts("cuda", tmp_path), gpu_check.benchmark_parts("cuda", tmp_path)
    benchmarks = [part for part in benchmarks if part.name not in gpu_check.ON_REQUEST]
    assert max(part.limit for part in tests) + sum(part.limit for part in benchmarks) < 9 * 60
    assert [(part.name, part.note) for part in benchmarks if part.status == "skipped"] == [
        ("accuracy", "it needs cifar-100-python in $VISION_DATA"),
        ("speedrun", "it needs cifar-10-batches-py in $VISION_DATA"),
    ]


def test_every_test_for_a_device_is_in_a_part(gpu_check):
    text = "".join(file.read_text("utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    assert set(re.findall(r"^@pytest.mark.device(.*)", text, re.MULTILINE)) == {
        f'(part="{name}")' for name in gpu_check.TESTS
    }
