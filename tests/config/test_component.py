from pathlib import Path

import pytest
import torch
from running import TINY, refusal, setup_of

from visionrig.config.component import Component
from visionrig.lifecycle.start import prepare_task

CONTEXT = {"in_channels": 1, "num_classes": 4, "image_size": (8, 8)}


def built(name, **settings):
    return Component("model", {"_target_": f"plugins.{name}", "gamma": 2, **settings}).build(**CONTEXT)


@pytest.mark.parametrize("name", ["WideningNet", "WrappingNet"])
def test_a_model_gets_through_its_kwargs_what_its_parent_or_its_parts_need(name):
    model = built(name, widths=[4])
    assert (model.gamma, model(torch.zeros(2, 1, 8, 8)).shape) == (2, (2, 4))


def test_kwargs_get_nothing_that_the_constructor_sets_itself_or_that_its_parent_refuses():
    assert built("ColourNet")(torch.zeros(2, 3, 8, 8)).shape == (2, 4)
    assert built("HeadlessNet").gamma == 2


def test_a_constructors_own_type_error_is_not_hidden():
    with pytest.raises(TypeError, match="unexpected keyword argument 'widht'"):
        built("WideningNet", widht=[4])


def test_a_task_hands_its_kwargs_to_its_parent():
    task = prepare_task(
        setup_of(*TINY, "task._target_=plugins.Focused", "+task.gamma=3", "task.monitor=loss"), fresh=True
    )
    assert (task.gamma, len(task.classes), task.monitor) == (3, 10, "loss")


def test_a_module_that_exists_already_is_refused():
    Path("ready.py").write_text("import torch\nnet = torch.nn.Linear(3, 3)\n")
    assert "Name its class, or a function" in refusal("train", "model._target_=ready.net")
