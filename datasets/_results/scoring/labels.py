"""The labels that a model is scored against, as the data set's transforms leave them."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
import torch

from multiled.datasets._core.own_functions import survey
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._core.sample_fields import tiled_fields
from multiled.datasets._fields.grid import Grid
from multiled.datasets._results.whole_fields import MOVE_PIXELS, WholeFields
from multiled.transforms import Normalize, Quantize, RandomCrop, RandomDihedral
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.text import as_class
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import label_frame
from multiled.transforms._program.spec import PICTURE_KINDS

_BLOCK_VALUES = 2**20


class Levels(NamedTuple):
    """Evenly spaced values, which a quantised label keeps to."""

    number: int
    low: float
    high: float

    def places(self, values: Array) -> Array:
        """Return where some values lie, with the levels at 0, 1, 2 and so on."""
        return (values - self.low) * ((self.number - 1) / (self.high - self.low))


class ServedLabels:
    """Reads a data set's labels, and no stack unless a transform needs one."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.samples = pipeline, pipeline.samples
        self.kind = self.samples.labels.public_kind
        if self.kind is None:
            raise InputError(
                "This data set has no labels to score against. Import it with labels or targets, "
                "or run multiled reconstruct on its store."
            )
        self.is_picture = self.kind in PICTURE_KINDS
        self.survey = survey(pipeline)
        moves = (RandomCrop, RandomDihedral) if self.is_picture else ()
        drawn = [repr(step) for step in pipeline.transforms if isinstance(step, moves)]
        if self.survey.labels_vary:
            name = self.survey.random_function
            built_in = "A random transform before your own function"
            drawn.append(f"Your transform ({name})" if name else built_in)
        if drawn:
            raise InputError(
                f"{drawn[0]} changes the labels anew in each epoch, so they cannot be matched with "
                "the predictions. Predict and score a data set without it, and keep it in "
                "train_transform."
            )
        self._recipe = pipeline.recipe(torch.float32, (), None)
        self._announcer = pipeline.announcer(stacks=bool(self._recipe.steps.later_steps))
        self.shape = self.read(0, 1).shape[1:]
        self.block = max(1, _BLOCK_VALUES // max(1, math.prod(self.shape)))

        frame = label_frame(self.shape, pipeline.size)
        self.channels_last = frame is not None and frame.channels_last
        self.size = self.shape[:2] if self.channels_last else self.shape[-2:]
        # Label pixels to a pixel of the frames; None unless the labels are pictures of those.
        self.zoom = frame.zoom if frame is not None and self.is_picture else None

        level = self.samples.level
        self.levels = None if level is None else Levels(level, 0.0, 1.0)
        self.turn = 2 * math.pi  # of a phase, in the labels' units
        self._normalized: list[tuple[float, float]] = []
        for step in pipeline.transforms:
            if isinstance(step, Quantize):
                self.levels = Levels(step.level, step.low, step.high)
            elif isinstance(step, Normalize) and step.label_mean is not None and step.label_std:
                self.turn /= step.label_std
                self._normalized.append((step.label_mean, step.label_std))
                if self.levels is not None:
                    low, high = (
                        (end - step.label_mean) / step.label_std for end in self.levels[1:]
                    )
                    self.levels = Levels(self.levels.number, low, high)

    def __len__(self) -> int:
        return len(self.samples)

    def traits(self) -> dict[str, object]:
        """Return what gives the labels their meaning, by what a message calls it."""
        return {
            "kind": self.kind,
            "shape": self.shape,
            "classes": [as_class(name) for name in self.samples.class_names or ()],
            "planes": list(self.survey.names),
            "levels": self.levels and tuple(self.levels),
            "mean and deviation that Normalize takes from them": self._normalized,
        }

    def read(self, start: int, stop: int) -> Array:
        places = np.arange(start, min(stop, len(self)))
        if self._recipe.steps.later_steps:
            return torch.cat(list(map(self._of_whole_sample, places.tolist()))).numpy()
        self._announcer.reach(start, start + len(places))
        draws = Draws(self.pipeline.seed, 0, places, np.zeros_like(places))
        return self._recipe.labels(self._recipe.plan(draws)).numpy()

    def _of_whole_sample(self, place: int) -> torch.Tensor:
        self._announcer.reach(place, place + 1)
        return self.pipeline.sample(0, place)[1]

    def as_planes(self, pictures: Array) -> Array:
        """Return a batch in the labels' arrangement as (B, planes, H, W)."""
        if pictures.ndim == 3:
            return pictures[:, None]
        return np.moveaxis(pictures, 3, 1) if self.channels_last else pictures

    def names(self, count: int) -> list[str]:
        """Return the names of the planes or values, with its number for each that has none."""
        names = self.survey.plane_names("{}") or []
        return names if len(set(names)) == len(names) == count else list(map(str, range(count)))

    @functools.cached_property
    def are_unwrapped(self) -> Array:
        """For each sample, whether its store says that its phases are unwrapped."""
        return self.samples.are_labelled_by(self.samples.unwrapping_steps)

    @functools.cached_property
    def fields(self) -> WholeFields:
        return WholeFields(self.pipeline, self.survey)

    @functools.cached_property
    def lie_in_fields(self) -> bool:
        """Whether each label is the part of its field's label that its tile covers."""
        fields, pipeline = self.fields, self.pipeline
        is_moved = any(isinstance(step, MOVE_PIXELS) for step in pipeline.transforms)
        if is_moved or pipeline.size != fields.tile or fields.has_clashes or not self.zoom:
            return False
        return fields.tiles_fit("labels")

    @functools.cached_property
    def _tiles(self) -> dict[int, tuple[Grid, int]]:
        """The grid of each sample that is not alone in its field, and its number there."""
        tiles: dict[int, tuple[Grid, int]] = {}
        for field in tiled_fields(self.samples) or ():
            if len(field.members) > 1:
                zoom = self.zoom or 1
                grid = Grid(zoom * field.corners, self.size, [zoom * side for side in field.size])
                tiles |= {place: (grid, at) for at, place in enumerate(field.members.tolist())}
        return tiles

    def own_pixels(self, place: int) -> Array | None:
        """Return the pixels that count for a sample, so that none counts twice; None for all."""
        if place not in self._tiles or self.fields.has_clashes:
            return None
        grid, number = self._tiles[place]
        is_own = grid.own_pixels(number)
        # A sample that is a whole field overlaps only its own repeats, however it is turned.
        return is_own if is_own is None or self.fields.are_samples or self.lie_in_fields else None
