"""Finding, checking and calling what a `_target_` names."""

import inspect
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import hydra.utils
from hydra.errors import InstantiationException
from pydantic import ConfigDict, TypeAdapter, ValidationError

from visionrig.config.tree import Config
from visionrig.errors import UserError, suggest

_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")
_STOCK = ("visionrig.", "torch.", "torchvision.", "timm.")


def locate(node: Config, key: str) -> Callable[..., Any]:
    name = str(node["_target_"])
    try:
        target = hydra.utils._locate(name)
    except (ImportError, ValueError) as error:
        owner, _, attribute = name.rpartition(".")
        try:
            known = [each for each in dir(hydra.utils._locate(owner)) if not each.startswith("_")]
            reason = suggest(attribute, known)
        except (ImportError, ValueError):
            reason = f"{error.__cause__ or error}. Install its module, or put it in the --config-dir."
        raise UserError(f"{key}._target_: cannot find '{name}'. {reason}") from None
    if not callable(target):
        raise UserError(f"{key}._target_: '{name}' is neither a class nor a function.")
    return target


def is_stock(node: Config) -> bool:
    """Whether a failure can be put down to the settings, and needs no traceback."""
    return str(node["_target_"]).startswith(_STOCK)


def arguments(node: Config) -> Config:
    return {name: value for name, value in node.items() if name not in _HYDRA_KEYS}


def build(node: Config, key: str, **context: Any) -> Any:
    """Call the target with its settings, and with whatever it takes of `context`."""
    accepted = parameters(locate(node, key))
    given = {name: value for name, value in context.items() if name in accepted and name not in node}
    if "num_classes" in context and "num_classes" not in node and _takes_anything(accepted):
        given["num_classes"] = context["num_classes"]
    # Hydra gets the name alone. It would resolve `${…}` once more in the arguments, even in a class's name
    # or in someone else's stored config, and wrap the context's objects as configs.
    try:
        target = hydra.utils.instantiate({"_target_": node["_target_"], "_partial_": True})
    except InstantiationException as error:
        raise UserError(f"Cannot build {key}: {error.__cause__ or error}") from None
    settings = arguments(node)
    if node.get("_recursive_", True):
        settings = _built(settings, key)
    ready = partial(target, *_built(node.get("_args_", []), key), **settings)
    try:
        return ready if node.get("_partial_") else ready(**given)
    except (TypeError, ValueError) as error:
        if is_stock(node) and not str(node["_target_"]).startswith("visionrig."):
            raise UserError(f"Cannot build {key}: {error}") from None
        raise


def _built(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_built(each, f"{key}.{number}") for number, each in enumerate(value)]
    if isinstance(value, dict):
        return (
            build(value, key)
            if "_target_" in value
            else {name: _built(each, f"{key}.{name}") for name, each in value.items()}
        )
    return value


def check(node: Config, key: str, supplied: Collection[str] = ()) -> None:
    """Hold the settings against the target's signature; for our own targets, against its types too."""
    target = locate(node, key)
    check_arguments(target, arguments(node), key, supplied, typed=target.__module__.startswith("visionrig."))
    if not node.get("_partial_") and "_args_" not in node:
        for name, parameter in parameters(target).items():
            needed = parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
            if needed and name not in node and name not in supplied:
                raise UserError(f"{node['_target_']} needs the argument '{name}': add +{key}.{name}=…")


def check_arguments(
    target: Callable[..., Any], given: Config, key: str, supplied: Collection[str] = (), *, typed: bool = True
) -> None:
    accepted = parameters(target)
    for name, value in given.items():
        full = f"{key}.{name}".lstrip(".")
        if name not in accepted and not _takes_anything(accepted):
            known = [each for each in accepted if each not in supplied]
            raise UserError(f"There is no setting '{full}'. {suggest(name, known)}".strip())
        if typed and name in accepted and not (isinstance(value, dict) and "_target_" in value):
            try:
                _adapter(target, name).validate_python(value, strict=True)
            except ValidationError as error:
                raise UserError(f"{full}={_spelled(value)} is not valid: {_expected(error)}.") from None


@cache
def parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except ValueError:  # a built-in that does not tell
        return dict(inspect.signature(lambda **anything: None).parameters)


def _takes_anything(accepted: dict[str, inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())


@cache
def _adapter(target: Callable[..., Any], name: str) -> TypeAdapter:
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return TypeAdapter(parameters(target)[name].annotation, config=config)


def _spelled(value: object) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _expected(error: ValidationError) -> str:
    problems = error.errors()
    # Where the value has the right type for one alternative, its range is all that needs saying.
    ranges = [each for each in problems if each["type"].startswith(("greater", "less", "too_", "finite"))]
    wishes = dict.fromkeys(each["msg"].removeprefix("Input should be ") for each in ranges or problems)
    text = " or ".join(wishes).replace("a valid ", "a ").replace("a integer", "an integer")
    return text[0].lower() + text[1:] if "should" in text or "allowed" in text else f"it should be {text}"
