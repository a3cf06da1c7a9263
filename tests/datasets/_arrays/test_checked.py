"""No route gives out a sample that differs from its checksum."""

import pickle
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.utils.data import ConcatDataset, DataLoader

from multiled.datasets import (
    DamagedStoreError,
    Loader,
    OptionError,
    evaluate,
    export,
    get_dataset,
    import_data,
    make_loaders,
    predict,
    show,
    verify,
)
from multiled.datasets._arrays import checked
from multiled.datasets._engine import host_executor
from multiled.transforms import CenterCrop, Normalize, SelectLeds

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(100, 4000, (100, 3, 8, 8)).astype("u2")
Y = RANDOM.integers(1, 200, (100, 8, 8)).astype("f4")
ALL = {"split": "all", "progress": False}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    arrays = {"x": X, "y": Y, "classes": np.arange(100) % 2 + 1, "other": X[:5] + np.float32(0.1)}
    for name, values in {**arrays, "other_y": Y[:5]}.items():
        np.save(folder / f"{name}.npy", values)
    for name, x, options in (
        ("a", "x", {"targets": folder / "y.npy"}),
        ("b", "other", {"targets": folder / "other_y.npy", "dtype": "float32"}),
        ("classes", "x", {"labels": folder / "classes.npy"}),
    ):
        import_data(
            folder / f"{x}.npy", folder / f"{name}.h5", axes="NCYX", progress=False, **options
        )
    return folder


@pytest.fixture(autouse=True)
def _stores(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)


def zero(key, row=13, path="a.h5"):
    """Zero a row's first bytes, which lie in its first channel and outside a central crop."""
    with h5py.File(path) as file:
        dataset = file[key]
        size = dataset.nbytes // len(dataset)
        if dataset.chunks:
            start = dataset.id.get_chunk_info(row).byte_offset
        else:
            start = dataset.id.get_offset() + row * size
    with Path(path).open("r+b") as file:
        file.seek(start)
        file.write(bytes(min(size, 8)))


def repack(**options):
    with h5py.File("a.h5", "r+") as file:
        for key in "xy":
            values = file.pop(key)[()]
            file.create_dataset(key, data=values, chunks=(1, *values.shape[1:]), **options)


def assert_stops_at_13(loader, key, expected=X):
    for _ in range(2):
        given = []
        with pytest.raises(DamagedStoreError, match=rf"a\.h5 is damaged.*sample 13 of {key}"):
            given.extend(batch.x for batch in loader)
        assert_array_equal(torch.cat(given), expected[:12])


@pytest.mark.parametrize("key", "xy")
@pytest.mark.parametrize("storage", ["auto", "mmap", "ram", "device"])
@pytest.mark.parametrize("form", ["plain", "chunked", "compressed", "list"])
def test_damage_comes_with_its_batch(form, storage, key):
    if form in ("chunked", "compressed"):
        repack(compression="gzip" if form == "compressed" else None)
    zero(key)
    dataset = get_dataset(["a.h5", "b.h5"] if form == "list" else "a.h5", storage=storage, **ALL)
    device = "cpu" if storage == "device" else None
    for workers in (0, 2):
        assert_stops_at_13(Loader(dataset, 2, num_workers=workers, device=device), key)
    x, y = next(iter(Loader(dataset.subset(np.arange(14, 100)), 86, device=device)))
    assert_array_equal(x, X[14:])
    assert_array_equal(y.reshape(86, 8, 8), Y[14:])
    for copy in (dataset, pickle.loads(pickle.dumps(dataset))):
        with pytest.raises(DamagedStoreError):
            copy[13]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_part_of_a_sample_is_checked_with_all_of_it(is_chunked, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(checked, "_LARGE_SAMPLE_BYTES", 100)
        monkeypatch.setattr(checked, "_BLOCK_BYTES", 300)
    if is_chunked:
        repack()
    zero("x")
    part = [SelectLeds([2]), CenterCrop(4)]
    dataset = get_dataset("a.h5", transform=part, storage="mmap", **ALL)
    assert_stops_at_13(Loader(dataset, 4, num_workers=2), "x", X[:, 2:, 2:6, 2:6])


@pytest.mark.parametrize("leds", [[0, 1, 2], [2, 0], [1]])
def test_a_large_sample_is_hashed_in_pieces_as_it_is_read(leds, monkeypatch):
    monkeypatch.setattr(host_executor, "_VERIFIED_BYTES", 1)
    monkeypatch.setattr(checked, "_CACHED_BYTES", 1)
    zero("x")
    dataset = get_dataset("a.h5", transform=SelectLeds(leds), **ALL)
    assert_stops_at_13(Loader(dataset, 4), "x", X[:, leds])


def test_a_zeroed_checksum_is_damage():
    zero("checksums/x")
    dataset = get_dataset("a.h5", **ALL)
    assert_stops_at_13(Loader(ConcatDataset([dataset, get_dataset("a.h5", **ALL)]), 3), "x")
    with pytest.raises(DamagedStoreError, match="checksums are zeros"):
        _ = dataset.fingerprint


@pytest.mark.parametrize("key", "xy")
def test_a_run_that_damage_stopped_goes_on_with_a_restored_copy(key, originals):
    zero(key, 33)  # one of those by which a state knows its data
    stopped = Loader(get_dataset("a.h5", **ALL), 2)
    with pytest.raises(DamagedStoreError):
        list(stopped)
    restored = Loader(get_dataset(originals / "a.h5", **ALL), 2)
    restored.load_state_dict(stopped.state_dict())
    assert_array_equal(torch.cat([batch.x for batch in restored]), X[32:])


def test_verify_names_only_the_chunk_that_no_longer_unpacks():
    repack(compression="gzip")
    zero("x")
    assert verify("a.h5", progress=False) == ([13], ["x"])


ROUTES = {
    "collate": lambda data: list(DataLoader(data, 8, collate_fn=data.collate)),
    "fit": Normalize.fit,
    "plot": lambda data: data.plot(13),
    "show": lambda data: show("a.h5", "out.png", split="all", index=13),
    "predict": lambda data: predict(torch.nn.Identity(), data, output="out.ome.tif"),
    "evaluate": lambda data: evaluate(Y, data, intervals=False),
    "export": lambda data: export("a.h5", "out.ome.tif", split="all", progress=False),
}


@pytest.mark.parametrize("key", "xy")
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_refuses_and_leaves_nothing(route, key):
    zero(key)
    with pytest.raises(DamagedStoreError, match=f"sample 13 of {key}"):
        ROUTES[route](get_dataset("a.h5", **ALL))
    assert not list(Path().glob("*out*"))


@pytest.mark.skipif(sys.platform != "linux", reason="a worker that is spawned takes seconds")
def test_the_error_keeps_its_kind_from_a_worker_process():
    zero("x")
    batches = iter(DataLoader(get_dataset("a.h5", **ALL), 50, num_workers=1))
    with pytest.raises(DamagedStoreError, match="sample 13 of x"):
        next(batches)
    assert_array_equal(torch.cat([x for x, _ in batches]), X[50:])


@pytest.mark.parametrize("key", ["y", "splits/val", "columns/source"])
def test_classes_and_tables_are_checked_on_opening(key):
    zero(key, 3, "classes.h5")
    with pytest.raises(DamagedStoreError, match=key):
        get_dataset("classes.h5")


def test_labels_are_checked_and_so_are_the_stacks_behind_a_score():
    zero("y")
    with pytest.raises(DamagedStoreError, match="sample 13 of y"):
        _ = get_dataset("a.h5", **ALL).labels
    zero("x", path="classes.h5")
    dataset = get_dataset("classes.h5", **ALL)
    with pytest.raises(DamagedStoreError, match="sample 13 of x"):
        evaluate(dataset.labels, dataset, intervals=False)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_older_stores_are_checked(version):
    shutil.copy(Path(__file__).parents[2] / "data" / f"store_v{version}.h5", "old.h5")
    with h5py.File("old.h5", "r+") as file:
        file["x"][1, 0, 0, 0] += 1
    with pytest.raises(DamagedStoreError, match="sample 1 of x"):
        get_dataset("old.h5", **ALL)[1]


def test_a_sample_is_hashed_once(monkeypatch):
    hashed, real = [], checked.row_checksums

    def counting(values, rows):
        hashed.extend(rows)
        return real(values, rows)

    monkeypatch.setattr(checked, "row_checksums", counting)
    loader = Loader(dataset := get_dataset("a.h5", **ALL), 8, shuffle=True)
    _ = list(loader), list(loader), dataset[0], dataset.labels
    assert sorted(hashed) == sorted([*range(100)] * 2)


@pytest.mark.parametrize("storage", ["mmap", "ram"])
@pytest.mark.parametrize("task", ["a.h5", ["a.h5", "b.h5"]])
def test_without_the_check_damage_is_given_out_but_no_score_has_its_fingerprint(task, storage):
    def scored(**options):
        dataset = get_dataset(task, storage=storage, **ALL, **options).subset(np.arange(20))
        return dataset, evaluate(Y[:20], dataset, intervals=False)

    states = [make_loaders(task, batch_size=4, verify=on)[0].state_dict() for on in (True, False)]
    assert states[0] == states[1]
    assert scored(verify=False)[1].fingerprint == scored()[1].fingerprint is not None
    zero("x")
    dataset, scores = scored(verify=False)
    assert_array_equal(dataset[13][0].ravel(), np.r_[0, 0, 0, 0, X[13].ravel()[4:]])
    assert scores.fingerprint is None and "sample 13 of x" in scores.notes[-1]
    with pytest.raises(OptionError, match="True or False"):
        scored(verify=None)
