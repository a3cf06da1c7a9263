"""What a transform knows, when it is bound, about the batches that will reach it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.brightness import Light
from multiled.transforms._geometry.layout import LedLayout, subset
from multiled.transforms._program.image_labels import label_frame, resized

LABEL_KINDS = ("class", "image", "value")
# Kinds that users don't name: labels of no declared kind that aren't classes, and no labels.
UNDECLARED, NO_LABEL = "undeclared", "none"


class Spec(NamedTuple):
    layout: LedLayout
    size: tuple[int, int]
    label_kind: str
    label_shape: tuple[int, ...]
    light: Light | None = None
    # The stored channel that each channel's LED had; None while they are the same.
    origin: Array | None = None
    # Only random transforms are counted, so adding a fixed one leaves the draws alone.
    random_place: int = 0

    def selected(self, channels: Array) -> Spec:
        origin = channels if self.origin is None else self.origin[channels]
        return self._replace(layout=subset(self.layout, channels), origin=origin)

    def with_unknown_channels(self, count: int) -> Spec:
        return self._replace(layout=LedLayout.plain(count), light=None, origin=None)

    def after_random(self) -> Spec:
        return self._replace(random_place=self.random_place + 1)

    def resized(self, size: tuple[int, int], who: object) -> Spec:
        """Return the spec after a flip or crop, which an image label must be able to follow."""
        shape = self.label_shape
        if self.label_kind == UNDECLARED and label_frame(shape, self.size) is not None:
            raise ValueError(
                f"{who} cannot tell whether labels of shape {shape} are images, which must follow "
                'the stack. Pass label_kind="image", or label_kind="value" to leave them alone.'
            )
        if self.label_kind == "image":
            shape = resized(shape, self.size, size)
        return self._replace(size=size, label_shape=shape)

    def require_image_label(self, who: object) -> None:
        if self.label_kind != "image":
            raise ValueError(
                f"{who} acts on image labels, and the labels' kind is {self.label_kind}. "
                'Pass label_kind="image" if they are images.'
            )

    def cells(self, who: object) -> tuple[Array, Array]:
        """Return each channel's row and column, with the declared order checked."""
        cells = coordinates.cells(self.layout, who)
        self.check_order()
        return cells

    def places(self, who: object) -> Array:
        """Return each channel's (x, y), with the declared order checked."""
        places = coordinates.places(self.layout, who)
        self.check_order()
        return places

    def check_order(self) -> None:
        if self.light is not None:
            self.light.check_order()

    def measured_bright(self) -> Array | None:
        """Return which channels the data shows to be bright-field; None if it doesn't tell."""
        bright = None if self.light is None else self.light.bright()
        if bright is None or self.origin is None:
            return bright
        return np.take(bright, self.origin)
