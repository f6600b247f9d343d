"""A run keeps its code, and notices when that has changed."""

import csv
import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import samples
from running import TINY, cli, finish, killed_at, outcome, refusal, result, snapshot, start, wait_for

import visionrig
from visionrig.own_code.finding import collect
from visionrig.own_code.snapshot import meaning

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("jobs_here")]

FILES = {
    "mine/loss/own.yaml": "_target_: lab.losses.scaled\n_partial_: true\n",
    "mine/model/own.yaml": "_target_: net.Net\nwidths: null\n",
    "mine/lab/__init__.py": "",
    "mine/lab/unused.py": "raise RuntimeError\n",
    "mine/lab/numbers.py": "SCALE = 1.0\n",
    "mine/lab/losses.py": """import yaml
import torch


def scaled(outputs, targets):
    from .numbers import SCALE

    return SCALE * torch.nn.functional.cross_entropy(outputs, targets)
""",
    "mine/net.py": """import torch
from parts import heads


class Net(torch.nn.Sequential):
    def __init__(self, num_classes, widths):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(3072, num_classes), heads.Last())
""",
    "mine/parts/heads.py": "from torch.nn import Identity as Last\n",
}
OWN = ["--config-dir", "mine", *TINY, "loss=own", "model=own", "optimizer.lr=0.001"]
SWEEP = ["train", "-m", *OWN, "trainer.max_steps=1", "logger=none", "name=s"]


@pytest.fixture(autouse=True)
def _own_code(_own_folder):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def edit(scale=2.0):
    Path("mine/lab/numbers.py").write_text(f"SCALE = {scale}\n")


def jobs():
    return sorted(each.parent for each in Path("outputs/s").glob("*/result.json"))


def report():
    return list(csv.DictReader(Path("outputs/s/report.csv").read_text().splitlines()))


def test_only_a_change_of_meaning_is_a_change():
    plain = b"def f(x):\n    return x + 1\n"
    assert meaning(b'# new\r\n\r\ndef f(x):\r\n    """Adds."""\r\n    return (x+1)  # one\r\n') == meaning(
        plain
    )
    assert meaning(b"\xef\xbb\xbf" + plain) == meaning(plain) != meaning(plain.replace(b"1", b"2"))


def test_the_copy_has_what_the_targets_import_and_installed_packages_have_a_version():
    cli("train", *OWN, "name=a")
    copied = {each.relative_to("outputs/a/code").as_posix() for each in Path("outputs/a/code").rglob("*.py")}
    assert copied == {"lab/__init__.py", "lab/losses.py", "lab/numbers.py", "net.py", "parts/heads.py"}
    assert "PyYAML" in json.loads(Path("outputs/a/provenance.json").read_text())["environment"]["versions"]
    assert not collect(
        ["torch.nn.ReLU", "yaml.safe_load", "json.loads", "visionrig.models.ConvNet", "no.such"]
    ).files


@pytest.mark.parametrize("change", ["edited", "gone"])
def test_a_run_outlives_its_code(change, capsys):
    cli("train", *OWN, "name=a")
    image = samples.pixels(1, 32, 32, 3)
    before = visionrig.load("outputs/a", trust_code=True).predict(image)
    edit()
    Path("mine/parts/heads.py").write_text("from torch.nn import Tanh as Last\n")
    cli("train", *OWN, "name=b")
    if change == "gone":
        shutil.rmtree("mine")
    moved = Path("outputs/a").rename("elsewhere")
    first, second = (visionrig.load(each, trust_code=True) for each in (moved, "outputs/b"))
    assert [type(each.model[-1]).__name__ for each in (first, second)] == ["Identity", "Tanh"]
    assert first.predict(image) == before
    assert "--trust-code" in refusal("eval", moved)
    cli("export", moved, "--trust-code", "--out", "model.pt2")
    out = finish(start("eval", moved, "--trust-code", "--out", "scores.json"))
    assert json.loads(Path("scores.json").read_text()) == result(moved)["metrics"], out
    cli("rerun", moved, "--trust-code")
    assert "The weights match, bit for bit.\n" in capsys.readouterr().out


def test_a_module_still_finds_the_files_beside_it(printed):
    Path("mine/lab/numbers.py").write_text(
        "import pathlib\nSCALE = float(pathlib.Path(__file__).with_name('n').read_text())"
    )
    Path("mine/lab/n").write_text("1")
    cli("train", *OWN, "name=a")
    edit()
    del sys.modules["lab.numbers"]  # Another process would import it anew.
    cli("rerun", "outputs/a", "--trust-code")
    assert "The weights match" in printed()
    Path("mine/lab/n").write_text("2")
    assert "The weights differ" in refusal("rerun", "outputs/a", "--trust-code", "--out", "again")


@pytest.mark.posix
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_resume_runs_the_copy_unless_the_new_code_is_asked_for(ranks):
    settings = [*OWN, "task._target_=plugins.Scripted"]
    cli("train", *settings, "name=whole")
    killed_at("step:9:SIGKILL", "train", *settings, "name=a")
    shutil.copytree("outputs/a", "outputs/b")
    shutil.copytree("outputs/a", "outputs/c")
    cli("resume", "outputs/c", "--trust-code", f"trainer.devices={ranks}")
    edit()
    assert "-SCALE = 1.0\n    +SCALE = 2.0" in refusal("train", *settings, "name=a")
    cli("resume", "outputs/a", "--trust-code", f"trainer.devices={ranks}")
    assert outcome("outputs/a") == outcome("outputs/c" if ranks > 1 else "outputs/whole")
    if ranks > 1:  # A kill may fall between setting the old code aside and storing the new.
        Path("outputs/b/code").rename("outputs/b/code_until_step_6")
    cli("resume", "outputs/b", "--trust-code", "on_change=keep")
    assert outcome("outputs/b") != outcome("outputs/whole")
    copies = [Path("outputs/b", each, "lab/numbers.py").read_text() for each in ("code_until_step_6", "code")]
    assert copies == ["SCALE = 1.0\n", "SCALE = 2.0\n"]


def test_a_named_run_is_retrained_beside_the_old_one_and_found_again():
    cli("train", *OWN, "name=a")
    cli("train", *TINY, "name=a_v2", "trainer.max_steps=1")
    before = snapshot("outputs")
    edit()
    assert "on_change=retrain" in refusal("train", *OWN, "name=a")
    assert "another config" in refusal("train", *OWN, "name=a", "on_change=retrain", "seed=1")
    assert snapshot("outputs") == before
    cli("train", *OWN, "name=a", "on_change=retrain")
    assert result("outputs/a_v3")["weights_sha256"] != result("outputs/a")["weights_sha256"]
    words = [*OWN[2:], "name=a"]
    assert visionrig.run(words, "mine").dir.name == "a_v3"
    edit(1.0)
    assert visionrig.run(words, "mine").dir.name == "a"


@pytest.mark.posix
def test_a_retraining_run_that_was_killed_before_its_first_checkpoint_is_found_again():
    settings = [*OWN, "task._target_=plugins.Scripted", "name=a"]
    cli("train", *settings)
    edit()
    killed_at("step:4:SIGKILL", "train", *settings, "on_change=retrain")
    cli("resume", "outputs/a_v2", "--trust-code")
    assert visionrig.run(settings[2:], "mine").dir.name == "a_v2"


def test_a_sweep_stops_after_an_edit_and_retrains_into_rows_of_their_own(printed):
    cli(*SWEEP, "seed=0,1")
    with Path("mine/lab/losses.py").open("a") as file:
        file.write("\n\n# A comment.\n")
    cli(*SWEEP, "seed=0,1")
    edit()
    before = snapshot("outputs")
    message = refusal(*SWEEP, "seed=2,1,0")
    assert "No job was started" in message
    assert "+SCALE = 2.0" in message
    assert snapshot("outputs") == before
    cli(*SWEEP, "seed=0,1,2", "on_change=retrain")
    cli(*SWEEP, "seed=0,1,2")
    assert len(jobs()) == 5
    assert sorted(row["n"] for row in report()) == ["2", "3"]
    assert len({row["code"] for row in report()}) == 2
    assert "The code changed between runs" in Path("outputs/s/report.md").read_text()
    assert re.search(r"Job 3 of 3: seed-2_\w+ is already completed", out := printed())
    (old,) = (row["code"] for row in report() if row["n"] == "2")
    assert f"The rows with code={old} have older code" in out
    cli("report", "outputs/s", "--where", f"code!={old}")
    assert [row["n"] for row in report()] == ["3"]
    assert "older code" not in printed()
    cli("runs", "outputs/s")
    assert printed().count(old) == 2


def test_new_seeds_of_new_code_are_not_averaged_with_the_old_unless_those_are_kept():
    cli(*SWEEP, "seed=0,1")
    edit()
    cli(*SWEEP, "seed=2")
    assert sorted(row["n"] for row in report()) == ["1", "2"]
    cli(*SWEEP, "seed=0,1,2", "on_change=keep")
    cli(*SWEEP, "seed=0,1,2")
    assert [row["n"] for row in report()] == ["3"]
    assert "2 of the runs had other code or data, and were kept" in Path("outputs/s/report.md").read_text()
    cli("report", "outputs/s", "--latex")
    assert Path("outputs/s/report.tex").read_text().count(r"\dagger") == 2  # in the row and in the caption
    edit(3.0)
    assert "The code has changed" in refusal(*SWEEP, "seed=0,1,2")


def test_changed_data_is_treated_alike_and_folds_are_no_change():
    photos = samples.class_folders(Path("photos"), each=6)
    sweep = [
        "train",
        "-m",
        *TINY,
        "dataset=folder",
        "dataset.root=photos",
        "split=kfold",
        "split.folds=3",
        "trainer.max_steps=1",
        "name=s",
    ]
    cli(*sweep, "split.fold=0,1")
    assert [row["n"] for row in report()] == ["2"]
    next(photos.rglob("*.png")).unlink()
    assert "The data has changed" in refusal(*sweep, "split.fold=0,1")
    cli(*sweep, "split.fold=2")
    assert sorted((row["n"], row["verdict"]) for row in report()) == [("1", "best"), ("2", "best")]
    cli(*sweep, "split.fold=0,2", "on_change=retrain")
    cli(*sweep, "split.fold=0,1,2", "on_change=keep")
    assert sorted(row["n"] for row in report()) == ["1", "3"]


def test_a_search_of_new_code_gets_a_study_of_its_own():
    import optuna

    search = [*SWEEP, "search=optuna", "optimizer.lr=interval(0.001,0.002)", "hydra.sweeper.n_trials=1"]
    cli(*search)
    edit()
    assert "+SCALE = 2.0" in refusal(*search)
    cli(*search, "on_change=retrain")
    cli(*search)
    studies = optuna.get_all_study_summaries("sqlite:///outputs/s/study.db")
    assert [each.n_trials for each in studies] == [1, 2]


@pytest.mark.posix
@pytest.mark.parametrize("launcher", [[], ["launcher=parallel", "launcher.jobs=2"]])
def test_an_edit_during_a_sweep_reaches_none_of_its_jobs(launcher, monkeypatch):
    monkeypatch.setenv("FAULT", "final:1:wait")
    process = start(
        *SWEEP, "task._target_=plugins.Scripted", f"seed=range({3 if launcher else 2})", *launcher
    )
    wait_for("faulted", process)
    edit("None")
    Path("go on").touch()
    out = finish(process)
    assert process.returncode == 0, out
    assert {(each / "code/lab/numbers.py").read_text() for each in jobs()} == {"SCALE = 1.0\n"}


def test_a_module_that_was_imported_and_then_edited_runs_as_its_file_is_now():
    Path("late.py").write_text("def value(outputs, targets):\n    return 1\n")
    sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    late = importlib.import_module("late")
    Path("late.py").write_text("def value(outputs, targets):\n    return 2\n")
    assert visionrig.run([*TINY, "+metrics.value._target_=late.value"]).metrics["val/value"] == 2
    assert sys.modules["late"] is late


def test_a_run_that_was_stored_without_its_code_uses_the_files():
    cli(*SWEEP, "seed=0")
    shutil.rmtree(jobs()[0] / "code")
    edit()
    cli("eval", jobs()[0], "--trust-code")
    cli(*SWEEP, "seed=0,1")
    assert [row["n"] for row in report()] == ["2"]


CRASHING = """
import torch

class Loss(torch.nn.CrossEntropyLoss):
    calls = 0

    def forward(self, outputs, targets):
        self.calls += 1
        assert self.calls < 4
        return super().forward(outputs, targets)

def constant(outputs, targets):
    return 1.0
"""


def test_code_that_does_not_fit_the_checkpoint_is_not_kept_and_eval_can_use_new_code(printed):
    Path("crashing.py").write_text(CRASHING)
    command = ["train", *TINY, "+loss._target_=crashing.Loss", "trainer.checkpoint_every=1", "name=c"]
    with pytest.raises(AssertionError):
        cli(*command)
    with_parameter = (
        "def __init__(self):\n        super().__init__()\n        self.t = torch.nn.Parameter(torch.ones(1))"
    )
    Path("crashing.py").write_text(
        CRASHING.replace("< 4", "> 0").replace("calls = 0", f"calls = 0\n    {with_parameter}")
    )
    assert "use on_change=retrain" in refusal(*command, "on_change=keep")
    assert Path("outputs/c/code/crashing.py").read_text() == CRASHING
    cli(*command, "on_change=retrain")
    Path("crashing.py").write_text(Path("crashing.py").read_text().replace("return 1.0", "return 2.0"))
    scoring = ["eval", "outputs/c_v2", "+metrics.m._target_=crashing.constant", "--trust-code"]
    printed()
    cli(*scoring)
    assert re.search("using the run's copy of crashing.py.* val/m 1.0000", printed())
    cli(*scoring, "on_change=keep")
    assert "val/m 2.0000" in printed()


@pytest.mark.parametrize(
    ("module", "text", "message"),
    [
        ("unclosed", "f = (", "fails with SyntaxError"),
        ("statistics", "def f(o, t): ...", "Python's own module"),
    ],
)
def test_a_module_that_cannot_be_imported_is_explained(module, text, message):
    Path(f"{module}.py").write_text(text)
    assert message in refusal("train", f"+loss._target_={module}.f")


def test_the_code_that_a_run_was_last_kept_for_is_not_called_older(printed, monkeypatch):
    cli(*SWEEP, "seed=0")
    edit()
    cli(*SWEEP, "seed=0", "optimizer.lr=0.01")
    edit(3.0)
    monkeypatch.setattr("visionrig.runs.versions.now", lambda: "2100-01-01T00:00:00+00:00")
    printed()
    cli(*SWEEP, "seed=0", "on_change=keep")
    (old,) = (row["code"] for row in report() if row["optimizer.lr"] == "0.01")
    assert f"The rows with code={old} have older code" in printed()
