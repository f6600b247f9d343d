"""The report's sentences: its conclusion, its advice, and the notes on how to read its table."""

import math
from collections import Counter
from collections.abc import Iterator

from visionrig.errors import shell_word, some
from visionrig.reports.comparison import Comparison, Question, Ranking
from visionrig.reports.rows import Row
from visionrig.reports.runs import mark_code
from visionrig.reports.statistics import RISK, Estimate

CLEAR = ("better", "worse")


def write_conclusion(comparison: Comparison) -> str:
    if not comparison.rankings:
        return "No job has completed."
    ranking = comparison.main
    if comparison.question.baseline:
        return _conclude_against_baseline(ranking, comparison.question)
    if len(ranking.validated) > 1:
        return _conclude_against_best(ranking)
    if len(comparison.ranked_rows) == 1:
        row = ranking.rows[0]
        return f"{f'{row.name} has' if row.varying else 'The result is'} {_describe_scores(ranking, row)}."
    if ranking.validated:
        return "No two rows were scored on the same images and labels in the same way, so none is compared."
    return "Without validation scores, nothing is ranked."


def _conclude_against_best(ranking: Ranking) -> str:
    best, *others = ranking.validated
    opening = f"{best.name} leads, with {_describe_scores(ranking, best)}"
    if all(row.verdict == "cannot tell" for row in others):
        return f"{opening}, but it takes two seeds that the rows share to tell a lead from luck."
    close = [row for row in others if row.verdict != "worse"]
    if not close:
        return f"{opening}, and is clearly better than {'all other rows' if others[1:] else others[0].name}."
    beaten = len(others) - len(close)
    start = f"It is clearly better than {_count_rows(beaten)}, but" if beaten else "It"
    rivals = close[0].name if len(close) == 1 else _count_rows(len(close), "other ")
    return f"{opening}. {start} cannot be told from {rivals}."


def _conclude_against_baseline(ranking: Ranking, question: Question) -> str:
    baseline = ranking.names.describe(question.baseline)
    gaps = {row: gap for row in ranking.validated if (gap := row.gaps.get("val"))}
    if not gaps:
        return f"No row shares its images, its seeds and its other settings with a row of {baseline}."
    top = max(gaps, key=lambda row: (row.verdict == "better", ranking.sign * gaps[row].mean))
    points = " points" if ranking.unit.percent else ""
    size = f"{ranking.unit.with_margin(gaps[top], '+')}{points} in val {ranking.unit.name}"
    if len(gaps) == 1:
        relation = f"is {top.verdict} than" if top.verdict in CLEAR else "cannot be told from"
        rival = top.rival.name if top.rival and question.best_of else baseline
        return f"{top.name} {relation} {rival}: the difference is {size}."
    counts = Counter(row.verdict for row in gaps if row.verdict in CLEAR)
    if not counts:
        return f"No row can be told from {baseline}."
    verbs = {verdict: "is" if counts[verdict] == 1 else "are" for verdict in CLEAR if counts[verdict]}
    phrases = [f"{_count_rows(counts[verdict])} {verb} {verdict}" for verdict, verb in verbs.items()]
    if counts.total() < len(gaps):
        phrases.append(f"{_count_rows(len(gaps) - counts.total())} cannot be told from it")
    gain = f" The largest clear gain is that of {top.name}, with {size}." if counts["better"] else ""
    return f"Against {baseline}, {' and '.join(filter(None, [', '.join(phrases[:-1]), phrases[-1]]))}.{gain}"


def _describe_scores(ranking: Ranking, row: Row) -> str:
    places = {"val": "on validation", "test": "on the test images"}
    percent = " %" if ranking.unit.percent else ""
    scores = (
        f"{ranking.unit.with_margin(mean)}{percent} {places[part]}"
        for part, mean in row.means.items()
        if mean
    )
    return f"{ranking.unit.name} {' and '.join(scores)}"


def _count_rows(count: int, adjective: str = "") -> str:
    return f"{count:,} {adjective}{'row' if count == 1 else 'rows'}"


def write_remarks(comparison: Comparison) -> Iterator[str]:
    """What limits the conclusion, and what would sharpen it."""
    if marks := ",".join(_find_outdated_code(comparison)):
        yield (
            f"The rows with code={marks} have older code than the latest run. To leave them out, run "
            f"visionrig report with --where {shell_word(f'code!={marks}')}."
        )
    rows = comparison.main.validated if comparison.rankings else []
    if len(rows) < 2:
        return
    best = rows[0]
    if failed := sum(run.status in ("failed", "diverged") for run in best.runs):
        yield f"{failed:,} of the {len(best.runs):,} jobs of {best.name} failed or diverged."
    undecided = [row for row in rows if row.verdict == "within noise"]
    if undecided and (gap := undecided[0].gaps["val"]):
        if len(undecided) > 1 or (comparison.question.baseline and len(rows) > 2):
            yield f"Of the rows within noise, the first is {undecided[0].name}."
        yield advise(gap, RISK / comparison.family, best.first.counts.get("val", 0))
    if apart := len(comparison.ranked_rows) - len(comparison.main.rows):
        yield f"{_count_rows(apart, 'further ')} cannot be compared with these."


def _find_outdated_code(comparison: Comparison) -> list[str]:
    """The marks of the versions in which some file is not as the last run to use that file has it."""
    runs = sorted((run for row in comparison.rows for run in row.completed), key=lambda run: run.as_of)
    versions = [run.versions[-1] for run in runs if run.versions]
    latest = {file: digest for version in versions for file, digest in version.code.items()}
    return list({mark_code(version): None for version in versions if version.code.items() - latest.items()})


def advise(gap: Estimate, risk: float, validation_images: int) -> str:
    """What would tell two rows apart, if their gap is as large as it looks. `risk` is that of one test."""
    if not gap.mean:
        return "The two scored exactly alike."
    if gap.noise is None or gap.noise.folds:
        return "Telling them apart would take more labelled images, as further folds reuse the same ones."
    by_seeds = gap.find_growth(risk, seeds=True, images=False)
    by_images = gap.find_growth(risk, seeds=False, images=True)
    by_both = gap.find_growth(risk, seeds=True, images=True)
    seeds = f"about {_round_up(gap.n * (by_seeds or by_both or 1)):,} seeds"
    images = f"about {_round_up(validation_images * (by_images or by_both or 1)):,} validation images"
    if by_seeds and not gap.noise.covers_images:
        return f"If the gap is real, {seeds} would show it on these images."
    if by_seeds and gap.n == 2:  # Two seeds cannot tell how much of the noise is the images'.
        return f"If the gap is real, {seeds} would show it."
    if by_seeds and by_images:
        return f"If the gap is real, {seeds} would show it, and so would {images}."
    if by_seeds:
        return f"If the gap is real, {seeds} would show it, but more validation images alone would not."
    if by_images:
        return f"If the gap is real, {images} would show it, but more seeds alone would not."
    if by_both:
        return f"If the gap is real, it would take both {seeds} and {images} to show it."
    return "The gap is too small for any practical number of seeds or validation images to show."


def _round_up(count: float) -> int:
    """To two digits."""
    step = 10 ** max(0, math.floor(math.log10(max(count, 1))) - 1)
    return math.ceil(count / step) * step


def write_notes(comparison: Comparison) -> Iterator[str]:
    if comparison.rankings:
        yield from _explain_intervals(comparison)
        yield from _explain_rows(comparison)
    if pruned := sum(run.status == "pruned" for run in comparison.runs):
        yield f"The search stopped {pruned:,} of its {len(comparison.runs):,} trials early."


def _explain_intervals(comparison: Comparison) -> Iterator[str]:
    rows = comparison.ranked_rows
    if any(len(ranking.validated) > 1 for ranking in comparison.rankings):
        yield "Rows are ranked and judged by validation."
    noises = [(row, mean.noise) for row in rows for mean in row.means.values() if mean and mean.noise]
    measured = len({row for row, _ in noises})
    narrow = len({row for row, noise in noises if not noise.covers_images})
    if measured:
        covers = "other seeds and other images" if narrow < measured else "other seeds"
        yield f"Each figure is a mean over n runs ± half of its 95 % interval, which allows for {covers}."
    if narrow:
        whose = "The intervals" if narrow == measured else f"The intervals of {_count_rows(narrow)}"
        yield f"{whose} cover the seeds alone, and so are too narrow: some runs have no per-image results."
    if any(noise.folds for _, noise in noises):
        yield "Intervals over folds are widened for the training images that folds share."
    if any(row.rival for row in rows):
        rival = "baseline with the same other settings" if comparison.question.baseline else "best row"
        yield f"Δ is the difference from the {rival}, paired by seed and image."
        if measured > 2:
            yield "Its interval takes the spread between seeds from all rows, so other rows would change it."
    if comparison.family > 1 and measured:
        yield f"The verdicts allow for all {comparison.family:,} possible comparisons; the intervals do not."


def _explain_rows(comparison: Comparison) -> Iterator[str]:
    rows = comparison.ranked_rows
    if all(row.n == 1 for row in rows):
        yield "With one seed, the report cannot tell a difference from noise: add seed=0,1,2."
    elif any(row.n == 1 for row in rows) or len({row.folds for row in rows}) > 1:
        yield "Rows that have only one run, or that lack some folds, are ranked after the others."
    lost = [row.name for row in comparison.rows if not row.n and any(run.dropped_after for run in row.runs)]
    if lost:
        yield f"The race dropped {some(lost, 3, '; ')} at its first look, for lack of any result."
    if any(row.is_dropped for row in rows):
        yield "The race dropped rows by tests of its own, which are one-sided and may differ from a verdict."
    for key in comparison.question.best_of:
        name = rows[0].names.title(key)
        yield f"Each row has its best {name} on validation, which flatters its val score, not its test score."
        if at_an_end := [row.name for row in rows if _is_at_end_of_range(row, key)]:
            yield f"A value beyond those tried may be better still for {some(at_an_end, 3, '; ')}."
    if changed := [name for name in ("code", "data") if name in rows[0].varying]:
        yield f"The {' and the '.join(changed)} changed between runs, so each version has rows of its own."
    if kept := sum(len(run.versions) > 1 for row in rows for run in row.completed):
        where = some((row.name for row in rows if row.has_kept_runs), 3, "; ")
        yield f"{kept:,} of the runs had other code or data, and were kept with on_change=keep: in {where}."


def _is_at_end_of_range(row: Row, key: str) -> bool:
    values = [other.varying[key] for other in row.tried]
    is_range = len(set(map(repr, values))) > 1 and all(type(value) in (int, float) for value in values)
    return is_range and row.varying[key] in (min(values), max(values))
