import pickle

import numpy as np
import pytest
import torch
from support import REPO, noise

from multiled import transforms as t

BOARD = t.LedLayout.grid(3, 3, orientation="right-down")


class AnyNumpyUnpickler(pickle.Unpickler):
    """The file was written with numpy 2, whose module names an older numpy lacks."""

    def find_class(self, module, name):
        if np.__version__.startswith("1."):
            module = module.replace("numpy._core", "numpy.core")
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore:You are using `torch.load`")  # torch 2.4, of its own pickles
def test_what_release_0_1_0_pickled_still_loads():
    with (REPO / "tests/data/transforms_0_1_0.pickle").open("rb") as file:
        layout, layer, *saved = AnyNumpyUnpickler(file).load()
    new = [
        t.CenterCrop(2),
        t.Illuminate("dpc"),
        t.DetectorNoise(50),
        t.Normalize(1, 2),
        t.Quantize(4),
        t.SelectLeds("center"),
        t.Shift("N1"),
        t.Rot90(1),
    ]
    x, y = torch.tensor(noise(2, 9, 4, 4)), torch.tensor(noise(2, 4, 4))
    assert layout == BOARD and torch.equal(layer(x), t.LearnedIllumination(BOARD)(x))
    for old, same in zip(saved, new, strict=True):
        torch.testing.assert_close(
            old(x, y, layout=BOARD), same(x, y, layout=BOARD), rtol=0, atol=0
        )
