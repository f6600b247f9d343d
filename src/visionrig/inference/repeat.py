"""Going on with a stored run, and running it again from the start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from visionrig import experiment
from visionrig.config.identity import INCIDENTAL, LOCATIONS
from visionrig.config.tree import folder_name
from visionrig.errors import UserError
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.lifecycle.summary import Result
from visionrig.runs.folder import RunFolder
from visionrig.runs.versions import changed_facts

_CHANGEABLE = (*(key for key in INCIDENTAL if key not in ("name", "launcher")), *LOCATIONS)


@dataclass(frozen=True)
class Comparison:
    matches: bool
    differences: list[str]  # in the conditions of the two runs


def resume(run: StoredRun, overrides: Sequence[str]) -> Result:
    request = run.request(overrides, _CHANGEABLE)
    if original := run.folder.provenance().retrains:  # A run without a checkpoint writes this anew.
        request = replace(request, origin={**request.origin, "retrains": original})
    if request.code is run.importer.code:
        request = replace(request, notes=run.edit_notes())
    return experiment.run(request, run.folder.path)


def rerun(run: StoredRun, overrides: Sequence[str], out: Path | None) -> Comparison:
    if run.result.status != "completed":
        raise UserError(
            f"{run.folder.path} is {run.result.status}, so it has no final weights to compare with."
        )
    out = (out or Path("outputs", f"{run.folder.path.name}_rerun_{folder_name(None)}")).absolute()
    again = RunFolder(out)
    if again.is_completed:
        raise UserError(f"{out} already holds a finished run. Choose another --out.")
    request = run.request(overrides, _CHANGEABLE)
    if run.config.init_from is not None:
        initial = str(run.folder.checkpoints / "initial.pt")
        request = replace(request, config=request.config.updated(init_from=initial))
    experiment.run(request, out)
    before, after = run.folder.provenance(), again.provenance()
    changed = changed_facts(before.environment.model_dump(), after.environment.model_dump())
    for resumption in before.resumed:
        changed += [f"on resuming the original, {line}" for line in resumption.differences]
    return Comparison(again.result().weights_sha256 == run.result.weights_sha256, changed)
