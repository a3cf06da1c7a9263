"""A short text that says whether two data sets give the same samples.

Papers cite fingerprints. Changing what goes into one changes all that have been published.
"""

from __future__ import annotations

import hashlib
import json
import re
import weakref
from typing import Any

import numpy as np

from multiled.datasets._arrays.checked import DamagedStoreError
from multiled.datasets._arrays.source import Source, checksum
from multiled.datasets._core.own_functions import Survey, survey
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._core.samples import Samples
from multiled.transforms import (
    CenterCrop,
    DetectorNoise,
    Illuminate,
    Normalize,
    Quantize,
    RandomCrop,
    Rot90,
    Shift,
)
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.alignment import FITTED
from multiled.transforms._geometry.derived_layouts import nominal
from multiled.transforms._geometry.layout import OPTICS, LedLayout, geometry_of
from multiled.transforms._program.binding import Function
from multiled.transforms._program.steps import Mix, Step, TakeChannels
from multiled.transforms._program.transform import Transform

_WHATEVER_THE_LAYOUT = (CenterCrop, DetectorNoise, Normalize, Quantize, RandomCrop)
_BLOCK_BYTES = 2**22
# The checksums that were taken of files' rows. An array in memory may change, so it has none here.
_TAKEN: weakref.WeakKeyDictionary[Source, dict[int, int]] = weakref.WeakKeyDictionary()


class NoFingerprintError(InputError):
    """Nothing can stand for the samples, as when a user's function is random."""


def fingerprint_of(data: Pipeline | Samples, returned: Survey | None = None) -> str:
    """Return that of a data set, or of samples that have no transform.

    `returned` is the data set's survey, if the caller has one already.
    """
    samples = data if isinstance(data, Samples) else data.samples
    labels, classes = samples.labels, samples.classes
    content: dict[str, Any] = {
        "stacks": _values(samples.stacks, samples.rows),
        "scale": samples.scale / samples.stacks.divisor,
        "label kind": labels.public_kind,
        "level": samples.level,
    }
    if labels.public_kind is not None:
        content["labels"] = (
            _values(labels.source, samples.rows) if classes is None else _hex(classes)
        )
    if isinstance(data, Samples) or not data.transforms:
        return digest(content)

    content["transforms"] = [_settings(transform) for transform in data.transforms]
    built_in = [transform for transform in data.transforms if isinstance(transform, Transform)]
    if is_custom := len(built_in) < len(data.transforms):
        returned = returned or survey(data)
        if name := returned.random_function:
            raise NoFingerprintError(
                f"This data set has no fingerprint, since your transform ({name}) returns other "
                "values each time. Keep it in train_transform, or use a built-in random transform."
            )
        content["functions"] = returned.digest
    if data.is_random:
        content["seed"] = str(data.seed)
    if not all(isinstance(transform, _WHATEVER_THE_LAYOUT) for transform in built_in):
        # What a shift or a selection gives depends on where the channels' LEDs are.
        # Sums count by their weights alone, which are among the chosen LEDs.
        are_sums = any(isinstance(transform, Illuminate) for transform in built_in)
        served = LedLayout.plain(len(data.layout)) if are_sums else data.layout
        content["layouts"] = [_leds(samples.layout), _leds(served)]
        # A fit that differs by a hair can put an LED on the other side of the pupil's edge.
        if chosen := [leds for step in data.steps if (leds := _chosen_leds(step))]:
            content["chosen"] = chosen
    return digest(content) + "-custom" * is_custom


def verified_fingerprint(data: Pipeline, returned: Survey | None) -> str:
    """Return the fingerprint for a score, once the samples are seen to be those that it names."""
    for source in (data.samples.stacks, data.samples.labels.source):
        source.array.verify(data.samples.rows)
        try:
            source.array.verify(data.samples.rows, always=True)
        except DamagedStoreError as error:  # the user has turned the check off
            raise NoFingerprintError(f"These scores have no fingerprint: {error}") from None
    return fingerprint_of(data, returned)


def digest(content: Any) -> str:
    """Return 16 hexadecimal digits for plain data, in which 4 and 4.0 are the same."""
    as_floats = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(as_floats, sort_keys=True).encode()).hexdigest()[:16]


def declared_geometry(layout: LedLayout) -> dict[str, Any]:
    """Describe a layout without what a calibration fits, which differs between machines."""
    board = layout.leds or layout
    plain = geometry_of(board)
    kept = {name: plain.get(name) for name in ("color", "board", "order", *OPTICS)}
    if board.order is None:
        kept |= {name: plain.get(name) for name in ("row", "col")}
    if board.positions is not None:
        # From one LED, since a new centre moves them all. No typed number lies on such a border.
        first = board.positions[np.isfinite(board.positions).all(axis=1).argmax()]
        kept["positions"] = np.floor((board.positions - first) * 1000 + 0.6180339).tolist()
    if layout.patterns is not None:
        kept["patterns"] = _hex(layout.patterns.astype(np.float32))
    return {name: value for name, value in kept.items() if name not in FITTED}


def _leds(layout: LedLayout) -> list[Any]:
    board = nominal(layout.leds or layout)
    center = np.round(board.center or (0, 0), 1) + 0.0
    return [declared_geometry(layout), center.tolist(), round(board.rotation or 0)]


def _chosen_leds(step: Step) -> str | None:
    if isinstance(step, Mix):
        return _hex(step.weights.astype(np.float32))
    return _hex(step.channels.astype(np.int64)) if isinstance(step, TakeChannels) else None


def _hex(values: Array) -> str:
    return hashlib.sha256(values.astype(values.dtype.newbyteorder("<")).tobytes()).hexdigest()


def _values(source: Source, rows: Array) -> list[Any]:
    """Describe some rows in the same way, whether a store has their checksums or not."""
    found = sample_checksums(source, rows)
    return [source.dtype.kind, source.dtype.itemsize, source.shape[1:], _hex(found)]


def sample_checksums(source: Source, rows: Array) -> Array:
    source.array.check()
    if source.checksums is None:
        return _taken_checksums(source, rows)
    return undamaged(source.checksums.take(rows), source.name)


def undamaged(checksums: Array, name: str) -> Array:
    """Refuse the zeros that a broken copy leaves, since a fingerprint reads no sample."""
    if not checksums.all():
        raise DamagedStoreError(name, "some of its checksums are zeros")
    return checksums


def _taken_checksums(source: Source, rows: Array) -> Array:
    known = _TAKEN.setdefault(source, {}) if source.is_read_only else {}
    missing = np.setdiff1d(rows, np.fromiter(known, np.int64))
    row_bytes = source.dtype.itemsize * int(np.prod(source.shape[1:]))
    step = max(1, _BLOCK_BYTES // max(1, row_bytes))
    for start in range(0, len(missing), step):
        some = missing[start : start + step]
        values = source.take(some)
        known.update((row, checksum(values[at : at + 1])) for at, row in enumerate(some.tolist()))
    source.array.release()
    return np.array([known[row] for row in rows.tolist()], np.uint64)


def _settings(transform: Function) -> Any:
    if not isinstance(transform, Transform):
        return "function"
    # Each of these can be written in several ways.
    if isinstance(transform, Rot90):
        transform = Rot90(transform.k % 4)
    if isinstance(transform, Shift):
        rows_first = re.sub(r"^([EW]\d+)([NS]\d+)$", r"\2\1", transform.code)
        transform = Shift(rows_first, transform.mode)
    if not isinstance(transform, Normalize):
        return repr(transform)
    is_typed = "typed" in transform.state_dict()
    stacks = _statistics(transform.mean, transform.std, 6, is_typed)
    if transform.label_mean is None or transform.label_std is None:
        return ["Normalize", stacks]
    labels = _statistics(transform.label_mean, transform.label_std, 3, is_typed)
    return ["Normalize", stacks, *labels]


def _statistics(
    means: Array | float, stds: Array | float, digits: int, is_typed: bool
) -> list[Any]:
    """Round each deviation to so many digits, and its mean to the same decimal place.

    Fitted statistics differ between machines: those of stacks in their last bits, and those of
    reconstructed labels by more. Typed ones do not, so they keep all that float32 holds of them,
    as the samples do.
    """
    pairs = np.column_stack([means, stds])
    # Not every saved Normalize says that it was typed, but a fit fills the digits of a float64.
    is_typed |= all(n in (float(f"{n:.9g}"), float(np.float32(n))) for n in pairs.ravel().tolist())
    found, pairs = [], pairs.astype(np.float32).astype(str).astype(float) if is_typed else pairs
    for mean, std in pairs.tolist():
        text = f"{std:.{digits - 1}e}"
        rounded = round(mean, digits - 1 - int(text.partition("e")[2])) + 0.0
        loses_digits = is_typed and (rounded, float(text)) != (mean, std)
        found.append([mean, std] if loses_digits else [rounded, text])
    return found
