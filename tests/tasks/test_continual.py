import csv

import numpy as np
import pytest
import torch
from running import TINY, refusal, setup_of

import visionrig
from visionrig.lifecycle.start import prepare_task
from visionrig.tasks.continual import mean_forgetting

GROUPS = [*TINY, "task=continual", "task.groups=[[0,1,2,3],[4,5],[6,7,8,9]]", "loader.batch_size=6"]


def built(*overrides):
    setup = setup_of(*GROUPS, *overrides)
    return prepare_task(setup, fresh=True), setup.feed


def test_stages_come_in_turn_and_replay_draws_on_a_fixed_memory():
    task, feed = built("task.memory=4")
    stream = task.stream(feed)
    batches = list(stream.batches(0, 2 * len(stream)))
    assert [batch.stage for batch in batches] == [0] * 12 + [1] * 6 + [2] * 12
    assert [number for number, batch in enumerate(batches) if batch.finished] == [11, 17, 29]
    for batch in batches:
        stages = [set(task.stage_of[part.targets].tolist()) for part in batch.parts]
        assert stages == [{batch.stage}, *({each} for each in range(batch.stage))]
    replayed = np.unique(np.concatenate([batch.parts[1].rows for batch in batches[12:]]))
    assert sorted(feed.data.labels[replayed]) == [0, 1, 2, 3]
    assert [batch.stage for batch in stream.batches(0, 3)] == [0, 1, 2]


def test_forgetting_is_the_fall_from_the_best_earlier_accuracy():
    table = np.array([[0.8, np.nan, np.nan], [0.9, 0.7, np.nan], [0.5, 0.6, 1.0]])
    assert mean_forgetting(table) == pytest.approx((0.4 + 0.1) / 2)


def test_importance_is_the_mean_squared_gradient_of_single_images():
    task, feed = built("task.method=ewc", "model=mlp", "model.widths=[]", "aug=none")
    batch = next(task.stream(feed).batches(0, 3))
    rows = batch.finished.data.rows("train")
    images = next(feed.evaluation(rows).batches()).images
    chances = task.model(images)[:, :4].softmax(1).detach()
    fishers = []
    for seed in range(20):
        torch.manual_seed(seed)
        fishers.append(task._fisher(batch.finished)[-10:])
    # For a bias under softmax, Fisher's information is p (1 - p). Other stages' heads play no part.
    expected = torch.cat([(chances * (1 - chances)).mean(0), torch.zeros(6)])
    torch.testing.assert_close(torch.stack(fishers).mean(0), expected, atol=0.03, rtol=0)


@pytest.mark.slow
def test_the_matrix_holds_what_each_stages_end_scored_and_ewc_holds_weights_back():
    run = visionrig.run([*GROUPS, "task.method=finetune"])
    with (run.dir / "matrix.csv").open(encoding="utf-8-sig") as file:
        table = list(csv.reader(file))[1:]
    assert [sum(map(bool, row[1:])) for row in table] == [1, 2, 3]
    assert np.mean(list(map(float, table[-1][1:]))) == pytest.approx(run.metrics["test/top1"])

    def drift(run):
        saved = torch.load(run.dir / "checkpoints/best.pt")["weights"]
        return (saved["model.0.weight"] - saved["earlier.1.0.weight"]).norm()

    held = visionrig.run([*GROUPS, "task.method=ewc", "task.ewc_weight=1e5", "task.ewc_samples=20"])
    assert 0 < drift(held) < drift(run) / 2

    model = visionrig.load(run.dir, ["task.stage=2"])
    assert set(model.predict(np.zeros((32, 32, 3), np.uint8))[0].values()) >= {"thing 4", "thing 5"}
    assert "task.stage=1|2|3" in refusal("predict", run.dir, run.dir / "curves.png")


@pytest.mark.parametrize(("heads", "classes"), [("each", 4), ("shared", 10)])
def test_a_stages_own_head_has_only_its_classes(heads, classes):
    task, feed = built(f"task.heads={heads}")
    torch.nn.init.zeros_(task.model[-1].weight), torch.nn.init.zeros_(task.model[-1].bias)
    assert task(next(task.stream(feed).batches(0, 9)), 0)["loss"].item() == pytest.approx(np.log(classes))
