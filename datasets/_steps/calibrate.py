"""Calibrates a store's board, without letting any of its fields spoil another."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._core.sample_fields import Field, FieldStacks, by_alignment, whole_pictures
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields.table import field_middles
from multiled.datasets._runtime.output_files import check_output, check_picture, save_figure
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._store.about import GivenAbout, read_about
from multiled.datasets._store.deriving import InputStore, write_derived
from multiled.datasets._store.history import new_step
from multiled.datasets._store.reconstructed_labels import outdated_texts, replaced_values
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.alignment import alignment_of, seen_from
from multiled.transforms._geometry.half_circles import halves_of
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.orders import half_turned
from multiled.transforms.optics import Calibration, CalibrationError
from multiled.transforms.optics._calibration.calibrate import quiet_calibration, warn_of_wrong_scale
from multiled.transforms.optics._calibration.refining import refined_layout
from multiled.transforms.optics._calibration.trials import MOST_FIELDS, halves_as_shown
from multiled.transforms.optics._fit.stacks import Stacks

_PLOT_SIGNATURE = "multiled calibration"
_MOST_FIELDS, _FIRST_TRIES = 16, 4


def calibrate_store(
    source: PathLike,
    output: PathLike | None = None,
    *,
    plot: PathLike | None = None,
    half_turn: bool = False,
    na: float | None = None,
    pitch: float | None = None,
    height: float | None = None,
    wavelength: float | Sequence[float] | None = None,
    pixel_size: float | None = None,
    about: GivenAbout = None,
    force: bool = False,
    progress: bool = True,
) -> Calibration:
    """Find how a store's board lies, as `multiled.transforms.optics.calibrate` does.

    The layout is that of the first field whose pictures tell. Fields that were cut elsewhere from
    the camera's frame, that have calibrations of their own, or that clearly show the board lying
    otherwise get their own alignments, in the store's table of fields.

    Parameters
    ----------
    source : path
        The store.
    output : path, optional
        A copy of it to write, with the layout that was found.
    plot : path, optional
        A picture to write, of the fitted discs over the spectra.
    half_turn : bool
        Take the board half a turn round, which gives each phase the other sign.
    na, pitch, height, wavelength, pixel_size : optional
        Optics to add to the store's, or to replace: pitch and height in mm, wavelength in nm, pixel
        size in micrometres.
    about : path or dict, optional
        Whose the data is: a JSON file with any of title, description, authors, licence and doi.
    force : bool
        Replace the output or the plot if it exists. An earlier plot of ours is always replaced.
    progress : bool
        Show progress bars.

    Returns
    -------
    Calibration
        What was found.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from multiled.datasets import calibrate_store, import_data
    >>> from multiled.transforms import LedLayout, optics
    >>> known = dict(na=0.1, pitch=4, height=80, wavelength=530, pixel_size=1.6)
    >>> phase = torch.randn(128, 128, generator=torch.Generator().manual_seed(0))
    >>> board = LedLayout.grid(5, 5, orientation="right-up", **known)
    >>> np.save("simulated.npy", optics.render(torch.exp(0.3j * phase), board, upsample=2).numpy())
    >>> _ = import_data("simulated.npy", "raw.h5", grid="5x5", order="raster", **known)
    >>> calibrate_store("raw.h5", "calibrated.h5").layout.orientation
    'right-up'
    """
    store = InputStore(as_path(source))
    output, plot = (None if given is None else as_path(given) for given in (output, plot))
    _check_outputs(store.path, output, plot, force)
    if (told := read_about(about)) and output is None:
        raise InputError(f"{option('about')} is kept in the new store. Name one as the output.")
    optics = {
        "na": na,
        "pitch": pitch,
        "height": height,
        "wavelength": wavelength,
        "pixel_size": pixel_size,
    }
    given: dict[str, Any] = {name: value for name, value in optics.items() if value is not None}
    layout = store.samples.layout.replace(**given)
    if given and (layout.leds or layout).board_scale:  # it made up for the numbers as they were
        layout = layout.replace(board_scale=None)
    fitter = FieldFitter(store, layout)
    found = fitter.first_calibration()
    warn_of_wrong_scale(found.layout)
    found = found.half_turned() if half_turn else found
    if output is not None:
        contents = store.contents()
        step = new_step("calibrate", [store.path], output, {**given, "half_turn": half_turn}, told)
        alignment = {name: value.tolist() for name, value in alignment_of(found.layout).items()}
        step["results"] = {
            "order": found.layout.order,
            "orientation": found.layout.orientation,
            **alignment,
            "confidence": round(found.confidence, 3),
        }
        if replaced := replaced_values(store.samples.layout, found.layout):
            step["results"]["replaced"] = replaced
        if halves_of(found.layout) != halves_of(layout):
            step["results"]["open_sign"] = True
        contents.history.append(step)
        contents.layout = found.layout
        alignments = fitter.alignments(found.layout)
        contents.fields = store.store.fields.with_alignments(alignments, found.layout)
        write_derived(output, contents, [store], force, progress)
        for text in outdated_texts(output, contents.history, contents.fields, found.layout):
            warn(text)
    if plot is not None:
        save_figure(found.plot(), plot, _PLOT_SIGNATURE)
    return found


def _check_outputs(source: Path, output: Path | None, plot: Path | None, force: bool) -> None:
    if output is not None:
        check_output(output, force, [source])
    if plot is not None:
        check_picture(plot, _PLOT_SIGNATURE, force, [source], output)


def with_shown_halves(samples: Samples) -> Samples:
    """Return the samples, with DPC's halves in the order that some of their fields show."""
    if not halves_of(layout := samples.layout):
        return samples
    pictures = whole_pictures(samples)
    some = pictures[:: math.ceil(len(pictures) / MOST_FIELDS)]
    fields = [Stacks(FieldStacks(samples, [picture]), layout) for picture in some]
    return samples.replace(layout=halves_as_shown(fields, layout))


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
        fields, numbers = (
            self._store.store.fields,
            np.unique([picture.number for picture in pictures]),
        )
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
                together = quiet_calibration(FieldStacks(self._samples, alike), layout, "discs")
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
        # Without discs it takes the solver, which is slow, and picks the busiest picture itself.
        for trial in [*trials, None]:
            try:
                stacks = FieldStacks(self._samples, used := trial or pictures)
                return quiet_calibration(stacks, layout, "discs" if trial else "full"), used
            except CalibrationError as error:
                errors.append(error)
        raise errors[-1]
