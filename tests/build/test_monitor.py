from pathlib import Path

import pytest
from running import TINY, refusal, setup_of

from visionrig.lifecycle.start import prepare_task

ERRING = [*TINY, "task._target_=plugins.Erring"]


@pytest.mark.parametrize(
    ("settings", "higher_is_better", "warns"),
    [
        ("+task.watch=error", True, True),
        ("+task.watch=error +task.direction=false", False, False),
        ("+task.watch=loss", False, False),
        ("+task.watch=only_all +task.direction=true", True, False),
    ],
)
def test_a_monitors_direction_is_stated_known_or_warned_of(settings, higher_is_better, warns, capsys):
    assert prepare_task(setup_of(*ERRING, *settings.split()), fresh=True).higher_is_better is higher_is_better
    assert ("warning: Taking a higher val/error to be better" in capsys.readouterr().out) == warns


def test_a_misspelt_monitor_is_refused_before_training():
    message = refusal("train", *ERRING, "+task.watch=eror", "name=refused")
    assert "Erring monitors 'eror', but scores no such metric. Did you mean 'error'?" in message
    assert not Path("outputs/refused").exists()
