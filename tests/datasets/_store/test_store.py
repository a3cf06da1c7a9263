import dataclasses
import errno
import gc
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import xxhash
from microscope import grid_places, pictures, scattered_likeness, sines, specimen
from support import REPO, assert_same, epoch, items, noise, run_python, write_task

from multiled.datasets import (
    Loader,
    SimulatedDataWarning,
    get_dataset,
    import_data,
    info,
    make_loaders,
    prepare,
    simulate,
    stitch,
    verify,
)
from multiled.datasets._store import writer
from multiled.datasets._store.schema import PlainLayout
from multiled.transforms import LedLayout

VERSION_1 = REPO / "tests/data/store_v1.h5"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")


@pytest.fixture
def store(tmp_path):
    """A store of counts, and those counts."""
    x = (noise(10, 4, 6, 5) * 65_535).astype("u2")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", np.arange(10) % 2)
    report = import_data("x.npy", "s.h5", grid="2x2", order="snake", labels="y.npy", axes="NCYX")
    return report.path, x


def test_the_version_1_file_opens_whole():
    """The file was made by the first release. Never make it again."""
    assert verify(VERSION_1)
    dataset = get_dataset(VERSION_1, split="all", level=4)
    fields = (np.arange(3 * 8 * 2 * 4).reshape(3, 8, 2, 4) * 343).astype("f4")
    tiles = np.stack([fields[..., :2], fields[..., 2:]], axis=1).reshape(6, 8, 2, 2)
    x, y = items(dataset)
    assert_same([x], [tiles * 0.5])
    assert_same([y], [(np.arange(6).repeat(4).reshape(6, 2, 2) % 4 / 3).astype("f2").astype("f4")])
    optics = {"na": 0.1, "pitch": 4, "height": 60, "pixel_size": 1.5, "wavelength": (630, 470)}
    assert dataset.layout == LedLayout.grid(2, 2, 2, "snake", orientation="left-up", **optics)
    assert {name: values.tolist() for name, values in dataset.columns.items()} == {
        "source": ["a.npy", "a.npy", "b.npy", "b.npy", "c.npy", "c.npy"],
        "field": [0, 0, 1, 1, 2, 2],
        "patient": ["Zoë", "Zoë", "007", "007", "x/y", "x/y"],
        "age/y.": [1.5, 1.5, 2.0, 2.0, 3.0, 3.0],
        "top": [0] * 6,
        "left": [0, 2] * 3,
    }
    splits = [
        get_dataset(VERSION_1, split=one).indices.tolist() for one in ("train", "val", "test")
    ]
    assert splits == [[0, 1], [4, 5], [2, 3]] and info(VERSION_1)["levels"] == [2, 4]


def test_the_version_2_file_opens_whole():
    """The file was made when this version was new. Never make it again."""
    path = REPO / "tests/data/store_v2.h5"
    dataset = get_dataset(path, split="all")
    x, y = items(dataset)
    assert verify(path) and (dataset.label_kind, info(path)["format_version"]) == ("mask", 2)
    assert_same([stitch(x, dataset)], [np.arange(1, 97).reshape(2, 4, 3, 4) / 2])
    assert_same([stitch(y, dataset)], [np.arange(24).reshape(2, 3, 4) * 70_000])
    assert dataset.columns["note"].tolist() == ["long " * 40 + "text"] * 2 + ["short"] * 2
    optics = {"orientation": "up-left", "rotation": 1.5, "center": (0.5, 0.55), "na": 0.1}
    board = LedLayout.from_positions([[-2, -2], [2, -2], [-2, 2], [2, 2]], **optics)
    halves = {
        "top": [1, 1, 0, 0],
        "bottom": [0, 0, 1, 1],
        "left": [1, 0, 1, 0],
        "right": [0, 1, 0, 1],
    }
    assert dataset.layout == LedLayout.from_patterns(board, halves)
    assert dataset.layout.channel_names == tuple(halves)
    assert dataset.layout.leds.addresses.tolist() == [5, 6, 7, 8]


def test_the_version_3_file_opens_whole():
    """The file was made when this version was new, of simulated crops. Never make it again."""
    path = REPO / "tests/data/store_v3.h5"
    dataset = get_dataset(path, split="all")
    steps = [one["step"] for one in info(path)["history"]]
    assert verify(path) and steps == ["import", "import", "merge", "reconstruct"]
    stacks, labels = (stitch(one, dataset, as_list=True) for one in items(dataset))
    for seed, (height, center) in enumerate([(16, (1, 1)), (8, (1.1, 1))]):
        field, directions = specimen(48, seed=seed), sines(grid_places(3, 3, center=center))
        frames = 3000 * pictures(field, 2, directions)[:, 4 : 4 + height, 4:20]
        np.testing.assert_allclose(stacks[seed], frames, atol=0.501)
        amplitude, phase = labels[seed].numpy()
        true = field[8 : 8 + 2 * height, 8:40]
        assert scattered_likeness(amplitude * np.exp(1j * phase), true) > 0.9
    assert dataset.columns["label"].tolist() == ["sick"] * 4 + ["well"] * 2
    assert dataset.columns["label_quality"].round(2)[[0, 5]] == pytest.approx([0.98, 0.91])
    assert dataset.fingerprint == "58293489ba25e37d"


def test_the_schema_lists_all_that_a_layout_holds():
    assert {*PlainLayout.__annotations__, "altered_by"} == {
        field.name for field in dataclasses.fields(LedLayout)
    }


def test_plain_h5py_reads_it_as_documented(store):
    path, x = store
    with h5py.File(path) as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == (b"multiled", 4)
        assert file["x"].chunks is None and file["x"].id.get_offset() % 4096 == 0
        assert_same([file["x"][()], file["y"][()]], [x, np.arange(10) % 2])
        assert file["checksums/x"][3] == xxhash.xxh3_64_intdigest(x[3].tobytes())
        assert json.loads(file["metadata"][()])["layout"]["col"] == [0, 1, 1, 0]
        dataset = get_dataset(path, split="val")  # beside the user's own handle
        assert_same([items(dataset)[0]], [x[file["splits/val"][()]]])
    assert dataset._pipeline.samples.stacks.array.file is not None
    pickled = pickle.dumps(dataset)  # the file's name travels, and none of its stacks
    assert len(pickled) < 6000 and not any(stack.tobytes() in pickled for stack in x)


@pytest.mark.parametrize("task", ["malaria", "mnist", "hela", "pan"])
def test_a_prepared_store_gives_identical_batches(tmp_path, task):
    write_task(task, tmp_path / "a", "f8", splits=("train", "val", "test"), levels=(2, 16))
    options = {"shift": "N1W2", "level": 16} if task in ("hela", "pan") else {"val_fraction": 0.3}

    def batches(name, root):
        loaders = make_loaders(name, root, batch_size=3, seed=1, **options)[:2]
        return [part for loader in loaders for part in epoch(loader)]

    expected, everything = batches(task, "a"), items(get_dataset(task, "a", split="all"))
    path = prepare(task, "a")
    assert verify(path) and info(task, "a")["path"] == str(path)
    (tmp_path / "b").mkdir()
    shutil.copy(path, tmp_path / "b")
    for name, root in ((task, "a"), (task, "b"), (f"b/{task}.h5", None)):
        assert_same(batches(name, root), expected)
    assert_same(items(get_dataset(task, "b", split="all")), everything)


def test_a_prepared_store_is_refused_once_its_sources_differ(tmp_path):
    expected = write_task("hela", tmp_path, count=40)
    prepare("hela", tmp_path)
    stacks = tmp_path / "ctc/train_x_norm.npy"
    os.utime(stacks, (1, 1))  # as a copy would
    assert_same(items(get_dataset("hela", tmp_path, split="val")), expected["val"])

    np.save(tmp_path / "new_nuc_val_kb5.npy", noise(37, 3, 4))
    with pytest.raises(ValueError, match=r"new_nuc_val_kb5\.npy was added"):
        get_dataset("hela", tmp_path)
    (tmp_path / "new_nuc_val_kb5.npy").unlink()
    np.load(stacks, "r+")[0, 200, 0, 0] = 7
    with pytest.raises(ValueError, match=r"train_x_norm\.npy has changed.*--force"):
        get_dataset(tmp_path / "hela.h5")
    prepare("hela", tmp_path, force=True)
    assert get_dataset("hela", tmp_path)[0][0][200, 0, 0] == 7


def test_real_files_beat_a_simulated_store(tmp_path):
    simulate("mnist", tmp_path, samples=5)
    with pytest.warns(SimulatedDataWarning, match="simulated"):
        assert get_dataset("mnist", tmp_path).simulated
    expected = write_task("mnist", tmp_path)
    assert_same(items(get_dataset("mnist", tmp_path)), expected["train"])


def _repack(path, **options):
    repacked = path.with_name("repacked.h5")
    with h5py.File(path) as old, h5py.File(repacked, "w") as new:
        new.attrs.update(old.attrs)
        new["odd"] = np.zeros(3, "u1")  # puts what follows at an odd offset

        def copy(name, item):
            if isinstance(item, h5py.Dataset):
                made = new.create_dataset(name, data=item[...], **(options if item.ndim else {}))
                made.attrs.update(item.attrs)

        old.visititems(copy)
    return repacked


@pytest.mark.parametrize("storage", ["mmap", "ram"])
@pytest.mark.parametrize(
    "options", [{}, {"chunks": True}, {"compression": "gzip", "shuffle": True}]
)
def test_a_repacked_store_still_opens(store, options, storage):
    repacked = _repack(store[0], **options)
    found, expected = (
        get_dataset(one, shift="W1", storage=storage) for one in (repacked, store[0])
    )
    assert verify(repacked)
    assert_same(epoch(Loader(found, 3, num_workers=2)), items(expected))
    assert_same(items(pickle.loads(pickle.dumps(found))), items(expected))


@pytest.mark.parametrize(
    ("name", "offset", "samples"),
    [
        ("x", 7 * 240 + 5, [7]),
        ("y", 3 * 8, [3]),
        ("splits/val", 0, []),
        ("columns/source", 1, []),
    ],
)
def test_verify_finds_one_flipped_byte(store, cli, name, offset, samples):
    path, _ = store
    assert cli("verify", path)[0] == 0
    with h5py.File(path) as file:
        offset += file[name].id.get_offset()
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
    assert verify(path) == (samples, [name])
    status, out, _ = cli("verify", path)
    assert status == 1 and (not samples or f"Damaged samples: {samples[0]}\n" in out)


def test_damaged_metadata_stops_every_reader(store, cli):
    path, _ = store
    path.write_bytes(path.read_bytes().replace(b'"scale": 1.0', b'"scale": 3.0'))
    assert cli("verify", path)[0] == 1
    with pytest.raises(ValueError, match=r"s\.h5 is damaged"):
        get_dataset(path)


def test_files_that_are_no_store_of_ours(store, tmp_path):
    path, _ = store
    (tmp_path / "short.h5").write_bytes(path.read_bytes()[:-100])
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = [1]
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 5
    for name, message in (
        ("short", "truncated"),
        ("other", "multiled import"),
        ("s", "version 5.*Upgrade"),
    ):
        with pytest.raises(ValueError, match=rf"{name}\.h5 .*{message}"):
            make_loaders(f"{name}.h5", batch_size=1)


@posix_only
def test_reading_needs_neither_a_lock_nor_a_writable_folder(store):
    import fcntl

    path, x = store
    path.parent.chmod(0o555)
    try:
        with path.open("rb") as holder:
            fcntl.flock(holder, fcntl.LOCK_EX)
            assert_same([items(get_dataset(path, split="all"))[0]], [x])
    finally:
        path.parent.chmod(0o755)


def test_overwriting_takes_force_and_never_hits_an_input(store, tmp_path):
    path, x = store
    opened = get_dataset(path, split="all")
    with pytest.raises(FileExistsError, match="force="):
        import_data("x.npy", path, axes="NCYX")
    os.link("y.npy", "alias.h5")
    for output in ("x.npy", "alias.h5"):
        with pytest.raises(ValueError, match="also an input"):
            import_data("x.npy", output, labels="y.npy", force=True)
    if sys.platform != "win32":
        import_data("x.npy", path, axes="NYXC", force=True)
        assert get_dataset(path).num_leds == 5
    assert_same([items(opened)[0]], [x])


def test_a_second_writer_that_finishes_first_is_not_overwritten(store, tmp_path, monkeypatch):
    put = writer.ArrayWriter.put

    def put_while_another_finishes(self, *arguments):
        shutil.copy(store[0], "race.h5")
        put(self, *arguments)

    monkeypatch.setattr(writer.ArrayWriter, "put", put_while_another_finishes)
    with pytest.raises(FileExistsError):
        import_data("x.npy", "race.h5", axes="NYXC")
    assert (tmp_path / "race.h5").read_bytes() == store[0].read_bytes()
    assert not list(tmp_path.glob(".*"))


# One process imports torch, and forks a child for each failure. Each has its own folder.
FAILING_IMPORTS = """
import os, resource, signal, sys
from multiled.datasets._store import writer
from multiled.scripts import main

def import_with(failure):
    os.chdir(failure)
    os.dup2(os.open("stderr.txt", os.O_WRONLY | os.O_CREAT), 2)
    if failure.startswith("SIG"):
        put, number = writer.ArrayWriter.put, getattr(signal, failure)
        writer.ArrayWriter.put = lambda *arguments: (put(*arguments), os.kill(os.getpid(), number))
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(failure),) * 2)
    main(["import", "../x.npy", "-o", "s.h5", "--axes", "NYXC", "--force"])

for failure in sys.argv[1:]:
    if not os.fork():
        import_with(failure)
        break
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.slow
@posix_only
def test_a_kill_or_a_full_disk_leaves_the_older_store_and_no_false_one(store):
    failures = ["SIGKILL", "SIGTERM", "9000", "40000"]
    for failure in failures:
        Path(failure).mkdir()
        shutil.copy(store[0], Path(failure, "s.h5"))
    statuses = map(int, run_python("-c", FAILING_IMPORTS, *failures).stdout.split())
    for failure, status in zip(failures, statuses, strict=True):
        stderr = Path(failure, "stderr.txt").read_text()
        assert status != 0 and "Traceback" not in stderr, failure
        assert Path(failure, "s.h5").read_bytes() == store[0].read_bytes(), failure
        left = list(Path(failure).glob(".*.partial"))
        assert len(left) == (failure == "SIGKILL"), failure
        for partial in left:
            with pytest.raises(ValueError, match="not a"):
                get_dataset(partial)
        if failure.isdigit():
            assert status == 1 and "s.h5 was not written" in stderr, failure


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file change")
@pytest.mark.parametrize("chunked", [False, True])
def test_a_store_that_is_overwritten_in_place_is_an_error(store, chunked):
    path, x = store
    if chunked:
        with h5py.File(path, "r+") as file:
            del file["x"]
            file.create_dataset("x", data=x, chunks=True)
    os.utime(path, (0, 0))  # so that the clock's tick does not matter
    dataset = get_dataset(path, split="all", storage="mmap")
    assert_same([items(dataset)[0]], [x])
    with path.open("r+b") as file:
        file.write(path.read_bytes())
    with pytest.raises(OSError, match="written to while it was open"):
        dataset[0]


@pytest.mark.skipif(sys.platform == "win32", reason="counts POSIX descriptors")
def test_an_open_store_takes_one_descriptor(store):
    get_dataset(store[0])
    gc.collect()
    before = psutil.Process().num_fds()
    kept = [get_dataset(store[0]) for _ in range(10)]
    assert psutil.Process().num_fds() - before == len(kept)


def test_running_out_of_descriptors_is_not_called_damage(store, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(np, "memmap", refuse)
    with pytest.raises(OSError, match="Too many open files"):
        get_dataset(store[0])
