"""Whether a request may start in, or go on with, what a folder already holds."""

import copy
import re
import shlex
import sys
from dataclasses import replace
from typing import Any

from visionrig.assembly.setup import Setup
from visionrig.config.compose import Request
from visionrig.config.settings import changes, settings
from visionrig.config.tree import targeted
from visionrig.console import log
from visionrig.data.feed import Feed
from visionrig.errors import UserError, indented
from visionrig.runs.folder import RunFolder, now
from visionrig.runs.provenance import differences, environment, git_state
from visionrig.tasks import Task


def as_before(request: Request, folder: RunFolder) -> Request:
    """What `auto` chose for this machine at the start holds for the rest of the run."""
    if not folder.has_progress or not isinstance(request.config.get("trainer"), dict):
        return request
    config, stored = copy.deepcopy(request.config), folder.config()["trainer"]
    config["trainer"] |= {
        key: stored[key] for key in ("threads", "precision") if config["trainer"].get(key) == "auto"
    }
    return replace(request, config=config)


def refuse_changes(setup: Setup, folder: RunFolder) -> None:
    way_out = "Its results are untouched. Choose another name for a new run; init_from=… starts from these."
    changed = changes(folder.config(), setup.config)
    data, stored = setup.feed.data, folder.result()
    same_data = folder.provenance()["environment"]["data"] == setup.feed.fingerprint
    # Measured statistics follow the data, so a change in them alone is no change of config.
    if changed and (same_data or not all(re.match(r"(sets\.\w+\.)?norm\.", line) for line in changed)):
        raise UserError(f"{folder.path} holds a run with another config. {way_out}{indented(changed)}")
    if not same_data:
        before = {"images": stored["counts"], "classes": stored["classes"]}
        found = differences(before, {"images": data.counts, "classes": list(data.classes)})
        found = found or ["as many images as before, but with other contents or labels"]
        raise UserError(
            f"The data has changed since the run in {folder.path} began. {way_out}{indented(found)}"
        )


def describe_request(request: Request) -> dict[str, Any]:
    return {
        "command": shlex.join(sys.argv),
        "overrides": list(request.overrides),
        "choices": request.choices,
        "config_dirs": list(request.config_dirs),
        "settings": settings(request.config, request.swept),
        "started": now(),
        **request.origin,
    }


def record_start(request: Request, setup: Setup, task: Task, folder: RunFolder) -> None:
    trainer, feed, data = setup.trainer, setup.feed, setup.feed.data
    modules = {str(node["_target_"]).rpartition(".")[0] for _, node in targeted(setup.config)}
    here = environment(
        trainer.device, int(trainer.threads), trainer.devices, sorted(modules), feed.fingerprint
    )
    if folder.has_progress:
        provenance = folder.provenance()
        if changed := differences(provenance["environment"], here):
            log.warning(
                f"The run began under other conditions, so its last bits may differ:{indented(changed)}"
            )
        provenance["resumed"].append({"at": now(), "differences": changed})
        folder.write_provenance(provenance)
    else:
        facts: dict[str, Any] = {
            "environment": here,
            "git": git_state(),
            "skipped_files": {
                file: why for each in (feed, *feed.sets.values()) for file, why in each.data.skipped.items()
            },
            "resumed": [],
        }
        folder.write_provenance({**describe_request(request), **facts})
        folder.write_config(setup.config)
    folder.update_result(
        status="running",
        error=None,
        counts=data.counts,
        classes=list(data.classes),
        monitor={"metric": task.monitor, "higher_is_better": task.higher_is_better},
        facts=setup.facts,
        input=_input(feed) | {"sets": {name: _input(each) for name, each in feed.sets.items()}},
    )


def _input(feed: Feed) -> dict[str, Any]:
    data = feed.data
    return {
        "train": feed.shape,
        "eval": feed.eval_shape,
        "source_size": data.size,
        "in_memory": data.in_memory,
    }
