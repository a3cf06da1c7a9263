"""Finds how the board lay for one field, given a layout whose order and orientation are right."""

from __future__ import annotations

import contextlib

import numpy as np

from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.units import optics_in_wrong_units
from multiled.transforms.optics._board_search import LEAST_GAIN, BoardSearch, as_layout
from multiled.transforms.optics._calibrate import (
    disc_evidence,
    lie_alike,
    stands_out,
    trial_misfits,
)
from multiled.transforms.optics._microscope import cycles_per_sine
from multiled.transforms.optics._stacks import Stacks

# A pupil whose radius is fewer of a frame's frequency bins has too blurred an edge to go by.
_LEAST_RADIUS = 10
# The share of each frame's own best score that a board which explains them all reaches.
_LEAST_AGREEMENT = 0.6


def refined_layout(stacks: Stacks, sample: int, layout: LedLayout) -> LedLayout:
    """Return the board as one sample's middle saw it: its centre, rotation, colours and scale.

    That is the given object itself, unless the discs in the sample's bright-field spectra clearly
    show something else. Nothing is raised, and nothing warns.
    """
    if _can_show_discs(stacks, layout):
        with (
            contextlib.suppress(InputError),  # such as a field with no bright-field frames
            stacks.plain_arithmetic(),
        ):
            return _refined(stacks, sample, layout)
    return layout


def _can_show_discs(stacks: Stacks, layout: LedLayout) -> bool:
    return (
        layout.patterns is None
        and layout.orientation is not None
        and not coordinates.missing_optics(layout)
        and (layout.na or 0) * cycles_per_sine(layout).min() * min(stacks.size) >= _LEAST_RADIUS
        and not optics_in_wrong_units(layout, angles_only=True)
    )


def _refined(stacks: Stacks, sample: int, layout: LedLayout) -> LedLayout:
    evidence = disc_evidence(stacks, layout, sample)
    search = BoardSearch(layout, evidence)
    declared = search.as_declared()
    rough = search.fit_near(declared)
    best_possible = np.concatenate([one.scores.max(axis=(1, 2)) for one in evidence]).mean()
    # Colours that lie apart share no better fit until each has its own emitter.
    may_gain = len(evidence) > 1 or declared.score < (1 - LEAST_GAIN) * rough.score
    if not (may_gain and stands_out(rough, evidence)):
        return layout
    fit = search.precise(rough)
    score = max(rough.score, float(search.frame_scores(fit._replace(radius=None)).mean()))
    if score < _LEAST_AGREEMENT * best_possible or not search.beats_the_declared(fit):
        return layout
    # Discs come in pairs, so a mirrored board explains some of them, and may gain by moving.
    found, rivals = as_layout(fit), [one for one in search.fits() if one.score > 1.1 * score]
    if not all(lie_alike(found, as_layout(one)) for one in rivals):
        return layout
    # A specimen that scatters strongly shows rings of its own, which can pass for the discs.
    new, old = trial_misfits([found, layout], stacks, evidence[0], sample)
    return found if new <= old else layout
