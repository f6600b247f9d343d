"""A pretended accelerator, which finds on a CPU the faults that a CUDA or an Apple GPU would show.

Every tensor really lies on the CPU, so runs compute their true results. The memory of those that were sent to
the pretended device carries a mark, and they answer `.device` and `.is_cuda` accordingly. One mode watches
the calls of torch's Python functions, and another the kernels that those calls lead to.
"""

import functools
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from visionrig.augment import normalize
from visionrig.models import dense
from visionrig.training import devices
from visionrig.training.loop import TrainingLoop

CPU = torch.device("cpu")


def _always(*_):
    return True


def _kernels(*names, when=_always):
    return dict.fromkeys(names, when)


# What `torch.use_deterministic_algorithms` lists as having no deterministic CUDA kernel, by its name there.
NONDETERMINISTIC = {
    "AvgPool3d": _kernels("avg_pool3d_backward"),
    "AdaptiveAvgPool2d": _kernels("_adaptive_avg_pool2d_backward"),
    "AdaptiveAvgPool3d": _kernels("_adaptive_avg_pool3d_backward"),
    "AdaptiveMaxPool2d": _kernels("adaptive_max_pool2d_backward"),
    "MaxPool3d": _kernels("max_pool3d_with_indices_backward"),
    "FractionalMaxPool2d": _kernels("fractional_max_pool2d_backward"),
    "FractionalMaxPool3d": _kernels("fractional_max_pool3d_backward"),
    **dict.fromkeys(("MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d"), _kernels("max_unpool2d", "max_unpool3d")),
    "interpolate": _kernels(
        *(f"upsample_{mode}_backward" for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
        *(f"_upsample_{mode}_aa_backward" for mode in ("bilinear2d", "bicubic2d")),
    ),
    **{f"ReflectionPad{n}d": _kernels(f"reflection_pad{n}d_backward") for n in (1, 2, 3)},
    # Only the loss over maps adds atomically, and only when it is reduced.
    "NLLLoss": _kernels("nll_loss2d_forward", when=lambda *arguments: arguments[3] != 0),
    "CTCLoss": _kernels("_ctc_loss_backward"),
    "EmbeddingBag": _kernels("_embedding_bag_backward", when=lambda *arguments: arguments[8] == 2),
    "put_": _kernels("put_"),
    "histc": _kernels("histc"),
    "bincount": _kernels("bincount", when=lambda values, weights=None, *_: weights is not None),
    **dict.fromkeys(("median", "kthvalue"), _kernels("median", "kthvalue", when=lambda *each: len(each) > 1)),
    "grid_sample": _kernels("grid_sampler_2d_backward", "grid_sampler_3d_backward"),
    "cumsum": _kernels("cumsum", when=lambda values, *_: values.is_floating_point()),
    "scatter_reduce": _kernels("scatter_reduce", "scatter_reduce_", when=lambda *each: "prod" in each[4:]),
    "resize_": _kernels("resize_", when=lambda values, *_: values.is_quantized),
}
_NONDETERMINISTIC = {name: when for kernels in NONDETERMINISTIC.values() for name, when in kernels.items()}

# MPS does without these. torch picks the first two for the CPU alone, and adds the last from Python.
_NOT_NEEDED_ON_MPS = (
    "mkldnn_",
    "_scaled_dot_product_flash_attention_for_cpu",
    "native_group_norm_backward",
)
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__repr__", "__format__"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}
_FROM_DATA = {"tensor", "as_tensor", "new_tensor"}
_NO_VALUES = {"_has_compatible_shallow_copy_type", "_parse_to", "device", "view_as", "expand_as", "__set__"}


def _tensors_in(values):
    """torch's `tree_leaves` would take a third of these tests' time."""
    for each in values:
        if isinstance(each, Tensor):
            yield each
        elif isinstance(each, tuple | list | dict):
            yield from _tensors_in(each.values() if isinstance(each, dict) else each)


@dataclass(frozen=True)
class Fault:
    kind: str
    what: str
    where: str  # the innermost line outside torch itself

    def __repr__(self):
        return f"{self.kind}: {self.what} at {self.where}"


class Accelerator(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.faults = set()
        self.kernels_run = 0
        self.in_step = False
        self._memory = set()
        self._pinned = set()

    def holds(self, tensor):
        return StorageWeakRef(tensor.untyped_storage()) in self._memory

    def report(self, kind, what):
        frame, inner = sys._getframe(), (__file__, str(Path(torch.__file__).parent / "_")[:-1])
        while frame.f_code.co_filename.startswith(inner):
            frame = frame.f_back
        self.faults.add(Fault(kind, what, f"{Path(frame.f_code.co_filename).as_posix()}:{frame.f_lineno}"))

    def wait(self, what):
        """Copies to MPS always block, so only CUDA's waits count."""
        if self.in_step and self.device.type == "cuda":
            self.report("wait", what)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        tensors = list(_tensors_in((*args, *kwargs.values())))
        marked = [each for each in tensors if self.holds(each)]
        if name == "__get__":
            return self._attribute(function, args[0], bool(marked))
        if name in _NO_VALUES:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, args, kwargs)
        if name == "pin_memory":
            self._pinned.add(StorageWeakRef((pinned := args[0].clone()).untyped_storage()))
            return pinned
        on_device = bool(marked)
        if kwargs.get("device") is not None:
            on_device, kwargs["device"] = self._is_own(kwargs["device"]), CPU
        if name == "numpy" and kwargs.get("force"):
            return self._moved("cpu", args, {}).numpy(force=True)
        if name == "copy_" and self.holds(args[0]) != self.holds(args[1]):
            if not kwargs.get("non_blocking"):
                self.wait("a blocking copy")
            return function(*args, **kwargs)
        if not on_device:
            return function(*args, **kwargs)
        self._check_call(name, args, [each for each in tensors if not self.holds(each)])
        with _Kernels(self, name):
            result = function(*args, **kwargs)
        return self._mark(result.clone() if name == "as_tensor" and not marked else result)

    def _check_call(self, name, args, on_host):
        on_host = [each for each in on_host if each.ndim]  # A single number goes with any device.
        if name in ("numpy", "__array__"):
            self.report("mixed devices", "numpy cannot read a device's memory")
        elif name in _READS:
            self.wait(name)
        elif name in _FROM_DATA:
            if not (name == "as_tensor" and isinstance(args[0], Tensor) and not on_host):
                self.wait(f"{name}, which makes a blocking copy")
        elif name in _INDEXING and self.holds(args[0]):
            # Indices and assigned values may come from the host, and are copied.
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if on_host or any(isinstance(each, list) or hasattr(each, "flags") for each in index):
                self.wait("indexing from the host, which makes a blocking copy")
        elif on_host and not name.endswith("_like"):
            self.report("mixed devices", name)

    def _attribute(self, getter, tensor, marked):
        answers = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        name = getattr(getter.__self__, "__name__", "")
        if marked and name in answers:
            return answers[name]
        return self._mark(getter(tensor)) if marked else getter(tensor)

    def _moved(self, name, args, kwargs):
        tensor, *args = args
        copy, was_marked = kwargs.pop("copy", False), self.holds(tensor)
        if args and isinstance(args[0], Tensor):
            args[:1] = self.device if self.holds(args[0]) else CPU, args[0].dtype
        args = [name] if name in ("cpu", "cuda") else args
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        marked = was_marked if device is None else self._is_own(device)
        if marked != was_marked and not non_blocking:
            self.wait("a blocking copy")
        elif marked and not was_marked and tensor.nbytes < 1 << 22:
            # More than that is a whole set. It is copied once, which may be in a resume's first step.
            is_pinned = StorageWeakRef(tensor.untyped_storage()) in self._pinned
            if not is_pinned:
                self.wait("a copy from memory that is not pinned")
        layout = layout or torch.preserve_format
        result = tensor.to(dtype=dtype, memory_format=layout, copy=copy or marked != was_marked)
        return self._mark(result) if marked else result

    def _is_own(self, device):
        return torch.device(device).type == self.device.type

    def _mark(self, value):
        for tensor in _tensors_in([value]):
            self._memory.add(StorageWeakRef(tensor.untyped_storage()))
            if tensor.dtype == torch.float64 and self.device.type == "mps":
                self.report("float64", "a tensor")
        return value


class _Kernels(TorchDispatchMode):
    """Watches the kernels of one call on the pretended device, which may be a whole backward pass."""

    def __init__(self, accelerator, call):
        super().__init__()
        self.accelerator, self.call = accelerator, call

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        self.accelerator.kernels_run += 1
        check = self._check_for_cuda if self.accelerator.device.type == "cuda" else self._check_for_mps
        check(kernel, kernel.overloadpacket.__name__, args, kwargs or {})
        return kernel(*args, **(kwargs or {}))

    def _check_for_cuda(self, kernel, name, args, kwargs):
        unrepeatable = name in _NONDETERMINISTIC and _NONDETERMINISTIC[name](*args)
        if unrepeatable and torch.are_deterministic_algorithms_enabled():
            self.accelerator.report("nondeterministic", name)
        if name == "index" or "index_put" in name:
            masks = [each for each in args[1] if each is not None and each.dtype == torch.bool]
            fills = name != "index" and len(args[1]) == 1 and args[2].numel() == 1
            if masks and not fills and self.call != "backward":  # Its forward pass has been reported.
                self.accelerator.wait("boolean indexing")
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(kernel.tags):
            # one_hot checks its labels' range on a CPU alone, and a number on the host is read for nothing.
            free = self.call == "one_hot" or not self.accelerator.holds(args[0])
            if name != "_local_scalar_dense" or not free:
                self.accelerator.wait(name)

    def _check_for_mps(self, kernel, name, args, kwargs):
        report = self.accelerator.report
        if any(each.dtype == torch.float64 and each.ndim for each in _tensors_in(args)):
            report("float64", name)
        if kernel.name().removeprefix("aten::") in lacking_on_mps() and not name.startswith(
            _NOT_NEEDED_ON_MPS
        ):
            report("no kernel", name)
        if name == "native_batch_norm_backward" and not args[1].is_contiguous():
            report("wrong on MPS", "batch norm's gradient for a map that is not contiguous")
        if name.startswith("_fused_") and kwargs.get("grad_scale") is not None:
            report("wrong on MPS", "a fused optimiser with a loss scale")
        if "index_put" in name and self.call != "backward" and torch.are_deterministic_algorithms_enabled():
            report("serial on MPS", name)


@functools.cache
def lacking_on_mps():
    """The operators that the installed torch has for the CPU and not for MPS, by its own table of them."""
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_bytes()
    entries = {each["func"].partition("(")[0]: each for each in yaml.load(text, yaml.CSafeLoader)}

    def backends(entry):
        delegate = entries.get(entry.get("structured_delegate"), {})
        return " ".join([*entry.get("dispatch", ()), *delegate.get("dispatch", ())]).replace(",", "").split()

    return {
        name
        for name, entry in entries.items()
        if "CPU" in (own := backends(entry))
        and not any(each.startswith(("MPS", "Composite")) for each in own)
    }


@contextmanager
def pretended(kind):
    """Inside, `trainer.device=cuda` or `mps` works. The accelerator's `faults` should stay empty."""
    accelerator, train_step, autocast = Accelerator(kind), TrainingLoop.train_step, torch.autocast.__init__
    group_by_device = torch._C._group_tensors_by_device_and_dtype

    def watched_step(loop, batches):
        """A run's first step also makes the optimiser's state and the constants, so it is not ordinary."""
        accelerator.in_step = loop.progress.step > 0
        try:
            return train_step(loop, batches)
        finally:
            accelerator.in_step = False

    def on_the_cpu(self, device_type, *args, **kwargs):
        autocast(self, "cpu", *args, **kwargs)

    def grouped(*arguments):
        """torch sorts tensors by device in C++, which sees through the pretence."""
        return {
            (accelerator.device if accelerator.holds(group[0][0][0]) else CPU, dtype): group
            for (_, dtype), group in group_by_device(*arguments).items()
        }

    def scaler(device_type, enabled):
        real = torch.amp.GradScaler("cpu", enabled=enabled)
        real._device = device_type
        return real

    cuda = {
        "get_device_capability": lambda *_: (7, 0),
        "get_device_name": lambda *_: "a pretended GPU",
        "mem_get_info": lambda *_: (1 << 33, 1 << 33),
    }
    generator = dict.fromkeys(["manual_seed", "get_rng_state", "set_rng_state"], lambda *_: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "gpus", lambda: devices.Gpus(int(kind == "cuda")))
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        for name, stand_in in generator.items():
            patch.setattr(torch.mps, name, stand_in)
        for name, stand_in in (cuda | generator).items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped)
        patch.setattr(torch.autocast, "__init__", on_the_cpu)
        patch.setattr(torch, "GradScaler", scaler)
        for constants in (normalize._filling, dense._weights):  # A real device must not inherit them.
            module = sys.modules[constants.__module__]
            patch.setattr(module, constants.__name__, functools.cache(constants.__wrapped__))
        patch.setattr(TrainingLoop, "train_step", watched_step)
        with accelerator:
            yield accelerator
