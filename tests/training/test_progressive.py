import pytest
import torch
from running import TINY, cli, killed_at, outcome, refusal, setup_of
from torchvision.transforms import v2

import visionrig
from visionrig.lifecycle.start import prepare_task
from visionrig.tasks import Classification
from visionrig.training.progressive import resize_batch

pytestmark = pytest.mark.slow

GROWING = [*TINY, "trainer.progressive_sizes=[0.5,20,1]"]


def test_each_size_has_its_share_of_the_steps_and_evaluation_has_the_full_size(monkeypatch):
    seen, logits = [], Classification.logits
    monkeypatch.setattr(
        Classification,
        "logits",
        lambda self, images: seen.append((self.training, images.shape[2:])) or logits(self, images),
    )
    visionrig.run(GROWING)
    assert [shape for training, shape in seen if training] == [(16, 16)] * 4 + [(20, 20)] * 4 + [(32, 32)] * 4
    assert seen[-1] == (False, (32, 32))


def test_a_killed_run_resumes_to_the_bit():
    settings = [*GROWING, "task._target_=plugins.Scripted", "trainer.checkpoint_every=1"]
    killed_at("step:6:SIGKILL", "train", *settings, "name=cut")
    cli("resume", "outputs/cut", "--trust-code")
    assert outcome("outputs/cut") == outcome(visionrig.run(settings).dir)


def test_images_and_their_views_shrink_as_torchvision_shrinks_them():
    feed = setup_of(*TINY, "image_size=[24,36]", "aug=flip").feed
    batch = next(feed.training(views=["other"]).batches())
    small = resize_batch(batch, 12)
    assert torch.allclose(small.images, v2.functional.resize(batch.images, [12]), atol=1e-5)
    assert small.shapes == ((16, 3, 12, 18),) * 2


def test_a_vision_transformer_takes_the_smaller_images():
    settings = "model=timm model.name=vit_tiny_patch16_224 model.pretrained=false +model.options.depth=1"
    task = prepare_task(setup_of("dataset=cifar10", "trainer=progressive", *settings.split()), fresh=True)
    assert task.logits(torch.zeros(1, 3, 24, 24)).shape == (1, 10)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer=progressive model=mlp", "needs a model that takes any size"),
        ("trainer.progressive_sizes=[16,64]", "has 64, which is more than image_size, 28"),
        (
            "trainer=progressive dataset=camvid model.name=test_resnet model.pretrained=false",
            "cannot use trainer.progressive_sizes",
        ),
    ],
)
def test_sizes_that_cannot_work_are_refused(overrides, message):
    assert message in refusal("train", *overrides.split())
