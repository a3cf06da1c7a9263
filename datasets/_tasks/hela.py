"""HeLa cells, labelled by the fluorescence of their nuclei."""

from multiled.datasets._tasks.fluorescence import FluorescenceTask

TASK = FluorescenceTask(
    "hela",
    "HeLa cells to a fluorescence image of their nuclei; 3 x 15 x 15 LEDs",
    stacks="{split}_x_norm.npy",
    labels="new_nuc_{split}_kb{bits}.npy",
)
