"""From a task's name and the user's options to data sets and loaders."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from multiled.datasets._arrays.conversions import check_scale
from multiled.datasets._arrays.source import Source
from multiled.datasets._arrays.storage import STORAGES, stored_as
from multiled.datasets._core.dataset import LedDataset, dataset_of
from multiled.datasets._core.groups import column_groups, shows_one_place
from multiled.datasets._core.labels import Labels
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._core.samples import Samples, check_alike, joined
from multiled.datasets._core.splits import SPLITS, SplitRule
from multiled.datasets._loading.destinations import checked_device
from multiled.datasets._loading.loader import Loader
from multiled.datasets._remote.array import RemoteArray
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._store.about import abouts_of
from multiled.datasets._store.schema import About
from multiled.datasets._tasks.options import LoaderOptions, SplitOptions, take
from multiled.datasets._tasks.quality import QualityFilter
from multiled.datasets._tasks.sources import (
    DatasetSource,
    DataSource,
    TaskOrData,
    TaskSource,
    resolve,
)
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of, positive_number, whole_number
from multiled.transforms._base.choices import ShiftMode
from multiled.transforms._base.errors import InputError, OptionError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option_of_another_command
from multiled.transforms._geometry.brightness import Brightness
from multiled.transforms._geometry.derived_layouts import with_names, with_order
from multiled.transforms._geometry.layout import LedLayout, layout_for
from multiled.transforms._ops.shift import RandomShift, Shift
from multiled.transforms._program.binding import Transforms, flattened


class SimulatedDataWarning(UserWarning):
    """The data that was opened comes from the simulator.

    Examples
    --------
    >>> import warnings
    >>> from multiled.datasets import SimulatedDataWarning
    >>> warnings.simplefilter("error", SimulatedDataWarning)  # in a run that must be on real data
    """


class TaskData:
    """A task or a store, opened with the data options of `make_loaders`.

    `choose_level` gives the level for a user who has not, in place of the source's own default.
    """

    def __init__(
        self,
        task: TaskOrData,
        root: PathLike | None = None,
        choose_level: Callable[[DataSource], int | None] | None = None,
        /,
        *,
        download: bool = False,
        cache_size: int | float | str | None = None,
        shift: str | None = "",
        shift_mode: ShiftMode = "crop",
        random_shift: int = 0,
        min_quality: float | None = None,
        led_order: str | None = None,
        seed: int = 0,
        layout: LedLayout | None = None,
        trust_geometry: bool = False,
        scale: float | None = None,
        transform: Transforms = None,
        train_transform: Transforms = None,
        storage: str = "auto",
        verify: bool = True,
        progress: bool = True,
        task_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        moved = Shift(shift, shift_mode)
        fixed = moved if moved.code else None
        drawn = RandomShift(random_shift) if whole_number("random_shift", random_shift) else None
        self._transforms = flattened([fixed, transform])
        self._train_transforms = flattened([fixed, drawn, transform, train_transform])
        self._seed = whole_number("seed", seed, None)
        self._layout, self._led_order, self._trust_geometry = layout, led_order, trust_geometry
        self._scale = None if scale is None else positive_number("scale", scale)
        self._storage, self._progress = one_of("storage", storage, STORAGES), progress
        if not isinstance(verify, bool | np.bool_):  # None, say, must not turn the check off
            raise OptionError(f"verify must be True or False, got {verify!r}")
        rule = SplitRule(**take(options, SplitOptions))
        self._drawn_by = rule.group
        own = {**options, **(task_options or {}), "led_order": led_order}
        self.source = resolve(
            task,
            root,
            own,
            download=download,
            cache_size=cache_size,
            progress=progress,
            verify=verify,
        )
        self._quality = QualityFilter(min_quality, self.source.name)
        self.contents = self.source.open(choose_level(self.source) if choose_level else None)
        store = self.source.store
        self.all_samples, self.splits = self.contents.all_samples, self.contents.splits
        is_open = isinstance(self.source, DatasetSource)
        if isinstance(self.source, DatasetSource):
            earlier = self.source.pipeline
            self._transforms = (*earlier.transforms_for_val, *self._transforms)
            self._train_transforms = (*earlier.transforms, *self._train_transforms)
        if self.all_samples is not None and self.all_samples.simulated and not is_open:
            warn(f"{self.source} holds simulated data, not measurements.", SimulatedDataWarning)
        if rule.given or not self.splits:
            self.splits = self._drawn_splits(rule)
        if self._scale and store and (known_range := store.metadata.value_range):
            check_scale("scale", self._scale, max(map(abs, known_range)))
        self._brightness: Brightness | None = None
        self._in_storage: dict[Source, Source] = {}

    def _drawn_splits(self, rule: SplitRule) -> Mapping[str, Samples]:
        if self.all_samples is not None and not self.splits:
            return rule.apply(self.all_samples)
        regroups = rule.folds or rule.group or rule.stratify
        if self.all_samples is None or self.all_samples.group is None or not regroups:
            remedy = (
                "Leave it out."
                if self.all_samples is None or self.all_samples.group is None
                else "Import again, or draw train and val anew with folds=, group= or stratify=."
            )
            raise OptionError(
                f"{', '.join(rule.given)} does not apply to {self.source.name!r}, whose splits are "
                f"fixed by its files. {remedy}"
            )
        if rule.group is not None and "test" in self.splits:
            _check_apart_from_test(self.all_samples, self.splits["test"], rule.group)
        pool = [self.splits[split].rows for split in ("train", "val") if split in self.splits]
        if not pool:
            raise InputError(f"All samples of {self.source} are in test, which is never drawn anew")
        return {**self.splits, **rule.apply(self.all_samples.subset(np.sort(np.concatenate(pool))))}

    def has_split(self, split: str) -> bool:
        return split in self.splits or self.source.extra_split(split) is not None

    def _split(self, split: str) -> Samples:
        # Not `in`: a task with a file for each split says which file it looked for.
        for find in (self.splits.get, self.source.extra_split):
            if (samples := find(split)) is not None:
                return samples
        raise InputError(
            f"{self.source.name!r} has no {split} split, only {', '.join(self.splits)} and all"
        )

    def samples(self, split: str) -> Samples:
        """Return a split as it is stored, with the user's layout and scale."""
        if split == "all":
            samples = self.all_samples or joined(
                [self.splits[split] for split in SPLITS if split in self.splits]
            )
        else:
            samples = self._split(split)
        if not len(samples):
            remedy = "Change val_fraction"
            if sum(map(len, self.splits.values())) == 1:
                remedy = f"Import again in tiles, as with {option_of_another_command('tile', 32)}"
            elif self.all_samples and self.all_samples.group and shows_one_place(self.all_samples):
                remedy = "All show one field, which stays whole. Open its store's own splits"
            raise InputError(
                f"The {split} split of {self.source.name!r} is empty: there are too few samples or "
                f'groups. {remedy}, or use get_dataset(..., split="all").'
            )
        samples = self._quality.apply(samples, split)
        layout = samples.layout
        if self._layout is not None:
            given = layout_for(len(layout), self._layout)
            layout = with_names(given, {**layout.named, **given.named})
        if self._led_order is not None:
            layout = with_order(layout, self._led_order)
        scale, drawn_by = self._scale or samples.scale, self._drawn_by or samples.drawn_by
        trusts = self._trust_geometry or samples.trust_geometry
        return samples.replace(layout=layout, scale=scale, drawn_by=drawn_by, trust_geometry=trusts)

    @property
    def about(self) -> list[About]:
        """Whose the data is, as far as that is known."""
        if isinstance(self.source, TaskSource):
            return [*filter(None, [self.source.task.about])]
        return abouts_of(self.source.store.history) if self.source.store else []

    def dataset(self, split: str) -> LedDataset:
        """Return the split that a user names."""
        return self.datasets(one_of("split", split, (*SPLITS, "all")))[0]

    def datasets(self, *splits: str) -> list[LedDataset]:
        chosen = [self.samples(split) for split in splits]
        check_alike(chosen)
        # Bound before any data is loaded, so that a mistake is reported at once.
        pipelines = [
            self._bound(split, samples) for split, samples in zip(splits, chosen, strict=True)
        ]
        return [dataset_of(pipeline.over(self._stored(pipeline.samples))) for pipeline in pipelines]

    def _bound(self, split: str, samples: Samples) -> Pipeline:
        if self._brightness is None:
            # Measured once, on the same samples, so that all splits agree on which LEDs are bright.
            probe = functools.partial(_probe, self.contents.splits, self.all_samples or samples)
            self._brightness = Brightness(probe, samples.layout)
        transforms = self._train_transforms if split == "train" else self._transforms
        pipeline = Pipeline(samples, transforms, self._brightness, self._seed)
        pipeline.transforms_for_val = (*samples.own_transforms, *self._transforms)
        return pipeline

    def _stored(self, samples: Samples) -> Samples:
        def stored(source: Source) -> Source:
            if source not in self._in_storage:
                self._in_storage[source] = stored_as(self._storage, source, self._progress)
            return self._in_storage[source]

        labels = samples.labels
        for array in (samples.stacks.array, labels.source.array):
            if isinstance(array, RemoteArray):
                array.mark_split(samples.rows)
        if self._storage == "ram" and labels.classes is None:
            labels = Labels(stored(labels.source), labels.kind)
        on_device = self._storage == "device" or (self._storage == "auto" and samples.on_device)
        return samples.replace(stacks=stored(samples.stacks), labels=labels, on_device=on_device)


class TaskLoaders:
    """A task, opened with all the options of `make_loaders`."""

    def __init__(self, task: TaskOrData, root: PathLike | None = None, **options: Any) -> None:
        whole_number("batch_size", options["batch_size"], 1)
        if options.get("device") is not None:
            checked_device(options["device"])
        shared = {"batch_size": options.pop("batch_size"), "seed": options.get("seed", 0)}
        self.options = take(options, LoaderOptions) | shared
        self.data = TaskData(task, root, **options)

    def loaders(self, *splits: str) -> list[Loader]:
        return [
            self.loader(split, dataset, "pad" if split == "train" else "exact")
            for split, dataset in zip(splits, self.data.datasets(*splits), strict=True)
        ]

    def loader(self, split: str, dataset: LedDataset, usual_shard: str, **changes: Any) -> Loader:
        """Return the loader of a split's data set, with the user's options."""
        options = {"shuffle": True, "shard": usual_shard, **self.options, **changes}
        if split != "train":
            options |= {"shuffle": False, "drop_last": False, "balanced": False, "repeats": 1}
        return Loader(dataset, **options)


def finest_level(source: DataSource) -> int | None:
    return max(source.levels(), default=None)


def _check_apart_from_test(all_samples: Samples, test: Samples, column: str) -> None:
    groups, in_test = column_groups(all_samples, column), np.isin(all_samples.rows, test.rows)
    if count := len(np.intersect1d(groups[in_test], groups[~in_test])):
        raise InputError(
            f"The test split is never drawn anew, and shares {count} groups of {column!r} with "
            "train and val. To keep them apart, import again with "
            f"{option_of_another_command('group', column)}."
        )


def _probe(recorded_splits: Mapping[str, Samples], otherwise: Samples) -> Array:
    has_train = "train" in recorded_splits
    return (recorded_splits["train"] if has_train else otherwise).probe()
