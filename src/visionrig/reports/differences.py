"""What differs between two runs: their config, code, data, versions and metrics."""

from typing import Any

from visionrig.config.identity import is_incidental, settings_of
from visionrig.config.stored import read_config
from visionrig.config.upgrade import upgrade_choices
from visionrig.errors import some
from visionrig.own_code.snapshot import Snapshot
from visionrig.reports.runs import ABSENT, format_value
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import GitState, RunResult

_UNSET = "(not set)"


def list_differences(first: RunFolder, second: RunFolder) -> dict[str, list[str]]:
    """Lines under their headings. A heading without any means that the two are the same in that."""
    old, new = _read_facts(first), _read_facts(second)
    lines = {heading: _compare_values(old[heading], new[heading]) for heading in old}
    lines["how they were run"] += lines.pop("device")
    lines["code"][:0] = Snapshot.read(first.code).changes_to(Snapshot.read(second.code))
    lines["data"] = _compare_data(first, second, lines["data"])
    lines["metrics"] += _compare_scores(first.result(), second.result())
    return lines


def _read_facts(folder: RunFolder) -> dict[str, dict[str, Any]]:
    """The plain values under each heading. Every `auto` is as it was decided, if the run got that far."""
    result = folder.result()
    provenance = folder.provenance()
    environment = provenance.environment
    git = provenance.git or GitState(commit="none")
    values = settings_of(read_config(folder).resolved()) if folder.has_started else provenance.settings
    settings = upgrade_choices(provenance.choices) | values
    incidental = {key: value for key, value in settings.items() if is_incidental(key)}
    return {
        "config": {key: value for key, value in settings.items() if key not in incidental},
        "how they were run": incidental,
        "device": {"device": environment.device},
        "code": {"git commit": git.commit[:10], "uncommitted files": git.changed},
        "data": {f"{part} images": count for part, count in result.counts.items()},
        "versions": environment.versions | {"visionrig's source": environment.code.get("visionrig")},
        "metrics": {"status": result.status, "steps": result.steps},
    }


def _compare_values(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def spell(value: Any) -> str:
        return repr(value) if isinstance(value, float) else format_value(value)

    pairs = {key: (old.get(key, _UNSET), new.get(key, _UNSET)) for key in old | new}
    return [f"{key}: {spell(was)} → {spell(now)}" for key, (was, now) in pairs.items() if was != now]


def _compare_data(first: RunFolder, second: RunFolder, changed_counts: list[str]) -> list[str]:
    old, new = first.result(), second.result()
    lines = list(changed_counts)
    for which, own, others in (
        ("first", old.classes, set(new.classes)),
        ("second", new.classes, set(old.classes)),
    ):
        if only := [name for name in own if name not in others]:
            lines.append(f"classes in the {which} only: {some(only)}")
    if first.provenance().environment.data != second.provenance().environment.data and not lines:
        lines.append("as many images, but with other contents, labels or parts")
    for part, scored in old.scored.items():
        is_same = new.scored.get(part) == scored
        if part in new.scored and (lines or not is_same):
            lines.append(f"the scored {part} images and labels {'are the same' if is_same else 'differ'}")
    return lines


def _compare_scores(old: RunResult, new: RunResult) -> list[str]:
    lines = []
    for name in old.metrics | new.metrics:
        was, now = old.metrics.get(name), new.metrics.get(name)
        if was != now:
            both = " → ".join(ABSENT if score is None else f"{score:.4g}" for score in (was, now))
            lines.append(f"{name}: {both}" + ("" if was is None or now is None else f" ({now - was:+.2g})"))
    return lines + (["the weights differ"] if old.weights_sha256 != new.weights_sha256 else [])
