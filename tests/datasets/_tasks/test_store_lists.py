"""A list of stores opens as their merged store does, and copies nothing."""

import pickle
import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from fake_device import DEVICE, FakeDevice
from numpy.testing import assert_array_equal
from published import publish
from support import NO_SPECIMEN, REPO, assert_same, counts, epoch, items, noise, write_task
from torch.utils.data import DataLoader

from multiled import datasets
from multiled.datasets import (
    DamagedStoreError,
    InputError,
    evaluate,
    export,
    get_dataset,
    import_data,
    info,
    make_loaders,
    merge,
    predict,
    prepare,
    reconstruct_store,
    stitch,
)
from multiled.datasets._arrays.concatenated import Concatenated
from multiled.datasets._arrays.python_arrays import MemoryArray
from multiled.datasets._arrays.stored_array import Prefetch
from multiled.datasets._engine import host_executor
from multiled.transforms import RandomCrop, RandomDihedral, SelectLeds

BOARD = {"grid": "3x3", "order": "raster", "orientation": "right-up"}
OPTICS = {"na": 0.1, "pitch": 4, "height": 60, "wavelength": 500, "pixel_size": 1}


def week(name, labels, patients, stacks=None, side=8, **options):
    """Import a field for each label, whose values tell the week and the field."""
    sources = [f"{name}{number}.npy" for number in range(len(labels))]
    for number, source in enumerate(sources):
        values = counts(9, side, side, seed=100 * ord(name) + number)
        np.save(source, values if stacks is None else stacks(values))
    rows = zip(sources, labels, patients, np.linspace(0.1, 0.9, len(labels)), strict=True)
    lines = ["source,label,patient,label_quality", *(",".join(map(str, row)) for row in rows)]
    Path(f"{name}.csv").write_text("\n".join(lines))
    options = {"tile": side // 2, "group": "patient", **BOARD, **options}
    return import_data(sources, f"{name}.h5", labels=f"{name}.csv", progress=False, **options).path


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """Three stores whose classes have other numbers in each, and their merged store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("weeks"))
        stores = [week("a", "xyxyx", "ABCDE"), week("b", "zyzy", "FGHI"), week("c", "wx", "JK")]
        return stores, merge(stores, "all.h5", progress=False)


def assert_same_loaders(stores, merged, **options):
    ours, theirs = (make_loaders(one, batch_size=5, **options) for one in (stores, merged))
    assert ours[2] == theirs[2]
    for found, expected in zip(ours[:2], theirs[:2], strict=True):
        assert found.dataset.fingerprint == expected.dataset.fingerprint
        for one, other in zip(found, expected, strict=True):
            assert one.x.dtype == other.x.dtype and one.y.dtype == other.y.dtype
            assert all(torch.equal(a.cpu(), b.cpu()) for a, b in zip(one, other, strict=True))
            assert all(list(one.extras[name]) == list(other.extras[name]) for name in other.extras)
        assert found.state_dict() == expected.state_dict()


def assert_same_info(stores, merged, but=()):
    ours, theirs = info(stores), info(merged)
    theirs["history"][-1]["output"] = None
    for name in {*theirs} - {"name", "path", "format_version", *but}:
        assert ours[name] == theirs[name], name


def test_the_samples_are_those_of_the_sources_with_classes_joined_by_name(weeks):
    stores, merged = weeks
    dataset = get_dataset((str(stores[0]), *stores[1:]), split="all")
    fields = [np.load(path) for path in sorted(stores[0].parent.glob("*.npy"))]
    tiles = [one[:, y : y + 4, x : x + 4] for one in fields for y in (0, 4) for x in (0, 4)]
    assert_array_equal(items(dataset)[0], tiles)
    assert dataset.class_names == ("x", "y", "z", "w")
    assert "".join(dataset.class_names[one] for one in dataset.labels[::4]) == "xyxyxzyzywx"
    assert dataset.columns["field"].tolist() == np.arange(11).repeat(4).tolist()
    assert_same_info(stores, merged)
    assert info(stores)["name"] == " + ".join(map(str, stores))


@pytest.mark.parametrize(
    "options",
    [
        {"extras": ["index", "patient", "field"]},
        {"shift": "N1", "train_transform": RandomCrop(3), "seed": 4},
        {"transform": RandomDihedral(), "repeats": 2},
        {"group": "patient", "folds": 3, "fold": 1, "balanced": True},
        {"min_quality": 0.3, "scale": 0.5, "dtype": torch.bfloat16},
        {"storage": "ram", "rank": 1, "world_size": 2},
        {"storage": "mmap", "num_workers": 2, "download": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_option_gives_the_merged_stores_batches(weeks, options):
    assert_same_loaders(*weeks, **options)


@pytest.mark.parametrize("storage", ["auto", "device"])
def test_on_a_device(weeks, storage, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    options = {"batch_size": 5, "num_workers": 0}
    with FakeDevice(False):
        found = list(make_loaders(weeks[0], device=DEVICE, storage=storage, **options)[0])
    assert_same(epoch(found), epoch(make_loaders(weeks[1], **options)[0]))


def test_a_run_on_the_list_resumes_on_the_merged_store(weeks):
    first, second = (make_loaders(one, batch_size=5)[0] for one in weeks)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same(epoch(second), epoch(batches))


def test_nothing_is_copied_and_the_kernel_reads_each_file_in_place(weeks, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("take", "_read"):
            read = getattr(MemoryArray, name)

            def only_tables(self, index, read=read):
                assert len(self.shape) < 4, "stacks were read"
                return read(self, index)

            patch.setattr(MemoryArray, name, only_tables)
        patch.setattr(host_executor, "staged", None)
        found = epoch(make_loaders(weeks[0], batch_size=5)[0])
    assert_same(found, epoch(make_loaders(weeks[1], batch_size=5)[0]))


def test_each_store_is_told_of_its_own_coming_samples(weeks, monkeypatch):
    told = {}

    def announce(self, regions):
        told.setdefault(self.name, []).extend(regions.samples.tolist())
        return Prefetch()

    make = MemoryArray.__init__

    def eager(self, *arguments):
        make(self, *arguments)
        self.samples_ahead = 4 * (len(self.shape) == 4)

    monkeypatch.setattr(MemoryArray, "__init__", eager)
    monkeypatch.setattr(MemoryArray, "announce", announce)
    list(make_loaders(weeks[0], batch_size=5)[0])
    for store in weeks[0]:
        with h5py.File(store) as file:
            assert sorted(told[str(store)]) == sorted(file["splits/train"])


@pytest.mark.parametrize("storage", ["auto", "ram"])
def test_a_pickle_holds_no_stacks(storage):
    stores = [week("a", "xy", "AB", side=64), week("b", "yx", "CD", side=64)]
    dataset = get_dataset(stores, storage=storage, progress=False)
    expected = items(dataset)
    pickled = pickle.dumps(dataset)
    assert len(pickled) < expected[0].size / 2
    copy = pickle.loads(pickled)
    assert copy.fingerprint == dataset.fingerprint
    assert_same(epoch(DataLoader(copy, 3, collate_fn=copy.collate)), expected)


@pytest.mark.slow
def test_spawned_workers(weeks):
    dataset = get_dataset(weeks[0])
    loader = DataLoader(dataset, 5, num_workers=1, multiprocessing_context="spawn")
    assert_same(epoch(loader), items(get_dataset(weeks[1])))


def test_whole_fields_and_scores(weeks):
    ours, theirs = (get_dataset(one, split="all") for one in weeks)
    fields = np.array([np.load(path) for path in sorted(weeks[1].parent.glob("*.npy"))])
    assert_array_equal(stitch(items(ours)[0], ours), fields)
    assert_array_equal(predict(torch.nn.Identity(), ours, progress=False), fields)
    guesses = np.arange(len(ours)) % 4
    np.testing.assert_equal(*(evaluate(guesses, one).as_dict() for one in (ours, theirs)))
    assert export(weeks[0], "all.ome.tif", progress=False).is_file()


@pytest.mark.parametrize("storage", ["auto", "ram"])
@pytest.mark.parametrize("side", [4, 200])
def test_stacks_and_pictures_of_different_number_types(storage, side):
    x = [counts(3, 4, side, side), noise(2, 4, side, side)]
    y = [counts(3, side, side) % 9, counts(2, side, side) * 9]
    for name, stacks, masks in zip("ab", x, y, strict=True):
        np.savez(name, x=stacks, y=masks)
        options = {"key": "x", "axes": "NCYX", "targets": f"{name}.npz:y", "label_kind": "mask"}
        kept = "float32" if name == "b" else None
        import_data(f"{name}.npz", f"{name}.h5", dtype=kept, progress=False, **options)
    stores = ["a.h5", "b.h5"]
    assert info("a.h5")["dtype"] != info("b.h5")["dtype"]
    expected = [np.concatenate(x), np.concatenate(y)]
    assert_same(items(get_dataset(stores, split="all", storage=storage)), expected)
    merged = merge(stores, "all.h5", progress=False)
    transform = [SelectLeds([0, 3]), RandomCrop(3)]
    assert_same_loaders(stores, merged, storage=storage, transform=transform)
    assert_same_info(stores, merged)


@pytest.mark.filterwarnings(*NO_SPECIMEN, "ignore:.*replaces|.*in place of")
def test_reconstructed_stores_of_boards_that_drifted(capsys):
    parts = [
        week("a", "xy", "AB", **OPTICS),
        week("b", "xy", "CD", np.float32, center=(1.1, 1), dtype="float32", **OPTICS),
    ]
    quick = {"upsample": 1, "iterations": 1, "progress": False}
    stores = [reconstruct_store(one, f"labelled_{one.name}", **quick) for one in parts]
    merged = merge(stores, "all.h5", progress=False)
    assert_same_loaders(stores, merged, min_quality=0, progress=False)
    assert_same_info(stores, merged)
    assert not capsys.readouterr().err.count("The boards lay")
    get_dataset(stores, min_quality=0)
    assert "The boards lay up to 0.10 pitches" in capsys.readouterr().err


@pytest.mark.parametrize("version", [1, 2])
def test_older_versions_and_levels(version):
    old = shutil.copy(REPO / f"tests/data/store_v{version}.h5", "old.h5")
    stores = [old, shutil.copy(old, "copy.h5")]
    with pytest.warns(UserWarning, match="are copies"):
        stores = [old, merge(stores, "new.h5", progress=False)]
        merged = merge(stores, "all.h5", progress=False)
        assert_same_info(stores, merged)
        for level in info(old)["levels"] or [None]:
            ours, theirs, part = (
                get_dataset(one, split="all", level=level) for one in (stores, merged, old)
            )
            assert ours.fingerprint == theirs.fingerprint
            assert_same(items(ours), [np.concatenate([one] * 3) for one in items(part)])


def test_a_compressed_store_beside_a_plain_one(weeks):
    stores = [weeks[0][0], shutil.copy(weeks[0][1], "b.h5"), weeks[0][2]]
    with h5py.File("b.h5", "r+") as file:
        file.create_dataset("x", data=file.pop("x")[()], compression="gzip")
    for storage in ("auto", "mmap"):
        assert_same_loaders(stores, weeks[1], storage=storage, progress=False)


@pytest.mark.parametrize(
    ("patients", "options", "message"),
    [
        ("CD", {"scale": 2}, "differ in the scale"),
        ("AB", {"val_fraction": 0}, "would land on both sides"),
    ],
)
def test_refusals_are_those_of_merge(patients, options, message):
    stores = [week("a", "xy", "AB"), week("b", "xy", patients, **options)]
    with pytest.raises(InputError, match=message) as expected:
        merge(stores, "all.h5")
    for opening in (get_dataset, info):
        with pytest.raises(InputError) as found:
            opening(stores)
        assert str(found.value) == str(expected.value)


def test_warnings_are_those_of_merge():
    np.save("dark.npy", np.ones((8, 8)))
    stores = [week("a", "xy", "AB"), week("b", "xy", "CD", dark="dark.npy")]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        merge(stores, "all.h5", progress=False)
        make_loaders(stores, batch_size=2)
    expected, found = (str(one.message) for one in caught)
    assert found == expected and "corrected differently" in found


@pytest.mark.parametrize("key", ["y", "columns/label_quality"])
def test_damaged_tables_and_classes_are_refused(weeks, key):
    with h5py.File(shutil.copy(weeks[0][1], "b.h5"), "r+") as file:
        file[key][0] = 1 - file[key][0]
    with pytest.raises(DamagedStoreError, match=f"b.h5 is damaged.*{key}"):
        get_dataset([weeks[0][0], "b.h5"])


def test_a_store_that_is_overwritten_is_noticed_by_the_batches_that_read_it(weeks):
    dataset = get_dataset([weeks[0][0], shutil.copy(weeks[0][1], "b.h5")], split="all")
    with Path("b.h5").open("ab") as file:
        file.write(b"more")
    dataset[0]
    with pytest.raises(OSError, match=r"b\.h5 was written to"):
        dataset[-1]


def test_lists_that_are_no_collection(weeks):
    first = weeks[0][0]
    assert info([first]) == info(first)
    shutil.copy(first, "a.h5")
    write_task("malaria", "data")
    for given, message in [
        ([], "The list of stores is empty"),
        (["a.h5", Path("data/../a.h5")], "a.h5 is given twice"),
        ([first, "malaria"], "multiled prepare malaria"),
        ([first, [first]], "only paths and addresses"),
        ({first}, "as sorted"),
        (Path().glob("*.h5"), "as sorted"),
    ]:
        with pytest.raises(InputError, match=message):
            make_loaders(given, batch_size=2)
    with pytest.raises(FileNotFoundError, match=r"b\.h5 does not exist"):
        get_dataset([first, "b.h5"])
    with pytest.raises(InputError, match="level.* does not apply"):
        get_dataset(weeks[0], level=2)


def test_names_are_found_under_the_root(weeks):
    found = get_dataset(["a", "b.h5", "c"], weeks[1].parent)
    assert found.fingerprint == get_dataset(weeks[1]).fingerprint


def test_a_prepared_store_whose_sources_changed_is_refused_as_it_is_alone():
    stores = []
    for root, count in (("one", 5), ("two", 6)):
        write_task("mnist", root, count=count)
        stores.append(prepare("mnist", root, progress=False))
    assert len(get_dataset(stores, split="all")) == 11
    write_task("mnist", "two", count=7)
    with pytest.raises(InputError) as alone:
        get_dataset(stores[1])
    with pytest.raises(InputError) as listed:
        get_dataset(stores)
    assert str(listed.value) == str(alone.value)


@pytest.mark.parametrize("cache_size", [None, 0])
def test_addresses_among_paths(weeks, serve, cache_size, monkeypatch):
    server, (first, *others) = serve(), weeks[0]
    stores = [first, *(publish(server, one, f"/{one.name}") for one in others)]
    train = make_loaders(stores, batch_size=5, cache_size=cache_size)[0]
    local = make_loaders(weeks[1], batch_size=5)[0]
    assert_same(epoch(train), epoch(local))
    assert train.dataset.fingerprint == local.dataset.fingerprint
    assert_same(items(pickle.loads(pickle.dumps(train.dataset))), items(local.dataset))
    assert_same_info(stores, weeks[1])
    with pytest.raises(InputError, match=r"b\.h5 is given twice"):
        get_dataset([*stores, stores[1]])
    if cache_size is None:  # the second epoch is read from the cache, and in place
        server.ranges = []
        monkeypatch.setattr(Concatenated, "read_planes", None)
        assert_same(epoch(train), epoch(local))
        assert not server.ranges


@pytest.mark.slow
def test_lightning(weeks):
    pytest.importorskip("lightning")
    module = datasets.LedDataModule(weeks[0], batch_size=5)
    assert module.hparams["task"] == list(map(str, weeks[0]))
    found = pickle.loads(pickle.dumps(module)).train_dataloader()
    assert_same(epoch(found), epoch(make_loaders(weeks[1], batch_size=5)[0]))
    signed = datasets.LedDataModule(["a.h5", "http://127.0.0.1/b.h5?key=secret"], batch_size=5)
    assert "secret" not in f"{signed} {signed.hparams}"
