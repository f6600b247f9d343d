import copy
from functools import partial
from itertools import pairwise

import pytest
import timm
import timm.optim
import torch
from pretending import pretended
from torch import nn

from visionrig.models import ResNet, TimmModel
from visionrig.training import optimizers
from visionrig.training.muon import orthogonalize


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(16, 3)).to(
        memory_format=torch.channels_last
    )


def train(model, optimizer, steps=3):
    images = torch.randn(5, 3, 4, 4, generator=torch.Generator().manual_seed(1))
    for _ in range(steps):
        model.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize(
    ("ours", "oracle"),
    [
        (
            lambda m: optimizers.sgd(m, 0.1, 0.9, True, 0.01),
            lambda p: torch.optim.SGD(p, 0.1, 0.9, 0, 0.01, True),
        ),
        (lambda m: optimizers.sgd(m, 0.1, 0, True), lambda p: torch.optim.SGD(p, 0.1)),
        (
            lambda m: optimizers.adam(m, 0.1, weight_decay=0.1),
            lambda p: torch.optim.Adam(p, 0.1, weight_decay=0.1),
        ),
        (
            lambda m: optimizers.adam(m, 0.1, weight_decay=0.1, decoupled=True),
            lambda p: torch.optim.AdamW(p, 0.1, weight_decay=0.1),
        ),
    ],
)
def test_fused_optimizers_follow_torchs_plain_ones(ours, oracle):
    one, other = network(), network()
    torch.testing.assert_close(
        train(one, ours(one)), train(other, oracle(other.parameters())), atol=1e-4, rtol=0
    )


def test_decay_can_skip_norms_and_biases_and_the_backbone_can_learn_slower():
    model = network()
    groups = optimizers.sgd(
        model, 1.0, weight_decay=0.5, decay_norms_and_biases=False, backbone_lr_scale=0.1
    ).param_groups
    settings = {
        parameter: (group["lr"], group["weight_decay"]) for group in groups for parameter in group["params"]
    }
    assert [settings[parameter] for parameter in model.parameters()] == [
        (0.1, 0.5),
        (0.1, 0),
        (0.1, 0),
        (0.1, 0),
        (1, 0.5),
        (1, 0),
    ]


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_newton_schulz_comes_near_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize(matrix, 5) @ right.T
    torch.testing.assert_close(core, torch.diag(core.diag()), atol=1e-4, rtol=0)
    assert 0.65 < core.diag().min() <= core.diag().max() < 1.25


def test_muon_orthogonalises_filters_and_gives_the_rest_nesterov_sgd():
    model = network()
    plain, before = copy.deepcopy(model), model[0].weight.detach().clone()
    after = train(model, optimizers.muon(model, 0.01, iterations=5, renormalize=False), steps=1)
    expected = train(plain, torch.optim.SGD(plain.parameters(), 0.1, 0.85, nesterov=True), steps=1)
    assert torch.linalg.svdvals((after.pop("0.weight") - before).flatten(1)).tolist() == pytest.approx(
        [0.01] * 4, rel=0.35
    )
    torch.testing.assert_close(after, {name: expected[name] for name in after})


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
@pytest.mark.parametrize("optimizer", [optimizers.adam, optimizers.sgd])
def test_layer_decay_gives_each_parameter_the_rate_that_timm_gives_it(name, optimizer):
    model = TimmModel(3, (32, 32), 5, name, pretrained=False)
    theirs = timm.optim.create_optimizer_v2(model.net, "adamw", 0.1, layer_decay=0.7).param_groups
    ours = optimizer(model, 0.1, layer_decay=0.7).param_groups
    expected = {each: 0.1 * group["lr_scale"] for group in theirs for each in group["params"]}
    assert {each: group["lr"] for group in ours for each in group["params"]} == expected
    assert len(set(expected.values())) > 3


def test_layer_decay_also_reaches_a_model_that_names_no_layers():
    groups = optimizers.adam(ResNet(3, 10), 1.0, layer_decay=0.5).param_groups
    assert sorted(group["lr"] for group in groups)[-3:] == [0.25, 0.5, 1.0]


def test_muon_adamw_gives_the_head_torchs_muon_and_the_rest_its_adamw():
    ours, theirs = network(), network()
    settings = {"lr": 0.01, "weight_decay": 0.1}
    matrix, filters = theirs[3].weight, theirs[0].weight
    vectors = [parameter for parameter in theirs.parameters() if parameter.ndim == 1]
    references = [
        torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", nesterov=False, **settings),
        torch.optim.AdamW(
            [{"params": [filters]}, {"params": vectors, "weight_decay": 0}], betas=(0.9, 0.95), **settings
        ),
    ]
    optimizer = optimizers.muon_adamw(ours, **settings)
    for _ in range(3):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for each in (optimizer, *references):
            each.step()
    torch.testing.assert_close(
        ours.state_dict(), theirs.state_dict(), atol=5e-4, rtol=0
    )  # torch iterates in bf16.


def deep_network(depth):
    torch.manual_seed(0)
    widths = [3, *(4 + 3 * (number % 3) for number in range(depth))]
    layers = [nn.Conv2d(*pair, 1 + 2 * (number % 2)) for number, pair in enumerate(pairwise(widths))]
    return nn.Sequential(*layers, nn.Linear(20, 50), nn.Linear(50, 3)).to(memory_format=torch.channels_last)


def take_random_steps(model, build, steps=3):
    optimizer = build(model)
    generator = torch.Generator().manual_seed(0)
    for step in range(steps):
        for number, parameter in enumerate(model.parameters()):
            gradient = torch.randn(parameter.shape, generator=generator).to(parameter.device)
            parameter.grad = None if (number, step) == (2, 1) else gradient
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("room", [1 << 23, 2000])
def test_muon_in_a_gpus_padded_stacks_learns_what_it_learns_one_matrix_at_a_time(room, monkeypatch):
    monkeypatch.setattr("visionrig.training.muon._MOST_STACKED", room)
    build = partial(optimizers.muon, lr=0.1, weight_decay=0.01)
    take_random_steps(alone := deep_network(5), build)
    with pretended("cuda") as gpu:
        take_random_steps(stacked := deep_network(5).to("cuda"), build)
    assert not gpu.faults
    torch.testing.assert_close(stacked.state_dict(), alone.state_dict())


def test_muons_operations_on_a_gpu_do_not_grow_with_the_layers():
    counts = []
    for depth in (3, 12):
        with pretended("cuda") as gpu:
            optimizer = take_random_steps(deep_network(depth).to("cuda"), partial(optimizers.muon, lr=0.1))
            before = gpu.kernels_run
            optimizer.step()
            counts.append(gpu.kernels_run - before)
    assert counts[0] == counts[1] < 35
