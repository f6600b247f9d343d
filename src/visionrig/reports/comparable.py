"""Which rows may be compared: those that were scored in the same way, on the same images and labels."""

from collections.abc import Sequence

from visionrig.reports.collect import PARTS, UNRECORDED
from visionrig.reports.rows import Row

PART_NAMES = {"val": "validation", "test": "test"}


def comparable_sets(rows: Sequence[Row]) -> list[list[Row]]:
    """The largest first. Rows over folds belong together if they have any fold in common."""
    sets: list[tuple[set[object], list[Row]]] = []
    for row in (each for each in rows if each.n):
        kind = row.first.monitor, _own_metrics(row)
        marks: set[object] = {(kind, *map(run.scored.get, PARTS)) for run in row.completed}
        joined = [each for each in sets if not marks.isdisjoint(each[0])]
        if not joined:
            sets.append((marks, [row]))
            continue
        (known, members), *others = joined
        known.update(marks, *(each for each, _ in others))
        members += [*(each for _, theirs in others for each in theirs), row]
        sets = [each for each in sets if not any(each is other for other in others)]
    return sorted((members for _, members in sets), key=len, reverse=True)


def why_apart(row: Row, other: Row) -> str:
    """A phrase that says how this row's scoring differs from the other's."""
    own, theirs = row.first, other.first
    for part, name in PART_NAMES.items():
        if (part in own.scored) != (part in theirs.scored):
            return f"{'with' if part in own.scored else 'without'} {name} images"
        if not {run.scored.get(part) for run in row.completed} & {
            run.scored.get(part) for run in other.completed
        }:
            if any(run.scored[part].startswith(UNRECORDED) for run in (own, theirs)):
                return "with other data, and visionrig 0.1 did not record which images a run scored"
            if (count := own.counts.get(part)) != theirs.counts.get(part):
                return f"scored on {count:,} {name} images, not on {theirs.counts.get(part):,}"
            return f"scored on other {name} images or labels"
    if own.monitor != theirs.monitor:
        return f"chosen by {own.monitor}, not by {theirs.monitor}"
    return "of a task with other metrics"


def _own_metrics(row: Row) -> frozenset[str]:
    """Tasks that report the same metrics, such as FixMatch and its supervised baseline, compete."""
    names = (name.partition("/") for name in row.first.metrics if name not in row.first.from_curves)
    own = {name.removesuffix("_tta") for part, _, name in names if part in PARTS}
    return frozenset(own - {*row.first.chosen_metrics})
