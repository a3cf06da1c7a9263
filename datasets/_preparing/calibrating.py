"""Calibrates a store's board."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from multiled.datasets._preparing.deriving import write_derived
from multiled.datasets._preparing.field_fitter import FieldFitter
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.pictures import check_picture, save_figure
from multiled.datasets._store.history import new_step
from multiled.datasets._store.input_store import InputStore
from multiled.datasets._store.outdated_labels import outdated_texts, replaced_values
from multiled.transforms._base.messages import warn
from multiled.transforms._geometry.alignment import alignment_of
from multiled.transforms.optics import Calibration
from multiled.transforms.optics._calibrate import warn_of_wrong_scale

_PLOT_SIGNATURE = "multiled calibration"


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
    output, plot = (None if one is None else as_path(one) for one in (output, plot))
    _check_outputs(store.path, output, plot, force)
    optics = {
        "na": na,
        "pitch": pitch,
        "height": height,
        "wavelength": wavelength,
        "pixel_size": pixel_size,
    }
    given: dict[str, Any] = {name: one for name, one in optics.items() if one is not None}
    layout = store.samples.layout.replace(**given)
    if given and (layout.leds or layout).board_scale:  # it made up for the numbers as they were
        layout = layout.replace(board_scale=None)
    fitter = FieldFitter(store, layout)
    found = fitter.first_calibration()
    warn_of_wrong_scale(found.layout)
    found = found.half_turned() if half_turn else found
    if output is not None:
        contents = store.contents()
        step = new_step("calibrate", [store.path], output, {**given, "half_turn": half_turn})
        alignment = {name: one.tolist() for name, one in alignment_of(found.layout).items()}
        step["results"] = {
            "order": found.layout.order,
            "orientation": found.layout.orientation,
            **alignment,
            "confidence": round(found.confidence, 3),
        }
        if replaced := replaced_values(store.samples.layout, found.layout):
            step["results"]["replaced"] = replaced
        contents.history.append(step)
        contents.origin["calibration"] = {"confidence": step["results"]["confidence"]}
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
