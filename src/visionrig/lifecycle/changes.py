"""What becomes of the work in a run's folder when the config, the code or the data is no longer the same."""

import glob
from dataclasses import replace
from itertools import count

from natsort import natsorted

from visionrig.build.setup import Setup, resolve
from visionrig.config.identity import TOLD_BY_DATA, differences, is_switched_off, own_key, settings_of
from visionrig.config.overrides import format_value
from visionrig.config.request import Request
from visionrig.config.schema import Config
from visionrig.config.stored import read_config
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError, indented
from visionrig.lifecycle.start import with_earlier_choices
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.folder import RunFolder
from visionrig.runs.versions import Version, changed_facts, keep, kept_versions, stored_version
from visionrig.system.console import console_log, log

_MOST_LINES = 40
WAYS_ON = "Add on_change=retrain to train again beside the old results, or on_change=keep to accept them."


def version_of(request: Request, setup: Setup) -> Version:
    return Version(request.code.digests, setup.feed.fingerprint, setup.feed.unsplit_fingerprint)


def choose_folder(request: Request, first: RunFolder, ranks: Ranks) -> tuple[Request, RunFolder]:
    """Of a run and those that retrained it, the one with this code and data, or a new one if asked."""
    files = first.path.parent.glob(f"{glob.escape(first.path.name)}_v*/provenance.json")
    beside = [RunFolder(file.parent) for file in natsorted(files, key=lambda file: file.parent.name)]
    later = [run for run in beside if first_of(run) == first]
    begun = [run for run in (first, *later) if run.has_progress]
    retrains = request.config.on_change == "retrain"
    if not begun or not (later or retrains):
        return request, first
    latest = begun[-1]
    with console_log(muted=True):
        setup = resolve(with_earlier_choices(request, latest), ranks)
    if same := [run for run in begun if _is_current(run, version_of(request, setup))]:
        return request, same[-1]
    if not retrains:
        return request, latest
    _refuse_other_config(request, setup, latest)
    names = (RunFolder(first.path.with_name(f"{first.path.name}_v{number}")) for number in count(2))
    free = next(run for run in names if run not in begun and (run in later or not run.path.exists()))
    note = f"The code or the data has changed since {latest.path.name}, so this run goes to {free.path.name}."
    origin = request.origin | {"retrains": first.path.name}
    return replace(request, origin=origin, notes=[*request.notes, note]), free


def first_of(folder: RunFolder) -> RunFolder:
    """The run that this one retrains, or else itself."""
    return RunFolder(folder.path.with_name(folder.provenance().retrains or folder.path.name))


def refuse_changes(request: Request, setup: Setup, folder: RunFolder) -> None:
    """A folder with progress in it takes only the same experiment, with the same code and data."""
    if not folder.has_progress:
        return
    _refuse_other_config(request, setup, folder)
    now = version_of(request, setup)
    if _is_current(folder, now):
        return
    has_same_data = stored_version(folder).has_data_of(now)
    changes = describe_changes(folder, request.code, None if has_same_data else setup)
    if request.config.on_change != "keep":
        raise UserError(f"{changes}\nIts results are untouched. {WAYS_ON}")
    if not folder.is_completed and not has_same_data:
        raise UserError(f"{changes}\nAn unfinished run cannot go on with other data. Use on_change=retrain.")


def accept_changes(request: Request, setup: Setup, folder: RunFolder) -> None:
    """Record whatever `refuse_changes` has let through. An unfinished run goes on with the new code."""
    now = version_of(request, setup)
    if not folder.has_progress or _is_current(folder, now):
        return
    if folder.is_completed:
        log.warning("Keeping this run, although it was made with other code or data.")
    else:
        earlier = folder.path / f"code_until_step_{folder.result().steps}"
        log.warning(f"Going on with the new code. The old code is kept in {earlier.name}.")
        keep(folder, stored_version(folder))
        if not earlier.exists():
            Snapshot.read(folder.code).write(earlier)
        request.code.write(folder.code)
    keep(folder, now)


def describe_changes(folder: RunFolder, code: Snapshot, other_data: Setup | None) -> str:
    sentences = []
    stored = Snapshot.read(folder.code)
    if stored.files and (lines := stored.changes_to(code)):
        sentences.append(
            f"The code has changed since the run in {folder.path} began:{indented(lines, _MOST_LINES)}"
        )
    if other_data:
        result = folder.result()
        data = other_data.feed.data
        before = {"images": result.counts, "classes": result.classes}
        lines = changed_facts(before, {"images": data.counts, "classes": list(data.classes)})
        lines = lines or ["as many images as before, but with other contents or labels"]
        if earlier := _earlier_readings(read_config(folder), other_data.config):
            lines.append(f"It was made with {' '.join(earlier)}. To go on with its data, add that.")
        sentences.append(f"The data has changed since the run in {folder.path} began:{indented(lines)}")
    return "\n".join(sentences)


def _earlier_readings(stored: Config, now: Config) -> list[str]:
    """The overrides for a stored run's settings that change the data, but not which experiment it is."""
    before, after = (settings_of(config.resolved()) for config in (stored, now))
    keys = (key for key in before if before[key] != after.get(key, before[key]))
    told = (key for key in keys if own_key(key) in TOLD_BY_DATA or is_switched_off(key, before[key]))
    return [f"{key}={format_value(before[key])}" for key in told]


def _is_current(folder: RunFolder, now: Version) -> bool:
    versions = [stored_version(folder), *(kept_versions(folder) if folder.is_completed else ())]
    return any(version.has_code_of(now) and version.has_data_of(now) for version in versions)


def _refuse_other_config(request: Request, setup: Setup, folder: RunFolder) -> None:
    provenance = folder.provenance()
    changed = differences(*(settings_of(config.resolved()) for config in (read_config(folder), setup.config)))
    for key, written in request.settings.items():
        # For these, the same words give another path on another machine, or in another folder.
        is_relative = key in ("init_from", "task.teacher", "dataset.exclude") or "${data_dir}" in str(written)
        if is_relative and provenance.settings.get(key) == written:
            changed.pop(key, None)
    # Measured statistics and whatever was `auto` follow the data, so a change in those is one of the data.
    asked_alike = not differences(provenance.settings, request.settings)
    follows_data = asked_alike or all(own_key(key).startswith("norm.") for key in changed)
    if changed and not (follows_data and provenance.environment.data != setup.feed.fingerprint):
        raise UserError(
            f"{folder.path} holds a run with another config. Its results are untouched. Choose another name "
            f"for a new run; init_from=… starts from these.{indented(changed.values())}"
        )
