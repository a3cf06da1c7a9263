"""Simulates a user's own specimens."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiled.datasets._arrays.conversions import to_half
from multiled.datasets._arrays.python_arrays import as_stored_array
from multiled.datasets._arrays.source import Source
from multiled.datasets._arrays.stored_array import StoredArray
from multiled.datasets._core.labels import Labels, plane_names
from multiled.datasets._fields.table import FieldTable
from multiled.datasets._formats.lookup import one_array, split_key
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._steps.simulation.scenes import recorded
from multiled.datasets._store.history import new_step
from multiled.datasets._store.schema import About
from multiled.datasets._store.verify import refuse_damaged_stores
from multiled.datasets._store.writer import StoreContents, write_store
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.hashing import hashed
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms.optics._forward.microscope import Microscope


def simulate_specimens(
    output: Path,
    layout: LedLayout,
    specimens: Any,
    labels: Any,
    samples: int | None,
    size: int | None,
    seed: int,
    about: About | None,
    force: bool,
    progress: bool,
) -> None:
    """Write the store. The arguments are those of `simulate`."""
    files = [
        split_key(given)[0] for given in (specimens, labels) if isinstance(given, str | os.PathLike)
    ]
    check_output(output, force, files)
    refuse_damaged_stores(files, progress)
    fields, microscope = _array(specimens, "specimens"), Microscope(layout, "simulate")
    colors, fine = layout.colors, fields.shape[-2:]
    if (
        fields.dtype.kind not in "biufc"
        or len(fields.shape) < 3
        or fields.shape[1:-2] not in ((), (1,), (colors,))
        or 0 in fields.shape
    ):
        raise InputError(
            f"{fields} must be numbers of shape (N, H, W) or (N, {colors}, H, W), got "
            f"{fields.dtype} {fields.shape}"
        )
    upsample = microscope.upsample(size and max(1, fine[1] // whole_number("size", size, 1)))
    if any(side % upsample for side in fine) or size not in (None, fine[1] // upsample):
        raise InputError(
            f"Specimens of {fine[0]} x {fine[1]} are not {upsample} times a frame. "
            "Pass a size that divides them."
        )
    count = fields.shape[0] if samples is None else whole_number("samples", samples, 1)
    given = None if labels is None else Labels(Source(_array(labels, "labels"), "labels"))
    if count > fields.shape[0]:
        raise InputError(
            f"{fields} has {fields.shape[0]} specimens, fewer than {option('samples', count)}"
        )
    if given is not None and len(given.source) != fields.shape[0]:
        raise InputError(f"There are {fields.shape[0]} specimens, but {len(given.source)} labels")

    shape = (count, len(layout), *(side // upsample for side in fine))
    # Version 1 left the phase wrapped.
    step = new_step("simulate", files, output, {"task": output.stem, "seed": seed}, about, 2)
    contents = StoreContents(shape, np.dtype(np.float16), layout, [step], splits_cover_classes=True)
    if given is None:
        contents.label_kind, contents.label_planes = "image", plane_names(layout, "simulated")
        contents.labels = {None: ((2 * colors, *fine), np.dtype(np.float32))}
        table = FieldTable.of_whole_samples(count, shape[2:])
        contents.fields = table.with_columns({"labelled_by": np.zeros(count, np.int64)})
    else:
        contents.label_kind = given.kind
        contents.labels = {None: (given.shape, given.as_returned.dtype)}

    with write_store(output, contents, force, progress) as (stacks, label_writers):
        for sample in range(count):
            row = slice(sample, sample + 1)
            field = torch.from_numpy(fields.read(row).astype(np.complex64)).reshape(-1, *fine)
            if not field.isfinite().all():
                raise InputError(f"Specimen {sample} of {fields} holds NaN or infinity")
            field = field.expand(colors, *fine)
            stack = recorded(field, layout, upsample, int(hashed(seed, sample)[0]))
            stacks.put([sample], to_half(stack[None].numpy(), "A simulated stack"))
            label = (
                torch.stack([*field.abs(), *map(_phase, field)]).float().cpu().numpy()[None]
                if given is None
                else given.as_returned.read(row)
            )
            label_writers[None].put([sample], label)
    fields.release()


def _phase(field: torch.Tensor) -> torch.Tensor:
    """Return an (H, W) field's phase, unwrapped. Most of its pixels get no whole turn."""
    from skimage.restoration import unwrap_phase

    # A specimen has no noise, so this is exact even where it is dark. Where it is opaque, it has no
    # phase to follow.
    wrapped, is_opaque = field.angle().numpy(), (field == 0).numpy()
    turns = np.zeros_like(wrapped)
    if not is_opaque.all():
        smooth = unwrap_phase(np.ma.array(wrapped, mask=is_opaque), rng=0)
        found = np.rint((smooth.data - wrapped)[~is_opaque] / math.tau)
        turns[~is_opaque] = found - np.rint(np.median(found))
    return torch.from_numpy(wrapped + math.tau * turns)


def _array(given: Any, name: str) -> StoredArray:
    if isinstance(given, str | os.PathLike):
        return one_array(given, is_real=name == "labels")
    return as_stored_array(given, name)
