"""MLflow runs against its own server on loopback and against SQLite, and W&B offline."""

import json
import multiprocessing
import os
import shutil
import socket
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

import forking
import pytest
from running import TINY, cli, edit_json, free_port, outcome, refusal, result, rows, set_fault

import visionrig
from visionrig.loggers.wandb import WandbLogger

pytestmark = [pytest.mark.slow, pytest.mark.posix]

SCRIPTED = [*TINY, "task._target_=plugins.Scripted", "trainer.log_every=2"]


def sending_to(uri):
    return ["logger=mlflow", f"logger.mlflow.tracking_uri='{uri}'"]


def tracked(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    known = client.get_experiment_by_name("visionrig")
    return client, client.search_runs([known.experiment_id]) if known else []


def assert_has_the_run(client, run, folder):
    for name in ("train/loss", "val/top1", "lr"):
        curve = sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, name))
        assert curve == [(row["step"], row[name]) for row in rows(folder) if name in row]
    metrics = result(folder)["metrics"]
    assert (run.data.metrics["test/loss"], run.data.metrics["best_val/loss"]) == (
        metrics["test/loss"],
        metrics["val/loss"],
    )
    assert (run.data.params["optimizer.lr"], run.data.params["image_size"]) == ("0.05", "32")
    assert run.data.metrics["best_step"] == result(folder)["best_step"] > 0
    temperature = result(folder)["chosen"]["confidence_temperature"]
    assert float(run.data.params["chosen.confidence_temperature"]) == temperature
    assert not any(key.startswith("logger") for key in run.data.params)
    assert {"confusion.png", "samples.png", "report.html"} <= {
        each.path for each in client.list_artifacts(run.info.run_id)
    }
    assert run.info.status == "FINISHED"


@pytest.fixture
def forked_relay(monkeypatch):
    """A tracker's process starts with MLflow imported. W&B's test has the fresh one that users get."""
    import_module("mlflow.store.tracking.sqlalchemy_store")
    forking.fork_modules(monkeypatch, "visionrig.loggers.tracker")


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make its tables."""
    file = tmp_path_factory.mktemp("mlflow") / "empty.db"
    tracked(f"sqlite:///{file}")
    return file


@pytest.fixture
def database(empty_database, tmp_path):
    return shutil.copy(empty_database, tmp_path / "tracked.db")


@contextmanager
def mlflow_server(port, database):
    """MLflow's own application, in a process of its own."""
    from mlflow import server
    from werkzeug.serving import make_server

    def serve():
        os.environ[server.BACKEND_STORE_URI_ENV_VAR] = f"sqlite:///{database}"
        os.environ[server.ARTIFACT_ROOT_ENV_VAR] = Path("artifacts").absolute().as_uri()
        listening.serve_forever()

    listening = make_server("127.0.0.1", port, server.app)
    process = multiprocessing.get_context("fork").Process(target=serve)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
        listening.server_close()


def test_an_mlflow_server_gets_a_run_that_it_missed_and_one_curve_of_a_run_that_was_killed(
    capsys, monkeypatch, database, forked_relay
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    uri = f"http://127.0.0.1:{(port := free_port())}"
    settings = [*SCRIPTED, *sending_to(uri)]
    missed = visionrig.run([*settings, "name=missed"])
    out = capsys.readouterr().out
    assert "warning: MLflow did not get all of this run (ConnectionRefusedError" in out
    assert f"visionrig resume {missed.dir}" in out
    with mlflow_server(port, database):
        visionrig.run([*settings, "name=missed"])
        visionrig.run([*settings, "name=missed"])
        out, (sent,) = capsys.readouterr().out, tracked(uri)[1]
        assert out.count("Sending it to MLflow") == 1
        assert f"MLflow: run {sent.info.run_id} of the experiment visionrig, in {uri}" in out
        assert sent.data.tags["visionrig.folder"] == str(missed.dir)

        set_fault(monkeypatch, "step:11:wait")
        process = multiprocessing.get_context("fork").Process(
            target=cli, args=["train", *settings, "name=cut"]
        )
        process.start()
        monkeypatch.delenv("FAULT")
        deadline = time.monotonic() + 100
        while not any(each.data.metrics.get("epoch", 0) == pytest.approx(10 / 6) for each in tracked(uri)[1]):
            assert time.monotonic() < deadline  # The server must get ahead of the checkpoint at step 6.
            time.sleep(0.2)
        process.kill()
        process.join()
        moved = Path("outputs/cut").rename("moved")
        cli("resume", moved, "--trust-code")
        capsys.readouterr()

        client, runs = tracked(uri)
        assert sorted(each.info.run_name for each in runs) == ["cut", "missed"]
        for run in runs:
            assert_has_the_run(client, run, missed.dir)
    assert outcome(moved) == outcome(missed.dir)
    assert not (moved / "tensorboard").exists()
    for command in (["eval"], ["predict", moved / "samples.png"], ["export", "--format", "pt2"]):
        cli(command[0], moved, *command[1:], "--trust-code")
    assert "MLflow" not in capsys.readouterr().out  # Using a run needs no server.


def test_parallel_jobs_with_two_ranks_are_one_mlflow_run_each_under_one_parent(
    tmp_path, forked_relay, printed
):
    uri = f"sqlite:///{tmp_path}/tracked.db"
    parallel = ["launcher=parallel", "launcher.jobs=2", "trainer.devices=1,2", "name=s"]
    cli("train", "-m", *SCRIPTED, *sending_to(uri), *parallel)
    assert "warning" not in printed()
    client, runs = tracked(uri)
    (parent,) = (each for each in runs if each.info.run_name == "s")
    children = [each for each in runs if each.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(children) == len(runs) - 1 == 2
    for child in children:
        assert_has_the_run(client, child, Path("outputs/s", child.info.run_name))


def test_a_tracker_that_never_answers_costs_its_timeout_and_a_warning(capsys, monkeypatch, forked_relay):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        run = visionrig.run([*TINY, *sending_to(uri), "logger.mlflow.timeout=0.1"])
        assert "it had not answered after 0.1 s" in capsys.readouterr().out
        cli("resume", run.dir, f"logger.mlflow.tracking_uri='{uri}/other'")
    assert "mended, repeat this command" in capsys.readouterr().out  # A plain resume would not know of it.
    assert outcome(run.dir) == outcome(visionrig.run(TINY).dir)


def records_of(file):
    """W&B's file is a LevelDB log of protocol buffers, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, piece, block = file.read_bytes(), 7, b"", 1 << 15
    while at + 7 <= len(content):
        if block - at % block < 7:
            at += block - at % block
            continue
        size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        piece, at = piece + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(piece)
            piece = b""


def values_of(items):
    return {"/".join(each.nested_key) or each.key: json.loads(each.value_json) for each in items}


def test_wandb_gets_one_run_of_a_job_that_was_interrupted(tmp_path, monkeypatch, jobs_here):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    command = ["train", "-m", *SCRIPTED, "logger=[tensorboard,wandb]", "logger.wandb.mode=offline", "name=s"]
    set_fault(monkeypatch, "step:9:SIGINT")
    with pytest.raises(SystemExit, match="130"):
        cli(*command)
    (before,) = Path("outputs/s").glob("*/wandb/offline-run-*/*.wandb")
    cli(*command)
    (file,) = Path("outputs/s").glob("*/wandb/offline-run-*/*.wandb")
    job, records = file.parents[2], list(records_of(file))
    (run,) = (each.run for each in records if each.HasField("run"))
    assert file.name == before.name == f"run-{run.run_id}.wandb"
    assert (run.run_group, run.display_name, values_of(run.config.update)["optimizer.lr"]) == (
        "s",
        job.name,
        0.05,
    )
    history = [values_of(each.history.item) for each in records if each.HasField("history")]
    assert [(each["_step"], each["train/loss"]) for each in history] == [
        (row["step"], row["train/loss"]) for row in rows(job)
    ]
    summary = values_of(item for each in records for item in each.summary.update)
    assert summary["test/loss"] == result(job)["metrics"]["test/loss"]
    assert summary["best_step"] == result(job)["best_step"] > 0
    settings = values_of(item for each in records for item in each.config.update)
    assert settings["chosen.confidence_temperature"] == result(job)["chosen"]["confidence_temperature"]
    assert (file.parent / "files" / summary["confusion"]["path"]).exists()
    assert list(job.glob("tensorboard/events*"))


def test_missing_extras_are_named_together_before_the_data_is_read_and_even_beside_a_folder_of_their_name(
    monkeypatch,
):
    Path("wandb").mkdir()
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    monkeypatch.setattr("visionrig.errors.find_spec", lambda name: PathFinder.find_spec(name, ["."]))
    with pytest.raises(visionrig.UserError, match=r'pip install "visionrig\[mlflow,wandb\]"'):
        visionrig.run(["dataset=voc", "dataset.root=unread", "logger=[mlflow,wandb]"])
    assert "logger.wandb needs the 'wandb' extra" in refusal("train", "-m", *TINY, "logger=wandb", "seed=0,1")


def test_mlflow_gets_what_validation_has_chosen_in_the_place_of_auto(reference, database, forked_relay):
    folder = shutil.copytree(reference("detection"), "run")
    edit_json("run/result.json", lambda result: result.update(chosen={"confidence": 0.375}))
    uri = f"sqlite:///{database}"
    cli("resume", folder, *sending_to(uri))
    (run,) = tracked(uri)[1]
    assert run.data.params["task.confidence"] == run.data.params["chosen.confidence"] == "0.375"


def test_a_relative_store_stays_the_same_from_another_working_folder(
    tmp_path, monkeypatch, database, forked_relay
):
    run = visionrig.run([*TINY, "trainer.max_steps=1", *sending_to(f"sqlite:///{database.name}")])
    record = json.loads((run.dir / "trackers.json").read_text())
    (run.dir / "trackers.json").write_text(json.dumps(record | {"sent": []}))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    cli("resume", run.dir)
    assert json.loads((run.dir / "trackers.json").read_text())["sent"] == record["sent"] != []
    assert list(tmp_path.rglob(database.name)) == [database]


def test_mlflow_gets_a_run_after_its_experiment_was_deleted_and_under_names_that_it_refuses(
    monkeypatch, database, forked_relay, printed
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    uri = f"http://127.0.0.1:{(port := free_port())}"
    Path("conf/metrics").mkdir(parents=True)
    odd = "\n".join(f"'{name}': {{_target_: plugins.sample_count}}" for name in ("a@b", "a%b", "x" * 300))
    Path("conf/metrics/odd.yaml").write_text(odd)
    with mlflow_server(port, database):
        client, _ = tracked(uri)
        client.delete_experiment(client.create_experiment("visionrig"))
        visionrig.run([*TINY, "trainer.max_steps=1", *sending_to(uri), "metrics=odd"], config_dir="conf")
        (run,) = client.search_runs([client.get_experiment_by_name("visionrig-2").experiment_id])
    assert "warning" not in printed()
    assert "test/top1" in run.data.metrics
    assert sum(name.startswith(("test/a_b", "test/xxx")) for name in run.data.metrics) == 3


def test_a_wandb_run_that_was_deleted_is_logged_under_another_id(monkeypatch, tmp_path):
    import wandb

    def init(id, **_):
        if id == "gone":
            raise wandb.errors.CommError("run gone was previously created and deleted; try a new run id")
        return SimpleNamespace(offline=False, url=f"runs/{id}", step=0)

    monkeypatch.setattr(wandb, "init", init)
    client = WandbLogger().client
    client.start(SimpleNamespace(id="gone", folder=tmp_path, sweep_id=None, settings={}))
    assert client.place == "runs/gonex"
