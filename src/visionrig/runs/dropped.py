"""race.json: the jobs of a sweep whose rows a race has dropped, and after how many seeds."""

from collections.abc import Mapping
from pathlib import Path

from visionrig.runs.records import read_versioned, write_versioned

_FILE = "race.json"


def dropped_jobs(sweep: Path) -> dict[str, int]:
    return read_versioned(sweep / _FILE)["dropped"] if (sweep / _FILE).exists() else {}


def record_dropped(sweep: Path, jobs: Mapping[str, int]) -> None:
    write_versioned(sweep / _FILE, {"dropped": dict(jobs)})
