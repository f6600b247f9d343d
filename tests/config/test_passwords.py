import os
from pathlib import Path

import pytest
from running import TINY, cli, free_port

from visionrig.config.passwords import hide, reveal
from visionrig.config.roots import with_root

SECRET = "hunter2secret"


@pytest.fixture(autouse=True)
def _own_environment():
    before = set(os.environ)
    yield
    for name in set(os.environ) - before:
        os.environ.pop(name)


def files_with_the_secret():
    return [
        file for file in Path("outputs").rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()
    ]


@pytest.mark.parametrize(
    ("url", "hidden"),
    [
        ("postgresql://ann:p%40ss@db:5432/runs", "postgresql://ann:***@db:5432/runs"),
        ("https://ann:p@ss:word@host/", "https://ann:***@host/"),
        ("mysql://db/runs?user=ann&password=abc&ssl=1", "mysql://db/runs?user=ann&password=***&ssl=1"),
        ("http://host:5000/a@b", "http://host:5000/a@b"),
        ("sqlite:///runs.db", "sqlite:///runs.db"),
    ],
)
def test_only_the_password_is_hidden_and_this_process_still_knows_it(url, hidden):
    assert hide(url) == hidden
    assert reveal(hidden) == url


@pytest.mark.parametrize(
    ("hidden", "revealed"),
    [
        ("mysql://ann:***@db/runs", "mysql://ann@db/runs"),
        ("mysql://db/runs?password=***&ssl=1", "mysql://db/runs?ssl=1"),
        ("mysql://db/runs?ssl=1&password=***", "mysql://db/runs?ssl=1"),
    ],
)
def test_a_password_that_this_process_does_not_know_is_left_out(hidden, revealed):
    assert reveal(hidden) == revealed


def test_a_root_configs_password_reaches_no_override():
    Path("mine.yaml").write_text(f"logger: {{mlflow: {{tracking_uri: 'http://ann:{SECRET}@127.0.0.1'}}}}")
    (override,) = with_root(Path("mine.yaml"), [], is_sweep=True)
    assert SECRET not in override and SECRET in reveal(override)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("given_in", ["command", "sweep", "file", "environment"])
def test_a_trackers_password_is_never_stored_or_printed(given_in, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    uri = f"http://ann:{SECRET}@127.0.0.1:{free_port()}"
    monkeypatch.setenv("OWN_URI", uri)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/own.yaml").write_text(
        f"# @package _global_\nlogger: {{mlflow: {{tracking_uri: '{uri}'}}}}\n"
    )
    settings = {
        "command": [f"logger.mlflow.tracking_uri='{uri}'"],
        "sweep": [f"logger.mlflow.tracking_uri='{uri}'", "-m"],
        "file": ["experiment=own", "--config-dir", "conf", "-m"],
        "environment": ["logger.mlflow.tracking_uri=${oc.env:OWN_URI}"],
    }[given_in]
    arguments = [
        "train",
        *TINY,
        "trainer.max_steps=1",
        "logger=mlflow",
        "logger.mlflow.timeout=0.1",
        *settings,
    ]
    monkeypatch.setattr("sys.argv", arguments)
    cli(*arguments)
    assert len(list(Path("outputs").rglob("result.json"))) == 1
    assert not files_with_the_secret()
    assert SECRET not in "".join(capsys.readouterr())


@pytest.mark.slow
def test_a_studys_password_is_never_stored_or_printed(jobs_here, monkeypatch):
    from visionrig.sweeps.search import study

    opened = []
    open_storage = study.open_storage
    monkeypatch.setattr(
        study, "open_storage", lambda url: opened.append(url) or open_storage("sqlite:///s.db")
    )
    url = f"postgresql://ann:{SECRET}@127.0.0.1/runs"
    search = ["search=optuna", "hydra.sweeper.n_trials=1", "optimizer.lr=interval(0.01,0.1)"]
    cli("train", *TINY, "trainer.max_steps=1", *search, f"hydra.sweeper.storage='{url}'")
    assert set(opened) == {url}
    assert not files_with_the_secret()
