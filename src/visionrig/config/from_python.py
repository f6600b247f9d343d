"""From a dict of settings, whose values may be classes and functions, to the overrides that say the same."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

from visionrig.config.groups import STACKS
from visionrig.config.hydra_versions import store_option
from visionrig.config.options import options
from visionrig.config.overrides import format_value, quote_for_hydra
from visionrig.config.tree import Tree, within
from visionrig.errors import UserError
from visionrig.own_code import interactive
from visionrig.own_code.definitions import importable_name

Overrides = Sequence[str] | Mapping[str, Any]

_RANGE = re.compile(r"(choice|range|interval|glob|tag|int)\(.*\)")


@contextmanager
def as_overrides(
    settings: Overrides, config_dirs: Sequence[str], *, sweeping: bool = False
) -> Iterator[list[str]]:
    """The overrides hold only inside this context, where their classes and functions can be found by name."""
    if isinstance(settings, str):
        raise UserError(f"Overrides are a dict, or a list of strings such as {settings.split()}.")
    if not isinstance(settings, Mapping):
        yield list(map(quote_for_hydra, settings))
        return
    translator = _Translator(options(config_dirs), sweeping)
    overrides = translator.overrides(settings)
    with interactive.given(translator.objects):
        yield overrides


class _Translator:
    """A class or a function that is given for a group becomes an option of it, under its own name."""

    def __init__(self, groups: Mapping[str, Mapping[str, str]], sweeping: bool) -> None:
        self._groups = groups
        self._sweeping = sweeping
        self.objects: dict[str, Any] = {}  # those that cannot be imported
        self._stored: dict[tuple[str, str], Tree] = {}
        self._open: list[str] = []  # the keys below which any setting may be added

    def overrides(self, settings: Mapping[str, Any]) -> list[str]:
        texts = {str(key): self._text(str(key), value) for key, value in settings.items()}
        return [
            f"{'++' if within(key, self._open) and key not in self._groups else ''}{key}={text}"
            for key, text in texts.items()
        ]

    def _text(self, key: str, value: Any) -> str:
        value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
        if self._sweeping and isinstance(value, str) and _RANGE.fullmatch(value):
            return value
        if not self._sweeping or not _is_list(value):
            return self._single(key, value)
        if not value and key not in STACKS:
            raise UserError(f"{key} has no values to sweep.")
        if key in STACKS and not any(map(_is_list, value)):
            if "none" in value:
                raise UserError(f"A list of {key} is one stack. To sweep them, give a list of lists.")
            return self._single(key, value)
        return ",".join(self._single(key, item) for item in value)

    def _single(self, key: str, value: Any) -> str:
        group = key.lstrip("+").partition("@")[0]
        if group not in self._groups:
            if _is_code(value) and not key.endswith("_target_"):
                self._open.append(key)
            return format_value(self._plain(key, value, named=key.endswith("_target_")))
        if _is_list(value):
            return f"[{','.join(self._single(key, item) for item in value)}]"
        if isinstance(value, Mapping) and "_target_" not in value and group not in (*STACKS, "aug"):
            return format_value(self._plain(key, value))  # settings for the option that the group has anyway
        return format_value(value if value is None or isinstance(value, str) else self._option(group, value))

    def _option(self, group: str, value: Any) -> str:
        node = self._plain(group, value)
        if not isinstance(node, dict):
            raise UserError(
                f"{group} takes the name of an option, a class, a function or a dict, not {value!r}."
            )
        name = "_".join(map(str, node))
        if "_target_" in node:
            name = node["_target_"].rpartition(".")[2]
            scalars = [f"{key}-{item}" for key, item in node.items() if isinstance(item, int | float)]
            if group == "aug":
                node = {"train": {name: node}}
            elif group in STACKS:
                node = {name: node}
            name = "_".join([name, *scalars])
        name = "own_" + name if name in self._groups[group] or not name else name
        name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        while self._stored.setdefault((group, name), node) != node:
            name += "_"
        store_option(group, name, node)
        self._open.append(group)
        return name

    def _plain(self, key: str, value: Any, *, named: bool = False) -> Any:
        """With `{_target_: NAME}` in place of each class or function, or the name alone if it is `named`."""
        if isinstance(value, partial):
            arguments = {"_args_": value.args} if value.args else {}
            return self._plain(key, {"_target_": value.func, **arguments, **value.keywords})
        if _is_code(value):
            return self._name(value) if named else {"_target_": self._name(value)}
        if isinstance(value, Mapping):
            return {
                name: self._plain(f"{key}.{name}", item, named=name == "_target_")
                for name, item in value.items()
            }
        if _is_list(value):
            return [self._plain(key, item) for item in value]
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if value is None or isinstance(value, str | int | float):
            return value
        kind = type(value).__name__
        raise UserError(
            f"{key} is an instance of {kind}, which a run could not store or repeat. Give the class and its "
            f'settings instead, as in {{"{key}": {kind}, "{key}.SETTING": VALUE}}.'
        )

    def _name(self, code: Any) -> str:
        if importable := importable_name(code):
            return importable
        name = first = "anonymous" if code.__name__ == "<lambda>" else code.__name__
        while self.objects.setdefault(name, code) is not code:
            name = f"{first}_{len(self.objects) + 1}"
        return f"__main__.{name}"


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def _is_code(value: Any) -> bool:
    return isinstance(value, type | FunctionType | BuiltinFunctionType | partial)
