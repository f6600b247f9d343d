"""An ONNX file in 8 bits, and what that gains and costs.

Convolutions get fixed ranges from training images. A transformer's activations have outliers that no fixed
range suits, so matrix products find theirs as they run.
"""

import copy
import logging
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from visionrig.data.imageset import ImageSet
from visionrig.errors import UserError
from visionrig.inference.exporting.running import ExportedPredictor, first_line
from visionrig.models.evaluating import evaluating
from visionrig.randomness import Draws
from visionrig.runs.scores import figure
from visionrig.system.console import align_columns, log, progress_bar, say
from visionrig.training.evaluation import join_records, score

_CALIBRATING, _SCORED, _TIMED = 64, 1000, 15  # images
_SMALLEST = 1024  # weights, of a layer that is worth it
_HARMLESS = 0.005  # a loss of score, or a share of one that is above 1


class _Figures(NamedTuple):
    megabytes: float
    milliseconds: float
    score: float


def quantize(file: Path, task: Any, data: ImageSet, higher_is_better: bool) -> None:
    """In place. It prints the figures of both forms."""
    import onnx

    part = "val" if data.counts["val"] else "train"
    rows = _some_rows(data, part, _SCORED)
    full = ExportedPredictor(file)
    feeds = (full.prepare(data.images.open(row))[0] for row in _some_rows(data, "train", _CALIBRATING))
    before = _measure(file, task, data, rows)
    model = onnx.load(file)
    del model.graph.value_info[:]  # torch's shapes contradict those that the quantiser infers.
    convolutions = _list_layers(model, "Conv")
    sign = 1 if higher_is_better else -1
    with _quietly():
        _quantize_products(_with_fixed_ranges(model, convolutions, feeds, file), file)
        after = _measure(file, task, data, rows)
        if convolutions and sign * (before.score - after.score) > _HARMLESS * max(1, abs(before.score)):
            other = file.with_name(f"other {file.name}")
            _quantize_products(_with_small_weights(model, convolutions), other)
            if sign * (figures := _measure(other, task, data, rows)).score > sign * after.score:
                log.info(
                    f"Convolutions in int8 would score {figure(after.score)}, so only their weights are int8."
                )
                after = figures
                other.replace(file)
            other.unlink(missing_ok=True)
    header = "", "MB", "ms for an image", f"{part}/{task.monitor} of {len(rows):,} images"
    table = [
        (name, f"{own.megabytes:.1f}", f"{own.milliseconds:.1f}", figure(own.score))
        for name, own in (("fp32", before), ("int8", after))
    ]
    say("\n".join(align_columns(header, table, 1)))


def _some_rows(data: ImageSet, part: str, count: int) -> list[int]:
    rows = data.rows(part)
    return rows[Draws.of("quantizing").permutation(len(rows))[:count]].tolist()


@contextmanager
def _quietly() -> Iterator[None]:
    """onnxruntime gives advice through the root logger, and raises many kinds of error."""
    root = logging.getLogger()
    root.addFilter(silence := lambda _: False)
    root.addHandler(handler := logging.NullHandler())
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        raise UserError(f"onnxruntime cannot quantise this model: {first_line(error)}") from None
    finally:
        root.removeFilter(silence)
        root.removeHandler(handler)


def _list_layers(model: Any, *kinds: str) -> list[Any]:
    large = {weight.name for weight in model.graph.initializer if np.prod(weight.dims) >= _SMALLEST}
    return [node for node in model.graph.node if node.op_type in kinds and node.input[1] in large]


def _with_fixed_ranges(model: Any, convolutions: list[Any], feeds: Iterator[Any], file: Path) -> Any:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    if not convolutions:
        return model
    results = {node.output[0] for node in convolutions}
    rectifiers = [node for node in model.graph.node if node.op_type == "Relu" and node.input[0] in results]
    batches = ({"images": images.contiguous().numpy()} for images in feeds)
    quantize_static(
        copy.deepcopy(model),
        file,
        SimpleNamespace(get_next=lambda: next(batches, None)),
        op_types_to_quantize=["Conv", "Relu"],
        nodes_to_quantize=[node.name for node in (*convolutions, *rectifiers)],
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )
    return onnx.load(file)


def _with_small_weights(model: Any, convolutions: list[Any]) -> Any:
    """A runtime turns them back into floats as it loads the file."""
    from onnx import TensorProto, helper, numpy_helper

    names = {node.input[1] for node in convolutions}
    for weight in [weight for weight in model.graph.initializer if weight.name in names]:
        name, values = weight.name, numpy_helper.to_array(weight)
        scale = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True).clip(min=1e-12) / 127
        weight.CopyFrom(numpy_helper.from_array(np.rint(values / scale).astype(np.int8), f"{name}.int8"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name]))
        model.graph.node.insert(
            0, helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=TensorProto.FLOAT)
        )
    return model


def _quantize_products(model: Any, file: Path) -> None:
    """Their weights get 7 bits, because the sums of 8 would overflow on a processor without VNNI."""
    from onnxruntime.quantization import quantize_dynamic

    names = [node.name for node in _list_layers(model, "MatMul", "Gemm")]
    quantize_dynamic(
        copy.deepcopy(model),
        file,
        op_types_to_quantize=["MatMul"],
        nodes_to_quantize=[*names, *(f"{name}_MatMul" for name in names), "none"],  # It renames each Gemm.
        per_channel=True,
        reduce_range=True,
    )


def _measure(file: Path, task: Any, data: ImageSet, rows: list[int]) -> _Figures:
    milliseconds = _time_one(ExportedPredictor(file), data.images.open(rows[0]))
    return _Figures(file.stat().st_size / 1e6, milliseconds, score_file(file, task, data, rows))


def score_file(file: Path, task: Any, data: ImageSet, rows: list[int]) -> float:
    """By the task's monitor."""
    predictor = ExportedPredictor(file)
    records = []
    with evaluating(), progress_bar("Scoring", len(rows)) as advance:
        for row in rows:
            outputs = predictor.compute_outputs(data.images.open(row))
            targets = [data.targets[row]] if data.kind.spatial else data.kind.collate(data, np.array([row]))
            records.append(task.assess(outputs, targets))
            advance(1)
    return score(task, join_records(records))[task.monitor]


def _time_one(predictor: ExportedPredictor, picture: Image.Image) -> float:
    images, _ = predictor.prepare(picture)
    times = []
    for _ in range(_TIMED):
        start = time.perf_counter()
        predictor.model(images)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
