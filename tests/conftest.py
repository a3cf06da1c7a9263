import contextlib
import gc
import os
import shutil
import signal
import threading
import time
import types
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings
from loopback import Server
from published import publish, write_store

from multiled.datasets import download
from multiled.datasets._core import planned_batches
from multiled.datasets._engine import torch_executor
from multiled.datasets._engine.kernel.call import KernelCall
from multiled.datasets._engine.kernel.loading import kernel
from multiled.datasets._remote import fetches, link
from multiled.datasets._tasks import registry
from multiled.scripts import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    kernel()  # once, before the workers start, and outside any test's time or output


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that torch and Lightning have imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def own_registry_and_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_TASKS", dict(registry._TASKS))
    monkeypatch.delenv("MULTILED_DATA", raising=False)
    # So that no test can reach a real host.
    monkeypatch.setenv("MULTILED_MIRROR", str(tmp_path))
    monkeypatch.setenv("MULTILED_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def same_torch_seed():
    """Networks and the drop-in functions read it, and tests and examples set it."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def new_threads():
    """Return what lists this test's threads. Those of an earlier one may end at any moment."""
    before = set(threading.enumerate())
    return lambda: [one for one in threading.enumerate() if one not in before]


@pytest.fixture
def press_ctrl_c():
    """Return what presses Ctrl-C, from any thread."""
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    # A process that a shell has started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def serve(monkeypatch):
    """Return what starts a `Server` on loopback. Requests then try again without waiting.

    Those that a loader has sent ahead end with the test, or they would move the next one's clock.
    """
    ended, running, run = threading.Event(), [], fetches.Fetch.run

    def counted_run(fetch, waits):
        running.append(None)
        try:
            run(fetch, waits)
        finally:
            running.pop()

    def sleep(seconds):
        if ended.wait(seconds):
            raise link.DownloadError("the test has ended")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(link, "_WAITS", (0,) * len(link._WAITS))
    monkeypatch.setattr(link, "time", types.SimpleNamespace(monotonic=time.monotonic, sleep=sleep))
    monkeypatch.setattr(fetches.Fetch, "run", counted_run)
    with contextlib.ExitStack() as servers:
        yield lambda **options: servers.enter_context(Server(**options))
        ended.set()
        deadline = time.monotonic() + 120
        while not fetches._threads._waiting.empty() or running:
            assert time.monotonic() < deadline, "a request hangs"
            time.sleep(0.005)


_REAL_DATA = (
    os.environ.get("MULTILED_REAL_DATA") and Path(os.environ["MULTILED_REAL_DATA"]).resolve()
)


@pytest.fixture
def real_data():
    if not _REAL_DATA:
        pytest.skip("MULTILED_REAL_DATA is not set to the folder of real acquisitions")
    return _REAL_DATA


@pytest.fixture
def downloaded_smear(real_data, tmp_path_factory):
    """Give the test its own data/blood-smear.h5, which is reconstructed once for all workers."""
    folder = tmp_path_factory.getbasetemp()
    root = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "shared-smear"
    with FileLock(root.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTILED_MIRROR", str(real_data))
        download("blood-smear", root, progress=False)
    Path("data").mkdir()
    return Path(shutil.copy(root / "blood-smear.h5", "data"))


@pytest.fixture
def only_the_kernel(monkeypatch):
    """Fail if torch does any of the work on the stacks, or if the kernel does none."""
    calls, fill = [], KernelCall.fill

    def refuse(*arguments):
        raise AssertionError("torch did the kernel's work")

    monkeypatch.setattr(KernelCall, "fill", lambda *one: calls.append(1) or fill(*one))
    monkeypatch.setattr(torch_executor, "TorchExecutor", refuse)
    monkeypatch.setattr(planned_batches, "run_steps", refuse)
    yield
    assert calls, "the kernel was not used"


@pytest.fixture
def cli(capsys):
    """Run the command in this process; return its exit status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(one) for one in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def published(serve):
    """Return a server, a store's address on it, and its file."""
    server, path = serve(), write_store("original")
    return server, publish(server, path), path
