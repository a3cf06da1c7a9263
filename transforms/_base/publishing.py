"""Gives public classes their public module, which is what a pickle records."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable


def publish(package: str, names: Iterable[str]) -> None:
    """Have these classes of a package pickle under its name, wherever their files are moved to.

    A class that two packages offer stays with the one that is imported first.
    """
    for name in names:
        offered = vars(sys.modules[package]).get(name)
        if isinstance(offered, type) and "._" in offered.__module__:
            # typing.get_type_hints would look these names up in the public module, and fail.
            offered.__annotations__ = inspect.get_annotations(offered, eval_str=True)
            offered.__module__ = package
