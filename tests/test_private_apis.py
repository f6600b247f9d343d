"""If one of these fails after an upgrade, that library has dropped or changed a private name that we use."""

import inspect
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2

from visionrig import private_apis


def import_object():
    assert private_apis.import_object("torch.nn.Linear") is torch.nn.Linear
    with pytest.raises(ImportError):
        private_apis.import_object("torch.nn.Nothing")


def hydra_argument_parser():
    args = private_apis.hydra_argument_parser().parse_intermixed_args(["a=1", "-m", "--config-dir", "mine"])
    assert (args.overrides, args.multirun, args.config_dir) == (["a=1"], True, "mine")
    flags = "config_path config_name experimental_rerun help hydra_help cfg info shell_completion"
    assert set(flags.split()) <= set(vars(args))


def with_fill():
    step = private_apis.with_fill(v2.Pad(1), 9)
    assert step(Image.new("L", (1, 1))).getpixel((0, 0)) == step.fill == 9


def read_timm_repository():
    Path("config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {"crop_pct": 0.5}}')
    weights, name, _ = private_apis.read_timm_repository(".", is_local=True)
    assert (weights["crop_pct"], name) == (0.5, "resnet18")


def set_deterministic_algorithms():
    private_apis.set_deterministic_algorithms(True)
    found = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    private_apis.set_deterministic_algorithms(False, warn_only=False)
    assert found == (True, True)
    assert not torch.are_deterministic_algorithms_enabled()


def attention_backward_operators():
    for dispatch_key in ("CPU", "CUDA"):
        for operator in private_apis.attention_backward_operators(dispatch_key):
            assert "query" in str(operator._schema)


def cpu_has_bf16():
    assert private_apis.cpu_has_bf16() in (False, torch.backends.cpu.get_cpu_capability() == "AVX512")


def for_each():
    tensors = [torch.zeros(2), torch.ones(1)]
    private_apis.for_each("lerp_", tensors, [torch.full((2,), 4.0), torch.full((1,), 5.0)], 0.25)
    assert torch.cat(tensors).tolist() == [1, 1, 2]


def unscale_before_stepping():
    weight, scaler, seen = torch.nn.Parameter(torch.ones(1)), torch.GradScaler("cpu"), []
    optimizer = torch.optim.SGD([weight], lr=1, fused=True)
    optimizer.register_step_pre_hook(lambda *_: seen.append(weight.grad.item()))
    private_apis.unscale_before_stepping(optimizer)
    scaler.scale(weight * 3).backward()
    scaler.step(optimizer)
    assert seen == [3]


def assume_few():
    class Doubled(torch.nn.Module):
        def forward(self, values):
            private_apis.assume_few(rows := values[values > 0])
            return rows.repeat(2)

    program = torch.export.export(
        Doubled(), (torch.ones(3),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    assert any(ends.upper == 1 << 30 for ends in program.range_constraints.values())


def assume_some():
    class Largest(torch.nn.Module):
        def forward(self, values):
            private_apis.assume_some(rows := values[values > 0])
            return rows.amax(0)

    program = torch.export.export(Largest(), (torch.ones(3),))
    assert any(ends.lower == 1 for ends in program.range_constraints.values())


def drop_size_assertions():
    class Positives(torch.nn.Module):
        def forward(self, values):
            found = values.nonzero()
            torch._check(found.shape[0] >= 2)
            return found

    program = torch.export.export(Positives(), (torch.ones(3),))
    with pytest.raises(RuntimeError):
        program.module()(torch.zeros(3))
    private_apis.drop_size_assertions(program)
    assert len(program.module()(torch.zeros(3))) == 0


def proposal_limits():
    network = torchvision.models.detection.rpn.RegionProposalNetwork(
        None, None, 0.7, 0.3, 1, 0.5, {"testing": 1}, {"testing": 2}, 0.7
    ).eval()
    for limits in private_apis.proposal_limits(network):
        limits["testing"] += 10
    assert (network.pre_nms_top_n(), network.post_nms_top_n()) == (11, 12)


def freezing_as_if_pretrained():
    name = "ssdlite320_mobilenet_v3_large"
    with private_apis.freezing_as_if_pretrained(name), torch.device("meta"):
        net = torchvision.models.get_model(name, weights_backbone=None, trainable_backbone_layers=0)
    assert not any(parameter.requires_grad for parameter in net.backbone.features.parameters())


def resized_size():
    expected = v2.Resize(20, max_size=30)(Image.new("L", (90, 45))).size[::-1]
    assert tuple(private_apis.resized_size((45, 90), [20], 30)) == expected


def augmentation_space():
    magnitudes, signed = private_apis.augmentation_space(v2.RandAugment())["Rotate"]
    assert (magnitudes(4, 32, 32).tolist(), signed) == ([0, 10, 20, 30], True)


def auto_augment_policies():
    assert private_apis.auto_augment_policies(v2.AutoAugment())[0] == (
        ("Posterize", 0.4, 8),
        ("Rotate", 0.6, 9),
    )


def running_trial():
    import optuna

    study = optuna.create_study()
    study.ask()
    private_apis.running_trial(study, study.trials[0]).report(0.5, 1)
    assert study.trials[0].intermediate_values == {1: 0.5}


OWN = [name for name, f in vars(private_apis).items() if inspect.getmodule(f) is private_apis and callable(f)]


@pytest.mark.parametrize("name", OWN)
def test_a_private_api_still_does_what_we_use_it_for(name):
    trial = globals()[name]  # Each function of the module needs its trial above.
    try:
        trial()
    except (ImportError, AttributeError, TypeError, AssertionError) as error:
        pytest.fail(f"The installed library no longer suits visionrig.private_apis.{name}: {error!r}")
