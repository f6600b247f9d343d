"""The report's sentences: its conclusion, and the notes on how to read its table."""

from collections import Counter
from collections.abc import Iterator

from visionrig.errors import shell_word, some
from visionrig.reports.advice import advice
from visionrig.reports.alike import outdated_code
from visionrig.reports.comparison import Comparison, Contest, Standing
from visionrig.reports.estimates import RISK

_FAILED = ("failed", "diverged")


def conclusion(comparison: Comparison) -> str:
    if not comparison.contests:
        return "No job has completed."
    contest = comparison.main
    if comparison.question.baseline:
        return _against_baseline(contest, comparison)
    if len(contest.ranked) > 1:
        return _of_the_best(contest)
    if len(comparison.standings) == 1:
        only = contest.standings[0]
        return f"{f'{only.row.name} has' if only.row.varying else 'The result is'} {_scores(contest, only)}."
    if contest.ranked:
        return "No two rows were scored on the same images and labels in the same way, so none is compared."
    return "Without validation scores, nothing is ranked."


def remarks(comparison: Comparison) -> Iterator[str]:
    """What limits the conclusion, and what would sharpen it."""
    if old := outdated_code([run for row in comparison.rows for run in row.completed]):
        marks = ",".join(old)
        yield (
            f"The rows with code={marks} have older code than the latest run. To leave them out, run "
            f"visionrig report with --where {shell_word(f'code!={marks}')}."
        )
    if not comparison.contests or len(ranked := comparison.main.ranked) < 2:
        return
    first = ranked[0].row
    if failed := sum(run.status in _FAILED for run in first.runs):
        yield f"{failed:,} of the {len(first.runs):,} jobs of {first.name} failed or diverged."
    undecided = [each for each in ranked if each.verdict == "within noise"]
    if undecided and (difference := undecided[0].differences["val"]):
        if len(undecided) > 1 or (comparison.question.baseline and len(ranked) > 2):
            yield f"Of the rows within noise, the first is {undecided[0].row.name}."
        yield advice(difference, RISK / comparison.family, first.first.counts.get("val", 0))
    if apart := len(comparison.standings) - len(comparison.main.standings):
        yield f"{_rows(apart, 'further')} cannot be compared with these."


def _of_the_best(contest: Contest) -> str:
    best, *others = contest.ranked
    opening = f"{best.row.name} leads, with {_scores(contest, best)}"
    worse, close = ([each for each in others if (each.verdict == "worse") == kind] for kind in (True, False))
    if all(each.verdict == "cannot tell" for each in others):
        return f"{opening}, but it takes two seeds that the rows share to tell a lead from luck."
    if not close:
        beaten = worse[0].row.name if len(worse) == 1 else "all other rows"
        return f"{opening}, and is clearly better than {beaten}."
    start = f"It is clearly better than {_rows(len(worse))}, but" if worse else "It"
    rivals = close[0].row.name if len(close) == 1 else _rows(len(close), "other")
    return f"{opening}. {start} cannot be told from {rivals}."


def _against_baseline(contest: Contest, comparison: Comparison) -> str:
    baseline = comparison.question.baseline_name
    judged = [(each, gap) for each in contest.ranked if (gap := each.differences.get("val"))]
    if not judged:
        return f"No row shares its images, its seeds and its other settings with a row of {baseline}."
    top, gap = max(judged, key=lambda pair: (pair[0].verdict == "better", contest.gain(pair[1])))
    size = contest.unit.with_margin(gap, "+") + (" points" if contest.unit.percent else "")
    size += f" in val {contest.metric}"
    if len(judged) == 1:
        relation = f"is {top.verdict} than" if top.verdict in ("better", "worse") else "cannot be told from"
        rival = top.rival.row.name if top.rival and comparison.question.best_of else baseline
        return f"{top.row.name} {relation} {rival}: the difference is {size}."
    counts = Counter(each.verdict if each.verdict in ("better", "worse") else "close" for each, _ in judged)
    phrases = [
        f"{_rows(counts[kind])} {'is' if counts[kind] == 1 else 'are'} {kind}"
        for kind in ("better", "worse")
        if counts[kind]
    ]
    phrases += [f"{_rows(counts['close'])} cannot be told from it"] if counts["close"] else []
    gain = f" The largest clear gain is that of {top.row.name}, with {size}." if counts["better"] else ""
    if counts["close"] == len(judged):
        return f"No row can be told from {baseline}."
    return f"Against {baseline}, {' and '.join(filter(None, [', '.join(phrases[:-1]), phrases[-1]]))}.{gain}"


def _scores(contest: Contest, standing: Standing) -> str:
    unit, places = contest.unit, {"val": "on validation", "test": "on the test images"}
    figures = (
        f"{unit.with_margin(score)}{' %' if unit.percent else ''} {places[part]}"
        for part, score in standing.scores.items()
        if score
    )
    return f"{contest.metric} {' and '.join(figures)}"


def _rows(count: int, kind: str = "") -> str:
    return " ".join(filter(None, [f"{count:,}", kind, "row" if count == 1 else "rows"]))


def notes(comparison: Comparison) -> Iterator[str]:
    if not (standings := comparison.standings):
        return
    rows = [each.row for each in standings]
    if any(len(contest.ranked) > 1 for contest in comparison.contests):
        yield "Rows are ranked and judged by validation."
    yield from _notes_on_intervals(comparison)
    if all(row.n == 1 for row in rows):
        yield "With one seed, the report cannot tell a difference from noise: add seed=0,1,2."
    elif any(row.n == 1 for row in rows) or len({row.folds for row in rows}) > 1:
        yield "Rows that have only one run, or that lack some folds, are ranked after the others."
    if lost := [
        row.name for row in comparison.rows if not row.n and any(run.dropped_after for run in row.runs)
    ]:
        yield f"The race dropped {some(lost, 3, '; ')} at its first look, for lack of any result."
    if any(row.is_dropped for row in rows):
        yield "The race dropped rows by tests of its own, which are one-sided and may differ from a verdict."
    yield from _notes_on_tuning(comparison)
    if split := [column for column in ("code", "data") if column in rows[0].varying]:
        yield f"The {' and the '.join(split)} changed between runs, so each version has rows of its own."
    if kept := sum(len(run.versions) > 1 for row in rows for run in row.completed):
        where = some((row.name for row in rows if row.has_kept_runs), 3, "; ")
        yield f"{kept:,} of the runs had other code or data, and were kept with on_change=keep: in {where}."


def _notes_on_intervals(comparison: Comparison) -> Iterator[str]:
    standings = comparison.standings
    noises = [[score.noise for score in each.scores.values() if score and score.noise] for each in standings]
    narrow = sum(not all(noise.covers_images for noise in each) for each in noises)
    if measured := sum(map(bool, noises)):
        covers = "other seeds and other images" if narrow < measured else "other seeds"
        yield f"Each figure is a mean over n runs ± half of its 95 % interval, which allows for {covers}."
    if narrow:
        whose = "The intervals" if narrow == measured else f"The intervals of {_rows(narrow)}"
        yield f"{whose} cover the seeds alone, and so are too narrow: some runs have no per-image results."
    if any(noise.folds for each in noises for noise in each):
        yield "Intervals over folds are widened for the training images that folds share."
    if any(each.rival for each in standings):
        rival = "baseline with the same other settings" if comparison.question.baseline else "best row"
        yield f"Δ is the difference from the {rival}, paired by seed and image."
        if measured > 2:
            yield "Its interval takes the spread between seeds from all rows, so other rows would change it."
    if comparison.family > 1 and measured:
        yield f"The verdicts allow for all {comparison.family:,} possible comparisons; the intervals do not."


def _notes_on_tuning(comparison: Comparison) -> Iterator[str]:
    for key in comparison.question.best_of:
        yield f"Each row has its best {key} on validation, which flatters its val score, not its test score."
        at_an_end = []
        for each in comparison.standings:
            values = [row.varying[key] for row in each.tried]
            numeric = len(set(map(repr, values))) > 1 and all(type(value) in (int, float) for value in values)
            if numeric and values[0] in (min(values), max(values)):
                at_an_end.append(each.row.name)
        if at_an_end:
            yield f"A value beyond those tried may be better still for {some(at_an_end, 3, '; ')}."
