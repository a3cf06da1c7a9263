"""Finds the fields of an import that are the same picture, such as a copied or retaken one."""

from __future__ import annotations

import numpy as np

from multiled.datasets._arrays.checked import row_checksums
from multiled.datasets._import.fields import FieldBlock
from multiled.transforms._base.arrays import Array, middle_window

# A retake is looked for among so many fields before it, and an exact copy among all.
_RECENT, _AT_ONCE = 4096, 256
_BINS, _LEAST_SIDE, _MIDDLE = 16, 8, 64
# The LEDs are summed in so many sets. In one sum, opposite LEDs would cancel a phase's contrast.
_SETS = 3
_LEAST_CORRELATION = 0.5
# Two unit vectors may be so much further apart, in squares, than their noise explains: those of
# whole frames, and those of their middles, whose small bins show any drift of the slide.
_NOISE_MARGIN, _BEYOND_NOISE = 1.4, (0.02, 0.6)


class Twins:
    """Two fields are one picture if their thumbnails share detail, and differ only by noise.

    Each bin's pixels are also summed with the signs of a chessboard, which keeps as much noise and
    none of the picture. A large frame's thumbnail may show little but the dust that all fields
    share, so the frames' middles must agree too.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        count, self._channels, height, width = shape
        self._numbers, self._copies = np.arange(count), dict[int, int]()
        side = min(height, width)
        self._is_tiny = side < _LEAST_SIDE  # so few pixels are alike by chance
        # Small frames hold a cell each, and two cells may be as alike as two noisy takes of one.
        self._allows_noise = side >= _MIDDLE
        self._bins = bins = min(_BINS, side // 2 if side >= 3 * _LEAST_SIDE else side)
        self._windows = [
            middle_window((height, width), min(side, _MIDDLE) // bins * bins)
            if is_middle
            else tuple(slice(n % bins // 2, n % bins // 2 + n // bins * bins) for n in shape[2:])
            for is_middle in (False, True)
        ]
        # Uneven light, which all fields share, is nearly a polynomial.
        powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, bins), bins // 3 + 1)
        self._smooth = np.linalg.qr(np.kron(powers, powers))[0]
        self._sets, kept = min(_SETS, self._channels), min(count, _RECENT + _AT_ONCE)
        # By view, picture or noise, and field. Each field takes the place of the oldest.
        self._recent = np.zeros((2, 2, kept, self._sets * bins**2), np.float32)
        self._recent_fields = np.full(kept, count)

    def add(self, block: FieldBlock) -> None:
        if self._is_tiny:
            return
        count, channels = block.values.shape[:2]
        if block.channel == 0:
            self._sums = np.zeros((count, 2, 2, self._sets, self._bins**2))
        for first in range(min(self._sets, channels)):
            picture = block.values[:, first :: self._sets]
            picture = picture[:, 0] if picture.shape[1] == 1 else _summed(picture, 1)
            for view, window in enumerate(self._windows):
                sums = self._binned(picture[(..., *window)])
                self._sums[:, view, :, (block.channel + first) % self._sets] += sums
        if block.channel + channels == self._channels:
            for at in range(0, count, _AT_ONCE):
                self._compare(block.field + at, self._sums[at : at + _AT_ONCE])

    def _binned(self, pictures: Array) -> Array:
        """Return (N, 2, bins): each bin's sum, and its sum with alternating signs."""
        count, bins = len(pictures), self._bins
        rows = pictures.reshape(count, bins, -1, pictures.shape[2])
        even, odd = (
            _summed(rows[:, :, at::2], 2).reshape(count, bins**2, -1).astype(float) for at in (0, 1)
        )
        signs = np.resize([1.0, -1.0], even.shape[2]) * self._allows_noise
        return np.stack([(even + odd).sum(axis=2), (even - odd) @ signs], axis=1)

    def _compare(self, first: int, sums: Array) -> None:
        fields, flat = first + np.arange(len(sums)), sums.reshape(-1, self._bins**2)
        detail = (flat - flat @ self._smooth @ self._smooth.T).reshape(len(sums), 2, 2, -1)
        lengths = np.linalg.norm(detail[:, :, :1], axis=3, keepdims=True)
        has_detail = lengths > 1e-9 * np.abs(sums).max(axis=(1, 2, 3, 4))[:, None, None, None]
        own = np.moveaxis(detail / np.where(has_detail, lengths, np.inf), 0, 2).astype(np.float32)
        places = fields % len(self._recent_fields)
        self._recent[:, :, places], self._recent_fields[places] = own, fields

        correlations = own[0, 0] @ self._recent[0, 0].T * (self._recent_fields < fields[:, None])
        best = correlations.argmax(axis=1)
        apart, noise = ((own - self._recent[:, :, best]) ** 2).sum(axis=3).swapaxes(0, 1)
        is_same = ((apart - _NOISE_MARGIN * noise).T < _BEYOND_NOISE).all(axis=1)
        is_same &= correlations.max(axis=1) > _LEAST_CORRELATION
        self._numbers[fields[is_same]] = self._recent_fields[best[is_same]]
        checksums = row_checksums(sums).tolist()
        for at in np.flatnonzero(has_detail[:, 0]).tolist():
            if (earlier := self._copies.setdefault(checksums[at], first + at)) < first + at:
                self._numbers[first + at] = earlier

    def numbers(self) -> Array:
        """Return for each field the number of the first that is the same picture."""
        numbers = self._numbers
        while (numbers != numbers[numbers]).any():
            numbers = numbers[numbers]
        return numbers


def _summed(values: Array, axis: int) -> Array:
    """A camera's counts add up exactly in 32 bits, and several times as quickly as in floats."""
    fits = values.dtype.kind in "iu" and values.itemsize <= 2 and values.shape[axis] < 2**15
    return np.asarray(values.sum(axis, dtype=np.int32 if fits else np.float64))
