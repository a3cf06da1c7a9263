"""Test data, and answers worked out in plain numpy, with none of multiled's code."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

REPO = Path(__file__).resolve().parents[1]
PAIRS = [
    f"{a}-{b}"
    for across in ("right", "left")
    for along in ("down", "up")
    for a, b in ((across, along), (along, across))
]
ORDERS = ["raster", "column", "snake", *(f"spiral-{pair}" for pair in PAIRS)]
STEP = {"right": (0, 1), "left": (0, -1), "down": (1, 0), "up": (-1, 0)}


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def channel_map(rows, cols, order):
    """Return the channel at each place of the board, by walking it an LED at a time."""
    raster = np.arange(rows * cols).reshape(rows, cols)
    if order == "raster":
        return raster
    if order == "column":
        return raster.reshape(cols, rows).T
    if order == "snake":
        raster[1::2] = raster[1::2, ::-1]
        return raster
    names = order.split("-")[1:]
    first, second = (np.array(STEP[name]) for name in names)
    at = np.array(
        [
            rows // 2 if "up" in names else (rows - 1) // 2,
            cols // 2 if "left" in names else (cols - 1) // 2,
        ]
    )
    visited = [tuple(at)]
    for leg in range(4 * max(rows, cols)):
        for _ in range(leg // 2 + 1):
            at = at + (first, second, -first, -second)[leg % 4]
            visited.append(tuple(at))
    on_board = [(r, c) for r, c in visited if 0 <= r < rows and 0 <= c < cols]
    for channel, place in enumerate(on_board):
        raster[place] = channel
    return raster


def shifted(x, rows, cols, way, n, mode="crop", order="raster"):
    """Return the shift of (N, colours * rows * cols, H, W) stacks."""
    board = channel_map(rows, cols, order)
    per_color = x.reshape(len(x), -1, rows * cols, *x.shape[2:])
    head, tail = slice(n, None), slice(None, -n or None)
    source, target = (head, tail) if way in "SW" else (tail, head)
    source, target = ((one,) if way in "NS" else (slice(None), one) for one in (source, target))
    if mode == "crop":
        out = per_color[:, :, np.sort(board[source].ravel())]
    else:
        out = np.zeros_like(per_color)
        out[:, :, board[target].ravel()] = per_color[:, :, board[source].ravel()]
    return out.reshape(len(x), -1, *x.shape[2:])


def lit_board(rows, cols, order, samples=4, size=6, radius=1.5):
    """Return stacks whose central LEDs are bright."""
    r, c = np.indices((rows, cols))
    level = np.empty(rows * cols)
    bright = np.hypot(r - (rows - 1) / 2, c - (cols - 1) / 2) <= radius
    level[channel_map(rows, cols, order)] = np.where(bright, 1.0, 0.02)
    return ((0.9 + 0.2 * noise(samples, rows * cols, size, size)) * level[:, None, None]).astype(
        "f4"
    )


def seeded_split(count):
    order = np.arange(count)
    np.random.RandomState(0).shuffle(order)
    return {"train": order[: int(0.8 * count)], "val": order[int(0.8 * count) :]}


def rounded(values):
    return values.astype(np.float16).astype(np.float32)


def write_task(task, root, dtype=np.float32, count=11, splits=("train", "val"), levels=(2,)):
    """Write a task's files, and return each split's x and y (by level, for images)."""
    folder = Path(root) / {"malaria": "", "mnist": "k-space-rl"}.get(task, "ctc")
    folder.mkdir(parents=True, exist_ok=True)
    if task in ("hela", "pan"):
        expected = {}
        for number, split in enumerate(splits):
            x = noise(count - 3 * number, 675, 3, 4, seed=number, dtype=dtype)
            np.save(folder / (f"{split}_x_norm.npy" if task == "hela" else f"pan_{split}_x.npy"), x)
            for level in levels:
                y, bits = noise(len(x), 3, 4, seed=level + number, dtype=dtype), int(np.log2(level))
                name = f"new_nuc_{split}_kb{bits}" if task == "hela" else f"pan_{split}_{bits}_y"
                np.save(folder / name, y)
                expected[split, level] = rounded(x), rounded(y)
            expected[split] = expected[split, levels[0]]
        return expected
    if task == "malaria":
        stored, y = (
            (noise(count, 5, 4, 96, dtype=np.float64) * 255).astype(dtype),
            np.arange(count) % 2,
        )
        np.save(folder / "malaria_norm.npy", stored)
        np.save(folder / "malaria_labels.npy", y.astype(np.float64))
        x = rounded(stored).swapaxes(1, 3) / np.float32(255)
    else:
        stored, y = noise(784, count, 25, dtype=dtype), np.arange(count) * 7 % 10
        np.save(folder / "train_data_norm_v2.npy", stored)
        np.save(folder / "train_labels.npy", np.eye(10)[y])
        x = np.empty((count, 25, 28, 28), np.float32)
        for i, j in np.ndindex(28, 28):
            x[:, :, i, j] = rounded(stored[28 * i + j])
    return {split: (x[rows], y[rows]) for split, rows in seeded_split(count).items()}


def epoch(loader):
    """Return one epoch's x and y as arrays."""
    return tuple(torch.cat(parts).cpu().numpy() for parts in zip(*loader, strict=True))


def items(dataset):
    pairs = [dataset[index] for index in range(len(dataset))]
    return tuple(torch.stack(parts).numpy() for parts in zip(*pairs, strict=True))


def import_all(sources, **options):
    """Import into out.h5, and return all its samples."""
    from multiled.datasets import get_dataset, import_data

    report = import_data(sources, "out.h5", force=True, progress=False, **options)
    return get_dataset(report, split="all")


def counts(*shape, seed=0):
    """Return 12-bit counts, none of them zero."""
    return (1 + noise(*shape, seed=seed) * 4000).astype("u2")


def indices(loader):
    return [batch.extras["index"].tolist() for batch in loader]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert_array_equal(one, other)


def assert_serves(loader, x, y):
    """Check that a loader with extras="index" gives each of these samples once, exactly."""
    batches = list(loader)
    order = torch.cat([batch.extras["index"] for batch in batches]).numpy()
    assert sorted(order) == list(range(len(x)))
    found = epoch(batches)
    assert (found[0].dtype, found[1].dtype) == (np.float32, y.dtype)
    assert_same(found, (x[order], y[order]))


# What `reconstruct` rightly says of random stacks.
NO_SPECIMEN = ("ignore:.*nothing but noise", "ignore:The label's quality is below")


def slow(*values):
    """Return one case of a parametrized test, marked slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


def run_python(*arguments, expect=0, timeout=240):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, "MPLBACKEND": "agg"},
        check=False,
    )
    assert expect is None or result.returncode == expect, result.stdout + result.stderr
    return result


def torchrun(*arguments, expect=0, ranks=2):
    """Run ranks that meet on a free loopback port, and that must end their process groups."""
    if sys.platform == "win32":
        pytest.skip("torchrun needs libuv, which torch's builds for Windows lack")
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with mock.patch.dict(
        os.environ, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"
    ):
        return run_python(
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={ranks}",
            *meeting,
            Path(__file__).with_name("tidy_rank.py"),
            *arguments,
            expect=expect,
        )
