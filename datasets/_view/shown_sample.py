"""One sample as it is shown to a user: its true values, and what is known of it in words."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._core.columns import shown_columns
from multiled.datasets._core.labels import QUALITY_COLUMN
from multiled.datasets._core.own_functions import survey
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._core.sample_fields import tile_places
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields.findings import counts_exposures, findings_of, numbered
from multiled.datasets._fields.table import CAUSE_COLUMN, THINNER_COLUMN
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import counted, printable
from multiled.transforms._geometry.lattice import NO_PLACE
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.layout_words import color_name
from multiled.transforms._program.plan import BLANK
from multiled.transforms._program.steps import TakeChannels
from multiled.transforms.optics._fit.faults import Findings
from multiled.transforms.optics._fit.quality import BAD_FRAME, LOW_QUALITY

SATURATED, DEAD, COPIED, MISFIT = "saturated", "dead", "copied", "not explained by the label"
_BLOCK_VALUES = 2**19
_LONGEST_VALUE = 60


@dataclasses.dataclass(frozen=True, eq=False)
class ShownSample:
    """A sample of a data set. Its stack has the stored values, unless a transform changes them."""

    samples: Samples
    index: int
    layout: LedLayout
    stack: Array
    label: Array
    label_names: list[str] | None
    # The stored channel behind each channel; None if transforms do more than choose channels.
    stored_channels: Array | None

    @classmethod
    def of(cls, pipeline: Pipeline, index: int, x: Tensor, y: Tensor) -> ShownSample:
        """Take the sample `(x, y)`, which is number `index` of a pipeline."""
        samples, stack, channels = pipeline.samples, x.numpy(), _stored_channels(pipeline)
        index = int(index) % len(samples)
        if channels is not None:
            stack = samples.stacks.take(samples.rows[[index]])[0]
            if not np.array_equal(channels, np.arange(len(stack))):
                stack = stack[channels]
            stack[channels == BLANK] = 0
        names = None
        if samples.label_planes:  # A plane that a user's function has changed loses its name.
            sample = pipeline.over(samples.subset(np.array([index])))
            names = survey(sample, calls=32).plane_names()
        return cls(samples, index, pipeline.layout, stack, y.numpy(), names, channels)

    @classmethod
    def read(cls, pipeline: Pipeline, index: int) -> ShownSample:
        """Read a sample. Where the stored values are shown, no converted stack is made."""
        is_stored = _stored_channels(pipeline) is not None
        reader = (
            pipeline.with_steps([TakeChannels(np.zeros(1, np.int64))]) if is_stored else pipeline
        )
        (x,), (y,) = reader.sample(0, index)
        return cls.of(pipeline, index, x, y)

    def blocks(self, channels: Array) -> Iterator[tuple[slice, Tensor]]:
        """Yield some frames as floats, a few at a time. numpy is slow with float16."""
        step = max(1, _BLOCK_VALUES // self.stack[0].size)
        is_wide = self.stack.itemsize > 2 and self.stack.dtype != np.float32
        for first in range(0, len(channels), step):
            frames = self.stack[channels[first : first + step]]
            floats = (
                frames if frames.dtype == np.float16 else frames.astype("f8" if is_wide else "f4")
            )
            block = torch.from_numpy(floats)
            yield slice(first, first + step), block if is_wide else block.float()

    @functools.cached_property
    def means(self) -> Array:
        blocks = self.blocks(np.arange(len(self.stack)))
        return torch.cat([block.mean(2).double().mean(1) for _, block in blocks]).numpy()

    @property
    def row(self) -> int:
        return int(self.samples.rows[self.index])

    @functools.cached_property
    def field(self) -> int | None:
        """Its row of the table of fields, if there is one."""
        fields = self.samples.fields
        return None if fields is None else int(fields.of_sample.take(np.array([self.row]))[0])

    @property
    def quality(self) -> float | None:
        """The label's score, if it has one."""
        score = self._columns.get(QUALITY_COLUMN)
        is_number = score is not None and score.ndim == 0 and score.dtype.kind in "iuf"
        return float(score) if score is not None and is_number and score == score else None

    @property
    def _scores_low(self) -> bool:
        return self.quality is not None and self.quality < LOW_QUALITY

    def _cause(self) -> str:
        """Say why the label scores low, as far as the solver could tell."""
        if cause := str(self.of_its_field(CAUSE_COLUMN) or ""):
            return f" {printable(cause)}."
        of_field = self.of_its_field("quality")
        if of_field is None or not of_field >= LOW_QUALITY:
            return ""
        return (
            f" Its whole field scores {of_field:.2f}, so only this place fits badly, as dust, a "
            "fold or a thick cell would."
        )

    @functools.cached_property
    def _findings(self) -> Findings:
        return findings_of(self.samples.fields, self.field)

    def _stored_faults(self) -> dict[str, Array]:
        found = self._findings
        channels = found.saturated_leds, found.dead_leds, found.copied_leds
        kinds = zip((SATURATED, DEAD, COPIED), channels, strict=True)
        return {kind: some for kind, some in kinds if len(some)}

    def faults(self) -> dict[int, str]:
        """Return what is wrong with each channel, where that can be followed."""
        if self.stored_channels is None:
            return {}
        found = {} if counts_exposures(self.samples.layout) else self._stored_faults()
        if (
            self._scores_low
            and self.quality
            and (misfits := self.of_its_field("misfits")) is not None
        ):
            found = {MISFIT: np.flatnonzero(misfits > BAD_FRAME), **found}
        return {
            channel: kind
            for kind, stored in found.items()
            for channel in np.flatnonzero(np.isin(self.stored_channels, stored)).tolist()
        }

    def stuck_pixels(self) -> Array:
        """Return the (n, 2) rows and columns of those that the import found in this tile."""
        if self.stored_channels is None:
            return np.zeros((0, 2), np.int64)
        places = tile_places(self.samples.columns, np.array([self.row]))
        pixels = self._findings.stuck_pixels - (0 if places is None else places[1][0])
        inside: Array = pixels[((pixels >= 0) & (pixels < self.stack.shape[1:])).all(axis=1)]
        return inside

    def title(self) -> str:
        kind = "Simulated sample" if self.samples.simulated else "Sample"
        label, title = self.label, f"{kind} {self.index}"
        if self.samples.labels.public_kind == "class" and label.size == 1:
            names, number = self.samples.class_names or (), int(label.item())
            name = f" ({printable(names[number])})" if 0 <= number < len(names) else ""
            return f"{title}, class {number}{name}"
        if self.samples.labels.public_kind == "value":
            return f"{title}, label {np.array2string(label.ravel(), precision=4, threshold=6)}"
        return title

    def facts(self) -> dict[str, str]:
        """Return its columns as text, such as its source and its patient."""
        texts = {printable(name): _as_text(value) for name, value in self._columns.items()}
        if self.quality is not None:
            texts[QUALITY_COLUMN] = f"{self.quality:.4g}"
        return {name: text for name, text in texts.items() if text}

    def warnings(self) -> list[str]:
        """Return sentences on what the import found wrong with it, and on a bad label."""
        noun = "exposure" if counts_exposures(self.samples.layout) else "LED"
        found = [f"{numbered(noun, some)} {kind}" for kind, some in self._stored_faults().items()]
        count = len(self._findings.stuck_pixels)
        found += [counted(count, "stuck pixel")] * (count > 0)
        found += ["a colour camera's Bayer mosaic"] * self._findings.mosaic
        stored = list(range(len(self.samples.layout)))
        is_as_stored = self.stored_channels is not None and self.stored_channels.tolist() == stored
        where = "this sample's field" + ", before the transforms" * (not is_as_stored)
        sentences = [f"The import found in {where}: {'; '.join(found)}."] if found else []
        doubtful = np.flatnonzero(~np.isfinite(self.means))
        if len(broken := doubtful[~np.isfinite(self.stack[doubtful]).all(axis=(1, 2))]):
            sentences.append(f"Some pixels of {numbered('frame', broken)} are NaN or infinite.")
        if self._scores_low:
            sentences.append(
                f"This label's quality is {self.quality:.2f}. Below {LOW_QUALITY} it may be wrong."
                f"{self._cause()}"
            )
        if self.of_its_field(THINNER_COLUMN) == 1:
            sentences.append(
                "In this sample's field the specimen comes out thinner than its surroundings. If "
                "it is thicker, the phase has the wrong sign, which --half-turn changes when you "
                "reconstruct."
            )
        return sentences

    def of_its_field(self, column: str) -> Array | None:
        """Return its field's entry in a column of the table of fields, if there is that column."""
        fields, field = self.samples.fields, self.field
        if fields is None or field is None or column not in fields.columns:
            return None
        return np.asarray(fields.columns[column].take(np.array([field]))[0])

    @functools.cached_property
    def _columns(self) -> Mapping[str, Array]:
        rows = slice(self.row, self.row + 1)
        return {
            name: self.samples.columns[name].array.read(rows)[0, ...]
            for name in shown_columns(self.samples.columns)
        }


def _channel_noun(layout: LedLayout) -> str:
    """Return what users call a channel of this data."""
    are_leds = layout.leds is None and (layout.channel_names is None or layout.row is not None)
    return "LED" if are_leds else "Channel"


def channel_title(layout: LedLayout, channel: int) -> str:
    """Name a channel as in "LED 7 (row 1, column 2, 530 nm)"."""
    parts = [printable(layout.channel_names[channel])] if layout.channel_names else []
    if layout.row is not None and layout.col is not None and layout.row[channel] != NO_PLACE:
        parts.append(f"row {layout.row[channel]}, column {layout.col[channel]}")
    if layout.colors > 1:
        parts.append(color_name(layout, layout.color[channel]))
    return f"{_channel_noun(layout)} {channel}" + f" ({', '.join(parts)})" * bool(parts)


def _stored_channels(pipeline: Pipeline) -> Array | None:
    channels = np.arange(len(pipeline.samples.layout))
    for step in pipeline.steps:
        if not isinstance(step, TakeChannels):
            return None
        channels = np.where(step.channels == BLANK, BLANK, channels[step.channels])
    return channels


def _as_text(value: Array) -> str:
    if value.ndim:
        text = np.array2string(value.ravel(), precision=4, threshold=6)
    elif isinstance(item := value.item(), float):
        # All digits, since a number may name a patient.
        text = "" if item != item else np.format_float_positional(value.flat[0], trim="-")
    else:
        text = item.decode(errors="replace") if isinstance(item, bytes) else str(item)
    # Names of files differ at their ends.
    return printable(text if len(text) <= _LONGEST_VALUE else f"...{text[-_LONGEST_VALUE:]}")
