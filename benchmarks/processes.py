"""Each loader is measured in a process of its own. Linux only."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import io
import multiprocessing
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_LAST_RELEASE = "1b22550"
_TURN_SECONDS = 0.3


@dataclasses.dataclass(frozen=True)
class Subject:
    """A way to open a loader."""

    open: Callable
    modules: Sequence[str] = ()  # imported before the clock starts
    code: Path | None = None  # a folder with another version of multiled, from `unpack_release`


def unpack_release(folder: Path) -> Path:
    """Return a folder from which `import multiled` finds the last release, in git's history."""
    command = ["git", "archive", _LAST_RELEASE, "datasets", "transforms", "scripts"]
    archive = subprocess.check_output(command, cwd=Path(__file__).resolve().parents[1])
    package = folder / "release" / "multiled"
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(package, filter="data")
    (package / "__init__.py").touch()
    # Or it alone would be compiled to bytecode while it is timed.
    subprocess.run([sys.executable, "-m", "compileall", "-q", package], check=True)
    return package.parent


class _Measurements:
    """What the child does when it is asked."""

    def __init__(self, subject: Subject) -> None:
        self._open = subject.open

    def first_epoch(self) -> tuple[float, float]:
        """Return the seconds from opening to the first batch, and to the epoch's end."""
        start, first_batch = time.perf_counter(), None
        self._loader = self._open()
        for _batch in self._loader:
            first_batch = first_batch or time.perf_counter() - start
        return first_batch, time.perf_counter() - start

    def rate(self, reads_values: bool) -> float:
        """Return the samples a second, over as many epochs as fill a turn."""
        start, samples = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < _TURN_SECONDS:
            for batch in self._loader:
                samples += batch[0].shape[0]
                if reads_values:
                    batch[0].sum()
            if batch[0].is_cuda:
                sys.modules["torch"].cuda.synchronize()
            del batch
        return samples / elapsed

    def check(self, check: Callable) -> None:
        x, y = next(iter(self._loader))
        check(x.numpy()[-2:], y.numpy()[-2:])

    def result(self, *arguments) -> object:
        """For a subject that is no loader."""
        return self._open(*arguments)


class Process(contextlib.AbstractContextManager):
    """A child process, and the peak of its private memory while it has been working for us."""

    def __init__(self, subject: Subject) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, there = context.Pipe()
        self._process = context.Process(target=_serve, args=(there, subject))
        own_path = list(sys.path)  # which a spawned child inherits
        sys.path[:0] = [str(subject.code)] if subject.code else []
        try:
            self._process.start()
        finally:
            sys.path[:] = own_path
        there.close()
        self._before = self._peak = self._pipe.recv()

    @property
    def memory(self) -> int:
        """Bytes beyond the imports, with no page cache. Right only if no other child is alive."""
        return self._peak - self._before

    def ask(self, name: str, *arguments):
        self._pipe.send((name, arguments))
        while not self._pipe.poll(0.02):
            self._peak = max(self._peak, _private_memory())
        self._peak = max(self._peak, _private_memory())
        return self._pipe.recv()

    def __exit__(self, *error) -> None:
        self._pipe.close()
        self._process.join()


def _serve(pipe, subject: Subject) -> None:
    # DataLoader workers start as they would in a user's script.
    multiprocessing.set_start_method("fork", force=True)
    for name in subject.modules:
        importlib.import_module(name)
    found = Path(importlib.import_module("multiled.datasets").__file__)
    if subject.code and not found.is_relative_to(subject.code):
        raise RuntimeError(f"{found} is not the release")
    measurements = _Measurements(subject)
    pipe.send(_private_memory())
    with contextlib.suppress(EOFError):
        while True:
            name, arguments = pipe.recv()
            pipe.send(getattr(measurements, name)(*arguments))


def _private_memory() -> int:
    """Machine-wide, since adding up processes would count a forked array twice."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields[name].split()[0]) * 1024 for name in ("AnonPages", "Shmem"))


def rates_in_turns(
    subjects: Mapping[str, Subject], rounds: int, turns: int, reads_values: bool = False
) -> dict[str, float]:
    """Return each loader's median rate after its first epoch.

    A shared machine's speed drifts within seconds, so the loaders take short turns. Each round
    has new processes, since a rate also depends on where a process's memory happens to lie.
    """
    rates = {name: [] for name in subjects}
    for _ in range(rounds):
        with contextlib.ExitStack() as stack:
            processes = {name: stack.enter_context(Process(one)) for name, one in subjects.items()}
            for process in processes.values():
                process.ask("first_epoch")
            for _ in range(turns):
                for name, process in processes.items():
                    rates[name].append(process.ask("rate", reads_values))
    return {name: statistics.median(rates[name]) for name in subjects}
