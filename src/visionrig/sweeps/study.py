"""Which study a search goes on with, so that trials of different code or data never guide each other."""

import re
from dataclasses import replace

from visionrig.config.identity import digest
from visionrig.errors import UserError
from visionrig.lifecycle.changes import WAYS_ON, describe_changes
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.versions import keep, stored_version
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.preflight import Plan


def choose_study(sweep: SweepFolder, code: Snapshot, plan: Plan, on_change: str, name: str) -> dict[str, str]:
    """The sweep's studies, with the one for this code and data last. After a change, `name` gets a suffix."""
    studies = sweep.studies()
    current = digest({"code": code.digests, "data": sorted(plan.data), "name": name})
    own = [each for each in studies.values() if re.fullmatch(rf"{re.escape(name)}(_[0-9a-f]{{10}})?", each)]
    name = studies.pop(current, "") or _study_after_changes(
        sweep, code, plan, on_change, [name, *own], current
    )
    return studies | {current: name}


def _study_after_changes(
    sweep: SweepFolder, code: Snapshot, plan: Plan, on_change: str, names: list[str], current: str
) -> str:
    for job in (each for each in sweep.jobs() if each.is_completed):
        stored = stored_version(job)
        # A trial has used only the modules that its own choices name.
        used = Snapshot({file: each for file, each in code.files.items() if file in stored.code})
        other_data = (
            None if stored.unsplit_data in (None, *plan.data) else next(iter(plan.data.values()), None)
        )
        if changes := describe_changes(job, used, other_data):
            if on_change == "stop":
                raise UserError(f"No job was started. {changes}\nIts results are untouched. {WAYS_ON}")
            if on_change == "retrain":
                return f"{names[0]}_{current}"
            now = replace(stored, code=used.digests)
            if other_data:
                now = replace(
                    now, data=other_data.feed.fingerprint, unsplit_data=other_data.feed.unsplit_fingerprint
                )
            keep(job, now)
    return names[-1]
