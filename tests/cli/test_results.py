import csv
from pathlib import Path

import pytest
from running import TINY, cli, refusal
from storing import stored

import visionrig


@pytest.fixture
def listed(capsys):
    stored("a", 0.7, choices={"aug": "flip", "model": "mlp"}, **{"optimizer.lr": 0.1, "note": "=1+1"})
    stored("b", 0.9, choices={"aug": "none", "model": "mlp"}, **{"optimizer.lr": 0.001, "note": "x"})
    stored(
        "c", 0, choices={"aug": "none", "model": "mlp"}, status="failed", **{"optimizer.lr": 1, "note": "x"}
    )

    def listed(*flags):
        cli("runs", "sweep", "--csv", *flags)
        return list(csv.DictReader(capsys.readouterr().out.splitlines()))

    return listed


def test_only_the_settings_that_differ_are_shown(listed, capsys):
    assert listed()[0] == {
        "run": str(Path("sweep/a")),
        "status": "completed",
        "aug": "flip",
        "optimizer.lr": "0.1",
        "note": "'=1+1",
        "val/top1": "0.7",
        "test/top1": "0.5",
    }
    cli("runs", "sweep", "--where", "aug=none")
    header, _, *lines = (each.split() for each in capsys.readouterr().out.splitlines())
    assert header == ["run", "status", "optimizer.lr", "val/top1", "test/top1"]
    assert [each[1:] for each in lines] == [
        ["completed", "0.001", "0.9000", "0.5000"],
        ["failed", "1", "–", "–"],
    ]


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--sort top1", "bac"),
        ("--sort optimizer.lr", "bac"),
        ("--sort aug", "abc"),
        ("--where optimizer.lr=1e-3", "b"),
        ("--where optimizer.lr=1,0.1", "ac"),
        ("--where aug=none --where status!=failed", "b"),
        ("--where top1>0.8", "b"),
        ("--where test/top1<=0.5", "ab"),
        ("--where aug=crop", ""),
    ],
)
def test_runs_are_filtered_and_sorted(listed, flags, names):
    assert "".join(row["run"][-1] for row in listed(*flags.split())) == names


def test_loss_is_the_group_in_an_equation_and_the_metric_in_an_inequality(listed):
    stored("d", 2.0, monitor="loss", choices={"loss": "focal"})
    for condition in ("loss=focal", "loss<5"):
        assert [row["run"][-1] for row in listed("--where", condition)] == ["d"]


def test_a_name_that_no_run_has_is_refused(listed):
    assert "Did you mean 'optimizer.lr'?" in refusal("runs", "sweep", "--where", "optimiser.lr=1")
    assert "needs a number" in refusal("runs", "sweep", "--where", "top1>high")
    assert "takes KEY=VALUE" in refusal("runs", "sweep", "--where", "flip")


@pytest.mark.slow
def test_diff_shows_config_code_data_versions_and_metrics(printed):
    folders = []
    for power, more in ((1, []), (2, ["optimizer.lr=0.01", "dataset.max_images=50", "trainer.log_every=2"])):
        Path("own.py").write_text(
            f"def loss(outputs, targets):\n    return outputs.abs().mean() ** {power}\n"
        )
        folders.append(visionrig.run([*TINY, "trainer.max_steps=1", "+loss._target_=own.loss", *more]).dir)
    provenance = folders[1] / "provenance.json"
    provenance.write_text(provenance.read_text().replace('"python": "3', '"python": "4'))
    printed()
    cli("diff", *folders)
    out = printed()
    for text in (
        "optimizer.lr: 0.05 → 0.01",
        "how they were run: trainer.log_every: 50 → 2",
        "+ return outputs.abs().mean() ** 2",
        "train images: 90 → ",
        "the scored test images and labels are the same",
        "versions: python: 3",
        "val/loss: ",
    ):
        assert text in out
    cli("diff", folders[0], folders[0])
    assert printed().count(": the same") == 6
