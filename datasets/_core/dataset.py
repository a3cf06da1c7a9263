"""The data set, and torch's Subset and ConcatDataset of it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset

from multiled.datasets._arrays.source import Source
from multiled.datasets._core.collating import Collator, UnreadSamples, collated
from multiled.datasets._core.columns import as_columns, column_values, shown_columns
from multiled.datasets._core.fetching import HiddenFromWrappers
from multiled.datasets._core.fingerprint import fingerprint_of
from multiled.datasets._core.labels import Labels
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._core.samples import Samples, joined
from multiled.datasets._core.shared_epoch import SharedEpoch
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of, whole_number
from multiled.transforms._base.choices import LabelKind, ShiftMode
from multiled.transforms._base.errors import InputError, InputTypeError
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._ops.shift import Shift
from multiled.transforms._program.binding import Transforms, describe, flattened
from multiled.transforms._program.spec import LABEL_KINDS, UNDECLARED
from multiled.transforms._program.transform import Transform

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LedDataset(Dataset[tuple[Tensor, Tensor]]):
    """A map-style data set of stacks. ``ds[i]`` is ``(x, y)`` in new memory, `x` in float32.

    Parameters
    ----------
    x : (N, C, H, W) array or tensor of real numbers
        It is never copied or changed, and may be mapped from a file, or an h5py dataset.
    y : (N, ...) array or tensor, optional
        A label for each sample.
    layout : LedLayout, optional
        The LED behind each channel.
    label_kind : {"class", "image", "mask", "value"}, optional
        Classes become int64, also from a column, one-hot rows or whole floats. Images become floats
        and masks int64, and both follow flips and crops. Values are left alone. Undeclared, 1-D
        integers are classes and the rest values.
    transform : transform or list, optional
        Built-in transforms, and functions of one sample's ``(x, y)``.
    seed : int
        Fixes the draws of random transforms.
    columns : mapping of (N, ...) arrays, optional
        More about each sample, by name, for a loader's `extras` and for grouped splits.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import LedDataset
    >>> from multiled.transforms import LedLayout, Shift
    >>> ds = LedDataset(np.ones((6, 9, 4, 4)), layout=LedLayout.grid(3, 3), transform=Shift("N1"))
    >>> len(ds), ds.num_leds, tuple(ds[0][0].shape)
    (6, 6, (6, 4, 4))
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        *,
        layout: LedLayout | None = None,
        label_kind: LabelKind | None = None,
        transform: Transforms = None,
        seed: int = 0,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        kind = UNDECLARED if label_kind is None else one_of("label_kind", label_kind, LABEL_KINDS)
        if y is None and label_kind is not None:
            raise InputError(f"label_kind={label_kind!r} describes y, but no y was given")
        labels = None if y is None else Labels(Source(y, "y"), kind)
        samples = Samples.of(Source(x, "x"), labels, layout, columns=as_columns(columns))
        self._serve(Pipeline(samples, flattened(transform), samples.brightness(), seed))

    def _serve(self, pipeline: Pipeline) -> None:
        self._pipeline, self._epoch = pipeline, SharedEpoch()

    @functools.cached_property
    def _collator(self) -> Collator:
        return Collator(self._pipeline)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_collator"}
        # So that a shallow copy, too, has an epoch of its own.
        return state | {"_epoch": self._epoch.for_copy()}

    @property
    def layout(self) -> LedLayout:
        """The layout of the channels that are returned."""
        return self._pipeline.layout

    @property
    def num_leds(self) -> int:
        """The number of channels that are returned, colours included."""
        return len(self.layout)

    @property
    def label_kind(self) -> str | None:
        """``class``, ``image``, ``mask`` or ``value``; None without labels."""
        return self._pipeline.samples.labels.public_kind

    @property
    def labels(self) -> Array | None:
        """All labels, before any transform and without reading a stack; None if there are none."""
        samples = self._pipeline.samples
        if self.label_kind is None:
            return None
        return samples.labels.read(samples.rows, torch.float32).numpy()

    @property
    def indices(self) -> Array:
        """Each sample's row in the stored array."""
        return self._pipeline.samples.rows.copy()

    @property
    def columns(self) -> dict[str, Array]:
        """The per-sample columns, aligned with this data set."""
        samples = self._pipeline.samples
        return {
            name: column_values(samples.columns, name, samples.rows)
            for name in shown_columns(samples.columns)
        }

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The name of each class, if the labels were imported as text."""
        return self._pipeline.samples.class_names

    @property
    def simulated(self) -> bool:
        """Whether the data comes from the simulator."""
        return self._pipeline.samples.simulated

    @property
    def fingerprint(self) -> str:
        """A short text that is the same wherever the values, labels, order and transforms are.

        A store's comes from its checksums. Any other data is read for it, as is data that goes
        through a function of your own. If such a function is random, `InputError` is raised.
        """
        return fingerprint_of(self._pipeline)

    def __len__(self) -> int:
        return len(self._pipeline.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        (place,) = self._places([index]).tolist()
        x, y = self._pipeline.sample(self._epoch.get(), place)
        return x[0], y[0]

    @HiddenFromWrappers
    def __getitems__(self, indices: Sequence[int]) -> UnreadSamples:
        """Return several samples, and leave the work to `collate` if they go there."""
        return UnreadSamples(self._collator, self._epoch.get(), self._places(indices))

    def __dir__(self) -> list[str]:
        # A wrapper may copy all that is listed, so a hidden attribute is not.
        return [name for name in super().__dir__() if name != "__getitems__" or hasattr(self, name)]

    def _places(self, indices: Sequence[int]) -> Array:
        count, numbers = len(self), list(map(operator.index, indices))
        for extreme in (min(numbers, default=0), max(numbers, default=0)):
            if not -count <= extreme < count:
                raise IndexError(f"index {extreme} is out of range for {count} samples")
        return np.array(numbers, np.int64) % count

    @staticmethod
    def collate(
        samples: Sequence[Any],
        *,
        dtype: torch.dtype = torch.float32,
        extras: str | Sequence[str] = (),
        fill_missing: float | None = None,
    ) -> Any:
        """Make a stock ``DataLoader``'s batch in one go. Pass it as ``collate_fn``.

        Parameters
        ----------
        samples : list
            What the ``DataLoader`` has fetched.
        dtype, extras, fill_missing
            As in `Loader`. Bind them with ``functools.partial``. Under a ``Subset``, the extra
            ``index`` counts in the `LedDataset` inside it.

        Returns
        -------
        Batch
            The values that the default ``collate_fn`` gives. Samples that are no pairs, such as a
            wrapper's dicts, come just as it gives them, and not as a `Batch`.

        Examples
        --------
        >>> import numpy as np
        >>> from torch.utils.data import DataLoader
        >>> from multiled.datasets import LedDataset
        >>> dataset = LedDataset(np.ones((3, 9, 4, 4)), [0, 1, 0])
        >>> [y.tolist() for x, y in DataLoader(dataset, batch_size=2, collate_fn=dataset.collate)]
        [[0, 1], [0]]
        """
        return collated(samples, dtype, extras, fill_missing)

    def __repr__(self) -> str:
        shape = (self.num_leds, *self._pipeline.size)
        kind = "simulated samples" if self.simulated else "samples"
        return f"<LedDataset: {len(self)} {kind} of {shape}, label_kind={self.label_kind!r}>"

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of random transforms in ``ds[i]`` and in a ``DataLoader``.

        Its workers follow, also persistent ones. A `Loader` keeps an epoch of its own.

        Parameters
        ----------
        epoch : int
            From 0.
        """
        self._epoch.set(whole_number("epoch", epoch))

    def subset(self, indices: ArrayLike) -> LedDataset:
        """Take some of the samples.

        Parameters
        ----------
        indices : 1-D array of int or bool
            Their numbers, or a mask.

        Returns
        -------
        LedDataset
            One with the same data and transforms.
        """
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or chosen.dtype.kind not in "biu" or not len(self.indices[chosen]):
            raise InputError(f"indices must choose at least one sample by number, got {indices!r}")
        return dataset_of(self._pipeline.over(self._pipeline.samples.subset(chosen)))

    def plot(
        self,
        index: int = 0,
        *,
        led: int | None = None,
        shift: str | None = None,
        shift_mode: ShiftMode = "crop",
    ) -> Figure:
        """Draw one sample, with its images where their LEDs sit on the board.

        It also shows the label, each LED's brightness, and what the import found wrong.

        Parameters
        ----------
        index : int
            Which sample.
        led : int, optional
            A channel to draw large, with its histogram. By default it is the first that the import
            found wrong, if there is one.
        shift : str, optional
            Mark the channels that this `Shift` would drop.
        shift_mode : {"crop", "fill"}
            That shift's mode.

        Returns
        -------
        matplotlib.figure.Figure
            It needs no display and no closing, and a notebook shows it.
        """
        from multiled.datasets._view.sample_plot import plot_sample

        return plot_sample(self._pipeline, index, *self[index], Shift(shift, shift_mode), led)


def _ways_to_samples(kind: type) -> dict[str, object]:
    return {name: getattr(kind, name, None) for name in ("__getitem__", "__getitems__", "__len__")}


# Kept, so that a method that a user replaces on the class itself is noticed too.
_OWN_WAYS: dict[type, dict[str, object]] = {
    kind: _ways_to_samples(kind) for kind in (LedDataset, Subset, ConcatDataset)
}


# These two are the package's only way between a data set and its pipeline. They are no methods,
# since a data set's methods are public.
def dataset_of(pipeline: Pipeline) -> LedDataset:
    """Return the data set that serves a pipeline's samples."""
    dataset = LedDataset.__new__(LedDataset)
    dataset._serve(pipeline)  # noqa: SLF001
    return dataset


def pipeline_of(dataset: object) -> Pipeline:
    """Return the pipeline of a data set whose samples it truly makes."""
    if not isinstance(dataset, LedDataset):
        raise InputTypeError(
            f"expected a LedDataset, got {type(dataset).__name__}. Wrap arrays in "
            "LedDataset(x, y), and take part of one with dataset.subset(indices)."
        )
    check_not_overridden(dataset, LedDataset)
    return dataset._pipeline  # noqa: SLF001


def check_not_overridden(dataset: object, base: type) -> None:
    found = _ways_to_samples(type(dataset))
    # Of these, only __getitems__ takes effect as an attribute of the object.
    found["__getitems__"] = vars(dataset).get("__getitems__", found["__getitems__"])
    for method, own in _OWN_WAYS[base].items():
        if found[method] is not own:
            raise InputTypeError(
                f"{type(dataset).__name__} overrides {method}, which reading whole batches would "
                "pass over. Move that code into a transform, or use a torch DataLoader."
            )


def unwrapped(dataset: Any) -> Pipeline:
    """Return the pipeline of a `LedDataset`, or of any nesting of those wrappers around some."""
    if isinstance(dataset, Subset):
        check_not_overridden(dataset, Subset)
        whole, indices = unwrapped(dataset.dataset), np.asarray(dataset.indices)
        if indices.ndim != 1 or indices.dtype.kind not in "iu" or not len(indices):
            raise InputError("A Subset's indices must choose at least one sample, by number")
        return whole.over(whole.samples.subset(indices))
    if isinstance(dataset, ConcatDataset):
        check_not_overridden(dataset, ConcatDataset)
        parts = [unwrapped(part) for part in dataset.datasets]
        samples = joined([part.samples for part in parts])
        _check_same_transforms(parts)
        return parts[0].over(samples)
    return pipeline_of(dataset)


def unwrapped_alone(dataset: Any) -> Pipeline:
    """Return the pipeline of a `LedDataset` or a ``Subset``, for work that goes by its groups."""
    inner = dataset
    while isinstance(inner, Subset):
        inner = inner.dataset
    if isinstance(inner, ConcatDataset):
        raise InputTypeError(
            "The parts of a ConcatDataset each number their own fields and groups, so a LedDataset "
            "is needed here. Take each part by itself, or open their stores together as a list."
        )
    return unwrapped(dataset)


def _check_same_transforms(parts: Sequence[Pipeline]) -> None:
    def identities(part: Pipeline) -> list[object]:
        # Two functions of one name, such as lambdas, need not do the same.
        return [repr(step) if isinstance(step, Transform) else step for step in part.transforms]

    first = parts[0]
    for part in parts[1:]:
        if identities(part) != identities(first) or part.layout != first.layout:
            ours, theirs = (list(map(describe, each.transforms)) for each in (first, part))
            raise InputError(
                f"The parts of a ConcatDataset must have the very same transforms, with the same "
                f"LEDs left, but one has {ours} and another {theirs}. To take turns among loaders "
                "that differ, use roundrobin."
            )
