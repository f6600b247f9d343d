"""A root config of the user's, and a stored run's config as one."""

import shutil
from pathlib import Path

import pytest
import yaml
from running import TINY, cli, outcome, refusal, result

import visionrig

ROOT = """
defaults:
  - visionrig
  - base
  - sizes: small
  - override dataset: cifar10
  - override aug: pad_crop
  - _self_
model: {widths: "${sizes.widths}"}
optimizer: {lr: 0.2}
schedule: {_target_: torch.optim.lr_scheduler.StepLR, step_size: 1}
hydra: {run: {dir: "runs/${seed}"}}
"""
BASE = "trainer: {epochs: 1, device: cpu, threads: 1}\nseed: 3\n"


@pytest.fixture
def root():
    Path("conf/sizes").mkdir(parents=True)
    for name, text in {"config": ROOT, "base": BASE, "sizes/small": "widths: [4, 8]"}.items():
        Path(f"conf/{name}.yaml").write_text(text)
    return "--config-path", "conf"


def stored(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.mark.slow
def test_a_root_extends_ours_and_the_command_wins(root):
    cli("train", *root)
    tree = stored("runs/3")
    assert (tree["model"]["widths"], list(tree["aug"]["train"])) == ([4, 8], ["pad", "crop", "flip"])
    assert tree["schedule"] == {"_target_": "torch.optim.lr_scheduler.StepLR", "step_size": 1}
    cli("train", "seed=4", "-cn", "config.yaml", "--config-path=conf", "schedule=constant", "aug=none")
    assert (stored("runs/4")["aug"]["train"], stored("runs/4")["schedule"]["warmup"]) == ({}, 0)


@pytest.mark.slow
def test_a_root_can_be_swept_and_keeps_its_rate(root, jobs_here):
    Path("conf/lenet.yaml").write_text("defaults: [config, {model: lenet}]\n")
    Path("conf/config.yaml").write_text(
        ROOT.replace('model: {widths: "${sizes.widths}"}', "").replace("  - sizes: small\n", "")
    )
    cli("train", "-m", *root, "--config-name", "lenet", "seed=0,1", "name=both")
    assert [stored(job)["optimizer"]["lr"] for job in Path("outputs/both").glob("seed*")] == [0.2, 0.2]


@pytest.mark.slow
def test_a_stored_config_gives_the_same_run_and_takes_other_options(printed):
    first = visionrig.run([*TINY, "aug=pad_crop", "name=first"]).dir
    cli("train", "--config-path", first, "name=again")
    assert outcome("outputs/again") == outcome(first)
    assert "no effect" not in printed()
    shutil.copy(first / "config.yaml", "mine.yaml")
    cli("train", "--config-name", "mine", "model=lenet", "trainer.epochs=1", "name=other")
    assert (
        stored("outputs/other")["model"]["_target_"].endswith("LeNet")
        and result("outputs/other")["steps"] == 6
    )


@pytest.mark.parametrize("version", [1, 2])
def test_the_config_of_a_released_run_serves(version, capsys):
    cli(
        "train", "--config-path", Path(__file__).parents[1] / f"fixtures/run_format_{version}", "--cfg", "job"
    )
    assert yaml.safe_load(capsys.readouterr().out)["split"]["copies"] == "keep"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainer: {epocs: 1}", "Did you mean 'epochs'"),
        ("epochs: 1", "There is no setting 'epochs'"),
        ("defaults: [{model: resnet2}]", "There is no option 'resnet2'"),
        ("defaults: [absent]", "Cannot read absent.yaml"),
        ("defaults: [mine]", "may not build on itself"),
        ("defaults: {model: lenet}", "must be a list"),
        ("a: [", "Cannot read mine.yaml"),
    ],
)
def test_a_faulty_root_is_refused(text, message):
    Path("mine.yaml").write_text(text)
    assert message in refusal("train", "--config-name", "mine")
    assert "Did you mean 'mine'" in refusal("train", "--config-name", "mien")


def test_an_option_on_the_command_line_replaces_the_roots_values_and_its_own_keys_can_be_set(capsys):
    Path("mine.yaml").write_text(
        "lr: 0.01\noptimizer: {lr: '${lr}'}\naug: {train: {_target_: script.train_transform}}"
    )
    cli("train", "--config-name", "mine", "aug=none", "lr=0.02", "--cfg", "job", "--resolve")
    tree = yaml.safe_load(capsys.readouterr().out.partition("option\n")[2])
    assert (tree["aug"]["train"], tree["optimizer"]["lr"]) == ({}, 0.02)
