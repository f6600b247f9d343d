"""The two promises: what the user docs show keeps working, and what users have stored opens.

Never regenerate the folders among the fixtures. Each was written by a release, as users' own were.
"""

import gzip
import hashlib
import inspect
import json
import re
import shutil
from pathlib import Path

import optuna
import pytest
import samples
import yaml
from running import TASKS, cli, refusal, result, rows, setup_of, snapshot, stored_config, train_task

import visionrig
from visionrig import tasks
from visionrig.cli import COMMANDS
from visionrig.config.options import CONF
from visionrig.config.tree import flatten
from visionrig.lifecycle.start import prepare_task

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"


def released(section):
    return json.loads((FIXTURES / "released.json").read_text())[section]


def offered_names(capsys):
    """By owner: the flags of each command, the keys of each option, and the names in Python."""
    names = {}
    for command in sorted(set(COMMANDS) - {"train"}):  # whose flags are Hydra's
        with pytest.raises(SystemExit):
            cli(command, "--help")
        names[f"visionrig {command}"] = re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    for file in sorted(CONF.rglob("[!_]*.yaml")):
        option = file.relative_to(CONF).with_suffix("").as_posix()
        settings = flatten({k: v for k, v in yaml.safe_load(file.read_text()).items() if k != "defaults"})
        names[option] = [
            f"{key}={value}" if key.endswith("_target_") else key
            for key, value in settings.items()
            if not option.startswith("experiment/")  # which only give values to the others' keys
        ]
    for function in (
        visionrig.run,
        visionrig.sweep,
        visionrig.results,
        visionrig.loaders,
        visionrig.load,
        tasks.Needs,
    ):
        names[function.__name__] = list(inspect.signature(function).parameters)
    for owner in (visionrig.Callback, tasks.Task):
        names[owner.__name__] = [name for name in {**vars(owner), **owner.__annotations__} if name[0] != "_"]
    return names | {
        "visionrig": visionrig.__all__,
        "visionrig.tasks": [name for name in vars(tasks) if name[0].isupper()],
    }


def layout(*overrides):
    """A digest of the names and shapes in a checkpoint."""
    weights = prepare_task(setup_of(*overrides, "loader.batch_size=8"), fresh=False).state_dict()
    text = " ".join(f"{name} {list(value.shape)}" for name, value in sorted(weights.items()))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def shown_in_docs(names):
    """Those that a page for users has in code type. The page of options links to each option's whole file."""
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "architecture.md")]
    code = " ".join(
        span
        for page in pages
        for span in re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.DOTALL)
    )

    def is_shown(owner, name):
        return "/" in owner or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", code)

    return {owner: [name for name in own if is_shown(owner, name)] for owner, own in names.items()}


def test_a_name_that_the_docs_have_shown_still_works_and_each_new_one_is_listed(capsys):
    def pairs(names):
        return {(owner, name) for owner, own in names.items() for name in ("", *own)}

    offered = offered_names(capsys)
    listed = pairs({owner: own.split() for owner, own in released("names").items()})
    assert not listed - pairs(offered), (
        "remove one only if users gain, with the upgrade step in the changelog"
    )
    missing = pairs(shown_in_docs(offered)) - listed
    assert not missing, f"add these to fixtures/released.json: {sorted(missing)}"


@pytest.mark.parametrize("task", TASKS)
def test_a_tasks_stored_weights_still_fit(task):
    assert layout(f"task={task}", *TASKS[task][0].split()) == released("tasks").get(task)


@pytest.mark.parametrize("model", released("models"))
def test_a_models_stored_weights_still_fit(model):
    assert layout("dataset=cifar10", f"model={model}") == released("models")[model]


@pytest.mark.draws
def test_a_stored_run_of_format_1_opens_and_resumes(capsys):
    """It was stopped after 5 of its 8 steps."""
    shutil.copytree(FIXTURES / "run_format_1", "stored")
    (answer,) = visionrig.load("stored").predict(samples.pixels(1, 28, 28, 1))
    assert answer["label"] in result("stored")["classes"]
    assert "is not finished" in capsys.readouterr().out
    cli("resume", "stored")
    assert "resuming after step 5" in capsys.readouterr().out
    assert (result("stored")["status"], result("stored")["steps"]) == ("completed", 8)
    assert result("stored")["metrics"]["test/loss"] == pytest.approx(2.2914, abs=1e-3)
    cli("report", "stored")


def test_a_stored_sweep_of_format_1_goes_on_when_its_command_is_repeated(capsys):
    """Its first job is finished, and its second was stopped after 2 of its 4 steps."""
    sweep = shutil.copytree(FIXTURES / "sweep_format_1", Path("outputs/stored"))
    finished, stopped = sorted(each.parent for each in sweep.glob("*/result.json"))
    before = snapshot(finished)
    command = "-m name=stored seed=0,1 model.widths=[4] optimizer=adamw dataset.max_images=140"
    trainer = "epochs=1", "threads=1", "device=cpu", "precision=fp32"
    cli("train", *command.split(), "loader.batch_size=32", *(f"trainer.{each}" for each in trainer))
    assert "resuming after step 2" in capsys.readouterr().out
    assert sorted(each.parent for each in sweep.glob("*/result.json")) == [finished, stopped]
    assert snapshot(finished) == before
    assert result(stopped)["metrics"]["test/loss"] == pytest.approx(2.3549, abs=1e-3)


SMALL_2 = (
    "model.widths=[4] dataset.max_images=140 loader.batch_size=32 trainer.threads=1 trainer.device=cpu "
    "trainer.precision=fp32 name=stored"
)


def test_a_class_that_was_stored_under_a_file_which_has_since_moved_is_found():
    shutil.copytree(FIXTURES / "run_format_1", "stored")
    expected = visionrig.load("stored").embed(samples.pixels(1, 28, 28, 1))
    with stored_config("stored") as config:
        config["model"]["_target_"] = "visionrig.models.convnet.ConvNet"
    assert (visionrig.load("stored").embed(samples.pixels(1, 28, 28, 1)) == expected).all()


def test_a_run_whose_data_is_now_read_otherwise_answers_and_is_scored_as_the_changelog_says(data_dir):
    """Version 0.1 misread some sets, which gave them another fingerprint."""
    shutil.copytree(data_dir / "coco", "set")
    folder = train_task("detection", "dataset.root=set", "trainer.max_steps=1").dir
    with stored_config(folder) as config:
        config["dataset"]["legacy"] = True
    provenance = json.loads((folder / "provenance.json").read_text())
    provenance["environment"]["data"] = "another"
    (folder / "provenance.json").write_text(json.dumps(provenance))
    assert "The data has changed" in refusal("eval", folder)
    cli("eval", folder, "dataset.root=set", "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text())["test/map"] == result(folder)["metrics"]["test/map"]
    assert "boxes" in visionrig.load(folder).predict("set/test/0.png")[0]


def test_a_stored_run_of_format_2_resumes_with_its_own_loss_and_the_state_of_its_callback():
    """It was stopped after 5 of its 8 steps, and the file that its code came from is gone."""
    shutil.copytree(FIXTURES / "run_format_2", "stored")
    cli("resume", "stored", "--trust-code")
    assert (result("stored")["status"], rows("stored")[-1]["counted"]) == ("completed", 6.5)
    assert result("stored")["metrics"]["test/loss"] == pytest.approx(0.6674, abs=1e-3)
    assert "test/ece" in result("stored")["metrics"]


def test_a_stored_race_of_format_2_keeps_its_jobs_and_its_verdict():
    sweep = shutil.copytree(FIXTURES / "sweep_format_2", Path("outputs/stored"))
    jobs = {each: snapshot(each) for each in sweep.glob("norm*")}
    race = (
        "search=race dataset.classes=[1,9] trainer.epochs=3 split.size=60 aug=none image_size=8 model=mlp "
        "optimizer=adamw optimizer.lr=0.05 norm.std=0.3,1e9 seed=0,1,2 logger=none"
    )
    cli("train", *SMALL_2.split(), *race.split())
    assert {each: snapshot(each) for each in sweep.glob("norm*")} == jobs
    assert "| worse | after 2 seeds |" in (sweep / "report.md").read_text("utf-8")


def test_a_stored_search_of_format_2_goes_on_with_its_study_and_its_rungs():
    sweep = shutil.copytree(FIXTURES / "search_format_2", Path("outputs/stored"))
    (sweep / "study.db").write_bytes(gzip.decompress((sweep / "study.db.gz").read_bytes()))
    search = (
        "search=asha dataset.classes=[0,1] trainer.epochs=2 optimizer.lr=tag(log,interval(0.001,0.1)) "
        "hydra.sweeper.n_trials=1 hydra.sweeper.sampler.seed=0 logger=none"
    )
    cli("train", *SMALL_2.split(), *search.split())
    assert len(optuna.load_study(study_name="visionrig", storage=f"sqlite:///{sweep}/study.db").trials) == 3
    (rung,) = json.loads((sweep / "rungs.json").read_text())["studies"]["visionrig"].values()
    assert len(rung) == 3


def test_a_stored_run_of_format_3_resumes_with_its_moving_average():
    """It was stopped after 4 of its 8 steps. The loss is that of the same run without a break."""
    shutil.copytree(FIXTURES / "run_format_3", "stored")
    cli("resume", "stored")
    assert (result("stored")["status"], result("stored")["steps"]) == ("completed", 8)
    assert result("stored")["metrics"]["test/loss"] == pytest.approx(0.7158, abs=1e-3)


def test_a_stored_search_of_format_3_keeps_its_jobs_and_answers_with_what_it_chose():
    sweep = shutil.copytree(FIXTURES / "search_format_3", Path("outputs/stored"))
    jobs = {job: snapshot(job) for job in sweep.iterdir() if job.is_dir()}
    search = "search=auto search.minutes=1 split.size=40 dataset.classes=[1,9] logger=none"
    candidates = "longer.length=2", "much_longer=null", "another_seed=null", "last_seed=null"
    cli("train", *SMALL_2.split(), *search.split(), *(f"search.candidates.{own}" for own in candidates))
    assert {job: snapshot(job) for job in sweep.iterdir() if (job / "result.json").exists()} == jobs
    assert "has chosen longer" in (sweep / "report.md").read_text("utf-8")
    cli("eval", sweep, "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text())["test/top1"] == pytest.approx(0.995)
    (answer,) = visionrig.load(sweep).predict(samples.pixels(1, 28, 28, 1) * 0 + 255)
    assert answer["unfamiliar"]
