"""Pixels are never narrowed, inverted or looked up without a word."""

from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support import counts, import_all, items

STACK = counts(6, 5, 7)
COLOR = counts(6, 5, 7, 3)
BYTES = (STACK // 16 + 1).astype("u1")


def folder(suffix, save, frames):
    Path("f").mkdir()
    for number, frame in enumerate(frames):
        save(Path(f"f/{number}.{suffix}"), frame)
    return "f"


def deep_png(path, frame):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(frame)))


def planar(path, frames):
    tifffile.imwrite(path, np.moveaxis(frames, -1, -3), photometric="rgb", planarconfig="separate")
    return path


def stack_of(source, **options):
    return items(import_all(source, **options))[0][0]


@pytest.mark.parametrize("planes", [2, 3, 4])
def test_a_16_bit_png_keeps_its_low_byte(planes):
    frames = np.stack([STACK] * planes, axis=-1)
    frames[..., 3 if planes > 2 else 1 :] = 65_535
    assert_array_equal(stack_of(folder("png", deep_png, frames)), STACK)


def test_packed_12_bit_tiff():
    values = counts(6, 5, 6)
    bits = np.unpackbits(values.astype(">u2")[..., None].view("u1"), axis=-1)[..., 4:]
    tifffile.imwrite("a.tif", np.packbits(bits.reshape(6, 5, -1), axis=-1), metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+b") as file:
        for page in file.pages:
            page.tags["ImageWidth"].overwrite(6)
            page.tags["BitsPerSample"].overwrite(12)
    assert_array_equal(stack_of("a.tif"), values)


COLOR_SOURCES = {
    "PNG": lambda: folder("png", deep_png, COLOR),
    "planar files": lambda: folder("tif", planar, COLOR),
    "planar pages": lambda: planar("a.tif", COLOR),
    "pages": lambda: tifffile.imwrite("a.tif", COLOR) or "a.tif",
}


@pytest.mark.parametrize("name", COLOR_SOURCES)
def test_colour_frames_need_a_plane(name):
    source, grid = COLOR_SOURCES[name](), {"grid": "2x3", "order": "raster"}
    with pytest.raises(ValueError, match="plane='green'"):
        import_all(source, **grid)
    assert_array_equal(stack_of(source, plane="Green"), COLOR[..., 1])
    deep_png(Path("dark.png"), COLOR[0] // 4)
    dataset = import_all(source, plane="all", dark="dark.png", wavelength=(630, 530, 470), **grid)
    expected = (COLOR - (COLOR[0] // 4).astype(float)).clip(0).transpose(3, 0, 1, 2)
    assert_array_equal(dataset[0][0], expected.reshape(18, 5, 7))
    assert dataset.layout.color.tolist() == [0] * 6 + [1] * 6 + [2] * 6


def test_planes_that_may_be_leds_warn_and_grey_frames_have_none():
    with pytest.warns(UserWarning, match="taken as 3 LEDs.*plane="):
        assert_array_equal(stack_of(planar("a.tif", COLOR[0])), COLOR[0].transpose(2, 0, 1))
    assert_array_equal(stack_of("a.tif", axes="CYX"), COLOR[0].transpose(2, 0, 1))
    np.save("a.npy", COLOR)
    assert_array_equal(stack_of("a.npy", axes="CYXS", plane="blue"), COLOR[..., 2])
    with pytest.raises(ValueError, match="has none"):
        import_all("a.npy", axes="NCYX", plane="blue")


def test_palettes_and_min_is_white_warn():
    def with_palette(path, frame):
        image = Image.fromarray(255 - frame)
        image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
        image.save(path)

    with pytest.warns(UserWarning, match="Its colours are taken"):
        assert_array_equal(stack_of(folder("png", with_palette, BYTES)), BYTES)
    tifffile.imwrite("p.tif", BYTES, colormap=counts(3, 256), photometric="palette")
    with pytest.warns(UserWarning, match="The numbers in its pixels are taken"):
        assert_array_equal(stack_of("p.tif"), BYTES)
    tifffile.imwrite("w.tif", STACK, photometric="miniswhite")
    with pytest.warns(UserWarning, match="min-is-white"):
        assert_array_equal(stack_of("w.tif"), STACK)


def test_jpeg_is_lossy_and_beside_better_files_only_a_preview():
    folder("jpg", lambda path, frame: Image.fromarray(frame).save(path, quality=100), BYTES)
    with pytest.warns(UserWarning, match="lossy"):
        assert_allclose(stack_of("f"), BYTES, atol=2)
    for number, frame in enumerate(BYTES):
        Image.fromarray(frame).save(f"f/{number}.BMP")
    with pytest.warns(UserWarning, match=r"ignored images .*0\.jpg"):
        assert_array_equal(stack_of("f"), BYTES)


def test_matlabs_placeholders_are_no_data():
    np.save("x.npy", counts(2, 3, 4, 4))
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file["empty"], file["text"], file["sparse/data"] = [0, 0], [7, 2], [1.0, 0.0]
        file["empty"].attrs.update(MATLAB_class=b"double", MATLAB_empty=1)
        file["text"].attrs.update(MATLAB_class=b"string", MATLAB_object_decode=3)
        file["sparse"].attrs["MATLAB_sparse"] = 2
    sparse = scipy.sparse.csc_array(np.eye(2, dtype=bool))
    scipy.io.savemat("old.mat", {"empty": np.zeros((0, 0)), "sparse": sparse})
    for name in ("new.mat", "old.mat"):
        with pytest.raises(ValueError, match="It has: none"):
            import_all("x.npy", axes="NCYX", labels=name)


def test_frames_that_were_never_written_are_listed():
    with h5py.File("cut.h5", "w") as file:
        file.create_dataset("x", (6, 5, 7), "u2", chunks=(1, 5, 7))[:4] = STACK[:4]
    with pytest.raises(ValueError, match=r"never written: \[4, :, :\]; \[5, :, :\]\."):
        import_all("cut.h5", axes="CYX")
    cells = np.empty(3, object)
    cells[:] = [STACK[0], np.zeros((0, 0)), STACK[1]]
    scipy.io.savemat("cut.mat", {"frames": cells})
    with pytest.raises(ValueError, match=r"never written: entry 2\."):
        import_all("cut.mat")
