"""Models that return more than one tensor, or one logit for two classes."""

import numpy as np
import pytest
import script
import torch
from running import BRIEF, cli, fit, refusal

import visionrig

OWN = [*BRIEF.split(), "dataset._target_=script.Scenes", "model._target_=script.Net"]


@pytest.mark.parametrize("form", ["tuple", "named tuple", "dict", "object"])
def test_the_logits_are_found(form):
    torch.testing.assert_close(
        fit(*OWN, f"+model.form={form}").state_dict(), fit(*OWN).state_dict(), rtol=0, atol=0
    )


def test_one_logit_is_learnt_by_binary_cross_entropy():
    task = fit(*OWN, "+model.form=flat", "+model.outputs=1")
    batch = next(iter(visionrig.loaders(OWN).val._loader.batches()))
    plain = script.Net("flat", 1)
    plain.load_state_dict(task.model.state_dict())
    expected = torch.nn.functional.binary_cross_entropy_with_logits(
        plain(batch.images), batch.targets.float()
    )
    torch.testing.assert_close(task(batch, 0)["loss"], expected)


@pytest.mark.slow
def test_a_model_that_flattens_with_view_trains_and_predicts(printed):
    run = visionrig.run([*OWN, "model._target_=script.Viewing"])
    assert "Validation has only 4 images" in printed()
    (answer,) = visionrig.load(run.dir, device="cpu", trust_code=True).predict(script.scene(0)[0])
    assert answer["label"] in script.Scenes.classes


def test_two_tensors_that_fit_are_refused():
    assert "2 tensors that could each be its answer" in refusal("train", *OWN, "+model.form=twice")


@pytest.mark.slow
def test_a_segmenters_dict_is_learnt_and_exported():
    run = visionrig.run([*OWN, "+dataset.form=mask", "model._target_=script.Segmenter"])
    cli("export", run.dir, "--trust-code", "--format", "pt2", "--out", "model.pt2")
    pixels = script.scene(0)[0]
    logits = torch.export.load("model.pt2").module()(
        torch.tensor(np.stack([pixels] * 2)).permute(0, 3, 1, 2) / 255
    )
    (answer,) = visionrig.load(run.dir, device="cpu", trust_code=True).predict(pixels)
    np.testing.assert_array_equal(logits[0].argmax(0), answer["mask"])
