"""Time lapses and focal stacks, as other libraries read their exports."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from acquisitions import write_micro_manager_stack
from numpy.testing import assert_array_equal
from support import counts, items

from multiled.datasets import export, get_dataset, import_data, merge, predict

MOVIE = counts(4, 3, 2, 8, 12)  # T, Z, C, Y, X
STEPS = {"TimeIncrement": 500, "TimeIncrementUnit": "ms", "PhysicalSizeZ": 1.5}


def write_ome(name="run.ome.tif", values=MOVIE, axes="TZCYX", **metadata):
    tifffile.imwrite(name, values, photometric="minisblack", metadata={"axes": axes, **metadata})
    return name


def read(path):
    """Return each image's axes, values, seconds and micrometres."""
    images = pytest.importorskip("ome_types").from_tiff(path).images
    with tifffile.TiffFile(path) as tiff:
        return [
            (
                series.axes,
                series.asarray(),
                image.pixels.time_increment,
                image.pixels.physical_size_z,
            )
            for series, image in zip(tiff.series, images, strict=True)
        ]


@pytest.mark.parametrize("tiles", [{}, {"tile": 4}])
@pytest.mark.parametrize("order", ["TZCYX", "ZTCYX"])
def test_the_axes_come_back_with_their_steps(order, tiles):
    source = write_ome(
        values=MOVIE if order[0] == "T" else MOVIE.swapaxes(0, 1), axes=order, **STEPS
    )
    ((axes, values, *steps),) = read(export(import_data(source, "s.h5", **tiles), "out.ome.tif"))
    assert (axes, steps) == ("TZCYX", [0.5, 1.5])
    assert_array_equal(values, MOVIE)


def test_a_zarr_has_them_too_and_hands_them_on():
    zarr = pytest.importorskip("zarr")
    store = import_data(write_ome(**STEPS), "s.h5", pixel_size=0.25)
    folder = export(store, "out.ome.zarr")
    assert_array_equal(zarr.open(str(folder / "0"), mode="r"), MOVIE.swapaxes(1, 2))
    (multiscale,) = json.loads((folder / ".zattrs").read_text())["multiscales"]
    units = {axis["name"]: axis.get("unit") for axis in multiscale["axes"]}
    assert units == {"t": "second", "c": None, **dict.fromkeys("zyx", "micrometer")}
    assert multiscale["datasets"][0]["coordinateTransformations"][0]["scale"] == [
        0.5,
        1,
        1.5,
        0.25,
        0.25,
    ]
    ((_, values, *steps),) = read(
        export(import_data(folder, "back.h5", like=store), "back.ome.tif")
    )
    assert steps == [0.5, 1.5]
    assert_array_equal(values, MOVIE)


def test_each_position_is_a_movie_in_order_whatever_the_order_of_the_samples():
    np.save("x.npy", values := counts(3, 5, 2, 8, 8))
    store = import_data("x.npy", "s.h5", axes="TPCYX")
    data = get_dataset(store, split="all").subset(np.random.default_rng(0).permutation(15))
    positions = dict.fromkeys(data.columns["position"].tolist())
    written = export(data, "x.ome.tif"), predict(torch.nn.Identity(), data, output="y.ome.tif")
    for path in (*written, export(data, "z.ome.tif", predictions=items(data)[0])):
        for (axes, found, *steps), position in zip(read(path), positions, strict=True):
            assert (axes, steps) == ("TCYX", [None, None])
            assert_array_equal(found, values[:, position])


@pytest.mark.parametrize(
    ("times", "expected"), [([1, 3], [("TCYX", 1.0)]), ([0, 1, 3], [("CYX", None)] * 3)]
)
def test_times_that_are_left_out_never_shift_the_others(times, expected):
    store = import_data(write_ome(values=MOVIE[:, 0], axes="TCYX", **STEPS), "s.h5")
    images = read(export(get_dataset(store, split="all").subset(times), "out.ome.tif"))
    assert [(axes, interval) for axes, _, interval, _ in images] == expected
    assert_array_equal(np.ravel([image[1] for image in images]), MOVIE[times, 0].ravel())


def test_merged_movies_keep_their_own_intervals():
    first = import_data(write_ome(**STEPS), "a.h5")
    second = import_data(write_ome(values=counts(2, 2, 2, 8, 12, seed=1)), "b.h5", like=first)
    images = read(export(merge([first, second], "both.h5"), "out.ome.tif"))
    assert [(len(values), interval) for _, values, interval, _ in images] == [(4, 0.5), (2, None)]


def test_imagejs_steps():
    entries = {"axes": "TZCYX", "finterval": 2, "tunit": "min", "unit": r"\u00B5m"}
    tifffile.imwrite("run.tif", MOVIE, imagej=True, metadata=entries)
    assert read(export(import_data("run.tif", "s.h5"), "out.ome.tif"))[0][2:] == (120, 1)


@pytest.mark.parametrize(
    ("entries", "interval"),
    [
        ({"Interval_ms": 2000}, 2),
        ({"Interval_ms": 1}, None),  # less than the exposures
        ({"Interval_ms": 2000, "CustomIntervals_ms": [0, 5000, 9000, 100]}, None),
    ],
)
def test_micro_managers_steps(entries, interval):
    frames = {(c, z, t, 0): MOVIE[t, z, c] for t, z, c in np.ndindex(MOVIE.shape[:3])}
    summary = {"Frames": 4, "Slices": 3, "Channels": 2, "Positions": 1, "z-step_um": -0.5}
    tags = [{"Exposure-ms": 10}] * len(frames)
    write_micro_manager_stack(path := Path("run_MMStack.ome.tif"), frames, summary | entries, tags)
    ((_, values, *steps),) = read(export(import_data(path, "s.h5"), "out.ome.tif"))
    assert steps == [interval, 0.5]
    assert_array_equal(values, MOVIE)


@pytest.mark.parametrize("axes", ["PTCYX", "TPCYX", None])
def test_places_that_look_alike_are_each_a_time_lapse(axes):
    places = counts(3, 4, 2, 64, 64)
    places[2] = places[0]
    if axes:
        np.save(source := "run.npy", places if axes[0] == "P" else places.swapaxes(0, 1))
    else:
        with tifffile.TiffWriter(source := "run.ome.tif") as tiff:
            for place in places:
                tiff.write(place, photometric="minisblack", metadata={"axes": "TCYX"})
    store = import_data(source, "s.h5", axes=axes)
    assert len(set(get_dataset(store, split="all").columns["position"].tolist())) == 2
    assert_array_equal([values for _, values, *_ in read(export(store, "out.ome.tif"))], places)
