"""From the names of targets to the local modules behind them. Nothing is imported to find out."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from itertools import accumulate
from pathlib import Path

from visionrig.errors import UserError
from visionrig.own_code import interactive
from visionrig.own_code.snapshot import Snapshot, Source, module_of

# These are recorded by their version even where they are installed from a checkout.
_LIBRARIES = ("visionrig", "torch", "torchvision", "timm", "torchmetrics")
_MOST_FILES = 5000


def collect(targets: Iterable[str], earlier: Snapshot | None = None) -> Snapshot:
    """The targets' own modules, and all that those import. Files in `earlier` are not read again."""
    earlier = earlier or Snapshot()
    files = {}
    pending = [name for name in targets if name.partition(".")[0] not in _LIBRARIES]
    if pending:
        invalidate_caches()  # A notebook may have written the file a moment ago.
    for name in pending:
        for file, source in _read_files(name, earlier):
            if file not in files:
                files[file] = source
                pending += _list_imports(file, source)
        if len(files) > _MOST_FILES:
            raise UserError(
                f"The run's own code has more than {_MOST_FILES:,} files, which is too many to copy. "
                "Install its packages with pip, without --editable."
            )
    return Snapshot(dict(sorted(files.items())), earlier.folder)


def installed_packages(targets: Iterable[str], code: Snapshot) -> set[str]:
    """The top-level names that the targets and the copied modules use, and that are not copied."""
    names = [*targets, *(name for file, source in code.files.items() for name in _list_imports(file, source))]
    own = {module_of(file).partition(".")[0] for file in code.files}
    return {name.partition(".")[0] for name in names} - own - sys.stdlib_module_names


def _list_imports(file: str, source: Source) -> list[str]:
    """Dotted names, which may end in an attribute. Imports inside functions count too."""
    package = file.rpartition("/")[0].replace("/", ".")
    names = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.text)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{base}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
                names += [str(first.value) for first in node.args[:1] if isinstance(first, ast.Constant)]
    return names


def _read_files(name: str, earlier: Snapshot) -> Iterator[tuple[str, Source]]:
    """The file of each package and module along a dotted name."""
    top, *rest = name.split(".")
    if top == "__main__":
        if rest and (file := earlier.file_of(f"{top}.{rest[0]}")):
            yield file, earlier.files[file]
        elif rest and (text := interactive.source_of(rest[0])):
            yield f"{top}/{rest[0]}.py", Source(text.encode())
        return
    folders: Sequence[str] | None = None
    for module in accumulate([top, *rest] if top and top not in _LIBRARIES else [], "{}.{}".format):
        path, folders = _locate(module, folders)
        if file := earlier.file_of(module):
            yield file, earlier.files[file]
        elif path and _is_installed(path):
            return
        elif path and path.suffix == ".py":
            stem = module.replace(".", "/")
            yield f"{stem}/__init__.py" if folders else f"{stem}.py", Source(path.read_bytes(), str(path))


def _locate(module: str, folders: Sequence[str] | None) -> tuple[Path | None, list[str]]:
    """A module's file, and a package's folders. `folders` are those of its parent, if it has one."""
    loaded = vars(sys.modules[module]) if sys.modules.get(module) else {}
    file = loaded.get("__file__")
    if file and Path(file).is_file():
        return Path(file).absolute(), list(loaded.get("__path__", ()))
    spec = None
    with suppress(ImportError, ValueError, KeyError):
        on_path = folders is not None or loaded
        # By its last name alone, a package without an __init__.py does not ask for its parent to be imported.
        spec = PathFinder.find_spec(module.rpartition(".")[2], folders) if on_path else find_spec(module)
    if spec is None:
        return None, []
    path = Path(spec.origin).absolute() if spec.has_location and spec.origin else None
    return path if path and path.is_file() else None, list(spec.submodule_search_locations or ())


def _is_installed(path: Path) -> bool:
    in_packages = bool({"site-packages", "dist-packages"} & set(path.parts))
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))
