"""The part of any classifier that depends on the classes, what goes into it, and what must come out."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from visionrig.errors import UserError, suggest


def head_names(model: nn.Module) -> list[str]:
    """Those of the model's own `get_classifier()`, or else that of its last linear or convolutional layer.

    A distilled model, such as DeiT or LeViT, has two heads whose outputs it averages.
    """
    names = {module: name for name, module in reversed(list(model.named_modules()))}
    for module in model.modules():
        find = getattr(module, "get_classifier", None)
        if callable(find):
            found = find()
            heads = found if isinstance(found, tuple) else [found]
            if named := [names[head] for head in heads if head in names]:
                return named
    return [next(reversed(_weighted_layers(model)), "")]


def head_name(model: nn.Module) -> str:
    return head_names(model)[-1]


def head_of(model: nn.Module) -> nn.Module:
    return model.get_submodule(head_name(model))


def heads_of(model: nn.Module) -> nn.Module:
    """All that depends on the classes, as one module."""
    return nn.ModuleList(map(model.get_submodule, head_names(model)))


def output_layer_names(model: nn.Module) -> list[str]:
    """Each head's last linear or convolutional layer."""
    return [f"{name}.{head_name(model.get_submodule(name))}".strip(".") for name in head_names(model)]


def _weighted_layers(model: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    return {name: part for name, part in model.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)}


def keep_outputs(model: nn.Module, outputs: Sequence[int]) -> None:
    """Cut the head down to these of its outputs, in this order."""
    for layer in map(model.get_submodule, output_layer_names(model)):
        for name, parameter in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, nn.Parameter(parameter.detach()[list(outputs)]))
        setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(outputs))


class Features:
    """Listens to what a model's head takes in: the features of any classifier, whatever its insides."""

    def __init__(self, model: nn.Module, layer: str | int | None = None) -> None:
        """`layer` names another linear or convolutional layer to listen to."""
        known = _weighted_layers(model)
        name = output_layer_names(model)[-1] if layer is None else str(layer)
        if name not in known:
            raise UserError(
                f"The model has no linear or convolutional layer '{name}'. {suggest(name, known)}"
            )
        head = known[name]
        self._axis = -1 if isinstance(head, nn.Linear) else 1
        self._heard = torch.empty(0)
        self.width = head.in_features if isinstance(head, nn.Linear) else head.in_channels
        head.register_forward_pre_hook(self)

    def __call__(self, head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._heard = inputs[0]

    def take(self) -> Tensor:
        """[N, width], of the model's last call, averaged over any places or tokens."""
        heard, self._heard = self._heard.float(), torch.empty(0)
        return _pool(heard, self._axis)


@contextmanager
def listening_to_head(model: nn.Module) -> Iterator[list[Tensor]]:
    """The list gets what the head is given in each call."""
    heard: list[Tensor] = []
    with _entrance(model).register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0])):
        yield heard


def _head_input(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """What the head is given for these images, and what the whole model returns."""
    with listening_to_head(model) as heard:
        outputs = model(images)
    if len(heard) != 1:
        raise UserError(f"The model's last layer, {head_name(model)}, is not called once for a batch.")
    return heard[0], outputs


def pooled_head_input(model: nn.Module, images: Tensor) -> Tensor:
    """[N, width] of what the head is given, averaged over any places or tokens."""
    return pool_for_head(model, _head_input(model, images)[0])


def pool_for_head(model: nn.Module, heard: Tensor) -> Tensor:
    return _pool(heard, -1 if isinstance(_entrance(model), nn.Linear) else 1)


def ends_in_linear_layer(model: nn.Module, shape: Sequence[int]) -> bool:
    """Whether the outputs are those of a linear head on one vector. This leaves the model in eval mode."""
    head = head_of(model)
    if not isinstance(head, nn.Linear):
        return False
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        image = torch.linspace(0, 1, math.prod(shape), device=head.weight.device).view(1, *shape)
        features, outputs = _head_input(model.eval(), image)
        return features.ndim == 2 and isinstance(outputs, Tensor) and torch.equal(head(features), outputs)


def _entrance(model: nn.Module) -> nn.Module:
    """The head's first linear or convolutional layer. A segmenter's head is its whole decoder."""
    head = head_of(model)
    return next(iter(_weighted_layers(head).values()), head)


def _pool(features: Tensor, axis: int) -> Tensor:
    return features.movedim(axis, -1).flatten(1, -2).mean(1) if features.ndim > 2 else features


def check_output(output: object, shape: tuple[int, ...], wanted: str) -> Tensor:
    """A model's output in full precision, if it has this shape, in which -1 stands for any size."""
    if (
        not isinstance(output, Tensor)
        or output.ndim != len(shape)
        or any(size not in (found, -1) for size, found in zip(shape, output.shape, strict=True))
    ):
        returned = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UserError(
            f"The model must return {wanted}, but it returned {returned}. See: visionrig list model"
        )
    return output.float()


def check_logits(output: object, count: int, classes: int) -> Tensor:
    wanted = f"one score for each of the {classes} classes (num_classes)"
    return check_output(output, (count, classes), wanted)
