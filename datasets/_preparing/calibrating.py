"""Calibrates a store's board."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.samples import Samples
from multiled.datasets._data.tiled_fields import Field, FieldStacks, by_alignment, whole_pictures
from multiled.datasets._preparing.deriving import write_derived
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.pictures import is_signed, picture_format, save_figure
from multiled.datasets._store.history import new_step
from multiled.datasets._store.input_store import InputStore
from multiled.datasets._store.verify import check_samples
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._geometry.alignment import alignment_of
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.orders import half_turned
from multiled.transforms.optics import Calibration, CalibrationError, calibrate

_MOST_FIELDS = 16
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

    Where a merged store's fields have calibrations of their own, each such set of fields is
    calibrated by itself, and the layout is that of the first.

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
    samples = store.samples.replace(layout=store.samples.layout.replace(**given))

    (layout, pictures), *other_days = by_alignment(samples, whole_pictures(samples))
    found = _calibrated(store, samples, pictures, layout)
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
        contents.history.append(step)
        contents.origin["calibration"] = {"confidence": step["results"]["confidence"]}
        contents.layout = found.layout
        alignments = _own_alignments(store, samples, found.layout, pictures, other_days)
        contents.fields = store.store.fields.with_alignments(alignments, found.layout)
        write_derived(output, contents, [store], force, progress)
    if plot is not None:
        save_figure(found.plot(), plot, _PLOT_SIGNATURE)
    return found


def _check_outputs(source: Path, output: Path | None, plot: Path | None, force: bool) -> None:
    if output is not None:
        check_output(output, force, [source])
    if plot is not None:
        picture_format(plot)
        check_output(plot, force or is_signed(plot, _PLOT_SIGNATURE), [source])
        if output is not None and plot.resolve() == output.resolve():
            raise InputError(f"{plot} cannot be both the store and the plot. Name another for one.")


def _calibrated(
    store: InputStore, samples: Samples, pictures: Sequence[Field], layout: LedLayout
) -> Calibration:
    """Calibrate on some of the largest pictures, whose spectra show the discs best."""
    size = max((picture.size for picture in pictures), key=min)
    largest = [picture for picture in pictures if picture.size == size]
    chosen = largest[:: 1 + len(largest) // _MOST_FIELDS]
    check_samples(store.path, np.concatenate([picture.members for picture in chosen]).tolist())
    return calibrate(FieldStacks(samples, chosen), layout)


def _own_alignments(
    store: InputStore,
    samples: Samples,
    found: LedLayout,
    its_pictures: Sequence[Field],
    other_days: Sequence[tuple[LedLayout, Sequence[Field]]],
) -> dict[str, Array]:
    """Return each field's alignment: the one that was found, or else one that is found for it."""
    alignments = store.store.fields.alignments(samples.layout)
    fitted = [(found, its_pictures)]
    for layout, pictures in other_days:
        try:
            own = _calibrated(store, samples, pictures, layout).layout
            turned = half_turned(own.orientation or "")
            if own.order != found.order or found.orientation not in (own.orientation, turned):
                raise CalibrationError(
                    f"they show the order {own.order} and the orientation {own.orientation}, "
                    "unlike the store's first fields."
                )
            fitted.append((own, pictures))
        except CalibrationError as error:
            names = store.store.fields.names(np.unique([one.number for one in pictures]))
            warn(f"These keep their earlier calibration: {first_few(names, 10)}. For them, {error}")
    for layout, pictures in fitted:
        for name, value in alignment_of(layout).items():
            alignments[name][[picture.number for picture in pictures]] = value
    return alignments
