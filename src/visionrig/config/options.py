"""The config groups on disk: ours, and any in the user's own folder."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from visionrig.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A checkout has conf/ at its top; a wheel carries the same files inside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
_DESCRIPTION = re.compile(r"^#(?![ \t]*@package)(.*)", re.MULTILINE)


def options(config_dirs: Iterable[str | Path] = ()) -> dict[str, dict[str, str]]:
    """Each group's options, with the first comment line of each one's file."""
    groups: dict[str, dict[str, str]] = {}
    for folder in (CONF, *(Path(given).expanduser() for given in config_dirs)):
        for file in sorted(folder.glob("*/[!_]*.yaml")):
            comment = _DESCRIPTION.search(file.read_text("utf-8", "replace"))
            groups.setdefault(file.parent.name, {})[file.stem] = comment[1].strip() if comment else ""
    return groups


def options_with(key: str, config_dirs: Iterable[str | Path]) -> list[str]:
    """For a key such as `loss.gamma`, the options of that group whose files list the setting."""
    group, _, name = key.partition(".")
    folders = (Path(given).expanduser() / group for given in (*config_dirs, CONF))
    files = (file for folder in folders for file in sorted(folder.glob("[!_]*.yaml")))
    listed = re.compile(rf"^{re.escape(name)}:", re.MULTILINE)
    return [file.stem for file in files if name and listed.search(file.read_text("utf-8", "replace"))]


def use_config_dirs(config_dirs: Iterable[str | Path]) -> None:
    """Check the user's config folders, and let targets name modules in them or in the working folder."""
    folders = [Path(folder).expanduser().absolute() for folder in config_dirs]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"--config-dir: there is no folder {folder}.")
        for file in folder.glob("*/*.yaml"):
            if (CONF / file.relative_to(folder)).exists():
                raise UserError(f"{file} has the name of a built-in option, which would hide it. Rename it.")
    sys.path.extend(path for path in map(str, (*folders, Path.cwd())) if path not in sys.path)
