"""A pupil whose phase is a polynomial, and so is smooth."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._program.constants import table_on

# A polynomial gets a degree for each so many frequency bins of the pupil's radius.
_BINS_PER_DEGREE = 2.5


def _powers(down: Array, across: Array, degree: int) -> Iterator[Array]:
    terms = [np.ones_like(down)]
    for _ in range(degree):
        yield from terms
        terms = [terms[0] * across, *(one * down for one in terms)]
    yield from terms


@functools.cache
def _orthonormal_mix(degree: int) -> Array:
    """Return what makes the powers orthonormal over a disc, without a constant and a tilt.

    Pictures do not show those two: a tilt only moves the field, which must lie over the frames.
    """
    down, across = np.meshgrid(*[np.linspace(-1, 1, 64)] * 2)
    inside = down**2 + across**2 <= 1
    powers = np.column_stack([*_powers(down[inside], across[inside], degree)])
    triangle = np.linalg.qr(powers, mode="r")
    return np.asarray(np.linalg.inv(triangle)[:, 3:] * np.sqrt(inside.sum()))


class Pupil:
    """A pupil's phase: a defocus, the rest of a `known` pupil if there is one, and a polynomial.

    Frequencies are in cycles per pixel, and a defocus is the phase that it gives the pupil's edge.
    The polynomial's coefficients are in radians (root mean square). `radius` is in a patch's bins,
    and `shape` a window of those that holds the aperture. `known` is at centred frequencies.
    """

    def __init__(
        self, cutoff: float, radius: Array, shape: Sequence[int], known: Array | None, degree: int
    ) -> None:
        self.shape, self._cutoff, self._known = (shape[0], shape[1]), cutoff, known
        self._degree = int(np.clip(radius.min() / _BINS_PER_DEGREE, min(2, degree), degree))
        self.known_defocus = None if known is None else defocus_of(known, cutoff)
        bins = [np.arange(side) - side // 2 for side in shape]
        self._in_window = self._parts(bins[0] / radius[0], bins[1] / radius[1])

    def _parts(
        self, rows: Array, cols: Array, coefficients: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the squared radii, the known rest, and the (terms, ...) polynomials or a sum."""
        down, across = np.meshgrid(rows, cols, indexing="ij")
        # Just beyond the aperture, each value goes on outwards.
        drawn_in = 1.05 / np.hypot(down, across).clip(min=1.05)
        powers = _powers(down * drawn_in, across * drawn_in, self._degree)
        mix = _orthonormal_mix(self._degree)
        if coefficients is None:
            terms = np.tensordot(mix.T, np.array([*powers]), 1)
        else:  # A whole frame has too many frequencies to hold each term.
            terms = np.asarray(sum(map(np.multiply, mix @ coefficients, powers)))
        rest = np.ones_like(down) if self._known is None else self._known_rest(down, across)
        squares = down**2 + across**2
        return squares.astype(np.float32), rest.astype(np.complex64), terms.astype(np.float32)

    def _known_rest(self, down: Array, across: Array) -> Array:
        """Return the known pupil without its defocus, whose steep phase would not interpolate."""
        from scipy.ndimage import map_coordinates

        known = np.asarray(self._known)
        rows, cols = _in_radii(known.shape, self._cutoff)
        rest = known * np.exp(-1j * (self.known_defocus or 0) * (rows[:, None] ** 2 + cols**2))
        # It may be 0 beyond its aperture, which must not be blended into the edge.
        reach = max(0.5, 1 - 1.5 / (self._cutoff * min(known.shape)))
        drawn_in = self._cutoff * reach / np.hypot(down, across).clip(min=reach)
        places = [
            one * drawn_in * side + side // 2
            for one, side in zip((down, across), known.shape, strict=True)
        ]
        return np.asarray(map_coordinates(rest, places, order=1, mode="nearest"))

    def on(self, defocus: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, ...) windows without a polynomial, and its (terms, bins) parts."""
        squares, rest, terms = (table_on(defocus.device, one) for one in self._in_window)
        phase = defocus[:, None, None] * squares
        return rest * torch.complex(phase.cos(), phase.sin()), terms.flatten(1)

    def of_cylinder(self, way: Array) -> Array:
        """Return the coefficients of a defocus of 1 along one way alone, given as a unit vector."""
        down, across = np.meshgrid(*[np.linspace(-1, 1, 64)] * 2, indexing="ij")
        squares, _, terms = self._parts(down[:, 0], across[0])
        return np.asarray((terms * (way[0] * down + way[1] * across) ** 2)[:, squares <= 1].mean(1))

    def at_frame(self, defocus: float, coefficients: Array, size: Sequence[int]) -> Array:
        """Return it at a frame's centred frequencies, with zeros beyond the aperture."""
        down, across = (_nearest_frequencies(side) for side in size)
        pupil = (down[:, None] ** 2 + across**2 <= self._cutoff**2).astype(np.complex64)
        # Only the rows and columns that the aperture reaches are worked out.
        rows, cols = (np.flatnonzero(edge <= self._cutoff) for edge in (down, across))
        radii = _in_radii(size, self._cutoff)
        squares, rest, fitted = self._parts(radii[0][rows], radii[1][cols], coefficients)
        phase = defocus * squares + fitted
        phase -= phase[size[0] // 2 - rows[0], size[1] // 2 - cols[0]]
        pupil[np.ix_(rows, cols)] *= rest * np.exp(1j * phase)
        return np.asarray(pupil)


def defocus_of(pupil: Array, cutoff: float) -> float:
    """Return a pupil's defocus, as the phase that it gives the edge, from its phase's slopes."""
    rows, cols = _in_radii(pupil.shape, cutoff)
    squares = rows[:, None] ** 2 + cols**2
    inside, products, norm = pupil * (squares <= 1), 0.0, 1e-30
    for ahead, behind in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        turns, rises = inside[ahead] * inside[behind].conj(), squares[ahead] - squares[behind]
        products += float((abs(turns) * rises * np.angle(turns)).sum())
        norm += float((abs(turns) * rises**2).sum())
    return products / norm


def _in_radii(size: Sequence[int], cutoff: float) -> list[Array]:
    """Return a frame's centred frequencies along each axis, as shares of the pupil's radius."""
    return [(np.arange(side) - side // 2) / (side * cutoff) for side in size]


def _nearest_frequencies(side: int) -> Array:
    """Return each bin's edge that is nearest to 0, as an LED can put the pupil between bins."""
    return np.asarray((abs(np.arange(side) - side // 2) - 0.5).clip(min=0) / side)
