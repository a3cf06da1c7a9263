"""The base of the built-in transforms."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of, whole_number
from multiled.transforms._base.choices import LabelKind
from multiled.transforms._base.errors import InputError, InputTypeError
from multiled.transforms._geometry.brightness import Brightness, probe_region
from multiled.transforms._geometry.layout import LedLayout, layout_for
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import as_mask, label_frame
from multiled.transforms._program.spec import LABEL_KINDS, NO_LABEL, BatchSpec
from multiled.transforms._program.steps import Step, run_steps

BoundSteps = tuple[list[Step], BatchSpec]

# Layouts do not depend on the image, so a frame that any crop fits in stands for it.
_ANY_FRAME = (2**31, 2**31)


class Transform:
    """A transform that knows the LEDs. It is never changed by being used."""

    def _bind(self, spec: BatchSpec) -> BoundSteps:
        """Return the steps that do the work on such batches, and what comes out of them."""
        raise NotImplementedError

    def output_layout(self, layout: LedLayout) -> LedLayout:
        """Say which channels come out.

        Parameters
        ----------
        layout : LedLayout
            That of the channels that go in.

        Returns
        -------
        LedLayout
            That of the channels that this transform makes of them.
        """
        return self._bind(spec_without_data(layout))[1].layout

    def __call__(
        self,
        x: Any,
        y: Any = None,
        *,
        layout: LedLayout | None = None,
        seed: int = 0,
        label_kind: LabelKind | None = None,
    ) -> tuple[Tensor, Any]:
        """Transform a batch or a sample.

        Parameters
        ----------
        x : (B, C, H, W) or (C, H, W) array or tensor
            The stacks.
        y : array or tensor, optional
            Their labels.
        layout : LedLayout, optional
            The LED behind each channel.
        seed : int
            Fixes random draws.
        label_kind : {"class", "image", "mask", "value"}, optional
            By default a `y` of the frame's size, or a whole multiple of it, is an image.

        Returns
        -------
        x, y : tensor
            New tensors, on the device of `x`.
        """
        stacks, labels = as_tensor(x), None if y is None else as_tensor(y)
        if stacks.ndim not in (3, 4) or 0 in stacks.shape:
            raise InputError(f"x must be (B, C, H, W) or (C, H, W), got {tuple(stacks.shape)}")
        single = stacks.ndim == 3
        if single:
            stacks, labels = stacks[None], None if labels is None else labels[None]
        count, channels, height, width = stacks.shape
        if labels is None:
            labels, kind = stacks.new_empty(count, 0), NO_LABEL
        elif labels.shape[:1] != (count,):
            raise InputError(f"x has {count} samples, but y has shape {tuple(labels.shape)}")
        elif label_kind is None:
            is_image = label_frame(tuple(labels.shape[1:]), (height, width)) is not None
            kind = "image" if is_image else "value"
        else:
            kind = one_of("label_kind", label_kind, LABEL_KINDS)
            labels = as_mask(labels, "y") if kind == "mask" else labels

        layout = layout_for(channels, layout)
        brightness = Brightness(lambda: probe_stacks(stacks), layout)
        steps, _ = self._bind(
            BatchSpec(layout, (height, width), kind, tuple(labels.shape[1:]), brightness)
        )
        draws = Draws(
            whole_number("seed", seed, None), 0, np.arange(count), np.zeros(count, np.int64)
        )
        new_x, new_y = run_steps(steps, stacks.clone(), labels.clone(), draws)
        if single:
            new_x, new_y = new_x[0], new_y[0]
        return new_x, None if y is None else new_y


class TrainableLayer(torch.nn.Module):
    """A layer that belongs in a model, and is refused as a data set's transform."""

    in_a_loader: ClassVar[str]  # what to use there instead


def bind_transform(transform: Transform, spec: BatchSpec) -> BoundSteps:
    """Bind a transform. This is no method of it, since its methods are public."""
    return transform._bind(spec)  # noqa: SLF001


def spec_without_data(layout: LedLayout) -> BatchSpec:
    return BatchSpec(layout, _ANY_FRAME, "image", _ANY_FRAME)


def spec_for_stacks(stacks: Tensor | Array, layout: LedLayout) -> BatchSpec:
    """Return a spec that knows the brightness of these stacks, and nothing of their labels."""
    brightness = Brightness(lambda: probe_stacks(stacks), layout)
    return spec_without_data(layout)._replace(brightness=brightness)


def probe_stacks(stacks: Tensor | Array) -> Array:
    samples, rows, cols = probe_region(tuple(stacks.shape))
    return as_tensor(stacks[samples.tolist(), :, rows, cols]).detach().float().cpu().numpy()


def as_tensor(values: Any) -> Tensor:
    """Return a tensor that torch's operations accept. Anything but a tensor is copied."""
    if isinstance(values, Tensor):
        is_unsigned = values.dtype in (torch.uint16, torch.uint32, torch.uint64)
        return values.long() if is_unsigned else values
    array = np.asarray(values)
    return torch.from_numpy(array.astype(_type_for_torch(array.dtype), order="C"))


def _type_for_torch(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Choose by kind and size, since torch knows only one of numpy's types for each.

    On Windows, longdouble equals float64 and uintc equals uint32, yet each is a type of its own.
    """
    if dtype.kind not in "biufc":
        raise InputTypeError(f"A transform takes numbers, got {dtype}. Convert them first.")
    if dtype.kind == "u" and dtype.itemsize > 1:
        return np.dtype(np.int64)
    return np.dtype(f"{dtype.kind}{min(dtype.itemsize, 16 if dtype.kind == 'c' else 8)}")
