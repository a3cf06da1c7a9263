"""A device that is not there. Its tensors have values on the CPU, but keep a GPU's rules.

"meta" cannot serve for code that decides by values. This poses as MPS, whose rules are the
strictest: no operation mixes devices, nothing is float64, and there is no `take`.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves

DEVICE, CPU = torch.device("mps", 0), torch.device("cpu")


def is_on_device(tensor):
    # Its storage has the mark, which views and parameters therefore share.
    return hasattr(tensor.untyped_storage(), "is_on_fake_device")


def tensors_in(values):
    return [one for one in tree_leaves(values) if isinstance(one, Tensor)]


def is_basic_index(index):
    parts = index if isinstance(index, tuple) else (index,)
    return all(isinstance(part, int | slice) or part is ... for part in parts)


def placed(result):
    for tensor in tensors_in(result):
        assert tensor.dtype not in (torch.float64, torch.complex128), "the device has no float64"
        tensor.untyped_storage().is_on_fake_device = True
    return result


def moved(tensor, device, dtype=None, copy=False):
    to_device = is_on_device(tensor) if device is None else device.type == DEVICE.type
    changes_device = to_device != is_on_device(tensor)
    if to_device and changes_device:
        assert tensor.dtype != torch.float64, "float64 must be cast before it is sent"
    result = tensor.to(dtype or tensor.dtype, copy=copy or changes_device)
    return placed(result) if to_device else result


class FakeDevice(TorchFunctionMode):
    """Within this, in this thread, `DEVICE` exists. It may also be torch's default device."""

    def __init__(self, is_default=False):
        super().__init__()
        self.is_default = is_default

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        if name == "__get__":
            on_device = is_on_device(arguments[0])
            answers = {"device": DEVICE if on_device else CPU, "is_cpu": not on_device}
            attribute = function.__self__.__name__
            return answers[attribute] if attribute in answers else function(*arguments)
        if name in ("__set__", "_parse_to", "_has_compatible_shallow_copy_type", "device"):
            return function(*arguments, **options)
        if name == "cpu":
            return moved(arguments[0], CPU)
        if name == "to":
            tensor, *targets = arguments
            copy = options.pop("copy", False)
            if targets and isinstance(like := targets[0], Tensor):
                return moved(tensor, DEVICE if is_on_device(like) else CPU, like.dtype, copy)
            return moved(tensor, *torch._C._nn._parse_to(*targets, **options)[:2], copy)

        inputs = tensors_in((arguments, options))
        on_device = any(map(is_on_device, inputs))
        device = options.pop("device", None)
        if device is None and self.is_default and function in _device_constructors():
            device = DEVICE
        if device is not None:
            result = function(*arguments, **options, device=CPU)
            if name in ("as_tensor", "asarray"):
                result = result.clone()
            return placed(result) if torch.device(device).type == DEVICE.type else result

        if name == "copy_" or (name == "__setitem__" and is_basic_index(arguments[1])):
            return function(*arguments, **options)  # these copy from any device
        if name in ("__getitem__", "__setitem__"):
            # A tensor on a device may be indexed from the host, but not the other way round.
            assert is_on_device(arguments[0]) or not on_device, f"{name} mixes devices"
            inputs = tensors_in(arguments[::2])
        if on_device:
            assert name not in ("take", "numpy", "__array__"), f"the device has no {name}"
            assert all(is_on_device(one) or not one.ndim for one in inputs), f"{name} mixes devices"
        result = function(*arguments, **options)
        return placed(result) if on_device else result
