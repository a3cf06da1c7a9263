"""Errors that several parts of the package raise."""

from __future__ import annotations


class InputError(ValueError):
    """Something is wrong with the arguments or the data, and the message says what to do.

    The command prints this kind of error as one line. For any other it shows a traceback.

    Examples
    --------
    >>> from multiled.transforms import InputError, LedLayout
    >>> try:
    ...     LedLayout.grid(0, 5)
    ... except InputError as error:
    ...     print(error)
    rows must be at least 1, got 0
    """


class OptionError(TypeError, InputError):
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


class InputTypeError(TypeError, InputError):
    """The data is of a type that cannot be used."""


class NoSuchSampleError(IndexError, InputError):
    """The user has asked for a sample that is not there."""
