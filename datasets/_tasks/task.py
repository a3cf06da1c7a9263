"""What the registry holds, and what the built-in tasks share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

from multiled.datasets._data.samples import TaskContents
from multiled.datasets._formats.numpy_files import map_npy
from multiled.transforms._base.arrays import Array


@dataclasses.dataclass(frozen=True)
class Files:
    """Where a built-in task's files are looked for: in the root, and in one sub-folder."""

    task: str
    subfolder: str | None
    names: tuple[str, ...]

    def find(self, root: Path, name: str, partner: Path | None = None) -> Path | None:
        """Return a file. If it is in both folders, the one beside its `partner` wins."""
        folders = self._folders(root) if partner is None else [partner.parent, *self._folders(root)]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def present(self, root: Path) -> list[Path]:
        first = self.find(root, self.names[0])
        return [path for name in self.names if (path := self.find(root, name, first))]

    def require(self, root: Path, name: str, partner: Path | None = None) -> Path:
        if path := self.find(root, name, partner):
            return path
        looked = ", ".join(str(folder / name) for folder in self._folders(root))
        remedy = "Put it there, or set root= or $MULTILED_DATA to the folder that has it."
        if not self.present(root):
            remedy += f" For simulated data, run: multiled simulate {self.task} --root {root}"
        raise FileNotFoundError(f"The {self.task} task needs {name}; looked for {looked}. {remedy}")

    def _folders(self, root: Path) -> list[Path]:
        return [root, root / self.subfolder] if self.subfolder else [root]


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    summary: str
    open: Callable[..., TaskContents]
    # Which options `open` takes; None for any.
    options: frozenset[str] | None = frozenset()
    files: Files | None = None
    levels: Callable[[Path], list[int]] = lambda root: []


def map_stacks(path: Path, axes: Iterable[int | str]) -> Array:
    """Map a file whose axes have these sizes; a name stands for any size."""
    array, expected = map_npy(path), tuple(axes)
    if array.ndim != len(expected) or any(
        isinstance(wanted, int) and size != wanted
        for size, wanted in zip(array.shape, expected, strict=True)
    ):
        raise ValueError(
            f"{path} must have the axes ({', '.join(map(str, expected))}), got shape "
            f"{array.shape}. Transpose it, or read it with multiled import --axes."
        )
    return array
