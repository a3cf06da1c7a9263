"""Scores a reconstruction by pixels that it was not made from, and tells the user of bad ones."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import first_few, print_line, warn
from multiled.transforms._base.option_names import option_of_another_command
from multiled.transforms._program.constants import table_on
from multiled.transforms.optics._fit.frames import polynomials

LOW_QUALITY = 0.7
BLANK, DIVERGED = "blank", "diverged"
PROBLEMS = {
    BLANK: "show nothing but noise or even light, or have no bright field. Check the LEDs, the "
    "exposure and the slide",
    DIVERGED: "made the solver diverge, and got an empty label. Check that they are raw counts",
}
MANY_MISFITS = (
    "Many frames do not fit. Check the LEDs' order and whether the board is mirrored, which "
    "multiled calibrate finds, that the slide kept still and no frame was skipped, the units of "
    "the optics, and the frames' exposures. A small field also fails if its specimen lies only "
    "at its edges"
)
# One part in so many of each frame is held out, in squares of so many of the finest periods.
_PARTS, _SQUARE = 8, 3
_FEW_FRAMES = 4
# A frame with under this share of the usual detail is not judged. One with more of it unexplained
# than the second does not fit.
_FAINTEST, BAD_FRAME = 0.02, 0.5
_SOME_FRAMES, _MOST_FRAMES, _SOME_PLACES = 0.25, 0.7, 0.4  # shares
_MOST_CAUSES = 5
_NEIGHBOURHOOD = 17
# Pixels are also compared in squares of this side, where a faint specimen rises above the noise.
_POOLED = 4
# What all frames show alike could be guessed without any optics, and counts for this share.
_GUESSED = 0.1
# Where a field has less detail than this share of its specimen's, the score is that of the whole.
_LITTLE_DETAIL = 0.3
# A patch's frames show something if their detail is this share of their noise, at the least.
_LEAST_SIGNAL = 0.25
# The noise in a square of this side counts for at most so many times that of the usual square.
_NOISE_SQUARE, _MOST_NOISE = 8, 5


def held_out_pixels(frames: int, size: Sequence[int], cutoff: float) -> Array:
    """Return a (frames, H, W) mask. At each place, the other frames must do for those left out.

    Two frames cannot stand in for each other, so their pixels are held out singly.
    """
    side = (
        1
        if frames < 3
        else _POOLED * max(1, min(round(_SQUARE / cutoff), min(size) // 4) // _POOLED)
    )
    down, across = (np.arange(length) // side for length in size)
    squares = ((down[:, None] + 3 * across) % _PARTS).astype(np.int8)
    return np.asarray(squares == (np.arange(frames) * 3 % _PARTS).astype(np.int8)[:, None, None])


class Evidence(NamedTuple):
    """The squared errors of held-out pixels, and their squared detail, each beyond the noise."""

    by_place: Tensor  # (B, 2, H, W)
    by_frame: Tensor  # (B, 4, K); then each frame's whole variance, and its noise's


def without_uneven_light(pictures: Tensor) -> Tensor:
    down, across = (table_on(pictures.device, polynomials(side)) for side in pictures.shape[2:])
    return pictures - down @ (down.T @ pictures @ across / pictures[0, 0].numel()) @ across.T


def evidence_of(
    measured: Tensor, errors: Tensor, counts: Tensor, weights: Tensor, is_bright: Tensor
) -> Evidence:
    """Take (B, K, H, W) amplitudes, their errors and the pixels that count, and (B, K) numbers."""
    size = measured.shape[2:]
    detail, errors = without_uneven_light(measured), without_uneven_light(errors)
    variances = torch.stack([detail.square().mean((2, 3)), _noise(detail)], 1)
    noise, shares = variances[:, 1].minimum(_noise(errors)), counts.float()
    errors = errors * shares
    coarse = [functional.avg_pool2d(one, _POOLED) for one in (detail, errors, shares)]
    coarse[1] /= coarse[2].clamp_min(_POOLED**-2)
    fine = _compared(detail, errors, shares, noise, weights, is_bright)
    pooled = _compared(coarse[0], coarse[1], coarse[2], noise / _POOLED**2, weights, is_bright)
    by_place = fine.by_place + functional.interpolate(pooled.by_place, list(size))
    return Evidence(by_place, torch.cat([fine.by_frame + pooled.by_frame, variances], 1))


def _compared(
    detail: Tensor,
    errors: Tensor,
    shares: Tensor,
    noise: Tensor,
    weights: Tensor,
    is_bright: Tensor,
) -> Evidence:
    """The tensors of pixels are used up. `shares` is how much of each pixel is held out."""
    flat = detail.flatten(2)
    powers = flat.square()
    # The allowance for noise is rough, so frames of little else have no say.
    signal = (1 - noise / (powers.mean(2) + 1e-12)).clamp_min(0)
    weights = weights * torch.where(signal > _LEAST_SIGNAL, signal**4, 0)
    classes = torch.stack([is_bright, ~is_bright], 1) * weights[:, None]
    alike = (classes > 0).float().mT @ (classes @ flat)
    factors = (alike * flat).sum(2, True) / (alike.square().sum(2, True) + 1e-30)
    shown = flat.addcmul_(alike, factors, value=-1).square_().lerp_(powers, _GUESSED)
    shares, noise = shares.flatten(2), noise[..., None]
    unexplained = errors.flatten(2).square_().mul_(shares).addcmul_(shares.sign(), noise, value=-1)
    parts = unexplained, shown.sub_(noise).mul_(shares)
    return Evidence(
        torch.cat([weights[:, None] @ one for one in parts], 1).view(-1, 2, *detail.shape[2:]),
        torch.stack([one.mean(2) * weights for one in parts], 1),
    )


def _noise(pictures: Tensor) -> Tensor:
    """Return its variance, from the finest diagonal waves, which no objective passes."""
    powers = pictures[:, :, :96].diff(2, dim=2).diff(2, dim=3).square_()
    # One noisy spot must not excuse the errors everywhere else. Black places tell nothing.
    squares = functional.avg_pool2d(powers, _NOISE_SQUARE, ceil_mode=True).flatten(2)
    is_black = squares < 1e-6 * squares.mean(2, True)
    usual = squares.masked_fill(is_black, torch.nan).nanquantile(0.75, 2, True)
    kept = squares.minimum(_MOST_NOISE * usual).sum(2) / (squares.sum(2) + 1e-30)
    return powers.mean((2, 3)) * kept / 36


def quality_map(unexplained: Array, shown: Array, frames: int) -> Array | None:
    """Return from 0 to 1 how much of the detail round each pixel is predicted; None without any."""
    from scipy.ndimage import gaussian_filter

    unexplained, shown = gaussian_filter([unexplained, shown], (0, *[_NEIGHBOURHOOD / 3] * 2))
    # Bare glass has nothing to predict, and is as right as the specimen beside it.
    weights = shown.clip(0)
    if not weights.any():
        return None
    some = np.s_[::4, ::4]
    shares = (unexplained[some] / (weights[some] + 1e-30)).ravel()
    order = np.argsort(shares)
    totals = np.cumsum(weights[some].ravel()[order])
    usual_share = shares[order[np.searchsorted(totals, totals[-1] / 2)]].clip(0, 1)
    usual = _LITTLE_DETAIL * np.average(weights, weights=weights)
    explained = (
        (1 - (unexplained + usual * usual_share) / (weights + usual)).clip(0, 1).astype(np.float32)
    )
    # With few frames, one that is held out is half of what is known along its axis, and the label
    # is made of both halves (Spearman and Brown 1910).
    return np.asarray(explained if frames > _FEW_FRAMES else 2 * explained / (1 + explained))


def frame_misfits(unexplained: Array, shown: Array) -> Array:
    """Return the share of each frame's detail that is not predicted; NaN if it has too little."""
    is_judged = shown > _FAINTEST * shown.clip(0).mean()
    misfits = np.divide(unexplained, shown, np.full(len(shown), np.nan), where=is_judged)
    return np.asarray(misfits.clip(0, 1), np.float32)


def is_only_noise(variances: Array, noises: Array, is_bright: Array) -> bool:
    """Whether neither the bright frames nor the dark ones vary by much more than their noise."""
    signals = (1 - _LEAST_SIGNAL) * variances - noises
    # Not 0, since black frames have no noise, and vary by their rounding.
    return bool(max(signals[is_bright].sum(), signals[~is_bright].sum()) < 1e-4 * noises.sum())


def likely_cause(misfits: Array, is_bright: Array, quality: Array, patterns: float) -> str:
    """Say why a label scores low, from its frames' misfits and from where its quality is low.

    `patterns` is their number, or infinite for single LEDs.
    """
    judged = np.flatnonzero(~np.isnan(misfits))
    is_bad = misfits[judged] > BAD_FRAME
    if np.mean(quality > LOW_QUALITY) > _SOME_PLACES:
        return "Only some places fit badly, as dust, a fold or a thick cell would"
    if patterns <= 2 * _FEW_FRAMES:
        return (
            "Its pictures do not fit each other. Check their order, that the board is not "
            "mirrored, that the slide kept still, their exposures, and any regularization"
        )
    named = f"{'Frames' if is_bad.sum() > 1 else 'Frame'} {_listed(list(map(str, judged[is_bad])))}"
    if is_bad.any() and is_bad.mean() <= _MOST_FRAMES:
        # How well each moment would part the frames that fit from those that do not.
        later: Array = np.cumsum(is_bad[::-1])[::-1] + np.cumsum(~is_bad) - ~is_bad
        wrong = np.minimum(later, len(judged) - later)
        if is_bad.sum() >= 4 and wrong.min() <= is_bad.sum() / 4:
            return (
                f"{named} do not fit the others. The slide probably moved, or a frame was "
                f"skipped, at about frame {judged[wrong.argmin()]}"
            )
    if is_bad.any() and is_bad.mean() <= _SOME_FRAMES:
        return (
            f"{named} {'do' if is_bad.sum() > 1 else 'does'} not fit the others, as when the "
            "slide is shaken, or frames are saturated or change places"
        )
    bright, dark = (misfits[judged[is_bright[judged] == kind]] for kind in (True, False))
    if len(bright) and len(dark) and bright.max() < BAD_FRAME < np.quantile(dark, 0.75):
        return (
            "The bright-field frames fit, and the dark-field ones do not. The slide may have "
            "moved, or a frame been skipped, while those were taken. Or they may be too dim or "
            "noisy, each may have had its own exposure, the camera may have applied a gamma, or "
            "the board's distances may be wrong"
        )
    if is_bad.mean() > _SOME_FRAMES if len(judged) else False:
        return MANY_MISFITS
    return (
        "All frames fit only roughly. They may be noisy or saturated, the specimen may be thick, "
        "or the fit may have been cut short"
    )


class Verdict(NamedTuple):
    """What is to be said of one field's label."""

    quality: float
    problem: str | None
    cause: str = ""  # of a low quality
    # The least that the pictures' detail allows, if the given one is clearly less.
    pixel_size: float | None = None


def warn_of_bad_labels(verdicts: Sequence[tuple[str, Verdict]], is_linear: bool) -> None:
    """Warn once for each thing that went wrong, and name the fields."""
    for problem, advice in PROBLEMS.items():
        if names := [name for name, verdict in verdicts if verdict.problem == problem]:
            warn(f"The pictures of {_listed(names)} {advice}. Such labels have a quality of 0.")
    low = [pair for pair in verdicts if not pair[1].problem and pair[1].quality < LOW_QUALITY]
    by_cause: dict[str, list[str]] = {}
    for name, verdict in sorted(low, key=lambda pair: pair[1].quality):
        by_cause.setdefault(verdict.cause, []).append(f"{name} at {verdict.quality:.2f}")
    told = [f"{_listed(names)}, so it may be wrong. {cause}." for cause, names in by_cause.items()]
    if told:
        more = f" There are {len(low)} such fields in all." * (len(told) > _MOST_CAUSES)
        warn(
            f"The label's quality is below {LOW_QUALITY} for "
            f"{' The same goes for '.join(told[:_MOST_CAUSES])}{more}"
        )
    if sizes := {name: one.pixel_size for name, one in verdicts if one.pixel_size}:
        print_line(
            f"The pictures of {_listed(list(sizes))} have finer detail than the given optics pass. "
            f"It takes pixels of at least {max(sizes.values()):.2g} micrometres, "
            f"{'but the linear inverse uses yours' if is_linear else 'so those are used'}. The "
            f"phase's size depends on this, so check {option_of_another_command('pixel_size')}, "
            "and whether the pictures were binned or scaled down.",
            sys.stderr,
        )


def _listed(names: Sequence[str]) -> str:
    return first_few(names, 10) + (f" ({len(names)} in all)" if len(names) > 10 else "")
