"""Going on with a stored run, and running it again from the start."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from visionrig import experiment
from visionrig.config.settings import INCIDENTAL, LISTS, MACHINE, ROOTS
from visionrig.config.tree import literal
from visionrig.errors import UserError
from visionrig.inference.stored import StoredRun
from visionrig.runs.folder import RunFolder
from visionrig.runs.provenance import differences

_CHANGEABLE = (*(key for key in INCIDENTAL if key not in ("name", "launcher")), *MACHINE, *ROOTS, *LISTS)


@dataclass(frozen=True)
class Comparison:
    matches: bool
    differences: list[str]  # in the conditions of the two runs


def resume(run: StoredRun, overrides: Sequence[str]) -> experiment.Result:
    return experiment.run(run.request(overrides, _CHANGEABLE), run.folder.path)


def rerun(run: StoredRun, overrides: Sequence[str], out: Path | None) -> Comparison:
    if run.result["status"] != "completed":
        raise UserError(
            f"{run.folder.path} is {run.result['status']}, so it has no final weights to compare with."
        )
    out = (
        out or Path("outputs", f"{run.folder.path.name}_rerun_{time.strftime('%Y-%m-%d_%H-%M-%S')}")
    ).absolute()
    again = RunFolder(out)
    if again.exists and again.result()["status"] == "completed":
        raise UserError(f"{out} already holds a finished run. Choose another --out.")
    request = run.request(overrides, _CHANGEABLE)
    if run.config["init_from"] is not None:
        request.config["init_from"] = literal(str(run.folder.checkpoints / "initial.pt"))
    experiment.run(request, out)
    before, after = run.folder.provenance(), again.provenance()
    changed = differences(before["environment"], after["environment"])
    changed += [
        f"on resuming the original, {line}" for each in before["resumed"] for line in each["differences"]
    ]
    return Comparison(again.result()["weights_sha256"] == run.result["weights_sha256"], changed)
