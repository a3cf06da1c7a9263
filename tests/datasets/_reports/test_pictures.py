import imageio.v3 as iio
import numpy as np
from numpy.testing import assert_allclose
from support import noise

from multiled.datasets import LedDataset, import_data
from multiled.transforms import LedLayout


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
