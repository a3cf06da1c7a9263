"""Calibrates a store's board."""

from __future__ import annotations

from collections.abc import Sequence

from multiled.datasets._data.tiled_fields import FieldStacks, whole_pictures
from multiled.datasets._preparing.copying import contents_of, write_copy
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.pictures import picture_format, save_figure
from multiled.datasets._store.reader import Store
from multiled.transforms.optics import Calibration, calibrate

_MOST_FIELDS = 16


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
    force: bool = False,
    progress: bool = True,
) -> Calibration:
    """Find how a store's board lies, as `multiled.transforms.optics.calibrate` does.

    Parameters
    ----------
    output : a copy of the store to write, with the layout that was found
    plot : a picture to write, of the fitted discs over the spectra
    half_turn : take the board half a turn round, which gives each phase the other sign
    na, pitch, height, wavelength, pixel_size : optics to add to the store's, or to replace
    """
    store = Store(as_path(source))
    if output is not None:
        check_output(as_path(output), force, [store.path])
    if plot is not None:
        picture_format(as_path(plot))
    samples = store.samples_of_any_level()
    optics = {
        "na": na,
        "pitch": pitch,
        "height": height,
        "wavelength": wavelength,
        "pixel_size": pixel_size,
    }
    layout = samples.layout.replace(
        **{name: one for name, one in optics.items() if one is not None}
    )

    fields = whole_pictures(samples)
    found = calibrate(FieldStacks(samples, fields[:: 1 + len(fields) // _MOST_FIELDS]), layout)
    found = found.half_turned() if half_turn else found
    if plot is not None:
        save_figure(found.plot(), as_path(plot))
    if output is None:
        return found

    origin = {**store.origin, "calibration": {"confidence": round(found.confidence, 3)}}
    contents = contents_of(samples.replace(layout=found.layout), origin, store.splits)
    labels = {
        level: [(store.samples(level).labels.source, samples.rows)]
        for level in store.metadata.label_levels
    }
    stacks = [(samples.stacks, samples.rows)]
    write_copy(as_path(output), contents, stacks, labels, force, progress)
    return found
