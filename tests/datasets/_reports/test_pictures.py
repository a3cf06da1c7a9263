import base64

import imageio.v3 as iio
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import noise, slow

from multiled.datasets import LedDataset, SimulatedDataWarning, get_dataset, import_data, simulate
from multiled.transforms import LedLayout, Shift


def test_the_plot_puts_brightness_and_dropped_leds_on_the_board():
    x = noise(1, 6, 4, 4)
    figure = LedDataset(x, layout=LedLayout.grid(2, 3, order="snake")).plot(0, shift="E1")
    discs, dropped = figure.axes[1].collections
    assert discs.get_offsets().tolist() == [[0, 0], [1, 0], [2, 0], [2, 1], [1, 1], [0, 1]]
    assert_allclose(discs.get_array(), x[0].mean(axis=(1, 2)), rtol=1e-6)
    assert [path.vertices[:4].mean(axis=0).tolist() for path in dropped.get_paths()] == [
        [2, 0],
        [2, 1],
    ]


def test_show_draws_positions_that_are_no_grid(cli):
    angle = np.arange(8) * np.pi / 4 + 0.1
    np.save("p.npy", 10 * np.stack([np.cos(angle), np.sin(angle)], 1))
    np.save("x.npy", noise(8, 5, 5))
    import_data("x.npy", "s.h5", positions="p.npy")
    assert cli("show", "s.h5", "-o", "new/s.png")[0] == 0 and iio.imread("new/s.png").std() > 0


@pytest.mark.parametrize(("mode", "marked"), [("crop", 3), slow("fill", 21)])
def test_the_marks_follow_the_shifts_mode(cli, mode, marked):
    simulate("malaria", samples=4, progress=False)
    with pytest.warns(SimulatedDataWarning):
        dataset = get_dataset("malaria", split="all")
    figure = dataset.plot(0, shift="E1", shift_mode=mode)
    assert sum(len(axes.collections[0].get_paths()) for axes in figure.axes[:3]) == marked
    numbers = np.arange(1.0, 97).reshape(96, 1, 1)
    left, _ = Shift("E1", mode)(numbers, layout=dataset.layout)
    assert 96 - np.count_nonzero(left) == marked

    figure.savefig("expected.png", dpi=110)
    assert cli("show", "malaria", "-o", "shown.png", "--shift", "E1", "--shift-mode", mode)[0] == 0
    assert np.array_equal(iio.imread("shown.png"), iio.imread("expected.png"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_fresh_jupyter_kernel_shows_the_picture():
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import run_kernel

    code = "from multiled.datasets import LedDataset\nLedDataset([[[[1, 2], [3, 4]]]]).plot()"
    outputs = []
    with run_kernel(startup_timeout=120) as kernel:
        kernel.execute_interactive(code, timeout=120, output_hook=outputs.append)
    (picture,) = (one["content"]["data"] for one in outputs if "data" in one["content"])
    assert iio.imread(base64.b64decode(picture["image/png"])).std() > 0
