"""MNIST digits under 25 LEDs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from multiled.datasets._data.labels import Labels
from multiled.datasets._data.samples import Samples, TaskContents
from multiled.datasets._engine.source import Source
from multiled.datasets._formats.numpy_files import map_npy
from multiled.datasets._tasks.built_in import BuiltInTask, Files, map_stacks
from multiled.transforms._geometry.layout import LedLayout

SIDE = 28
# An assumption: the files do not say how their 25 channels lie.
LAYOUT = LedLayout.grid(5, 5)


class Mnist(BuiltInTask):
    name = "mnist"
    summary = "digits 0 to 9; 5 x 5 LEDs"
    files = Files("mnist", "k-space-rl", ("train_data_norm_v2.npy", "train_labels.npy"))

    def open(self, root: Path, **options: Any) -> TaskContents:
        stacks = self.files.require(root, self.files.names[0])
        labels = self.files.require(root, self.files.names[1], partner=stacks)
        stored = map_stacks(stacks, (SIDE * SIDE, "N", len(LAYOUT)))
        as_images = stored.reshape(SIDE, SIDE, *stored.shape[1:]).transpose(2, 3, 0, 1)
        samples = Samples.of(
            Source(as_images, stacks, rounds=True),
            Labels(Source(map_npy(labels), labels), "class"),
            LAYOUT,
        )
        return TaskContents(samples, {})


TASK = Mnist()
