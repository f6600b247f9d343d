import json
from pathlib import Path

from visionrig.runs.folder import RunFolder
from visionrig.sweeps.search.asha import Pruner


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
