"""BSCCM, against its authors' reader, on generated folders."""

import hashlib
import io
import json
import random
import shutil
import tarfile
import threading
import types
import zipfile
from pathlib import Path

import bsccm
import numpy as np
import pytest
from bsccm_folder import PATTERNS, write_folder
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same, epoch, items, slow

from multiled.datasets import (
    DownloadError,
    download,
    get_dataset,
    info,
    make_loaders,
    prepare,
    verify,
)
from multiled.datasets._public_sets.bsccm import dome
from multiled.datasets._public_sets.bsccm.files import SpooledCells
from multiled.datasets._remote import dryad
from multiled.transforms import SelectLeds

# The authors' reader leaves its metadata open.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
VARIANTS = [
    one + tiny for one in ("BSCCM", "BSCCMNIST", "BSCCM-coherent") for tiny in ("", "-tiny")
]


def images(reader, cells, names):
    return np.array([[reader.read_image(cell, name) for name in names] for cell in cells])


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_equals_the_authors_reader(variant):
    reader = bsccm.BSCCM(str(write_folder("data", variant, count=14)))
    dataset = get_dataset(variant, split="all")
    cells, (x, y) = dataset.columns["global_index"], items(dataset)
    assert_array_equal(x[::3], images(reader, cells[::3], reader.led_array_channel_names))
    theirs = list(zip(*reader.get_cell_type_classification_data(), strict=True))
    in_two = reader.get_indices()[0]
    assert sorted(zip(cells, y, strict=True)) == sorted(one for one in theirs if one[0] != in_two)
    assert info(variant)["origin"]["left_out"] == {"without the target": 5, "in two classes": 1}
    assert dataset.layout.channel_names == tuple(reader.led_array_channel_names)
    phase = get_dataset(variant, split="all", target="phase")
    assert_array_equal(phase.labels, images(reader, reader.get_indices()[::2], ["dpc"]))


def test_the_other_targets_equal_the_authors_reader():
    reader = bsccm.BSCCM(str(write_folder("data", "BSCCM")))
    ten, markers, fluorescence = (
        get_dataset("bsccm", split="all", target=one)
        for one in ("class10", "markers", "Fluorescence")
    )
    theirs = dict(
        zip(*reader.get_cell_type_classification_data(ten_class_version=True), strict=True)
    )
    assert len(ten) == 19 and ten.labels.tolist() == [
        theirs[one] for one in ten.columns["global_index"]
    ]
    _, single, _, full = reader.get_surface_marker_data(markers.columns["global_index"])
    assert len(markers) == 23
    assert_allclose(markers.labels, np.hstack([full, single]), rtol=1e-6)
    assert_array_equal(markers.columns["marker_mask"], ~np.isnan(np.hstack([full, single])))
    assert_array_equal(
        fluorescence.labels[:2],
        images(reader, reader.get_indices()[:2], reader.fluor_channel_names),
    )


def test_the_layout_has_the_dome_and_splits_keep_a_field_of_view_whole():
    write_folder("data", "BSCCMNIST")
    write_folder("data", "BSCCM-coherent", count=4)
    train, val, _ = make_loaders("bsccmnist", batch_size=4, extras="antibodies", target="markers")
    layout = train.dataset.layout
    assert dict(zip(layout.channel_names, layout.patterns.sum(axis=1), strict=True)) == PATTERNS
    left = SelectLeds("dpc_left").output_layout(layout)
    assert layout.leds.positions[left.patterns[0] > 0, 0].min() == 0
    places = [
        set(zip(one["data_path"], one["fov_center_x"], strict=True))
        for one in (train.dataset.columns, val.dataset.columns)
    ]
    assert all(places) and not places[0] & places[1]
    assert next(iter(val)).extras["antibodies"][0] == "CD45"
    coherent = get_dataset("bsccm-coherent", split="all").layout
    assert coherent.addresses.tolist() == [3, 1, 581, 200] and coherent.positions[1].tolist() == [
        0,
        0,
        58,
    ]


def test_without_the_domes_file_channels_still_have_names(monkeypatch):
    monkeypatch.setattr(dome, "find_design", lambda root: None)
    write_folder("data", "BSCCM", count=4)
    with pytest.warns(UserWarning, match="lacks quasi_dome_design.json"):
        assert get_dataset("bsccm", split="all", transform=SelectLeds("DPC_Left")).num_leds == 1


def test_a_gate_that_holds_text_is_not_taken_as_empty():
    table = write_folder("data", "BSCCM") / "BSCCM_surface_markers.csv"
    table.write_text(table.read_text().replace("True", "yes", 1))
    with pytest.raises(ValueError, match="needs True or False in each row of selection_gated_"):
        get_dataset("bsccm", "data")


def test_a_missing_chunk_is_an_error():
    for chunk in write_folder("data", "BSCCM", count=4).rglob("led_array/*/7.0.0"):
        chunk.unlink()
    with pytest.raises(ValueError, match=r"lacks the file 7\.0\.0 of cell_"):
        get_dataset("bsccm", split="all")[0]


def parts_of(folder, count=3):
    """Return a folder's archive in slices. Its members are in no order, and one is ill meant."""
    paths, packed = sorted(folder.rglob("*")), io.BytesIO()
    random.Random(0).shuffle(paths)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(paths[0], "../../escaped", recursive=False)
        for path in paths:
            archive.add(path, path.relative_to(folder.parent), recursive=False)
    slices = np.array_split(np.frombuffer(packed.getvalue(), "u1"), count)
    return {f"{folder.name}.tar.gz_chunk{n:05}.bin": one.tobytes() for n, one in enumerate(slices)}


def batches(root, **options):
    loaders = make_loaders("bsccmnist", root, batch_size=5, **options)[:2]
    return [part for loader in loaders for part in epoch(loader)]


@pytest.mark.parametrize("target", ["class", slow("markers"), slow("phase")])
def test_a_store_from_the_folder_or_the_parts_gives_the_folders_batches(target):
    parts, expected = parts_of(write_folder("a", "BSCCMNIST")), batches("a", target=target)
    assert verify(prepare("bsccmnist", "a", target=target))
    shutil.rmtree("a/BSCCMNIST")
    assert_same(batches("a", target=target), expected)

    Path("b").mkdir()
    with zipfile.ZipFile("b/dryad.zip", "w") as browser_download:
        for name, content in parts.items():
            browser_download.writestr(name, content)
    with pytest.raises(FileNotFoundError, match=f"multiled prepare bsccmnist .* --target {target}"):
        batches("b", target=target)
    store = prepare("bsccmnist", "b", target=target)
    assert_same(batches("b", target=target), expected)
    assert sorted(Path("b").iterdir()) == [Path("b", store.name), Path("b/dryad.zip")]
    assert not list(Path().absolute().parent.glob("escaped")) and not Path("escaped").exists()


@pytest.mark.parametrize(("lost", "message"), [(1, "chunk00001.bin is missing"), (2, "truncated")])
def test_a_part_that_is_missing(lost, message):
    for number, (name, content) in enumerate(parts_of(write_folder("a", "BSCCM", count=4)).items()):
        if number != lost:
            Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        prepare("bsccm", ".")
    assert not list(Path().glob("*.h5*"))


def write_parts(parts, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in parts.items():
        Path(folder, name).write_bytes(content)


@pytest.mark.parametrize(
    "stray", ["BSCCMNIST/BSCCM_images.zarr/old/{}", "old/BSCCM_images.zarr/{}"]
)
def test_a_cell_comes_only_from_its_own_data_path(stray):
    folder, packed = write_folder("a", "BSCCMNIST"), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(folder, folder.name)
        for chunk in folder.rglob("led_array/*/0.0.0"):
            within = chunk.relative_to(folder / "BSCCM_images.zarr").as_posix()
            archive.add(chunk.with_name("1.0.0"), stray.format(within))
    write_parts({"BSCCMNIST.tar.gz_chunk00000.bin": packed.getvalue()}, "b")
    prepare("bsccmnist", "b")
    assert_same(batches("b"), batches("a"))


def test_cells_lie_beyond_2_gb_also_where_numpys_own_integer_has_32_bits(monkeypatch):
    full, places = np.full, []
    monkeypatch.setattr(np, "full", lambda shape, value, dtype="i4": full(shape, value, dtype))
    spool = types.SimpleNamespace(
        seek=lambda place, whence=0: places.append(place) or 5 * 2**30, write=len, read=bytes
    )
    cells = SpooledCells(spool, 2, threading.Lock())
    cells.add(1, ".zarray", b"abc")
    assert len(cells.read(1, ".zarray")) == 3 and places[-1] == 5 * 2**30


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize("place", [40, slow(-8)])
def test_a_damaged_part_is_fetched_again_once_its_mirror_is_mended(place):
    """The mirror is the test's folder, and so holds the data's folder too."""
    parts = parts_of(write_folder("a", "BSCCMNIST"), count=1)
    write_parts({name: flipped(content, place) for name, content in parts.items()}, "mirror")
    with pytest.raises(DownloadError, match="make no whole archive"):
        download("bsccmnist", "b")
    assert not list(Path("b").glob("*.h5"))
    write_parts(parts, "mirror")
    assert_same(batches("b", download=True), batches("a"))


def test_two_parts_of_one_name_in_a_mirror_folder_are_refused():
    for folder in ("new", "old"):
        write_parts({"BSCCM.tar.gz_chunk00000.bin": folder.encode()}, folder)
    with pytest.raises(DownloadError, match="different files named BSCCM.tar.gz_chunk00000.bin"):
        download("bsccm", "b")


FIRST_PAGE = "/api/v2/versions/362939/files?per_page=100"


@pytest.fixture
def like_dryad(serve, monkeypatch):
    """Return a paged listing's server, and the other host that its downloads redirect to."""
    host, storage = serve(), serve()
    monkeypatch.delenv("MULTILED_MIRROR")
    monkeypatch.setattr(dryad, "HOST", host.address)
    monkeypatch.setenv("DRYAD_TOKEN", "secret-token")
    files = parts_of(write_folder("a", "BSCCMNIST")) | {
        "BSCCMNIST-tiny.tar.gz_chunk00000.bin": b"x"
    }
    listing = "/api/v2/versions/362939/files"
    for number, (name, content) in enumerate(files.items()):
        link = f"/api/v2/files/{number}/download"
        entry = {"path": name, "size": len(content), "digestType": "sha-256"}
        entry |= {
            "digest": hashlib.sha256(content).hexdigest(),
            "_links": {"stash:download": {"href": link}},
        }
        following = {"next": {"href": f"{listing}?page={number + 1}"}} if number < 3 else {}
        page = {"_embedded": {"stash:files": [entry]}, "_links": following}
        host.files[f"{listing}?page={number}" if number else FIRST_PAGE] = json.dumps(page).encode()
        host.faults[link] = [
            (302, {"Location": f"{storage.address}/{number}?signature=hidden"})
        ] * 9
        storage.files[f"/{number}?signature=hidden"] = content
    return host, storage


def test_one_call_downloads_and_the_token_goes_to_its_own_host_alone(like_dryad, capsys):
    host, storage = like_dryad
    storage.faults["/1?signature=hidden"] = [("cut", 1000)]
    with pytest.raises(FileNotFoundError, match="multiled download bsccmnist .*download=True"):
        batches("b")
    assert not host.requests
    assert_same(batches("b", download=True), batches("a"))
    assert "licence: CC0" in (told := capsys.readouterr().err) and "secret" not in told
    with_token = {path for path, headers in host.requests if "Authorization" in headers}
    assert with_token == {f"/api/v2/files/{number}/download" for number in range(3)}
    assert [headers.get("Range") for _, headers in storage.requests] == [
        None,
        None,
        "bytes=1000-",
        None,
    ]
    assert (
        "secret" not in str(storage.requests)
        and b"secret" not in Path("b/bsccmnist.h5").read_bytes()
    )
    assert_same(batches("b", download=True, target="class10"), batches("a", target="class10"))
    assert len(storage.requests) == 4


def test_errors_hold_no_token_or_signed_address_and_a_mirror_gets_no_token(like_dryad, monkeypatch):
    host, storage = like_dryad
    storage.faults["/0?signature=hidden"] = [403]
    with pytest.raises(
        DownloadError, match=r"\(403\). \$DRYAD_TOKEN may have expired.*ten hours"
    ) as caught:
        download("bsccmnist", "b")
    assert "secret" not in str(caught.value) and "hidden" not in str(caught.value)
    assert caught.value.__context__ is None
    monkeypatch.setenv("DRYAD_TOKEN", "secret\ntoken")
    with pytest.raises(DownloadError, match=r"token in \$DRYAD_TOKEN, on one line.*ten hours"):
        download("bsccmnist", "b")
    host.requests.clear()
    monkeypatch.setenv("MULTILED_MIRROR", host.address)
    assert len(get_dataset("bsccmnist", "b", split="all", download=True)) == 13
    assert "secret" not in str(host.requests)


@pytest.mark.slow
@pytest.mark.parametrize(
    "digest", [{}, {"digest": None, "digestType": None}, {"digest": "1f", "digestType": "crc-32"}]
)
def test_only_a_part_without_a_hash_is_fetched_again_after_damage(like_dryad, digest):
    host, storage = like_dryad
    page = json.loads(host.files[FIRST_PAGE])
    (entry,) = page["_embedded"]["stash:files"]
    del entry["digest"], entry["digestType"]
    entry |= digest
    host.files[FIRST_PAGE] = json.dumps(page).encode()
    host.faults[FIRST_PAGE] = [("cut", 50)]
    storage.faults["/0?signature=hidden"] = [flipped(storage.files["/0?signature=hidden"], 999)]
    assert_same(batches("b", download=True), batches("a"))
    assert [path[1] for path, _ in storage.requests] == ["0", "1", "2", "0"]
    assert all("Accept" in headers for _, headers in host.requests + storage.requests)
