"""Finds how the board lay for a store's fields, without letting any of them spoil another."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from multiled.datasets._data.field_places import field_middles
from multiled.datasets._data.tiled_fields import Field, FieldStacks, by_alignment, whole_pictures
from multiled.datasets._store.input_store import InputStore
from multiled.datasets._store.verify import check_samples
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._geometry.alignment import alignment_of, seen_from
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.orders import half_turned
from multiled.transforms.optics import Calibration, CalibrationError
from multiled.transforms.optics._calibrate import quiet_calibration
from multiled.transforms.optics._refining import refined_layout
from multiled.transforms.optics._stacks import Stacks

_MOST_FIELDS, _FIRST_TRIES = 16, 4


class FieldFitter:
    """A store's pictures, in sets that share a crop's place and an earlier alignment."""

    def __init__(self, store: InputStore, layout: LedLayout) -> None:
        self._store, self._layout = store, layout
        self._samples = store.samples.replace(layout=layout)
        self._middles = field_middles(store.store.fields)
        sets: dict[tuple[int, bytes], list[Field]] = {}
        days = by_alignment(self._samples, whole_pictures(self._samples))
        for day, (_, pictures) in enumerate(days):
            for picture in pictures:
                sets.setdefault((day, self._middles[picture.number].tobytes()), []).append(picture)
        self._sets = list(sets.values())
        self._first = 0  # the set that gave the store's layout
        self._found: dict[int, LedLayout] = {}  # by the field's number

    def first_calibration(self) -> Calibration:
        """Calibrate the first set whose pictures tell."""
        errors = []
        for number, pictures in enumerate(self._sets):
            self._first = number
            try:
                return self._calibrated(pictures, self._layout)
            except CalibrationError as error:
                errors.append(error)
        raise errors[0]

    def alignments(self, found: LedLayout) -> dict[str, Array]:
        """Calibrate the other sets too, and return every field's alignment."""
        for number, pictures in enumerate(self._sets):
            if number != self._first:
                try:
                    self._calibrated(pictures, found, is_trusted=True)
                except CalibrationError as error:
                    self._do_without(pictures, found, error)
        alignments = self._store.store.fields.alignments(self._layout)
        for field, layout in self._found.items():
            for name, value in alignment_of(layout).items():
                alignments[name][field] = value
        return alignments

    def _do_without(self, pictures: list[Field], found: LedLayout, error: Exception) -> None:
        fields, numbers = self._store.store.fields, np.unique([one.number for one in pictures])
        names = first_few(fields.names(numbers), 10)
        if fields.has_own_alignments:
            warn(f"These keep their earlier calibration: {names}. For them, {error}")
            return
        away = self._middles[numbers[0]] - self._middles[self._sets[self._first][0].number]
        self._found |= dict.fromkeys(numbers.tolist(), seen_from(found, away))
        warn(f"These get the calibration of the other fields: {names}. For them, {error}")

    def _calibrated(
        self, pictures: Sequence[Field], layout: LedLayout, is_trusted: bool = False
    ) -> Calibration:
        """Calibrate a set on some of its largest pictures, whose spectra show the discs best."""
        size = max((picture.size for picture in pictures), key=min)
        largest = [picture for picture in pictures if picture.size == size]
        chosen = largest[:: 1 + len(largest) // _MOST_FIELDS]
        check_samples(self._store.path, np.concatenate([one.members for one in chosen]).tolist())
        found, used = self._first_that_tells(chosen, layout)
        own = found.layout
        turned = half_turned(own.orientation or "")
        if is_trusted and not (
            own.order == layout.order and layout.orientation in (own.orientation, turned)
        ):
            raise CalibrationError(
                f"they show the order {own.order} and the orientation {own.orientation}, "
                "unlike the store's first fields."
            )
        stacks, alike, others = Stacks(FieldStacks(self._samples, chosen), own), [*used], {}
        for sample, picture in enumerate(chosen):
            if len(used) == 1 and picture is used[0]:
                continue
            if (refined := refined_layout(stacks, sample, own)) is not own:
                others[picture.number] = refined
            elif len(used) == 1:
                alike.append(picture)
        if len(alike) > len(used):  # together they are more precise, unless some are only noise
            with contextlib.suppress(CalibrationError):
                together = quiet_calibration(FieldStacks(self._samples, alike), layout)
                found = together if together.confidence > 0.9 * found.confidence else found
        self._found |= {picture.number: found.layout for picture in pictures} | others
        return found

    def _first_that_tells(
        self, pictures: list[Field], layout: LedLayout
    ) -> tuple[Calibration, list[Field]]:
        """Try the pictures alone, since they may differ, and together, since each may be faint."""
        trials, errors = [[picture] for picture in pictures], []
        if len(pictures) > 1:
            trials.insert(_FIRST_TRIES, pictures)
        for trial in trials:
            try:
                return quiet_calibration(FieldStacks(self._samples, trial), layout), trial
            except CalibrationError as error:
                errors.append(error)
        raise errors[0]
