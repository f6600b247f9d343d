import csv
import shutil
from pathlib import Path

import pytest
from running import TINY, cli, snapshot

from visionrig.config.identity import differences, identity, settings_of, varied_incidentally
from visionrig.config.upgrade import Added
from visionrig.sweeps.grid import parse_grid

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("jobs_here")]

SWEEP = ["train", "-m", *TINY, "trainer.max_steps=1", "name=s"]
BASE = {"seed": 0, "optimizer.lr": 0.1, "trainer.threads": 1, "loader.workers": 0, "sets.b.download": True}


def jobs():
    return sorted(each.parent for each in Path("outputs/s").glob("*/result.json"))


def report_column(name):
    return sorted(row[name] for row in csv.DictReader(Path("outputs/s/report.csv").read_text().splitlines()))


def test_an_incidental_setting_counts_only_where_a_sweep_varies_it():
    other = BASE | {"trainer.threads": 8, "loader.workers": 4, "sets.b.download": False}
    assert identity(BASE) == identity(other) == {"seed": 0, "optimizer.lr": 0.1}
    assert identity(BASE, ["seed", "loader", "dataset"]) == identity(other, ["seed", "loader", "dataset"])
    assert identity(other, ["trainer.threads"]) == {"seed": 0, "optimizer.lr": 0.1, "trainer.threads": 8}
    assert varied_incidentally([BASE, BASE | {"loader.workers": 2}, other | {"seed": 1}]) == [
        "loader.workers"
    ]


def test_an_added_key_counts_once_it_leaves_its_default(monkeypatch):
    added = [Added("dataset.exclude", None), Added("loss", {"_target_": "a.B", "gamma": 2})]
    monkeypatch.setattr("visionrig.config.upgrade.ADDED", [*added, Added("model.p", 0, targets=("a.New",))])
    assert [len(identity({"model._target_": each, "model.p": 0})) for each in ("a.New", "a.Old")] == [1, 2]
    assert list(differences(BASE | {"loss.gamma": 2}, BASE | {"loss.gamma": None})) == ["loss.gamma"]
    later = BASE | {"dataset.exclude": None, "sets.b.exclude": None, "loss._target_": "a.B", "loss.gamma": 2}
    assert identity(later) == identity(BASE)
    assert differences(later, later | {"loss.gamma": 1}) == {"loss.gamma": "loss.gamma: 2 → 1"}


def test_a_key_that_only_stored_runs_have_is_no_part_of_their_identity():
    assert identity(BASE | {"dataset.legacy": True, "sets.b.legacy": False}) == identity(BASE)


def test_the_order_of_steps_is_part_of_the_identity_and_the_place_of_the_data_is_not_on_a_resume():
    def of(steps, root="a", val="v.txt"):
        tree = {"aug": {"train": {name: {"p": 1} for name in steps}}, "dataset": {"root": root}}
        return settings_of(tree | {"split": {"val": val}})

    assert list(differences(of("xy"), of("yx"))) == ["aug.train"]
    assert not differences(of("xy"), of("xy", root="b", val="w.txt"))
    assert list(differences(of("xy", val=[1]), of("xy", val=[2]))) == ["split.val"]
    assert identity(of("xy")) != identity(of("xy", root="b"))


def test_a_sweep_keeps_its_jobs_on_another_machine_with_other_threads_workers_and_logging(
    tmp_path, data_dir, monkeypatch
):
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")
    cli("train", *TINY, "trainer.max_steps=1", "name=start")
    cli(*SWEEP, "init_from=outputs/start", "seed=0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(Path("first").rename("second").absolute())
    shutil.copytree(data_dir / "cifar-10-batches-py", tmp_path / "data/cifar-10-batches-py")
    monkeypatch.setenv("VISION_DATA", str(tmp_path / "data"))
    (finished,) = jobs()
    before = snapshot(finished)
    elsewhere = "trainer.threads=2 trainer.device=auto loader.workers=1 trainer.log_every=1"
    cli(*SWEEP, "init_from=outputs/start", *elsewhere.split(), "seed=0,1")
    assert (len(jobs()), snapshot(finished)) == (2, before)
    assert report_column("n") == ["2"]


def test_a_sweep_that_varies_the_threads_has_a_job_and_a_row_for_each():
    cli(*SWEEP)
    before = snapshot(jobs()[0])
    cli(*SWEEP, "trainer.threads=1,2")
    assert (len(jobs()), snapshot(jobs()[0])) == (2, before)
    cli(*SWEEP)  # This command varies nothing, but the folder's jobs still differ.
    assert (len(jobs()), report_column("trainer.threads")) == (2, ["1", "2"])


def test_options_that_differ_only_in_their_threads_are_different_jobs():
    Path("mine/experiment").mkdir(parents=True)
    for threads in (1, 2):
        Path(f"mine/experiment/t{threads}.yaml").write_text(
            f"# @package _global_\ntrainer:\n  threads: {threads}"
        )
    cli(*(each for each in SWEEP if "threads" not in each), "--config-dir", "mine", "experiment=t1,t2")
    assert report_column("experiment") == ["t1", "t2"]


def test_jobs_are_named_after_a_further_set_that_is_swept():
    assert parse_grid(["dataset@sets.target=usps,svhn", "+a.b=1,2"], []).swept == [
        "dataset@sets.target",
        "a.b",
    ]
