"""The pan cells, labelled by a fluorescence image."""

from multiled.datasets._tasks.fluorescence import FluorescenceTask

TASK = FluorescenceTask(
    "pan",
    "pan cells to a fluorescence image; 3 x 15 x 15 LEDs",
    stacks="pan_{split}_x.npy",
    labels="pan_{split}_{bits}_y.npy",
)
