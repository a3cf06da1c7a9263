"""Errors that several parts of the package raise."""

from __future__ import annotations


class OptionError(TypeError, ValueError):
    """An option is misspelt, or makes no sense for this task.

    Examples
    --------
    >>> from multiled.datasets import OptionError, get_dataset
    >>> try:
    ...     get_dataset("mnist", level=4)
    ... except OptionError as error:
    ...     print(error)
    The option level does not apply to the task 'mnist'. Leave it out, or check its spelling.
    """
