"""Writes docs/options.md from conf/: python scripts/write_options.py"""

from pathlib import Path

import yaml

from visionrig.config.options import CONF, options
from visionrig.config.tree import flatten

PAGE = Path(__file__).parents[1] / "docs/options.md"
ORDER = (
    "experiment task dataset split loader aug norm model loss metrics optimizer schedule trainer callbacks "
    "logger launcher search"
)
HEAD = """# Options

Every option of every group, with the settings that its file adds or changes. `???` must be given.
Each name links to its file, whose comments explain the settings. `scripts/write_options.py` writes this page.
"""


def settings(group: str, name: str) -> str:
    content = yaml.safe_load((CONF / group / f"{name}.yaml").read_text("utf-8"))
    if group == "aug":
        steps = {key.removesuffix("._target_") for key in flatten(content) if key.endswith("._target_")}
        return ", ".join(
            f"`{key}`"
            for key in dict.fromkeys(key.rpartition(".")[0] for key in flatten(content))
            if key in steps
        )
    bases = [
        f"as `{each}`" for each in content.pop("defaults", []) if isinstance(each, str) and each != "_self_"
    ]
    own = {key.removeprefix(f"{group}."): value for key, value in flatten(content).items()}
    return ", ".join(
        bases + [f"`{key}={spelled(value)}`" for key, value in own.items() if not key.endswith("_")]
    )


def spelled(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    return (
        {None: "null", True: "true", False: "false"}[value]
        if value is None or isinstance(value, bool)
        else str(value)
    )


def page() -> str:
    lines = [HEAD]
    for group, known in (dict.fromkeys(ORDER.split()) | options()).items():
        lines += [
            f"## `{group}`\n",
            f"| Option | Is | {'Steps' if group == 'aug' else 'Settings'} |",
            "| --- | --- | --- |",
        ]
        for name, text in known.items():
            lines.append(f"| [`{name}`](../conf/{group}/{name}.yaml) | {text} | {settings(group, name)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
