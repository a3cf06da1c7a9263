"""Errors that several parts of the package raise."""

from __future__ import annotations


class OptionError(TypeError, ValueError):
    """An option that is misspelt, or that makes no sense for this task."""
