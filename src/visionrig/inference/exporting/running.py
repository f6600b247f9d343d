"""An exported ONNX file on new images."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from visionrig.data.stores.images import Images
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.instances import Instances
from visionrig.data.targets.masks import Mask
from visionrig.data.targets.poses import Poses, Skeleton
from visionrig.data.targets.run_lengths import pack
from visionrig.errors import UnreadableImage, UserError, require_extra
from visionrig.inference.answering import Answering, Result
from visionrig.inference.exporting.framing import Frame, Framing, as_batch
from visionrig.inference.exporting.graph import Named, finalize, map_to_original
from visionrig.inference.inputs import in_batches, list_images, open_picture
from visionrig.models.detections import as_boxes
from visionrig.system.threads import map_in_threads
from visionrig.tasks.answers import Answer, name_classes, name_numbers, name_objects, name_tags, show_mask

NOTES, NOTES_FORMAT = "visionrig.json", 1
_AT_ONCE = 8  # images for each thread


class OnnxModel:
    def __init__(self, file: Path) -> None:
        require_extra("onnxruntime", "onnx", "Running an ONNX file")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4
        # torch's threads need the cores between two calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its own kinds have no common base.
            raise UserError(f"onnxruntime cannot load {file}: {first_line(error)}") from None

    @property
    def notes(self) -> str | None:
        return self._session.get_modelmeta().custom_metadata_map.get(NOTES)

    def __call__(self, images: Tensor) -> Named:
        outputs = self._session.run(None, {"images": images.contiguous().numpy()})
        names = (output.name for output in self._session.get_outputs())
        return dict(zip(names, map(torch.from_numpy, outputs), strict=True))


class ExportedPredictor(Answering):
    """For a file without its preprocessing, this does what `--with-preprocessing` would have built in."""

    def __init__(self, file: Path) -> None:
        self.model = OnnxModel(file)
        self.notes = json.loads(self.model.notes or "{}")
        if self.notes.get("format") != NOTES_FORMAT:
            raise UserError(f"{file} was not written by visionrig export, or by a later visionrig than this.")
        self.classes = self.notes["classes"]
        self.table = self.notes.get("table", {})
        self.framing = _read_framing(self.notes, file)
        self._channels = 1 if self.notes["input"]["channels"] == "grey" else 3

    def answer(self, inputs: Any, top_k: int) -> Iterator[Result]:
        threads = torch.get_num_threads()
        for batch in in_batches(list_images(inputs), _AT_ONCE * threads):
            yield from map_in_threads(partial(self._answer, top_k), batch, threads=threads)

    def _answer(self, top_k: int, source: Any) -> Result:
        try:
            store = open_picture(source)
            outputs = self.compute_outputs(store, 0)
        except (UnreadableImage, UserError) as error:
            return source, None, str(error)
        return source, store, self._format_answer(outputs, top_k)

    def prepare(self, store: Images, row: int) -> tuple[Tensor, Frame | None]:
        """The file's input and, unless the file maps its own outputs back, where the picture lies in that."""
        if self.framing is None:
            return as_batch(store.open(row), self._channels), None
        pixels, frame = self.framing.read(store, row, self._channels)
        if list(pixels.shape[1:]) != (shape := self.notes["input"]["shape"][1:]):
            raise UserError(f"The exported file takes only images of {shape[2]} × {shape[1]} pixels.")
        return pixels, frame

    def compute_outputs(self, store: Images, row: int) -> Any:
        """As the task's own are, for a batch of this one image."""
        images, frame = self.prepare(store, row)
        outputs = self.model(images)
        if frame:
            outputs = finalize(map_to_original(outputs, frame))
        if "boxes" in outputs:
            return [self._as_objects(outputs, tuple(store.sizes[row].tolist()))]
        ((name, values),) = outputs.items()
        if name == "probabilities":
            return values.double().logit(1e-15).float() if "thresholds" in self.notes else values.log()
        return list(values) if name == "mask" else values

    def _as_objects(self, outputs: Named, size: tuple[int, int]) -> Boxes:
        boxes = as_boxes(outputs["boxes"])
        if "masks" in outputs:
            whole = slice(0, None), slice(0, None)
            masks = [pack(mask, whole, size) for mask in outputs["masks"].numpy()]
            objects = Instances.of(boxes, masks, size)
            return objects.only(objects.areas > 0)
        if "keypoints" in outputs:
            table = outputs["keypoints"].numpy()
            return Poses.guessed(boxes, table[..., :2], table[..., 2], Skeleton(**self.notes["skeleton"]))
        return boxes

    def _format_answer(self, outputs: Any, top_k: int) -> Answer:
        name = self.notes["output"]
        if name == "boxes":
            return name_objects(outputs[0], self.classes)
        if isinstance(outputs, list):
            return show_mask(Mask(outputs[0].numpy()))
        if "thresholds" in self.notes:
            chances = outputs.sigmoid()
            return name_tags(chances > torch.tensor(self.notes["thresholds"]), chances, self.classes)[0]
        if name in ("logits", "probabilities"):
            return name_classes(outputs, self.classes, top_k)[0]
        if name == "numbers":
            return name_numbers(outputs, self.classes)[0]
        if name in ("density", "count"):
            return {"count": round(float(outputs), 3)}
        if name == "embedding":
            return {name: outputs[0].numpy()}
        raise UserError(f"predict cannot word this file's output '{name}'. Give it the run.")


def _read_framing(notes: dict[str, Any], file: Path) -> Framing | None:
    try:
        if "tile_scale" in notes or "value_range" in notes["input"] or notes["input"]["channels"] == "bands":
            raise UserError("it takes one tile, or values that are no bytes")
        return None if notes["input"]["dtype"] == "uint8" else Framing(notes["resize"])
    except UserError as error:
        raise UserError(f"Only its run can prepare images for {file.name}, because {error}.") from None


def first_line(error: BaseException) -> str:
    """Of its deepest cause."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
