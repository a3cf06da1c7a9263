"""Names give the right order, or an error."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import import_all

THREE = (-1, 0, 1)


def order_of(names, **options):
    """Return the place in `names` of each imported frame."""
    Path("f").mkdir(exist_ok=True)
    for number, name in enumerate(names, 1):
        Image.fromarray(np.full((2, 2), number, "u1")).save(f"f/{name}.png")
    return (import_all("f", **options)[0][0][:, 0, 0] - 1).int().tolist()


@pytest.mark.parametrize(
    "names",
    [
        [f"r{r}_c{c}" for r in THREE for c in THREE],
        [f"led-{r}-{c}" for r in THREE for c in THREE],
        [f"y{r:+}x{c:+}" for r in range(-2, 3) for c in range(-2, 3)],
        [f"{r}_{c}".replace("-", "m") for r in THREE for c in THREE],
        [f"y{r * 2.5:g}_x{c * 2.5:g}" for r in range(-2, 3) for c in THREE],
        ["na0.25", "na0.5", "na0.75", "na1"],
        ["na0p25", "na0p5", "na0p75"],
        [f"{r}.{c}" for r in (1, 2) for c in range(1, 12)],
        [f"led-{n}" for n in range(1, 12)],
        [f"{r}{c}" for r in range(3) for c in range(3)],
        [f"{r:02}{c:02}" for r in range(1, 4) for c in range(1, 12)],
        [f"exp{ms}_led{n}" for n, ms in enumerate([90, 5, 5, 90])],
        [f"led{n}_exp{ms}" for n, ms in enumerate([90, 5, 7, 30])],
        [f"r{n // 2}_c{n % 2}_exp{ms}" for n, ms in enumerate([90, 5, 7, 30])],
        [f"t{time}_led{n}" for n, time in enumerate([1000, 1013, 1021, 1040])],
    ],
    ids=lambda names: names[0],
)
def test_names_give_their_order(names):
    assert order_of(names) == list(range(len(names)))


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["img0_led2", "img1_led0", "img2_led1"], {}),
        (["r0_c0", "r0_c1", "r1_c0"], {}),
        (["00", "01", "02", "10", "12"], {}),
        ([f"x{x}_y{y}" for x in THREE for y in THREE], {"grid": "3x3", "order": "raster"}),
        ([f"r{r}_c{c}" for r in THREE for c in THREE], {"grid": "3x3", "order": "spiral"}),
    ],
)
def test_an_order_in_doubt_is_an_error(names, options):
    with pytest.raises(ValueError, match="name_pattern="):
        order_of(names, **options)


def test_a_pattern_can_name_the_number_that_counts():
    options = {"name_pattern": r"led(?P<led>\d+)", "grid": "1x3", "order": "raster"}
    assert order_of(["img0_led2", "img1_led0", "img2_led1"], **options) == [1, 2, 0]


def test_names_that_are_no_series_warn():
    with pytest.warns(UserWarning, match="not one numbered series.*A1.png, A2.png, B1.png"):
        assert order_of(["A1", "A2", "B1", "B2"]) == [0, 1, 2, 3]


def test_words_name_the_channels():
    assert order_of(["dpc_top", "dpc_left"]) == [1, 0]
    assert import_all("f").layout.channel_names == ("left", "top")
