"""What the user's own functions return, which is all that multiled knows of them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._arrays.source import checksum
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._runtime.threads import in_plain_modes
from multiled.transforms._program.binding import PerSample, describe, is_rescaled
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import planes_first
from multiled.transforms._program.spec import PICTURE_KINDS

# How often a function is called in all, at the least, to see whether it is random. One that acts on
# a tenth of its calls escapes the first number once in a million times, and one that acts on a
# hundredth escapes the second once in 30,000. Small samples get as many as `_VALUES_TRIED` allows.
_CALLS, _VALUES_TRIED = (128, 1024), 2**25


@dataclasses.dataclass
class Survey:
    """What the functions returned for all samples, since they may change only one of them."""

    # The name of each plane or value of the label; None unless it is a copy of a named one.
    names: Sequence[str | None]
    digest: str = ""
    # The name of the first function that returned something else when it was called again.
    random_function: str | None = None
    # Whether that shows in what the last function returns.
    random_stacks: bool = False
    random_labels: bool = False
    # Whether the labels differ between epochs, as they also do if made from a built-in's noise.
    labels_vary: bool = False
    only_picks_planes: bool = True  # of the labels
    only_rescales: bool = True  # each stack as a whole, so its pixels and channels stay in place

    def plane_names(self, unknown: str = "plane {}") -> list[str] | None:
        names = [name or unknown.format(number) for number, name in enumerate(self.names)]
        return names if any(self.names) else None


class _Call(NamedTuple):
    step: PerSample
    x: Tensor
    y: Tensor
    new_x: Tensor
    new_y: Tensor
    stack: object  # the keys of those two
    label: tuple[object, ...]


def survey(pipeline: Pipeline, calls: int | None = None) -> Survey:
    """Take each sample through all the functions at least twice, as it comes in the first epoch."""
    found, hasher = Survey(pipeline.samples.label_planes or ()), hashlib.sha256()
    calls = calls or np.clip(_VALUES_TRIED // math.prod(pipeline.samples.stacks.shape[1:]), *_CALLS)
    repeats = max(1, math.ceil(calls / len(pipeline.samples)) - 1)
    # For each function and each plane that it returns: those that it was always a copy of.
    origins: dict[int, list[set[int]]] = {}
    is_picture, steps = pipeline.samples.labels.kind in PICTURE_KINDS, pipeline.steps
    places = [place for place, step in enumerate(steps) if isinstance(step, PerSample)]
    read = functools.lru_cache(1)(pipeline.with_steps(steps[: min(places, default=0)]).sample)

    def chain(epoch: int, sample: int) -> list[_Call]:
        (x, y), made = read(epoch, sample), []
        draws = Draws(pipeline.seed, epoch, np.array([sample]), np.zeros(1, np.int64))
        for step in steps[places[0] : places[-1] + 1]:
            if isinstance(step, PerSample):
                new_x, new_y = (new.clone() for new in step.call(x[0].clone(), y[0].clone()))
                made.append(_Call(step, x[0], y[0], new_x, new_y, _key(new_x), _key(new_y)))
                x, y = new_x[None].float().cpu(), new_y[None].cpu()
            else:
                x, y = step.run(x.clone(), y.clone(), draws)
        return made

    def take_in(number: int, call: _Call) -> None:
        old, new = _planes(call.y, call.x, is_picture), _planes(call.new_y, call.new_x, is_picture)
        copies = [{at for at, plane in enumerate(old) if plane == key} for key in new]
        origins[number] = list(map(set.intersection, origins.get(number, copies), copies))
        is_same = call.stack == _key(call.x)
        found.only_rescales = found.only_rescales and (is_same or is_rescaled(call.x, call.new_x))
        # What is only passed on enters by its origin, as its last bits may differ between machines.
        planes = [min(same) if same else key for same, key in zip(copies, new, strict=True)]
        hasher.update(repr([is_same or call.stack, call.label[:2], planes]).encode())

    def go_through() -> None:
        announcer = pipeline.announcer()
        for sample in range(len(pipeline.samples) if places else 0):
            announcer.reach(sample, sample + 1)
            first = chain(0, sample)
            for number, call in enumerate(first):
                take_in(number, call)
            for _ in range(0 if found.random_labels and found.random_stacks else repeats):
                for call, again in zip(first, chain(0, sample), strict=True):
                    if (call.stack, call.label) != (again.stack, again.label):
                        found.random_function = found.random_function or describe(
                            call.step.function
                        )
                found.random_stacks |= call.stack != again.stack
                found.random_labels |= call.label != again.label
            found.labels_vary |= found.random_labels
            for epoch in range(repeats if pipeline.is_random and not found.labels_vary else 0):
                found.labels_vary |= chain(epoch + 1, sample)[-1].label != first[-1].label

    with _keeping_random_state():
        in_plain_modes(go_through)
    for planes in origins.values():
        found.only_picks_planes &= all(planes) and not found.random_labels
        named = {} if found.random_labels else dict(enumerate(found.names))
        # Of planes that are equal in every sample, one that has kept its place keeps its name.
        if len(planes) == len(named):
            planes = [{at} if at in same else same for at, same in enumerate(planes)]
        found.names = [named.get(min(same)) if len(same) == 1 else None for same in planes]
    found.digest = hasher.hexdigest()
    return found


def _key(values: Tensor) -> tuple[str, tuple[int, ...], int]:
    """Return what differs between any two tensors that differ."""
    flat = values.cpu().resolve_conj().contiguous().as_strided([values.numel()], [1])
    return str(values.dtype), tuple(values.shape), checksum(flat.view(torch.uint8).numpy())


def _planes(y: Tensor, x: Tensor, is_picture: bool) -> list[object]:
    """Return a key for each plane of a picture, or for each of a row of values."""
    y = y.to("cpu", torch.promote_types(y.dtype, torch.float64))
    y = planes_first(y, x.shape[1:]) if is_picture else y
    return list(map(_key, y if y.ndim == (3 if is_picture else 1) else y[None]))


@contextlib.contextmanager
def _keeping_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
