"""Loopback servers that behave as public hosts are said to: with limits, redirects and names."""

import email.utils
import itertools
import logging
import os
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_array_equal
from published import assert_holds, offset_of, publish, stored, write_store
from support import counts

from multiled.datasets import (
    DownloadError,
    Loader,
    download,
    evaluate,
    export,
    get_dataset,
    import_data,
    predict,
)
from multiled.datasets._remote import link

TRAIN = list(range(32))


@pytest.fixture
def clock(serve, monkeypatch):
    """Give requests a clock that only their sleeping moves."""
    clock = types.SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(link, "time", clock)
    return clock


def date(seconds):
    return email.utils.formatdate(seconds, usegmt=True)


@pytest.mark.parametrize(
    "headers",
    [
        lambda now: {"Retry-After": 1000},
        lambda now: {"Retry-After": date(now + 1000)},
        lambda now: {"RateLimit-Reset": now + 1000},  # Dryad
        lambda now: {"X-RateLimit-Reset": now + 1000},  # Zenodo
        lambda now: {"RateLimit": '"resolvers";r=0;t=1000'},  # Hugging Face
    ],
)
def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_says(
    published, clock, capsys, headers
):
    server, address, _ = published
    server.faults["/cells.h5"] = [(429, headers(int(time.time())))]
    assert len(get_dataset(address)) == 32 and clock.now == pytest.approx(1000, abs=2)
    assert (
        "127.0.0.1 has had too many requests (429). Waiting 17 minutes" in capsys.readouterr().err
    )


@pytest.mark.parametrize("headers", [{}, {"Retry-After": 0}])
def test_a_limit_with_no_end_given_is_waited_for_five_minutes(published, clock, capsys, headers):
    server, address, _ = published
    server.rule = lambda path: (429, headers) if clock.now < 300 else None
    assert len(get_dataset(address)) == 32 and len(server.requests) < 15
    assert capsys.readouterr().err.count("Waiting up to 5 minutes") == 1
    server.rule, clock.now = lambda path: (429, headers), 0
    with pytest.raises(DownloadError, match="too many requests"):
        get_dataset(address)
    assert 300 < clock.now < 400


def test_a_server_that_fails_for_good_is_given_up_once_and_not_for_each_sample(published, clock):
    server, address, path = published
    dataset = get_dataset(address, split="all", cache_size=0)
    server.rule = lambda path: 503
    with pytest.raises(DownloadError, match="kept answering 503"):
        list(Loader(dataset.subset(TRAIN), 32, shuffle=True))
    with pytest.raises(DownloadError, match="kept answering 503"):
        dataset[35]
    # The loader's requests may still be arriving, so look for those of this sample.
    asked = tuple(f"bytes={offset_of(path, key, 35)}-" for key in "xy")
    assert not [one for _, one in server.requests if one["Range"].startswith(asked)]


def test_a_server_that_was_given_up_is_tried_again_a_little_later(published, clock):
    server, address, path = published
    dataset = get_dataset(address, cache_size=0)
    server.requests.clear()
    server.faults["/cells.h5"] = [503] * 9
    for sample in (0, 1):
        with pytest.raises(DownloadError, match="kept answering 503"):
            dataset[sample]
        assert len(server.requests) == 9
        clock.sleep(2)
    assert_array_equal(dataset[1][0], stored(path, "x")[1])


def test_requests_that_waited_together_give_up_together(published, monkeypatch, capsys):
    server, address, _ = published
    monkeypatch.setattr(link, "_GIVEN_UP_SECONDS", 60)  # for a thread that is slow to start
    monkeypatch.setattr(link, "_WINDOW_SECONDS", 0)
    monkeypatch.setattr(link, "_FEWEST_PAUSES", 1)
    loader = Loader(get_dataset(address, cache_size=0), 4, shuffle=True, num_workers=2)
    server.rule = lambda path: (429, {"Retry-After": 1})
    with pytest.raises(DownloadError, match="too many requests"):
        next(iter(loader))
    assert capsys.readouterr().err.count("Waiting") == 1


def test_an_epoch_goes_through_many_windows(published, clock):
    server, address, path = published
    used = {}

    def limit(_):
        asked = next(used.setdefault(clock.now // 3600, itertools.count()))
        return (429, {"Retry-After": 3600}) if asked >= 3 else None

    server.rule = limit
    assert_holds(Loader(get_dataset(address, cache_size=0), 1), path, TRAIN)
    assert len(used) > 3


@pytest.mark.parametrize("expired", [403, 410, b"<html>This link has expired</html>"])
def test_a_redirect_is_followed_again_only_when_its_target_expires(
    published, serve, expired, caplog
):
    home, _, path = published
    storage, signatures, uses = serve(), [], itertools.count()

    def redirect(_):
        signatures.append(name := f"/blob?signature=s3cr3t{len(signatures)}")
        return 302, {"Location": publish(storage, path, name)}

    home.rule = redirect
    storage.rule = lambda name: (name == signatures[0] and next(uses) >= 9 and expired) or None
    if isinstance(expired, bytes):
        storage.rule, rule = lambda name: rule(name) and (200, {}, expired), storage.rule
    caplog.set_level(logging.DEBUG)
    dataset = get_dataset(f"{home.address.replace('//', '//me:s3cr3t@')}/resolve/cells.h5")
    assert_holds(Loader(dataset, 8), path, TRAIN)
    assert len(home.requests) == 2 and "s3cr3t" not in caplog.text
    assert not any("Authorization" in headers for _, headers in storage.requests)


def test_a_store_opens_in_two_requests(published):
    server, _, _ = published
    np.save("x.npy", counts(3000, 1, 4, 4))
    np.save("y.npy", np.arange(3000) % 3)
    address = publish(server, import_data("x.npy", "s.h5", axes="NCYX", labels="y.npy"))
    assert get_dataset(address, split="all").labels.tolist() == [0, 1, 2] * 1000
    assert len(server.requests) == 2


def test_only_the_checksums_tell_that_a_file_has_changed(published):
    server, address, path = published
    tags = itertools.count()
    server.headers = lambda: {"ETag": f'"{next(tags)}"'}
    dataset = get_dataset(address, cache_size=0, verify=False)
    assert_holds(Loader(dataset, 8), path, TRAIN)
    publish(server, write_store("other", seed=1))
    with pytest.raises(DownloadError, match="has changed on the server"):
        dataset[0]


def test_a_download_is_one_stream_that_a_later_run_goes_on_with(published):
    server, address, path = published
    server.faults["/cells.h5"] = [None, None, ("cut", 70_000), ("cut", 5000), 403]
    with pytest.raises(DownloadError, match="403"):
        download(address, "data")
    assert not Path("data/cells.h5").exists()
    server.ranges.clear()
    assert download(address, "data").read_bytes() == path.read_bytes()
    assert server.ranges[2:] == [range(75_000, path.stat().st_size)]
    assert not list(Path("data").glob("*.partial"))


@pytest.mark.parametrize(
    "reply",
    [b'{"error": "token expired"}', b"<?xml version='1.0'?><html>", b"<script>", b"", b"no"],
)
def test_a_message_in_place_of_the_rest_costs_a_download_nothing(published, reply):
    server, address, path = published
    server.faults["/cells.h5"] = [None, None, ("cut", 70_000), (200, {}, reply)]
    with pytest.raises(DownloadError, match="expired"):
        download(address, "data")
    assert next(Path("data").glob("*.partial")).read_bytes() == path.read_bytes()[:70_000]


def test_downloading_again_mends_a_copy_that_has_rotted(published):
    _, address, path = published
    before = (copy := download(address, "data")).stat()
    with copy.open("r+b") as file:
        file.seek(offset_of(path, "x"))
        file.write(b"damage")
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert download(address, "data").read_bytes() == path.read_bytes()


def test_ctrl_c_ends_a_loader_that_waits_out_a_rate_limit(published, press_ctrl_c):
    server, address, _ = published
    loader, pauses = Loader(get_dataset(address), 4, num_workers=2), []

    def limit(_):
        pauses.append(time.monotonic() + 60)
        if len(pauses) == 1:
            threading.Timer(0.3, press_ctrl_c).start()
        return 429, {"Retry-After": 60}

    server.rule = limit
    with pytest.raises(KeyboardInterrupt):
        next(iter(loader))
    assert time.monotonic() < pauses[0]  # so the wait is not over


@pytest.mark.parametrize("is_replaced", [True, False])
def test_what_a_stopped_download_left_is_used_only_if_it_is_right(published, is_replaced):
    server, address, path = published
    server.faults["/cells.h5"] = [None, None, ("cut", 70_000), 403]
    with pytest.raises(DownloadError):
        download(address, "data")
    if is_replaced:
        publish(server, path := write_store("other", seed=1))
    else:
        with next(Path("data").glob("*.partial")).open("r+b") as file:
            file.seek(offset_of(path, "x"))
            file.write(b"damage")
    assert download(address, "data").read_bytes() == path.read_bytes()
    assert not list(Path("data").glob("*.partial"))


@pytest.mark.parametrize(
    ("place", "disposition", "name"),
    [
        ("/files/a%20b.h5/content", "", "a b.h5"),
        ("/files/7", 'attachment; filename="cells.h5"', "cells.h5"),
        (
            "/files/7",
            "inline; filename*=UTF-8''Z%C3%BCrich.h5; filename=\"Z_rich.h5\"",
            "Zürich.h5",
        ),
        ("/files/7", 'attachment; filename="Zürich.h5"'.encode().decode("latin-1"), "Zürich.h5"),
        ("/files/7", 'attachment; filename="../../.hidden.h5"', "hidden.h5"),
        ("/files/7", 'attachment; filename="run.sh"', "7.h5"),
        ("/files/own.h5", 'attachment; filename="other.h5"', "own.h5"),
        ("/redirected/7", "", "cells.h5"),
    ],
)
def test_a_download_keeps_its_real_name(published, place, disposition, name):
    server, _, path = published
    server.headers = lambda: {"Content-Disposition": disposition}
    server.faults["/redirected/7"] = [(302, {"Location": "/cells.h5"})]
    assert download(publish(server, path, place), "data") == Path("data", name).absolute()


def test_a_proxy_is_used(published, serve, monkeypatch):
    _, address, path = published
    proxy = serve()
    proxy.files[address] = path.read_bytes()
    monkeypatch.setenv("http_proxy", proxy.address.replace("//", "//me:a%40b@"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert len(get_dataset(address)) == 32 and not published[0].requests
    assert proxy.requests[0][1]["proxy-authorization"] == "Basic bWU6YUBi"


@pytest.mark.parametrize("cache_size", [None, 0])
@pytest.mark.parametrize("work", ["predict", "export", "evaluate", "evaluate fields"])
def test_results_announce_what_they_read(published, work, cache_size):
    server, _, _ = published
    np.save("x.npy", x := counts(2, 2, 128, 128))
    np.save("y.npy", y := x[:, 0].astype("f4"))
    store = import_data("x.npy", "s.h5", axes="NCYX", targets="y.npy", tile=16, dtype="float32")
    data = get_dataset(publish(server, store), split="all", cache_size=cache_size)
    server.requests.clear()
    if work == "predict":
        assert_array_equal(predict(torch.nn.Identity(), data), x)
    elif work == "export":
        assert_array_equal(
            tifffile.imread(export(data, "y.ome.tif", what="labels"), series=1), y[1]
        )
    else:
        assert evaluate((lambda x: x[:, 0]) if work == "evaluate" else y, data)["rmse"] == 0
    assert len(server.requests) < len(data) / 4
