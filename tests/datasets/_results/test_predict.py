"""predict gives what a model gives on the whole field."""

import gc
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import import_all, noise
from torch import nn

from multiled.datasets import InputError, LedDataset, get_dataset, merge, predict, stitch
from multiled.transforms import (
    CenterCrop,
    DetectorNoise,
    Flip,
    LedLayout,
    Normalize,
    RandomCrop,
    RandomDihedral,
    RandomShift,
    Rot90,
    SelectLeds,
)
from multiled.transforms.optics import Camera


class UNet(nn.Module):
    """It sees up to 11 pixels from a pixel, and takes only sizes that are multiples of 4."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(2, 2, 3, padding=1) for _ in range(4))

    def forward(self, x):
        pool, up = nn.MaxPool2d(2), nn.Upsample(scale_factor=2)
        full = self.convs[0](x).tanh()
        half = self.convs[1](pool(full)).tanh()
        return self.convs[3](full + up(half + up(self.convs[2](pool(half)))))


def on_whole(model, x):
    with torch.no_grad():
        return model(torch.as_tensor(x))


def quiet(model, dataset, **options):
    return predict(model, dataset, progress=False, **options)


def tiles_of(fields, side, **options):
    """Return a data set of the fields' tiles, with the last field's first."""
    count, _, height, width = fields.shape
    places = [
        (field, top, left)
        for field in reversed(range(count))
        for top in range(0, height, side)
        for left in range(0, width, side)
    ]
    x = np.stack([fields[f, :, top : top + side, left : left + side] for f, top, left in places])
    columns = dict(zip(("field", "top", "left"), np.transpose(places), strict=True))
    return LedDataset(x, columns=columns, **options)


@pytest.mark.parametrize(("tile", "overlap"), [(32, 24), (44, 24), (48, 25), (64, 30), (512, None)])
def test_a_u_net_gives_what_it_does_on_the_whole_field(tile, overlap):
    x, model = noise(1, 2, 76, 100), UNet()
    found = quiet(model, LedDataset(x), tile=tile, overlap=overlap)
    assert_allclose(found, on_whole(model, x), atol=1e-6)


@pytest.mark.parametrize(("tile", "overlap"), [(6, 4), (8, 4), (12, 4), (13, 5), (20, None)])
def test_an_overlap_of_twice_the_reach_is_enough_also_for_a_finer_output(tile, overlap):
    x = noise(2, 2, 21, 30)
    model = nn.Sequential(nn.Conv2d(2, 18, 5, padding=2), nn.PixelShuffle(3))
    found = quiet(model, LedDataset(x), tile=tile, overlap=overlap)
    assert_allclose(found, on_whole(model, x), atol=1e-6)


def test_a_size_that_the_model_refuses_is_padded():
    x, model = noise(1, 2, 45, 70), UNet()
    expected = on_whole(model, np.pad(x, [(0, 0), (0, 0), (0, 19), (0, 26)], "edge"))
    found = quiet(model, LedDataset(x), tile=64, overlap=24)
    assert_allclose(found, expected[..., :45, :70], atol=1e-6)


def less_its_mean(x):
    return x - x.mean()


@pytest.mark.parametrize(
    ("zoom", "unit", "offset", "dtype", "error"),
    [
        (1, 1, 0, torch.float32, 1e-3),
        (3, 1, 0, torch.float32, 1e-3),
        (1, 1e-5, 1.333, torch.float32, 0.05),
        (1, 1, 1500, torch.float16, 0.51),
        (1, 0.01, 1, torch.bfloat16, 0.5),
    ],
)
def test_tiles_that_disagree_fade_into_each_other_in_any_unit(zoom, unit, offset, dtype, error):
    def model(x):
        planes = torch.cat([500 * x, offset + unit * less_its_mean(x)], dim=1)
        return nn.Upsample(scale_factor=zoom)(planes).to(dtype)

    ramp = np.broadcast_to(np.arange(96, dtype="f4"), (1, 1, 8, 96))
    found = (quiet(model, LedDataset(ramp), tile=64, overlap=16)[0, 1] - offset) / unit
    # The two tiles have the means 31.5 and 63.5, and both are right from column 40 to 56.
    middles = (np.arange(96 * zoom) + 0.5) / zoom
    expected = np.floor(middles) - np.interp(middles, [40, 56], [31.5, 63.5])
    assert_allclose(found, np.broadcast_to(expected, (8 * zoom, 96 * zoom)), atol=error)


def test_noise_hides_no_seam():
    torch.manual_seed(0)
    ramp = np.broadcast_to(np.arange(96, dtype="f4"), (1, 1, 64, 96))
    found = quiet(lambda x: Camera(read=30)(less_its_mean(x) + 999), LedDataset(ramp), tile=64)
    expected = 999 + np.arange(96) - np.interp(np.arange(96) + 0.5, [40, 56], [31.5, 63.5])
    left_and_right = (found[0, 0].numpy() - expected)[:, 40:56].reshape(64, 2, 8).mean(axis=(0, 2))
    assert_allclose(left_and_right, 0, atol=4)  # A hard seam would leave 8.
    assert found[..., :40].diff(dim=2).std() == pytest.approx(30 * 2**0.5, rel=0.05)


def test_a_plane_of_classes_stays_whole_beside_one_that_is_blended():
    ramp = np.broadcast_to(np.arange(96, dtype="f4"), (1, 1, 8, 96))

    def model(x):
        return torch.cat([7 * (x > x.mean()), less_its_mean(x), (x != 44).log()], dim=1)

    with pytest.warns(UserWarning, match="has seams"):
        classes, blended, logs = quiet(model, LedDataset(ramp), tile=64)[0, :, 0]
    assert set(classes.tolist()) == {0, 7} and blended.diff().abs().max() < 1.01
    assert_array_equal(logs, np.where(np.arange(96) == 44, -np.inf, 0))


@pytest.mark.parametrize("norm", [nn.GroupNorm(1, 2), nn.InstanceNorm2d(2)])
def test_a_norm_over_the_tile_leaves_no_step_in_either_direction(norm):
    slope = np.add.outer(np.arange(150), np.arange(170)).astype("f4")
    found = quiet(norm, LedDataset(np.stack([slope, slope])[None]), tile=64)
    # Side by side, the tiles would differ by more than 1.
    assert max(found.diff(dim=axis).abs().max() for axis in (2, 3)) < 0.1


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float32])
def test_whole_numbers_are_never_blended_and_their_seams_are_told(dtype):
    ramp = np.broadcast_to(np.arange(96, dtype="f4"), (2, 1, 8, 96))
    with pytest.warns(UserWarning, match="has seams.* logits") as caught:
        found = quiet(lambda x: (x > x.mean()).to(dtype), LedDataset(ramp), tile=64, overlap=24)
    expected = np.concatenate([np.arange(48) > 31.5, np.arange(48, 96) > 63.5])
    assert len(caught) == 1 and found.dtype == dtype and (found.numpy() == expected).all()


def test_a_split_gives_its_fields_whole_in_the_order_of_stitch():
    fields = noise(3, 2, 8, 12)
    dataset = tiles_of(fields, 4)
    assert_array_equal(quiet(nn.Identity(), dataset), stitch([x for x, y in dataset], dataset))
    assert_array_equal(quiet(nn.Identity(), dataset.subset([1, 17])), fields[[0, 2]])
    assert_array_equal(quiet(nn.Identity(), torch.utils.data.Subset(dataset, [7])), fields[[1]])
    with pytest.raises(InputError, match="Take each part"):
        quiet(nn.Identity(), dataset + dataset)


def test_fields_of_a_store_reach_as_far_as_its_tiles_and_may_differ_in_size():
    fields = [noise(2, 18, 26, seed=1), noise(2, 16, 16, seed=2)]
    for name, field in zip("ab", fields, strict=True):
        np.save(f"{name}.npy", field)
        import_all(f"{name}.npy", axes="CYX", tile=8, stride=4, dtype="float32")
        Path("out.h5").rename(f"{name}.h5")
    merge(["a.h5", "b.h5"], "both.h5", progress=False)
    found = quiet(lambda x: x[:, 0] * 2, get_dataset("both.h5", split="val"), tile=8)
    assert_array_equal(found[0], 2 * fields[0][0, :16, :24])
    assert_array_equal(found[1], 2 * fields[1][0])


def test_gaps_between_tiles_are_nan():
    np.save("field.npy", field := noise(2, 10, 10))
    dataset = import_all("field.npy", tile=4, stride=6, val_fraction=0, dtype="float32")
    field[:, 4:6] = field[:, :, 4:6] = np.nan
    with pytest.warns(UserWarning, match="leave gaps"):
        found = quiet(nn.Upsample(scale_factor=2), dataset)
    assert_array_equal(found[0], field.repeat(2, axis=1).repeat(2, axis=2))


def test_transforms_apply_but_for_crops_and_random_moves(capsys):
    fields, layout = noise(1, 9, 8, 12), LedLayout.grid(3, 3, orientation="right-down")
    varied = [RandomShift(1), RandomCrop(3), RandomDihedral(), CenterCrop(2)]
    transform = [*varied, SelectLeds([1, 4]), Normalize(1, 2), lambda x, y: (x.square(), y)]
    found = predict(nn.Identity(), tiles_of(fields, 4, layout=layout, transform=transform))
    assert_allclose(found, ((fields[:, [1, 4]] - 1) / 2) ** 2, rtol=1e-6)
    shown = capsys.readouterr().err
    assert "leaves out the data set's crops" in shown and "predict: 100%" in shown


def test_a_fixed_turn_turns_the_whole_field():
    fields, layout = noise(1, 1, 8, 12), LedLayout.grid(1, 1, orientation="right-down")
    dataset = tiles_of(fields, 4, layout=layout, transform=[Flip("vertical"), Rot90()])
    assert_array_equal(quiet(nn.Identity(), dataset), np.rot90(fields[:, :, ::-1], axes=(2, 3)))


def test_noise_is_drawn_once_for_a_field():
    dataset = LedDataset(noise(2, 2, 20, 20), transform=DetectorNoise(read=1))
    assert_array_equal(quiet(nn.Identity(), dataset, tile=8), [x.numpy() for x, y in dataset])


@pytest.mark.parametrize(
    "function",
    [less_its_mean, lambda x: x.flip(-1), lambda x: x / torch.ones(4, 4), torch.rand_like],
    ids=["own statistics", "flip", "one size", "random"],
)
def test_a_function_whose_tiles_make_no_field_is_refused(function):
    dataset = tiles_of(noise(1, 2, 8, 8), 4, transform=lambda x, y: (function(x), y))
    with pytest.raises(InputError, match="do not make one whole field.* without it"):
        quiet(nn.Identity(), dataset)


def test_a_random_label_that_a_later_function_puts_into_the_stack_is_refused():
    functions = [lambda x, y: (x, y + torch.rand(())), lambda x, y: (x + y, y)]
    with pytest.raises(InputError, match="do not make one whole field"):
        quiet(nn.Identity(), LedDataset(noise(2, 2, 4, 4), noise(2), transform=functions))


def test_a_function_may_use_the_statistics_of_a_whole_field_or_bin_its_tiles():
    fields = noise(1, 2, 8, 8)
    untiled = LedDataset(fields, transform=lambda x, y: (less_its_mean(x), y))
    assert_allclose(quiet(nn.Identity(), untiled, tile=4), fields - fields.mean(), atol=1e-6)
    binned = tiles_of(fields, 4, transform=lambda x, y: (nn.functional.avg_pool2d(x, 2), y))
    expected = fields.reshape(1, 2, 4, 2, 4, 2).mean(axis=(3, 5))
    assert_allclose(quiet(nn.Identity(), binned), expected, atol=1e-6)


def test_stitch_takes_tiles_that_a_function_rescales_and_none_that_it_flips():
    fields = noise(2, 2, 8, 8)
    tiles = [x for x, y in tiles_of(fields, 4)]
    for harmless in (torch.sqrt, lambda x: x / x.max()):
        dataset = tiles_of(fields, 4, transform=lambda x, y, f=harmless: (f(x), y))
        assert_array_equal(stitch(tiles, dataset), fields)
    with pytest.raises(InputError, match="do not make one whole field"):
        stitch(tiles, tiles_of(fields, 4, transform=lambda x, y: (x.flip(-1), y)))


def test_the_model_keeps_its_modes_and_statistics_also_after_an_error():
    model = nn.Sequential(nn.BatchNorm2d(2), nn.Dropout(), nn.ReLU(inplace=True).eval()).double()
    x = noise(1, 2, 12, 12)
    found = quiet(model, LedDataset(x), tile=8)
    assert_allclose(found, x / np.sqrt(1 + 1e-5), rtol=1e-6)
    with pytest.raises(RuntimeError):
        quiet(model, LedDataset(noise(1, 3, 4, 4)), tile=8)
    assert [one.training for one in model.modules()] == [True, True, True, False]
    assert not model[0].running_mean.any() and not found.requires_grad


def test_a_model_may_overwrite_its_input():
    x = noise(1, 2, 12, 12)
    assert_array_equal(quiet(lambda tile: tile.mul_(2), LedDataset(x), tile=8), 2 * x)


@pytest.mark.cuda
def test_the_model_runs_on_its_device():
    x, model = noise(1, 2, 76, 100), UNet()
    expected = on_whole(model, x)
    assert_allclose(quiet(model.cuda(), LedDataset(x), tile=64, overlap=24), expected, atol=5e-3)


def test_with_an_output_one_field_is_held():
    def pictures_held():
        gc.collect()
        tensors = (held for held in gc.get_objects() if type(held) is torch.Tensor)
        return len({t.untyped_storage().data_ptr() for t in tensors if t.shape == (3, 7, 9)})

    def model(tile):
        held.append(pictures_held())
        return -tile[:, [0, 1, 1]]

    x, held = noise(3, 2, 7, 9), []
    with tifffile.TiffFile(quiet(model, LedDataset(x), output="out.ome.tif")) as file:
        assert_array_equal([series.asarray() for series in file.series], -x[:, [0, 1, 1]])
    assert held == [0, 0, 0]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Flatten(), {}, "For classes or values"),
        (nn.Conv2d(2, 2, 3), {}, r"\(1, 2, 8, 8\) the model gave \(1, 2, 6, 6\)"),
        (lambda x: (x, x), {}, "one tensor, got tuple"),
        (nn.Identity(), {"tile": 4, "overlap": 4}, "a tile of at least 6"),
        (nn.Identity(), {"output": "out.png"}, "must end in .ome.tif"),
        (nn.Identity(), {"output": "out.ome.tif", "names": ["a"]}, "each of the 2 planes"),
    ],
)
def test_mistakes_are_named(model, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        quiet(model, LedDataset(noise(1, 2, 8, 8)), **{"tile": 16} | options)
    assert not list(tmp_path.iterdir())


def test_tiles_that_share_a_place_must_be_copies():
    columns = {"field": [0, 0, 0], "top": [0, 0, 0], "left": [0, 4, 4]}
    x, y = noise(3, 1, 4, 4), noise(3, 4, 4)
    copies = LedDataset(x[[0, 1, 1]], y[[0, 1, 1]], columns=columns, label_kind="image")
    assert_array_equal(quiet(nn.Identity(), copies)[0], np.concatenate(x[:2], axis=-1))
    for stacks, labels in ((x, y[[0, 1, 1]]), (x[[0, 1, 1]], y)):
        with pytest.raises(InputError, match="a place of its own"):
            quiet(nn.Identity(), LedDataset(stacks, labels, columns=columns, label_kind="image"))
