"""What an older store, given as ``like=``, settles for an import that carries it on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._arrays.checked import DamagedStoreError
from multiled.datasets._core.columns import (
    column_values,
    joined_with_twin,
    name_key,
    name_value,
    names_in,
    with_twin,
)
from multiled.datasets._core.groups import PLACE_COLUMNS
from multiled.datasets._core.sample_fields import tile_places
from multiled.datasets._core.splits import SPLITS, Fixed
from multiled.datasets._fields.findings import counts_exposures
from multiled.datasets._fields.grid import Tiling
from multiled.datasets._import.fields import Fields
from multiled.datasets._import.settings import Setting
from multiled.datasets._store.deriving import InputStore
from multiled.datasets._store.format import STACKS, RowChecksums
from multiled.datasets._store.history import (
    correcting_imports,
    later_settings,
    lineage,
    sign_settled_by,
)
from multiled.datasets._store.schema import conforms
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.coordinates import has_layer_channels
from multiled.transforms._program.spec import PICTURE_KINDS


def _present_settings(store: InputStore) -> dict[str, Any]:
    """Return the settings of an import whose samples would be like a store's, as it is now."""
    first = store.history[0]
    # An import has recorded all its settings, such as this one, since format version 2.
    is_recorded = first["step"] == "import" and "dtype" in first["settings"]
    settings = first["settings"] if is_recorded else _evident_settings(store)
    settings = settings | later_settings(store.history)
    if any(step["step"] == "reconstruct" and not step["output"] for step in lineage(store.history)):
        # Version 2 did not record how a reconstruction cut and split its samples.
        evident = _evident_settings(store)
        if "tile" in evident and evident["tile"] != settings.get("tile"):
            settings |= {"tile": evident["tile"], "stride": evident["stride"]}
        if bool(evident["test_fraction"]) != bool(settings.get("test_fraction")):
            settings["test_fraction"] = evident["test_fraction"]
    if settings.get("stride") == settings.get("tile"):
        settings["stride"] = None  # tiles that abut, also when they are given another size
    usual_group = "position" if store.metadata.has_positions else "field"
    group = store.samples.group
    return settings | {"group": None if group == usual_group else group}


def _evident_settings(store: InputStore) -> dict[str, Any]:
    """Return what shows in a store that records no settings, such as one of version 1."""
    samples, first = store.samples, store.history[0]
    sources = first["results"].get("sources") or [{}]
    settings = {
        "key": sources[0].get("key"),
        "axes": sources[0].get("axes"),
        "fill_nan": first["settings"].get("fill_nan"),
        "label_kind": samples.labels.kind,
        "level": store.store.levels or None,
        "scale": samples.scale,
        "dtype": "float32" if samples.stacks.dtype == np.float32 else "float16",
        "test_fraction": len(store.store.splits.get("test", ())) / len(samples),
    }
    if "source" in samples.columns:
        names = column_values(samples.columns, "source", samples.rows)
        settings["colors"] = max(1, len(sources) // len(np.unique(names)))
    places = tile_places(samples.columns, samples.rows)
    if places is not None and (corners := places[1]).any():
        settings |= {"tile": samples.stacks.shape[2], "stride": int(corners[corners > 0].min())}
    return settings


class OlderStore:
    def __init__(self, path: Path) -> None:
        self._store = InputStore(path)
        self.path, samples = path, self._store.samples
        self.level_range = self._store.metadata.level_range
        self.layout, self.class_names = samples.layout, samples.class_names
        self.fields = self._store.store.fields
        # Whether it has no sign of the phase to hand on. Before version 4, the convention held.
        self.has_open_sign = self.layout.orientation is None or (
            self._store.store.version >= 4 and not sign_settled_by(self._store.history)
        )
        self.factor = samples.scale / samples.stacks.divisor  # from stored values to a loader's
        # The settings of each import that went into it.
        steps = correcting_imports(self._store.history)
        self.imports = [step["settings"] for step in steps]
        # What their files said, and the exposure times that their values stand for.
        results = [step["results"] for step in steps]
        self.pixel_sizes = [size for found in results for size in found.get("pixel_sizes", ())]
        self.exposure_times = list(
            {(*found.get("exposure_times", ()),) for found in results} - {()}
        )
        self.is_divided_by_times = any(found.get("divided_by_times") for found in results)
        # Whether its channels are the pictures themselves, under a file of patterns.
        first = (self.layout.channel_names or [""])[0]
        self.has_exposures = (
            self.layout.leds is not None
            and first.startswith(("pattern ", "exposure "))
            and not has_layer_channels(self.layout)
        )
        recorded = (samples.group, *samples.other_groups)
        self.groups = [name for name in recorded if name and name not in PLACE_COLUMNS]
        self._given: Mapping[str, Any] = {}
        self.is_for_export = False
        self._splits_of_copies: dict[int, str] = {}

    def settings(
        self, known: Mapping[str, Setting], given: Mapping[str, Any], is_for_export: bool
    ) -> dict[str, Any]:
        """Return the store's settings, as far as they suit an import with the given options."""
        own, self._given = _present_settings(self._store), given
        if "cells" in given:
            own |= {"stride": None, "cover": None}
        elif own.get("cells") and "tile" not in given:
            raise InputError(
                f"The samples of {self.path} are cells. Pass those of these sources as "
                f"{option('cells')}, or {option('tile')} to cut the whole fields."
            )
        own = {name: value for name, value in own.items() if name in known and value is not None}
        for name, value in own.items():
            if not conforms(value, known[name].recorded_as):
                raise DamagedStoreError(self.path, f"its setting {name} is {value!r:.60}")
        tile = given.get("tile")
        if isinstance(tile, Integral) and own.get("tile") != tile and own.get("stride", 0) > tile:
            del own["stride"]  # it was meant for other tiles, and would leave gaps between these
        has_table = "labels" in given or "cells" in given
        kinds = PICTURE_KINDS if given.get("targets") else ("class", "value") * has_table
        if own.get("label_kind") not in kinds:  # these sources have other labels, or none yet
            own |= {"label_kind": None, "level": None}
        self.is_for_export = is_for_export
        if is_for_export:  # which has what a loader gave: arranged, cropped, corrected and scaled
            done = ["colors", "key", "axes", "plane", "bayer", "name_pattern", "crop"]
            done += ["gamma", "exposure", "scale"]
            return {name: value for name, value in own.items() if name not in done}
        if counts_exposures(self.layout) and "patterns" not in given:
            raise InputError(
                f"The channels of {self.path} were made from the pictures under some patterns. "
                f"Pass {option('patterns')} with the same file again."
            )
        for name in ("dark", "flat"):
            if name not in given and any(settings.get(name) for settings in self.imports):
                raise InputError(
                    f"{self.path} was corrected with a {name} frame. Pass these sources' own as "
                    f"{option(name)}, or {option(name, 'none')} if they need none."
                )
        if "gamma" not in given and len({str(one.get("gamma", 1.0)) for one in self.imports}) > 1:
            raise InputError(
                f"The parts of {self.path} had different curves undone. Pass {option('gamma')} "
                "with that of these sources, or with 1 for none."
            )
        exposures = [np.ravel(settings.get("exposure") or 1) for settings in self.imports]
        longest = max(map(len, exposures), default=0)
        if "exposure" not in given and len({(*np.resize(one, longest),) for one in exposures}) > 1:
            raise InputError(
                f"The parts of {self.path} were corrected for different exposures. Pass "
                f"{option('exposure')} with those of these sources, or with 1 for no correction."
            )
        return own

    def find_copies(self, fields: Fields, tiling: Tiling) -> None:
        """Note the fields of an export that this store has, so that they keep their splits."""
        checksums, splits = self._store.store.checksums[STACKS], self._store.split_of_samples()
        known = dict(zip(checksums.read().tolist(), splits.tolist(), strict=True))
        rows = RowChecksums((len(tiling), fields.shape[1], *tiling.size))
        for block in fields.blocks():
            with np.errstate(over="ignore", invalid="ignore"):
                values = block.values.astype(self._store.samples.stacks.dtype)
            for sample, tiles in tiling.cut(block.field, values):
                for row, checksum in rows.add(sample, np.ascontiguousarray(tiles)).items():
                    if split := known.get(checksum):
                        self._splits_of_copies[row] = split

    def other_groups(self, group: str, columns: Collection[str]) -> list[str]:
        """Return the store's groups that hold beside `group`."""
        if lacking := [repr(name) for name in self.groups if name not in columns]:
            raise InputError(
                f"{self.path} is split by {' and '.join(lacking)}, which these sources have no "
                "column for, so a group that it holds out could land in train. Add that column to "
                f"{option('labels')}."
            )
        return [name for name in self.groups if name != group]

    def fixed_splits(
        self, groups: Array, columns: Mapping[str, Array], fractions: Mapping[str, float]
    ) -> Fixed:
        """Return what is settled for some groups, which any of their samples' columns may name."""
        found: dict[int, tuple[str, str]] = {}
        for column, values in columns.items():
            for group, value, split in zip(
                groups.tolist(), values.tolist(), self._splits_of(column, values), strict=True
            ):
                name = f"{column} {value}"
                if split and (earlier := found.setdefault(group, (split, name)))[0] != split:
                    raise InputError(
                        f"These sources link {earlier[1]}, which {self.path} has in {earlier[0]}, "
                        f"with {name}, which it has in {split}. No split keeps both whole."
                    )
        split_of_group = {groups.item(at): split for at, split in self._splits_of_copies.items()}
        split_of_group |= {group: split for group, (split, _) in found.items()}
        for split in ("val", "test"):
            count = list(split_of_group.values()).count(split)
            if count and split not in fractions and f"{split}_fraction" in self._given:
                warn(
                    f"Despite {option(f'{split}_fraction', 0)}, the groups that {self.path} has in "
                    f"{split} go there again ({count} of them), so that none is in two splits. "
                    f"Leave their sources out to get no {split} split."
                )
        served, classes = self._store.served_splits(), self._store.samples.classes
        known = {
            name: np.unique(rows[:0] if classes is None else classes[rows])
            for name, rows in served.items()
        }
        return Fixed(split_of_group, {name: len(rows) for name, rows in served.items()}, known)

    def _splits_of(self, column: str, values: Array) -> Sequence[str | None]:
        samples = self._store.samples
        if column in PLACE_COLUMNS or column not in samples.columns:
            return [None] * len(values)
        tables = with_twin(samples.columns, column, samples.rows), {column: values}
        names = names_in(joined_with_twin(tables, column), column).tolist()
        pairs = set(zip(names, self._store.split_of_samples().tolist(), strict=False))
        # A lone field's regions are in several splits, and then count as train's.
        ranked = sorted(
            (pair for pair in pairs if pair[1]), key=lambda pair: -SPLITS.index(pair[1])
        )
        by_name = {name_key(name): split for name, split in ranked}
        # A spreadsheet may have made 24.1 of 24.10 since. If they are two, this does no harm.
        by_value = {name_value(name): split for name, split in ranked} | {None: None}
        return [
            by_name.get(name_key(name)) or by_value.get(name_value(name))
            for name in names[len(samples) :]
        ]
