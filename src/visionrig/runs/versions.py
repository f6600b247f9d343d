"""The code and data that a run was made with, and any others that `on_change=keep` has accepted it for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import now, read_versioned, write_versioned


@dataclass(frozen=True)
class Version:
    code: dict[str, str]  # a digest for each of the user's files; empty if there are none, or none is stored
    data: str  # the fingerprint of its parts
    unsplit_data: str | None  # that of the data before the split; a run of format 1 has none

    def has_code_of(self, other: "Version") -> bool:
        return not self.code or not other.code or self.code == other.code

    def has_data_of(self, other: "Version", *, same_split: bool = True) -> bool:
        if same_split:
            return self.data == other.data
        return not self.unsplit_data or not other.unsplit_data or self.unsplit_data == other.unsplit_data


def stored_version(folder: RunFolder) -> Version:
    provenance = folder.provenance()
    return Version(Snapshot.read(folder.code).digests, provenance.environment.data, provenance.unsplit_data)


def kept_versions(folder: RunFolder) -> list[Version]:
    file = folder.path / "kept.json"
    return [Version(**fields) for fields in read_versioned(file)["versions"]] if file.exists() else []


def keep(folder: RunFolder, version: Version) -> None:
    """The last one is that which the run now stands for."""
    versions = [*(kept for kept in kept_versions(folder) if kept != version), version]
    write_versioned(folder.path / "kept.json", {"versions": list(map(asdict, versions)), "at": now()})


def last_kept(folder: RunFolder) -> str | None:
    file = folder.path / "kept.json"
    return read_versioned(file).get("at") if file.exists() else None


def changed_facts(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """A line for each thing that differs between two environments."""
    lines = []
    for key, old in before.items():
        new = after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            lines += [f"{key} of {line}" for line in changed_facts(old, new)]
        elif old != new:
            lines.append(f"{key}: {old} → {new}")
    return lines
