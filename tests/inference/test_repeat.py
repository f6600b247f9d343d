import shutil

import samples
from running import TINY, cli, outcome, refusal

import visionrig


def test_rerun_needs_only_the_folder(tmp_path, monkeypatch, capsys):
    (tmp_path / "mine/optimizer").mkdir(parents=True)
    (tmp_path / "mine/optimizer/rms.yaml").write_text(
        "_target_: visionrig.training.optimizers.adam\nlr: 1\neps: ${oc.decode:${oc.env:EPS}}\n"
    )
    monkeypatch.setenv("EPS", "0.1")
    folder = visionrig.run([*TINY, "optimizer=rms"], config_dir="mine").dir
    shutil.rmtree("mine")
    monkeypatch.delenv("EPS")
    monkeypatch.setenv("VISION_DATA", "nowhere")
    cli("rerun", folder, "--out", "again")
    assert "The weights match, bit for bit." in capsys.readouterr().out
    assert outcome("again") == outcome(folder)
    assert "already holds" in refusal("rerun", folder, "--out", "again")


def test_rerun_says_what_differs(tmp_path):
    samples.class_folders(tmp_path / "set", each=10)
    folder = visionrig.run([*TINY, "dataset=folder", "dataset.root=set"]).dir
    samples.save_image(tmp_path / "set/a/more.png", 16, 16)
    message = refusal("rerun", folder, "trainer.threads=2")
    assert "threads: 1 → 2" in message
    assert "data: " in message
