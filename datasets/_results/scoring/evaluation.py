"""The scores of a model, or their differences between two."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from multiled.datasets._results.scoring.plots import Drawing, comparison_figure
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import counted, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES_SHOWN = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """A mapping from the names of scores to numbers, which prints as a table.

    `evaluate` makes it. That of `compare` holds differences.

    Attributes
    ----------
    scores : dict
        The same names and numbers. A score that is not defined is NaN.
    intervals : dict
        Each score's 95% interval, as (low, high). It is empty for a single field or group.
    fingerprint : str or None
        That of the data set. It has none if a function of your own is random.
    samples : int
        How many were scored. With `per`, these are that column's groups.
    notes : list of str
        How the intervals were found or why there are none, and what was left out.
    confusion : (K, K) int array, or None unless the labels are classes
        A row for each true class, and a column for each predicted one.
    classes : list of str, or None
        The name of each of those rows.
    per : str or None
        The column whose groups were each scored once.
    sides : (Evaluation, Evaluation), or None unless it is from `compare`
        The scores of ``a`` and of ``b``.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import LedDataset, evaluate
    >>> scores = evaluate([0, 1, 1], LedDataset(np.ones((3, 1, 2, 2)), [0, 0, 1]))
    >>> scores["balanced_accuracy"], scores.confusion.tolist()
    (0.75, [[1, 1], [0, 1]])
    """

    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    fingerprint: str | None
    samples: int
    notes: list[str]
    confusion: Array | None = None
    classes: list[str] | None = None
    per: str | None = None
    sides: tuple[Evaluation, Evaluation] | None = None
    _drawing: Drawing | None = None

    def __getitem__(self, name: str) -> float:
        if name not in self.scores:
            raise KeyError(f"There is no score {name!r}, only {', '.join(map(repr, self.scores))}")
        return self.scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def as_dict(self) -> dict[str, Any]:
        """Return all the attributes as plain data for JSON, with None for NaN and infinity."""

        def plain(value: float) -> float | None:
            return value if math.isfinite(value) else None

        return {
            "fingerprint": self.fingerprint,
            "samples": self.samples,
            "notes": list(self.notes),
            "classes": self.classes and list(self.classes),
            "per": self.per,
            "sides": self.sides and [side.as_dict() for side in self.sides],
            "scores": {name: plain(value) for name, value in self.items()},
            "intervals": {name: list(map(plain, ends)) for name, ends in self.intervals.items()},
            "confusion": None if self.confusion is None else self.confusion.tolist(),
        }

    def plot(self) -> Figure:
        """Draw what suits the labels.

        Classes get their ROC curves and the confusion matrix, values the predicted against the true
        ones, and pictures two samples beside their errors. A comparison gets its differences.

        Returns
        -------
        matplotlib.figure.Figure
            It needs no display and no closing, and a notebook shows it.
        """
        if self.sides is not None:
            drawings = [side._drawing for side in self.sides]  # noqa: SLF001
            return comparison_figure(self.scores, self.intervals, drawings)
        if self._drawing is None:
            raise InputError("Only what evaluate or compare has returned can be drawn")
        return self._drawing.figure()

    def __repr__(self) -> str:
        values = ["a", "b", "a less b"] if self.sides else ["value"]
        rows = [["score", *values, "95% interval" if self.intervals else ""]]
        for name in self:
            ends = " to ".join(f"{end:#.4g}" for end in self.intervals.get(name, ()))
            rows.append([name, *(f"{own[name]:#.4g}" for own in (*(self.sides or ()), self)), ends])
        scored = counted(self.samples, "sample")
        if self.per:
            scored = f"{counted(self.samples, 'group')} of {self.per!r}"
        title = f"{scored}, fingerprint {self.fingerprint or 'none'}"
        lines = [title, *_aligned(rows)]
        if self.confusion is not None and self.classes is not None:
            counts = zip(self.classes, self.confusion.tolist(), strict=True)
            rows = [["true \\ predicted", *self.classes]]
            rows += [[name, *map(str, row)] for name, row in counts]
            lines += ["", *_aligned(rows)] * (len(self.classes) <= _MOST_CLASSES_SHOWN)
        return "\n".join([*lines, *[""] * bool(self.notes), *map(printable, self.notes)])


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table, with its names to the left and its numbers to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, numbers, widths)]).rstrip()
        for name, *numbers in cells
    ]
