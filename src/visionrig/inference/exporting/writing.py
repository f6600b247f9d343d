"""Tracing the runs, writing the file with its notes, and keeping it only once it has been checked."""

import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from visionrig.data.imageset import ImageSet
from visionrig.errors import UserError, require_extra
from visionrig.inference.ensemble import Member, check_alike, join
from visionrig.inference.exporting.checking import check_file, synthetic_pictures
from visionrig.inference.exporting.graph import Graph, Named
from visionrig.inference.exporting.quantizing import quantize
from visionrig.inference.exporting.running import NOTES, NOTES_FORMAT, OnnxModel, first_line
from visionrig.inference.scoring import prepare_scoring
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.layers import Computed
from visionrig.private_apis import drop_size_assertions
from visionrig.system.console import console_log, log, progress_bar
from visionrig.system.storage import rename, write_text

_OPSET = 20
_CHECKED = 4  # images
_DATA_SETTINGS = ("data_dir=", "dataset.root=")


@dataclass(frozen=True)
class Form:
    kind: str = "onnx"  # or pt2
    with_preprocessing: bool = False
    int8: bool = False


def export(runs: Sequence[StoredRun], form: Form, out: Path, overrides: Sequence[str] = ()) -> Path:
    """Write the model to `out`, and return the JSON file beside it that says how to feed it."""
    if form.kind == "onnx":
        require_extra("onnxscript", "onnx", "Exporting to ONNX")
    whereabouts = [override for override in overrides if override.startswith(_DATA_SETTINGS)]
    settings = [override for override in overrides if override not in whereabouts]
    members = [Member.of(run, torch.device("cpu"), settings, "export_settings") for run in runs]
    if form.int8:
        check_alike(runs, "be scored in int8")
    joint = join(members)
    graph = Graph(members, joint, form.with_preprocessing).eval()
    data = _read_data(runs[0], whereabouts, is_needed=form.int8 or bool(whereabouts))
    if form.int8 and data and not data.counts["train"]:
        raise UserError("--int8 needs the run's training images, and that data is not what the run had.")
    with ExitStack() as stack:
        for run in runs:
            stack.enter_context(run.importer.active())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".export", dir=out.parent)))
        file = scratch / out.name
        with progress_bar("Tracing the model", None):
            written, notes = _write(graph, members[0], form, file)
        rows = data.scored_rows[:_CHECKED].tolist() if data and not members[0].config.tile_scale else []
        pictures = [data.thumbnail(row) for row in rows] if data and len(rows) > 1 else []
        with progress_bar("Checking the file", None):
            check_file(written, graph, members, pictures or synthetic_pictures())
        checked = "some of its images" if pictures else "synthetic images"
        log.info(f"It answers as the run does, on {checked}.")
        del written  # Windows cannot move a file that is in use.
        if form.int8 and data:
            if len(list(scratch.iterdir())) > 1:
                raise UserError("This model is too large for --int8, which needs its weights in one file.")
            quantize(file, joint, data, runs)
        for part in sorted(scratch.iterdir(), reverse=True):  # Large weights have a file of their own.
            rename(part, out.with_name(part.name))
    sidecar = out.with_name(f"{out.name}.json")
    write_text(sidecar, notes + "\n")
    return sidecar


def _read_data(run: StoredRun, whereabouts: Sequence[str], is_needed: bool) -> ImageSet | None:
    """If it only serves the check, nothing is downloaded, and a reader may fail in any way."""
    offline = replace(run, config=run.config.updated(dataset=replace(run.config.dataset, download=False)))
    with console_log(muted=True):
        if is_needed:
            return prepare_scoring(run, whereabouts)[1]().data
        with suppress(Exception):
            return None if run.config.set_names else prepare_scoring(offline, ())[1]().data
    return None


def _write(graph: Graph, member: Member, form: Form, file: Path) -> tuple[Callable[[Tensor], Named], str]:
    """The model as it is read back from the file, and its notes as JSON."""
    channels, height, width = graph.first.shape
    if graph.framings:
        example = torch.zeros(2, height + 3, width + 5, channels, dtype=torch.uint8)
        axes = {0: "batch", 1: "height", 2: "width"}
    else:
        example = torch.zeros(2, channels, height, width)  # A size of 1 would be fixed.
        axes = {0: "batch"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            with torch.no_grad():
                names = list(graph(example))
            notes = json.dumps(_make_notes(graph, member, names), indent=2)
            shapes = (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)
            program = torch.export.export(Computed(graph, _unnamed), (example,), dynamic_shapes=shapes)
            drop_size_assertions(program)  # The tracer assumes two boxes or more, in steps that take fewer.
            if form.kind == "onnx":
                _save_onnx(program, axes, names, notes, file)
            else:
                torch.export.save(program, file, extra_files={NOTES: notes})
        except OSError:
            raise
        except Exception as error:  # The tracer raises many kinds, each with pages of advice.
            raise UserError(f"torch cannot export this model: {first_line(error)}") from None
        if form.kind == "onnx":
            return OnnxModel(file), notes
        module = torch.export.load(file).module()

    def run_program(images: Tensor) -> Named:
        outputs = module(images)
        return dict(zip(names, [outputs] if isinstance(outputs, Tensor) else outputs, strict=True))

    return run_program, notes


def _unnamed(graph: nn.Module, images: Tensor) -> Tensor | tuple[Tensor, ...]:
    first, *others = graph(images).values()
    return (first, *others) if others else first


def _save_onnx(program: Any, axes: dict[int, str], names: list[str], notes: str, file: Path) -> None:
    exported = torch.onnx.export(
        program,
        input_names=["images"],
        output_names=names,
        dynamic_shapes=(axes,),
        opset_version=_OPSET,
        verbose=False,
    )
    assert exported is not None
    for node in exported.model.graph:
        node.metadata_props.clear()  # They hold the paths of this machine's source files.
    exported.model.metadata_props[NOTES] = notes
    exported.save(file)  # Beyond what one file can hold, the weights go into FILE.data.


def _make_notes(graph: Graph, member: Member, outputs: Sequence[str]) -> dict[str, Any]:
    config = member.preprocessing.config
    channels = graph.first.shape[0]
    if graph.framings:
        taken = {"shape": ["batch", "height", "width", channels], "dtype": "uint8", "range": [0, 255]}
    else:
        taken = {"shape": ["batch", *graph.first.shape], "dtype": "float32", "range": [0, 1]}
    values = {"bands": config.dataset.bands, "value_range": config.dataset.value_range}
    more = {"tile_scale": config.tile_scale, "further_outputs": outputs[1:], "table": member.run.result.table}
    return {
        "format": NOTES_FORMAT,
        "classes": member.run.result.output_classes,
        "input": taken | {"channels": {1: "grey", 3: "RGB"}.get(channels, "bands")} | _drop_empty(values),
        "resize": [] if graph.framings else graph.first.steps,
        "output": outputs[0],
        **_drop_empty(more),
        **graph.notes,
    }


def _drop_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
