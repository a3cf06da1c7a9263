"""Finds how the board lies from the pictures alone."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from multiled.transforms._base.arrays import Array, middle_window
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option_of_another_command, subject
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.board_plot import new_figure
from multiled.transforms._geometry.brightness import bright_channels
from multiled.transforms._geometry.derived_layouts import with_order
from multiled.transforms._geometry.half_circles import halves_of
from multiled.transforms._geometry.lattice import nearest_spacing
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.orders import ORDERS, half_turned
from multiled.transforms._geometry.units import require_right_units
from multiled.transforms.optics._calibration.board_search import (
    BoardSearch,
    Fit,
    as_fit,
    as_layout,
    pattern_fits,
    possible_orders,
)
from multiled.transforms.optics._calibration.discs import DiscEvidence
from multiled.transforms.optics._calibration.trials import LedTrials, Trial, lead, shown_halves
from multiled.transforms.optics._fit.stacks import Stacks
from multiled.transforms.optics._forward.microscope import (
    Microscope,
    cycles_per_sine,
    require_optics,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The solver is slow. With "discs" it is not asked where the spectra show none, and with "rough" it
# does not look for a scale either.
Effort = Literal["rough", "discs", "full"]
_LEAST_FRAMES, _MOST_FRAMES, _SMALLEST_FRAME = 3, 32, 16
# The best fit's score, in deviations of what chance gives one fit. The search reaches about 6.
_LEAST_SIGNIFICANCE = 8.5
_LEAST_CONFIDENCE = 0.15
# Discs with less of a lead are too unclear to show the board's scale.
_CLEAR_DISCS = 0.35
# Beyond this, a board's scale is no slight error of a ruler's, but a wrong number.
_SCALE_TOLERANCE = 0.125
_MOST_UNEXPLAINED = 0.4
# An order that spreads the bright LEDs so many times as far as another is not tried.
_MOST_SCATTER = 1.5
_CHECKED_SIDE, _PLOTTED_FRAMES = 96, 12


class CalibrationError(InputError):
    """The pictures do not tell how the board lies.

    Parameters
    ----------
    cause : str
        Why not.

    Examples
    --------
    >>> from multiled.transforms.optics import CalibrationError
    >>> print(CalibrationError("the slide is blank."))
    calibrate can't tell how the board lies: the slide is blank.
    """

    def __init__(self, cause: str) -> None:
        super().__init__(f"calibrate can't tell how the board lies: {cause}")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """How the board lies, as `calibrate` returns it. It prints as a summary.

    Attributes
    ----------
    layout : LedLayout
        The given one, with the order, orientation, centre, rotation and scale that were found.
    confidence : float
        From 0 to 1, the share by which the next best order or orientation fits worse. Under 0.15,
        the pictures leave a tie, which the given order or orientation has settled.

    Examples
    --------
    >>> import torch
    >>> from multiled.transforms import LedLayout
    >>> from multiled.transforms.optics import calibrate, render
    >>> optics = dict(na=0.1, pitch=4, height=80, wavelength=530, pixel_size=1.6)
    >>> board = LedLayout.grid(5, 5, orientation="right-up", **optics)
    >>> phase = torch.randn(128, 128, generator=torch.Generator().manual_seed(0))
    >>> found = calibrate(render(torch.exp(0.3j * phase), board, upsample=2), board)
    >>> found.half_turned().layout.orientation
    'left-down'
    """

    layout: LedLayout
    confidence: float
    _evidence: Sequence[DiscEvidence]

    def __repr__(self) -> str:
        return "\n".join(calibration_summary(self.layout, self.confidence))

    def half_turned(self) -> Calibration:
        """Take the board half a turn round, which gives each phase the other sign.

        Returns
        -------
        Calibration
            One that the pictures fit just as well.
        """
        layout = self.layout.replace(orientation=half_turned(self.layout.orientation or ""))
        return dataclasses.replace(self, layout=layout)

    def plot(self) -> Figure:
        """Draw some bright-field frames' spectra, with the fitted discs on them.

        Patterns show no discs, and are drawn as the directions that they light.

        Returns
        -------
        matplotlib.figure.Figure
            It needs no display and no closing, and a notebook shows it.
        """
        from matplotlib.patches import Circle

        if self.layout.patterns is not None:
            return _pattern_figure(self.layout)
        shifts = Microscope(self.layout, "a plot").shifts
        frames = [(one, place) for one in self._evidence for place in range(len(one.channels))]
        shown = np.linspace(0, len(frames) - 1, min(len(frames), _PLOTTED_FRAMES)).astype(int)
        figure, panels = new_figure(math.ceil(len(shown) / 4), 4, panel_inches=2.8)
        figure.suptitle(
            f"Spectra, and the discs of the fitted board (confidence {self.confidence:.2f})"
        )
        for axes in panels.flat:
            axes.set_axis_off()
        for axes, (evidence, place) in zip(
            panels.flat, (frames[one] for one in shown), strict=False
        ):
            spectrum, channel = evidence.spectra[place].cpu().numpy(), evidence.channels[place]
            low, high = np.percentile(spectrum, [2, 98])
            axes.imshow(spectrum, "gray", vmin=low, vmax=high)
            axes.set_title(f"channel {channel}", fontsize=10)
            for sign in (1, -1):
                row, col = len(spectrum) // 2 + sign * shifts[channel] * evidence.side
                axes.add_patch(
                    Circle((col, row), evidence.radius, fill=False, color="orange", ls="--")
                )
        return figure


def calibration_summary(layout: LedLayout, confidence: float) -> list[str]:
    first, second = layout.center or (0, 0)
    order = layout.order or ", ".join(halves_of(layout) or ())
    return [
        f"order        {order or 'as the LEDs are listed'}",
        f"orientation  {layout.orientation} (or {half_turned(layout.orientation or '')}, half "
        "a turn round, which only changes the sign of a phase)",
        f"center       x {first:.2f} mm, y {second:.2f} mm"
        if (layout.leds or layout).row is None
        else f"center       row {first:.2f}, column {second:.2f}",
        f"rotation     {layout.rotation:.1f} degrees",
        f"board scale  {(layout.leds or layout).board_scale or 1:.3f}",
        f"confidence   {confidence:.2f}",
    ]


def _pattern_figure(layout: LedLayout) -> Figure:
    directions = (layout.leds or layout).directions
    patterns = np.asarray(layout.patterns)[:_PLOTTED_FRAMES]
    figure, panels = new_figure(1, len(patterns), panel_inches=2.8)
    figure.suptitle("Where the light comes from, as the image is shown")
    for channel, (axes, weights) in enumerate(zip(panels[0], patterns, strict=True)):
        axes.scatter(directions[:, 1], -directions[:, 0], c=weights, s=12)
        axes.set(title=f"channel {channel}", aspect=1)
    return figure


def calibrate(x: Any, layout: LedLayout) -> Calibration:
    """Find a board's order, orientation, centre, rotation and scale from bright-field pictures.

    Pictures cannot tell a board from the same board half a turn round, which only conjugates the
    field. If `layout` declares one of the two, that is kept. Else it is the one whose columns grow
    to the right or downwards. The board's scale changes only if the pictures clearly show another.
    Where their spectra do not tell, short reconstructions do, which takes some seconds. A given
    order and orientation that fit as well as any other are kept.

    Parameters
    ----------
    x : (C, H, W) or (B, C, H, W) array or tensor
        Intensities of a specimen with some detail, as they were measured.
    layout : LedLayout
        The LEDs' places, with ``na``, ``wavelength``, ``pixel_size`` and the distances. A full grid
        may be declared in a wrong order. Of patterns, only the orientation and the rotation are
        found, and the order of four that are named top, bottom, left and right.

    Returns
    -------
    Calibration
        Its `layout` has what was found.

    Raises
    ------
    CalibrationError
        If the pictures do not tell, as on a blank slide, noise, or channels normalised one by one.

    Examples
    --------
    >>> import torch
    >>> from multiled.transforms import LedLayout
    >>> from multiled.transforms.optics import calibrate, render
    >>> board = LedLayout.grid(5, 5, na=0.1, pitch=4, height=80, wavelength=530, pixel_size=1.6)
    >>> phase = torch.randn(128, 128, generator=torch.Generator().manual_seed(0))
    >>> x = render(torch.exp(0.3j * phase), board.replace(orientation="right-up"), upsample=2)
    >>> calibrate(x, board).layout.orientation
    'right-up'
    """
    found = quiet_calibration(x, layout)
    warn_of_wrong_scale(found.layout)
    return found


def quiet_calibration(x: Any, layout: LedLayout, effort: Effort = "full") -> Calibration:
    """Do what `calibrate` does, but leave its warning to the caller."""
    if isinstance(layout, LedLayout) and coordinates.lacks_order(layout):
        return _of_a_grid_in_any_order(x, layout, effort)
    return _calibration(x, layout, effort, has_order=True)


def _calibration(x: Any, layout: LedLayout, effort: Effort, has_order: bool) -> Calibration:
    require_optics(layout, "calibrate")
    require_right_units(layout, "calibrate", angles_only=True)
    stacks = Stacks(x, layout)
    if min(stacks.size) < _SMALLEST_FRAME:
        raise CalibrationError(f"frames need at least {_SMALLEST_FRAME} pixels a side.")
    with stacks.plain_arithmetic():
        stacks.check(0, middle_window(stacks.size, _CHECKED_SIDE))  # which refuses a Bayer mosaic
        if layout.patterns is None:
            found = _of_leds(stacks, layout, effort, has_order)
        else:
            found = _of_patterns(stacks, layout)
    is_declared = layout.orientation == half_turned(found.layout.orientation or "")
    return found.half_turned() if is_declared else found


def _of_a_grid_in_any_order(x: Any, layout: LedLayout, effort: Effort) -> Calibration:
    found = _calibration(x, with_order(layout, "raster"), effort, has_order=False)
    if layout.orientation in (None, found.layout.orientation):
        return found
    # Rows in one orientation are columns in another, so a declared one tells which order it is.
    as_declared = found.layout.replace(orientation=layout.orientation)
    for order in ORDERS:
        if lie_alike(found.layout, with_order(as_declared, order)):
            return quiet_calibration(x, with_order(layout, order), effort)
    return found


def scale_doubt(found: LedLayout) -> str | None:
    if abs((found.board_scale or 1) - 1) <= _SCALE_TOLERANCE:
        return None
    return (
        f"The pictures show the LEDs at {found.board_scale:.2f} times the angles that the "
        "optics give. The board's scale makes up for that, but one of the numbers is probably "
        f"wrong. Check {subject('pitch')}, {subject('height')}, {subject('wavelength')} and "
        f"{subject('pixel_size')}."
    )


def warn_of_wrong_scale(found: LedLayout) -> None:
    if doubt := scale_doubt(found):
        warn(doubt)


def _of_leds(stacks: Stacks, layout: LedLayout, effort: Effort, has_order: bool) -> Calibration:
    layout = dataclasses.replace(layout, color_offsets=None)
    evidence = disc_evidence(stacks, layout)
    trials = LedTrials(stacks, layout, evidence[0].channels)
    searches = {one.order: BoardSearch(one, evidence) for one in possible_orders(layout)}
    fits = [fit for search in searches.values() for fit in search.fits()]
    fits = _distinct(sorted(fits, key=lambda fit: -round(fit.score, 6)))
    declared = layout if has_order else None
    if stands_out(fits[0], evidence) and (told := _by_discs(fits, trials, declared)):
        rough, confidence, is_clear = told
        search = searches[rough.layout.order]
        fit = search.precise(search.fit_near(rough), trials.prefers)
        if effort != "rough" and trials.denies_rotation(fit):
            fit, is_clear = fit._replace(rotation=0.0), False
        if not is_clear and effort != "rough":
            solved = trials.ranked([fit])[0].fit
            unscaled = fit if fit.scale == 1 else solved._replace(scale=1.0)
            fit = trials.with_clear_scale(solved, unscaled)
    elif effort == "full":
        fit, confidence = _by_the_solver(list(searches.values()), trials, declared)
    else:
        raise CalibrationError("the spectra show no discs that fit it.")
    return Calibration(as_layout(fit), confidence, evidence)


def _by_discs(
    fits: Sequence[Fit], trials: LedTrials, declared: LedLayout | None
) -> tuple[Fit, float, bool] | None:
    """Return the winner of some ranked fits, its lead, and whether its discs are clear.

    Return nothing if the discs mislead, as straight edges can make them.
    """
    best = fits[0]
    confidence = min(1.0, 1 - fits[1].score / best.score) if len(fits) > 1 else 1.0
    close = [fit for fit in fits if fit.score > (1 - _LEAST_CONFIDENCE) * best.score]
    close.sort(key=lambda fit: not _is_as_declared(fit, declared))
    is_denied = confidence < _CLEAR_DISCS and not _is_as_declared(close[0], declared)
    if is_denied and declared is not None and declared.orientation is not None:
        own, other = (one.misfit for one in trials.ranked([as_fit(declared), best]))
        if own < _MOST_UNEXPLAINED and lead(other, own) < _LEAST_CONFIDENCE:
            return None
    if len(close) == 1:
        return best, confidence, confidence >= _CLEAR_DISCS
    # Discs come in pairs, so those of a few LEDs also fit a mirrored board or another order.
    # Only the right one lets a single specimen explain the frames, dark-field ones too.
    place, confidence = _winner(trials.ranked(close), declared)
    return close[place], confidence, False


def _by_the_solver(
    searches: Sequence[BoardSearch], trials: LedTrials, declared: LedLayout | None
) -> tuple[Fit, float]:
    least = min(search.scatter for search in searches)
    likely = [search for search in searches if search.scatter <= _MOST_SCATTER * least]
    starts = [fit for search in likely for fit in search.starts()]
    starts.sort(key=lambda fit: not _is_as_declared(fit, declared))
    # The board may also be where it was said to be, which the bright LEDs show only roughly.
    if declared is not None and declared.orientation and abs(starts[0].offset).max() > 1e-6:
        starts.insert(0, as_fit(declared))
    solved = trials.ranked(starts)
    place, confidence = _winner(solved, declared)
    fit = solved[place].fit
    return trials.with_clear_scale(fit, fit._replace(scale=1.0)), confidence


def _of_patterns(stacks: Stacks, layout: LedLayout) -> Calibration:
    (found, misfit), (_, mirrored_misfit) = pattern_fits(stacks, layout)
    confidence = 1 - misfit / max(mirrored_misfit, 1e-6)
    if misfit > _MOST_UNEXPLAINED or confidence < _LEAST_CONFIDENCE:
        oriented = layout.replace(orientation=layout.orientation or "right-down")
        found, confidence = shown_halves([stacks], oriented)
    if not confidence:
        raise CalibrationError(
            "no way of laying these patterns stands out in explaining how their pictures differ. "
            "Check their order, and use a clear specimen with some detail."
        )
    return Calibration(found.replace(rotation=found.rotation or 0.0), float(confidence), ())


def lie_alike(layout: LedLayout, other: LedLayout) -> bool:
    """Whether two layouts put each LED in about the same direction, or half a turn round."""

    def in_image(one: LedLayout) -> Array:
        leds = one.leds or one
        places = coordinates.places_mm(leds, "") @ coordinates.board_to_image(leds, "").T
        places = places[~np.isnan(places[:, 0])]
        return np.asarray(places - places.mean(axis=0))

    places, others = in_image(layout), in_image(other)
    # A fifth of the distance from the middle allows for a rotation that is a little off.
    slack = nearest_spacing(places.round(6)) / 2 + np.hypot(*places.T) / 5
    return any((np.hypot(*(places - sign * others).T) <= slack).all() for sign in (1, -1))


def disc_evidence(
    stacks: Stacks, layout: LedLayout, sample: int | None = None
) -> list[DiscEvidence]:
    """Return what each colour's bright-field frames show: of one sample, or else of several."""
    cutoffs = coordinates.aperture(layout, "calibrate") * cycles_per_sine(layout)
    by_color = _bright(stacks, layout, sample or 0)
    return [DiscEvidence(stacks, channels, cutoffs[channels[0]], sample) for channels in by_color]


def stands_out(fit: Fit, evidence: Sequence[DiscEvidence]) -> bool:
    """Whether a fit's score is more than a search could have found by chance."""
    return fit.score * math.sqrt(sum(len(one.channels) for one in evidence)) >= _LEAST_SIGNIFICANCE


def _bright(stacks: Stacks, layout: LedLayout, sample: int) -> list[Array]:
    """Return some bright-field channels of each colour."""
    sines = np.hypot(*coordinates.sines(layout, "calibrate").T)
    leds, window = np.flatnonzero(~np.isnan(sines)), middle_window(stacks.size, 64)
    pixels = stacks.read(sample, leds, window)[None].cpu().numpy()
    aperture = coordinates.aperture(layout, "calibrate")
    bright = bright_channels(pixels, layout.color[leds])
    if bright is None:
        has_dark_field = np.nanmax(sines) > 1.2 * aperture
        if has_dark_field or (pixels.mean(axis=(0, 2, 3)) <= pixels.std(axis=(0, 2, 3))).any():
            raise CalibrationError(
                "no channels stand out as bright-field, as happens with noise, or when each was "
                "normalised or exposed by itself. Use the raw counts, or import with "
                f"{option_of_another_command('exposure')}."
            )
        bright = np.ones(len(leds), bool)
    # A strong scatterer brightens the dark field too, so the optics limit the count.
    by_color, means = [], pixels.mean(axis=(0, 2, 3))
    for color in np.unique(layout.color[leds]):
        of_color = layout.color[leds] == color
        most = max(4, np.count_nonzero(sines[leds][of_color] <= 1.05 * aperture))
        by_color.append(leds[bright & of_color][np.argsort(-means[bright & of_color])[:most]])
    if min(map(len, by_color)) < _LEAST_FRAMES:
        raise CalibrationError(
            f"it needs at least {_LEAST_FRAMES} bright-field LEDs in each colour."
        )
    random = np.random.default_rng(0)  # a regular choice could be one line of the board
    return [np.sort(random.permutation(channels)[:_MOST_FRAMES]) for channels in by_color]


def _winner(trials: Sequence[Trial], declared: LedLayout | None) -> tuple[int, float]:
    """Return the best trial's place, and its lead over those that put the LEDs elsewhere.

    Of those that fit about equally well, one that is as declared wins.
    """
    ranks = sorted(range(len(trials)), key=lambda place: trials[place].misfit)
    least, layouts = trials[ranks[0]].misfit, [as_layout(one.fit) for one in trials]
    if not least < _MOST_UNEXPLAINED:
        raise CalibrationError(
            "no order or orientation explains the frames, as on a blank slide. Use a field with "
            "more detail, and check the optics."
        )
    tied = [place for place in ranks if lead(least, trials[place].misfit) < _LEAST_CONFIDENCE]
    tied = [place for place in tied if _is_as_declared(trials[place].fit, declared)] or tied
    rivals = [place for place in ranks if not lie_alike(layouts[tied[0]], layouts[place])]
    if doubts := [place for place in tied if place in rivals]:
        one, other = (
            f"{layouts[place].order or ''} {layouts[place].orientation}".strip()
            for place in (tied[0], doubts[0])
        )
        raise CalibrationError(
            f"{one} and {other} fit about equally well. Use a field with more detail, or import "
            f"with the {option_of_another_command('order')} and "
            f"{option_of_another_command('orientation')} that you know."
        )
    return tied[0], max(
        0.0, lead(trials[tied[0]].misfit, trials[rivals[0]].misfit)
    ) if rivals else 1.0


def _is_as_declared(fit: Fit, declared: LedLayout | None) -> bool:
    if declared is None or fit.layout.order != declared.order:
        return False
    way = fit.layout.orientation or ""
    return declared.orientation in (None, way, half_turned(way))


def _distinct(fits: list[Fit]) -> list[Fit]:
    """Leave out each fit that lays the board as an earlier one does."""
    layouts = [as_layout(fit) for fit in fits]
    return [
        fit
        for place, fit in enumerate(fits)
        if not any(lie_alike(layouts[place], earlier) for earlier in layouts[:place])
    ]
