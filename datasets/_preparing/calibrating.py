"""Calibrates a store's board."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
    force : bool
        Replace the output if it exists.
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
    given: dict[str, Any] = {name: one for name, one in optics.items() if one is not None}
    layout = samples.layout.replace(**given)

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
