import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_same, assert_serves, epoch, items, noise, shifted, write_task

from multiled.datasets import get_dataset, make_loaders
from multiled.transforms import LedLayout, SelectLeds

TASKS = ["malaria", "mnist", "hela", "pan"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("storage", ["ram", "mmap", "auto"])
@pytest.mark.parametrize("task", TASKS)
def test_values_labels_and_splits_follow_the_rules(tmp_path, task, storage, dtype):
    expected = write_task(task, tmp_path, dtype)
    train, val, num_leds = make_loaders(
        task.upper(), tmp_path, batch_size=3, storage=storage, extras="index", seed=5
    )
    assert num_leds == expected["train"][0].shape[1]
    assert_serves(train, *expected["train"])
    assert_same(epoch(val), expected["val"])
    assert_same(items(train.dataset), expected["train"])


@pytest.mark.parametrize("mode", ["crop", "fill"])
@pytest.mark.parametrize("way", "NSEW")
@pytest.mark.parametrize("storage", ["ram", "mmap"])
@pytest.mark.parametrize("task", TASKS)
def test_every_direction(tmp_path, task, storage, way, mode):
    x, y = write_task(task, tmp_path)["train"]
    board = {"malaria": (4, 8), "mnist": (5, 5)}.get(task, (15, 15))
    layout = LedLayout.grid(4, 8, 3) if task == "malaria" else None
    options = {"storage": storage, "layout": layout, "extras": "index"}
    train, _, num_leds = make_loaders(
        task, tmp_path, batch_size=4, shift=f"{way}2", shift_mode=mode, **options
    )
    expected = shifted(x, *board, way, 2, mode)
    assert num_leds == expected.shape[1]
    assert_serves(train, expected, y)


def test_led_order_reads_the_channels_as_a_spiral(tmp_path):
    x, _ = write_task("hela", tmp_path)["val"]
    dataset = get_dataset("hela", tmp_path, split="val", shift=" n2 ", led_order="spiral")
    assert dataset.num_leds == 585
    assert_array_equal(items(dataset)[0], shifted(x, 15, 15, "N", 2, order="spiral-left-down"))


def test_the_published_split_whatever_the_seed(tmp_path):
    write_task("malaria", tmp_path, count=1021)
    train, val, _ = make_loaders("malaria", tmp_path, batch_size=64, seed=9)
    assert len(train.dataset) == 816
    assert train.dataset.indices[:4].tolist() == [1008, 27, 77, 279]
    assert val.dataset.indices[:4].tolist() == [152, 528, 696, 621]
    assert train.sampler.indices == list(range(816))


def test_float64_is_rounded_once(tmp_path):
    write_task("hela", tmp_path)
    just_above_a_tie = 1 + 2.0**-11 + 2.0**-30
    np.save(tmp_path / "ctc/val_x_norm.npy", np.full((8, 675, 3, 4), just_above_a_tie))
    for storage in ("ram", "mmap"):
        x, _ = get_dataset("hela", tmp_path, split="val", storage=storage)[0]
        assert x.unique().tolist() == [1 + 2.0**-10]


def test_levels_the_test_split_and_all(tmp_path):
    splits = ("train", "val", "test")
    expected = write_task("pan", tmp_path, splits=splits, levels=(2, 128))
    assert_same(
        items(get_dataset("pan", tmp_path, split="test", level="128")), expected["test", 128]
    )
    together = [np.concatenate([expected[split][part] for split in splits]) for part in (0, 1)]
    for storage in ("ram", "mmap"):
        assert_same(items(get_dataset("pan", tmp_path, split="all", storage=storage)), together)


def test_scale_multiplies_in_float32_after_the_divisor(tmp_path):
    x, _ = write_task("malaria", tmp_path)["val"]
    found, _ = items(get_dataset("malaria", tmp_path, split="val", scale=0.3))
    assert_array_equal(found, x * np.float32(0.3))


def test_malaria_knows_its_real_and_green_channels(tmp_path):
    x, _ = write_task("malaria", tmp_path)["train"]
    real = [channel for channel in range(96) if channel % 32 not in (0, 10, 19)]
    for name, channels in (("real", real), ("green", real[29:58]), ("center", [1, 33, 65])):
        found = get_dataset("malaria", tmp_path, transform=[SelectLeds("real"), SelectLeds(name)])
        assert_array_equal(items(found)[0], x[:, channels])


def test_the_root_is_the_argument_then_the_variable_then_data(tmp_path, monkeypatch):
    for count, folder in ((5, "data"), (10, "from variable"), (15, "données à moi")):
        write_task("mnist", tmp_path / folder, count=count)
    assert len(get_dataset("mnist", split="all")) == 5
    monkeypatch.setenv("MULTILED_DATA", str(tmp_path / "from variable"))
    assert len(get_dataset("mnist", split="all")) == 10
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    assert len(get_dataset("mnist", "~/données à moi", split="all")) == 15
    assert len(get_dataset("mnist", "data/k-space-rl", split="all")) == 5


def test_labels_beside_the_stacks_win_over_a_namesake_in_the_root(tmp_path):
    expected = write_task("mnist", tmp_path)
    np.save(tmp_path / "train_labels.npy", np.eye(10)[np.zeros(11, int)])
    assert_same(items(get_dataset("mnist", tmp_path)), expected["train"])


def _truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: x.unlink(), r"looked for .*train_x_norm\.npy, .*ctc.train_x_norm\.npy"),
        (_truncate, r"train_x_norm\.npy is truncated.*again"),
        (lambda x: x.write_bytes(b""), r"train_x_norm\.npy is not a \.npy"),
        (lambda x: x.write_bytes(pickle.dumps([1])), "pickle is never opened"),
        (lambda x: np.save(x, np.array([{}, {}])), "pickled Python objects"),
        (
            lambda x: np.save(x, noise(11, 3, 4, 675)),
            r"\(N, 675, H, W\), got shape \(11, 3, 4, 675\)",
        ),
        (lambda x: np.save(x, noise(9, 675, 3, 4)), r"9 samples, but .*kb1\.npy has shape \(11,"),
        (lambda x: np.save(x, noise(0, 675, 3, 4)), "none of them empty"),
        (lambda x: np.save(x, noise(11, 675, 3, 4) * 1j), "real numbers, got complex"),
        (lambda x: shutil.rmtree(x.parent), "multiled simulate hela"),
    ],
)
def test_a_bad_file_is_named(tmp_path, damage, message):
    write_task("hela", tmp_path)
    damage(tmp_path / "ctc/train_x_norm.npy")
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        make_loaders("hela", tmp_path, batch_size=2)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("helo", {}, "known tasks are .*hela, malaria, mnist, pan"),
        ("gone.h5", {}, r"gone\.h5 does not exist"),
        ("hela", {"level": 16}, "levels present: 2, 8"),
        ("hela", {"level": 3}, "one of 2, 4, .*got 3"),
        ("hela", {"level": "many"}, "whole number"),
        ("hela", {"val_fraction": 0.5}, "val_fraction does not apply"),
        ("hela", {"shfit": "N1"}, "shfit does not apply"),
        ("hela", {"storage": "disk"}, "auto, ram, mmap"),
        ("hela", {"led_order": "zigzag"}, "led_order must be one of"),
        ("hela", {"layout": LedLayout.grid(15, 15)}, "225 channels, but x has 675"),
        ("hela", {"shift": "N15"}, "leaves no LED"),
        ("hela", {"batch_size": 0}, "batch_size must be at least 1"),
        ("malaria", {"level": 2}, "level does not apply"),
        ("malaria", {"shift": "N1"}, "positions .* not known.*layout="),
        ("malaria", {"led_order": "spiral"}, "led_order applies to a full grid"),
        ("malaria", {"val_fraction": 0}, "val split .* is empty"),
    ],
)
def test_a_bad_option_is_named(tmp_path, task, options, message):
    write_task("hela", tmp_path, levels=(2, 8))
    write_task("malaria", tmp_path)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        make_loaders(task, tmp_path, **{"batch_size": 2, **options})


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("value", [70_000, -65_520])
def test_overflow_is_an_error_when_read_and_dropped_leds_are_not_read(tmp_path, dtype, value):
    write_task("hela", tmp_path)
    x = np.ones((11, 675, 3, 4), dtype)
    x[4, 0, 1, 1] = value
    np.save(tmp_path / "ctc/train_x_norm.npy", x)
    message = rf"train_x_norm\.npy holds {value}.*overflows float16"
    with pytest.raises(ValueError, match=message):
        get_dataset("hela", tmp_path, storage="ram")
    train, _, _ = make_loaders("hela", tmp_path, batch_size=3, storage="mmap", num_workers=2)
    assert train.dataset[0][0].max() == 1
    with pytest.raises(ValueError, match=message):
        epoch(train)
    for mode in ("crop", "fill"):
        options = {"storage": "mmap", "shift": "S1", "shift_mode": mode}
        assert epoch(make_loaders("hela", tmp_path, batch_size=3, **options)[0])[0].max() == 1
