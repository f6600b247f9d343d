"""Every use of a name that torch, torchvision, timm, Hydra or Optuna keeps private, and so may drop.

tests/test_private_apis.py tries each of them. Each function imports its library itself, because the commands
that only read configs must not wait for torch.
"""

import copy
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def import_object(name: str) -> Any:
    """What a dotted name refers to. Hydra's public `get_object` would also print each failure."""
    from hydra.utils import _locate

    return _locate(name)


def hydra_argument_parser() -> ArgumentParser:
    from hydra._internal.utils import get_args_parser

    return get_args_parser()


def set_deterministic_algorithms(enabled: bool, warn_only: bool = True) -> None:
    """torch's public switch also imports its compiler, which takes seconds."""
    import torch

    torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)


def attention_backward_operators(dispatch_key: str) -> list[Any]:
    """The operators behind the gradient of `scaled_dot_product_attention`, but for cuDNN's."""
    import torch

    kinds = (
        ["flash_attention", "efficient_attention"] if dispatch_key == "CUDA" else ["flash_attention_for_cpu"]
    )
    return [getattr(torch.ops.aten, f"_scaled_dot_product_{kind}_backward").default for kind in kinds]


def cpu_has_bf16() -> bool:
    import torch

    return torch.cpu._is_avx512_bf16_supported()


def for_each(method: str, tensors: Sequence["Tensor"], *arguments: Any, **options: Any) -> Any:
    """A method of `Tensor` for many tensors in one call. An argument may be a list, with a value for each."""
    import torch

    return getattr(torch, f"_foreach_{method}")(tensors, *arguments, **options)


def unscale_before_stepping(optimizer: Any) -> None:
    """Make a `GradScaler` unscale and check the gradients itself, instead of leaving that to a fused step."""
    optimizer._step_supports_amp_scaling = False


def drop_size_assertions(program: Any) -> None:
    """Remove what `torch.export` has asserted about the sizes that depend on a program's input."""
    import torch

    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        program.graph.erase_node(node)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()


def assume_few(rows: Any) -> None:
    """Otherwise the tracer bounds a multiple of their number by more than ONNX's integers can hold."""
    import torch

    torch._check(rows.shape[0] <= 1 << 30)


def assume_some(rows: Any) -> None:
    """The tracer cannot take a maximum over rows of which there might be none."""
    import torch

    torch._check(rows.shape[0] > 0)


def proposal_limits(network: Any) -> list[dict[str, int]]:
    """How many proposals a `RegionProposalNetwork` keeps before and after NMS, in training and in testing."""
    return [network._pre_nms_top_n, network._post_nms_top_n]


@contextmanager
def freezing_as_if_pretrained(name: str) -> Iterator[None]:
    """torchvision's builder of this detector heeds `trainable_backbone_layers` only if it loads weights."""
    from torchvision.models import get_model_builder

    module: Any = sys.modules[get_model_builder(name).__module__]
    validate = module._validate_trainable_layers
    module._validate_trainable_layers = lambda _, layers, *limits: validate(
        layers is not None, layers, *limits
    )
    try:
        yield
    finally:
        module._validate_trainable_layers = validate


def resized_size(size: tuple[int, int], wanted: Any, max_size: int | None) -> list[int]:
    """The (height, width) to which torchvision's `Resize(wanted, max_size=…)` brings an image of `size`."""
    from torchvision.transforms.functional import _compute_resized_output_size

    return _compute_resized_output_size(size, wanted, max_size)


def augmentation_space(step: Any) -> dict[str, tuple[Any, bool]]:
    """Each operation of a policy by name: a function for its magnitudes, and whether it has a sign."""
    return step._AUGMENTATION_SPACE


def auto_augment_policies(step: Any) -> list[Any]:
    """The sub-policies of an `AutoAugment`, each a pair of (operation, probability, magnitude)."""
    return step._policies


def running_trial(study: Any, trial: Any) -> Any:
    """A stored Optuna trial as one that can report values again. Another process may have begun it."""
    from optuna import Trial

    return Trial(study, trial._trial_id)


def read_timm_repository(place: str, is_local: bool) -> tuple[dict[str, Any], str, dict[str, Any] | None]:
    """The description of a repository's weights, its architecture's name, and the arguments for that."""
    from timm.models import _hub

    return _hub.load_model_config_from_path(place) if is_local else _hub.load_model_config_from_hf(place)


def with_fill(step: Any, fill: Any) -> Any:
    """A copy of one of torchvision's v2 steps with another `fill`."""
    from torchvision.transforms.v2._utils import _setup_fill_arg

    step = copy.copy(step)
    step.fill, step._fill = fill, _setup_fill_arg(fill)
    return step
