import pytest
import torch

import visionrig
from visionrig.config.options import options
from visionrig.config.request import compose
from visionrig.models import MSResNet, WhitenedNet
from visionrig.models.head import head_of, keep_outputs
from visionrig.models.ms_resnet import Neurons
from visionrig.models.pretrained import TimmModel

FOR_OTHER_TASKS = {
    "transformers",
    "vit_detector",
    "vit_segmenter",
    "autoencoder",
    "counter",
    "torchvision_detector",
    "fcos",
    "relation_network",
    "torchvision_segmenter",
    "unet",
}


def built(*overrides, shape=(3, 32, 32), classes=10):
    return compose(overrides)[0].config.model.build(
        in_channels=shape[0], image_size=shape[1:], num_classes=classes, load_weights=False
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "classes", "millions"),
    [
        ("model=resnet20", 10, 0.27),
        ("model=resnet56", 10, 0.85),
        ("model=resnet18", 10, 11.2),
        ("model=wide_resnet", 10, 36.5),
        ("model=pyramidnet", 10, 1.7),
        ("model=pyramidnet model.alpha=84", 10, 3.8),
        ("model=pyramidnet model.alpha=270", 10, 28.3),
        ("model=ms_resnet", 1000, 11.7),
        ("model=ms_resnet model.depth=34", 1000, 21.8),
    ],
)
def test_parameter_counts_are_the_papers(overrides, classes, millions):
    with torch.device("meta"):
        count = sum(
            parameter.numel() for parameter in built(*overrides.split(), classes=classes).parameters()
        )
    assert count / 1e6 == pytest.approx(millions, rel=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(options()["model"]) - FOR_OTHER_TASKS))
def test_any_classifier_takes_any_images(name):
    narrow = {
        "wide_resnet": ["model.width=1"],
        "ms_resnet": ["model.width=4"],
        "pyramidnet": ["model.depth=14"],
    }
    for shape in ((1, 9, 9), (3, 45, 70)):
        model = built(f"model={name}", *narrow.get(name, []), shape=shape, classes=7)
        logits = model(torch.randn(2, *shape))
        logits.sum().backward()
        assert logits.shape == (2, 7)
        assert len(head_of(model).weight) == 7
        assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["squeezenet1_1", "googlenet", "mobilenet_v3_small", "convnext_tiny"])
def test_torchvisions_various_heads_are_fitted(name):
    assert built("model=torchvision", f"model.name={name}", classes=3)(torch.randn(2, 1, 64, 64)).shape == (
        2,
        3,
    )


def test_a_transformer_is_built_for_the_image_size():
    model = built("model=timm", "model.name=vit_tiny_patch16_224", shape=(1, 32, 48), classes=3)
    assert model(torch.randn(2, 1, 32, 48)).shape == (2, 3)


def test_neurons_leak_integrate_fire_and_reset():
    # The first neuron's membrane: 0.4, 0.4 + 0.1 (not above 0.5), 0.4 + 0.125 (fires), 0.4.
    currents = torch.tensor([[0.39, 2.0, -0.2]] * 4, requires_grad=True)
    spikes = Neurons(time_steps=4)(currents)
    assert spikes.T.tolist() == [[0, 0, 1, 0], [1, 1, 1, 1], [0, 0, 0, 0]]
    spikes[1].sum().backward()
    assert currents.grad[:2].T.tolist() == [[0.25, 1], [0, 0], [0, 0]]


def test_ms_resnets_activations_are_spikes_and_its_blocks_start_as_shortcuts():
    model, activations = MSResNet(3, (16, 16), 10, width=4), []
    for module in model.modules():
        if isinstance(module, Neurons):
            module.register_forward_hook(lambda _, __, output: activations.append(output))
    model(torch.randn(4, 3, 16, 16))
    assert len(activations) == 17
    assert all(each.unique().tolist() == [0, 1] and len(each) == 6 * 4 for each in activations)
    membrane = torch.randn(6, 4, 8, 8)
    assert torch.equal(model.stages[0](membrane), membrane)


@pytest.mark.slow
def test_ms_resnet_learns_real_images():
    small = [
        "dataset.max_per_class=80",
        "image_size=14",
        "model.width=8",
        "model.time_steps=2",
        "loader.batch_size=32",
    ]
    run = visionrig.run(
        [
            "model=ms_resnet",
            *small,
            "optimizer.lr=0.1",
            "trainer.epochs=3",
            "trainer.threads=1",
            "trainer.precision=fp32",
        ]
    )
    assert run.metrics["test/top1"] > 0.5


def test_the_whitening_layer_decorrelates_patches():
    model, images = WhitenedNet(3, 10, stride=1), torch.randn(64, 3, 8, 8).cumsum(3)
    model.initialize(images)
    responses = model.whiten(images)[:, :12].transpose(0, 1).flatten(1)
    torch.testing.assert_close(responses @ responses.T / responses.shape[1], torch.eye(12), atol=0.01, rtol=0)


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "levit_128s"])
def test_both_heads_of_a_distilled_model_are_its_head(name):
    frozen = TimmModel(3, (224, 224), 5, name, freeze=True, load_weights=False)
    learning = {key.split(".")[1] for key, parameter in frozen.named_parameters() if parameter.requires_grad}
    assert learning == {"head", "head_dist"}
    whole = TimmModel(3, (224, 224), 1000, name, pretrained=False).eval()
    images = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        expected = whole(images)[:, [7, 3]]
        keep_outputs(whole.net, [7, 3])
        torch.testing.assert_close(whole(images), expected)
