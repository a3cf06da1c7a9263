"""Where a user is in the data. It outlasts the page's controls, which are often made anew."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from multiled.datasets._core.dataset import LedDataset, pipeline_of
from multiled.datasets._view.data_warnings import AS_STORED, orders_of
from multiled.datasets._view.explorer.catalog import Catalog, Opened
from multiled.datasets._view.explorer.patterns import opening_pattern
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.choices import Pattern


class Place:
    """The chosen data, split, order, sample, frame and pattern of one tab of the browser."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.label = next(iter(catalog.entries))
        self.opened: Opened | None = None
        self.split, self.order, self.sample = "all", AS_STORED, 0
        # None leaves the choice to the page, which takes a faulty frame if there is one.
        self.frame: int | None = None
        self.pattern: Pattern = "all"
        # What has happened to the open data since it was chosen.
        self.news = ""
        self._orders: dict[str, dict[str, Array]] = {}

    @property
    def labels(self) -> list[str]:
        """What there is to choose. The open data stays in the list if its file goes."""
        return list(dict.fromkeys([*self.catalog.entries, self.label]))

    @property
    def dataset(self) -> LedDataset | None:
        return None if self.opened is None else self.opened.splits.get(self.split)

    @property
    def splits(self) -> list[str]:
        return list(self._orders) or [self.split]

    @property
    def orders(self) -> list[str]:
        return list(self._orders.get("all", [self.order]))

    @property
    def sequence(self) -> Array:
        """The numbers of the split's samples, in the chosen order."""
        if not (orders := self._orders.get(self.split)):
            return np.zeros(1, np.int64)
        return orders.get(self.order, orders[AS_STORED])

    @property
    def rank(self) -> int:
        return int(np.argmax(self.sequence == self.sample))

    def is_behind(self) -> bool:
        """Whether the folder or the open data has changed."""
        return self.catalog.look_again() or (self.opened is not None and self.opened.has_changed())

    def open(self, label: str) -> Opened:
        """Go to the start of other data. In the same data, stay, but read its files anew."""
        before = (
            self.opened if label == self.label and self.opened and not self.opened.is_gone else None
        )
        if before is not None and not before.has_changed():
            return before
        entry = before.entry if before else self.catalog.entries.get(label)
        self.label = label
        self.opened = opened = self.catalog.open(entry) if entry else self.catalog.gone(label)
        self._orders = {
            name: orders_of(pipeline_of(dataset).samples) for name, dataset in opened.splits.items()
        }
        if before is None:
            self.split, self.order, self.sample, self.frame = "all", AS_STORED, 0, None
            self.pattern, self.news = opening_pattern(opened), ""
        elif not opened.splits:  # it may be half copied, so the place is kept for later
            self.news = ""
        else:
            self.news = f"{label} has changed on disk, and the page shows it as it is now."
            self._stay_within(opened)
        return opened

    def as_query(self) -> dict[str, str]:
        """Return what the page's address holds, so that a reload comes back here."""
        known = {
            "data": self.label,
            "split": self.split,
            "order": self.order,
            "sample": self.sample,
        }
        return {name: str(value) for name, value in known.items()}

    def resume(self, query: Mapping[str, object]) -> None:
        """Go as near to the place of `as_query`, and to any frame, as the data now allows."""
        if "data" not in query:
            return
        opened = self.open(str(query["data"]))
        if opened.splits:
            self.split, self.order = str(query.get("split", "all")), str(query.get("order"))
            self.sample, self.frame = _number(query.get("sample")) or 0, _number(query.get("frame"))
            self._stay_within(opened)

    def _stay_within(self, opened: Opened) -> None:
        if self.split not in self.splits:
            self.news += f" It has no {self.split} split any more."
            self.split = "all"
        if self.order not in self.orders:
            self.order = AS_STORED
        if self.sample >= len(self.sequence):
            self.news += f" It has no sample {self.sample} any more, so this is its last."
            self.sample = len(self.sequence) - 1
        if self.frame is not None and self.frame >= opened.splits["all"].num_leds:
            self.frame = None

    def choose(self, split: str, order: str) -> None:
        """Go to the first sample of a split, in an order."""
        self.split, self.order = split, order
        self.go_to(self.sequence[0])
        if order != AS_STORED:
            self.frame = None

    def go_to(self, sample: float | None) -> None:
        """Take a typed number. An emptied box changes nothing."""
        if sample is not None:
            self.sample, self.news = int(np.clip(sample, 0, len(self.sequence) - 1)), ""

    def show_frame(self, frame: float | None) -> None:
        """Take a typed or a clicked number, which may be of data that has just been left."""
        if frame is not None and self.dataset is not None:
            self.frame = int(np.clip(frame, 0, self.dataset.num_leds - 1))

    def step(self, by: int) -> None:
        """Go forward or back in the chosen order, and stop at its ends."""
        self.go_to(self.sequence[np.clip(self.rank + by, 0, len(self.sequence) - 1)])
        if self.order != AS_STORED:
            self.frame = None


def _number(given: object) -> int | None:
    return int(text) if (text := str(given)).isdecimal() and len(text) < 12 else None
