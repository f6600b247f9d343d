"""The part of any classifier that depends on the classes, and what goes into it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visionrig.errors import UserError, suggest


def head_name(model: nn.Module) -> str:
    """The name of the model's own `get_classifier()`, or else of its last linear or convolutional layer."""
    modules = dict(model.named_modules())
    for module in modules.values():
        if callable(find := getattr(module, "get_classifier", None)):
            head = find()
            if named := [name for name, each in modules.items() if each is head]:
                return named[0]
    return next((name for name in reversed(modules) if isinstance(modules[name], nn.Linear | nn.Conv2d)), "")


def head_of(model: nn.Module) -> nn.Module:
    return model.get_submodule(head_name(model))


def keep_outputs(model: nn.Module, outputs: Sequence[int]) -> None:
    """Cut the head down to these of its outputs, in this order."""
    head = head_of(model)
    for name, parameter in list(head.named_parameters(recurse=False)):
        setattr(head, name, nn.Parameter(parameter.detach()[list(outputs)]))
    setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", len(outputs))


class Features:
    """Listens to what a model's head takes in: the features of any classifier, whatever its insides."""

    def __init__(self, model: nn.Module, layer: str | int | None = None) -> None:
        """`layer` names another linear or convolutional layer to listen to."""
        known = {
            name: each for name, each in model.named_modules() if isinstance(each, nn.Linear | nn.Conv2d)
        }
        name = head_name(model) if layer is None else str(layer)
        if name not in known:
            raise UserError(
                f"The model has no linear or convolutional layer '{name}'. {suggest(name, known)}"
            )
        head = known[name]
        self._axis, self._heard = -1 if isinstance(head, nn.Linear) else 1, torch.empty(0)
        self.width = head.in_features if isinstance(head, nn.Linear) else head.in_channels
        head.register_forward_pre_hook(self)

    def __call__(self, head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._heard = inputs[0]

    def take(self) -> Tensor:
        """[N, width], of the model's last call, averaged over any places or tokens."""
        heard, self._heard = self._heard.float(), torch.empty(0)
        return _pooled(heard, self._axis)


def head_input(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """What the head is given for these images, and what the whole model returns."""
    heard: list[Tensor] = []
    with _entrance(model).register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0])):
        outputs = model(images)
    if len(heard) != 1:
        raise UserError(f"The model's last layer, {head_name(model)}, is not called once for a batch.")
    return heard[0], outputs


def pooled_head_input(model: nn.Module, images: Tensor) -> Tensor:
    """[N, width] of what the head is given, averaged over any places or tokens."""
    return _pooled(head_input(model, images)[0], -1 if isinstance(_entrance(model), nn.Linear) else 1)


def _entrance(model: nn.Module) -> nn.Module:
    """The head's first linear or convolutional layer. A segmenter's head is its whole decoder."""
    head = head_of(model)
    return next((each for each in head.modules() if isinstance(each, nn.Linear | nn.Conv2d)), head)


def _pooled(features: Tensor, axis: int) -> Tensor:
    return features.movedim(axis, -1).flatten(1, -2).mean(1) if features.ndim > 2 else features
