"""Stacks as the solvers take them: read a window at a time, from wherever they are."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option_of_another_command
from multiled.transforms._geometry.layout import LedLayout, layout_for
from multiled.transforms._program.constants import without_autocast
from multiled.transforms._program.transform import as_tensor
from multiled.transforms.optics._fit.faults import Board, Findings, FrameChecker

_CHECKED_AT_ONCE = 2**21  # values
_NOT_INTENSITIES = "x must hold finite, real intensities. Replace NaN and infinity first."


class Stacks:
    """One stack or a batch: a tensor, or anything with a shape that is indexed as numpy's are.

    `recorded` is what an import found in the raw frames, which their corrections may have hidden.
    `divisors` are what it divided each channel by, with the camera's offset still in it.
    """

    def __init__(
        self,
        x: Any,
        layout: LedLayout,
        device: torch.device | str | None = None,
        recorded: Findings | None = None,
        divisors: Array | None = None,
    ) -> None:
        self._x = x if hasattr(x, "shape") else np.asarray(x)
        shape = tuple(self._x.shape)
        if len(shape) not in (3, 4) or 0 in shape:
            raise InputError(f"x must be (C, H, W) or (B, C, H, W), got {shape}")
        self.is_batch = len(shape) == 4
        self.count, self.size = shape[0] if self.is_batch else 1, shape[-2:]
        layout_for(shape[-3], layout)
        # Where results go, and where the work is done.
        self.home = x.device if isinstance(x, Tensor) else torch.device("cpu")
        self.device = self.home if device is None else torch.device(device)
        self._layout, self.recorded = layout, recorded or Findings()
        self.divisors = np.ones(shape[-3]) if divisors is None else divisors

    @contextlib.contextmanager
    def plain_arithmetic(self) -> Iterator[None]:
        """Work in float32 and without gradients, whatever the caller has turned on."""
        with torch.no_grad(), without_autocast(self.device):
            yield

    def findings(self, sample: int) -> Findings:
        """Read a stack through, and return all that is wrong with it."""
        whole = slice(0, self.size[0]), slice(0, self.size[1])
        return _unless_mosaic(self.recorded).union(self.check(sample, whole))

    def check(self, sample: int, window: tuple[slice, slice]) -> Findings:
        """Run the checker on a window of the frames, a few of them at a time."""
        corner, ends = np.array([(span.start, span.stop) for span in window]).T
        step, found = max(1, _CHECKED_AT_ONCE // (ends - corner).prod()), Findings()
        for channels, board in self._colors:
            checker = FrameChecker(channels, board)
            for part in np.split(channels, np.flatnonzero(np.diff(channels // step)) + 1):
                checker.add(self.values(sample, part, window).cpu().numpy()[None])
            found = found.union(checker.findings(with_slight=True).get(0, Findings()))
        return _unless_mosaic(found)._replace(stuck_pixels=found.stuck_pixels + corner)

    @functools.cached_property
    def _colors(self) -> list[tuple[Array, Board | None]]:
        colors = self._layout.color
        by_color = (np.flatnonzero(colors == color) for color in np.unique(colors))
        return [(channels, Board.of(self._layout, channels)) for channels in by_color]

    def stuck_within(self, found: Findings, window: tuple[slice, slice]) -> Tensor:
        """Return a mask of a window's stuck pixels."""
        first, last = np.array([(span.start, span.stop) for span in window]).T
        places = found.stuck_pixels - first
        mask = np.zeros(last - first, bool)
        mask[tuple(places[((places >= 0) & (places < last - first)).all(axis=1)].T)] = True
        return torch.as_tensor(mask, device=self.device)

    def read(self, sample: int, channels: Array, window: tuple[slice, slice]) -> Tensor:
        """Return ascending channels as float32 on the working device."""
        return self.sent(self.values(sample, channels, window))

    def sent(self, values: Tensor) -> Tensor:
        if not (values := values.to(self.device)).sum().isfinite():
            raise InputError(_NOT_INTENSITIES)
        return values

    def values(self, sample: int, channels: Array, window: tuple[slice, slice]) -> Tensor:
        """Return ascending channels as float32, where the stacks are."""
        first, last = int(channels[0]), int(channels[-1])
        index = (slice(first, last + 1), *window)
        values = self._x[(sample, *index) if self.is_batch else index]
        if isinstance(values, np.ndarray) and values.dtype.kind == "u":
            values = torch.from_numpy(values.astype(np.float32, order="C"))  # and not by int64
        if (values := as_tensor(values).detach()).is_complex():
            raise InputError(_NOT_INTENSITIES)
        if len(values) > len(channels):
            values = values[(channels - first).tolist()]
        found: Tensor = values.float()
        return found


def mosaic_remedy() -> str:
    return (
        "Import one colour's pixels, with the camera's pattern and that colour, as in "
        f"{option_of_another_command('bayer', 'RGGB')} and "
        f"{option_of_another_command('plane', 'green')}."
    )


def _unless_mosaic(found: Findings) -> Findings:
    if found.mosaic:
        raise InputError(
            "The frames show a colour camera's raw Bayer mosaic, which would pass for fine detail. "
            f"{mosaic_remedy()} Of an array, keep one pixel of each 2 x 2 at twice the pixel size."
        )
    return found


def filled_in(frames: Tensor, stuck: Tensor) -> Tensor:
    """Return (L, H, W) frames with the mean of its sound neighbours in each stuck pixel."""
    if not stuck.any():
        return frames
    rows, cols = stuck.nonzero().unbind(1)
    steps = torch.arange(-1, 2, device=stuck.device)
    around = (
        (rows[:, None, None] + steps[:, None]).clamp(0, stuck.shape[0] - 1),
        (cols[:, None, None] + steps).clamp(0, stuck.shape[1] - 1),
    )
    is_sound, frames = ~stuck[around], frames.clone()
    sums, counts = (frames[:, around[0], around[1]] * is_sound).sum((2, 3)), is_sound.sum((1, 2))
    frames[:, rows, cols] = torch.where(counts > 0, sums / counts, frames.mean((1, 2))[:, None])
    return frames
