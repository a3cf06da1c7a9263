"""Notices a plain function that moves a stack's pixels, and leaves behind what should follow."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from torch import Tensor

from multiled.transforms._base.arrays import Array, middle_window
from multiled.transforms._base.messages import warn
from multiled.transforms._geometry import coordinates
from multiled.transforms._program.image_labels import label_frame
from multiled.transforms._program.plan import FLIP_COLS, FLIP_ROWS, TRANSPOSE
from multiled.transforms._program.spec import BatchSpec

# A function that flips half of the samples escapes once in 65,536 runs.
_WATCHED_SAMPLES, _WATCHED_CHANNELS = 16, 12
_LARGEST_SEARCH, _LARGEST_PATCH = 256, 48
# Correlations.
_SAME_PICTURE, _SAME_WINDOW, _UNCHANGED = 0.9, 0.98, 0.999


class _Movement(NamedTuple):
    turn: int | None  # None if the picture is scrambled in a way that is no flip or shift
    corner: tuple[int, int] = (0, 0)  # of the new picture, turned back, within the old one


class Snapshot(NamedTuple):
    """What is kept of a sample. It is a copy, since a function may work in place."""

    channels: int
    total: Array  # of all channels
    some: Array  # (c, H, W): a few of them
    label: Array

    @classmethod
    def of(cls, x: Tensor, y: Tensor) -> Snapshot:
        def copied(values: Tensor) -> Array:
            real = values.abs() if values.is_complex() else values
            return np.asarray(np.nan_to_num(real.cpu().double().numpy(), posinf=0, neginf=0))

        some = x[:: 1 + (len(x) - 1) // _WATCHED_CHANNELS]
        return cls(len(x), copied(x.sum(0)), copied(some), copied(y))


@dataclasses.dataclass
class MovementWatch:
    """Compares the first samples before and after a function. It only ever warns."""

    name: str
    label_is_picture: bool
    has_places: bool
    samples_left: int = _WATCHED_SAMPLES

    @classmethod
    def of(cls, name: str, spec: BatchSpec) -> MovementWatch:
        return cls(name, spec.label_is_picture, coordinates.has_places(spec.layout))

    @property
    def is_watching(self) -> bool:
        return self.samples_left > 0 and (self.label_is_picture or self.has_places)

    def compare(self, before: Snapshot, after: Snapshot) -> None:
        self.samples_left -= 1
        label_stayed = self.label_is_picture and np.array_equal(before.label, after.label)
        layout_stayed = self.has_places and before.channels == after.channels > 1
        if not (label_stayed or layout_stayed):
            return
        movement, old, new = _movement(before, after), before.some, after.some
        if label_stayed and (
            label_frame(before.label.shape, new.shape[1:]) is None
            # A label that is all one value, or symmetric, looks the same once it has followed.
            or (movement is not None and not _hides(movement, before.label, old, new))
        ):
            self.samples_left = 0
            warn(
                f"{self.name} moves or crops the pixels of x, and leaves the label as it was, so "
                "they no longer lie over each other. Do the same to y (torchvision's v2 needs it "
                "as a tv_tensors.Mask), or use RandomCrop, Flip, Rot90 or RandomDihedral."
            )
        elif layout_stayed and movement and movement.turn and _keeps_channels(movement, old, new):
            self.samples_left = 0
            warn(
                f"{self.name} mirrors or turns the pixels of x, and leaves each LED in its "
                "channel, which no microscope could record. Use Flip, Rot90 or RandomDihedral, "
                "which move the LEDs too."
            )


def _turned_back(images: Array, turn: int) -> Array:
    images = images[..., :: -1 if turn & FLIP_ROWS else 1, :: -1 if turn & FLIP_COLS else 1]
    return images.swapaxes(-2, -1) if turn & TRANSPOSE else images


def _likeness(one: Array, other: Array) -> float:
    if one.size < 2 or not (np.ptp(one) and np.ptp(other)):
        return 0.0
    return abs(float(np.corrcoef(one.ravel(), other.ravel())[0, 1]))


def _movement(before: Snapshot, after: Snapshot) -> _Movement | None:
    """Return how the pixels of a stack have moved, or None if they seem not to have."""
    # The sum outlasts a reordering of the channels, and one channel outlasts their rescaling.
    pairs, keeps_count = [(before.total, after.total)], before.channels == after.channels
    if keeps_count:
        channel = int(before.some.std(axis=(1, 2)).argmax())
        pairs.append((before.some[channel], after.some[channel]))
    keeps_size = before.total.shape == after.total.shape
    if keeps_size and any(_likeness(*pair) > _UNCHANGED for pair in pairs):
        return None
    movements = [_picture_movement(*pair) for pair in pairs]
    found = next((one for one in movements if one and one.turn is not None), None)
    return found or (movements[0] if all(movements) and keeps_count else None)


def _picture_movement(old: Array, new: Array) -> _Movement | None:
    from skimage.feature import match_template

    unmoved = 0.0
    if old.shape == new.shape:
        shown = new != 0  # zeros may be erased pixels, or the fill of a rotation
        unmoved = max(_likeness(old, new), _likeness(old[shown], new[shown]))
    if unmoved > _UNCHANGED or not (np.ptp(old) and np.ptp(new)):
        return None
    searched, origin = _middle(old, _LARGEST_SEARCH)
    best, movement = 0.0, _Movement(None)
    for turn in range(8):
        turned = _turned_back(new, turn)
        patch, at = _middle(turned, min(_LARGEST_PATCH, max(6, min(*old.shape, *new.shape) // 2)))
        if patch.size < 9 or np.greater(patch.shape, searched.shape).any():
            continue
        scores = abs(match_template(searched, patch))
        top, left = np.unravel_index(scores.argmax(), scores.shape) + origin - at
        candidate = _Movement(turn, (int(top), int(left)))
        # A small patch of a smooth picture fits somewhere by chance, and the whole does not.
        if (likeness := _likeness(*_overlap(candidate, old, new))) > best + 1e-9:
            best, movement = likeness, candidate
    if (
        best > (_SAME_PICTURE if old.shape == new.shape else _SAME_WINDOW)
        and 1 - best < (1 - unmoved) / 4
    ):
        return None if movement == (0, (0, 0)) and old.shape == new.shape else movement
    if old.shape != new.shape:
        return None
    # Noise widens the values and a blur narrows them. A warp keeps them, in other places.
    spread = new[shown].std() / old.std()
    return _Movement(None) if 0.5 < spread < 1.1 and unmoved < spread / 2 else None


def _middle(image: Array, side: int) -> tuple[Array, Array]:
    """Return the middle of an image, and its top left corner."""
    rows, cols = middle_window(image.shape, side)
    return image[rows, cols], np.array([rows.start, cols.start])


def _hides(movement: _Movement, label: Array, old: Array, new: Array) -> bool:
    """Whether a label would be the same after this movement."""
    frame = label_frame(label.shape, old.shape[1:])
    if old.shape[1:] != new.shape[1:] or frame is None:
        return False
    planes = np.moveaxis(label, -1, 0) if frame.channels_last else label
    is_only_turn = movement.turn is not None and movement.corner == (0, 0)
    return not np.ptp(label) or (
        is_only_turn and np.array_equal(planes, _turned_back(planes, movement.turn or 0))
    )


def _overlap(movement: _Movement, old: Array, new: Array) -> tuple[Array, Array]:
    """Return the parts of the old and the new images that a movement lays over each other."""
    turned, (top, left) = _turned_back(new, movement.turn or 0), movement.corner
    old = old[..., max(0, top) :, max(0, left) :]
    turned = turned[..., max(0, -top) :, max(0, -left) :]
    height, width = np.minimum(old.shape[-2:], turned.shape[-2:]).clip(max=_LARGEST_SEARCH)
    return old[..., :height, :width], turned[..., :height, :width]


def _keeps_channels(movement: _Movement, old: Array, new: Array) -> bool:
    """Whether each channel still has its own picture, and not that of the LED's mirror image."""
    pairs = zip(*_overlap(movement, old, new), strict=True)
    return all(_likeness(*pair) > _SAME_PICTURE for pair in pairs if all(map(np.ptp, pair)))
