"""A run's model as a file that needs no visionrig: ONNX, or a `torch.export` program."""

import io
import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from visionrig.augment import Normalize
from visionrig.build.preprocessing import Preprocessing
from visionrig.build.steps import build_stages, build_steps
from visionrig.build.task import task_class
from visionrig.errors import UserError, require_extra
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.layers import Normalizing
from visionrig.private_apis import drop_size_assertions
from visionrig.system.storage import replacing, write_text
from visionrig.tasks.task import Task

_NOTES, _NOTES_FORMAT = "visionrig.json", 1


class _WithNormalization(Normalizing):
    def __init__(self, model: nn.Module, normalize: Normalize) -> None:
        super().__init__(normalize)
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(super().forward(images))


def export(run: StoredRun, kind: str, out: Path, overrides: Sequence[str] = ()) -> Path:
    """Write the model to `out`, and return the JSON file beside it that says how to feed it."""
    if kind == "onnx":
        require_extra("onnxscript", "onnx", "Exporting to ONNX")
    with run.importer.active():
        allowed = [f"task.{name}" for name in task_class(run.config).export_settings]
        task = run.task(torch.device("cpu"), run.request(overrides, allowed).config)
        content, notes = _trace(task, run, kind)
    with replacing(out) as file:
        file.write(content)
    sidecar = out.with_name(f"{out.name}.json")
    write_text(sidecar, notes + "\n")
    return sidecar


def _trace(task: Task, run: StoredRun, kind: str) -> tuple[bytes, str]:
    """The file's content, and its notes as JSON."""
    for parameter in task.parameters():
        parameter.data = parameter.data.contiguous()
    network, output = task.exported()
    preprocessing = run.preprocessing(task.predicts_on)
    if len(preprocessing.config.aug.view_names("eval")) > 1:
        raise UserError("A run that is evaluated on several views cannot be exported. Use visionrig.load.")
    stages = build_stages(preprocessing.config.aug, "eval")
    if on_floats := [*stages.before_norm, *stages.after_norm]:
        raise UserError(
            f"An exported model would lack {on_floats[0]}, which works on floats. Use visionrig.load."
        )
    model = _WithNormalization(network, preprocessing.normalize).eval()
    example = (torch.zeros(2, *preprocessing.eval_shape),)  # A size of 1 would be fixed.
    outputs = [output] if isinstance(output, str) else list(output)
    notes = json.dumps(_notes(run, preprocessing, outputs) | task.export_notes(), indent=2)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
            drop_size_assertions(program)  # The tracer assumes two boxes or more, in steps that take fewer.
            content = _as_onnx(program, notes, outputs) if kind == "onnx" else _as_pt2(program, notes)
        except Exception as error:  # The tracer raises many kinds, each with pages of advice.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise UserError(f"torch cannot export this model: {cause}") from None
    return content, notes


def _as_onnx(program: torch.export.ExportedProgram, notes: str, outputs: list[str]) -> bytes:
    exported = torch.onnx.export(
        program, input_names=["images"], output_names=outputs, dynamic_shapes=({0: "batch"},), verbose=False
    )
    assert exported is not None
    exported.model.metadata_props[_NOTES] = notes
    return exported.model_proto.SerializeToString()


def _as_pt2(program: torch.export.ExportedProgram, notes: str) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={_NOTES: notes})
    return buffer.getvalue()


def _notes(run: StoredRun, preprocessing: Preprocessing, outputs: list[str]) -> dict[str, Any]:
    shape = preprocessing.eval_shape
    dataset = preprocessing.config.dataset
    aug = preprocessing.config_for(None).aug
    steps = []
    for step in aug.steps("eval"):
        parts = [
            repr(part) for key, part in build_steps(aug, "eval").items() if key.startswith(f"{step.key}.")
        ]
        steps += [{"step": part} for part in parts] or [{"step": step.target, **step.arguments}]
    return {
        "format": _NOTES_FORMAT,
        "classes": run.result.output_classes,
        "input": {
            "shape": ["batch", *shape],
            "dtype": "float32",
            "range": [0, 1],
            "channels": {1: "grey", 3: "RGB"}.get(shape[0], "bands"),
            **{key: value for key in ("bands", "value_range") if (value := getattr(dataset, key))},
        },
        **({"tile_scale": scale} if (scale := preprocessing.config.tile_scale) else {}),
        "resize": steps,
        "output": outputs[0],
        **({"further_outputs": outputs[1:]} if outputs[1:] else {}),
    }
