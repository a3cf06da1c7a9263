"""What the built-in tasks share: `.npy` files of known names in the data folder."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from multiled.datasets._formats.numpy_files import map_npy
from multiled.datasets._tasks.task import Task, how_to_download
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option


@dataclasses.dataclass(frozen=True)
class Files:
    """Where a built-in task's files are looked for: in the root, and in one sub-folder."""

    task: str
    subfolder: str | None
    names: tuple[str, ...]
    can_download: bool = False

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
        remedy = (
            f"Put it there, or set {option('root')} or $MULTILED_DATA to the folder that has it."
        )
        if self.can_download:
            remedy += f" {how_to_download(self.task, root)}"
        if not self.present(root):
            remedy += f" For simulated data, run: multiled simulate {self.task} --root {root}"
        raise FileNotFoundError(f"The {self.task} task needs {name}; looked for {looked}. {remedy}")

    def _folders(self, root: Path) -> list[Path]:
        return [root, root / self.subfolder] if self.subfolder else [root]


class BuiltInTask(Task):
    files: Files

    def source_files(self, root: Path) -> list[Path]:
        return self.files.present(root)

    def may_have_data(self, root: Path) -> bool:
        return bool(self.source_files(root))

    def has_all_files(self, root: Path) -> bool:
        present = self.source_files(root)
        return len(present) == len(self.files.names) or (self.offer is None and bool(present))


def map_stacks(path: Path, axes: Iterable[int | str]) -> Array:
    """Map a file whose axes have these sizes; a name stands for any size."""
    array, expected = map_npy(path), tuple(axes)
    if array.ndim != len(expected) or any(
        isinstance(wanted, int) and size != wanted
        for size, wanted in zip(array.shape, expected, strict=True)
    ):
        raise InputError(
            f"{path} must have the axes ({', '.join(map(str, expected))}), got shape "
            f"{array.shape}. Transpose it, or read it with multiled import --axes."
        )
    return array
