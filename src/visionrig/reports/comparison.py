"""Ranking comparable rows by validation, and judging each against the best one or against its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from visionrig.errors import UserError, suggest
from visionrig.reports.names import Names
from visionrig.reports.render.units import Unit
from visionrig.reports.rows import Row, explain_incomparable, group_comparable, group_runs
from visionrig.reports.runs import ABSENT, PARTS, Run, find_direction, is_spelled
from visionrig.reports.statistics import Pool, estimate_difference, find_significant


@dataclass(frozen=True)
class Question:
    """What a report is asked: by which metrics, against which row, and with which settings tuned."""

    metrics: dict[str, bool | None] = field(default_factory=dict)  # by name, whether higher is better
    baseline: dict[str, str] = field(default_factory=dict)
    best_of: Sequence[str] = ()
    renames: Sequence[str] = ()

    @classmethod
    def parse(
        cls, metrics: Sequence[str], baseline: Sequence[str], best_of: Sequence[str], renames: Sequence[str]
    ) -> "Question":
        """From the values of the flags."""
        directions = {}
        for text in _split_at_commas(metrics):
            higher_is_better = {":max": True, ":min": False}.get(text[-4:])
            directions[_strip_part(text if higher_is_better is None else text[:-4])] = higher_is_better
        for text in baseline:
            if "=" not in text:
                raise UserError(f"--baseline takes KEY=VALUE, such as loss=cross_entropy, and not '{text}'.")
        settings = dict(text.lstrip("+").split("=", 1) for text in baseline)
        if len(settings) < len(baseline):
            raise UserError("--baseline can give each setting only one value.")
        if both := settings.keys() & _split_at_commas(best_of):
            raise UserError(f"{min(both)} cannot be both in --baseline and in --best-of.")
        return cls(directions, settings, _split_at_commas(best_of), renames)

    def check(self, rows: Sequence[Row]) -> None:
        known = list(rows[0].varying) if rows else []
        for flag, keys in (("--baseline", self.baseline), ("--best-of", self.best_of)):
            for key in keys:
                if key not in known:
                    hint = suggest(key, known)
                    raise UserError(f"{flag}: {key} is not among the rows' settings. {hint}".strip())
        finished = [row for row in rows if row.n]
        for key, text in self.baseline.items():
            if not any(is_spelled(row.varying[key], text) for row in finished):
                hint = suggest(text, dict.fromkeys(row.label[key] for row in finished))
                raise UserError(f"--baseline: no finished row has {key}={text}. {hint}".strip())
        if self.baseline and not any(map(self.is_baseline, finished)):
            raise UserError("--baseline: no finished row has all of these values.")

    @property
    def rival_name(self) -> str:
        return "its baseline" if self.baseline else "the best row"

    def is_baseline(self, row: Row) -> bool:
        return all(is_spelled(row.varying[key], text) for key, text in self.baseline.items())

    def find_direction(self, metric: str, rows: Sequence[Row]) -> bool | None:
        given = self.metrics.get(metric)
        return find_direction(metric, (row.first for row in rows)) if given is None else given


@dataclass(frozen=True)
class Ranking:
    """Rows that can be compared with each other, the best first."""

    rows: list[Row]
    metric: str
    higher_is_better: bool
    why_apart: str  # from the first ranking

    @cached_property
    def validated(self) -> list[Row]:
        return [row for row in self.rows if row.means["val"]]

    @property
    def parts(self) -> list[str]:
        return [part for part in PARTS if any(row.means[part] for row in self.rows)]

    @property
    def names(self) -> Names:
        return self.rows[0].names

    @property
    def sign(self) -> int:
        """Multiplying by it makes higher values the better ones."""
        return 1 if self.higher_is_better else -1

    @cached_property
    def unit(self) -> Unit:
        means = (mean for row in self.rows for mean in row.means.values())
        return Unit.of(self.metric, self.higher_is_better, means, self.names.title(self.metric))


@dataclass(frozen=True)
class Comparison:
    question: Question
    runs: Sequence[Run]
    rows: Sequence[Row]  # including those without a finished run, and those that --best-of has passed over
    rankings: Sequence[Ranking]
    family: int  # how many comparisons the verdicts are corrected for

    @property
    def main(self) -> Ranking:
        """The largest in which some row has a rival. The conclusion and the figures are about that one."""
        judged = (ranking for ranking in self.rankings if any(row.rival for row in ranking.rows))
        return next(judged, self.rankings[0])

    @property
    def ranked_rows(self) -> list[Row]:
        return [row for ranking in self.rankings for row in ranking.rows]


def compare(runs: Sequence[Run], question: Question | None = None) -> Comparison:
    question = question or Question()
    rows = group_runs(_add_logged_metrics(runs, list(question.metrics)))
    question.check(rows)
    names = Names.parse(question.renames, _list_names(rows))
    for row in rows:
        row.names = names
    groups = group_comparable(rows)
    rankings = [
        _rank(group, question, "" if group is groups[0] else explain_incomparable(group[0], groups[0][0]))
        for group in groups
    ]
    family = sum(_assign_rivals(ranking, question) for ranking in rankings)
    _assign_verdicts(rankings, family, question)
    return Comparison(question, runs, rows, rankings, family)


def _list_names(rows: Sequence[Row]) -> set[str]:
    """All that can be renamed."""
    names = {_strip_part(metric) for row in rows for metric in row.first.metrics}
    for row in rows:
        for key, text in row.label.items():
            names |= {key, text, f"{key}={text}"}
    return names


def _add_logged_metrics(runs: Sequence[Run], names: Sequence[str]) -> Sequence[Run]:
    """A metric that is only in the runs' curves, such as `train/loss`, counts by its last value."""
    known = {_strip_part(key): None for run in runs for key in run.metrics}
    wanted = [name for name in names if name not in known]
    if not wanted:
        return runs
    extended = []
    for run in runs:
        last = {key: value for line in run.folder.history() for key, value in line.items()}
        known |= dict.fromkeys(map(_strip_part, last))
        taken = {key: value for key, value in last.items() if _strip_part(key) in wanted}
        extended.append(replace(run, metrics=taken | run.metrics, from_curves=taken.keys()))
    for name in wanted:
        if name not in known:
            raise UserError(f"No run has logged '{name}'. {suggest(name, known)}")
    return extended


def _rank(rows: Sequence[Row], question: Question, why_apart: str) -> Ranking:
    """Rank by the first of the question's metrics that validation has, or else by the rows' monitor."""
    present = (name for name in question.metrics if any(row.list_values(f"val/{name}") for row in rows))
    metric = next(present, rows[0].first.monitor)
    higher_is_better = question.find_direction(metric, rows)
    if higher_is_better is None:
        raise UserError(
            f"To rank by {metric}, say which way is better: --metric {metric}:max, or {metric}:min."
        )
    most_folds = max(row.folds for row in rows)
    has_seeds = any(row.n > 1 for row in rows)

    def place(row: Row) -> tuple[bool, bool, bool, float]:
        """A row that lacks folds or seeds may be ahead by luck, so it cannot lead."""
        values = row.list_values(f"val/{metric}")
        mean = sum(values) / max(1, len(values))
        is_incomplete = row.folds < most_folds or (has_seeds and row.n == 1)
        return not values, is_incomplete, row.is_dropped, -mean if higher_is_better else mean

    best_rows: dict[object, Row] = {}
    for row in sorted(rows, key=place):
        row.means = {"val": row.estimate(f"val/{metric}")}
        untuned = tuple(text for key, text in row.label.items() if key not in question.best_of)
        best = best_rows.setdefault(untuned if question.best_of and row.means["val"] else row, row)
        best.tried.append(row)
    for row in best_rows.values():  # The test scores of rows that were passed over are never shown.
        row.means["test"] = row.estimate(f"test/{metric}")
    return Ranking(list(best_rows.values()), metric, higher_is_better, why_apart)


def _assign_rivals(ranking: Ranking, question: Question) -> int:
    """Returns how many pairs of rows might have met. Any row might have turned out to be the best."""
    rows = ranking.validated
    rivals = list(filter(question.is_baseline, rows)) if question.baseline else rows[:1]
    for row in rows:
        if row in rivals:
            row.verdict = "baseline" if question.baseline else "best"
        else:
            row.rival = _find_baseline(row, rivals, question) if question.baseline else rows[0]
            row.verdict = "cannot tell" if row.rival else "no baseline"
    for part in PARTS:
        scores = [row.read_scores(f"{part}/{ranking.metric}") for row in rows]
        pool = Pool.of(scores)
        for own, row in enumerate(rows):
            if row.rival:
                other = rows.index(row.rival)
                gap = estimate_difference(scores[own], scores[other])
                row.gaps[part] = gap and pool.apply(gap, own, other)
    if question.baseline:
        return sum(len(row.tried) * len(row.rival.tried) for row in rows if row.rival)
    counts = [len(row.tried) for row in rows]
    return (sum(counts) ** 2 - sum(count**2 for count in counts)) // 2


def _find_baseline(row: Row, baselines: Sequence[Row], question: Question) -> Row | None:
    """The one with the same other settings. Of several, as when only it has some setting, the strongest."""
    free = (*question.baseline, *question.best_of, "code")
    fixed = {key: text for key, text in row.label.items() if key not in free and text != ABSENT}
    for baseline in baselines:
        if all(baseline.label[key] in (text, ABSENT) for key, text in fixed.items()):
            return baseline
    return None


def _assign_verdicts(rankings: Sequence[Ranking], family: int, question: Question) -> None:
    tests = [
        (row, ranking.sign * gap.mean, gap.p_value)
        for ranking in rankings
        for row in ranking.rows
        if (gap := row.gaps.get("val")) and gap.noise
    ]
    significant = find_significant([p_value for _, _, p_value in tests], family)
    for (row, gain, _), is_clear in zip(tests, significant, strict=True):
        if not is_clear:
            row.verdict = "within noise"
        elif gain < 0:
            row.verdict = "worse"
        elif question.baseline:  # A row that beats the best one on their shared seeds stays undecided.
            row.verdict = "better"


def _split_at_commas(texts: Sequence[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",")]


def _strip_part(key: str) -> str:
    return key.removeprefix("val/").removeprefix("test/")
