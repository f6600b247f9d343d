"""Run folders with made-up results, as much of them as reports read."""

from pathlib import Path

from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import write_per_image
from visionrig.runs.records import Provenance


def stored(
    name,
    val,
    test=0.5,
    *,
    choices=None,
    status="completed",
    monitor="top1",
    overrides=(),
    hits=None,
    result=None,
    **settings,
):
    folder = RunFolder(Path("sweep", name))
    folder.path.mkdir(parents=True)
    choices = choices or {}
    implied = {f"{group}.inner": option for group, option in choices.items()}
    folder.write_provenance(
        Provenance(settings={"seed": 0, **implied, **settings}, choices=choices, overrides=overrides)
    )
    metrics = {f"val/{monitor}": val, f"test/{monitor}": test} if status == "completed" else {}
    if hits is not None:
        write_per_image(folder, {f"val/{monitor}": hits, f"test/{monitor}": hits})
        folder.update_result(scored={part: {"images": len(hits), "digest": part} for part in ("val", "test")})
    folder.update_result(
        status=status,
        metrics=metrics | (result or {}).pop("metrics", {}),
        error=None if metrics else "it broke",
        monitor={"metric": monitor, "higher_is_better": monitor != "loss"},
        **result or {},
    )
    return folder
