import json
from functools import partialmethod
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from running import TINY, outcome, refusal, result

import visionrig
from visionrig.errors import Diverged
from visionrig.runs.folder import RunFolder
from visionrig.runs.writer import RunWriter
from visionrig.training.progress import Progress

PLAIN = [*(each for each in TINY if "widths" not in each), "model=mlp", "model.widths=[8]"]


def last(folder):
    return torch.load(Path(folder, "checkpoints/last.pt"), weights_only=True)


def test_the_loop_is_the_one_written_by_hand():
    settings = ["schedule=constant", "trainer.clip_norm=0.5", "task.label_smoothing=0.1", "trainer.ema=0.5"]
    start = visionrig.run([*PLAIN, *settings, "optimizer.lr=1e-30", "trainer.max_steps=1"]).dir
    run = visionrig.run([*PLAIN, *settings])
    model, data = visionrig.load(start, device="cpu").model.train(), visionrig.loaders(PLAIN)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9, weight_decay=5e-4, nesterov=True)
    average = {name: value.clone() for name, value in model.state_dict().items()}
    for step, (images, labels) in enumerate([*data.train, *data.train]):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        for name, value in model.state_dict().items():
            average[name].lerp_(value, 1 - min(0.5, (step + 1) / (step + 10)))
    for key, expected in (("weights", model.state_dict()), ("averaged", average)):
        torch.testing.assert_close(list(last(run.dir)[key].values()), list(expected.values()))


def test_accumulating_equals_one_larger_batch():
    one = visionrig.run([*PLAIN, "loader.batch_size=32"]).dir
    two = visionrig.run([*PLAIN, "loader.batch_size=16", "trainer.accumulate=2"]).dir
    torch.testing.assert_close(last(one)["weights"], last(two)["weights"])
    assert RunFolder(two).history()[0]["train/loss"] == pytest.approx(
        RunFolder(one).history()[0]["train/loss"]
    )


@pytest.mark.slow
@pytest.mark.device(part="precision")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_config_gives_the_same_bits_and_another_seed_does_not(precision, device):
    config = [*TINY, "model.dropout=0.2", f"trainer.precision={precision}", f"trainer.device={device}"]
    first, again, other = (outcome(visionrig.run([*config, f"seed={seed}"]).dir) for seed in (0, 0, 1))
    assert first == again
    assert first[0]["weights_sha256"] != other[0]["weights_sha256"]


@pytest.mark.slow
@pytest.mark.device(part="compile")
@pytest.mark.parametrize("switch", ["trainer.compile=true", "trainer.channels_last=false"])
def test_speed_switches_change_only_the_rounding(switch, device):
    config = [*TINY, "model.widths=[4]", "trainer.max_steps=3", f"trainer.device={device}"]
    # On a CPU, building the kernels would take a quarter of a minute, and try only torch's own compiler.
    with torch.compiler.set_stance(force_backend="aot_eager" if device == "cpu" else None):
        plain, switched = visionrig.run(config).dir, visionrig.run([*config, switch]).dir
    torch.testing.assert_close(last(plain)["weights"], last(switched)["weights"], atol=1e-3, rtol=0)


def test_the_best_validation_picks_the_weights_and_patience_ends_the_run():
    run = visionrig.run(
        [*TINY, "trainer.epochs=50", "trainer.patience=2", "task.monitor=loss", "optimizer.lr=0.5"]
    )
    losses = [row["val/loss"] for row in RunFolder(run.dir).history()]
    assert np.argmin(losses) == len(losses) - 3
    assert run.metrics["val/loss"] == min(losses)
    assert (result(run.dir)["best_step"], result(run.dir)["steps"]) == (
        6 * (len(losses) - 2),
        6 * len(losses),
    )


def test_a_tie_keeps_the_later_weights_but_tries_patience():
    progress, kept = Progress(), []
    for progress.step, score in enumerate([0.5, 1.0, 1.0, 0.9]):
        kept.append(progress.record_score(score, higher_is_better=True))
    assert (kept, progress.best_step, progress.since_best) == ([True, True, True, False], 2, 2)


def test_test_images_have_no_say_in_the_weights():
    x, y, outcomes = samples.pixels(40, 8, 8), samples.labels(40, 4), []
    for test in (y[:8], y[1:9]):
        np.savez("set.npz", x_train=x, y_train=y, x_test=x[:8] // (1 + len(outcomes)), y_test=test)
        outcomes.append(outcome(visionrig.run([*TINY, "dataset=arrays", "dataset.root=set.npz"]).dir))
    assert outcomes[0][0].pop("metrics") != outcomes[1][0].pop("metrics")
    assert outcomes[0] == outcomes[1]


@pytest.mark.slow
@pytest.mark.draws
def test_max_steps_alone_cycles_through_the_data_and_none_tests_the_last_weights():
    run = visionrig.run(
        [*TINY, "trainer.epochs=auto", "trainer.max_steps=75", "split=none", "trainer.validate_every=4"]
    )
    assert (result(run.dir)["steps"], result(run.dir)["best_step"]) == (75, 75)
    assert not any(name.startswith("val") for name in run.metrics)


@pytest.mark.parametrize("count", [3, 17])
def test_fewer_images_than_a_batch_and_a_leftover_of_one_both_train(count):
    np.savez("set.npz", x=samples.pixels(count, 4, 4), y=samples.labels(count, 2))
    assert (
        result(visionrig.run([*TINY, "dataset=arrays", "dataset.root=set.npz", "split=none"]).dir)["steps"]
        == 2
    )


def test_a_loss_that_turns_nan_ends_the_run_as_diverged():
    with pytest.raises(Diverged, match="not finite at step"):
        visionrig.run(
            [*PLAIN, "optimizer.lr=1e4", "trainer.epochs=20", "trainer.checkpoint_every=1", "name=nan"]
        )
    assert (result("outputs/nan")["status"], result("outputs/nan")["metrics"]) == ("diverged", {})
    assert all(value.isfinite().all() for value in last("outputs/nan")["weights"].values())
    json.dumps(RunFolder(Path("outputs/nan")).history(), allow_nan=False)


def test_only_an_epoch_that_validates_writes_a_checkpoint(monkeypatch):
    saved = []
    monkeypatch.setattr(RunWriter, "checkpoint", partialmethod(note_step, RunWriter.checkpoint, saved))
    visionrig.run([*PLAIN, "trainer.epochs=5", "trainer.validate_every=2"])
    assert saved == [12, 24, 30]


def note_step(writer, checkpoint, saved, state, *more, **options):
    saved.append(state["progress"]["step"])
    checkpoint(writer, state, *more, **options)


def test_a_mode_reaches_the_compiler_unless_its_graphs_would_overwrite_gradients(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.nn.Module, "compile", lambda _, **options: calls.append(options["mode"]))
    for setting in ("true", "reduce-overhead"):
        visionrig.run([*PLAIN, "trainer.max_steps=2", f"trainer.compile={setting}"])
    assert calls == [None, "reduce-overhead"]
    assert "overwrite" in refusal("train", *PLAIN, "trainer.compile=max-autotune", "trainer.accumulate=2")
