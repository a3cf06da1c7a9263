"""What files say of the camera is believed, and its curve and its mosaic are undone."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from acquisitions import write_micro_manager_stack, write_ndtiff
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo
from support import counts, import_all, items

from multiled.datasets import (
    InputError,
    calibrate_store,
    export,
    get_dataset,
    import_data,
    merge,
    reconstruct_store,
)
from multiled.transforms import LedLayout
from multiled.transforms.optics import calibrate, reconstruct

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# Times, LEDs.
RUN = counts(2, 4, 6, 8)
MS = np.array([[10, 10, 40, 70], [20, 10, 80, 70]])
EVENED = RUN / (MS / 10)[..., None, None]
PLACES = [(t, c) for c in (2, 0, 3, 1) for t in (1, 0)]
TAGS = [{"Exposure-ms": int(MS[place]), "PixelSizeUm": 0.65} for place in PLACES]


def ome(path="run.ome.tif", run=RUN, ms=MS, axes="TCYX", size=650, unit="nm", **more):
    metadata = {"axes": axes, "PhysicalSizeX": size, "PhysicalSizeY": size}
    metadata |= {"PhysicalSizeXUnit": unit, "PhysicalSizeYUnit": unit, **more}
    if ms is not None:
        # In two units, of which the second is OME's default.
        metadata["Plane"] = [
            {"ExposureTime": time, "ExposureTimeUnit": "ms"}
            if n % 2
            else {"ExposureTime": time / 1e3}
            for n, time in enumerate(np.ravel(ms).tolist())
        ]
    tifffile.imwrite(path, run, photometric="minisblack", metadata=metadata)
    return path


def ome_frames():
    for t, c in PLACES:
        Path(f"t{t}").mkdir(exist_ok=True)
        ome(f"t{t}/led{c}.ome.tif", RUN[t, c], MS[t, c], "YX")
    return ["t0", "t1"]


def ome_positions():
    with tifffile.TiffWriter("run.ome.tif") as writer:
        for run, ms in zip(RUN, MS, strict=True):
            planes = {"ExposureTime": (1000 * ms).tolist(), "ExposureTimeUnit": ["µs"] * 4}
            metadata = {"axes": "CYX", "PhysicalSizeX": 0.65, "Plane": planes}
            writer.write(run, photometric="minisblack", metadata=metadata)
    return "run.ome.tif"


def stack_of_positions():
    frames = {(c, 0, 0, position): RUN[position, c] for position, c in PLACES}
    summary = {"Prefix": "run", "Channels": 4, "Frames": 1, "Positions": 2}
    write_micro_manager_stack(path := Path("run_MMStack.ome.tif"), frames, summary, TAGS)
    return path


def stacks():
    """The second file is closed once tifffile has listed its frames."""
    for t in range(2):
        places = [place for place in PLACES if place[0] == t]
        frames = {(c, 0, t, 0): RUN[t, c] for _, c in places}
        summary = {"Prefix": "run", "Channels": 4, "Frames": 2, "PixelSize_um": 0.65}
        tags = [{"Exposure-ms": str(MS[place])} for place in places]
        write_micro_manager_stack(Path(f"run_MMStack_{t}.ome.tif"), frames, summary, tags)
    return "run_MMStack_0.ome.tif"


def pages(version):
    Path("mm").mkdir()
    listed = {"Summary": {"ChNames": list("dcba")}}
    for (t, c), tags in zip(PLACES, TAGS, strict=True):
        name = f"{t:09}_{'dcba'[c]}_000" if version == 1 else f"channel{c:03}_time{t:09}"
        info = {"Info": json.dumps(tags)} if version is None else {}
        tifffile.imwrite(f"mm/img_{name}.tif", RUN[t, c], imagej=True, metadata=info)
        listed[f"FrameKey-{t}-{c}-0" if version == 1 else f"Metadata-mm/img_{name}.tif"] = tags
    if version:
        Path("mm/metadata.txt").write_text(json.dumps(listed)[:-1] + ', "Metadata-cut": {"off')
    return "mm"


def ndtiff():
    frames = [({"time": t, "channel": c}, RUN[t, c]) for t, c in PLACES]
    tags = [{"Exposure": int(MS[place]), "PixelSizeUm": 0.65} for place in PLACES]
    return write_ndtiff(Path("nd"), frames, tags)


def zarr_list(inner=""):
    zarr = pytest.importorskip("zarr", minversion="3")
    root = zarr.open_group("run.zarr", mode="w", zarr_format=2)
    root.attrs["bioformats2raw.layout"] = 3
    image = root.create_group("0")
    image.create_array("0", data=RUN[:, :, None])
    axes = [{"name": name, **({"unit": "nanometer"} if name in "zyx" else {})} for name in "tczyx"]
    level, whole = (
        {"coordinateTransformations": [{"type": "scale", "scale": [1, 1, 9, side, side]}]}
        for side in (325, 2)
    )
    image.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "0", **level}], **whole}]
    Path("run.zarr/OME").mkdir()
    xml = tifffile.tiffcomment(ome(size=1))
    Path("run.zarr/OME/METADATA.ome.xml").write_text(xml, encoding="utf-8")
    return f"run.zarr{inner}"


SOURCES = {
    "OME": ome,
    "OME with time last": lambda: ome(run=RUN.swapaxes(0, 1), ms=MS.T, axes="CTYX"),
    "an OME file for each frame": ome_frames,
    "OME positions": ome_positions,
    "stacks": stacks,
    "a stack of positions": stack_of_positions,
    "single pages 1.4": lambda: pages(1),
    "single pages 2": lambda: pages(2),
    "single pages alone": lambda: pages(None),
    "NDTiff": ndtiff,
    "Zarr": zarr_list,
    "one image of a Zarr": lambda: zarr_list("/0"),
}


@pytest.mark.parametrize("name", SOURCES)
def test_times_and_pixel_size_come_from_the_files(name):
    report = import_data(SOURCES[name](), "a.h5", dtype="float32", progress=False)
    data = get_dataset(report, split="all")
    assert_allclose(items(data)[0], EVENED, rtol=1e-6)
    assert data.layout.pixel_size == 0.65
    assert "10 to 80 ms" in str(report) and "0.65 micrometres" in str(report)


def test_real_ndtiff_has_equal_times_and_the_default_pixel_size(real_data):
    report = import_data(real_data / "ndtiff/12_bit_pycromanager_mda", "a.h5", progress=False)
    assert "10 ms in the files; nothing is divided" in str(report) and report.dtype == "uint16"
    assert get_dataset(report, split="all").layout.pixel_size is None


def test_colours_share_the_shortest_time_and_the_dark_frame_is_not_divided():
    sources = [ome(f"{t}.ome.tif", RUN[t] + 100, MS[t] * (1 + t), "CYX") for t in (1, 0)]
    dark = ome("dark.ome.tif", np.full((4, 6, 8), 100, "u2"), [1, 2, 3, 4], "CYX")
    x = import_all(sources, colors=2, dark=dark, dtype="float32")[0][0]
    assert_allclose(x, np.concatenate([EVENED[1] / 2, EVENED[0]]), rtol=1e-6)


def test_a_flat_frames_own_times_do_not_count():
    shade, ms = np.linspace(0.8, 1.2, 8) * np.ones((4, 6, 1)), np.arange(1, 5)
    flat = ome("flat.ome.tif", np.float32(1000 * shade * ms[:, None, None]), ms, "CYX")
    x = items(import_all(ome(), flat=flat, dtype="float32"))[0]
    assert_allclose(x, EVENED / shade, rtol=1e-5)


def test_equal_times_and_default_sizes_say_nothing_and_a_flag_wins():
    data = import_all(ome(ms=20 + 1e-5 * MS, size=1, unit="um"))
    assert_array_equal(items(data)[0], RUN)
    assert data.layout.pixel_size is None
    data = import_all(ome(), exposure=1, pixel_size=2)
    assert_array_equal(items(data)[0], RUN)
    assert data.layout.pixel_size == 2


def test_doubts_are_refused():
    with pytest.raises(InputError, match=r"b\.ome\.tif does not record a time.*exposure="):
        import_all([ome(), ome("b.ome.tif", ms=None)])
    with pytest.raises(InputError, match=r"0\.65 micrometres.*1\.3.*pixel_size="):
        import_all([ome(), ome("b.ome.tif", size=1300)])
    with pytest.raises(InputError, match="square pixels"):
        import_all(ome(PhysicalSizeY=700))


def test_the_pixel_size_reaches_patterns():
    Path("lit.csv").write_text("pattern,led,value\n0,0,255\n1,1,255\n2,2,255\n3,3,9\n3,0,9\n")
    assert import_all(ome(), patterns="lit.csv", grid="2x2").layout.pixel_size == 0.65


@pytest.mark.parametrize(
    ("older", "flag", "newer", "divisors"),
    [
        ([10, 10, 40, 80], None, [20, 20, 20, 5], [2, 2, 2, 0.5]),
        ([10] * 4, None, [20] * 4, [2] * 4),
        ([10] * 4, None, None, [1] * 4),
        ([10] * 4, [1, 1, 4, 4], [20] * 4, [2, 2, 8, 8]),
        ([10, 10, 40, 80], 1, [10, 10, 40, 40], [1, 1, 1, 0.5]),
        (None, None, [20] * 4, [1] * 4),
        (None, [10, 10, 40, 80], [10, 10, 40, 80], [10, 10, 40, 80]),
        (None, [1, 1, 4, 8], [20, 20, 80, 160], None),
        (None, None, [10, 10, 40, 80], None),
        ([10, 10, 40, 80], None, None, None),
    ],
)
def test_like_matches_the_older_scale_or_refuses(older, flag, newer, divisors):
    options = {"dtype": "float32", "val_fraction": 0, "progress": False}
    import_data(ome("a.ome.tif", RUN[0], older, "CYX"), "a.h5", exposure=flag, **options)
    source = ome("b.ome.tif", RUN[1], newer, "CYX")
    if divisors is None:
        with pytest.raises(InputError, match="exposure="):
            import_all(source, like="a.h5")
        assert_array_equal(import_all(source, like="a.h5", exposure=1)[0][0], RUN[1])
        return
    import_all(source, like="a.h5")
    merged = get_dataset(merge(["a.h5", "out.h5"], "all.h5", progress=False), split="all")
    assert_allclose(merged[1][0], RUN[1] / np.reshape(divisors, (4, 1, 1)), rtol=1e-6)


def test_stores_of_different_times_are_merged_with_a_warning_and_settle_no_scale():
    for t in range(2):
        source = ome(f"{t}.ome.tif", RUN[t], [10 + t] * 4, "CYX")
        import_data(source, f"{t}.h5", val_fraction=0, progress=False)
    with pytest.warns(UserWarning, match=r"0\.01 s in 0\.h5.*0\.011 s in 1\.h5"):
        merge(["0.h5", "1.h5"], "all.h5", progress=False)
    with pytest.raises(InputError, match="cannot be matched"):
        import_all(source, like="all.h5")


def test_like_refuses_another_pixel_size_but_not_the_one_that_was_overruled():
    import_data(ome(), "a.h5", pixel_size=2, progress=False)
    assert import_all(ome(), like="a.h5").layout.pixel_size == 2
    assert import_all(ome(size=2000), like="a.h5").layout.pixel_size == 2
    with pytest.raises(InputError, match=r"1\.3 micrometres, and .*a\.h5 has 2"):
        import_all(ome(size=1300), like="a.h5")
    assert import_all(ome(size=1300), like="a.h5", trust_geometry=True).layout.pixel_size == 2


@pytest.mark.parametrize("name", ["x.ome.tif", "x.ome.zarr"])
def test_an_export_is_not_corrected_again_and_keeps_a_pixel_size_of_1(name):
    import_data(ome(size=500), "a.h5", gamma=1.5, bayer="RGGB", plane="red", progress=False)
    data = get_dataset("a.h5", split="all")
    export(data, name, what="stacks", progress=False)
    for options in ({"like": "a.h5"}, {}):
        again = import_all(name, **options)
        assert_array_equal(items(again)[0], items(data)[0])
        assert again.layout.pixel_size == 1


def profile(curve):
    return bytes(128) + struct.pack(">I4sII", 1, b"kTRC", 144, len(curve)) + curve


def pngs(frames, chunks=None, icc=None):
    info = PngInfo()
    for name, content in (chunks or {}).items():
        info.add(name.encode(), content)
    Path("run").mkdir()
    for led, frame in enumerate(frames):
        Image.fromarray(frame).save(f"run/led{led}.png", pnginfo=info, icc_profile=icc)
    return "run"


@pytest.mark.parametrize(
    ("chunks", "icc", "is_linear"),
    [
        ({"gAMA": struct.pack(">I", 45455)}, None, False),
        ({"gAMA": struct.pack(">I", 100_000)}, None, True),
        ({"sRGB": b"\0"}, None, False),
        ({"cICP": bytes([1, 13, 0, 1])}, None, False),
        ({"cICP": bytes([1, 8, 0, 1]), "sRGB": b"\0"}, None, True),
        (None, ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), False),
        (None, profile(b"curv" + struct.pack(">IIH", 0, 1, 563)), False),
        (None, profile(b"curv" + struct.pack(">IIH", 0, 1, 256)), True),
        (None, profile(b"curv" + bytes(8)), True),
    ],
    ids=range(9),
)
def test_png_frames_that_declare_a_curve_need_the_flag_and_targets_do_not(chunks, icc, is_linear):
    source = pngs(RUN[0], chunks, icc)
    if "cICP" in (chunks or {}) and b"cICP" not in Path("run/led0.png").read_bytes():
        pytest.skip("this Pillow cannot write the chunk")
    np.save("plain.npy", RUN[0])
    if not is_linear:
        for sources, dark in ((source, None), ("plain.npy", "run/led0.png")):
            with pytest.raises(InputError, match=r"declares.*gamma=1"):
                import_all(sources, dark=dark, axes="CYX")
    assert_array_equal(import_all(source, gamma=None if is_linear else 1)[0][0], RUN[0])
    data = import_all("plain.npy", axes="CYX", targets=["run/led0.png"], dtype="float32")
    assert_array_equal(data[0][1].squeeze(), RUN[0, 0])


@pytest.mark.parametrize("gamma", ["2.2", "sRGB"])
def test_the_curve_is_undone_before_other_corrections_and_like_takes_it_over(gamma):
    def saved(name, light):
        curved = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        np.save(
            name, np.rint(65535 * (curved if gamma == "sRGB" else light ** (1 / 2.2))).astype("u2")
        )
        return name

    light, shade = RUN[0] / 8000, np.linspace(0.8, 1.2, 8) * np.ones((6, 1))
    source = saved("run.npy", light * shade + 0.002)
    options = {
        "dark": saved("dark.npy", 0 * shade + 0.002),
        "flat": saved("flat.npy", shade / 2 + 0.002),
    }
    import_data(source, "a.h5", gamma=gamma, axes="CYX", exposure=2, progress=False, **options)
    assert_allclose(
        import_all(source, like="a.h5", **options)[0][0], 65535 * light / 2, rtol=1e-3, atol=0.2
    )


@pytest.mark.parametrize("gamma", [0, -2, "linear", True, float("nan"), "srgb"])
def test_a_gamma_that_cannot_be_right_is_refused(gamma):
    with pytest.raises(InputError, match="gamma"):
        import_all(ome(), gamma=gamma)
    assert not Path("out.h5").exists()


def test_a_mosaics_colours_are_taken_from_their_own_pixels():
    raw, dark = counts(4, 9, 13) + 50, counts(9, 13, seed=1) // 100
    np.save("dark.npy", dark)
    options = {"bayer": "gbrg", "plane": "all", "dark": "dark.npy"}
    planes = np.concatenate([(raw - dark)[:, r:8:2, c:12:2] for r, c in ((1, 0), (0, 0), (0, 1))])
    source = ome(run=raw, ms=None, axes="CYX")
    data = import_all(source, **options)
    assert_array_equal(data[0][0], planes)
    assert data.layout.pixel_size == 1.3
    import_data(source, "a.h5", crop="1,2,3,3", pixel_size=2, progress=False, **options)
    data = import_all(source, like="a.h5", dark="dark.npy")
    assert_array_equal(data[0][0], planes[:, 1:4, 2:5])
    assert data.layout.pixel_size == 4
    with pytest.raises(InputError, match="plane="):
        import_all(source, bayer="RGGB")


def test_a_mosaic_is_neither_solved_nor_calibrated():
    optics = {"na": 0.1, "pitch": 4, "height": 70, "wavelength": 530, "pixel_size": 1.5}
    optics |= {"order": "raster", "orientation": "right-down"}
    light = 3000 * np.tile([[0.2, 1], [1, 0.1]], (9, 32, 32))
    np.save("raw.npy", raw := np.random.default_rng(0).poisson(light).astype("u2"))
    with pytest.warns(UserWarning, match="Bayer.*bayer='RGGB'"):
        import_data("raw.npy", "raw.h5", grid="3x3", progress=False, **optics)
    layout = LedLayout.grid(3, 3, **optics)
    for call in (
        lambda: reconstruct(raw, layout),
        lambda: calibrate(raw, layout),
        lambda: reconstruct_store("raw.h5", "out.h5", progress=False),
        lambda: calibrate_store("raw.h5", "out.h5", progress=False),
    ):
        with pytest.raises(InputError, match="Bayer mosaic.*bayer='RGGB'"):
            call()
    assert not Path("out.h5").exists()
