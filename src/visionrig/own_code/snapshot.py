"""The source of the user's own modules at one moment, and how two such snapshots differ."""

import ast
import difflib
import hashlib
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path

from visionrig.errors import UserError
from visionrig.system.storage import read_json, replacing, write_text

_INDEX = "origins.json"


@dataclass(frozen=True)
class Source:
    text: bytes
    origin: str | None = None  # the file that it was read from

    @property
    def is_on_disk(self) -> bool:
        """Whether that file is still the same."""
        with suppress(OSError):
            return self.origin is not None and Path(self.origin).read_bytes() == self.text
        return False


@dataclass(frozen=True)
class Snapshot:
    files: Mapping[str, Source] = field(default_factory=dict)  # by path, such as `losses/focal.py`
    folder: Path | None = None  # where it is stored, if it was read from there

    @classmethod
    def read(cls, folder: Path) -> "Snapshot":
        """It is empty if there is no such folder."""
        if not (folder / _INDEX).exists():
            return cls()
        origins = read_json(folder / _INDEX)
        try:
            files = {name: Source((folder / name).read_bytes(), origin) for name, origin in origins.items()}
        except OSError as error:
            raise UserError(f"The stored code is incomplete: cannot read {error.filename}.") from None
        return cls(files, folder)

    def write(self, folder: Path) -> None:
        """The index comes last, so a copy that was cut short counts as none."""
        (folder / _INDEX).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        for name, source in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as file:
                file.write(source.text)
        if self.files:
            origins = {name: source.origin for name, source in self.files.items()}
            write_text(folder / _INDEX, json.dumps(origins, indent=2) + "\n")

    def file_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((file for file in (f"{stem}/__init__.py", f"{stem}.py") if file in self.files), None)

    @property
    def digests(self) -> dict[str, str]:
        return {name: meaning(source.text) for name, source in sorted(self.files.items())}

    def changes_to(self, later: "Snapshot") -> list[str]:
        """A diff of each file that means something else now."""
        before, after = self.digests, later.digests
        lines = []
        for name in before | after:
            if name not in before or name not in after:
                lines.append(f"{name} is {'now used too' if name in after else 'no longer used'}")
            elif before[name] != after[name]:
                old, new = (decode_source(code.files[name].text).splitlines() for code in (self, later))
                _, _, *hunks = difflib.unified_diff(old, new, n=1, lineterm="")
                lines += [f"{name}:", *(f"  {line}" for line in hunks)]
        return lines


def module_of(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@lru_cache(maxsize=1024)
def meaning(text: bytes) -> str:
    """A digest that comments, docstrings, blank lines and formatting do not change."""
    with suppress(SyntaxError, ValueError):  # Such a file fails by itself if it is ever imported.
        text = ast.unparse(_WithoutDocstrings().visit(ast.parse(text))).encode()
    return hashlib.sha256(text).hexdigest()[:10]


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
