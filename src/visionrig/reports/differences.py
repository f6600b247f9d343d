"""What differs between two runs: their config, code, data, versions and metrics."""

from typing import Any

from visionrig.config.identity import is_incidental, settings_of
from visionrig.config.stored import read_config
from visionrig.config.upgrade import upgrade_choices
from visionrig.errors import some
from visionrig.own_code.snapshot import Snapshot
from visionrig.reports.columns import shown
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import GitState, RunResult

_UNSET = "(not set)"


def differences(first: RunFolder, second: RunFolder) -> dict[str, list[str]]:
    """Lines under their headings. A heading without any means that the two are the same in that."""
    pair = first, second
    settings = _changes(*map(_settings, pair))
    results = [each.result() for each in pair]
    return {
        "config": [line for key, line in settings.items() if not is_incidental(key)],
        "how they were run": [
            *(line for key, line in settings.items() if is_incidental(key)),
            *_changes(*({"device": each.provenance().environment.device} for each in pair)).values(),
        ],
        "code": Snapshot.read(first.code).changes_to(Snapshot.read(second.code)) + _git(first, second),
        "data": _data(first, second),
        "versions": list(_changes(*map(_versions, pair)).values()),
        "metrics": _metrics(*results),
    }


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    def text(values: dict[str, Any], key: str) -> str:
        value = values.get(key, _UNSET)
        return repr(value) if isinstance(value, float) else shown(value)

    changed = (key for key in old | new if old.get(key, _UNSET) != new.get(key, _UNSET))
    return {key: f"{key}: {text(old, key)} → {text(new, key)}" for key in changed}


def _settings(folder: RunFolder) -> dict[str, Any]:
    """With every `auto` as it was decided, if the run got that far."""
    provenance = folder.provenance()
    values = settings_of(read_config(folder).resolved()) if folder.has_started else provenance.settings
    return upgrade_choices(provenance.choices) | values


def _versions(folder: RunFolder) -> dict[str, Any]:
    environment = folder.provenance().environment
    return environment.versions | {"visionrig's source": environment.code.get("visionrig")}


def _git(first: RunFolder, second: RunFolder) -> list[str]:
    old, new = (folder.provenance().git or GitState(commit="none", diff="") for folder in (first, second))
    lines = list(_changes({"git commit": old.commit[:10]}, {"git commit": new.commit[:10]}).values())
    return lines + (["the uncommitted changes differ"] if old.diff != new.diff else [])


def _data(first: RunFolder, second: RunFolder) -> list[str]:
    old, new = first.result(), second.result()
    counts = ({f"{part} images": count for part, count in result.counts.items()} for result in (old, new))
    lines = list(_changes(*counts).values())
    for words, own, others in (
        ("the first", old.classes, set(new.classes)),
        ("the second", new.classes, set(old.classes)),
    ):
        if only := [name for name in own if name not in others]:
            lines.append(f"classes in {words} only: {some(only)}")
    if first.provenance().environment.data != second.provenance().environment.data and not lines:
        lines.append("as many images, but with other contents, labels or parts")
    for part, scored in old.scored.items():
        if (other := new.scored.get(part)) and (lines or other != scored):
            lines.append(
                f"the scored {part} images and labels {'are the same' if other == scored else 'differ'}"
            )
    return lines


def _metrics(old: RunResult, new: RunResult) -> list[str]:
    lines = list(
        _changes(*({"status": result.status, "steps": result.steps} for result in (old, new))).values()
    )
    before, after = old.metrics, new.metrics
    for name in before | after:
        if name not in before or name not in after:
            lines.append(
                f"{name}: "
                + " → ".join(f"{each[name]:.4g}" if name in each else "–" for each in (before, after))
            )
        elif before[name] != after[name]:
            lines.append(
                f"{name}: {before[name]:.4g} → {after[name]:.4g} ({after[name] - before[name]:+.2g})"
            )
    return lines + (["the weights differ"] if old.weights_sha256 != new.weights_sha256 else [])
