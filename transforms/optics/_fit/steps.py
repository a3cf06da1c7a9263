"""The steps of a pass over the frames, in torch. `compiled.py` has the same for a processor.

Every tensor has the patches along its first axis. Gradients are written by hand, which is several
times quicker. That of a complex number holds those of its real and its imaginary part.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor


class Windows(NamedTuple):
    """Where L sources put the pupil. Those named for rows and for columns are (B, L, bins)."""

    tops: Tensor  # (B, L) in the centred spectrum
    lefts: Tensor
    row_edges: Tensor  # the aperture is this less the next, between 0 and 1
    col_edges: Tensor
    row_ramps: Tensor  # each source's own factors of the pupil
    col_ramps: Tensor
    pupil: Tensor  # (B, rows, columns), without its aperture


class Measured(NamedTuple):
    """K frames, with what the model adds to the sources' light."""

    amplitudes: Tensor  # (B, K, H, W)
    may_lack: Tensor  # whether a prediction that is too low counts, for each pixel
    may_exceed: Tensor
    gains: Tensor  # (B, K)
    background: Tensor  # (B, K, 4, 4) coefficients, with the floor
    least: Tensor  # (B,): no prediction is below this
    weights: Tensor  # (B, K)
    down: Tensor  # (4, H) polynomials
    across: Tensor


class Sums(NamedTuple):
    """What a pass adds up, from zeros."""

    losses: Tensor  # (B, K), before the frames' weights, as are the next two
    by_gains: Tensor  # twice the gradient, as is the next
    by_background: Tensor
    by_spectrum: Tensor
    by_phase: Tensor  # of the pupil
    # (B, L, 2, bins): by the phase and by the aperture's edge, for each row and for each column.
    by_row: Tensor
    by_col: Tensor


T = TypeVar("T", Windows, Measured, Sums)


def prepared(tensors: T) -> T:
    """Return a named tuple of tensors as the other functions take it."""
    return tensors


def _parts(spectrum: Tensor, windows: Windows, sources: slice) -> tuple[Tensor, Tensor]:
    """Return the windows' (B, L, bins) places in each flattened spectrum, and their apertures."""
    width = spectrum.shape[2]
    rows, cols = (torch.arange(side, device=spectrum.device) for side in windows.pupil.shape[1:])
    corners = windows.tops[:, sources] * width + windows.lefts[:, sources]
    aperture = windows.row_edges[:, sources, :, None] - windows.col_edges[:, sources, None]
    return corners[..., None] + (rows[:, None] * width + cols).flatten(), aperture.clamp_(0, 1)


def _pupils(windows: Windows, sources: slice) -> Tensor:
    pupils = windows.pupil[:, None] * windows.row_ramps[:, sources, :, None]
    return pupils.mul_(windows.col_ramps[:, sources, None])


def _taken(spectrum: Tensor, index: Tensor, like: Tensor) -> Tensor:
    return spectrum.flatten(1).gather(1, index.flatten(1)).view_as(like)


def _add_at(total: Tensor, index: Tensor, values: Tensor) -> None:
    # A source at a time, so that no two values meet, and a GPU adds in the same order every time.
    flat = total.view(len(total), -1)
    for places, window in zip(index.unbind(1), values.flatten(2).unbind(1), strict=True):
        flat.scatter_add_(1, places, window)


def add_apertures(total: Tensor, windows: Windows, sources: slice, strengths: Tensor) -> None:
    index, aperture = _parts(total, windows, sources)
    _add_at(total, index, aperture.mul_(strengths[:, sources, None, None]))


def fourier(
    values: Tensor, lengths: Sequence[int], kept: Sequence[int], is_forward: bool
) -> Tensor:
    """Pad planes with zeros, transform them with no factor, and return a corner of the result."""
    transform, norm = (torch.fft.fft2, "backward") if is_forward else (torch.fft.ifft2, "forward")
    whole: Tensor = transform(values, list(lengths), norm=norm)
    return whole[..., : kept[0], : kept[1]]


def pass_pupil(spectrum: Tensor, windows: Windows, sources: slice) -> Tensor:
    """Return what the pupil passes of each source's window."""
    index, aperture = _parts(spectrum, windows, sources)
    return _taken(spectrum, index, aperture).mul_(_pupils(windows, sources)).mul_(aperture)


def add_intensities(waves: Tensor, weights: Tensor, total: Tensor) -> None:
    """Add each wave to some frames, by (frames, sources) weights."""
    real, imaginary = torch.view_as_real(waves).unbind(4)
    total += (weights @ (real * real).addcmul_(imaginary, imaginary).flatten(2)).view_as(total)


def compare(
    light: Tensor, measured: Measured, frames: slice, width: float, sums: Sums | None
) -> None:
    """Turn some frames' light into twice their Huber loss's gradient by it, in place.

    Without `sums`, turn it into the errors of their amplitudes.
    """
    own, down, across = (slice(None), frames), measured.down, measured.across
    gains, background = (
        measured.gains[own][..., None, None],
        down.T @ measured.background[own] @ across,
    )
    amplitudes = (
        background.addcmul_(light, gains).clamp_(min=measured.least[:, None, None, None]).sqrt_()
    )
    error = amplitudes - measured.amplitudes[own]
    if sums is None:
        light.copy_(error)
        return
    capped = error.clamp(measured.may_lack[own] * -width, measured.may_exceed[own] * width)
    sums.losses[own] = error.sub_(capped, alpha=0.5).mul_(capped).sum((2, 3))
    by_frame = capped.div_(amplitudes)
    sums.by_background[own] = down @ by_frame @ across.T
    sums.by_gains[own] = light.mul_(by_frame).sum((2, 3))
    torch.mul(by_frame, gains * measured.weights[own][..., None, None], out=light)


def weigh(waves: Tensor, weights: Tensor, by_light: Tensor) -> None:
    """Turn waves into the gradient by them, in place."""
    waves *= (weights.T @ by_light.flatten(2)).view(waves.shape)


def return_through_pupil(
    returned: Tensor, spectrum: Tensor, windows: Windows, sources: slice, sums: Sums
) -> None:
    """Add up the gradients, given that by what `pass_pupil` gave."""
    index, aperture = _parts(spectrum, windows, sources)
    by_window = _pupils(windows, sources).conj_physical_().mul_(returned)
    products = _taken(spectrum, index, aperture).conj_physical_().mul_(by_window)
    both = torch.stack([products.imag * aperture, products.real * aperture.frac().sign_()], 2)
    sums.by_phase.add_(both[:, :, 0].sum(1))
    sums.by_row[:, sources], sums.by_col[:, sources] = both.sum(4), both.sum(3)
    _add_at(sums.by_spectrum, index, by_window.mul_(aperture))


def add_variation(
    field: Tensor, scales: Sequence[float], smallest: float, weights: Tensor, by_field: Tensor
) -> Tensor:
    """Add the gradient of the (B,) weighted total variation, and return that variation.

    The field is of a centred spectrum, so neighbours differ in sign, and their sums are slopes.
    """
    slopes = [field.roll(-1, axis).add_(field) for axis in (1, 2)]
    sizes = torch.full_like(field.real, smallest**2)
    for axis, slope, scale in zip((1, 2), slopes, scales, strict=True):
        power = (slope.real * slope.real).addcmul_(slope.imag, slope.imag)
        # Both sides of a pixel count alike, so that a mirrored stack gives the mirrored field.
        sizes.add_(power.add_(power.roll(1, axis)), alpha=scale**2 / 2)
    roots = (sizes.sqrt() * smallest).sqrt_()
    inverse = (roots * weights[:, None, None]).div_(sizes)
    for axis, slope, scale in zip((1, 2), slopes, scales, strict=True):
        slope *= inverse.roll(-1, axis).add_(inverse).mul_(scale**2 / 2)
        by_field.add_(slope).add_(slope.roll(1, axis))
    return roots.sum((1, 2)) * 2 * weights
