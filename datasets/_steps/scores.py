"""What the solver finds in a store's fields besides their labels: to keep, to tell and to draw."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from multiled.datasets._core.labels import QUALITY_COLUMN
from multiled.datasets._core.sample_fields import Field, FieldStacks, tile_places
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields.findings import counts_exposures, findings_of
from multiled.datasets._fields.table import (
    CAUSE_COLUMN,
    DIVISORS_COLUMN,
    THINNER_COLUMN,
    FieldTable,
    missing_entries,
)
from multiled.datasets._steps.resuming import SolvedPatches
from multiled.datasets._store.reader import Store
from multiled.datasets._store.writer import StoreContents
from multiled.transforms._base.arrays import Array, middle_window
from multiled.transforms._base.messages import first_few, print_line, printable
from multiled.transforms._geometry.alignment import alignment_of, seen_from
from multiled.transforms._geometry.board_plot import new_figure
from multiled.transforms._geometry.layout import LedLayout, as_plain_data
from multiled.transforms.optics import CalibrationError
from multiled.transforms.optics._calibration.calibrate import lie_alike, quiet_calibration
from multiled.transforms.optics._fit.faults import Findings
from multiled.transforms.optics._fit.method import SOLVER_VERSION, Method
from multiled.transforms.optics._fit.phase import thickness_sign
from multiled.transforms.optics._fit.quality import (
    LOW_QUALITY,
    MANY_MISFITS,
    PROBLEMS,
    Verdict,
    warn_of_bad_labels,
)
from multiled.transforms.optics._fit.stacks import Stacks
from multiled.transforms.optics._forward.microscope import Microscope, cycles_per_sine
from multiled.transforms.optics._solver.patches import SolvedField
from multiled.transforms.optics._solver.reconstruct import draw_with_scale
from multiled.transforms.optics._solver.solver import Job, Solver

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PUPIL_SIDE = 32
_MOST_DRAWN, _DRAWN_SIDE = 4, 1024
_MOST_LISTED = 12
_POINTS_PER_PERIOD, _JUDGED_SIDE = 5, 640
# From these on, a factor of the dark field and a creep in pixels are worth a line.
_NOTABLE_FACTOR, _NOTABLE_CREEP = 1.5, 0.5
_DARK_FIELD = (
    "Dark field: {} times as bright as the bright field implies, in {}. The labels are right if it "
    "had a longer exposure. If it had not, check for a camera's gamma, and check the optics."
)
# Calibrating a bad field can take seconds, so only so many are looked at. A field under so many
# pixels a side is not: it is solved in far less time, and is often bad for its size alone.
_MOST_LOOKED_AT, _SMALLEST_LOOKED_AT = 20, 64
_ASKEW = 10  # degrees
# So that the colours turn from red to green at the quality that gets a warning.
_DRAWN_QUALITIES = (2 * LOW_QUALITY - 1, 1)


def solver_job(
    solver: Solver,
    samples: Samples,
    layout: LedLayout,
    picture: Field,
    device: torch.device,
    solved: SolvedPatches,
    checksums: Array,
) -> Job:
    stacks = field_stacks(samples, layout, picture, device)
    depends_on = [
        [SOLVER_VERSION, solver.method.settings],
        [checksums[samples.rows[picture.members]], picture.corners, np.array(picture.size)],
        [samples.stacks.dtype.str, samples.stacks.divisor, samples.scale, as_plain_data(layout)],
        [stacks.recorded.unusable_leds, stacks.recorded.stuck_pixels, stacks.divisors],
    ]
    return Job(stacks, 0, layout, solved.of_field(depends_on))


def field_stacks(
    samples: Samples, layout: LedLayout, picture: Field, device: torch.device
) -> Stacks:
    recorded, divisors = _recorded_findings(samples, picture), None
    if samples.fields is not None and DIVISORS_COLUMN in samples.fields.columns:
        divisors = np.nan_to_num(samples.fields.entry(DIVISORS_COLUMN, picture.number), nan=1)
    return Stacks(FieldStacks(samples, [picture]), layout, device, recorded, divisors)


def offset_in_field(samples: Samples, picture: Field) -> Array:
    """Return how far the middle of a tile that is solved alone lies from that of its field."""
    places = tile_places(samples.columns, samples.rows[picture.members[:1]])
    if len(picture.members) > 1 or places is None or samples.fields is None:
        return np.zeros(2)
    size = samples.fields.entry("size", picture.number)
    return np.asarray(places[1][0] + (picture.size - size) / 2)


def field_sign(found: SolvedField) -> int:
    """Return the `thickness_sign` of a field's middle, by the vote of its colours."""
    layout, zoom = found.layout, found.phase.shape[-1] // found.quality_map.shape[-1]
    cutoff = (layout.na or 0) * cycles_per_sine(layout.leds or layout).max()
    step = max(1, int(zoom / cutoff / _POINTS_PER_PERIOD))
    fields, phases = found.field[:, ::step, ::step], found.phase[:, ::step, ::step]
    middle = middle_window(phases.shape[1:], _JUDGED_SIDE)
    signs = [
        thickness_sign(field[middle], phase[middle], zoom / cutoff / step)
        for field, phase in zip(fields, phases, strict=True)
    ]
    return int(np.sign(sum(signs)))


def label_of(found: SolvedField, method: Method) -> Array:
    # A pattern lights many LEDs, and a label's squared amplitude is in the units of the frames.
    exposures = np.array(
        [method.exposure(plane) for plane in range(len(method.colors))], np.float32
    )
    return np.concatenate([abs(found.field) * np.sqrt(exposures)[:, None, None], found.phase])


def _cause_by_calibration(stacks: FieldStacks, layout: LedLayout) -> str:
    """Tell a wrong board from a moved slide. Both spoil many frames, but only one calibrates."""
    if layout.patterns is not None or min(stacks.shape[2:]) < _SMALLEST_LOOKED_AT:
        return MANY_MISFITS
    with contextlib.suppress(CalibrationError):
        shown = quiet_calibration(stacks, layout).layout
        if not lie_alike(shown, layout):
            if abs(shown.rotation or 0) > abs(layout.rotation or 0) + _ASKEW:
                return (
                    "Either a frame was skipped, which makes a spiral of LEDs look turned, or the "
                    "board lay askew, which multiled calibrate allows for"
                )
            return (
                "The board was probably mirrored, turned or lit in another order: these frames "
                f"show the order {shown.order or 'of the list'} and the orientation "
                f"{shown.orientation}. Run multiled calibrate, on such fields by themselves if the "
                "others are good"
            )
    return (
        "Many frames do not fit, and no other order or orientation does better. The slide probably "
        "moved, or a frame was skipped. Otherwise check the optics and the frames' exposures"
    )


def _field_columns(found: SolvedField) -> dict[str, Array]:
    """Return a field's row of the table of fields."""
    is_thinner = found.verdict.quality >= LOW_QUALITY and field_sign(found) < 0
    problem, cause = found.verdict.problem, found.verdict.cause
    return {
        CAUSE_COLUMN: np.array(f"Its pictures {PROBLEMS[problem]}" if problem else cause, object),
        "quality": np.array(found.verdict.quality, np.float32),
        "gains": found.gains,
        "background": found.background,
        "misfits": found.misfits,
        "dark_gain": found.dark_gain.astype(np.float32),
        "drift": found.drift.astype(np.float32),
        "pupil": _pupil_phases(found.pupil, found.layout),
        "pupil_na": np.array(found.layout.na, np.float32),
        THINNER_COLUMN: np.array(is_thinner, np.float32),
    }


def _recorded_findings(samples: Samples, picture: Field) -> Findings:
    """Return what the import found, as the solver counts channels and pixels."""
    found = findings_of(samples.fields, picture.number)
    places = tile_places(samples.columns, samples.rows[picture.members[:1]])
    # A tile that is solved alone does not start at its field's corner.
    stuck = found.stuck_pixels - (0 if places is None else places[1][0]) + picture.corners[0]
    return (Findings() if counts_exposures(samples.layout) else found)._replace(stuck_pixels=stuck)


def _pupil_phases(pupils: Array, layout: LedLayout) -> Array:
    """Return each colour's phase on one grid across the aperture, whatever the field's size."""
    microscope = Microscope(layout, "reconstruct")
    across = (np.arange(_PUPIL_SIDE) + 0.5) * 2 / _PUPIL_SIDE - 1
    phases = []
    for color, pupil in zip(microscope.colors, pupils, strict=True):
        frequencies = across * microscope.cutoff[microscope.leds.color == color][0]
        rows, cols = (
            (np.rint(frequencies * side).astype(int) + side // 2).clip(0, side - 1)
            for side in pupil.shape
        )
        is_known = (np.hypot(across[:, None], across) <= 1) & (abs(frequencies) <= 0.5)
        phases.append(np.where(is_known & is_known.T, np.angle(pupil[rows][:, cols]), np.nan))
    return np.array(phases, np.float16)


class Scores:
    """Collects what is found in each field. `of_samples` is filled by whoever cuts the tiles."""

    def __init__(self, samples: Samples, fields: FieldTable, tiles: int) -> None:
        self.of_samples = np.zeros(tiles, np.float32)
        self._samples, self._fields, self._layout = samples, fields, samples.layout
        self._alignments = fields.alignments(samples.layout)
        self._columns: dict[str, Array] = {}
        self._verdicts: dict[int, Verdict] = {}
        self._error = self._energy = 0.0
        self._looked_at = 0
        self._worst: list[tuple[float, int, Array, Array]] = []

    def add(self, picture: Field, found: SolvedField, label: Array) -> None:
        number, quality = picture.number, found.verdict.quality
        self._error, self._energy = self._error + found.error, self._energy + found.energy
        # Of a field whose tiles have gaps, and are each solved alone, the worst one counts.
        if number in self._verdicts and not quality < self._verdicts[number].quality:
            return
        if found.verdict.cause == MANY_MISFITS and self._looked_at < _MOST_LOOKED_AT:
            self._looked_at += 1
            cause = _cause_by_calibration(FieldStacks(self._samples, [picture]), found.layout)
            found = found._replace(verdict=found.verdict._replace(cause=cause))
        self._verdicts[number] = found.verdict
        for name, value in _field_columns(found).items():
            if name not in self._columns:  # A field without cells is not solved.
                self._columns[name] = missing_entries(value[None], self._fields.num_fields).astype(
                    value.dtype
                )
            self._columns[name][number] = value[()]
        of_field = seen_from(found.layout, -offset_in_field(self._samples, picture))
        for name, value in alignment_of(of_field).items():
            self._alignments[name][number] = value
        step = math.ceil(max(label.shape[1:]) / _DRAWN_SIDE)
        drawn = label[:, ::step, ::step].copy(), found.quality_map[::step, ::step].copy()
        self._worst = sorted([*self._worst, (quality, number, *drawn)], key=lambda kept: kept[0])
        del self._worst[_MOST_DRAWN:]

    def record_in(self, contents: StoreContents) -> None:
        """Put the findings into a store whose fields are those that were solved."""
        fields = (contents.fields or self._fields).with_columns(self._columns)
        contents.fields = fields.with_alignments(self._alignments, self._layout)
        contents.columns = {**contents.columns, QUALITY_COLUMN: self.of_samples}
        found = {"residual": round(math.sqrt(self._error / (self._energy or 1)), 5)}
        if len(scored := self.of_samples[~np.isnan(self.of_samples)]):
            found["quality"] = round(float(scored.mean()), 3)
        contents.history[-1]["results"] |= found

    def tell_the_user(self, way_to_other_sign: str, is_linear: bool) -> None:
        names = self._fields.names(np.array(list(self._verdicts)))
        warn_of_bad_labels(list(zip(names, self._verdicts.values(), strict=True)), is_linear)
        if len(numbers := np.flatnonzero(self._columns[THINNER_COLUMN] == 1)):
            thinner = first_few(self._fields.names(numbers), 5)
            # No warning, since a specimen may well be thinner. But it is never kept quiet.
            print_line(
                f"In {thinner} the specimen comes out thinner than its surroundings. If it is "
                "thicker, as cells in water are, the phase has the other sign: pictures cannot "
                f"tell which is right. To change it, {way_to_other_sign}.",
                sys.stderr,
            )

    def figure(self) -> Figure:
        """Draw the worst labels' middle colour beside their scores, and all the samples' scores."""
        figure, panels = new_figure(len(self._worst), 4, panel_inches=4.2)
        for row, (quality, number, label, quality_map) in zip(panels, self._worst, strict=True):
            (name,), colors = self._fields.names(np.array([number])), len(label) // 2
            draw_with_scale(row[0], f"{printable(name)}: amplitude", label[colors // 2], "gray")
            draw_with_scale(row[1], "phase (radians)", label[colors + colors // 2])
            draw_with_scale(
                row[2],
                f"quality, {quality:.2f} on average",
                quality_map,
                "RdYlGn",
                _DRAWN_QUALITIES,
            )
            row[3].hist(
                self.of_samples[~np.isnan(self.of_samples)], np.linspace(0, 1, 41), color="gray"
            )
            row[3].axvline(quality, color="red")
            row[3].set(title="all samples, and this field in red", xlabel="quality")
        return figure


def quality_lines(path: Path) -> Iterator[str]:
    """Yield the scores of a reconstructed store's fields, the worst first, and of its tiles."""
    store = Store(path)
    qualities = store.fields.column("quality")
    if np.isnan(qualities).all():
        yield "Quality: not known, since there are too few pictures to spare one"
        return
    solved = np.unique(store.fields.of_sample.read())
    worst = solved[np.argsort(qualities[solved], kind="stable")[:_MOST_LISTED]]
    for name, quality in zip(store.fields.names(worst), qualities[worst], strict=True):
        yield f"Quality: {quality:.2f} for {name}"
    if others := len(solved) - len(worst):
        yield f"Quality: up to {np.nanmax(qualities):.2f} for the other {others} fields"
    tiles = store.samples_of_any_level().columns[QUALITY_COLUMN].read()
    if len(tiles) > len(solved):
        yield (
            f"Quality: {np.nanmin(tiles):.2f} to {np.nanmax(tiles):.2f} for the tiles, of which "
            f"{np.count_nonzero(tiles < LOW_QUALITY)} are below {LOW_QUALITY}"
        )


def flaw_lines(path: Path) -> Iterator[str]:
    """Yield what is notable of the flaws that were fitted in a reconstructed store's fields."""
    fields = Store(path).fields
    # What a bad label comes with is no measurement.
    is_good = ~(fields.column("quality") < LOW_QUALITY)
    factors = np.median(fields.column("dark_gain"), axis=1)
    creeps = np.linalg.norm(fields.column("drift"), axis=-1).max(axis=1)
    is_uneven = np.maximum(factors, 1 / factors) >= _NOTABLE_FACTOR
    for text, values, is_notable in (
        (_DARK_FIELD, factors, is_uneven),
        (
            "Creep: the slide moved by {} pixels, in {}. The labels allow for it.",
            creeps,
            creeps >= _NOTABLE_CREEP,
        ),
    ):
        if len(numbers := np.flatnonzero(is_good & is_notable)):
            ends = dict.fromkeys(f"{end:.3g}" for end in np.quantile(values[numbers], [0, 1]))
            names = first_few(fields.names(numbers), 3)
            yield text.format(" to ".join(ends), names)
