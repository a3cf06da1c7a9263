"""What a task is: a name that stands for files in the data folder, or for a user's function."""

from __future__ import annotations

import abc
import contextlib
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from multiled.datasets._core.dataset import LedDataset, pipeline_of
from multiled.datasets._core.samples import Samples
from multiled.datasets._core.splits import SPLITS
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._store.schema import About, Step
from multiled.transforms._base.checks import one_of, whole_number
from multiled.transforms._base.errors import InputError, OptionError
from multiled.transforms._base.option_names import in_python, subject

OpenFunction: TypeAlias = Callable[..., LedDataset | Mapping[str, LedDataset]]


class Offer(NamedTuple):
    """What a user should know before fetching a public set."""

    size: str
    licence: str
    credit: str
    doi: str | None = None


class TaskContents(NamedTuple):
    """What a task or a store holds."""

    all_samples: Samples | None  # None if it is the splits together
    splits: Mapping[str, Samples]  # empty if they are to be drawn by seed
    # Of a public set with several kinds of label: which these are, and how many samples lack them.
    target: str | None = None
    left_out: Mapping[str, int] | None = None


class Task(abc.ABC):
    """Something that can be opened by name. `root` is always the user's data folder."""

    name: str
    summary: str
    # The options that `open` takes; None for any.
    options: frozenset[str] | None = frozenset()
    # Those of them that `store_name` goes by, so that a store answers them.
    store_options: frozenset[str] = frozenset()
    # The level that `open` takes when it is given none, if that is known.
    default_level: int | None = None
    # None if there is nothing to download.
    offer: Offer | None = None

    def __str__(self) -> str:
        return f"the task {self.name!r}"

    @property
    def about(self) -> About:
        """Whose a public set is; empty for any other."""
        if (offer := self.offer) is None:
            return {}
        about = About(title=self.name, description=self.summary, authors=[offer.credit])
        about["licence"] = offer.licence
        if offer.doi:
            about["doi"] = offer.doi
        return about

    @abc.abstractmethod
    def open(self, root: Path, **options: Any) -> TaskContents:
        """Return the samples. It gets only options that it declares, and that were given."""

    def levels(self, root: Path) -> list[int]:
        """Return the levels that there are labels for."""
        return []

    def source_files(self, root: Path) -> list[Path]:
        """Return those of the task's own files that are there, if it knows their names."""
        return []

    def may_have_data(self, root: Path) -> bool:
        """Whether there may be real data, which comes before a simulated store of this name."""
        return True

    def has_all_files(self, root: Path) -> bool:
        """Whether its own files are there, as far as the task can tell."""
        return True

    def extra_split(self, root: Path, split: str) -> Samples | None:
        """Return an optional split that lies beside the samples, and is no part of ``all``."""
        return None

    def store_name(self, **options: Any) -> str:
        """Return the name of the store that serves these options once it is prepared."""
        return self.name

    @contextlib.contextmanager
    def opened_to_prepare(
        self, root: Path, progress: bool, **options: Any
    ) -> Iterator[TaskContents]:
        """Yield the samples from the task's own files, for as long as it takes to copy them."""
        yield self.open(root, **options)

    def download(self, root: Path, progress: bool, **options: Any) -> None:
        """Fetch whatever `open` lacks. It is called under a lock, if the task has an `offer`."""
        raise NotImplementedError

    def why_outdated(self, history: Sequence[Step]) -> str | None:
        """Say why `download` would now make other labels than those of a store that it made."""
        return None

    def takes(self, option: str) -> bool:
        return self.options is None or option in self.options


def how_to_download(name: str, root: Path) -> str:
    or_in_python = in_python(", or in Python pass download=True")
    return f"To fetch it, run `multiled download {name} --root {root}`{or_in_python}."


def data_root(root: PathLike | None) -> Path:
    return as_path(root or os.environ.get("MULTILED_DATA") or "data")


def store_path(name: str, root: Path) -> Path:
    return root / f"{name}.h5"


def refuse_options(names: Iterable[str], opened: object) -> None:
    """Raise if there are any of these options, which what is opened does not take."""
    if unknown := sorted(names):
        raise OptionError(
            f"The option {', '.join(map(subject, unknown))} does not apply to {opened}. Leave it "
            "out, or check its spelling."
        )


def as_level(level: object) -> int:
    """Return a level, also from the text or the float that a config file gives."""
    if (isinstance(level, str) and level.strip().isdecimal()) or (
        isinstance(level, float) and level.is_integer()
    ):
        level = int(level)
    try:
        return whole_number("level", level, 2)
    except TypeError as error:
        raise OptionError(f"{error}. Use 2, 4, ... 128.") from None


class UserTask(Task):
    """Its options are the function's parameters, and its summary the docstring's first line."""

    def __init__(self, name: str, function: OpenFunction, levels: Iterable[int]) -> None:
        if not callable(function):
            raise TypeError(f"open must be a function of (root, **options), got {function!r}")
        if isinstance(levels, str) or not isinstance(levels, Iterable):
            raise TypeError(f"levels must be a list of numbers, such as (2, 4); got {levels!r}")
        self.name, self._function = name, function
        self.summary = (inspect.getdoc(function) or "a registered task").splitlines()[0]
        parameters = inspect.signature(function).parameters
        takes_any = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        self.options = None if takes_any else frozenset(list(parameters)[1:])
        self._levels = sorted({as_level(level) for level in levels})
        if self._levels:
            default = parameters["level"].default if "level" in parameters else None
            if default not in self._levels:
                raise InputError(
                    f"With levels, the function of {self} needs a parameter level whose default "
                    f"is one of them, as in open(root, level={self._levels[0]})"
                )
            self.default_level = as_level(default)

    def levels(self, root: Path) -> list[int]:
        return list(self._levels)

    def open(self, root: Path, **options: Any) -> TaskContents:
        level = options.get("level", self.default_level) if self._levels else None
        if self._levels and level not in self._levels:
            raise InputError(
                f"The task {self.name!r} has no labels at level {options['level']}. "
                f"Pass one of its levels: {', '.join(map(str, self._levels))}."
            )
        result = self._function(root, **options)
        if not isinstance(result, Mapping):
            return TaskContents(_samples(result, level), {})
        if not result:
            raise InputError(f"The task {self.name!r} returned no split")
        what = f"a split of {self}"
        return TaskContents(
            None, {one_of(what, split, SPLITS): _samples(result[split], level) for split in result}
        )


def _samples(dataset: LedDataset, level: int | None) -> Samples:
    pipeline = pipeline_of(dataset)
    level = level or pipeline.samples.level
    return pipeline.samples.replace(own_transforms=pipeline.transforms, level=level)
