"""What stands for the checksum of a reconstructed label in a fingerprint.

Such labels differ in their last bits between machines, and so does all that a calibration fits. So
they count by their field's stacks, the board as it was declared, and the steps that led to them.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from multiled.datasets._data.field_table import NOT_KNOWN, FieldTable
from multiled.datasets._data.fingerprint import declared_geometry, digest
from multiled.datasets._engine.source import Source
from multiled.datasets._store.history import first_steps
from multiled.datasets._store.schema import Metadata
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.hashing import hashed

# These decide only which samples there are, and the samples count by themselves.
_ABOUT_SAMPLES = ("tile", "stride", "cover", "group", "val_fraction", "test_fraction", "split_seed")


@dataclasses.dataclass(frozen=True, eq=False)
class LabelChecksums:
    """The checksums of a store's labels, with a stand-in for each that a solver made."""

    of_labels: Source
    of_stacks: Source
    fields: FieldTable
    metadata: Metadata

    def take(self, rows: Array) -> Array:
        of_sample, stacks = self.fields.of_sample.read(), self.of_stacks.read()
        by_field = np.argsort(of_sample, kind="stable")
        tile_numbers = np.empty(len(stacks), np.int64)
        tile_numbers[by_field] = np.arange(len(stacks)) - np.searchsorted(
            of_sample[by_field], of_sample[by_field]
        )
        # A tile's label rests on its whole field, whichever splits the other tiles are in.
        inputs = hashed(*self.fields.column("size").T)
        np.add.at(inputs, of_sample, hashed(stacks, tile_numbers))

        found, steps = self.of_labels.take(rows), self.fields.column("labelled_by")[of_sample[rows]]
        for number in np.unique(steps[steps != NOT_KNOWN]).tolist():
            if self.metadata.history[number]["step"] == "reconstruct":
                solved, recipe = rows[steps == number], int(digest(self._recipe(number)), 16)
                found[steps == number] = hashed(
                    recipe, inputs[of_sample[solved]], tile_numbers[solved]
                )
        return found

    def _recipe(self, solve: int) -> list[Any]:
        """Describe all but the stacks that one reconstruction's labels rest on."""
        history, firsts = self.metadata.history, first_steps(self.metadata.history)
        board = declared_geometry(self.metadata.layout)
        for later in reversed(range(solve + 1, len(history))):
            replaced = history[later]["results"].get("replaced")
            if firsts[later] <= solve and isinstance(replaced, dict):
                board |= replaced
        recipe: list[Any] = [board, self.metadata.scale / self.metadata.divisor]
        for step in history[firsts[solve] : solve + 1]:
            settings = step["settings"]
            if step["step"] in ("calibrate", "reconstruct"):
                own = {name: one for name, one in settings.items() if name not in _ABOUT_SAMPLES}
                recipe.append([step["step"], step["method_version"], own])
            elif declared := {n: settings[n] for n in ("center", "rotation") if settings.get(n)}:
                recipe.append(declared)
        return recipe
