"""A TIFF's own description wins over a guess."""

import json
import uuid
from pathlib import Path

import numpy as np
import pytest
import tifffile
from acquisitions import write_micro_manager_stack, write_ndtiff
from numpy.testing import assert_array_equal
from support import counts, import_all, items

from multiled.datasets import get_dataset
from multiled.transforms import SelectLeds

# Positions, times, LEDs.
RUN = counts(3, 2, 4, 5, 7)
FIELDS = RUN.reshape(6, 4, 5, 7)
NAMES = ["Top", "Bottom", "Left", "Right"]
GRID = {"grid": "2x2", "order": "raster"}


def ome(path="run.ome.tif", run=RUN, axes="TCYX"):
    with tifffile.TiffWriter(path) as file:
        for number, position in enumerate(run):
            names = {"Name": f"Pos{number}", "Channel": {"Name": NAMES}}
            file.write(position, photometric="minisblack", metadata={"axes": axes, **names})
    return path


def ome_set(companion=False):
    """A file for each position."""
    Path("set").mkdir()
    ids = [uuid.UUID(int=number).urn for number in range(3)]
    channels = "".join(f'<Channel ID="Channel:{name}" Name="{name}"/>' for name in NAMES)
    images = "".join(
        f'<Image ID="Image:{n}" Name="Pos{n}"><Pixels ID="Pixels:{n}" DimensionOrder="XYCZT" '
        f'Type="uint16" SizeX="7" SizeY="5" SizeC="4" SizeZ="1" SizeT="2">{channels}<TiffData '
        f'IFD="0" PlaneCount="8"><UUID FileName="p{n}.ome.tif">{ids[n]}</UUID></TiffData>'
        "</Pixels></Image>"
        for n in range(3)
    )
    xml = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'
    if companion:
        Path("set/a.companion.ome").write_text(xml.format(uuid.UUID(int=9).urn, images))
        images = '<BinaryOnly MetadataFile="a.companion.ome"/>'
    for n, position in enumerate(RUN):
        options = {"photometric": "minisblack", "metadata": None}
        tifffile.imwrite(
            f"set/p{n}.ome.tif", position, description=xml.format(ids[n], images), **options
        )
    return "set"


def micro_manager_stacks():
    Path("mm").mkdir()
    summary = {"Prefix": "run", "Channels": 4, "Frames": 2, "Positions": 3, "ChNames": NAMES}
    for p in range(3):
        frames = {(c, 0, t, p): RUN[p, t, c] for c in (2, 0, 3, 1) for t in range(2)}
        write_micro_manager_stack(Path(f"mm/run_MMStack_Pos{p}.ome.tif"), frames, summary)
    return "mm"


def micro_manager_folders(version):
    for p, t, c in np.ndindex(3, 2, 4):
        folder = Path(f"mm/Pos{p}")
        folder.mkdir(parents=True, exist_ok=True)
        # Cut off after the summary, as an aborted run leaves it.
        (folder / "metadata.txt").write_text('{"Summary": ' + json.dumps({"ChNames": NAMES}) + ",")
        name = f"channel{c:03}_position{p:03}_time{t:09}_z000"
        name = name if version == 2 else f"{t:09}_{NAMES[c]}_000"
        tifffile.imwrite(folder / f"img_{name}.tif", RUN[p, t, c])
    return "mm"


def ndtiff(skipped=None):
    places = [(p, t, c) for c in range(4) for t in (1, 0) for p in range(3) if (p, t, c) != skipped]
    frames = [({"time": t, "channel": NAMES[c], "position": p}, RUN[p, t, c]) for p, t, c in places]
    return write_ndtiff(Path("nd"), frames)


ACQUISITIONS = {
    "OME": ome,
    "OME with time last": lambda: ome(run=RUN.swapaxes(1, 2), axes="CTYX"),
    "OME set, as its folder": ome_set,
    "OME set, as one file": lambda: f"{ome_set()}/p1.ome.tif",
    "OME set, as all files": lambda: sorted(Path(ome_set()).iterdir()),
    "OME set with a companion": lambda: ome_set(companion=True),
    "stacks, as their folder": micro_manager_stacks,
    "stacks, as all files": lambda: sorted(Path(micro_manager_stacks()).iterdir()),
    "single pages 1.4": lambda: micro_manager_folders(1),
    "single pages 2": lambda: micro_manager_folders(2),
    "NDTiff, as its folder": ndtiff,
    "NDTiff, as its file": lambda: ndtiff() / "run_NDTiffStack.tif",
}


@pytest.mark.parametrize("name", ACQUISITIONS)
def test_positions_and_times_are_fields_and_a_position_stays_in_one_split(name):
    Path("labels.csv").write_text("source,label\nPos2,1\npos0,0\nPos1,0\n")
    dataset = import_all(ACQUISITIONS[name](), labels="labels.csv")
    x, y = items(dataset)
    assert_array_equal(x, FIELDS)
    assert y.tolist() == [0, 0, 0, 0, 1, 1]
    assert dataset.columns["position"].tolist() == [0, 0, 1, 1, 2, 2]
    assert dataset.columns["position_name"].tolist()[::2] == ["Pos0", "Pos1", "Pos2"]
    assert dataset.columns["time"].tolist() == [0, 1] * 3
    assert dataset.layout.channel_names == tuple(NAMES)
    val = get_dataset("out.h5", split="val", transform=SelectLeds("left"))
    assert_array_equal(items(val)[0], RUN[val.columns["position"][0], :, 2:3])


def _without(path, source):
    Path(path).unlink()
    return source


def _cut_short(path, source):
    Path(path).write_bytes(Path(path).read_bytes()[:-20])
    return source


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: ndtiff(skipped=(2, 1, 1)), "written: channel Bottom, time 1, position 2\\."),
        (lambda: _cut_short(ndtiff() / "run_NDTiffStack.tif", "nd"), "Right, time 0, position 2"),
        (lambda: _without(ndtiff() / "NDTiff.index", "nd"), "NDTiff.index, and that is missing"),
        (lambda: _without(f"{ome_set()}/p2.ome.tif", "set"), "written: all of Pos2\\."),
        (
            lambda: _without(f"{micro_manager_stacks()}/run_MMStack_Pos1.ome.tif", "mm"),
            "time 0, position 1, channel 0;",
        ),
        (
            lambda: _without(f"{micro_manager_folders(1)}/Pos1/img_000000001_Left_000.tif", "mm"),
            "written: position Pos1, time 1, z 0, channel Left\\.",
        ),
    ],
)
def test_missing_frames_are_listed(write, message):
    with pytest.raises(ValueError, match=message):
        import_all(write())


def test_a_stack_that_was_aborted_or_lacks_its_other_files_is_refused():
    frames = {(c, 0, 0, 0): RUN[0, 0, c] for c in range(3)}
    write_micro_manager_stack(Path("a_MMStack.ome.tif"), frames, {"Channels": 4, "Frames": 1})
    with pytest.raises(ValueError, match="written: channel 3, depth 0, time 0, position 0\\."):
        import_all("a_MMStack.ome.tif")


def test_frames_of_zeros_warn():
    tifffile.imwrite("a.tif", FIELDS.reshape(24, 5, 7) * (np.arange(24) < 22)[:, None, None])
    with pytest.warns(UserWarning, match=r"all zeros.*\(2\).*frame 22.*frame 23"):
        import_all("a.tif")


def test_leds_on_another_axis_need_axes_unless_there_is_no_channel():
    tifffile.imwrite("a.tif", RUN.transpose(0, 2, 1, 3, 4), imagej=True)  # as TZCYX
    with pytest.raises(ValueError, match="on its depth axis, pass axes='TCQYX'"):
        import_all("a.tif", **GRID)
    dataset = import_all("a.tif", axes="TCQYX", **GRID)
    assert_array_equal(items(dataset)[0], FIELDS)
    assert dataset.columns["variant"].tolist() == [0, 1] * 3

    tifffile.imwrite("t.ome.tif", FIELDS[0], photometric="minisblack", metadata={"axes": "TYX"})
    assert_array_equal(items(import_all("t.ome.tif", **GRID))[0], FIELDS[:1])
    with pytest.warns(UserWarning, match="time axis were taken as the LEDs.*axes='TYX'"):
        assert_array_equal(items(import_all("t.ome.tif"))[0], FIELDS[:1])
    assert_array_equal(items(import_all("t.ome.tif", axes="TYX"))[0], FIELDS[0, :, None])


@pytest.mark.parametrize("axes", ["NCYX", "NNCYX", "PTCYX"])
def test_axes_cannot_part_the_fields_of_a_position(axes):
    assert import_all(ome(), axes=axes).columns["position"].tolist() == [0, 0, 1, 1, 2, 2]


def test_an_ndtiff_axis_of_ones_own_holds_the_leds():
    frames = [({"led": c, "z": z - 1}, RUN[0, z, c]) for c in (3, 1, 0, 2) for z in range(2)]
    dataset = import_all(write_ndtiff(Path("nd"), frames))
    assert_array_equal(items(dataset)[0], RUN[0])
    assert dataset.columns["depth"].tolist() == [-1, 0]


def test_the_depths_of_a_lone_position_are_split_by_region():
    tifffile.imwrite("z.tif", counts(3, 4, 8, 20), imagej=True)
    import_all("z.tif", tile=4)
    train, val = (get_dataset("out.h5", split=one).columns for one in ("train", "val"))
    places = [set(zip(one["top"], one["left"], strict=True)) for one in (train, val)]
    assert [len(one) for one in places] == [8, 2] and not places[0] & places[1]
    assert sorted(val["depth"]) == [0, 0, 1, 1, 2, 2]


def test_sources_whose_channels_are_in_another_order_are_refused():
    for name, order in (("a.ome.tif", NAMES), ("b.ome.tif", NAMES[::-1])):
        metadata = {"axes": "CYX", "Channel": {"Name": order}}
        tifffile.imwrite(name, FIELDS[0], photometric="minisblack", metadata=metadata)
    with pytest.raises(ValueError, match="must be in one order"):
        import_all(["a.ome.tif", "b.ome.tif"])


@pytest.mark.parametrize(
    "name", ["12_bit_pycromanager_mda", "labeled_positions_1", "ndtiffv2.0_test"]
)
def test_real_ndtiff_acquisitions_equal_tifffiles_series(real_data, name, recwarn):
    folder = real_data / "ndtiff" / name
    expected = tifffile.imread(next(folder.rglob("*.tif")))
    found = items(import_all(folder))[0]
    assert_array_equal(found, expected if expected.ndim == 4 else expected[:, None])
