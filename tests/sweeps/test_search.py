import gzip
import json
import shutil
from pathlib import Path

import optuna
import pytest
import yaml
from running import TINY, cli, outcome, refusal, result, snapshot

import visionrig
from visionrig.runs.folder import RunFolder
from visionrig.sweeps.search.asha import Pruner

pytestmark = pytest.mark.slow

BRIEF = ["train", *TINY, "trainer.max_steps=1", "search=optuna", "name=s"]
GRADED = [*TINY, "task._target_=plugins.Graded", "loader.batch_size=45"]


def trials(name="s"):
    return optuna.load_study(study_name="visionrig", storage=f"sqlite:///outputs/{name}/study.db").trials


def states(name="s"):
    return [each.state.name for each in trials(name)]


def folders(name="s"):
    return sorted(each.parent for each in Path("outputs", name).glob("*/result.json"))


def test_a_search_follows_validation_survives_divergence_and_can_be_continued():
    search = ["train", *TINY, "search=optuna", "task.monitor=loss", "hydra.sweeper.n_trials=2", "name=s"]
    cli(*search, "optimizer.lr=interval(0.01,0.1)", "hydra.sweeper.sampler.seed=0")
    cli(*search, "optimizer.lr=interval(1e30,1e31)", "hydra.sweeper.n_trials=1")
    cli(
        *search, "optimizer.lr=interval(0.01,0.1)", "hydra.sweeper.sampler.seed=0", "hydra.sweeper.n_trials=1"
    )
    assert states() == ["COMPLETE", "COMPLETE", "FAIL", "COMPLETE"]
    assert len(folders()) == 4
    best = yaml.safe_load(Path("outputs/s/optimization_results.yaml").read_text())["best_value"]
    assert best == min(result(folder)["metrics"].get("val/loss", 99) for folder in folders())
    assert "must not choose by the test score" in refusal(
        *search, "split=none", "optimizer.lr=interval(0.1,1)"
    )
    assert "another name" in refusal(*search, "task.monitor=top1", "optimizer.lr=interval(0.01,0.1)")


def test_the_ready_search_runs():
    cli(*(each for each in BRIEF if "optimizer" not in each), "search=sgd", "hydra.sweeper.n_trials=2")
    header = "optimizer.lr,optimizer.weight_decay,task.label_smoothing,n"
    assert Path("outputs/s/report.csv").read_text().startswith(header)


def test_a_search_whose_trials_all_fail_ends_in_a_report_and_one_message():
    search = [*BRIEF, "trainer.max_steps=4", "optimizer.lr=interval(1e30,1e31)", "hydra.sweeper.n_trials=2"]
    assert "No trial of the search has a result" in refusal(*search)
    assert Path("outputs/s/report.md").read_text().count("| diverged |") == 2
    assert "max_failure_rate=0.5" in refusal(*search, "hydra.sweeper.max_failure_rate=0.5")
    assert states() == ["FAIL"] * 3


@pytest.mark.parametrize(
    "sampler",
    [
        "tpe hydra.sweeper.sampler.n_startup_trials=1",
        "random",
        "cmaes",
        "nsgaii",
    ],
)
def test_every_released_sampler_draws_within_the_ranges(sampler):
    ranges = ["optimizer.lr=tag(log,interval(0.01,0.1))", "loader.batch_size=range(8,24,8)"]
    cli(*BRIEF, *ranges, *f"hydra/sweeper/sampler={sampler}".split(), "hydra.sweeper.n_trials=2")
    assert states() == ["COMPLETE"] * 2
    assert all(0.01 <= each.params["optimizer.lr"] <= 0.1 for each in trials())
    assert {each.params["loader.batch_size"] for each in trials()} <= {8, 16, 24}


@pytest.mark.filterwarnings("ignore:.*not divisible by")
def test_the_grid_sampler_tries_each_combination_once():
    cli(*BRIEF, "model.widths=[4],[4,4]", "seed=range(1)", "hydra/sweeper/sampler=grid")
    assert sorted(each.params["model.widths"] for each in trials()) == ["[4,4]", "[4]"]


def test_a_released_study_opens_and_its_interrupted_trial_goes_on(printed):
    """Optuna 2.10 wrote it. One trial is finished, and one was stopped after 2 of its 4 steps."""
    sweep = shutil.copytree(Path(__file__).parents[1] / "fixtures/search_format_1", Path("outputs/stored"))
    (sweep / "study.db").write_bytes(released := gzip.decompress((sweep / "study.db.gz").read_bytes()))
    stopped, finished = folders("stored")
    before = snapshot(finished)
    command = (
        "search=optuna name=stored optimizer.lr=tag(log,interval(0.001,0.1)) aug=none,flip model.widths=[4] "
        "hydra.sweeper.n_trials=2 hydra.sweeper.sampler.seed=1 optimizer=adamw dataset.max_images=140 "
        "loader.batch_size=32 trainer.epochs=1 trainer.threads=1 trainer.device=cpu trainer.precision=fp32"
    )
    cli("train", *command.split())
    assert "resuming after step 2" in printed()
    assert states("stored") == ["COMPLETE"] * 3
    assert [each.value for each in trials("stored")[:2]] == [
        result(each)["metrics"]["val/top1"] for each in (finished, stopped)
    ]
    assert snapshot(finished) == before
    assert next(sweep.glob("study.db.*.backup")).read_bytes() == released
    assert "apart" not in (sweep / "report.md").read_text()


def test_asha_stops_the_trials_that_are_behind_and_changes_no_other(monkeypatch):
    """The sampler's seed makes it draw the grades in a known order."""
    search = [
        "search=asha",
        "+task.grade=interval(0.0,1.0)",
        "hydra.sweeper.sampler.seed=0",
        "hydra.sweeper.n_trials=4",
    ]
    cli("train", *GRADED, "trainer.epochs=3", *search, "name=s")
    grades = [each.params["+task.grade"] for each in trials()]
    leads = [grade == max(grades[: number + 1]) for number, grade in enumerate(grades)]
    assert states() == ["COMPLETE" if each else "PRUNED" for each in leads]
    assert sorted((result(each)["status"], result(each)["steps"]) for each in folders()) == sorted(
        ("completed", 6) if each else ("pruned", 2) for each in leads
    )
    assert f"stopped {leads.count(False)} of its 4 trials early" in Path("outputs/s/report.md").read_text()
    pruned = next(each for each in trials() if each.state.name == "PRUNED")
    assert pruned.intermediate_values == {1: pytest.approx(pruned.params["+task.grade"], abs=0.01)}
    best = max(
        (each for each in folders() if result(each)["metrics"]),
        key=lambda each: result(each)["metrics"]["val/top1"],
    )
    assert outcome(best) == outcome(
        visionrig.run([*GRADED, "trainer.epochs=3", f"+task.grade={max(grades)}"]).dir
    )


def test_an_interrupted_trial_resumes_with_its_values(monkeypatch):
    search = [
        "train",
        *GRADED,
        "trainer.epochs=3",
        "search=asha",
        "+task.grade=interval(0.0,1.0)",
        "hydra.sweeper.n_trials=1",
        "name=s",
    ]
    monkeypatch.setattr("plugins._counts", {})
    monkeypatch.setenv("FAULT", "step:3:SIGINT")
    with pytest.raises(SystemExit, match="130"):
        cli(*search)
    assert states() == ["RUNNING"]
    cli(*search)
    assert states() == ["COMPLETE"]
    (folder,) = folders()
    assert "resuming after step 3" in (folder / "train.log").read_text()


def test_a_rung_forgets_a_leader_that_has_diverged_and_keeps_its_verdicts():
    def is_stopped(name, score):
        if not (trial := RunFolder(Path(name))).exists:
            trial.path.mkdir()
            trial.update_result(steps=1, total_steps=9, monitor={"metric": "loss", "higher_is_better": False})
            (trial.path / "metrics.jsonl").write_text(json.dumps({"step": 1, "epoch": 1, "val/loss": score}))
        return bool(Pruner(Path("rungs.json"), "study", trial, 1, 3)())

    assert [is_stopped("a", 0.1), is_stopped("b", 0.3)] == [False, True]
    RunFolder(Path("a")).update_result(status="diverged")
    assert [is_stopped("c", 0.2), is_stopped("b", 0.3), is_stopped("d", 0.1), is_stopped("c", 0.2)] == [
        False,
        True,
        False,
        False,
    ]


def test_the_grid_sampler_tries_a_ranges_values_and_another_name_begins_another_study():
    search = [*BRIEF, "hydra/sweeper/sampler=grid", "loader.batch_size=range(8,20,8)"]
    cli(*search)
    assert sorted(each.params["loader.batch_size"] for each in trials()) == [8, 16]
    for name in ("b", "visionrig"):
        cli(
            *search,
            "hydra/sweeper/sampler=random",
            f"hydra.sweeper.study_name={name}",
            "hydra.sweeper.n_trials=1",
        )
    studies = optuna.get_all_study_summaries("sqlite:///outputs/s/study.db")
    assert {each.study_name: each.n_trials for each in studies} == {"visionrig": 3, "b": 1}
