import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, cli, refusal, setup_of

import visionrig
from visionrig.data.loading.order import identity_batches
from visionrig.distributed.ranks import Ranks
from visionrig.lifecycle.start import prepare_task
from visionrig.losses.features import batch_hard
from visionrig.metrics.retrieval import Retrieval
from visionrig.randomness import Draws
from visionrig.training.evaluation import observe

PEOPLE = [*TINY, "dataset=market1501", "image_size=[32,16]", "task.instances=2", "loader.batch_size=8"]


def by_brute_force(embeddings, identities, cameras, queries, gallery):
    precisions, firsts = [], []
    for query in queries:
        candidates = [
            n for n in gallery if (identities[n], cameras[n]) != (identities[query], cameras[query])
        ]
        candidates.sort(key=lambda n: np.linalg.norm(embeddings[n] - embeddings[query]))
        hits = [identities[n] == identities[query] for n in candidates]
        if any(hits):
            precisions.append(
                sum(sum(hits[: n + 1]) / (n + 1) for n, hit in enumerate(hits) if hit) / sum(hits)
            )
            firsts.append(hits.index(True))
    return {"map": np.mean(precisions), **{f"rank{k}": np.mean([n < k for n in firsts]) for k in (1, 5, 10)}}


@given(st.integers(0, 1000), st.booleans())
def test_metrics_equal_a_brute_force_computation(seed, marked):
    rng = np.random.default_rng(seed)
    identities, cameras, embeddings = (
        rng.integers(9, size=50),
        rng.integers(3, size=50),
        rng.normal(size=(50, 4)),
    )
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    is_query = (np.arange(50) < 15) & marked
    sides = (range(15), range(15, 50)) if marked else (range(50), range(50))
    expected = by_brute_force(embeddings, identities, cameras, *sides)
    assert Retrieval(embeddings, identities, cameras, is_query).metrics() == pytest.approx(expected)


@pytest.mark.slow
def test_markets_files_are_scored_by_its_protocol(data_dir):
    run = visionrig.run([*PEOPLE, "aug=reid_parts", "trainer.max_steps=1", "loader.workers=0"])
    root = data_dir / "Market-1501-v15.09.15"
    rows = visionrig.load(run.dir).predict([root / "query", root / "bounding_box_test"])
    names = [row["path"].rpartition("/")[2].split("_") for row in rows]
    assert rows[0]["embedding"].shape == (3 * 8,)
    queries = [n for n, row in enumerate(rows) if "/query/" in row["path"]]
    gallery = [n for n, name in enumerate(names) if n not in queries and name[0] != "-1"]
    assert {"-1", "0000"} < {name[0] for name in names}
    identities, cameras = [name[0] for name in names], [name[1][:2] for name in names]
    expected = by_brute_force([row["embedding"] for row in rows], identities, cameras, queries, gallery)
    assert {key: run.metrics[f"test/{key}"] for key in expected} == pytest.approx(expected)
    assert len(visionrig.load(run.dir).model[-1].weight) == 8  # the people in training alone
    assert "several views" in refusal("export", run.dir, "--format", "pt2")


def test_a_subclass_may_add_records_of_its_own():
    setup = setup_of(*PEOPLE)
    task = prepare_task(setup, fresh=True)
    records = observe(task, task.evaluation(setup.feed, "test"), Ranks(), final=False)
    assert task.score(records | {"norm": records["embeddings"].norm(dim=1)}) == task.score(records)


def test_export_gives_the_embeddings():
    run = visionrig.run([*PEOPLE, "norm=none", "trainer.max_steps=1"])
    cli("export", run.dir, "--out", "model.pt2")
    images, model = torch.randint(256, (3, 3, 32, 16)) / 255, visionrig.load(run.dir)
    expected = np.stack([row["embedding"] for row in model.predict(images)])
    np.testing.assert_allclose(torch.export.load("model.pt2").module()(images).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("data", [["dataset=market1501", "split=kfold"], ["dataset=cifar10", "task=reid"]])
def test_validation_has_identities_that_training_lacks(data):
    data = setup_of(*data, "aug=none").feed.data
    train, val = (set(data.labels[data.rows(part)]) for part in ("train", "val"))
    assert (len(train), len(val), len(train & val)) == (8, 2, 0)


@given(st.lists(st.integers(1, 9), min_size=4, max_size=12), st.sampled_from([2, 4]), st.integers(2, 4))
def test_a_batch_has_p_identities_of_k_images_and_each_rank_whole_ones(sizes, p, k):
    labels = np.repeat(np.arange(len(sizes)) * 3, sizes)
    for batch in identity_batches(p, k, labels, Draws.of(0)).reshape(-1, p * k):
        assert np.unique(labels[batch], return_counts=True)[1].tolist() == [k] * p
        assert np.unique(labels[batch[::2]], return_counts=True)[1].tolist() == [k] * (p // 2)
        assert len(set(batch)) == sum(min(k, sizes[label // 3]) for label in set(labels[batch]))


def test_the_triplet_loss_takes_the_hardest_pair_and_survives_twins():
    features, labels = torch.randn(8, 3), torch.arange(8) % 2
    features[2] = features[0]
    features.requires_grad_()
    losses = []
    for anchor, label in zip(features, labels, strict=True):
        distances = (features - anchor).norm(dim=1)
        losses.append(
            (distances[labels == label].max() - distances[labels != label].min() + 0.3).clamp(min=0)
        )
    loss = batch_hard(features, labels, 0.3)
    loss.backward()
    torch.testing.assert_close(loss, torch.stack(losses).mean())
    assert features.grad.isfinite().all()
