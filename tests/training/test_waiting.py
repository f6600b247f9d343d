import time

import pytest
from running import TINY, setup_of

import visionrig
from visionrig.data.loading.loader import Loader
from visionrig.tasks import Classification
from visionrig.training.waiting import loading_advice

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("slow", "warnings"), [((Loader, "_finish"), 1), ((Classification, "forward"), 0)])
def test_a_run_that_waits_for_its_data_says_so_once(slow, warnings, monkeypatch, capsys):
    """The slow part moves the clock on by a minute."""
    now, work, minutes = time.monotonic, getattr(*slow), []
    monkeypatch.setattr(*slow, lambda *arguments: minutes.append(1) or work(*arguments))
    monkeypatch.setattr("visionrig.training.waiting.monotonic", lambda: now() + 60 * len(minutes))
    visionrig.run([*TINY, "+aug.train.noise._target_=plugins.Noise", "loader.workers=0"])
    lines = [line for line in capsys.readouterr().out.splitlines() if "waiting for data" in line]
    assert len(lines) == warnings
    assert all("100%" in line and "aug.train.noise" in line for line in lines)


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("dataset=cub200 aug=imagenet image_size=28", "loader.cache=32"),
        ("dataset=cub200 aug=imagenet loader.cache_format=jpeg", "loader.cache_format=raw"),
        ("dataset=cifar10 loader=reference", "loader=auto"),
        ("dataset=cifar10 +aug.train.noise._target_=plugins.Noise", "++aug.train.noise.enabled=false"),
        ("dataset=cifar10 +aug.train.noise._target_=plugins.Noise loader.workers=0", "loader.workers=4"),
    ],
)
def test_the_advice_names_an_override_that_works(overrides, advice, monkeypatch):
    monkeypatch.setattr("visionrig.training.waiting.usable_cores", lambda: 4)
    assert advice in loading_advice(setup_of(*overrides.split()).feed)
    assert advice not in loading_advice(
        setup_of(*overrides.replace("loader=reference", "").split(), advice).feed
    )
