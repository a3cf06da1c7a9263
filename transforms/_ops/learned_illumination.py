"""Illumination as the first, trainable layer of a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from multiled.transforms._base.checks import whole_number
from multiled.transforms._geometry.board_plot import draw_board, new_figure
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._ops.illuminate import Illuminate
from multiled.transforms._program.transform import TrainableLayer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LearnedIllumination(TrainableLayer):
    """`Illuminate` with trainable weights: (B, C, H, W) to (B, K, H, W).

    Parameters
    ----------
    layout : the batches' `LedLayout`, or their channel count
    patterns : K, the number of pictures
    nonnegative : keep the weights at 0 or above, so that one exposure can record each pattern
    init : a pattern's name or weights to start from. The default is random, from 0 to 1 / C.
    seed : fixes the random start
    """

    def __init__(
        self,
        layout: LedLayout | int,
        patterns: int = 1,
        *,
        nonnegative: bool = False,
        init: Any = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.layout = layout if isinstance(layout, LedLayout) else LedLayout.plain(layout)
        self.nonnegative = nonnegative
        patterns = whole_number("patterns", patterns, 1)
        if init is None:
            rows = [Illuminate("random", seed=seed * patterns + k) for k in range(patterns)]
            start = torch.cat([torch.tensor(row.weights(self.layout)) for row in rows])
            start /= len(self.layout)
        else:
            start = torch.tensor(Illuminate(init, seed=seed).weights(self.layout))
        if patterns > 1 and len(start) not in (1, patterns):
            raise ValueError(f"init has {len(start)} patterns, but patterns is {patterns}")
        if nonnegative and (start < 0).any():
            raise ValueError("init has negative weights, which nonnegative=True rules out")
        self.raw_weights = nn.Parameter(start.expand(max(patterns, len(start)), -1).clone())

    @property
    def weights(self) -> Tensor:
        """The (K, C) weights that the layer applies."""
        raw = self.raw_weights
        # Unlike abs and relu, this has a gradient at 0, so an LED that is off can come on.
        return torch.where(raw >= 0, raw, -raw) if self.nonnegative else raw

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 3 or x.shape[-3] != len(self.layout):
            raise ValueError(
                f"LearnedIllumination expects (B, {len(self.layout)}, H, W), got {tuple(x.shape)}"
            )
        return (self.weights.unsqueeze(0) @ x.flatten(-2)).reshape(*x.shape[:-3], -1, *x.shape[-2:])

    def plot(self) -> Figure:
        """Return a figure of the weights on the board: a row per pattern, a column per colour."""
        weights = self.weights.detach().cpu().float().numpy()
        figure, axes = new_figure(len(weights), self.layout.colors)
        for number, (row, pattern) in enumerate(zip(axes, weights, strict=True)):
            draw_board(row, self.layout, pattern, f"pattern {number}")
        return figure
