"""Turning an ONNX model's layers into 8 bits.

Convolutions get fixed ranges from training images. A transformer's activations have outliers that no fixed
range suits, so matrix products find theirs as they run.
"""

import copy
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from visionrig.errors import UserError
from visionrig.inference.exporting.running import first_line

Feeds = Sequence[dict[str, np.ndarray]]
_SMALLEST = 1024  # weights, of a layer that is worth it
_SMOOTHING = 0.75  # how much of the spread between an input's channels the weights take over


def is_convolutional(model: ModelProto) -> bool:
    """Whether fixed ranges would make it much quicker."""
    sizes = {weight.name: np.prod(weight.dims) for weight in model.graph.initializer}
    convolutions, products = (
        sum(sizes[node.input[1]] for node in _list_layers(model, kind)) for kind in ("Conv", "MatMul")
    )
    return convolutions > products


def write_int8(model: ModelProto, feeds: Feeds, file: Path, fixes_ranges: bool) -> None:
    """Without `fixes_ranges`, only the weights of the convolutions are int8."""
    model = copy.deepcopy(model)
    del model.graph.value_info[:]  # torch's shapes contradict those that the quantiser infers.
    with _quietly():
        _smooth_products(model, feeds)
        model = _with_fixed_ranges(model, feeds, file) if fixes_ranges else _with_small_weights(model)
        names = [node.name for node in _list_layers(model, "MatMul", "Gemm")]
        # It renames each Gemm, and takes an empty list for all nodes.
        chosen = [*names, *(f"{name}_MatMul" for name in names), "none"]
        quantize_dynamic(
            model, file, op_types_to_quantize=["MatMul"], nodes_to_quantize=chosen, per_channel=True
        )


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


def _list_layers(model: ModelProto, *kinds: str) -> list[NodeProto]:
    large = {weight.name for weight in model.graph.initializer if np.prod(weight.dims) >= _SMALLEST}
    return [node for node in model.graph.node if node.op_type in kinds and node.input[1] in large]


def _smooth_products(model: ModelProto, feeds: Feeds) -> None:
    """SmoothQuant (Xiao et al., 2023): an input's large channels shrink, and their weights grow to match."""
    weights = {weight.name: weight for weight in model.graph.initializer}
    users: dict[str, list[NodeProto]] = {}  # A weight serves several views of an image.
    for node in _list_layers(model, "MatMul"):
        if len(weights[node.input[1]].dims) == 2:
            users.setdefault(node.input[1], []).append(node)
    uses = Counter(name for node in model.graph.node for name in node.input)
    users = {name: nodes for name, nodes in users.items() if uses[name] == len(nodes)}
    peaks = _find_peaks(model, feeds, list({nodes[0].input[0] for nodes in users.values()})) if users else {}
    for name, nodes in users.items():
        values = numpy_helper.to_array(weights[name])
        if (peak := peaks[nodes[0].input[0]]).any():
            weight_peak = np.abs(values).max(1)
            scale = peak.clip(min=1e-4) ** _SMOOTHING / weight_peak.clip(min=1e-4) ** (1 - _SMOOTHING)
            weights[name].CopyFrom(numpy_helper.from_array(values * scale[:, None], name))
            model.graph.initializer.append(numpy_helper.from_array(1 / scale, f"{name}.smoothing"))
            for node in nodes:
                inputs = [node.input[0], f"{name}.smoothing"]
                smoothing = helper.make_node("Mul", inputs, [f"{node.name}.smooth"])
                model.graph.node.insert(list(model.graph.node).index(node), smoothing)
                node.input[0] = smoothing.output[0]


def _find_peaks(model: ModelProto, feeds: Feeds, names: list[str]) -> dict[str, np.ndarray]:
    """For each of these tensors, the largest size that each place along its last axis has had."""
    probed = copy.deepcopy(model)
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(probed.SerializeToString(), providers=["CPUExecutionProvider"])
    peaks: dict[str, np.ndarray] = {}
    for feed in feeds:
        for name, values in zip(names, session.run(names, feed), strict=True):
            peak = np.abs(values).reshape(-1, values.shape[-1]).max(0, initial=0)
            peaks[name] = np.maximum(peaks.get(name, peak), peak)
    return peaks


def _with_fixed_ranges(model: ModelProto, feeds: Feeds, file: Path) -> ModelProto:
    convolutions = _list_layers(model, "Conv")
    results = {node.output[0] for node in convolutions}
    rectifiers = [node for node in model.graph.node if node.op_type == "Relu" and node.input[0] in results]
    quantize_static(
        model,
        file,
        SimpleNamespace(get_next=partial(next, iter(feeds), None)),
        op_types_to_quantize=["Conv", "Relu"],
        nodes_to_quantize=[node.name for node in (*convolutions, *rectifiers)],
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )
    return onnx.load(file)


def _with_small_weights(model: ModelProto) -> ModelProto:
    """A runtime turns them back into floats as it loads the file."""
    names = {node.input[1] for node in _list_layers(model, "Conv")}
    for weight in [weight for weight in model.graph.initializer if weight.name in names]:
        name, values = weight.name, numpy_helper.to_array(weight)
        scale = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True).clip(min=1e-12) / 127
        weight.CopyFrom(numpy_helper.from_array(np.rint(values / scale).astype(np.int8), f"{name}.int8"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name]))
        cast = helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=TensorProto.FLOAT)
        model.graph.node.insert(0, cast)
    return model
