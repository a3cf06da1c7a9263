"""From a stack to the specimen's amplitude and phase."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of, positive_number, whole_number
from multiled.transforms._base.choices import Method
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import subject
from multiled.transforms._geometry.board_plot import new_figure
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._program.constants import table_on
from multiled.transforms.optics import _dpc, _ptychography
from multiled.transforms.optics._microscope import Microscope
from multiled.transforms.optics._patches import Mosaic, Patches
from multiled.transforms.optics._ptychography import Solution
from multiled.transforms.optics._stacks import Stacks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = get_args(Method)
# The measured values in a batch of patches. Solving takes about 30 bytes for each.
_BATCH_VALUES, _BATCH_VALUES_ON_GPU = 2**22, 2**26
_SMALLEST_FRAME = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Reconstruction:
    """A reconstructed specimen. For a batch of stacks, each tensor has a first axis more.

    Attributes
    ----------
    field : (colours, uH, uW) complex tensor
        Its squared amplitude is in the units of the stack, and its phase, in radians, has a mean of
        about 0. ``render(field, layout, pupil=pupil)`` predicts the stack, once it is multiplied by
        `gains` and `background` is added.
    pupil : (colours, H, W) complex tensor
        As `render` takes it; of a large field, the middle patch's.
    gains, background : (C,) tensor
        For each channel; 1 and 0 from DPC.
    residual : float
        The misfit of the amplitudes, as a share of them (root mean square).
    upsample : int
        u, the field's pixels to one of the camera's.
    method : str
        ``fpm`` or ``dpc``.

    Examples
    --------
    >>> import torch
    >>> from multiled.transforms import LedLayout
    >>> from multiled.transforms.optics import reconstruct, render
    >>> optics = dict(na=0.1, pitch=4, height=80, wavelength=530, pixel_size=1.6)
    >>> board = LedLayout.grid(3, 3, orientation="right-down", **optics)
    >>> found = reconstruct(render(0.5 * torch.ones(32, 32), board, upsample=2), board)
    >>> round(found.field.abs().mean().item(), 2)
    0.5
    """

    field: Tensor = dataclasses.field(repr=False)
    pupil: Tensor = dataclasses.field(repr=False)
    gains: Tensor = dataclasses.field(repr=False)
    background: Tensor = dataclasses.field(repr=False)
    residual: float
    upsample: int
    method: str

    def plot(self) -> Figure:
        """Draw each colour's amplitude, phase and pupil; of a batch, the first's.

        Returns
        -------
        matplotlib.figure.Figure
            It needs no display and no closing, and a notebook shows it.
        """
        field, pupil = (
            one.reshape(-1, *one.shape[-3:])[0].cpu() for one in (self.field, self.pupil)
        )
        figure, panels = new_figure(len(field), 3, panel_inches=4.6)
        figure.suptitle(f"Reconstructed by {self.method.upper()}, residual {self.residual:.3f}")
        for row, plane, its_pupil in zip(panels, field, pupil, strict=True):
            pictures = {
                "amplitude": plane.abs(),
                "phase (radians)": plane.angle(),
                "the pupil's phase (radians)": its_pupil.angle().masked_fill(
                    its_pupil == 0, math.nan
                ),
            }
            for axes, (title, picture) in zip(row, pictures.items(), strict=True):
                low, high = np.nanpercentile(picture.numpy(), [0.2, 99.8])
                shades = "gray" if title == "amplitude" else "viridis"
                image = axes.imshow(picture.numpy(), shades, vmin=low, vmax=high)
                figure.colorbar(image, shrink=0.7)
                axes.set(title=title, xticks=[], yticks=[])
        return figure


def reconstruct(
    x: Any,
    layout: LedLayout,
    *,
    method: Method = "fpm",
    upsample: int | None = None,
    iterations: int | None = None,
    regularization: tuple[float, float] | None = None,
    device: torch.device | str | None = None,
    on_progress: Callable[[float], object] | None = None,
) -> Reconstruction:
    """Find the thin specimen that gives a stack.

    Parameters
    ----------
    x : (C, H, W) or (B, C, H, W) array or tensor
        Intensities, centred on the optical axis. A mapped or lazy array is read a patch at a time.
    layout : LedLayout
        The LEDs or patterns, with all the optics and an orientation, as `calibrate` gives.
    method : {"fpm", "dpc"}
        Fourier ptychography takes single LEDs, and also finds the pupil, each LED's gain and the
        dark-field background. DPC takes patterns, or sums bright-field LEDs into half circles, and
        holds for a weak specimen in focus.
    upsample : int, optional
        The field's pixels to one of the camera's. By default FPM takes the least that holds all the
        LEDs' detail, and DPC takes 1.
    iterations : int, optional
        FPM's passes over the LEDs; 8 by default.
    regularization : (float, float), optional
        DPC's Tikhonov weights for absorption and phase; (0.1, 0.005) by default.
    device : torch.device or str, optional
        Where to do the work; by default where `x` is. Results are put where `x` is.
    on_progress : callable, optional
        Called after each batch of patches, with its share of all the work.

    Returns
    -------
    Reconstruction
        Its `field` is complex, of shape (colours, uH, uW), with the phase in radians.

    Examples
    --------
    >>> import torch
    >>> from multiled.transforms import LedLayout
    >>> from multiled.transforms.optics import reconstruct
    >>> optics = dict(na=0.1, pitch=4, height=60, wavelength=530, pixel_size=1.5)
    >>> layout = LedLayout.grid(5, 5, orientation="right-down", **optics)
    >>> tuple(reconstruct(torch.rand(25, 16, 16), layout).field.shape)
    (1, 32, 32)
    """
    solver = Solver(layout, method, upsample, iterations, regularization)
    return solver.run(Stacks(x, layout, device), on_progress)


class Solver:
    """A method with its checked settings, for stacks of one layout."""

    def __init__(
        self,
        layout: LedLayout,
        method: str,
        upsample: int | None,
        iterations: int | None = None,
        regularization: Sequence[float] | None = None,
    ) -> None:
        self.method, self._layout = one_of("method", method, METHODS), layout
        self._microscope = Microscope(layout, "reconstruct")
        if self.method == "fpm" and layout.patterns is not None:
            raise InputError(
                "Fourier ptychography needs a single LED in each channel, and these are patterns. "
                'Use the method "dpc".'
            )
        if (regularization if self.method == "fpm" else iterations) is not None:
            raise InputError(
                f"{subject('iterations')} applies to the method fpm, and regularization to dpc"
            )
        self.upsample = self._microscope.upsample(
            1 if upsample is None and self.method == "dpc" else upsample
        )
        self.iterations = whole_number(
            "iterations", _ptychography.ITERATIONS if iterations is None else iterations, 1
        )
        absorption, phase = _dpc.REGULARIZATION if regularization is None else regularization
        self.regularization = [
            positive_number("regularization", one) for one in (absorption, phase)
        ]
        self.colors = self._microscope.colors
        self._channels = [self._channels_of(color) for color in self.colors]

    def _channels_of(self, color: int) -> Array:
        microscope = self._microscope
        if self.method == "dpc":
            return np.flatnonzero(_dpc.summing_weights(self._layout, microscope, color).any(axis=0))
        # An LED whose detail is finer than the field's pixels has nothing to correct.
        fits = np.nan_to_num(abs(microscope.shifts).max(axis=1), nan=np.inf) + microscope.cutoff
        is_used = (self._layout.color == color) & (
            fits <= max(self.upsample / 2, 2 * microscope.cutoff.max())
        )
        if not is_used.any():
            raise InputError(
                f"Fourier ptychography needs a bright-field LED, unlike {self._layout!r}"
            )
        return np.flatnonzero(is_used)

    def run(self, stacks: Stacks, on_progress: Callable[[float], object] | None) -> Reconstruction:
        if min(stacks.size) < _SMALLEST_FRAME:
            raise InputError(f"Frames must have at least {_SMALLEST_FRAME} pixels a side")
        patches = Patches(stacks.size, whole=self.method == "dpc")
        middle = int(np.hypot(*patches.middles().T).argmin())
        planes, fine = (stacks.count, len(self.colors)), [s * self.upsample for s in stacks.size]
        field = torch.zeros(*planes, *fine, dtype=torch.complex64, device=stacks.home)
        pupil = field.new_zeros(*planes, *stacks.size)
        gains = torch.ones(stacks.count, len(self._layout), device=stacks.home)
        background, error, energy = torch.zeros_like(gains), 0.0, 0.0

        for plane, channels in enumerate(self._channels):
            gains[:, channels] = 0
            for sample, number, found in self._solved(stacks, patches, plane, on_progress):
                if number == 0:
                    mosaic = Mosaic(field[sample, plane], patches, self.upsample)
                mosaic.add(number, found.field)
                if number == len(patches.corners) - 1:
                    mosaic.finish()
                if number == middle:
                    pupil[sample, plane] = self._frame_pupil(found.pupil, patches, plane)
                gains[sample, channels] += found.gains.to(gains) / len(patches.corners)
                background[sample, channels] += found.background.to(gains) / len(patches.corners)
                error += float(found.error.sum())
                energy += float(found.energy.sum())
        if not energy:
            raise InputError("x has no light: none of its values is above 0")
        field, pupil, gains, background = (
            one if stacks.is_batch else one[0] for one in (field, pupil, gains, background)
        )
        residual = math.sqrt(error / energy)
        return Reconstruction(field, pupil, gains, background, residual, self.upsample, self.method)

    def batch_size(self, size: Sequence[int], device: torch.device) -> int:
        """Return how many patches of a size to solve at once."""
        budget = _BATCH_VALUES if device.type == "cpu" else _BATCH_VALUES_ON_GPU
        planes = max(map(len, self._channels)) + self.upsample**2
        return max(1, budget // (planes * math.prod(size)))

    def _solved(
        self,
        stacks: Stacks,
        patches: Patches,
        plane: int,
        on_progress: Callable[[float], object] | None,
    ) -> Iterator[tuple[int, int, Solution]]:
        """Yield each sample's patches in turn, solved a batch at a time."""
        jobs = list(np.ndindex(stacks.count, len(patches.corners)))
        together = self.batch_size(patches.size, stacks.device)
        for start in range(0, len(jobs), together):
            batch = jobs[start : start + together]
            with torch.no_grad(), torch.autocast(stacks.device.type, enabled=False):
                solve = self._ptychography if self.method == "fpm" else self._dpc
                solution = solve(stacks, patches, plane, batch)
            for place, (sample, number) in enumerate(batch):
                yield sample, number, Solution(*(part[place] for part in solution))
            if on_progress is not None:
                on_progress(len(batch) / (len(jobs) * len(self.colors)))

    def _ptychography(
        self, stacks: Stacks, patches: Patches, plane: int, batch: Sequence[tuple[int, ...]]
    ) -> Solution:
        channels = self._channels[plane]
        frames = [stacks.read(sample, channels, patches.window(number)) for sample, number in batch]
        middles = patches.middles()[[number for _, number in batch]]
        shifts = self._microscope.shifts_at(middles)[:, channels]
        cutoff = self._microscope.cutoff[channels[0]]
        return _ptychography.solve(
            torch.stack(frames), shifts, cutoff, self.upsample, self.iterations
        )

    def _dpc(
        self, stacks: Stacks, patches: Patches, plane: int, batch: Sequence[tuple[int, ...]]
    ) -> Solution:
        weights = _dpc.summing_weights(self._layout, self._microscope, self.colors[plane])
        pictures = torch.zeros(len(batch), len(weights), *stacks.size, device=stacks.device)
        for channel in self._channels[plane]:
            frames = [stacks.read(sample, channel[None], patches.window(0)) for sample, _ in batch]
            weight = table_on(stacks.device, weights[:, channel, None, None], pictures.dtype)
            pictures += torch.stack(frames) * weight
        if self._layout.patterns is not None:
            weights = weights @ self._layout.patterns
        return _dpc.solve(pictures, weights, self._microscope, self.upsample, self.regularization)

    def _frame_pupil(self, pupil: Tensor, patches: Patches, plane: int) -> Tensor:
        """Return a patch's pupil at the frame's frequencies, with zeros beyond the aperture."""
        squares = []
        for axis, (frame, patch) in enumerate(zip(patches.frame, patches.size, strict=True)):
            bins, width = torch.arange(frame, device=pupil.device) - frame // 2, pupil.shape[axis]
            nearest = (bins * patch / frame).round().long() + width // 2
            pupil = pupil.index_select(axis, nearest.clamp(0, width - 1))
            squares.append(((bins.abs() - 0.5).clamp_min(0) / frame) ** 2)
        cutoff = float(
            self._microscope.cutoff[self._microscope.leds.color == self.colors[plane]][0]
        )
        return pupil * (squares[0][:, None] + squares[1] <= cutoff**2)
