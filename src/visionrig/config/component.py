"""A part of the config that names a class or a function with `_target_`, and how that is called."""

import re
import sys
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from types import ModuleType
from typing import Any, Self

from hydra.errors import InstantiationException

from visionrig.config.checking import check_arguments, parameters, takes_any_keyword
from visionrig.config.hydra_versions import check_target
from visionrig.config.tree import Tree, find_targets
from visionrig.errors import UserError, suggest
from visionrig.own_code import interactive
from visionrig.private_apis import import_object

_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")
_STOCK = ("visionrig.", "torch.", "torchvision.", "torchmetrics.", "timm.")


@dataclass(frozen=True)
class Component:
    key: str  # where it stands in the config, such as `model` or `aug.train.crop`
    tree: Tree

    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        if not isinstance(value, dict) or "_target_" not in value:
            raise UserError(f"'{key}' needs an option with a _target_. See: visionrig list {key}")
        return cls(key, value)

    @property
    def target(self) -> str:
        return str(self.tree["_target_"])

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.tree.items() if name not in _HYDRA_KEYS}

    @property
    def is_ours(self) -> bool:
        return self.target.startswith("visionrig.")

    @property
    def is_stock(self) -> bool:
        """Whether a failure can be put down to the settings, and so needs no traceback."""
        return self.target.startswith(_STOCK)

    def with_arguments(self, **changes: Any) -> Self:
        return replace(self, tree=self.tree | changes)

    def without(self, names: Collection[str]) -> Self:
        return replace(self, tree={name: value for name, value in self.tree.items() if name not in names})

    def nested(self) -> list["Component"]:
        """This component, and those among its arguments at any depth."""
        return [Component(key, tree) for key, tree in find_targets(self.tree, self.key)]

    def locate(self) -> Callable[..., Any]:
        try:
            target = _import_target(self.target)
        except (ImportError, ValueError, AttributeError) as error:
            reason = _why_missing(self.target, error.__cause__ or error)
            raise UserError(f"{self.key}._target_: cannot find '{self.target}'. {reason}") from None
        if _is_ready(target, is_step=self.key.startswith("aug.")):
            return _Ready(target)
        if not callable(target):
            raise UserError(f"{self.key}._target_: '{self.target}' is neither a class nor a function.")
        if hasattr(target, "forward") and not isinstance(target, type) and not self.tree.get("_partial_"):
            raise UserError(
                f"{self.key}._target_: '{self.target}' is a module that exists already, and each run must "
                "build its own. Name its class, or a function that returns it."
            )
        return target

    def takes(self, name: str) -> bool:
        """Whether the target has this argument, or a base class has that gets its `**kwargs`."""
        target = self.locate()
        for owner in target.__mro__ if isinstance(target, type) else [target]:
            if name in parameters(owner):
                return True
            if not takes_any_keyword(owner):
                break
        return False

    def check_arguments(self, supplied: Collection[str] = ()) -> None:
        """Refuse a setting that the target lacks and, for our own targets, one of the wrong type or range."""
        target = self.locate()
        typed = target.__module__.startswith("visionrig.")
        check_arguments(target, self.arguments, self.key, supplied, typed=typed)

    def check(self, supplied: Collection[str] = ()) -> None:
        """As `check_arguments`, and refuse the lack of a setting that the target needs."""
        self.check_arguments(supplied)
        if not self.tree.get("_partial_"):
            self._refuse_missing(self._missing(supplied))

    def _refuse_missing(self, names: list[str]) -> None:
        if names:
            raise UserError(f"{self.target} needs the argument '{names[0]}': add +{self.key}.{names[0]}=…")

    def _missing(self, supplied: Collection[str]) -> list[str]:
        """The arguments that the target needs and has no value for. With `_args_`, that cannot be told."""
        if "_args_" in self.tree:
            return []
        return [
            name
            for name, parameter in parameters(self.locate()).items()
            if parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR_")
            if name not in self.tree and name not in supplied
        ]

    def as_comparison(self, supplied: Collection[str]) -> Self:
        """A function with two open arguments is a loss, a metric or a batch step: `_partial_` is implied."""
        missing = self._missing(supplied)
        if isinstance(self.locate(), type) or len(missing) < 2:
            return self
        self._refuse_missing(missing[2:])
        return self.with_arguments(_partial_=True)

    def build(self, **context: Any) -> Any:
        """Call the target with its settings, and with whatever it takes of `context`."""
        target = self.locate()
        if not self.target.startswith("__main__.") and not isinstance(target, _Ready):
            _ask_hydra(self.key, self.target, target)
        recursive = self.tree.get("_recursive_", True)
        settings = _build_nested(self.arguments, self.key) if recursive else self.arguments
        positional = _build_nested(self.tree.get("_args_", []), self.key)
        ready = partial(target, *positional, **settings)
        context = {name: value for name, value in context.items() if name not in self.tree}
        if self.tree.get("_partial_"):
            return partial(ready, **{name: value for name, value in context.items() if self.takes(name)})
        try:
            return self._call(ready, context)
        except (TypeError, ValueError) as error:
            if self.is_stock and not self.is_ours:
                raise UserError(f"Cannot build {self.key}: {error}") from None
            raise

    def _call(self, ready: Callable[..., Any], context: dict[str, Any]) -> Any:
        """A signature does not say where `**kwargs` go, so they get the number of classes and whatever a base
        class takes. If Python then names one of the context's arguments as missing or as unwanted, the call
        is made again with or without it.
        """
        target = self.locate()
        uncertain = set(context) - set(parameters(target)) if takes_any_keyword(target) else set()
        passed = {name for name in context if self.takes(name)} | (uncertain & {"num_classes"})
        while True:
            try:
                return ready(**{name: value for name, value in context.items() if name in passed})
            except TypeError as error:
                named = uncertain & set(re.findall(r"'(\w+)'", str(error)))
                if not named:
                    raise
                passed ^= named
                uncertain -= named


@dataclass(frozen=True, eq=False)
class _Ready:
    """A script's dataset or `Compose` that exists already. It takes no arguments."""

    value: Any

    def __call__(self) -> Any:
        return self.value


def _is_ready(target: Any, is_step: bool) -> bool:
    is_dataset = hasattr(target, "__getitem__") and hasattr(target, "__len__") and not callable(target)
    is_transform = is_step and (hasattr(target, "transforms") or hasattr(target, "forward"))
    return (is_dataset or is_transform) and not isinstance(target, type | str | ModuleType)


def _why_missing(name: str, cause: BaseException) -> str:
    owner, _, attribute = name.rpartition(".")
    try:
        known = [attribute for attribute in dir(import_object(owner)) if attribute[0] != "_"]
    except (ImportError, ValueError):
        if isinstance(cause, ImportError | ValueError):
            return f"{cause}. Install its module, or put it directly in the --config-dir."
        return f"Importing its module fails with {type(cause).__name__}: {cause}"
    if owner in sys.stdlib_module_names:
        return f"That is Python's own module {owner}, which hides any of yours with that name."
    return suggest(attribute, known)


def _seeded_for(name: str) -> AbstractContextManager[None]:
    """A script may split its data at random as it is imported, and must do so alike in every process."""
    if name.startswith(_STOCK) or name.rpartition(".")[0] in sys.modules:
        return nullcontext()
    from visionrig.randomness import seeded_by  # Our own targets must not wait for torch.

    return seeded_by("import")


def _import_target(name: str) -> Any:
    if name.startswith("__main__."):
        _, first, *attributes = name.split(".")
        found = interactive.locate(first)
        if found is not None:
            return reduce(getattr, attributes, found)
    owner, _, key = name.rpartition(".")
    try:
        with _seeded_for(name):
            return import_object(name)
    except ImportError:
        with suppress(ImportError, ValueError):  # A script often keeps its transforms in a dict.
            if isinstance(entries := import_object(owner), dict) and key in entries:
                return entries[key]
        raise


@cache
def _ask_hydra(key: str, name: str, located: object) -> None:
    """Hydra is not left to make the call. It would resolve `${…}` once more in the arguments, even in a
    class's name or in someone else's stored config, and it would wrap the context's objects as configs.
    """
    try:
        check_target(name, located)
    except InstantiationException as error:
        raise UserError(f"Cannot build {key}: {error.__cause__ or error}") from None


def _build_nested(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_build_nested(item, f"{key}.{number}") for number, item in enumerate(value)]
    if isinstance(value, dict) and "_target_" in value:
        return Component(key, value).build()
    if isinstance(value, dict):
        return {name: _build_nested(item, f"{key}.{name}") for name, item in value.items()}
    return value
