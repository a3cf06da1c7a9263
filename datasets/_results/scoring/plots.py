"""What an evaluation keeps to be drawn, and the drawing of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import printable
from multiled.transforms._geometry.board_plot import new_figure
from multiled.transforms.optics._solver.reconstruct import draw_with_scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMED, _MOST_PANELS, _MOST_POINTS = 12, 4, 20_000
_MOST_PLANES, _SIDE = 3, 512


class Curves(NamedTuple):
    """Of classes. A curve has the rates of false and of true positives, from (0, 0) to (1, 1)."""

    curves: Mapping[str, Array]
    confusion: Array
    classes: Sequence[str]

    def figure(self) -> Figure:
        figure, (panels,) = new_figure(1, 1 + bool(self.curves), panel_inches=4.4)
        if self.curves:
            self.draw(panels[0])
        axes, count = panels[-1], len(self.classes)
        shares = self.confusion / self.confusion.sum(axis=1, keepdims=True).clip(1)
        axes.imshow(shares, "Blues", vmin=0, vmax=1)
        axes.set(title="confusion matrix", xlabel="predicted class", ylabel="true class")
        if count <= _MOST_NAMED:
            names = [_text(name) for name in self.classes]
            axes.set_xticks(range(count), names, rotation=45 * (count > 3), ha="center")
            axes.set_yticks(range(count), names)
            for (row, col), number in np.ndenumerate(self.confusion):
                color = "white" if shares[row, col] > 0.5 else "black"
                axes.text(col, row, number, color=color, ha="center", va="center")
        return figure

    def draw(self, axes: Any, side: str = "") -> None:
        for number, (name, (false, true)) in enumerate(self.curves.items()):
            area = (np.diff(false) * (true[1:] + true[:-1])).sum() / 2
            label = f"{side}class {_text(name)}, auc {area:.3f}"
            color = f"C{number}" if len(self.curves) > 1 else None
            axes.plot(false, true, "--" if side.startswith("b") else "-", color=color, label=label)
        axes.plot([0, 1], [0, 1], ":", color="gray")
        axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate", aspect=1)
        if 0 < len(self.curves) <= _MOST_NAMED:
            axes.legend(loc="lower right", fontsize="small")


class Pairs(NamedTuple):
    """Of values. Both arrays have a column for each name."""

    predicted: Array
    true: Array
    names: Sequence[str]

    def figure(self) -> Figure:
        figure, (panels,) = new_figure(1, min(len(self.names), _MOST_PANELS), panel_inches=4.4)
        for column, axes in enumerate(panels):
            self.draw(axes, column=column)
        return figure

    def draw(self, axes: Any, side: str = "", column: int = 0) -> None:
        some = np.s_[:: math.ceil(len(self.true) / _MOST_POINTS), column]
        axes.scatter(self.true[some], self.predicted[some], 10, alpha=0.6, label=side.strip(": "))
        first = self.true[some][~np.isnan(self.true[some])][:1].sum()
        axes.axline((first, first), slope=1, linestyle=":", color="gray")
        title = f"value {_text(self.names[column])}" if len(self.names) > 1 else ""
        axes.set(title=title, xlabel="true", ylabel="predicted")
        if side:
            axes.legend()


class Examples:
    """Of pictures: the sample with the largest error, and the one in the middle of the order."""

    def __init__(self, samples: int, names: Sequence[str], are_masks: bool) -> None:
        self._middle, self._names, self._are_masks = samples // 2, names, are_masks
        self._kept: dict[str, tuple[int, Array]] = {}
        self._largest_error = -math.inf

    def offer(self, place: int, pairs: Array, error: float) -> None:
        """Take a sample's (planes, 2, H, W) predictions and labels."""
        step = math.ceil(max(pairs.shape[2:]) / _SIDE)
        for role, is_due in (("worst", error > self._largest_error), ("", place == self._middle)):
            if is_due:
                self._kept[role] = place, pairs[:_MOST_PLANES, :, ::step, ::step].astype(np.float32)
        self._largest_error = max(self._largest_error, error)

    def figure(self) -> Figure:
        samples = {place: (role, pairs) for role, (place, pairs) in sorted(self._kept.items())}
        rows = [
            (f"sample {place}{', the worst' * bool(role)}", name, pair)
            for place, (role, pairs) in samples.items()
            for name, pair in zip(self._names, pairs, strict=False)
        ]
        figure, panels = new_figure(len(rows), 3)
        for axes, (sample, name, (found, label)) in zip(panels, rows, strict=True):
            if self._are_masks:
                span = [min(found.min(), label.min()), max(found.max(), label.max())]
                error = ("wrong pixels", 1.0 * (found != label), "Reds", (0.0, 1.0))
            else:
                span, most = [label.min(), label.max()], float(abs(found - label).max()) or 1
                error = ("prediction less label", found - label, "RdBu_r", (-most, most))
            draw_with_scale(axes[0], f"label of {sample}", label, span=span)
            draw_with_scale(axes[1], "prediction", found, span=span)
            draw_with_scale(axes[2], *error)
            axes[0].set_ylabel(_text(name))
        return figure


Drawing: TypeAlias = Curves | Pairs | Examples


def comparison_figure(
    differences: Mapping[str, float],
    intervals: Mapping[str, tuple[float, float]],
    sides: Sequence[Drawing | None],
) -> Figure:
    """Draw each difference on an axis of its own, since the scores' units differ."""
    shown = [name for name, value in differences.items() if math.isfinite(value)][:_MOST_NAMED]
    both = [side for side in sides if isinstance(side, Curves | Pairs)]
    figure, (panels,) = new_figure(1, 1 + bool(both), panel_inches=max(4.4, 0.8 * len(shown)))
    for side, drawing in zip(("a: ", "b: "), both, strict=False):
        drawing.draw(panels[0], side)
    cell = panels[-1].get_subplotspec()
    panels[-1].remove()
    for place, name in zip(cell.subgridspec(max(1, len(shown)), 1), shown, strict=False):
        axes = figure.add_subplot(place)
        axes.axvline(0, color="gray", linestyle=":")
        axes.plot(intervals.get(name, ()), [0, 0] * (name in intervals), "|-", color="black")
        axes.plot(differences[name], 0, "o", color="black")
        axes.set_yticks([0], [_text(name)])
    figure.axes[-1].set_xlabel("a less b" + ", with its 95% interval" * bool(intervals))
    return figure


def _text(name: str) -> str:
    """Return a user's name so that it is drawn as it is, and not as a formula."""
    return printable(name).replace("$", r"\$")
