"""Ranking comparable rows by validation, and judging each against the best one or against its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from visionrig.reports.collect import PARTS, Run
from visionrig.reports.columns import ABSENT
from visionrig.reports.comparable import comparable_sets, why_apart
from visionrig.reports.estimates import Estimate
from visionrig.reports.question import Question
from visionrig.reports.rows import Row, rows_of
from visionrig.reports.significance import Pool, holm
from visionrig.reports.units import Unit


@dataclass(eq=False)
class Standing:
    """A row's place in its contest."""

    row: Row
    scores: dict[str, Estimate | None]  # by part
    tried: list[Row]  # those that it is the best of, under --best-of; otherwise only itself
    rival: "Standing | None" = None  # the best row, or its baseline
    differences: dict[str, Estimate | None] = field(default_factory=dict)  # from the rival, by part
    verdict: str = ""


@dataclass(frozen=True)
class Contest:
    """Rows that can be compared with each other, the best first."""

    standings: list[Standing]
    metric: str
    higher_is_better: bool
    why_apart: str  # from the first contest

    @property
    def ranked(self) -> list[Standing]:
        return [each for each in self.standings if each.scores["val"]]

    @property
    def parts(self) -> list[str]:
        return [part for part in PARTS if any(each.scores[part] for each in self.standings)]

    @cached_property
    def unit(self) -> Unit:
        scores = (score for each in self.standings for score in each.scores.values())
        return Unit.of(self.metric, self.higher_is_better, scores)

    def gain(self, difference: Estimate) -> float:
        return difference.mean if self.higher_is_better else -difference.mean


@dataclass(frozen=True)
class Comparison:
    question: Question
    runs: Sequence[Run]
    rows: Sequence[Row]  # including those without a finished run, and those that --best-of has passed over
    contests: Sequence[Contest]
    family: int  # how many comparisons the verdicts are corrected for

    @property
    def main(self) -> Contest:
        """The largest in which some row has a rival. The conclusion and the figures are about that one."""
        return next(
            (each for each in self.contests if any(one.rival for one in each.standings)), self.contests[0]
        )

    @property
    def standings(self) -> list[Standing]:
        return [each for contest in self.contests for each in contest.standings]


def compare(runs: Sequence[Run], question: Question | None = None) -> Comparison:
    question = question or Question()
    rows = rows_of(question.with_logged_values(runs))
    question.check(rows)
    sets = comparable_sets(rows)
    contests = [
        _ranked(each, question, why_apart(each[0], sets[0][0]) if each is not sets[0] else "")
        for each in sets
    ]
    family = sum(_give_rivals(contest, question) for contest in contests)
    _give_verdicts(contests, family, against_best=not question.baseline)
    return Comparison(question, runs, rows, contests, family)


def _ranked(rows: Sequence[Row], question: Question, reason: str) -> Contest:
    metric, higher = question.ranking(rows)

    most_folds, has_seeds = max(row.folds for row in rows), any(row.n > 1 for row in rows)

    def rank(row: Row) -> tuple[bool, bool, bool, float]:
        """A row that lacks folds or seeds may be ahead by luck, so it cannot lead."""
        values = list(row.values(f"val/{metric}").values())
        lags = row.folds < most_folds or (has_seeds and row.n == 1)
        return not values, lags, row.is_dropped, (-1 if higher else 1) * sum(values) / max(1, len(values))

    methods: dict[object, list[Row]] = {}
    for row in sorted(rows, key=rank):
        others = [value for key, value in row.label.items() if key not in question.best_of]
        tuned = question.best_of and row.values(f"val/{metric}")
        methods.setdefault(tuple(others) if tuned else row, []).append(row)
    standings = [
        Standing(tried[0], {part: tried[0].estimate(f"{part}/{metric}") for part in PARTS}, tried)
        for tried in methods.values()
    ]
    return Contest(standings, metric, higher, reason)


def _give_rivals(contest: Contest, question: Question) -> int:
    """Returns how many pairs of rows might have met. Any row might have turned out to be the best."""
    ranked = contest.ranked
    baselines = [each for each in ranked if question.is_baseline(each.row)]
    places = {each: number for number, each in enumerate(ranked)}
    metrics = {part: f"{part}/{contest.metric}" for part in PARTS}
    pools = {part: Pool.of([each.row.scores(name) for each in ranked]) for part, name in metrics.items()}
    for each in ranked:
        if each in baselines or (not question.baseline and each is ranked[0]):
            each.verdict = "baseline" if baselines else "best"
            continue
        each.rival = _baseline_of(each.row, baselines, question) if question.baseline else ranked[0]
        each.verdict = "cannot tell" if each.rival else "no baseline"
        if rival := each.rival:
            for part, name in metrics.items():
                gap = each.row.difference(rival.row, name)
                each.differences[part] = gap and pools[part].applied(gap, places[each], places[rival])
    if question.baseline:
        return sum(len(each.tried) * len(each.rival.tried) for each in ranked if each.rival)
    counts = [len(each.tried) for each in ranked]
    return (sum(counts) ** 2 - sum(count**2 for count in counts)) // 2


def _baseline_of(row: Row, baselines: Sequence[Standing], question: Question) -> Standing | None:
    """The one with the same other settings. Of several, as when only it has some setting, the strongest."""
    keys = [key for key in row.varying if key not in (*question.baseline, *question.best_of, "code")]
    own = row.label

    def fits(other: dict[str, str]) -> bool:
        return all(own[key] == other[key] or ABSENT in (own[key], other[key]) for key in keys)

    return next((each for each in baselines if fits(each.row.label)), None)


def _give_verdicts(contests: Sequence[Contest], family: int, *, against_best: bool) -> None:
    tests = [
        (each, contest.gain(difference), difference.p_value)
        for contest in contests
        for each in contest.standings
        if (difference := each.differences.get("val")) and difference.noise
    ]
    for (each, gain, _), is_clear in zip(tests, holm([p for *_, p in tests], family), strict=True):
        if not is_clear:
            each.verdict = "within noise"
        elif gain < 0:
            each.verdict = "worse"
        elif not against_best:
            # Otherwise it is behind on average, yet ahead on the seeds that the two share.
            each.verdict = "better"
