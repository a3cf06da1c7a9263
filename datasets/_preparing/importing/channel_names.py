"""The names that sources give their channels."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from multiled.datasets._preparing.importing.stacks import Stack
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._geometry.layout import LedLayout


def with_channel_names(layout: LedLayout, acquisitions: Sequence[Sequence[Stack]]) -> LedLayout:
    """Return the layout with its channels' names, if the sources have and agree on them."""
    named = [
        (acquisition[0], [name for stack in acquisition for name in stack.channel_names or ()])
        for acquisition in acquisitions
        if all(stack.channel_names for stack in acquisition)
    ]
    if not named:
        return layout
    first, names = named[0]
    for stack, others in named:
        if others == names:
            continue
        difference = f"{stack.array} has the channels {others}, and {first.array} has {names}."
        if sorted(others) == sorted(names):
            raise InputError(f"{difference} They must be in one order. Import them apart.")
        warn(f"{difference} They are taken as the same LEDs, and their names are left out.")
        return layout
    return dataclasses.replace(layout, channel_names=tuple(names))
