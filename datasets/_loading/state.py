"""What a loader's saved state must agree with."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from multiled.datasets._data.pipeline import Pipeline
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.brightness import probe_region
from multiled.transforms._geometry.layout import geometry_of
from multiled.transforms._program.binding import describe

STATE_VERSION = 1


def data_settings(pipeline: Pipeline) -> dict[str, Any]:
    """Describe the data by its content, so that it may move, or change its storage."""
    samples = pipeline.samples
    labels = samples.classes
    if labels is None:
        probed = samples.rows[probe_region((len(samples), *samples.stacks.shape[1:]))[0]]
        labels = samples.labels.read(probed, torch.float32).numpy()
    layout = json.dumps(geometry_of(samples.layout), sort_keys=True)
    return {
        "number of samples": len(samples),
        "sample shape": list(samples.stacks.shape[1:]),
        "split": _digest(samples.rows),
        "data": _digest(samples.probe()),
        "labels": _digest(labels),
        "layout": _digest(np.frombuffer(layout.encode(), np.uint8)),
        "scale": samples.scale / samples.stacks.divisor,
        "shift and transforms": [describe(transform) for transform in pipeline.transforms],
    }


def check_state(state: object, settings: Mapping[str, Any]) -> None:
    """Refuse a state that this loader did not, or could not, have saved."""
    keys = ("version", "epoch", "position", "settings")
    if not isinstance(state, Mapping) or any(key not in state for key in keys):
        raise InputError(f"This is not a Loader's state, which has the keys {', '.join(keys)}")
    if state["version"] != STATE_VERSION:
        raise InputError(
            f"The state has version {state['version']}, and this multiled reads {STATE_VERSION}. "
            "Upgrade multiled."
        )
    saved = state["settings"]
    differences = [
        f"{name} was {saved.get(name)!r} and is {value!r}"
        for name, value in settings.items()
        if saved.get(name) != value
    ]
    if differences:
        raise InputError(
            f"The state was saved from other data or settings: {'; '.join(differences)}. "
            "Make the loader as it was, or start a new epoch with sampler.set_epoch."
        )


def _digest(values: Array) -> str:
    return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()[:12]
