import json
import shutil
from pathlib import Path

import pytest
import samples
from running import TINY, cli, refusal, snapshot

import visionrig


def scores(*arguments):
    cli("eval", *arguments, "--out", "scores.json")
    return json.loads(Path("scores.json").read_text())


def test_eval_repeats_the_runs_figures_and_puts_tta_beside_them():
    run = visionrig.run([*TINY, "trainer.ema=0.5"])
    before = snapshot(run.dir)
    averaged = scores(run.dir, "task.tta=flip_shift")
    assert set(averaged) - set(run.metrics) == {"val/top1_tta", "test/top1_tta"}
    assert run.metrics.items() <= averaged.items()
    assert snapshot(run.dir) == before
    assert "Did you mean 'dataset.root'" in refusal("eval", run.dir, "dataset.rot=x")


def test_other_data_is_matched_by_class_name_and_brought_to_size(tmp_path):
    samples.class_folders(tmp_path / "set", each=10)
    run = visionrig.run([*TINY, "dataset=folder", "dataset.root=set"])
    samples.class_folders(tmp_path / "other", "bc", photos=True)
    rows = visionrig.load(run.dir).predict("other")
    expected = sum(Path(row["path"]).parent.name == row["label"] for row in rows) / 8
    assert scores(run.dir, "dataset=folder", "dataset.root=other")["test/top1"] == expected
    assert "the run does not know: 0, 1" in refusal("eval", run.dir, "dataset=mnist")
    shutil.copytree("set", "copy")
    assert scores(run.dir, "dataset.root=copy") == pytest.approx(run.metrics)
    Path("set/a/a0.png").unlink()
    assert "The data has changed" in refusal("eval", run.dir)


def test_a_damaged_best_checkpoint_is_made_up_for_by_the_last(capsys):
    run = visionrig.run(TINY)
    (run.dir / "checkpoints/best.pt").write_bytes(b"")
    assert scores(run.dir) == run.metrics
    assert "best.pt is damaged" in capsys.readouterr().out
