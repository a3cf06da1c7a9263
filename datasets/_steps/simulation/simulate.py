"""Writes a simulated store for a task."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiled.datasets._arrays.conversions import to_half
from multiled.datasets._core.splits import SPLITS
from multiled.datasets._formats.file_array import MAX_SAMPLES
from multiled.datasets._runtime.machine import thread_share
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path, refuse_address
from multiled.datasets._runtime.threads import Workers
from multiled.datasets._steps.simulation.digits import labels_beside, read_digits
from multiled.datasets._steps.simulation.own_specimens import simulate_specimens
from multiled.datasets._steps.simulation.scenes import SCENES, Scene, recorded
from multiled.datasets._steps.simulation.specimens import Canvas, phase_relief
from multiled.datasets._store.about import GivenAbout, read_about
from multiled.datasets._store.history import new_step
from multiled.datasets._store.reader import Store
from multiled.datasets._store.writer import StoreContents, write_store
from multiled.datasets._tasks.fluorescence import LEVELS
from multiled.datasets._tasks.registry import require_task
from multiled.datasets._tasks.task import data_root, store_path
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of, whole_number
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.hashing import hashed
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option, subject
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._ops.quantize import QuantizeStep
from multiled.transforms.optics._forward.microscope import Microscope

MIN_SIZE, MAX_SIZE = 8, 512
# Specimens are drawn at least this much finer than the camera's pixels, since oblique light
# brings detail through the pupil that the pixels could not hold.
_UPSAMPLE = 3


def simulate(
    task: str,
    root: PathLike | None = None,
    *,
    samples: int | None = None,
    size: int | None = None,
    seed: int = 0,
    source: PathLike | None = None,
    layout: LedLayout | PathLike | None = None,
    specimens: Any = None,
    labels: Any = None,
    about: GivenAbout = None,
    force: bool = False,
    progress: bool = True,
) -> Path:
    """Write simulated data to a store, which serves the task until real files are there.

    Parameters
    ----------
    task : str
        ``malaria``, ``mnist``, ``hela`` or ``pan``, whose specimens are drawn; with `specimens`,
        any name.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    samples : int, optional
        How many.
    size : int, optional
        The frames' side in pixels, from 8 to 512.
    seed : int
        Fixes specimens and noise.
    source : path, optional
        An IDX or CSV file of real digits, to use for MNIST in place of drawn ones.
    layout : LedLayout or path, optional
        Your own microscope with all its optics, or a store that has it.
    specimens : (N, uH, uW) or (N, colours, uH, uW) complex array, or a file of one, optional
        Your own transmissions. u is their width over `size`, or else the least that holds the LEDs'
        detail.
    labels : (N, ...) array, or a file of one, optional
        A class or a value for each specimen; else a label is its amplitude and unwrapped phase.
    about : path or dict, optional
        Whose the data is: a JSON file with any of title, description, authors, licence and doi.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars.

    Returns
    -------
    pathlib.Path
        ``<root>/<task>.h5``.

    Examples
    --------
    >>> from multiled.datasets import info, simulate
    >>> info(simulate("malaria", "data", samples=4))["shape"]
    [96, 28, 28]
    """
    refuse_address(task)
    told = read_about(about)
    inputs = [] if source is None else [as_path(source), labels_beside(as_path(source))]
    if layout is not None and not isinstance(layout, LedLayout):
        inputs.append(as_path(layout))
        layout = Store(as_path(layout)).layout
    if specimens is not None:
        if layout is None or source is not None:
            raise InputError(
                f"{option('specimens')} needs {option('layout')}, and takes the place of "
                f"{option('source')}"
            )
        if not task or Path(task).name != task:
            raise InputError(f"task names the store, and cannot be a path; got {task!r}")
        output, seed = store_path(task, data_root(root)), whole_number("seed", seed)
        check_output(output, force, inputs)
        simulate_specimens(
            output, layout, specimens, labels, samples, size, seed, told, force, progress
        )
        return output
    if labels is not None:
        raise InputError(f"{option('labels')} describes {option('specimens')}, and none were given")
    task, root = one_of("The task to simulate", task, SCENES), data_root(root)
    scene, output, seed = SCENES[task], store_path(task, root), whole_number("seed", seed)
    upsample = _UPSAMPLE
    if layout is not None:
        scene = scene._replace(layout=layout)
        upsample = max(upsample, Microscope(layout, "simulate").upsample(None))
    count = scene.samples if samples is None else whole_number("samples", samples, 2)
    side = scene.size if size is None else whole_number("size", size, MIN_SIZE)
    if side > MAX_SIZE or count > MAX_SAMPLES:
        raise InputError(
            f"The limits are {option('size', MAX_SIZE)} and {option('samples', MAX_SAMPLES)}; got "
            f"{side} and {count}"
        )
    if source is not None and task != "mnist":
        raise InputError(f"{subject('source')} is a file of digits, and does not apply to {task}")
    check_output(output, force, inputs)

    random = np.random.default_rng(seed)
    classes, digits = random.permutation(count) % (scene.classes or 1), None
    if source is not None:
        digits, classes = read_digits(as_path(source))
        if samples is not None and count > len(digits):
            raise InputError(
                f"{source} has {len(digits)} digits, fewer than {option('samples', count)}"
            )
        chosen = random.permutation(len(digits))[:count]
        digits, classes, count = digits[chosen], classes[chosen], len(chosen)

    half = np.dtype(np.float16)
    settings = {"task": task, "seed": seed, "digits": source and as_path(source).name}
    step = new_step("simulate", inputs[:1], output, settings, told)
    shape = (count, len(scene.layout), side, side)
    contents = StoreContents(shape, half, scene.layout, [step], divisor=scene.divisor)
    if scene.classes:
        contents.label_kind, contents.labels = "class", {None: ((), np.dtype(np.int64))}
    else:
        contents.label_kind, contents.labels = "image", dict.fromkeys(LEVELS, ((side, side), half))
        contents.splits = _splits_by_file(count)

    def render(sample: int) -> tuple[Array, Any]:
        digit = None if digits is None else digits[sample]
        return _render(
            scene, side, upsample, int(hashed(seed, sample)[0]), int(classes[sample]), digit
        )

    with (
        write_store(output, contents, force, progress) as (stacks, label_writers),
        Workers(min(4, thread_share())) as workers,
    ):
        for sample, (stack, stain) in enumerate(workers.map(render, range(count))):
            stacks.put([sample], stack[None])
            for level, writer in label_writers.items():
                if level is None:
                    writer.put([sample], classes[sample, None])
                else:
                    writer.put(
                        [sample], QuantizeStep(level, 0.0, 1.0).on_label(stain)[None].numpy()
                    )
    if require_task(task).source_files(root):
        warn(f"{root} has real files for {task}, which that name opens. Open {output} by its path.")
    return output


def _render(
    scene: Scene, side: int, upsample: int, seed: int, label: int, digit: Array | None
) -> tuple[Array, Any]:
    layout = scene.layout
    pixel = (layout.pixel_size or 1.0) / upsample
    canvas = Canvas(side * upsample, pixel, np.random.default_rng(seed))
    specimen, stain = (
        scene.draw(canvas, label) if digit is None else (phase_relief(canvas, digit / 255), None)
    )
    field = specimen.transmission(
        np.take(layout.wavelength or (), np.unique(layout.color)).tolist()
    )
    seen = recorded(field, layout, upsample, seed) * scene.divisor
    if stain is not None:
        stain = torch.from_numpy(stain.reshape(side, upsample, side, upsample).mean(axis=(1, 3)))
    return to_half(seen.numpy(), "A simulated stack"), stain


def _splits_by_file(count: int) -> dict[str, Array]:
    """Return about 70% for train, 20% for val and, from three samples, 10% for test."""
    val, test = max(1, count // 5), max(1, count // 10) if count > 2 else 0
    pieces = np.split(np.arange(count), [count - val - test, count - test])
    return {split: rows for split, rows in zip(SPLITS, pieces, strict=True) if len(rows)}
