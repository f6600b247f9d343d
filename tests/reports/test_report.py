import csv
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import samples
from running import TINY, cli, refusal
from scipy import stats
from simulating import World, scores
from storing import stored

import visionrig
from visionrig.reports.statistics import Pool, estimate_difference
from visionrig.runs.folder import locked

SCORES = {"flip": [0.70, 0.75, 0.73], "crop": [0.72, 0.772, 0.751], "none": [0.74, 0.70, 0.76]}


def table(*more):
    cli("report", "sweep", *more)
    return list(csv.DictReader(Path("sweep/report.csv").read_text().splitlines()))


@pytest.mark.slow
def test_the_statistics_are_scipys_and_validation_alone_ranks():
    for aug, values in SCORES.items():
        for seed, value in enumerate(values):
            stored(f"{aug}{2 - seed}", value, 1 - value, choices={"aug": aug}, seed=seed)
    rows = table()
    assert [(row["aug"], row["n"], row["verdict"]) for row in rows] == [
        ("crop", "3", "best"),
        ("none", "3", "within noise"),
        ("flip", "3", "worse"),
    ]
    assert "aug.inner" not in rows[0]
    assert "cover the seeds alone" in Path("sweep/report.md").read_text()
    for row in rows:
        values = SCORES[row["aug"]]
        expected = [
            np.mean(values),
            np.std(values, ddof=1),
            *stats.ttest_1samp(values, 0).confidence_interval(),
        ]
        assert [float(row[f"val_{name}"]) for name in ("mean", "std", "low", "high")] == pytest.approx(
            expected
        )
    for row in rows[1:]:
        low, high = stats.ttest_rel(SCORES[row["aug"]], SCORES["crop"]).confidence_interval()
        assert [
            float(row[key]) for key in ("val_diff_low", "val_diff_high", "test_diff_low")
        ] == pytest.approx([low, high, -high])


def test_one_seed_cannot_tell_and_a_lower_loss_is_better(capsys):
    for rate in (0.2, 0.1):
        stored(str(rate), rate, monitor="loss", lr=rate)
    assert [(row["lr"], row["verdict"], row["val_std"]) for row in table()] == [
        ("0.1", "best", ""),
        ("0.2", "cannot tell", ""),
    ]
    assert "With one seed" in capsys.readouterr().out


def test_folds_are_grouped_and_a_repeated_run_counts_once():
    for number, fold in enumerate([0, 1, 1]):
        stored(str(number), 0.5 + fold / 10, **{"split.fold": fold})
    assert [(row["n"], row["val_mean"]) for row in table()] == [("2", "0.55")]


def test_a_difference_that_no_override_explains_gets_a_column():
    stored("a", 0.6, choices={"aug": "flip"}, overrides=["aug=flip"], **{"optimizer.lr": 0.1})
    stored("b", 0.5, choices={"aug": "none"}, overrides=["aug=none"], **{"optimizer.lr": 0.2})
    assert list(table()[0])[:3] == ["aug", "optimizer.lr", "n"]


def test_different_data_is_not_ranked_together():
    for name, score in (("mnist", 0.99), ("cifar", 0.5)):
        stored(name, score, **{"dataset._target_": name})
    assert [row["verdict"] for row in table()] == ["best", "best"]


def test_unfinished_jobs_are_listed_with_their_cause():
    stored("good", 0.5)
    stored("bad", 0, status="failed", seed=1)
    stored("dead", 0, status="running", seed=2)
    (stored("torn", 0, seed=3).path / "result.json").write_text("{")
    with locked(stored("live", 0, status="running", seed=4).path):
        assert table()[0]["n"] == "1"
    text = Path("sweep/report.md").read_text()
    for line in (
        "| bad | failed | it broke |",
        "| dead | interrupted | its process was killed |",
        "| torn | unreadable |",
        "| live | running |",
    ):
        assert line in text


@pytest.mark.draws
def test_values_stay_text_in_every_form():
    for number, value in enumerate(["=1+1", "<b>|$x_$"]):
        stored(str(number), 0.5 - number / 10, name_=value)
    assert [row["name_"] for row in table("--latex")] == ["'=1+1", "<b>|$x_$"]
    page = Path("sweep/report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    assert "http" not in page.partition("base64")[0]
    assert r"&lt;b&gt;\|\$x\_\$" in Path("sweep/report.md").read_text()
    assert r"$<$b$>$$|$\$x\_\$" in Path("sweep/report.tex").read_text()


def test_the_latex_table_is_compact_in_percent_and_bolds_the_best():
    for number, (rate, score) in enumerate([(1, 0.5), (1, 0.52), (2, 0.8), (2, 0.81)]):
        stored(str(number), score, rate=rate, seed=number % 2)
    table("--latex")
    lines = Path("sweep/report.tex").read_text().splitlines()
    assert lines[lines.index(r"\toprule") + 1] == r"rate & val top1 (\%) & test top1 (\%) \\"
    assert lines[lines.index(r"\midrule") + 1].startswith(r"2 & \textbf{80.5} $\pm$ 6.4 & 50.0 ")
    assert lines[lines.index(r"\midrule") + 2].startswith(r"1 & 51.0 $\pm$ 12.7\rlap{$^{*}$} & ")


def test_a_papers_table_says_what_was_tuned_and_is_not_left_stale_in_silence(printed):
    for method, rate, seed in product("ab", (0.1, 0.03), (0, 1)):
        score = 0.5 + rate + seed / 100 + (method == "b") * (0.01 + seed / 50)
        stored(f"{method}{rate}{seed}", score, score, method=method, rate=rate, seed=seed)
    table("--latex", "--baseline", "method=a", "--best-of", "rate")
    text = Path("sweep/report.tex").read_text()
    assert "over 2 runs" in text and "rate was chosen on validation among 0.03, 0.1." in text
    assert "No row can be told from its baseline" in text
    baseline, other = text.partition("\\midrule\n")[2].splitlines()[:2]
    assert baseline.startswith("a & 60.5") and other.endswith(r"& +2.0 $\pm$ 12.7 \\ % method=b rate=0.1")
    assert "earlier report" not in printed()
    assert [float(row["val_mean"]) for row in table("--where", "rate<0.1")] == pytest.approx([0.555, 0.535])
    assert "report.tex is from an earlier report" in printed()
    stored("lone", 0.4, method="c", rate=0.5)
    table("--latex", "--best-of", "rate")
    text = Path("sweep/report.tex").read_text()
    assert "not among the same values" in text and "No row can be told" not in text
    assert "would bias" in refusal("report", "sweep", "--where", "top1>0.55")
    assert "No run matches" in refusal("report", "sweep", "--where", "rate=5")


def test_the_files_are_written_although_nobody_reads_the_printed_table(monkeypatch):
    stored("only", 0.5)
    monkeypatch.setattr("visionrig.reports.report.say", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(SystemExit):
        cli("report", "sweep")
    assert Path("sweep/report.csv").exists()


@pytest.mark.slow
def test_report_runs_and_diff_need_no_torch():
    assert "no runs" in refusal("report", ".")
    stored("only", 0.5)
    released = str(Path(__file__).parents[1] / "fixtures/run_format_1")
    commands = [
        ["report", "sweep"],
        ["runs", "sweep"],
        ["diff", *[str(shutil.copytree(released, "old"))] * 2],
    ]
    code = f"import sys, visionrig.cli as c; list(map(c.main, {commands})); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def simulated(accuracies, world=None, keys=("method", "lr")):
    """A row for each tuple of values for the keys."""
    world = world or World(seeds=4, images=4000, of_seed=0.01)
    table = world.hits(np.random.default_rng(0), list(accuracies.values()))
    for values, row in zip(accuracies, table, strict=True):
        for seed, hits in enumerate(row):
            settings = dict(zip(keys, values, strict=True))
            stored(f"{values} {seed}", hits.mean(), hits.mean(), hits=hits, seed=seed, **settings)
    return table


def conclusion():
    return Path("sweep/report.md").read_text().partition("\n")[0]


TUNED = {
    ("plain", 0.01): 0.60,
    ("plain", 0.1): 0.70,
    ("plain", 1): 0.50,
    ("mine", 0.01): 0.70,
    ("mine", 0.1): 0.70,
    ("mine", 1): 0.40,
}


def test_intervals_come_from_the_per_image_results_and_the_report_opens_with_its_conclusion():
    hits = simulated({("a",): 0.8, ("b",): 0.795, ("c",): 0.6}, keys=["method"])
    rows = table()
    assert list(rows[0])[:12] == [
        "method",
        "n",
        "unfinished",
        "metric",
        "val_mean",
        "val_std",
        "val_low",
        "val_high",
        "test_mean",
        "test_std",
        "test_low",
        "test_high",
    ]
    assert [row["verdict"] for row in rows] == ["best", "within noise", "worse"]
    each = list(map(scores, hits))
    expected = Pool.of(each).apply(estimate_difference(each[1], each[0]), 1, 0).interval
    assert (float(rows[1]["val_diff_low"]), float(rows[1]["val_diff_high"])) == pytest.approx(expected)
    assert conclusion().startswith(f"method=a leads, with top1 {100 * hits[0].mean():.1f} ± ")
    assert "better than 1 row, but cannot be told from method=b." in conclusion()
    assert "If the gap is real" in Path("sweep/report.md").read_text()
    assert "| method | verdict | n | val top1 (%) | Δ val |" in Path("sweep/report.md").read_text()


def test_a_baseline_is_found_within_each_combination_of_the_other_settings():
    simulated(TUNED)
    verdicts = {(row["method"], row["lr"]): row["verdict"] for row in table("--baseline", "method=plain")}
    assert [verdicts["mine", rate] for rate in ("0.01", "0.1", "1")] == ["better", "within noise", "worse"]
    assert {verdicts["plain", rate] for rate in ("0.01", "0.1", "1")} == {"baseline"}
    assert conclusion().startswith(
        "Against method=plain, 1 row is better, 1 row is worse and 1 row cannot be told"
    )
    assert [row["verdict"] for row in table("--baseline", "lr=1e-1")].count("baseline") == 2


def test_a_setting_that_the_baseline_lacks_does_not_hide_it():
    for seed in (0, 1):
        stored(f"plain{seed}", 0.5 + seed / 1000, seed=seed, method="plain")
        for gamma in (1, 2):
            stored(f"focal{gamma}{seed}", 0.6 + gamma / 10, seed=seed, method="focal", gamma=gamma)
    assert [row["verdict"] for row in table("--baseline", "method=plain")] == ["better", "better", "baseline"]


def test_each_method_gets_its_best_rate_by_validation_and_not_by_test():
    for (method, rate), score in (TUNED | {("mine", 0.01): 0.72}).items():
        for seed in (0, 1):
            stored(
                f"{method}{rate}{seed}",
                score + seed * rate / 100,
                1 - score,
                seed=seed,
                method=method,
                lr=rate,
            )
    rows = table("--best-of", "lr", "--baseline", "method=plain")
    assert [(row["method"], row["lr"]) for row in rows] == [("mine", "0.01"), ("plain", "0.1")]
    text = Path("sweep/report.md").read_text()
    assert "all 9 possible comparisons" in text
    assert "may be better still for method=mine lr=0.01." in text


def test_any_logged_metric_can_rank_or_be_a_column():
    for name, top1, ece in (("a", 0.9, 0.2), ("b", 0.8, 0.1)):
        metrics = {"val/ece": ece, "val/odd": ece}
        folder = stored(name, top1, method=name, result={"metrics": metrics, "directions": {"ece": False}})
        (folder.path / "metrics.jsonl").write_text(
            '{"epoch": 1, "train/loss": 2}\n{"epoch": 2, "train/loss": 1.5, "val/gap": 3}\n'
        )
    assert [
        (row["method"], row["metric"]) for row in table("--metric", "ece,top1,train/loss", "--latex")
    ] == [
        ("b", "ece"),
        ("a", "ece"),
    ]
    lines = Path("sweep/report.tex").read_text()
    assert r"method & val ece & val top1 (\%) & test top1 (\%) & train/loss \\" in lines
    assert r"b & \textbf{0.1000} & 80.0 & 50.0 & 1.500 \\" in lines
    assert table("--metric", "val/gap:min")[0]["metric"] == "gap"
    assert "--metric odd:max" in refusal("report", "sweep", "--metric", "odd")
    assert table("--metric", "test/odd:max")[0]["method"] == "a"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--baseline plain", "takes KEY=VALUE"),
        ("--baseline methd=plain", "Did you mean 'method'?"),
        ("--baseline method=plane", "Did you mean 'plain'?"),
        ("--best-of seed", "seed is not among the rows' settings"),
        ("--best-of method --baseline method=mine", "cannot be both"),
        ("--metric top", "Did you mean 'top1'?"),
    ],
)
def test_a_question_that_the_runs_cannot_answer_is_refused(flags, message):
    for name in ("plain", "mine"):
        stored(name, 0.5, method=name)
    assert message in refusal("report", "sweep", *flags.split())
    assert not Path("sweep/report.md").exists()


@pytest.mark.slow
def test_runs_on_other_images_are_shown_apart_and_runs_on_less_training_data_are_not():
    for row in range(36):
        samples.save_image(
            Path(f"set/{'train' if row < 24 else 'val'}/{'abc'[row % 3]}/{row}.png"), 16, 16, seed=row
        )
    brief = [*TINY, "dataset=folder", "dataset.root=set", "trainer.max_steps=1"]
    visionrig.run([*brief, "hydra.run.dir=sweep/old"])
    visionrig.run([*brief, "hydra.run.dir=sweep/few", "dataset.max_per_class=4"])
    for part in ("train", "val"):
        shutil.rmtree(f"set/{part}/c")
    visionrig.run([*brief, "hydra.run.dir=sweep/new", "aug=flip"])
    rows = table()
    assert [(row["aug"], bool(row["val_diff_mean"])) for row in rows] == [
        ("none", False),
        ("none", True),
        ("flip", False),
    ]
    assert "Shown apart: scored on 8 validation images, not on 12" in Path("sweep/report.md").read_text()


@pytest.mark.slow
@pytest.mark.draws
def test_figures_are_files_and_those_of_an_earlier_question_are_removed():
    simulated(TUNED, World(seeds=2, images=50))
    table()
    names = {
        f"{name}.{kind}"
        for name in ("differences", "line_lr", "heat_map", "curves")
        for kind in ("pdf", "svg")
    }
    assert {each.name for each in Path("sweep/report_figures").iterdir()} == names
    assert Path("sweep/report_figures/heat_map.pdf").read_bytes().startswith(b"%PDF")
    assert "method=mine lr=1" in Path("sweep/report_figures/differences.svg").read_text()
    for folder in Path("sweep").glob("*mine*"):
        shutil.rmtree(folder)
    table()
    assert not list(Path("sweep/report_figures").glob("heat_map*"))


@pytest.mark.slow
@pytest.mark.draws
def test_renamed_settings_values_and_metrics_show_everywhere_but_in_the_csv_file():
    simulated(TUNED, World(seeds=2, images=50))
    names = "method=Loss", "mine=Ours (k=2)", "method=plain=Plain", "lr=Rate", "top1=Accuracy"
    rows = table("--latex", "--baseline", "method=plain", *(f"--rename={name}" for name in names))
    assert {row["method"] for row in rows} == {"plain", "mine"}
    assert r"Loss & Rate & val Accuracy (\%)" in Path("sweep/report.tex").read_text()
    assert "| Ours (k=2) | 0.1 |" in Path("sweep/report.md").read_text()
    assert "Ours (k=2), Rate=1" in Path("sweep/report_figures/differences.svg").read_text()
    for file in [*Path("sweep").glob("report.[mt]*"), *Path("sweep").glob("*/*.svg")]:
        assert not re.search(r"\b(mine|plain|lr|top1)\b", file.read_text()), file
    assert "'method'" in refusal("report", "sweep", "--rename", "metod=Loss")


@pytest.mark.slow
@pytest.mark.draws
def test_a_method_has_one_colour_in_all_figures_and_error_bars_stand_apart(monkeypatch):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure))
    simulated(TUNED, World(seeds=2, images=50))
    for job in Path("sweep").iterdir():
        (job / "metrics.jsonl").write_text('{"step": 1, "epoch": 1, "train/loss": 1}\n')
    table()
    differences, lines, _, curves = (figure.axes for figure in figures[::2])
    dots = (bars[0] for bars in differences[0].containers[::2])
    shown = [
        *zip((tick.get_text() for tick in differences[0].get_yticklabels()), dots, strict=True),
        *((bars.get_label(), bars[0]) for bars in lines[0].containers),
        *((line.get_label(), line) for line in curves[1].lines),
    ]
    assert len(shown) == 5 + 2 + 6
    inks = {(name.split()[0], line.get_color()) for name, line in shown}
    assert inks == {("method=mine", "C0"), ("method=plain", "C1")}
    assert len({(line.get_color(), line.get_linestyle()) for line in curves[1].lines}) == 6
    left, right = (bars[2][0].get_transform().transform((0.1, 50))[0] for bars in lines[0].containers)
    assert right - left > 4  # pixels


@pytest.mark.parametrize("key", ["seed", "split.fold"])
def test_a_row_that_has_only_its_lucky_run_does_not_lead(key):
    for number, score in enumerate([0.9, 0.8, 0.7]):
        stored(f"whole{number}", score, method="whole", **{key: number})
        stored(f"poor{number}", score - 0.5, method="poor", **{key: number})
        stored(
            f"lucky{number}",
            0.85,
            method="lucky",
            status="diverged" if number else "completed",
            **{key: number},
        )
    assert [(row["method"], row["verdict"]) for row in table()] == [
        ("whole", "best"),
        ("poor", "worse"),
        ("lucky", "cannot tell"),
    ]
