"""Downloads, from a loopback server."""

import hashlib
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_same, items, noise, rounded, torchrun, write_task

from multiled.datasets import (
    DownloadError,
    LedDataset,
    download,
    get_dataset,
    info,
    make_loaders,
    prepare,
    register_task,
    simulate,
)
from multiled.datasets._downloads.transfer import RemoteFile, fetch_all
from multiled.datasets._public_sets import acquisitions
from multiled.transforms import RandomDihedral

BODY = noise(5000).tobytes()
PAGE = b"<!DOCTYPE html><title>Log in</title>"


@pytest.fixture
def server(serve, monkeypatch):
    server = serve()
    monkeypatch.setenv("MULTILED_MIRROR", server.address + "/")
    server.files["/a/b.bin"] = BODY
    return server


def fetched(size=None):
    digest = ("sha256", hashlib.sha256(BODY).hexdigest())
    file = RemoteFile("http://127.0.0.1:1", "a/b.bin", "b.bin", size or len(BODY), digest)
    return fetch_all([file], Path("out").absolute(), progress=False)[0].read_bytes()


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_what_may_pass_is_tried_again_and_goes_on_where_it_broke(server, knows_ranges):
    server.knows_ranges = knows_ranges
    server.faults["/a/b.bin"] = [503, (429, {"Retry-After": 0}), *[("cut", 3000)] * 2]
    assert fetched() == fetched() == BODY and [one.name for one in Path("out").iterdir()] == [
        "b.bin"
    ]
    ranges = [headers.get("Range") for _, headers in server.requests]
    assert ranges == [None] * 3 + ["bytes=3000-", f"bytes={6000 if knows_ranges else 3000}-"]


@pytest.mark.parametrize(
    ("faults", "message", "requests"),
    [
        ([PAGE], "it is a web page", 1),
        ([BODY[::-1]], "its hash is not the published one", 1),
        ([BODY * 2], "bytes, not 20000", 1),
        ([403], "answered 403", 1),
        ([404], "answered 404", 2),
        ([500] * 9, "answered 500", 4),
        ([(429, {"Retry-After": 3600})], "wait an hour", 1),
    ],
)
def test_a_failure_leaves_no_file_that_looks_whole(server, faults, message, requests):
    server.faults["/a/b.bin"] = faults
    with pytest.raises(DownloadError, match=message):
        fetched()
    assert len(server.requests) == requests and not list(Path("out").iterdir())


@pytest.mark.parametrize(("left", "requests"), [(BODY[:700], 1), (b"x" * 700, 2), (BODY, 0)])
def test_what_a_killed_run_left_is_used_only_if_it_is_right(server, left, requests):
    Path("out").mkdir()
    Path("out/.b.bin.partial").write_bytes(left)
    Path("out/b.bin").write_bytes(PAGE)
    assert fetched() == BODY and len(server.requests) == requests


def test_a_disk_that_is_too_small_is_refused_before_any_request(server):
    with pytest.raises(OSError, match="needs at least"):
        fetched(size=10**18)
    assert not server.requests


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("blood-smear", [(675, 32, 32), (6, 128, 128)]), ("dpc-star", [(4, 60, 60), (2, 60, 60)])],
)
def test_one_call_gives_real_labelled_batches(server, real_data, capsys, name, shapes):
    (task,) = [one for one in acquisitions.TASKS if one.name == name]
    server.files = {
        f"/{one.path}": next(real_data.rglob(one.name)).read_bytes() for one in task.files
    }
    with pytest.raises(FileNotFoundError, match=f"multiled download {name} .*download=True"):
        make_loaders(name, batch_size=8)
    for _ in range(2):
        train, val, _ = make_loaders(
            name, download=True, batch_size=8, train_transform=RandomDihedral()
        )
    assert [one.shape for one in next(iter(train))] == [(8, *one) for one in shapes] and len(val)
    assert (
        len(server.requests) == len(task.files) and capsys.readouterr().err.count("licence:") == 1
    )
    assert info(name)["origin"]["reconstruction"]["residual"] < 0.1


def test_several_ranks_at_once_make_one_store_from_a_mirror_folder(real_data, monkeypatch):
    monkeypatch.setenv("MULTILED_MIRROR", str(real_data))
    result = torchrun("-m", "multiled.scripts", "download", "blood-13x13")
    assert result.stderr.count("licence: MIT") == 1 and result.stdout.count("is ready") == 2
    assert info("blood-13x13")["splits"] == {"train": 13, "val": 3}


@pytest.fixture
def kaggle(monkeypatch):
    """Stand in for kagglehub, with a set that is the folder ``cache``."""
    monkeypatch.delenv("MULTILED_MIRROR")
    asked = []
    module = types.SimpleNamespace(dataset_download=lambda handle: asked.append(handle) or "cache")
    monkeypatch.setitem(sys.modules, "kagglehub", module)
    return asked


def test_kaggles_files_take_the_place_of_simulated_ones(kaggle):
    expected = write_task("malaria", "cache/inner")
    simulate("malaria", samples=2, size=8)
    for _ in range(2):
        assert_same(items(get_dataset("malaria", download=True)), expected["train"])
    assert kaggle == ["clvcooke/fourier-malaria"]
    with pytest.raises(
        DownloadError, match="lacks train_data.*is: malaria_labels.npy, malaria_norm"
    ):
        download("mnist")
    with pytest.raises(FileNotFoundError, match="no public copy"):
        download("hela")


def test_mnists_test_split_lies_beside_all():
    write_task("mnist", "mirror")
    stored = noise(3, 28 * 28, 25)
    np.save("mirror/test_images_v2_fixed_norm.npy", stored)
    np.save("mirror/test_labels.npy", np.eye(10)[[4, 0, 9]])
    download("mnist")  # from the test's folder, which is its mirror
    for _ in ("from the files", "beside a store"):
        x, y = items(get_dataset("mnist", split="test"))
        assert_array_equal(x[2, 7, 5, 6], rounded(stored)[2, 28 * 5 + 6, 7])
        assert y.tolist() == [4, 0, 9] and len(get_dataset("mnist", split="all")) == 11
        prepare("mnist", force=True)


def test_a_users_task_keeps_names_that_are_now_ours_too():
    def open_own(root, download=False, repeats=1, random_shift=0):
        return LedDataset(np.ones((10, 1, 2, 2)), np.full(10, download + repeats + random_shift))

    register_task("bsccm", open_own)
    train, _, _ = make_loaders("bsccm", batch_size=8, download=True, repeats=20, random_shift=300)
    assert [batch.y.tolist() for batch in train] == [[321] * 8]
