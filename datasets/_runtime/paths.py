"""Paths as users give them, and addresses, whose passwords and queries are never shown."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import TypeAlias

from multiled.transforms._base.errors import InputError, InputTypeError

PathLike: TypeAlias = str | os.PathLike[str]
# A pathlib.Path keeps only one of the two slashes.
_ADDRESS = re.compile(
    r"\s*(?:(https?|s3):/+|([a-z][a-z0-9+]+):/(?:/|(?=.*@)))(.*)", re.IGNORECASE | re.DOTALL
)
_HOST = r"([\w.-]+|\[[\w:.%]+\])(:\d+)?"


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputTypeError(f"This takes one path, and got a {type(path).__name__}")
    refuse_address(path)
    # Path.expanduser raises for a name such as ~out.h5, which is no user's home.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def existing_file(path: PathLike) -> Path:
    path = as_path(path)
    if not path.is_file():
        found = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise FileNotFoundError(f"{path} {found}. Check the path.")
    return path


def distinct_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return one path or several as a list, and refuse any that is there twice."""
    paths = [as_path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]
    seen: set[Path] = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice. Leave one out.")
        seen.add(path.resolve())
    return paths


class Address:
    """As text it has only the scheme, the host and the path. `with_secrets` has all of it."""

    def __init__(self, scheme: str, rest: str) -> None:
        self.scheme = scheme.lower()
        self.with_secrets = f"{self.scheme}://{rest}"
        # In a bucket, # is a letter like any other.
        without_query: str = re.split("[?]" if self.scheme == "s3" else "[?#]", rest)[0]
        authority, _, self.path = without_query.partition("/")
        self.login, _, self.host = authority.rpartition("@")
        # Any later @ may end a password that has a bare / ? or # in it. If a host and a path
        # follow, the address has two readings. A bucket's name has no login, so its key is its key.
        is_bucket = self.scheme == "s3" and not re.search("[:@]", authority)
        later = "" if is_bucket else rest[len(authority) :]
        self.is_malformed = not re.fullmatch(_HOST, self.host) or bool(
            re.search(f"@{_HOST}/", later)
        )
        self._is_hidden = self.is_malformed or "@" in later

    def __repr__(self) -> str:
        return f"{self.scheme}://" + ("..." if self._is_hidden else f"{self.host}/{self.path}")


def as_address(name: object) -> Address | None:
    """Return the address that a user's text stands for, or None for a path or a task's name."""
    # On Windows a Path turns the slashes round.
    text = PurePath(name).as_posix() if isinstance(name, os.PathLike) else name
    found = _ADDRESS.fullmatch(text) if isinstance(text, str) else None
    return None if found is None else Address(found[1] or found[2], found[3].strip())


def refuse_address(name: object) -> None:
    """Raise where only what is on this machine will do."""
    if (address := as_address(name)) is not None:
        raise InputError(
            f"{address} is an address, and this needs a path on this machine. To work on a "
            f"published store, run `multiled download {address}`, and name the file that it writes."
        )


def without_secrets(name: PathLike) -> str:
    """Return a task's name, a path or an address as it may be shown and recorded."""
    return str(as_address(name) or os.fspath(name))


def matching_files(name: PathLike) -> list[str]:
    """Return what a name with ``*`` or ``?`` stands for, unless it exists as it is.

    Square brackets are never wildcards.
    """
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if not {"*", "?"} & set(str(path)) or path.exists():
        return []
    pattern = str(path).replace("[", "[[]")
    return sorted(glob.glob(pattern), key=str.casefold)  # noqa: PTH207 (it may be absolute)
