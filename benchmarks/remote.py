"""Measures stores by their address, from a server on loopback that adds 30 ms to each request.

The samples are noise. LitData has no plain HTTP, so it reads the same server as a bucket, with
dummy credentials. This needs about 5 GB of disk for a while.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import torch
import urllib3
from processes import Process, Subject, unpack_release
from timing import files_in, header, machine, report, warm

from multiled.datasets import LedDataset, make_loaders, prepare, register_task

DELAY, CONCURRENT_REQUESTS = 0.03, 32  # the second as in multiled
# A sample's shape, the samples and the batch size.
WORKLOADS = [((25, 28, 28), 10_000, 64), ((23, 128, 128), 1_500, 16)]


def write_store(folder: Path, shape: tuple[int, ...], count: int) -> Path:
    random = np.random.default_rng(0)
    x = random.integers(4096, size=(count, *shape), dtype=np.int16)
    register_task("noise", lambda root: LedDataset(x, np.arange(count)), replace=True)
    return prepare("noise", folder, progress=False)


def write_litdata(store: Path, rows: np.ndarray, folder: Path) -> None:
    """Write the train samples in LitData's default chunks."""
    folder.mkdir()
    cache = importlib.import_module("litdata.streaming").Cache(str(folder), chunk_bytes="64MB")
    with h5py.File(store) as file:
        for index, row in enumerate(rows.tolist()):
            cache[index] = (torch.from_numpy(file["x"][row]), row)
    cache.done()
    cache.merge()


@contextlib.contextmanager
def served(folder: Path) -> Iterator[str]:
    script = Path(__file__).with_name("slow_server.py")
    command = [sys.executable, str(script), str(folder), str(DELAY)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def rate(batches: Iterable, rows: np.ndarray) -> float:
    """Return an epoch's samples a second. A sample's label is its row."""
    start = time.perf_counter()
    labels = [y for _, y in batches]
    seconds = time.perf_counter() - start
    if not np.array_equal(np.sort(torch.cat(labels)), np.sort(rows)):
        raise RuntimeError("the epoch had other samples")
    return len(rows) / seconds


def bare_rate(address: str, store: Path, rows: np.ndarray) -> float:
    """Ask for each sample's bytes, as many at a time as multiled does, and drop them."""
    with h5py.File(store) as file:
        offset, size = file["x"].id.get_offset(), file["x"][0].nbytes
    client = urllib3.PoolManager(maxsize=CONCURRENT_REQUESTS)

    def fetch(row: int) -> None:
        first = offset + row * size
        client.request("GET", address, headers={"Range": f"bytes={first}-{first + size - 1}"})

    start = time.perf_counter()
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        list(pool.map(fetch, rows.tolist()))
    return len(rows) / (time.perf_counter() - start)


def litdata_rate(server: str, cache: Path, rows: np.ndarray, batch_size: int, turns: int) -> float:
    """Return a first epoch's rate, as float32, at the best number of workers."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=server,
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        LITDATA_DISABLE_VERSION_CHECK="1",
    )
    litdata = importlib.import_module("litdata")
    # It has no setting for an endpoint without TLS.
    downloader = importlib.import_module("litdata.streaming.downloader")
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # noqa: SLF001
    multiprocessing.set_start_method("fork", force=True)

    def epoch(workers: int) -> float:
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        dataset = litdata.StreamingDataset(
            "s3://litdata/",
            cache_dir=str(cache),
            shuffle=True,
            drop_last=False,
            storage_options={"endpoint_url": server},
        )
        loader = litdata.StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers)
        return rate(((x.float(), y) for x, y in loader), rows)

    # With no workers last, since it then starts obstore, which its forked workers could not use.
    return max(
        statistics.median(epoch(workers) for _ in range(turns))
        for workers in (len(os.sched_getaffinity(0)), 0)
    )


def _call(function, *arguments):
    return function(*arguments)


def first_epoch(address: str, cache: Path, batch_size: int, rows: np.ndarray) -> float:
    os.environ["MULTILED_CACHE"] = str(cache)
    shutil.rmtree(cache, ignore_errors=True)
    return rate(make_loaders(address, batch_size=batch_size)[0], rows)


def measure(folder: Path, shape: tuple[int, ...], count: int, batch_size: int, turns: int) -> None:
    store, cache = write_store(folder, shape, count), folder / "cache"
    local = make_loaders(store, batch_size=batch_size)[0]
    rows = local.dataset.indices
    write_litdata(store, rows, folder / "litdata")
    name, unit = " x ".join(map(str, shape)), "samples/s"
    with (
        served(folder) as server,
        Process(Subject(_call)) as ours,
        Process(Subject(_call, code=unpack_release(folder))) as release,
    ):
        (folder / "older").mkdir()
        release.ask("result", write_store, folder / "older", shape, count)
        warm(files_in(folder))
        address, older = f"{server}/{store.name}", f"{server}/older/{store.name}"
        rates = [
            [
                bare_rate(address, store, rows),
                release.ask("result", first_epoch, older, cache, batch_size, rows),
                ours.ask("result", first_epoch, address, cache, batch_size, rows),
            ]
            for _ in range(turns)
        ]
        bare, released, first = np.median(rates, axis=0).tolist()
        what = f"{name}, first epoch, against"
        report(f"{what} bare range requests", first, bare, unit, least=0.8)
        report(f"{what} the last release", first, released, unit, least=1)
        os.sync()
        os.environ["MULTILED_CACHE"] = str(cache)
        remote = make_loaders(address, batch_size=batch_size)[0]
        pairs = [(rate(remote, rows), rate(local, rows)) for _ in range(1 + 7 * turns)][1:]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            arguments = server, folder / "chunks", rows, batch_size, turns
            report(
                f"{what} LitData", first, pool.submit(litdata_rate, *arguments).result(), unit, 1
            )
        second = np.median(pairs, axis=0).tolist()
        report(f"{name}, second epoch, against a local store", *second, unit, least=0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=float, default=1, help="a multiple of the usual sizes")
    parser.add_argument("--turns", type=int, default=3, help="first epochs to take the median of")
    parser.add_argument("--folder", help="where to write; else the system's temporary folder")
    arguments = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    print(machine())
    header("work", "multiled", "other", "ratio", "target", "")
    for shape, count, batch_size in WORKLOADS:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            measure(
                Path(folder), shape, round(count * arguments.times), batch_size, arguments.turns
            )


if __name__ == "__main__":
    main()
