"""Passwords in the addresses of trackers and studies. They travel in the environment, and never in a file."""

import hashlib
import os
import re
from typing import Any

from visionrig.config.overrides import override_key, quote
from visionrig.config.tree import Tree, flatten, within

HIDDEN = "***"
_KEYS = ("logger", "hydra.sweeper.storage")
_URL = re.compile(r"\w+://[^\s'\"]+")
_PASSWORD = re.compile(
    r"(^\w+://[^:/@]*:)[^/]+(?=@)|([?&;](?:password|passwd|pwd|token)=)[^&;]+", re.IGNORECASE
)
_PLACEHOLDER = re.compile(r":\*{3}(?=@)|(?<=[?&;])\w+=\*{3}[&;]|[?&;]\w+=\*{3}$")


def hide(value: Any) -> Any:
    """Text, or a tree of it, without passwords. This process and its children can `reveal` them again."""

    def hide_one(url: re.Match[str]) -> str:
        if "${" in url[0]:
            return url[0]
        hidden = _PASSWORD.sub(lambda found: (found[1] or found[2]) + HIDDEN, url[0])
        if hidden != url[0]:
            os.environ[_variable(hidden)] = url[0]
        return hidden

    return _substitute(value, hide_one)


def reveal(value: Any) -> Any:
    """If a password is not known, it is left out, and the library may find it in its own variables."""
    return _substitute(value, lambda url: os.environ.get(_variable(url[0])) or _PLACEHOLDER.sub("", url[0]))


def hide_in_override(override: str) -> str:
    return hide(override) if within(override_key(override), _KEYS) else override


def hiding_overrides(tree: Tree) -> list[str]:
    """Those that hide the passwords which config files have brought into this tree."""
    settings = {key: value for key, value in flatten(tree).items() if within(key, _KEYS)}
    return [
        f"{key}={quote(hide(value))}"
        for key, value in settings.items()
        if isinstance(value, str) and hide(value) != value
    ]


def _substitute(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _substitute(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, change) for item in value]
    return _URL.sub(change, value) if isinstance(value, str) else value


def _variable(hidden: str) -> str:
    return f"VISIONRIG_URL_{hashlib.sha256(hidden.encode(errors='replace')).hexdigest()[:16].upper()}"
