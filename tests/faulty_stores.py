"""Small stores with known faults, for the tests of pictures and of the explorer."""

import warnings
from pathlib import Path

import numpy as np
from support import lit_board

from multiled.datasets import import_data, reconstruct_store
from multiled.transforms import LedLayout
from multiled.transforms.optics import render


def import_quietly(x, path, **options):
    """Import each stack from a file of its own, and ignore the warnings."""
    files = [f"field{number}.npy" for number in range(len(x))]
    for file, stack in zip(files, x, strict=True):
        np.save(file, stack)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        import_data(files, path, axes="CYX", force=True, progress=False, **options)


def faulty_store(path="data/faulty.h5", samples=5):
    """Import 12-bit frames of a 5 x 5 board. Sample 3 has LED 7 saturated and LED 13 dead."""
    x = (100 + 2000 * lit_board(5, 5, "raster", samples, size=24, radius=2.1)).astype("u2")
    x[3, 7], x[3, 13] = 4095, np.random.default_rng(0).integers(97, 104, (24, 24))
    rows = "".join(f"field{n},{n % 2},<i>p{n}</i>\n" for n in range(samples))
    Path("labels.csv").write_text(f"source,label,patient\n{rows}")
    options = {"grid": "5x5", "order": "raster", "labels": "labels.csv", "scale": 0.001}
    import_quietly(x, path, **options)
    return x


def labelled_store(path="data/labelled.h5"):
    """Reconstruct three simulated fields, of which number 1 moved while it was taken."""
    from scipy.ndimage import gaussian_filter

    optics = {"na": 0.1, "pitch": 4, "height": 72, "wavelength": 530, "pixel_size": 1.6}
    optics |= {"order": "raster", "orientation": "right-down"}
    phases = gaussian_filter(np.random.default_rng(0).normal(size=(3, 64, 64)), (0, 2, 2))
    board = LedLayout.grid(5, 5, **optics)
    x = np.stack([render(np.exp(2j * one), board, upsample=2).numpy() for one in phases])
    x[1, 13:] = np.roll(x[1, 13:], (5, 5), axis=(1, 2))
    import_quietly(x, "raw.h5", grid="5x5", **optics)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        reconstruct_store("raw.h5", path, iterations=10, progress=False)
