"""Which runs of one config may be averaged: those of the same code and data, and those that were kept so."""

from collections.abc import Sequence
from dataclasses import replace

from visionrig.config.identity import digest
from visionrig.reports.collect import Run
from visionrig.runs.versions import Version

SPLITS = ("split.fold", "split.seed")


def partitioned(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs that have not started fit anywhere, so they are placed last.

    A run that was kept joins those of the latest version that it was kept for.
    """
    parts: list[list[Run]] = []
    for run in sorted(runs, key=lambda run: (not run.versions, len(run.versions) > 1)):
        as_kept = [replace(run, versions=[each]) for each in reversed(run.versions)] or [run]
        fitting = (
            part for each in as_kept for part in reversed(parts) if all(_alike(each, other) for other in part)
        )
        if part := next(fitting, None):
            part.append(run)
        else:
            parts.append([run])
    return parts


def _alike(run: Run, other: Run) -> bool:
    same_split = all(run.settings.get(key) == other.settings.get(key) for key in SPLITS)
    return not (run.versions and other.versions) or any(
        own.has_code_of(each) and own.has_data_of(each, same_split=same_split)
        for own in run.versions
        for each in other.versions
    )


def has_edited_code(runs: Sequence[Run]) -> bool:
    """Whether some file is not the same in all the runs that use it."""
    files = {pair for run in runs for version in run.versions[-1:] for pair in version.code.items()}
    return len(files) > len(dict(files))


def outdated_code(runs: Sequence[Run]) -> list[str]:
    """The marks of the versions in which some file is not as the last run to use that file has it."""
    versions = [each for run in sorted(runs, key=lambda run: run.as_of) for each in run.versions[-1:]]
    latest = {file: meaning for each in versions for file, meaning in each.code.items()}
    return list({code_mark(each): None for each in versions if not each.code.items() <= latest.items()})


def code_mark(version: Version) -> str:
    return digest(version.code)[:6] if version.code else "–"
