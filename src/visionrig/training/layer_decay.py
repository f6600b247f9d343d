"""Layer-wise decay of the learning rate. timm says which parameters make up a layer."""

from types import SimpleNamespace

from torch import nn

from visionrig.models.head import head_name


def layer_scales(model: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    """Each layer learns at `decay` times the rate of the next. The head, and whatever is left out, has 1."""
    from timm.optim import param_groups_layer_decay

    # A model that does not name its layers gets timm's fallback, which takes 12 parameters for a layer.
    unnamed = SimpleNamespace(
        named_parameters=model.named_parameters, pretrained_cfg={"classifier": f"{head_name(model)}."}
    )
    net = next((each for each in model.modules() if hasattr(each, "group_matcher")), unnamed)
    groups = param_groups_layer_decay(net, layer_decay=decay)  # type: ignore[arg-type]
    return {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}
