import errno
import sys
from types import SimpleNamespace

import pytest
import torchvision
from rich.live import Live

import visionrig
from visionrig.models import TimmModel, TorchvisionModel
from visionrig.models.fetching import building
from visionrig.system.console import console, console_log

NAME = "test_resnet.r160_in1k"


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.mark.parametrize(
    ("build", "file"),
    [
        (lambda: TimmModel(3, (32, 32), 2, NAME), f"hub/models--timm--{NAME}/snapshots/0/model.safetensors"),
        (lambda: TorchvisionModel(2, "squeezenet1_1"), "torch/hub/checkpoints/squeezenet1_1-b8a52dc0.pth"),
    ],
)
def test_a_download_is_announced_even_if_the_log_is_muted(build, file, tmp_path, monkeypatch, capsys):
    weights = torchvision.models.squeezenet1_1().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: None)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).with_name("config.json").touch()
    with console_log(muted=True):
        build()
    assert capsys.readouterr().out.startswith("Downloading the pretrained weights of ")
    (tmp_path / file).touch()
    build()
    assert not capsys.readouterr().out


def test_a_librarys_bar_reaches_the_terminal_while_one_of_ours_is_shown(monkeypatch, capsys):
    monkeypatch.setattr(console, "_force_terminal", True)
    with Live(console=console, auto_refresh=False), building(NAME, fetches=True):
        print("\r50%", end="", file=sys.stderr, flush=True)
    assert capsys.readouterr().err == "\r50%"


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_network_that_cannot_be_built_is_not_blamed_on_the_connection(pretrained):
    with pytest.raises(visionrig.UserError, match=f"^Cannot build {NAME}: KeyError: 'nonsense'$"):
        TimmModel(3, (32, 32), 2, NAME, pretrained, options={"act_layer": "nonsense"})


def hub_error(kind, status):
    """As the Hub's client raises it: the cause inside an error that speaks of the network."""
    from huggingface_hub import errors

    cause = getattr(errors, kind).__new__(getattr(errors, kind))
    cause.response = SimpleNamespace(status_code=status)
    error = errors.LocalEntryNotFoundError("Please check your connection.")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (lambda: hub_error("GatedRepoError", 403), "They are gated"),
        (lambda: hub_error("RepositoryNotFoundError", 404), "no such repository"),
        (lambda: hub_error("HfHubHTTPError", 503), "answered with status 503"),
        (lambda: OSError(errno.ENOSPC, "No space left"), "Set HF_HOME"),
        (lambda: ConnectionError("No route"), "Connect to the network"),
    ],
)
def test_weights_that_cannot_be_fetched_are_refused_with_the_real_cause(error, advice, monkeypatch):
    def failing(*_, **__):
        raise error()

    monkeypatch.setattr("timm.models._builder.load_pretrained", failing)
    with pytest.raises(visionrig.UserError, match=advice):
        TimmModel(3, (32, 32), 2, NAME)
