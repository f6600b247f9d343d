from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from simulating import World, scores

from visionrig.reports.comparison import Question, compare
from visionrig.reports.render.prose import advise
from visionrig.reports.runs import Run
from visionrig.reports.statistics import Pool, Score, estimate, estimate_difference, find_significant
from visionrig.runs.folder import RunFolder

pytestmark = pytest.mark.slow

WORLDS = [
    World(seeds=2, images=500),
    World(seeds=3, images=200),
    World(seeds=2, images=500, of_seed=0.1, of_image=0.2),
    World(seeds=3, images=2000, of_seed=0.05, of_image=0.2),
    World(seeds=5, images=100, of_seed=0.2),
    World(seeds=5, images=1000, of_seed=0.01, of_image=0.8),
    World(seeds=10, images=500),
    World(seeds=20, images=100, of_seed=0.1, of_both=1.0),
]


def coverage(differences, truth):
    return np.mean([low <= truth <= high for low, high in (each.interval for each in differences)])


@pytest.mark.parametrize("world", WORLDS, ids=str)
def test_the_interval_holds_the_true_difference_about_95_times_in_100(world):
    rng = np.random.default_rng(0)
    found = (estimate_difference(*map(scores, world.hits(rng, [0.78, 0.75]))) for _ in range(800))
    assert 0.92 <= coverage(found, 0.03) <= 0.98


@pytest.mark.parametrize(
    "world", [WORLDS[0], World(2, 300, of_seed=0.2), World(3, 300, of_seed=0.2)], ids=str
)
def test_so_does_an_interval_with_the_spread_of_eight_rows(world):
    rng, found = np.random.default_rng(0), []
    for _ in range(500):
        rows = list(map(scores, world.hits(rng, [0.78] + [0.75] * 7)))
        found.append(Pool.of(rows).apply(estimate_difference(*rows[:2]), 0, 1))
    assert 0.92 <= coverage(found, 0.03) <= 0.98


def test_two_seeds_that_agree_by_chance_leave_the_images_noise():
    differences = np.zeros((2, 200))
    differences[0, :12], differences[1, 12:24] = [[1] * 7 + [-1] * 5] * 2
    found = estimate(list(scores(differences).values()))
    assert found.margin == pytest.approx(stats.t.ppf(0.975, 199) * stats.sem(differences.mean(0)))


def test_an_interval_over_seeds_alone_does_not():
    rng = np.random.default_rng(0)
    means = (World(10, 500).hits(rng, [0.78, 0.75]).mean(2) for _ in range(200))
    assert coverage((estimate(list(map(Score, a - b))) for a, b in means), 0.03) < 0.85


@pytest.mark.parametrize(
    "world", [WORLDS[1], World(3, 200, of_seed=0.2), World(2, 300, of_seed=0.1)], ids=str
)
def test_few_sweeps_of_eight_equal_rows_have_a_false_verdict(world, monkeypatch):
    rng, hits, false = np.random.default_rng(1), {}, {"best": [], "baseline": []}
    monkeypatch.setattr("visionrig.reports.rows.read_per_image", lambda folder, _: hits[folder.path.name])
    for _ in range(250):
        runs = []
        for (row, seed), mean in np.ndenumerate((table := world.hits(rng, [0.75] * 8)).mean(2)):
            hits[name := f"{row} {seed}"], settings = table[row, seed], {"row": row, "seed": seed}
            facts = {"settings": settings, "identity": settings, "scored": {"val": "same"}}
            runs.append(Run(RunFolder(Path(name)), "completed", None, {"val/top1": mean}, "top1", **facts))
        for name, question in (("best", None), ("baseline", Question(baseline={"row": "0"}))):
            verdicts = {each.verdict for each in compare(runs, question).ranked_rows}
            false[name].append(verdicts != {name, "within noise"})
    assert max(map(np.mean, false.values())) <= 0.06


def test_the_pooled_spread_is_that_of_a_two_way_table_without_its_wild_row():
    table = np.random.default_rng(0).normal(size=(6, 4)) + np.arange(4) * 10
    table[2] += [50, -50, 0, 0]
    pool = Pool.of([dict(enumerate(map(Score, row))) for row in table])
    steady = combinations(np.delete(table, 2, 0), 2)
    assert (pool.rows, pool.degrees) == ({0, 1, 3, 4, 5}, 12)
    assert pool.variance == pytest.approx(np.mean([np.var(a - b, ddof=1) for a, b in steady]))


def test_the_variance_is_that_of_a_two_way_table():
    table = np.random.default_rng(2).normal(size=(4, 50)) + np.arange(4)[:, None] + np.sin(np.arange(50))
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    of_seeds, of_images = table.mean(1).var(ddof=1) / 4, table.mean(0).var(ddof=1) / 50
    variance = of_images + of_seeds - np.square(residuals).sum() / (3 * 49 * 4 * 50)
    degrees = max(3, variance**2 / (of_images**2 / 49 + of_seeds**2 / 3))
    expected = stats.t.interval(0.95, degrees, table.mean(), variance**0.5)
    assert estimate(list(scores(table).values())).interval == pytest.approx(expected)


def test_folds_get_nadeau_and_bengios_correction_and_their_seeds_are_no_further_folds():
    folds = np.array([0.70, 0.74, 0.69, 0.77, 0.72])
    runs = [
        Score(value + jitter, f"images {fold}", None, f"images {fold}", held_out=1 / 4)
        for fold, value in enumerate(folds)
        for jitter in (-0.001, 0.001)
    ]
    expected = stats.t.interval(0.95, 4, folds.mean(), np.sqrt((1 / 5 + 1 / 4) * folds.var(ddof=1)))
    assert estimate(runs).interval == pytest.approx(expected)


def test_holm_steps_down_and_stops_at_the_first_failure():
    assert find_significant([0.04, 0.01, 0.02], 3) == [True, True, True]
    assert find_significant([0.04, 0.01, 0.03], 3) == [False, True, False]
    assert find_significant([0.04, 0.01, 0.02], 6) == [False, False, False]


@pytest.mark.parametrize(
    ("world", "grows", "words"),
    [
        (
            World(6, 2000, of_seed=0.1, of_image=0.05, of_both=0.2),
            "seeds",
            "more validation images alone would not",
        ),
        (World(6, 300, of_seed=0.0), "images", "more seeds alone would not"),
    ],
)
def test_the_advised_number_of_seeds_or_images_shows_the_difference(world, grows, words):
    rng = np.random.default_rng(3)

    def differences(world, count):
        return [estimate_difference(*map(scores, world.hits(rng, [0.775, 0.75]))) for _ in range(count)]

    typical = [each for each in differences(world, 100) if 0.02 < each.mean < 0.03]
    assert np.mean([words in advise(each, 0.05, world.images) for each in typical]) > 0.5
    factor = np.median(
        [
            each.find_growth(0.05, seeds=grows == "seeds", images=grows == "images") or np.inf
            for each in typical
        ]
    )
    larger = replace(world, **{grows: round(getattr(world, grows) * factor)})
    assert 0.65 < np.mean([each.p_value < 0.05 for each in differences(larger, 100)]) < 0.95
