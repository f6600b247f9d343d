"""visionrig from Python: dicts of settings, sweeps and tables, in a script and in a notebook."""

import json
from functools import partial
from pathlib import Path

import forking
import numpy as np
import plugins
import pytest
import torch
from jupyter_client.manager import start_new_kernel
from running import BRIEFLY, TINY, Forked, cli, finish, outcome, refusal, result, run_script, start

import visionrig
from visionrig.config.from_python import as_overrides
from visionrig.config.request import compose

pytestmark = pytest.mark.slow

AXES = BRIEFLY | {"model.widths": [[4, 8]], "trainer.epochs": 1}
DEFINITIONS = """
import dataclasses
import numpy as np
import torch
import torch.nn.functional as F
import visionrig

WEIGHTS, outputs = torch.linspace(1, 2, 10), object()
FLOOR = np.float32(0.5)

@dataclasses.dataclass
class Options:
    power: float = 1.0

    def applied(self, loss):
        return loss ** self.power

class Weighted(torch.nn.Module):
    def __init__(self, power=1.0):
        super().__init__()
        self.options = Options(power)

    def forward(self, outputs, targets):
        return self.options.applied(F.cross_entropy(outputs, targets, WEIGHTS))

@torch.no_grad()
def sure(outputs, targets):
    return (outputs.softmax(1).amax(1) + FLOOR).mean()
"""


def settings_of(given, key):
    with as_overrides(given, []) as overrides:
        return compose(overrides)[0].config.resolved()[key]


def test_a_dict_says_the_same_as_a_list():
    given = BRIEFLY | {"aug": ["flip", "mixup"], "optimizer": {"lr": np.float32(0.5)}, "seed": np.int64(3)}
    del given["optimizer.lr"]
    same = [*TINY, "aug=[flip,mixup]", "optimizer.lr=0.5", "seed=3"]
    assert outcome(visionrig.run(given).dir) == outcome(visionrig.run(same).dir)


@pytest.mark.parametrize(
    "name", ["007", "1e3", "null", "True", "a, b", "it's [x]", "C:\\a\\", "ü", 7, 1e-5, None]
)
def test_a_value_keeps_its_type_and_its_text(name):
    assert settings_of({"name": name}, "name") == name


def test_classes_functions_and_partials_become_targets():
    assert settings_of({"loss": plugins.Tempered, "loss.x": 1}, "loss") == {
        "_target_": "plugins.Tempered",
        "x": 1,
    }
    focal = settings_of({"loss": "focal", "loss.weight": {"sea lion": 2}}, "loss")
    assert focal["weight"] == {"sea lion": 2}
    adam = settings_of({"optimizer": partial(torch.optim.RMSprop, lr=0.1)}, "optimizer")
    assert adam == {"_target_": "torch.optim.rmsprop.RMSprop", "lr": 0.1}
    assert list(settings_of({"metrics": ["ece", plugins.sample_count]}, "metrics")) == ["ece", "sample_count"]
    assert settings_of({"aug": ["flip", plugins.Noise]}, "aug")["train"]["Noise"] == {
        "_target_": "plugins.Noise"
    }
    assert settings_of({"model._target_": plugins.Moody}, "model")["widths"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"loss": torch.nn.CrossEntropyLoss()}, "Give the class and its settings"),
        ({"optimiser.lr": 1}, "There is no setting"),
        ({"loss": plugins.Tempered, "loss.gama": 1}, "no setting 'loss.gama'"),
        ({"loss": 3}, "takes the name of an option"),
        ("seed=1", "a dict, or a list"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(visionrig.UserError, match=message):
        visionrig.run(given)


def test_a_sweep_gives_its_runs_and_tables_and_is_the_commands_sweep(jobs_here):
    losses = ["focal", plugins.Tempered]
    sweep = visionrig.sweep(AXES | {"loss": losses, "seed": range(2), "metrics": ["ece", "mcc"], "name": "s"})
    table, runs = sweep.table().set_index("loss"), visionrig.results("outputs")
    assert len(sweep.runs) == len(runs) == 4
    assert set(runs["dir"]) == {str(each.dir.relative_to(Path.cwd())) for each in sweep.runs}
    assert table["n"].to_dict() == {"focal": 2, "Tempered": 2}
    assert table["test/ece"].to_dict() == pytest.approx(runs.groupby("loss")["test/ece"].mean().to_dict())
    cli("train", "-m", *TINY, "trainer.epochs=1", "loss=focal", "seed=0,1", "metrics=[ece,mcc]", "name=s")
    assert len(visionrig.results()) == 4


def test_a_sweep_returns_what_has_completed(capsys, jobs_here):
    moody = AXES | {"model._target_": plugins.Moody}
    sweep = visionrig.sweep(moody | {"+model.mood": ["fine", "raise"], "optimizer.lr": np.array([0.5])})
    assert len(sweep.runs) == 1
    assert "1 of 2 jobs have no result" in capsys.readouterr().out
    assert sorted(visionrig.results(sweep.dir)["status"]) == ["completed", "failed"]
    with pytest.raises(visionrig.UserError, match="1 of 1 jobs"):
        visionrig.sweep(moody | {"+model.mood": "raise"})


def test_closures_are_told_apart_and_stored_with_their_values():
    def scaled(scale):
        return lambda outputs, targets: scale * torch.nn.functional.cross_entropy(outputs, targets)

    sweep = visionrig.sweep(AXES | {"loss": [scaled(1), scaled(2)]})
    assert len({result(each.dir)["weights_sha256"] for each in sweep.runs}) == 2
    assert "The weights match" in finish(start("rerun", sweep.runs[1].dir, "--trust-code"))


def test_what_cannot_be_stored_is_said_at_the_start_and_again_when_it_is_needed(capsys):
    generator = np.random.default_rng(0)

    def noisy(outputs, targets):
        return generator.random()

    run = visionrig.run(BRIEFLY | {"metrics": noisy})
    out = capsys.readouterr().out
    assert out.index("it uses `generator`, which is a Generator") < out.index("training:")
    assert "it uses `generator`" in refusal("eval", run.dir, "--trust-code")
    with pytest.raises(visionrig.UserError, match="runs jobs in other processes"):
        visionrig.sweep(AXES | {"metrics": noisy, "seed": [0, 1], "launcher": "parallel", "launcher.jobs": 2})


@pytest.mark.posix
def test_a_scripts_classes_run_on_two_ranks_and_can_be_evaluated_without_it(spawned_workers, tmp_path):
    settings = BRIEFLY | {"name": "a", "trainer.devices": 2}
    call = f"visionrig.run({settings} | {{'loss': Weighted, 'loss.power': 2, 'metrics': sure}})"
    Path("script.py").write_text(f"{DEFINITIONS}\nif __name__ == '__main__':\n    {call}\n")
    out = finish(Forked(str(tmp_path / "script.py"), main=run_script))
    assert result("outputs/a")["status"] == "completed", out
    Path("script.py").unlink()
    cli("eval", "outputs/a", "--trust-code", "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text()) == pytest.approx(result("outputs/a")["metrics"])


def test_in_a_real_notebook_kernel(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))
    forking.fork_modules(monkeypatch, "ipykernel_launcher")
    forking.spawn_jobs(monkeypatch)
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def cell(text):
        reply = client.execute_interactive(text, timeout=240, output_hook=lambda message: None)["content"]
        return "\n".join(reply.get("traceback", []))

    sweep = (
        f"sweep = visionrig.sweep({AXES} | dict(name='s', loss=Weighted, metrics=sure, seed=range(2)) | more)"
    )
    try:
        assert not cell(f"%env A=1\n{DEFINITIONS}")
        assert not cell(f"more = {{}}\n{sweep}\nassert list(sweep.table()['n']) == [2]")
        # That sweep has started a new interpreter, as a user's does. The others need not wait for one.
        assert not cell("import forking, pytest\nforking.run_jobs_here(pytest.MonkeyPatch())")
        assert not cell(DEFINITIONS.replace("class Weighted", "# A comment.\nclass Weighted"))
        assert not cell(f"more = {{}}\n{sweep}\nassert len(visionrig.results()) == 2")
        assert not cell(DEFINITIONS.replace("** self.power", "* self.power * 2"))
        assert "+        return loss * self.power * 2" in cell(sweep)
        assert not cell(f"more = {{'on_change': 'retrain'}}\n{sweep}\nassert len(visionrig.results()) == 4")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    first, retrained = sorted(Path("outputs/s").glob("seed-0*"))
    assert result(first)["weights_sha256"] != result(retrained)["weights_sha256"]
    for job in (first, retrained):
        cli("rerun", job, "--trust-code")


def test_a_plain_function_is_a_batch_step_and_must_return_tensors():
    def reversing(images, targets):
        return images.flip(0), targets.flip(0)

    def leaving_torch(images, targets):
        return images.numpy(), targets

    assert (
        visionrig.run(BRIEFLY | {"aug": ["flip", {"after_norm": {"mine": reversing}}]}).metrics["val/loss"]
        > 0
    )
    with pytest.raises(visionrig.UserError, match="must return two tensors"):
        visionrig.run(BRIEFLY | {"aug": {"after_norm": {"mine": leaving_torch}}})


def test_a_parameter_outside_a_module_is_refused():
    class Plain:
        def __init__(self):
            self.scale = torch.nn.Parameter(torch.ones(()))

        def __call__(self, outputs, targets):
            return (outputs * self.scale).mean()

    with pytest.raises(visionrig.UserError, match="trained only if it is a torch"):
        visionrig.run(BRIEFLY | {"loss": Plain})
