"""What a run's folder records about its start, and what of that holds for a resume."""

import shlex
import sys
from dataclasses import replace
from typing import Any

from visionrig.build.feeds import MAIN_SET
from visionrig.build.setup import Setup
from visionrig.config.request import Request
from visionrig.config.stored import read_config, write_config
from visionrig.console import log
from visionrig.errors import indented
from visionrig.own_code.definitions import why_unwritable
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.folder import RunFolder, now
from visionrig.runs.provenance import environment, git_state
from visionrig.runs.versions import changed_facts
from visionrig.tasks.task import Task


def with_earlier_choices(request: Request, folder: RunFolder) -> Request:
    """What `auto` chose for the machine at the start of a run holds for the rest of it, as does `legacy`."""
    if not folder.has_progress:
        return request
    earlier = read_config(folder)
    trainer = request.config.trainer.deciding(
        threads=earlier.trainer.threads, precision=earlier.trainer.precision
    )
    config = request.config.updated(trainer=trainer)
    if earlier.dataset.legacy and "dataset.legacy" not in request.overridden:
        config = config.updated(dataset=replace(config.dataset, legacy=True))
    return replace(request, config=config)


def describe_request(request: Request) -> dict[str, Any]:
    return {
        "command": shlex.join(sys.argv),
        "overrides": list(request.overrides),
        "choices": request.choices,
        "config_dirs": list(request.config_dirs),
        "settings": request.settings,
        "started": now(),
        **request.origin,
    }


def record_start(request: Request, setup: Setup, task: Task, folder: RunFolder) -> None:
    trainer, feed = setup.config.trainer, setup.feed
    resuming, targets = folder.has_progress, setup.config.targets()
    here = environment(
        trainer.device, int(trainer.threads), trainer.devices, targets, request.code, feed.fingerprint
    )
    if resuming:
        provenance = folder.provenance()
        if changed := changed_facts(provenance["environment"], here):
            log.warning(
                f"The run began under other conditions, so its last bits may differ:{indented(changed)}"
            )
        provenance["resumed"].append({"at": now(), "differences": changed})
        folder.write_provenance(provenance)
    else:
        skipped = {
            file: why for each in (feed, *feed.sets.values()) for file, why in each.data.skipped.items()
        }
        facts: dict[str, Any] = {
            "environment": here,
            "unsplit_data": feed.unsplit_fingerprint,
            "git": git_state(),
            "skipped_files": skipped,
            "excluded_files": list(feed.data.excluded),
            "resumed": [],
        }
        folder.write_provenance(describe_request(request) | facts)
        write_config(setup.config, folder)
    inputs = {name: each.record() for name, each in setup.preprocessing.items()}
    folder.update_result(
        status="running",
        error=None,
        counts=feed.data.counts,
        classes=list(feed.data.classes),
        monitor={"metric": task.monitor, "higher_is_better": task.higher_is_better},
        directions={name: each.higher_is_better for name, each in task.chosen_metrics.items()},
        facts=setup.facts,
        table=feed.data.table,
        input=inputs.pop(MAIN_SET) | {"sets": inputs},
    )
    was_cut_short = any(folder.path.glob("code_until_step_*")) and not Snapshot.read(folder.code).files
    if (not resuming or was_cut_short) and request.code.folder != folder.code:
        request.code.write(folder.code)
    for file, source in request.code.files.items():
        if file.startswith("__main__/") and (reason := why_unwritable(source.text)):
            log.warning(f"No other process will be able to resume or evaluate this run. {reason}")
