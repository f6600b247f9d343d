"""Holding settings against a signature. The annotations of a `_target_` are the schema of its settings."""

import inspect
import json
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from visionrig.config.tree import Tree
from visionrig.errors import UserError, suggest


def check_arguments(
    target: Callable[..., Any], given: Tree, key: str, supplied: Collection[str] = (), *, typed: bool = True
) -> None:
    """`supplied` are the arguments that visionrig passes itself, and which are therefore never suggested."""
    accepted = parameters(target)
    for name, value in given.items():
        if name not in accepted and not takes_any_keyword(target):
            known = [argument for argument in accepted if argument not in supplied]
            hint = suggest(name, known)
            if key == "dataset" and isinstance(value, dict):
                hint = "For several parts, make dataset._target_ a function that returns a dict of them."
            raise UserError(f"There is no setting '{key}.{name}'. {hint}".strip())
        if typed and name in accepted and not (isinstance(value, dict) and "_target_" in value):
            check_value(target, name, value, f"{key}.{name}")


def check_value(owner: Callable[..., Any], name: str, value: object, key: str) -> None:
    """Hold a value against the annotation of one of the owner's arguments or attributes."""
    try:
        _adapter(owner, name).validate_python(value, strict=True)
    except ValidationError as error:
        shown = json.dumps(value) if isinstance(value, bool | None) else value
        raise UserError(f"{key}={shown} is not valid: {_expected(error)}.") from None


@cache
def parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except ValueError:  # A built-in may have no signature.
        return dict(inspect.signature(lambda **anything: None).parameters)


def takes_any_keyword(target: Callable[..., Any]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters(target).values())


@cache
def _adapter(owner: Callable[..., Any], name: str) -> TypeAdapter:
    argument = parameters(owner).get(name)
    annotation = argument.annotation if argument else owner.__annotations__[name]
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))


def _expected(error: ValidationError) -> str:
    faults = error.errors()
    # Where the value has the right type for one alternative, its range is all that needs saying.
    ranges = [fault for fault in faults if fault["type"].startswith(("greater", "less", "too_", "finite"))]
    messages = (fault["msg"].removeprefix("Input should be ") for fault in ranges or faults)
    demands = dict.fromkeys("a list" if "Sequence" in message else message for message in messages)
    text = " or ".join(demands).replace("a valid ", "a ").replace("a integer", "an integer")
    return text[0].lower() + text[1:] if "should" in text else f"it should be {text}"
