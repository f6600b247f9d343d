"""Writing a class or a function of a script or a notebook as a module of its own, with whatever it uses.

A pickle would be shorter to make, but it cannot be read, compared, or opened by another version of Python.
The text is made from the definition's source. Its order must not change, or stored code would seem edited.
"""

import ast
import builtins
import dis
import hashlib
import inspect
import linecache
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

_HEAD = "from __future__ import annotations"
_REFUSAL = "raise __import__('visionrig').UserError"
_MOST_NUMBERS = 100_000


class _Unwritable(Exception):
    pass


def as_module(name: str, definition: Any) -> str:
    """If something cannot be written, the module begins by raising an error that says what."""
    writer = _Writer()
    writer.bind(name, definition)
    if writer.gaps:
        reason = f"{name} cannot be stored with the run, because {writer.gaps[0]}."
        writer.statements.insert(0, f"{_REFUSAL}({reason + ' Define it in a module, and import that.'!r})")
    return "\n\n".join([_HEAD, *writer.statements]) + "\n"


def why_unwritable(text: bytes) -> str | None:
    """The message of a module that `as_module` could not complete."""
    lines = [line for line in text.splitlines() if line.startswith(_REFUSAL.encode())]
    return ast.literal_eval(lines[0].decode().removeprefix(_REFUSAL)) if lines else None


def importable_name(value: Any) -> str | None:
    """The dotted name by which another process can import a class or a function."""
    module = getattr(value, "__module__", None)
    for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        found: Any = sys.modules.get(module or "") if module not in ("__main__", "__mp_main__") else None
        for part in name.split("."):
            found = getattr(found, part, None)
        # After a reload, the name leads to the definition's newer self.
        if found is value or (found is not None and name == value.__qualname__):
            return f"{module}.{name}"
    return None


class _Writer:
    def __init__(self) -> None:
        self.statements: list[str] = []
        self.gaps: list[str] = []
        self._bound: dict[str, Any] = {}

    def bind(self, name: str, value: Any) -> None:
        """Add the statements that give `name` this value."""
        if name in self._bound:
            if self._bound[name] is not value:
                self.gaps.append(f"it uses two different values that are both called `{name}`")
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            alias = "" if name == value.__name__ else f" as {name}"
            self.statements.append(f"import {value.__name__}{alias}")
        elif (inspect.isclass(value) or inspect.isroutine(value)) and not inspect.ismethod(value):
            self._bind_definition(name, value)
        else:
            try:
                self.statements.append(f"{name} = {_write_literal(value)}")
            except _Unwritable:
                self.gaps.append(f"it uses `{name}`, which is a {type(value).__name__} and no plain value")

    def _bind_definition(self, name: str, value: Any) -> None:
        if path := importable_name(value):
            outer, _, inner = path.removeprefix(f"{value.__module__}.").partition(".")
            alias = "" if name == outer else f" as {name}"
            self.statements.append(f"from {value.__module__} import {outer}{alias}")
            if inner:
                self.statements.append(f"{name} = {name}.{inner}")
        elif (node := _find_syntax(value)) is None:
            code = "".join(describe_code(function.__code__) for function in list_functions(value))
            self.statements.append(f"{name} = {hashlib.sha256(code.encode()).hexdigest()[:10]!r}")
            self.gaps.append(f"Python has not kept the source of `{name}`")
        elif isinstance(node, ast.Lambda):
            self._bind_what_it_uses(node, value)
            self.statements.append(f"{name} = {ast.unparse(node)}")
        elif node.name != name and self._bound.get(node.name) is value:
            self.statements.append(f"{name} = {node.name}")
        else:
            self._bound.setdefault(node.name, value)
            self._bind_what_it_uses(node, value)
            self.statements.append(ast.unparse(node))
            if node.name != name:
                self.statements.append(f"{name} = {node.name}")
            if isinstance(node, ast.ClassDef):
                self._set_attributes(node, value)

    def _set_attributes(self, node: ast.ClassDef, kind: type) -> None:
        """They may have been set since the definition, or from a variable that has changed since."""
        assigned = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        for name, value in vars(kind).items():
            if name.endswith("_") or name == "_abc_impl" or _is_only_filled(node, name):
                continue
            try:
                self.statements.append(f"{node.name}.{name} = {_write_literal(value)}")
            except _Unwritable:
                if name not in assigned and not callable(value) and not hasattr(value, "__get__"):
                    self.gaps.append(f"its `{name}` is a {type(value).__name__} and no plain value")

    def _pin_defaults(self, node: ast.AST, function: FunctionType) -> None:
        """In `def loss(x, k=k)`, the default is what `k` was then, which a loop may have changed since."""
        members = node.body if isinstance(node, ast.ClassDef) else [node]
        functions = (member for member in members if isinstance(member, ast.FunctionDef | ast.Lambda))
        found = [own.args for own in functions if getattr(own, "name", "<lambda>") == function.__name__]
        if len(found) == 1:
            arguments = found[0]
            by_name = [(function.__kwdefaults__ or {}).get(argument.arg) for argument in arguments.kwonlyargs]
            arguments.defaults = list(map(self._pin, arguments.defaults, function.__defaults__ or ()))
            arguments.kw_defaults = list(map(self._pin, arguments.kw_defaults, by_name))

    def _pin(self, written: Any, live: Any) -> Any:
        if written is None or not any(isinstance(part, ast.Name) for part in ast.walk(written)):
            return written
        with suppress(_Unwritable):
            return ast.parse(_write_literal(live), mode="eval").body
        if not isinstance(written, ast.Name):
            return written
        name = f"_{written.id}_{len(self._bound)}"
        self.bind(name, live)
        return ast.Name(name)

    def _bind_what_it_uses(self, node: ast.AST, value: Any) -> None:
        for function in _list_written_functions(value):
            self._pin_defaults(node, function)
        scope = _read_scope(value)
        scope |= {name: bound for name, bound in self._bound.items() if name.startswith("_")}
        try:
            compiled = compile(f"{_HEAD}\n{ast.unparse(node)}", "", "exec")
        except SyntaxError:
            self.gaps.append("it changes a variable of the function around it")
            return
        # The compiler tells the names that come from outside the definition from its local ones.
        steps = [step for code in walk_code(compiled) for step in dis.get_instructions(code)]
        stored = {step.argval for step in steps if step.opname == "STORE_NAME"}
        loaded = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        for name in dict.fromkeys(loaded):
            if type(scope.get(name)) in (list, dict, set) and _is_only_filled(node, name):
                if name not in self._bound:  # What earlier runs have collected in it is no part of the code.
                    self.statements.append(f"{name} = {type(scope[name]).__name__}()")
            elif name in scope and not name.startswith("__"):
                self.bind(name, scope[name])
            elif name not in stored and not name.startswith("__") and not hasattr(builtins, name):
                self.gaps.append(f"it uses `{name}`, whose value is no longer known")
        # After `import scipy.stats`, the scope has only `scipy`.
        for path in sorted({ast.unparse(part) for part in ast.walk(node) if isinstance(part, ast.Attribute)}):
            top = path.partition(".")[0]
            if isinstance(sys.modules.get(path), ModuleType) and scope.get(top) is sys.modules.get(top):
                self.statements.append(f"import {path}")


def _write_literal(value: Any) -> str:
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if value is None or kind in (bool, int, str, bytes, range):
        return repr(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind is dict:
        pairs = (f"{_write_literal(key)}: {_write_literal(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if kind in (list, tuple, set, frozenset):
        items = map(_write_literal, value)
        listed = f"[{', '.join(items if kind in (list, tuple) else sorted(items))}]"
        return listed if kind is list else f"{kind.__name__}({listed})"
    if kind in (Namespace, SimpleNamespace):
        return f"__import__('types').SimpleNamespace(**{_write_literal(vars(value))})"
    if isinstance(value, PurePath):
        return f"__import__('pathlib').Path({str(value)!r})"
    if library == "torch" and kind.__name__ == "device":
        return f"__import__('torch').device({str(value)!r})"
    is_array = library in ("torch", "numpy") and hasattr(value, "tolist")
    if not is_array or getattr(value, "requires_grad", False) or len(value.reshape(-1)) > _MOST_NUMBERS:
        raise _Unwritable
    numbers = _write_literal(value.tolist())
    if library == "numpy":
        return f"__import__('numpy').array({numbers}, {str(value.dtype)!r})[()]"
    dtype = str(value.dtype).removeprefix("torch.")
    tensor = f"__import__('torch').tensor({numbers}, dtype=__import__('torch').{dtype})"
    return f"{tensor}.to({str(value.device)!r})"


def _is_only_filled(definition: ast.AST, name: str) -> bool:
    """Whether the code adds to the container of this name, and never reads it."""

    def is_use(node: ast.AST) -> bool:
        own = node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)
        return own == name and isinstance(getattr(node, "ctx", None), ast.Load)

    def is_filling(node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute):
            return node.attr in ("append", "extend", "add", "update") and is_use(node.value)
        return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and is_use(node.value)

    nodes = list(ast.walk(definition))
    return 0 < sum(map(is_filling, nodes)) == sum(map(is_use, nodes))


def _read_scope(definition: Any) -> dict[str, Any]:
    """The names that a definition can see: its module's, and those of any function around it."""
    scope = dict(vars(sys.modules.get(definition.__module__, builtins)))
    enclosed = {}
    for function in _list_written_functions(definition):
        scope |= function.__globals__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has not been assigned yet.
                enclosed[name] = cell.cell_contents
    return scope | enclosed


def _find_syntax(definition: Any) -> ast.ClassDef | ast.FunctionDef | ast.Lambda | None:
    """A notebook keeps each cell's text under the file name that its functions were compiled with."""
    code = next((function.__code__ for function in _list_written_functions(definition)), None)
    file = code.co_filename if code else getattr(sys.modules.get(definition.__module__), "__file__", "")
    found = []
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.Lambda):
                first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                in_place = code is None or first <= code.co_firstlineno <= (node.end_lineno or 0)
                if in_place and getattr(node, "name", "<lambda>") == definition.__name__:
                    found.append(node)
    return found[0] if len(found) == 1 else None


def list_functions(definition: Any) -> list[FunctionType]:
    """A function itself, or a class's own methods, without their decorators."""
    members = vars(definition).values() if inspect.isclass(definition) else [definition]
    bare = (
        member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        for member in members
    )
    return list(filter(inspect.isfunction, map(inspect.unwrap, filter(callable, bare))))


def _list_written_functions(definition: Any) -> list[FunctionType]:
    """Without the methods that a decorator such as `dataclass` has made."""
    prefix = definition.__qualname__
    return [
        function
        for function in list_functions(definition)
        if function.__code__.co_qualname.startswith(prefix)
    ]


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of every function and class inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def describe_code(function: CodeType) -> str:
    """What a function does, wherever in its file it stands."""
    parts = []
    for code in walk_code(function):
        constants = [value for value in code.co_consts if not isinstance(value, CodeType | frozenset)]
        parts.append((code.co_code, code.co_names, constants))
    return repr(parts)
