"""Downloads, from a loopback server."""

import hashlib
import shutil
import subprocess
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
from multiled.datasets._public_sets import acquisitions
from multiled.datasets._remote import transfer
from multiled.datasets._remote.transfer import RemoteFile, fetch_all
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
    file = RemoteFile("", "a/b.bin", "b.bin", size or len(BODY), digest)
    return fetch_all([file], Path("out").absolute(), progress=False)[0].read_bytes()


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_what_may_pass_is_tried_again_and_goes_on_where_it_broke(server, knows_ranges):
    server.knows_ranges = knows_ranges
    server.faults["/a/b.bin"] = [503, (502, {"Retry-After": 0}), *[("cut", 3000)] * 2]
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
        ([403, 403], "refused access|no such file", 2),
        ([404], "no such file", 2),
        ([500] * 9, "answering 500", 9),
        ([(429, {"Retry-After": 180_000})], "wait of 3000 minutes", 1),
        ([(302, {"Location": "http://[no address"})], "an address or a header is malformed", 1),
    ],
)
def test_a_failure_leaves_no_file_that_looks_whole(server, faults, message, requests):
    server.faults["/a/b.bin"] = [*faults]
    with pytest.raises(DownloadError, match=message):
        fetched()
    assert len(server.requests) == requests and not list(Path("out").iterdir())


@pytest.fixture
def tls_server(serve, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem "
        "-out trusted.pem -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    Path("both.pem").write_bytes(Path("key.pem").read_bytes() + Path("trusted.pem").read_bytes())
    server = serve(certificate="both.pem")
    monkeypatch.setenv("MULTILED_MIRROR", server.address)
    server.files["/a/b.bin"] = BODY
    return server


def test_a_tls_error_within_a_body_is_tried_again(tls_server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "trusted.pem")
    tls_server.faults["/a/b.bin"] = [("cut", 3000)]
    assert fetched() == BODY
    assert [headers.get("Range") for _, headers in tls_server.requests] == [None, "bytes=3000-"]


def test_a_certificate_that_is_not_trusted_is_final(tls_server):
    with pytest.raises(DownloadError, match=r"not trusted.*\$SSL_CERT_FILE"):
        fetched()
    assert not tls_server.requests


def fetched_from_folder(copies, digest=None):
    """The test's own folder is the mirror."""
    for path, content in copies.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)
    transfer.fetch(RemoteFile("", "lab/set/b.bin", "b.bin", None, digest), Path("out"), False)
    return Path("out/b.bin").read_bytes()


@pytest.mark.parametrize(
    "copies",
    [
        {"b.bin": b"wrong", "a/b.bin": b"wrong", "lab/set/b.bin": b"right"},
        {"b.bin": b"wrong", "kaggle/lab/set/b.bin": b"right"},
        {"b.bin": b"wrong", "lab/set/versions/1/b.bin": b"right"},
        {"x/b.bin": b"right", "y/b.bin": b"right"},
        {"x/b.bin": b"right", "out/b.bin": b"damaged"},
    ],
)
def test_which_copy_a_mirror_folder_gives(copies):
    assert fetched_from_folder(copies) == b"right"


def test_a_hash_chooses_among_a_mirror_folders_copies():
    copies = {"a/b.bin": b"wrong", "lab/set/b.bin": b"damaged", "z/b.bin": b"right"}
    assert fetched_from_folder(copies, ("md5", hashlib.md5(b"right").hexdigest())) == b"right"


@pytest.mark.parametrize(
    ("copies", "message"),
    [
        ({"b.bin": b"one", "a/b.bin": b"two"}, "different files named b.bin.*Put the right one at"),
        ({"b.bin": b"another set's", "lab/set/c.bin": b""}, "no b.bin in .*set or its sub-folders"),
    ],
)
def test_a_mirror_folder_never_guesses(copies, message):
    with pytest.raises(DownloadError, match=message):
        fetched_from_folder(copies)
    assert not list(Path("out").iterdir())


def test_an_optional_file_may_be_absent_but_not_ambiguous():
    write_task("mnist", "mirror")
    for number, folder in enumerate(["mirror", "."]):
        np.save(f"{folder}/test_labels.npy", [number])
    with pytest.raises(DownloadError, match="different files named test_labels.npy"):
        download("mnist")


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


def residual(name):
    return info(name)["origin"]["reconstruction"]["residual"]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("blood-smear", [(675, 32, 32), (6, 128, 128)]), ("dpc-star", [(4, 60, 60), (2, 60, 60)])],
)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The label's quality is below")  # after a single iteration
def test_one_call_gives_real_labelled_batches(server, real_data, capsys, monkeypatch, name, shapes):
    (task,) = [one for one in acquisitions.TASKS if one.name == name]
    if name == "blood-smear":  # the next test judges its whole reconstruction
        monkeypatch.setitem(task.reconstructing, "iterations", 1)
    server.files = {
        f"/{one.path}": next(real_data.rglob(one.name)).read_bytes() for one in task.files
    }
    with pytest.raises(FileNotFoundError, match=f"multiled download {name} .*download=True"):
        make_loaders(name, batch_size=8)
    for _ in range(2):
        train, val, _ = make_loaders(
            name, download=True, batch_size=8, min_quality=0, train_transform=RandomDihedral()
        )
    assert [one.shape for one in next(iter(train))] == [(8, *one) for one in shapes] and len(val)
    assert (
        len(server.requests) == len(task.files) and capsys.readouterr().err.count("licence:") == 1
    )
    assert name == "blood-smear" or residual(name) < 0.1


@pytest.mark.slow
def test_the_downloaded_smear_fits_its_frames(downloaded_smear):
    assert residual("blood-smear") < 0.1


@pytest.mark.slow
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


def test_kaggles_files_take_the_place_of_simulated_ones(kaggle, capsys):
    expected = write_task("malaria", "cache/inner")
    simulate("malaria", samples=2, size=8)
    for _ in range(2):
        assert_same(items(get_dataset("malaria", download=True)), expected["train"])
    assert kaggle == ["clvcooke/fourier-malaria"]
    assert "kagglehub keeps a second copy in its cache, cache." in capsys.readouterr().err
    with pytest.raises(
        DownloadError, match="lacks train_data.*is: malaria_labels.npy, malaria_norm"
    ):
        download("mnist")
    with pytest.raises(FileNotFoundError, match="no public copy"):
        download("hela")


@pytest.mark.parametrize(
    ("status", "message"),
    [(403, "403; it refuses access. Log in"), (404, "404; it has no such set"), (None, "OSError")],
)
def test_kaggles_refusal_is_told_from_a_set_that_is_gone(kaggle, status, message):
    def refuse(handle):
        error = OSError("at an address?signature=hidden")
        error.response = status and types.SimpleNamespace(status_code=status)
        raise error

    sys.modules["kagglehub"].dataset_download = refuse
    with pytest.raises(DownloadError, match=message) as caught:
        download("malaria")
    assert "hidden" not in str(caught.value)


def test_a_damaged_copy_in_kagglehubs_cache_is_fetched_again(kaggle):
    def dataset_download(handle, force_download=False):
        if force_download:
            write_task("malaria", "cache")
        return "cache"

    expected = write_task("malaria", "cache")
    Path("cache/malaria_norm.npy").write_bytes(Path("cache/malaria_norm.npy").read_bytes()[:-1])
    sys.modules["kagglehub"].dataset_download = dataset_download
    assert_same(items(get_dataset("malaria", download=True)), expected["train"])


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


def test_a_users_task_gets_options_with_our_names_through_task_options():
    def open_own(root, download=False, repeats=1):
        return LedDataset(np.ones((10, 1, 2, 2)), np.full(10, download + repeats))

    register_task("bsccm", open_own)
    own = {"download": True, "repeats": 20}
    train, _, _ = make_loaders("bsccm", batch_size=8, download=True, repeats=2, task_options=own)
    assert [batch.y.tolist() for batch in train] == [[21] * 8] * 2


def test_a_redirect_from_https_to_http_is_refused(tls_server, serve, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "trusted.pem")
    tls_server.faults["/a/b.bin"] = [(302, {"Location": (plain := serve()).address})]
    with pytest.raises(DownloadError, match="from https to an address that is not"):
        fetched()
    assert not plain.requests
