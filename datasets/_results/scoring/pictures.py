"""Scores predictions of pictures: images plane by plane, and masks also class by class."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from multiled.datasets._core.labels import part_of_field
from multiled.datasets._results.scoring.folds import Folds
from multiled.datasets._results.scoring.labels import ServedLabels
from multiled.datasets._results.scoring.plots import Examples
from multiled.datasets._results.scoring.scorers import (
    Scorer,
    correlation,
    correlation_terms,
    mean_of_classes,
    means,
    named,
    wrong_shape,
)
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import counted, warn
from multiled.transforms._base.option_names import option, subject

Planes: TypeAlias = int | str | Sequence[int | str] | None

_SSIM_WINDOW = 7
# As a share of the step between levels. float16 moves the last of 256 levels by half of this.
_ON_A_LEVEL = 0.125
# In turns: the least jump of a wrapped phase, and the most that it spans when rounded to float16.
_WRAPPED_JUMP, _WRAPPED_SPAN = 0.8, 1.002


class ImageScorer(Scorer):
    def __init__(self, folds: Folds, groups: Array, planes: Planes, phase: Planes) -> None:
        super().__init__(folds, groups)
        labels = self.labels
        self._levels = labels.levels
        _, count, *self._size = labels.as_planes(labels.read(0, 1)).shape
        names = labels.names(count)
        self._planes = list(range(count)) if planes is None else _chosen("planes", planes, names)
        if not self._planes:
            raise InputError(f"{subject('planes')} must name at least one plane")
        # A label of one plane has scores without a plane's name.
        self._names = [names[plane] for plane in self._planes] if count > 1 else None
        phase = _named_phases(labels, self._planes) if phase is None else phase
        self._phases = set(_chosen("phase", phase, names))
        if self._phases & set(self._planes):
            self.notes.append("Each sample's phase is compared up to a constant.")
        # A plane that a user's function has changed has no name, and may have been wrapped.
        self._stored_phases = {at for at in self._phases if part_of_field(names[at]) == "phase"}
        self._has_wrapped_label = False
        self._examples = Examples(len(folds), self._names or [""], are_masks=False)
        self._ranges = self._survey_labels()
        self._sums = np.zeros((self.num_groups, 10, len(self._planes)))
        # For each plane, a first prediction and label. Sums of what is left keep their digits.
        self._origins: dict[int, Array] = {}

    def _survey_labels(self) -> Array:
        """Return each plane's range, and see that the labels are finite and on their levels."""
        labels, low, high = self.labels, np.array(np.inf), np.array(-np.inf)
        for start in range(0, len(self.folds), labels.block):
            block = labels.as_planes(self.folds.read(start, start + labels.block))[:, self._planes]
            if len(bad := np.argwhere(~np.isfinite(block))):
                raise InputError(
                    f"The label of sample {start + bad[0][0]} holds {block[tuple(bad[0])]}. Fill "
                    "that in, or leave the sample out with dataset.subset."
                )
            low, high = (
                np.minimum(low, block.min((0, 2, 3))),
                np.maximum(high, block.max((0, 2, 3))),
            )
            if (levels := self._levels) is not None:
                places = levels.places(block)
                if (abs(places - places.round().clip(0, levels.number - 1)) > _ON_A_LEVEL).any():
                    self._levels = None
                    self.notes.append(
                        f"There is no level_accuracy, since the labels are not on {levels.number} "
                        f"evenly spaced levels from {levels.low:g} to {levels.high:g}."
                    )
        return np.asarray(high.astype(np.float64) - low)

    def add(self, start: int, predicted: Array, true: Array) -> None:
        true = self.labels.as_planes(true)[:, self._planes]
        if predicted.ndim not in (3, 4) or self.labels.as_planes(predicted).shape != true.shape:
            wanted = counted(len(self._planes), "plane")
            wanted += f" of {self._size[0]} x {self._size[1]}, as the label is"
            if len(self._planes) > 1:
                wanted += f" ({subject('planes')} chooses fewer)"
            raise wrong_shape(predicted, wanted)
        pairs = np.stack([self.labels.as_planes(predicted), true], axis=2).astype(np.float64)
        for place, sample in enumerate(pairs, start):
            is_own = self.folds.own_pixels(place)
            for column, pair in enumerate(sample):
                terms = self._terms(place, column, pair, is_own)
                self._sums[self.groups[place], :, column] += terms
            errors = np.square(sample[:, 0] - sample[:, 1]).mean(axis=(1, 2))
            error = (errors / np.where(self._ranges, self._ranges, 1) ** 2).sum()
            self._examples.offer(place, sample, error)

    def drawing(self) -> Examples:
        return self._examples

    def _terms(self, place: int, column: int, pair: Array, is_own: Array | None) -> list[float]:
        """Return the sums over one plane of one sample, which `scores` takes apart.

        A predicted phase is left in `pair` as it was compared.
        """
        found, label = pair
        if self._planes[column] in self._phases:
            # The constant and the turns come from the label, so they must not count as correlation.
            near_zero = [_centred(found), _centred(label)]
            is_stored = self._planes[column] in self._stored_phases
            is_unwrapped = is_stored and self.folds.are_unwrapped[place]
            if not is_unwrapped and _is_wrapped(label / (turn := self.labels.turn)):
                self._has_wrapped_label = True
                found = found - turn * _whole_turns((found - label) / turn)
                moved = found - (found - label).mean()
                near_zero = [_on_circle(phase, turn) for phase in (moved, label)]
            found = pair[0] = _centred(found) + label.mean()
        else:
            near_zero = list(pair - self._origins.setdefault(column, pair[:, :1, :1].copy()))
        is_right = np.zeros(label.shape, bool)
        if self._levels is not None:
            nearest = self._levels.places(np.stack([found, label])).round()
            is_right = np.equal(*nearest.clip(0, self._levels.number - 1))
        is_own = np.ones(label.shape, bool) if is_own is None else is_own
        similarities = _similarities(found, label, self._ranges[column], is_own)
        summed = [is_own, (found - label) ** 2, is_right, *correlation_terms(*near_zero)]
        return [len(similarities), similarities.sum(), *(term.sum(where=is_own) for term in summed)]

    def finish(self) -> None:
        if self._has_wrapped_label:
            self.notes.append(
                "Where a label is wrapped, whole turns do not count as errors either."
            )

    def scores(self, counts: Array) -> dict[str, float]:
        sums = np.tensordot(counts, self._sums, 1)
        windows, similarity, pixels, squared_error, right = sums[:5]
        ranges = np.where(self._ranges > 0, self._ranges, np.nan)
        found = {
            "rmse": np.sqrt(squared_error / pixels),
            "psnr": 10 * np.log10(ranges**2 * pixels / squared_error),
            "ssim": similarity / windows,
            "correlation": correlation(pixels, sums[5:]),
        }
        if self._levels is not None:
            found["level_accuracy"] = right / pixels
        if self._names is None:
            return {name: float(value[0]) for name, value in found.items()}
        return named(found, self._names)


def _named_phases(labels: ServedLabels, planes: list[int]) -> list[int]:
    """Return the planes whose names say that they are phases, and ask if a function hides one."""
    stored = {name for name in labels.samples.label_planes or () if part_of_field(name) == "phase"}
    names = dict(enumerate(labels.survey.names))
    if stored - set(names.values()) and not all(map(names.get, planes)):
        raise InputError(
            "A transform has changed the labels' planes, so it is not known which are phases in "
            f"radians. List those in {option('phase')}, or give it an empty list if none is."
        )
    return [plane for plane in planes if names.get(plane) in stored]


def _chosen(what: str, wanted: Planes, names: list[str]) -> list[int]:
    """Return the numbers of some planes, which are given by number or by name."""
    numbers = {str(number): number for number in range(len(names))}
    numbers |= {name: number for number, name in enumerate(names)}
    given = [str(plane) for plane in np.atleast_1d(np.array(wanted, object))]
    found = [numbers[plane] for plane in given if plane in numbers]
    if len(set(found)) < len(given):
        raise InputError(
            f"{subject(what)} must name different planes of the label, by their numbers from 0 or "
            f"as {', '.join(map(repr, names))}; got {wanted!r}"
        )
    return found


def _centred(plane: Array) -> Array:
    plane = plane - plane[0, 0]  # so that a constant becomes exactly 0
    return np.asarray(plane - plane.mean())


def _is_wrapped(turns: Array) -> bool:
    """Whether a phase lies within one turn, and jumps by nearly all of it."""
    jump = max(abs(np.diff(turns, axis=axis)).max(initial=0) for axis in (0, 1))
    return bool(jump > _WRAPPED_JUMP and np.ptp(turns) < _WRAPPED_SPAN)


def _on_circle(phase: Array, turn: float) -> Array:
    """Return a phase as (2, H, W) places on a circle that is a turn long, from their mean."""
    radius = turn / (2 * np.pi)
    places = np.stack([_centred(radius * part(phase / radius)) for part in (np.cos, np.sin)])
    return np.asarray(places.round(12))  # whole turns leave their rounding in a constant


def _whole_turns(differences: Array) -> Array:
    """Return the whole turns by which each pixel's difference, in turns, is off their constant."""
    constant = np.angle(np.exp(2j * np.pi * differences).sum()) / (2 * np.pi)
    return np.asarray(np.round(differences - constant))


def _similarities(found: Array, label: Array, label_range: float, is_own: Array) -> Array:
    """Return the SSIM of each window that lies within the plane, around a pixel that counts."""
    from skimage.metrics import structural_similarity

    if min(label.shape) < _SSIM_WINDOW or not label_range:
        return np.zeros(0)
    _, each = structural_similarity(
        label, found, win_size=_SSIM_WINDOW, data_range=label_range, full=True
    )
    inside = (slice(_SSIM_WINDOW // 2, -(_SSIM_WINDOW // 2)),) * 2
    return np.asarray(each[inside][is_own[inside]])


class MaskScorer(Scorer):
    def __init__(self, folds: Folds, groups: Array) -> None:
        super().__init__(folds, groups)
        self._most_channels, self._was_thresholded = 0, False
        # For each plane, class and group: its pixels in the labels, the predictions, and both.
        self._pixels: dict[tuple[int, int], Array] = collections.defaultdict(
            functools.partial(np.zeros, (3, self.num_groups))
        )
        self._names = self.labels.names(self.labels.as_planes(folds.read(0, 1)).shape[1])
        names = self._names if len(self._names) > 1 else [""]
        self._examples = Examples(len(folds), names, are_masks=True)

    def add(self, start: int, predicted: Array, true: Array) -> None:
        true = self.labels.as_planes(true)
        pairs = np.stack([true, self._classes(predicted, true)], axis=2)
        for place, sample in enumerate(pairs, start):
            is_own = self.folds.own_pixels(place)
            self._examples.offer(place, sample[:, ::-1], (sample[:, 0] != sample[:, 1]).mean())
            for plane, (label, mask) in enumerate(
                sample if is_own is None else sample[..., is_own]
            ):
                for row, pixels in enumerate((label, mask, label[label == mask])):
                    for number, count in zip(*np.unique(pixels, return_counts=True), strict=True):
                        self._pixels[plane, int(number)][row, self.groups[place]] += count

    def drawing(self) -> Examples:
        return self._examples

    def _classes(self, predicted: Array, true: Array) -> Array:
        planes = self.labels.as_planes(predicted) if predicted.ndim in (3, 4) else predicted
        if true.shape[1] == 1 and planes.shape[2:] == true.shape[2:] and planes.shape[1] > 1:
            self._most_channels = planes.shape[1]
            return np.asarray(planes.argmax(axis=1)[:, None])
        if planes.shape != true.shape:
            raise wrong_shape(
                predicted, f"of the mask's shape {self.labels.shape}, or that for each class"
            )
        if (planes == (classes := planes.astype(np.int64))).all():
            return classes
        if planes.min() < 0 or planes.max() > 1:
            raise InputError(
                "Each plane of a predicted mask must hold class numbers, or probabilities from 0 "
                "to 1. Apply a sigmoid to logits."
            )
        self._was_thresholded = True
        return planes > 0.5

    def finish(self) -> None:
        self._planes, self._numbers = np.array(parts := sorted(self._pixels)).T
        self._sums = np.stack([self._pixels[part] for part in parts], axis=1)
        scored = self._most_channels or 2 * self._was_thresholded
        if scored and (others := [number for number in self._numbers if not 0 <= number < scored]):
            raise InputError(
                f"The masks have the class {others[0]}, and the predictions score only the classes "
                f"0 to {scored - 1}. Give a plane for each class from 0 on, or class numbers."
            )
        true, predicted = (self._numbers[row.any(axis=1)] for row in self._sums[:2])
        if len(unknown := np.setdiff1d(predicted, true)):
            self.notes.append(f"The predictions have the class {unknown[0]}, which no label has.")
            if len(missed := np.setdiff1d(true, predicted)):
                warn(
                    f"The masks have the class {missed[-1]}, which is never predicted, and the "
                    f"predictions the class {unknown[0]}, which no mask has. Check that both "
                    "number the classes alike, as a mask of 0 and 255 needs 255 and not 1."
                )

    def scores(self, counts: Array) -> dict[str, float]:
        true, predicted, both = self._sums @ counts
        found = {"dice": 2 * both / (true + predicted), "iou": both / (true + predicted - both)}
        planes = [self._planes == plane for plane in range(len(self._names))]
        of_planes = {
            name: np.array([mean_of_classes(values[plane]) for plane in planes])
            for name, values in found.items()
        }
        if len(self._names) == 1:
            return means(of_planes) | named(found, list(map(str, self._numbers)))
        parts = zip(self._planes, self._numbers, strict=True)
        classes = [f"{self._names[plane]}/{number}" for plane, number in parts]
        return means(of_planes) | named(of_planes, self._names) | named(found, classes)
