"""Stores that are opened by their address on a web server."""

import os
import pickle
import shutil
import socket
import subprocess
import sys
import traceback
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from published import (
    COUNT,
    assert_holds,
    cache_files,
    fetched_rows,
    offset_of,
    publish,
    stored,
    write_store,
)
from support import REPO

from multiled.datasets import (
    DamagedStoreError,
    DownloadError,
    InputError,
    Loader,
    download,
    get_dataset,
    import_data,
    info,
    make_loaders,
    verify,
)
from multiled.datasets._remote import array, connection, link
from multiled.datasets._remote import file as remote_file
from multiled.transforms import RandomCrop

TRAIN, VAL = list(range(32)), list(range(32, COUNT))
SECRET = "s3cr3t"


def assert_same_batches(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert torch.equal(ours.x, theirs.x) and torch.equal(ours.y, theirs.y)


def damage(server, position, name="/cells.h5"):
    data = bytearray(server.files[name])
    data[position] ^= 1
    server.files[name] = bytes(data)


@pytest.mark.filterwarnings("ignore:.*holds simulated data")
@pytest.mark.parametrize(
    "name", ["store_v1", "store_v2", "simulated_v1", "merged_and_reconstructed_v2"]
)
def test_older_stores_give_what_their_files_give(published, name):
    path = REPO / f"tests/data/{name}.h5"
    address = publish(published[0], path)
    remote, local = (get_dataset(one, split="all") for one in (address, path))
    assert remote.fingerprint == local.fingerprint
    assert_same_batches(Loader(remote, 3), Loader(local, 3))
    assert info(address) == info(path) | {"name": address, "path": address}
    assert verify(address, progress=False)


@pytest.mark.parametrize(
    "options", [{}, {"cache_size": 0}, {"storage": "ram"}, {"num_workers": 2}], ids=str
)
def test_batches_and_states_are_the_local_files(published, options):
    _, address, path = published
    shared = {"batch_size": 5, "train_transform": RandomCrop(8)}
    remote, local = make_loaders(address, **shared, **options)[0], make_loaders(path, **shared)[0]
    assert remote.dataset.fingerprint == local.dataset.fingerprint
    assert_same_batches(remote, local)
    assert_same_batches([next(iter(remote))], [next(iter(local))])
    state = remote.state_dict()
    assert state == local.state_dict()
    for loader in (remote, local):
        loader.load_state_dict(state)
    assert_same_batches(remote, local)
    assert_array_equal(remote.dataset.labels, stored(path, "y")[TRAIN])
    assert_array_equal(remote.dataset[-1][0], local.dataset[-1][0])


@pytest.mark.parametrize("key", "xy")
def test_only_what_is_needed_is_fetched(published, key):
    server, address, path = published
    train, val, _ = make_loaders(address, batch_size=2)
    assert fetched_rows(server, path, key) == []
    assert_holds(val, path, VAL)
    assert fetched_rows(server, path, key) == VAL
    next(iter(train))
    assert 2 <= len(fetched_rows(server, path, key)) <= 16


@pytest.mark.parametrize("cache_size", [None, 0])
def test_small_neighbours_of_one_split_share_a_request(published, monkeypatch, cache_size):
    server, address, path = published
    monkeypatch.setattr(array, "_MIN_BLOCKS", 4)  # the last block has both train and val
    train, val, _ = make_loaders(address, batch_size=2, extras="index", cache_size=cache_size)
    assert_holds(val, path, VAL)
    assert fetched_rows(server, path) == VAL
    batches = list(train)
    assert_holds(batches, path, torch.cat([batch.extras["index"] for batch in batches]).numpy())
    assert len(server.ranges) <= 8 if cache_size is None else len(server.ranges) > 50
    assert fetched_rows(server, path) == TRAIN


def test_faults_that_may_pass_are_tried_again(published):
    server, address, path = published
    server.faults["/cells.h5"] = [503, ("cut", 10)]
    dataset = get_dataset(address)
    server.faults["/cells.h5"] = [500, 502, 408, ("cut", 10), bytes(len(path.read_bytes()))]
    assert_holds(Loader(dataset, 8), path, TRAIN)
    assert server.faults["/cells.h5"] == []


def test_a_server_that_stays_silent_is_given_up(published, monkeypatch):
    monkeypatch.setattr(connection, "_READ_SECONDS", 0.03)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with pytest.raises(DownloadError, match="did not answer in time"):
            info(f"http://127.0.0.1:{silent.getsockname()[1]}/cells.h5")
        silent.setblocking(False)
        for _ in range(1 + link._WAITS_AT_FIRST):
            silent.accept()[0].close()


@pytest.mark.parametrize(
    ("faults", "words", "requests"),
    [
        ([403], r"refused access \(403\)", 1),
        ([404], r"no such file \(404\)", 1),
        ([503] * 9, "kept answering 503", 9),
        ([None, 403], r"refused access \(403\)", 2),  # while h5py reads
        ([b"<html>Sign in</html>"], "it is a web page", 1),
        ([(202, {})], r"empty reply \(202\).*ndownloader.figshare.com", 1),
        ([(302, {"Location": f"?signature={SECRET}"})] * 20, "redirected without end", 11),
        ([(302, {"Location": f"file:///{SECRET}"})], "malformed", 1),
        (None, "does not serve ranges", 1),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(published, faults, words, requests):
    server, address, _ = published
    name = f"/cells.h5?signature={SECRET}"
    server.files[name], server.faults[name] = server.files["/cells.h5"], faults and [*faults]
    server.knows_ranges = faults is not None
    with pytest.raises((DownloadError, InputError), match=words) as caught:
        get_dataset(server.address.replace("//", f"//me:{SECRET}@") + name)
    assert address in str(caught.value) and len(server.requests) == requests
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert SECRET.encode() not in pickle.dumps(caught.value)


def test_a_query_and_a_password_are_sent_and_never_shown(published, cli):
    server, plain, path = published
    address = publish(server, path, f"/cells.h5?signature={SECRET}%2B")
    address = address.replace("//", f"//me:{SECRET}%40@")
    train, _, _ = make_loaders(address, batch_size=4, shuffle=False)
    assert_holds(train, path, TRAIN)
    assert {one["Authorization"] for _, one in server.requests} == {"Basic bWU6czNjcjN0QA=="}
    shown = [train, train.dataset, train.state_dict(), info(address), cache_files()]
    for command in ("info", "verify", "download"):
        status, *said = cli(command, address)
        assert status == 0 and plain in said[0]
        shown += said
    assert SECRET not in str(shown)
    written = [one for one in Path().rglob("*") if one.is_file()]
    assert not any(SECRET.encode() in bytes(one) + one.read_bytes() for one in written)


def test_an_address_in_the_wrong_place_shows_no_secret(published, cli):
    plain = published[1]
    address = f"{plain}?key={SECRET}".replace("//", f"//me:{SECRET}@")
    for arguments in (["verify", address, address], [address], ["simulate", address]):
        status, _, said = cli(*arguments)
        assert status != 0 and plain in said and SECRET not in said
    for function in (download, verify):
        with pytest.raises(InputError, match="takes one") as caught:
            function([address, address])
        assert SECRET not in str(caught.value)


@pytest.mark.parametrize("mark", ["/", "?", "#", "@127.0.0.1:{port}/", "@') "])
def test_a_password_is_not_shown_whatever_it_holds(published, cli, mark):
    server, plain, _ = published
    # The login looks like this server, so a wrong reading would reach nothing else.
    login = f"{plain.split('/')[2]}{mark.format(port=server.server_port)}{SECRET}"
    address, said = plain.replace("//", f"//{login}@"), []
    for call in (get_dataset, info, verify, download, lambda one: get_dataset([one, one])):
        for given in (address, Path(address), Path(address.replace("http", "ftp"))):
            try:
                said.append(repr(call(given)))
            except (InputError, OSError) as error:
                said += traceback.format_exception(error)
    for arguments in (["info"], [], ["verify", "s3://a/b", "s3://a/c"], ["import", "-o", "a.h5"]):
        said += cli(*arguments, address)[1:]
    assert SECRET not in str(said) and SECRET not in str([path for path, _ in server.requests])
    written = [one for one in Path().rglob("*") if one.is_file()]
    assert not any(SECRET.encode() in bytes(one) + one.read_bytes() for one in written)


def test_an_at_sign_that_ends_no_password_is_part_of_the_address(published):
    server, _, path = published
    for name in ("/cells@2x.h5", "/cells.h5?id=me@lab.org&key=1", "/me%40lab/cells.h5"):
        assert len(get_dataset(publish(server, path, name), split="val")) == len(VAL)


def test_renew_replaces_a_download_that_was_damaged_in_place(published):
    _, address, path = published
    copy = download(address, "data", progress=False)
    before, damaged = copy.stat(), bytearray(path.read_bytes())
    damaged[offset_of(path, "x")] ^= 1
    copy.write_bytes(damaged)
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert download(address, "data", renew=True, progress=False).read_bytes() == path.read_bytes()


def test_show_export_and_evaluate_take_an_address(published, cli):
    server, _, path = published
    address = publish(server, path, f"/cells.h5?key={SECRET}")
    np.save("predicted.npy", stored(path, "y")[VAL] + 0.1)
    scores = [cli("evaluate", one, "predicted.npy", "--split", "val") for one in (address, path)]
    assert scores[0] == scores[1] and scores[0][0] == 0
    for command, output in (("show", "a.png"), ("export", "a.ome.tif")):
        status, *said = cli(command, address, "-o", output)
        assert status == 0 and SECRET not in str(said)
    written = list(Path().glob("a*.*"))
    assert len(written) > 1 and not any(SECRET.encode() in one.read_bytes() for one in written)


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("openssl"), reason="needs openssl, and Linux"
)
def test_https_needs_a_trusted_certificate(published, serve, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem "
        "-out trusted.pem -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1 "
        "-addext basicConstraints=critical,CA:FALSE"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    Path("both.pem").write_bytes(Path("key.pem").read_bytes() + Path("trusted.pem").read_bytes())
    server, path = serve(certificate="both.pem"), published[2]
    with pytest.raises(DownloadError, match=r"not trusted.*SSL_CERT_FILE"):
        info(publish(server, path))
    monkeypatch.setenv("SSL_CERT_FILE", "trusted.pem")
    assert_holds(Loader(get_dataset(publish(server, path, "/b.h5"), split="val"), 4), path, VAL)


def test_a_data_module_takes_an_address_and_saves_no_query(published):
    pytest.importorskip("lightning")
    from multiled.datasets import LedDataModule

    server, plain, path = published
    module = LedDataModule(publish(server, path, f"/cells.h5?key={SECRET}"), batch_size=4)
    assert_holds(module.val_dataloader(), path, VAL)
    assert SECRET not in f"{module} {module!r} {module.hparams}"
    assert LedDataModule(plain, batch_size=4).hparams["task"] == plain


@pytest.mark.parametrize("command", ["merge", "reconstruct", "calibrate", "import", "prepare"])
def test_commands_that_need_a_file_say_how_to_get_it(published, cli, command):
    server, address, _ = published
    output = [] if command == "prepare" else ["-o", "out.h5"]
    status, _, err = cli(command, f"{address}?key={SECRET}", *output)
    assert status == 1 and f"`multiled download {address}`" in err and SECRET not in err
    assert server.requests == []


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("gs://bucket/a.h5", "starts with http://, https:// or s3://"),
        (f"http://me:{SECRET}/x@127.0.0.1/a.h5", "no valid host"),
        (f"s3://me:{SECRET}@bucket/a.h5", "s3://BUCKET/KEY"),
        ("s3://bucket", "s3://BUCKET/KEY"),
        ("s3://bucket/a/../b.h5", "between slashes"),
        ("s3://bucket/a.h5", "the extra named remote"),
    ],
)
def test_an_address_that_cannot_be_used(address, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)  # so no request can be made
    with pytest.raises(InputError, match=words) as caught:
        get_dataset(address)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("key", "xy")
def test_damage_is_an_error_at_its_own_batch(published, key):
    server, address, path = published
    damage(server, offset_of(path, key, 9) + 5)
    batches = iter(Loader(get_dataset(address), 4))
    assert_holds([next(batches), next(batches)], path, TRAIN[:8])
    with pytest.raises(DamagedStoreError, match=f"sample 9 of {key} in") as caught:
        next(batches)
    assert isinstance(caught.value, DownloadError)
    assert verify(address, progress=False) == ([9], [key])
    with pytest.raises(DamagedStoreError, match=f"sample 9 of {key}"):
        download(address, "data", progress=False)
    assert list(Path("data").glob("*.h5*")) == []


def test_a_damaged_sample_that_was_asked_for_unchecked_stays_out_of_the_cache(published):
    server, address, path = published
    damage(server, offset_of(path, "x", 9) + 5)
    given = next(iter(Loader(get_dataset(address, split="all", verify=False), 10))).x.numpy()
    assert (given != stored(path, "x")[:10]).any(axis=(1, 2, 3)).tolist() == [False] * 9 + [True]
    assert not any(
        given[9].astype(stored(path, "x").dtype).tobytes() in file.read_bytes()
        for file in Path(os.environ["MULTILED_CACHE"]).iterdir()
    )
    with pytest.raises(DamagedStoreError, match="sample 9 of x"):
        get_dataset(address, split="all", storage="ram", progress=False)[9]


def test_damaged_splits_are_refused(published):
    server, address, path = published
    damage(server, offset_of(path, "splits/val"))
    with pytest.raises(DamagedStoreError, match="splits/val"):
        get_dataset(address)


def test_verify_does_not_take_a_failed_request_for_damage(published):
    server, address, _ = published
    assert verify(address, progress=False)
    sizes = [len(one) for one in server.ranges]
    server.faults["/cells.h5"] = [None] * sizes.index(max(sizes)) + [403]
    with pytest.raises(DownloadError, match="403"):
        verify(address, progress=False)


@pytest.mark.parametrize("has_etags", [True, False])
def test_a_file_that_changes_is_never_mixed(published, has_etags):
    server, address, path = published
    server.has_etags, other = has_etags, write_store("other", seed=1)
    assert path.stat().st_size == other.stat().st_size
    dataset = get_dataset(address)
    assert_holds(Loader(dataset.subset(range(8)), 4), path, TRAIN[:8])
    publish(server, other)
    for same in (dataset, pickle.loads(pickle.dumps(dataset))):
        with pytest.raises(DownloadError, match="has changed on the server"):
            list(Loader(same, 4))
    assert_holds(Loader(get_dataset(address), 4), other, TRAIN)  # a later run, with the same cache


def test_a_file_that_changes_while_it_is_opened(published, monkeypatch):
    server, address, path = published
    # The stacks' checksums of the one and the labels' of the other would each look right.
    monkeypatch.setattr(remote_file, "REQUEST_BYTES", 2**14)
    # One request at a time, or the older file might answer only for parts that both share.
    monkeypatch.setattr(remote_file, "in_order", lambda work: (piece() for piece in work))
    publish(server, write_store("other", seed=1))
    server.faults["/cells.h5"] = [path.read_bytes()] * 2
    with pytest.raises(DownloadError, match="has changed on the server"):
        get_dataset(address)


def test_a_download_is_the_file_and_then_serves_its_address(published):
    server, address, path = published
    copy = download(address, "data", progress=False)
    assert copy == Path("data/cells.h5").absolute() and copy.read_bytes() == path.read_bytes()
    server.ranges.clear()
    assert download(address, "data", progress=False) == copy
    assert_holds(Loader(get_dataset(address), 8), path, TRAIN)
    assert fetched_rows(server, path) == []

    publish(server, other := write_store("other", seed=1))
    assert_holds(Loader(get_dataset(address), 8), other, TRAIN)
    with pytest.raises(FileExistsError, match="renew=True"):
        download(address, "data", progress=False)
    assert copy.read_bytes() == path.read_bytes()
    download(address, "data", renew=True, progress=False)
    assert copy.read_bytes() == other.read_bytes()
    copy.unlink()
    assert_holds(Loader(get_dataset(address), 8), other, TRAIN)


def test_a_repacked_store_is_downloaded_first(published):
    server, address, path = published
    with h5py.File(path, "r+") as file:
        x = file.pop("x")[()]
        file.create_dataset("x", data=x, compression="gzip")
    publish(server, path)
    assert verify(address, progress=False)
    with pytest.raises(InputError, match="First run: multiled download"):
        get_dataset(address)
    dataset = get_dataset(address, download=True, progress=False)
    assert_array_equal(np.concatenate([batch.x for batch in Loader(dataset, 8)]), x[TRAIN])


def test_train_takes_the_few_samples_of_val_between_its_own_into_one_request(
    published, monkeypatch
):
    server, _, _ = published
    monkeypatch.setattr(array, "_MIN_BLOCKS", 4)
    np.save("x.npy", x := np.random.default_rng(0).integers(1, 999, (80, 1, 4, 4), "u2"))
    address = publish(server, import_data("x.npy", "s.h5", axes="NCYX"))
    train, val, _ = make_loaders(address, batch_size=8, shuffle=False)
    server.requests.clear()
    assert_array_equal(torch.cat([batch.x for batch in train]), x[train.dataset.indices])
    assert len(server.requests) == 4
    assert_array_equal(torch.cat([batch.x for batch in val]), x[val.dataset.indices])
