"""Making `import` give the modules of a snapshot, so that what is recorded is what runs."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from itertools import accumulate
from pathlib import Path
from types import CodeType, ModuleType

import psutil

from visionrig.own_code import interactive
from visionrig.own_code.definitions import describe_code, list_functions, walk_code
from visionrig.own_code.snapshot import Snapshot, Source, meaning, module_of

# The source of modules that Python imported by itself, as it was when they were first seen here.
_seen: dict[str, tuple[ModuleSpec | None, bytes]] = {}


class Importer(MetaPathFinder):
    """Modules that were imported from the same source stay. If any differs, all are set aside."""

    def __init__(self, code: Snapshot) -> None:
        self.code = code
        self._sources = {
            module_of(file): source for file, source in code.files.items() if not file.startswith("__main__/")
        }
        self._names = {
            parent for name in self._sources for parent in accumulate(name.split("."), "{}.{}".format)
        }
        self._own: dict[str, ModuleType] = {}  # those that it has loaded, and taken out of sys.modules again

    @contextmanager
    def active(self) -> Iterator[None]:
        before = self._get_loaded()
        imported = before.keys() & self._sources.keys()
        differs = bool(self._own) or not all(_is_from(before[name], self._sources[name]) for name in imported)
        if differs:
            self._swap_in(self._own)
        # Worker processes that are spawned get this path, and nothing else of ours.
        path = [str(self.code.folder)] if self.code.folder and self._sources else []
        sys.path[:0] = path
        sys.meta_path.insert(0, self)
        try:
            with interactive.copies(self.code):
                yield
        finally:
            sys.meta_path.remove(self)
            for folder in path:
                sys.path.remove(folder)
            if differs or (path and not all(source.is_on_disk for source in self._sources.values())):
                self._own = self._get_loaded()
                self._swap_in(before)

    def _get_loaded(self) -> dict[str, ModuleType]:
        return {name: sys.modules[name] for name in self._names if name in sys.modules}

    def _swap_in(self, modules: dict[str, ModuleType]) -> None:
        for name in self._names:
            sys.modules.pop(name, None)
        sys.modules.update(modules)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        source = self._sources[name]
        original = source.origin if source.origin and Path(source.origin).is_file() else None
        copy = self.code.folder and str(self.code.folder / str(self.code.file_of(name)))
        # `__file__` stays the original where there is one, so that the module finds any data files beside it.
        file = str(original or copy)
        shown = str(original if source.is_on_disk else copy or original)  # in tracebacks
        return spec_from_file_location(name, file, loader=_Loader(name, file, source.text, shown))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, text: bytes, shown: str) -> None:
        super().__init__(name, file)
        self.text = text
        self._shown = shown

    def get_code(self, name: str) -> CodeType:
        return compile(self.text, self._shown, "exec", dont_inherit=True)


def _is_from(module: ModuleType, source: Source) -> bool:
    text = _find_text(module)
    return text is not None and meaning(text) == meaning(source.text)


def _find_text(module: ModuleType) -> bytes | None:
    """What the module was imported from, or None if its file has been edited since."""
    spec = module.__spec__
    if spec and isinstance(spec.loader, _Loader):
        return spec.loader.text
    seen = _seen.get(module.__name__)
    if seen and seen[0] is spec:  # A reload makes a new spec.
        return seen[1]
    with suppress(OSError, SyntaxError, ValueError):
        file = Path(getattr(module, "__file__", None) or "")
        text = file.read_bytes()
        if file.stat().st_mtime < psutil.Process().create_time() or _has_functions_of(module, text):
            _seen[module.__name__] = spec, text
            return text
    return None


def _has_functions_of(module: ModuleType, text: bytes) -> bool:
    compiled = set(map(describe_code, walk_code(compile(text, "", "exec", dont_inherit=True))))
    owned = (value for value in vars(module).values() if inspect.isclass(value) or inspect.isfunction(value))
    codes = (function.__code__ for definition in owned for function in list_functions(definition))
    return all(describe_code(code) in compiled for code in codes if code.co_filename == module.__file__)
