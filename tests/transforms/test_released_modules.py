import pickle

import pytest
import torch
from support import REPO, noise

from multiled import transforms as t

BOARD = t.LedLayout.grid(3, 3, orientation="right-down")


@pytest.mark.filterwarnings("ignore:You are using `torch.load`")  # torch 2.4, of its own pickles
def test_what_release_0_1_0_pickled_still_loads():
    layout, layer, *saved = pickle.loads((REPO / "tests/data/transforms_0_1_0.pickle").read_bytes())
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
