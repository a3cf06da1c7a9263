"""Image labels follow the stack through flips and crops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._program.gather import DevicePlan
from multiled.transforms._program.plan import Plan


class LabelFrame(NamedTuple):
    zoom: int  # label pixels to a pixel of the stack
    channels_last: bool


def label_frame(shape: tuple[int, ...], size: Sequence[int]) -> LabelFrame | None:
    """Return how one label of this shape lies over a frame; None if it is no image of it."""
    if len(shape) not in (2, 3):
        return None
    for channels_last, sides in ((False, shape[-2:]), (True, shape[:2])):
        zoom = sides[0] // size[0]
        if zoom and sides == (zoom * size[0], zoom * size[1]):
            return LabelFrame(zoom, channels_last)
    return None


def planes_first(label: Tensor, size: Sequence[int]) -> Tensor:
    """Return one label of frames of this size as (..., H, W)."""
    frame = label_frame(tuple(label.shape), size)
    return label.movedim(2, 0) if frame is not None and frame.channels_last else label


def resized(shape: tuple[int, ...], old: tuple[int, int], new: tuple[int, int]) -> tuple[int, ...]:
    """Return an image label's shape once its frame has gone from `old` to `new`."""
    zoom, channels_last = _frame_of(shape, old)
    sides = (zoom * new[0], zoom * new[1])
    return (*sides, shape[2]) if channels_last else (*shape[:-2], *sides)


def as_mask(y: Tensor, name: object) -> Tensor:
    """Return a mask as int64, and refuse one that would have to be rounded."""
    mask = y.long()
    if y.is_floating_point() and (changed := mask != y).any():
        raise InputError(
            f"{name} holds {y[changed][0].item():g}, and a mask must hold whole numbers. "
            'Resize masks by their nearest pixel, or pass label_kind="image".'
        )
    return mask


class FollowingLabels:
    """Some rows of a tensor of image labels, cut and turned as a plan does their stacks."""

    def __init__(self, labels: Tensor, rows: Array, plan: Plan) -> None:
        zoom, channels_last = _frame_of(tuple(labels.shape[1:]), plan.frame)
        self._is_plane, self._channels_last = labels.ndim == 3, channels_last
        if self._is_plane:
            self._planes = labels[:, None]
        else:
            self._planes = labels.movedim(3, 1) if channels_last else labels
        label_plan = Plan.unchanged(rows, tuple(self._planes.shape))._replace(
            corners=plan.corners * zoom,
            turns=plan.turns,
            size=(plan.size[0] * zoom, plan.size[1] * zoom),
        )
        self._plan = DevicePlan(label_plan, labels.device)

    def take(self, span: slice) -> Tensor:
        """Return the labels of a span of the plan's samples, in new memory."""
        out = self._plan.gather(self._planes, span)
        if self._is_plane:
            return out[:, 0]
        return out.movedim(1, 3).contiguous() if self._channels_last else out


def follow(y: Tensor, plan: Plan) -> Tensor:
    """Cut and turn a batch of image labels as `plan` does the stacks."""
    if plan.keeps_pixels:
        return y
    return FollowingLabels(y, np.arange(len(y)), plan).take(slice(0, len(y)))


def cut_first(shape: tuple[int, ...], plan: Plan) -> tuple[list[tuple[slice, ...]], Plan] | None:
    """Return each label's window under a square crop, and the plan that is left to follow."""
    if plan.size == plan.frame or plan.size[0] != plan.size[1]:
        return None
    zoom, channels_last = _frame_of(shape, plan.frame)
    side, planes = zoom * plan.size[0], [slice(None)] * (len(shape) == 3 and not channels_last)
    windows = [
        (*planes, slice(top, top + side), slice(left, left + side))
        for top, left in (zoom * plan.corners).tolist()
    ]
    return windows, plan._replace(corners=0 * plan.corners, frame=plan.size)


def _frame_of(shape: tuple[int, ...], size: tuple[int, int]) -> LabelFrame:
    frame = label_frame(shape, size)
    if frame is None:
        raise InputError(
            f"An image label of shape {shape} cannot follow a flip or crop of {size[0]} x "
            f"{size[1]} frames. It must be (H, W), (K, H, W) or (H, W, K), with H and W the "
            "frame's or the same whole multiple of them."
        )
    return frame
