from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from PIL import Image, ImageOps
from reading import Page, table
from running import cli, refusal, setup_of, snapshot

from visionrig.audit.findings import Audit, find_outliers, judge_labels
from visionrig.audit.writing import summary

MODEL = [
    "model=timm",
    "model.name=test_resnet",
    "model.pretrained=false",
    "image_size=64",
    "trainer.threads=1",
]


def clusters(count, classes=5):
    rng, truth = np.random.default_rng(0), np.arange(count) % classes
    return torch.tensor(rng.normal(size=(classes, 32))[truth] + rng.normal(size=(count, 32))).float(), truth


@pytest.mark.parametrize("wrong", [0, 25, 125])
def test_the_wrong_labels_come_first_and_about_as_many_are_flagged(wrong):
    features, truth = clusters(500)
    labels = truth.copy()
    labels[:wrong] = (truth[:wrong] + np.random.default_rng(1).integers(1, 5, wrong)) % 5
    found = judge_labels(features, labels, 5, np.arange(500))
    assert (np.argsort(-found.scores)[:wrong] < wrong).sum() >= 0.95 * wrong
    assert found.flagged[:wrong].sum() >= 0.8 * wrong and found.flagged[wrong:].sum() <= 3
    assert (found.suggested == truth).mean() > 0.95
    assert found.agreement == pytest.approx(1 - wrong / 500, abs=0.03)
    rows, parts = np.arange(500), np.full(500, "train")
    audit = Audit(None, rows=rows, parts=parts, features=features, originals=rows, outliers=[], doubts=found)
    assert ("it is weak on these images" in summary(audit)) == (wrong > 100)


def test_copies_do_not_vouch_for_each_other_and_a_lone_image_is_not_blamed():
    features, labels = clusters(100)
    features[:10], labels[:10], labels[99] = features[0], 3, 5
    found = judge_labels(features, labels, 6, np.arange(100).clip(min=9))
    assert (found.scores[:10] > 0.8).all() and not found.flagged[99]


def test_a_class_that_the_first_round_doubts_is_still_learnt_in_the_second():
    features, labels = clusters(100)
    features[:2], labels[:2] = torch.stack([features[5] + 3, features[5] + 0.9]), 5
    assert judge_labels(features, labels, 6, np.arange(100)).suggested[0] == 5


def scene(file, seed):
    """Synthetic blotches, each with a tint of its own. Those of class a are redder."""
    coarse = samples.pixels(1, 12, 12, seed=seed)[0] // 4 + samples.pixels(1, 1, 1, seed=seed + 99)[0] // 8
    coarse[..., 0 if seed % 2 else 2] += 160
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(coarse).resize((150, 140), Image.Resampling.NEAREST).save(file)


@pytest.mark.slow
def test_an_audit_finds_what_was_planted_and_its_table_serves_as_the_list_to_exclude():
    for number in range(70):
        scene(Path("photos", "train" if number < 60 else "test", "ba"[number % 2], f"{number}.png"), number)
    Path("photos/train/a/1.png").rename("photos/train/b/&amp;1.png")
    Image.open("photos/test/b/60.png").resize((100, 93)).save("photos/train/b/leak.jpg")
    ImageOps.mirror(Image.open("photos/train/b/2.png")).save("photos/train/b/mirrored.png")
    Image.new("RGB", (99, 99), "lime").save("photos/train/b/odd.png")
    before = snapshot("photos")
    cli("audit", "data=photos", *MODEL)
    lines = {line["path"].removeprefix("train/"): line for line in table("audit.csv")}
    assert snapshot("photos") == before and len(lines) == 63
    first = next(iter(lines.values()))
    assert list(first.values())[:3] == ["train/b/&amp;1.png", "b", "a"] and first["exclude"] == "yes"
    copies = {name: line["duplicate_of"] for name, line in lines.items() if line["duplicate_of"]}
    assert copies == {"b/leak.jpg": "test/b/60.png", "b/mirrored.png": "train/b/2.png"}
    assert "outlier" in lines["b/odd.png"]["problem"]
    assert {"train/b/&amp;1.png", "test/b/60.png", "train/b/odd.png"} <= set(Page("audit.html").texts)
    settings = ["dataset=folder", "dataset.root=photos", "split=none", "split.copies=keep"]
    data = setup_of(*settings, "dataset.exclude=audit.csv").feed.data
    assert set(data.excluded) - {"train/b/odd.png"} == {"train/b/&amp;1.png", "train/b/leak.jpg"}

    cli("audit", "dataset=unlabelled", "dataset.root=photos", *MODEL)
    assert sum("duplicate" in line["problem"] for line in table("audit_2.csv")) == 2


def test_what_cannot_be_audited_is_refused_and_no_file_of_the_users_is_replaced():
    Path("labels.csv").write_text("path,label\n")
    assert "is not as an audit wrote it" in refusal("audit", "--out", "labels.csv")
    Path("report.html").touch()
    assert "would replace report.html" in refusal("audit", "--out", "report.csv")
    assert "dataset=unlabelled" in refusal("audit", "dataset=camvid", *MODEL)


@pytest.mark.parametrize("compared", [50_000, 150])
def test_outliers_are_scikit_learns_and_a_sample_finds_the_planted_ones(compared, monkeypatch):
    from sklearn.neighbors import NearestNeighbors

    monkeypatch.setattr("visionrig.audit.findings._MOST_COMPARED", compared)
    monkeypatch.setattr("visionrig.audit.findings._PAIRS_AT_ONCE", 10_000)
    features = torch.cat([clusters(600)[0], torch.randn(8, 32, generator=torch.Generator().manual_seed(0))])
    found = find_outliers(features, torch.device("cpu"))
    assert len(set(found[:10].tolist()) & set(range(600, 608))) >= 7
    if compared > len(features):
        distances = NearestNeighbors(n_neighbors=20, metric="cosine").fit(features).kneighbors()[0].mean(1)
        low, high = np.quantile(distances, [0.25, 0.75])
        assert found.tolist() == np.argsort(-distances)[: sum(distances > 2.5 * high - 1.5 * low)].tolist()
