"""Finding the part of any classifier that depends on the classes."""

from torch import nn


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
