"""The docs' files are written out, and their commands and `python` blocks run, on small data."""

import csv
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import samples
import yaml
from pycocotools.coco import COCO
from reading import table
from running import LOOPBACK, OFFLINE, SHORTER_RECIPES, Forked, cli, finish, result, run_script, torchrun

from visionrig.checks.settings import validate
from visionrig.cli.arguments import with_data_read
from visionrig.config.options import options
from visionrig.config.request import compose

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:`([\w/.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SWEPT = r"[\w.]+=[\w.]+(,[\w.]+)+"
SHORTER = [
    "trainer.max_steps=2",
    "trainer.threads=1",
    "dataset.max_images=200",
    "loader.workers=0",
    "logger=none",
]
# For the commands that have these words: what the small data, or a machine without a network, calls for.
FITTED = {
    "model=timm|experiment=finetune": [*OFFLINE, "model.freeze=false", "image_size=64"],
    "experiment=linear_probe": [*OFFLINE, "image_size=64"],
    "dataset=coco": [*OFFLINE, "image_size=64"],
    "search=race dataset": ["optimizer.lr=0.01", "seed=0,1,2", "model.widths=[8]"],
    r"^\$ visionrig train (?!.*(model|experiment|task=turns|data=|dataset=coco|init_from|--cfg"
    r"|--config-path|autoencoder))": ["model.widths=[4]"],
    "search=(auto|mine)": ["search.minutes=0.001"],
    "task=continual": ["trainer.max_steps=5"],
    "task.method=ewc": ["task.ewc_samples=2", "loader.batch_size=4"],
    "task=reid": ["dataset=cifar10", "split.test_size=null"],
    **{f"experiment={name}\\b": overrides for name, overrides in SHORTER_RECIPES.items()},
}
# Stand-ins for a scheduler, which run the one job here.
SLURM = {
    "sbatch": 'cp "$1" submitted; (SLURM_JOB_ID=7 bash submitted; touch ended) &>job.log & echo "job 7"',
    "srun": 'while [[ $1 != */python* ]]; do shift; done; exec "$@"',
    "sacct": 'echo "JobID|State|NodeList"; [[ -e ended ]] && echo "7|COMPLETED|" || echo "7|RUNNING|"',
}


def as_one_job(words):
    """The overrides that leave one job of a sweep. Its other values are only checked."""
    folders = [folder for flag, folder in pairwise(words) if flag == "--config-dir"]
    overrides = [word for word in words if "=" in word]
    swept = [word.split("=") for word in overrides if re.fullmatch(SWEPT, word)]
    swept = [each for each in swept if each[0] != "optimizer.lr"]  # A report may ask for the best of these.
    first = [f"{key}={values.split(',')[0]}" for key, values in swept]
    fixed = with_data_read([word for word in overrides if not re.fullmatch(SWEPT, word)], folders, "")
    for key, values in swept:
        for value in values.split(",")[1:] if key != "seed" else ():
            validate(compose([*fixed, *first, f"{key}={value}"], folders)[0].config)
    return first


def run_command(line, one_job):
    words = shlex.split(line.removeprefix("$ ").replace("python train.py", "visionrig train"), comments=True)
    assert words[0] == "visionrig"
    if words[1] == "train":
        words += as_one_job(words) if one_job else []
        words += SHORTER + [
            each for pattern in FITTED if re.search(pattern, line) for each in FITTED[pattern]
        ]
    cli(*words[1:])
    return words[1:]


def check_effect(words, out):
    """What each command is there for must have happened."""
    command, given = words[0], dict(pairwise(words))
    if "--cfg" in words:
        assert "_target_" in yaml.safe_load(out)["model"]
    elif command in ("train", "resume", "rerun"):
        folders = re.findall(r"^(?:\[.*\] )?Results: (.*)", out, re.MULTILINE)
        if "launcher=parallel" in words:  # Its jobs print from other processes.
            folders = Path(re.findall(r"jobs in (.*)", out)[0]).glob("seed-*")
        assert {result(each)["status"] for each in folders} == {"completed"}
        assert ("Report: " in out) == ("-m" in words or any(each.startswith("search=") for each in words))
        assert ("The weights match" in out) == (command == "rerun")
    elif given.get("--format") == "coco":
        assert len(COCO(given["--out"]).imgs) == len(list(Path(words[2]).rglob("*.jpg")))
    elif command == "predict":
        lines = list(
            csv.DictReader((Path(given["--out"]).read_text() if "--out" in given else out).splitlines())
        )
        if words[2].endswith(".csv"):
            assert [row["id"] for row in lines] == Path(words[2]).read_text().split()[1:]
        else:
            assert {Path(row["path"]) for row in lines} == set(Path(words[2]).rglob("*.jpg"))
    elif command == "eval":
        scores = dict(line.split() for line in out.splitlines() if line.startswith(("val/", "test/")))
        run = next(Path(words[1]).rglob("result.json")).parent
        assert any(name.endswith(f"/{result(run)['monitor']['metric']}") for name in scores)
        assert any(name.endswith("_tta") for name in scores) == ("task.tta=flip" in words)
    elif command in ("preview", "export", "report"):
        assert (
            Path(re.findall(r"^(?:Preview|Model|Report): ([^,\n]*)", out, re.MULTILINE)[0]).stat().st_size
            > 500
        )
    elif command == "audit":
        assert len(table("audit.csv")) == len(list(Path("photos").rglob("*.jpg")))
    elif command == "explain":
        assert all(Path(line["map"]).exists() for line in table("explanations/maps.csv"))
    elif command == "embed":
        assert len(np.load("embeddings.npz")["embeddings"]) == len(list(Path(words[2]).rglob("*.jpg")))
    elif command == "runs":
        assert "completed" in out
    elif command == "diff":
        assert "aug: none → flip" in out
    elif command == "stats":
        assert re.search(r"^cat +[1-9]", out, re.MULTILINE)
    else:
        assert command == "list"
        groups = options([given.get("--config-dir", ".")])
        assert {name for group in words[1:2] or groups for name in groups[group]} <= set(out.split())


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_what_a_page_shows_runs(page, tmp_path, data_dir, capsys, jobs_here):
    samples.class_folders(tmp_path / "photos", ["cat", "dog"], each=8, photos=True)
    samples.class_folders(tmp_path / "more_photos", ["cat", "dog"], photos=True, seed=1)
    samples.write_masks(tmp_path / "set/images", tmp_path / "set/masks", count=12)
    Path("scenes").mkdir()
    shutil.copytree(data_dir / "tagged", "birds")
    Path("birds/train.csv").write_text("id,species\n" + "".join(f"{n:03},{'ab'[n % 2]}\n" for n in range(40)))
    Path("birds/test.csv").write_text("id\n007\n002\n")
    sets = {
        "scenes/digits": "coco",
        "scenes/crowds": "ShanghaiTech",
        "scenes/shapes": "CLEVR_v1.0",
        "cars": "arrows",
        "bees": "arrows",
        "tagged": "tagged",
        "measured": "measured",
    }
    for name, folder in sets.items():
        Path(name).symlink_to(data_dir / folder)
    for file, language, text in BLOCK.findall(page.read_text()):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "console":
            for line in re.findall(r"^\$ .*", text, re.MULTILINE):  # The other lines show its output.
                capsys.readouterr()
                words = run_command(
                    line,
                    one_job=page.name not in ("sweeps.md", "reports.md", "from-a-script.md", "best-model.md"),
                )
                check_effect(words, capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.posix
def test_the_script_that_is_moved_over_runs_by_itself():
    (text,) = (
        text
        for file, _, text in BLOCK.findall((ROOT / "docs/from-a-script.md").read_text())
        if file == "cifar.py"
    )
    exec(text, script := {"__name__": "cifar"})
    assert 0 <= script["main"](epochs=1) <= 1


def shown(page, start):
    (line,) = re.findall(rf"^{start}.*", (ROOT / page).read_text(), re.MULTILINE)
    return shlex.split(line, comments=True)


@pytest.mark.slow
@pytest.mark.posix
def test_make_train_runs_the_script_with_its_arguments():
    """Installing is left out: `make test` has just done that."""
    settings = [f"BIN={Path(sys.executable).parent}", "--assume-old=.venv/.installed"]
    settings.append(f"ARGS={' '.join(SHORTER)} hydra.run.dir={Path('run').absolute()}")
    make = [*shown("README.md", "make train"), "--dry-run", "--no-print-directory", *settings]
    python, script, *arguments = shlex.split(subprocess.check_output(make, cwd=ROOT, text=True))
    assert python == f"{Path(sys.executable).parent}/python"
    finish(Forked(str(ROOT / script), *arguments, main=run_script))
    assert result("run")["steps"] == 2


@pytest.mark.slow
@pytest.mark.posix
def test_the_torchrun_command_trains_on_one_node(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    fitted = {"--nnodes": 1, "--nproc-per-node": 2, "--master-addr": "127.0.0.1"}
    _, *words = shown("docs/sweeps.md", "torchrun")
    words = [f"{flag}={fitted[flag]}" if (flag := each.split("=")[0]) in fitted else each for each in words]
    small = ["trainer.device=cpu", "loader.batch_size=4", "model.name=resnet18", "image_size=32"]
    process = Forked(*words, *SHORTER, *small, main=torchrun)
    out = finish(process)
    assert (process.returncode, out.count("Results:")) == (0, 1), out
    assert "find_unused_parameters" not in out
    assert result("outputs/r50")["steps"] == 2


@pytest.mark.slow
@pytest.mark.posix
def test_the_slurm_command_submits_its_settings_and_gets_a_report(tmp_path, monkeypatch):
    for name, script in SLURM.items():
        Path(name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    run_command(shlex.join(shown("docs/sweeps.md", "visionrig train -m launcher=slurm")), one_job=True)
    assert {"#SBATCH --partition=gpu", "#SBATCH --gpus-per-node=1"} <= set(
        Path("submitted").read_text().splitlines()
    )
    (job,) = Path("outputs/big").glob("job_*")
    assert result(job)["status"] == "completed"
    assert Path("outputs/big/report.md").exists()


def test_the_option_reference_is_current():
    written = runpy.run_path(ROOT / "scripts/write_options.py")["page"]()
    assert (ROOT / "docs/options.md").read_text() == written, "run: python scripts/write_options.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", linked.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    named = re.findall(r"`([\w/]+/\w+\.(?:py|json|yaml))`", BLOCK.sub("", page.read_text()))
    for name in named:
        assert "NAME" in name or (ROOT / name).exists() or (ROOT / "src/visionrig" / name).exists(), name
