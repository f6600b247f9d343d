import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
from running import ON_VIT, TINY, cli, killed_at, outcome, refusal, result, snapshot

import visionrig
from visionrig.sweeps.auto import choosing
from visionrig.sweeps.auto.choosing import Merit, find_members

pytestmark = pytest.mark.slow
# The length stays open, for the candidates to change. It comes to 10 epochs of 2 steps.
DEFAULT = [
    *(word for word in TINY if "epochs" not in word),
    "loader.batch_size=45",
    "trainer.validate_every=5",
]
SEARCH = ["train", *DEFAULT, "search=auto", "name=s", "logger=none"]
WITHOUT = ["search.candidates.much_longer=null", "search.candidates.last_seed=null"]
BRIEF = ["search.candidates.longer.length=0.2", "search.candidates.another_seed.seeds=1", *WITHOUT]


def jobs():
    return {
        job.get("candidate", "default"): Path("outputs/s", job["folder"]) for job in read("search")["jobs"]
    }


def read(name):
    return json.loads(Path(f"outputs/s/{name}.json").read_text())


def test_it_starts_with_the_default_and_goes_on_with_more_minutes(jobs_here, capsys):
    cli(*SEARCH, *BRIEF, "search.minutes=0.001")
    assert list(jobs()) == ["default"] and read("sweep")["chosen"] == [jobs()["default"].name]
    assert outcome(jobs()["default"]) == outcome(visionrig.run(DEFAULT).dir)
    first = snapshot(jobs()["default"] / "checkpoints")

    cli(*SEARCH, *BRIEF, "search.minutes=60")
    assert list(jobs()) == ["default", "longer", "another_seed"]
    assert snapshot(jobs()["default"] / "checkpoints") == first
    assert read("sweep")["choice"] in Path("outputs/s/report.md").read_text().replace("\\", "")
    cli("rerun", jobs()["another_seed"], "--out", "again")
    assert outcome("again") == outcome(jobs()["another_seed"])


def test_a_killed_search_trains_no_finished_job_again():
    command = [*SEARCH, *BRIEF, "task._target_=plugins.Scripted", "trainer.checkpoint_every=2"]
    killed_at("step:23:kill all", *command)
    states = {file.parent: result(file.parent)["status"] for file in Path("outputs/s").glob("*/result.json")}
    assert sorted(states.values()) == ["completed", "running"]
    first = snapshot(min(states, key=states.get) / "checkpoints")
    cli(*command)
    assert snapshot(jobs()["default"] / "checkpoints") == first
    assert jobs()["longer"] == max(states, key=states.get)
    assert len(json.loads((jobs()["longer"] / "provenance.json").read_text())["resumed"]) == 1
    assert {result(folder)["status"] for folder in jobs().values()} == {"completed"}


def test_the_test_images_change_no_choice(jobs_here):
    found = []
    for classes in ("ab", "ba"):
        for part, seed in (("train", 0), ("val", 1)):
            samples.class_folders(Path("set", part), "ab", each=8, seed=seed)
        samples.class_folders(Path("set/test"), classes, each=8, seed=2)
        cli(*SEARCH, *BRIEF, "dataset=folder", "dataset.root=set")
        found.append((jobs(), read("sweep")["chosen"], result(jobs()["default"])["scored"]["test"]))
        shutil.rmtree("outputs")
        shutil.rmtree("set")
    assert found[0][:2] == found[1][:2] and found[0][2] != found[1][2]


def test_a_job_is_stopped_when_the_time_is_up(jobs_here, monkeypatch):
    monkeypatch.setattr("visionrig.sweeps.auto.search.time.time", iter(range(0, 10**12, 10**4)).__next__)
    cli(*SEARCH, "search.candidates.another_seed=null", *WITHOUT)
    assert result(jobs()["longer"])["status"] == "pruned"
    assert read("sweep")["chosen"] == [jobs()["default"].name]
    monkeypatch.setattr("visionrig.sweeps.auto.search.time.time", lambda: 0)
    cli(*SEARCH, "search.candidates.another_seed=null", "search.candidates.longer=null", *WITHOUT)
    assert result(jobs()["longer"])["status"] == "pruned"


@pytest.mark.posix
def test_it_runs_candidates_side_by_side():
    cli(*SEARCH, *BRIEF, "launcher=parallel", "launcher.jobs=2")
    assert {name: result(job)["status"] for name, job in jobs().items()} == dict.fromkeys(
        ["default", "longer", "another_seed"], "completed"
    )


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_the_stock_candidates_run_and_what_the_command_sets_stays(task, jobs_here, monkeypatch):
    monkeypatch.setattr(choosing, "_CLEAR", -np.inf)
    monkeypatch.setattr(choosing, "_BEHIND", np.inf)
    monkeypatch.setattr(choosing, "_LUCK", np.inf)
    given = [word for word in ON_VIT[task].split() if not word.startswith(("image_size", "aug"))]
    given += ["model.name=vit_small_patch14_dinov2.lvd142m", "trainer.epochs=1", "trainer.threads=1"]
    cli("train", *given, "search=auto", "name=s", "logger=none", "search.candidates.larger.size=0.3")
    assert list(jobs()) == ["default", "larger"]
    assert result(jobs()["larger"])["input"]["eval"][1] < result(jobs()["default"])["input"]["eval"][1] / 2
    assert sorted(read("sweep")["chosen"]) == sorted(folder.name for folder in jobs().values())
    assert "error" not in visionrig.load("outputs/s").predict(samples.save_image(Path("x.png")))[0]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("search.minutes=0", "search.minutes=0 is not valid"),
        ("seed=0,1", "seed cannot have several values"),
        ("+search.candidates.longer.lenght=2", "Did you mean"),
        ("+search.candidates.mine.overrides=['split.size=5']", "all must be scored alike"),
        ("split=none", "needs validation images"),
    ],
)
def test_mistakes_are_refused_before_any_job(setting, message):
    assert message in refusal(*SEARCH, setting)
    assert not list(Path().glob("outputs/s/*/result.json"))


def test_a_run_that_is_clearly_behind_joins_no_ensemble():
    noise = np.random.default_rng(0).normal(size=(3, 400))
    merits = [
        Merit(name, 0, values - gap) for name, values, gap in zip("abc", noise, (0, 0.05, 1), strict=True)
    ]
    assert [merit.folder for merit in find_members(merits)] == ["a", "b"]
