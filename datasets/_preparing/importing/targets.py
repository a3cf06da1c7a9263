"""Image labels: one for each field, tiled as the field is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiled.datasets._formats.file_array import FileArray, check_frame_size
from multiled.datasets._formats.folders import image_files
from multiled.datasets._formats.lookup import one_array
from multiled.datasets._preparing.importing.fields import Fields
from multiled.datasets._preparing.importing.tiles import Tiling
from multiled.datasets._preparing.importing.values import ValueRange, finite
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._store.writer import ArrayWriter
from multiled.transforms._base.arrays import Array
from multiled.transforms._ops.quantize import QuantizeStep
from multiled.transforms._program.image_labels import label_frame


class Targets:
    def __init__(
        self,
        specs: Sequence[PathLike],
        fields: Fields,
        levels: Sequence[int],
        float_type: str,
        fill_nan: float | None,
    ) -> None:
        if len(specs) == 1 and as_path(specs[0]).is_dir():
            specs = _files_for(as_path(specs[0]), fields)
        self.arrays = [one_array(spec) for spec in specs]
        count = sum(1 if len(array.shape) == 2 else array.shape[0] for array in self.arrays)
        self._shape = _one_shape(self.arrays, fields.shape[2:])
        if count != fields.shape[0]:
            raise ValueError(
                f"--targets needs an image for each of the {fields.shape[0]} fields, got {count} "
                f"in {self.arrays[0]}{', ...' * (len(self.arrays) > 1)}. Pass a folder, an array "
                "of shape (N, H, W), or --targets once for each field."
            )
        self._zoom = self._shape[-1] // fields.shape[3]
        self._levels, self._float_type, self._fill_nan = levels, np.dtype(float_type), fill_nan
        self.values = ValueRange(float_type)
        for array, image in self._images():
            self.values.add(image, array)

    @property
    def quantised_range(self) -> tuple[float, float]:
        """The values that the lowest and the highest level stand for."""
        low, high = self.values.low, self.values.high
        return min(low, 0.0), max(high, 1.0)

    def contents(self, tiling: Tiling) -> dict[int | None, tuple[tuple[int, ...], np.dtype[Any]]]:
        shape = (*self._shape[:-2], *(side * self._zoom for side in tiling.size))
        if not self._levels:
            return {None: (shape, self.values.stored_type())}
        return dict.fromkeys(self._levels, (shape, self._float_type))

    def write(self, tiling: Tiling, writers: dict[int | None, ArrayWriter]) -> None:
        low, high = self.quantised_range
        for field, (_, image) in enumerate(self._images()):
            for level, writer in writers.items():
                if level is None:
                    label = self.values.stored(image)
                else:
                    scaled = torch.from_numpy((image.astype(np.float64) - low) / (high - low))
                    label = QuantizeStep(level, 0.0, 1.0).on_label(scaled).numpy()
                for sample, tiles in tiling.cut(field, label[None], self._zoom):
                    writer.put([sample], tiles)

    def _images(self) -> Iterator[tuple[FileArray, Array]]:
        for array in self.arrays:
            parts = (
                [slice(None)]
                if len(array.shape) == 2
                else [slice(n, n + 1) for n in range(array.shape[0])]
            )
            try:
                for part in parts:
                    image = array.read(part).reshape(self._shape)
                    yield array, finite(image, self._fill_nan, lambda at, name=str(array): name)  # type: ignore[misc]
            finally:
                array.release()


def _one_shape(arrays: Sequence[FileArray], frame: tuple[int, ...]) -> tuple[int, ...]:
    shapes = [array.shape if len(array.shape) == 2 else array.shape[1:] for array in arrays]
    for array, shape in zip(arrays, shapes, strict=True):
        fit = label_frame(shape, (frame[0], frame[1]))
        if fit is None or fit.channels_last or shape != shapes[0]:
            raise ValueError(
                f"The target {array} has shape {array.shape}. All targets must have one size: the "
                f"frames' {frame[0]} x {frame[1]}, or a whole multiple of it."
            )
        check_frame_size(array, shape)
    return shapes[0]


def _files_for(folder: Path, fields: Fields) -> list[Path]:
    """Return a folder's image for each source: the one of its name, else by natural order."""
    from natsort import index_natsorted, ns

    files = image_files(folder)
    by_stem = {path.stem.casefold(): path for path in files}
    stems = [Path(name).stem.casefold() for name in fields.names]
    if len(by_stem) == len(files) and len(set(stems)) == len(stems) and set(stems) <= set(by_stem):
        return [by_stem[stem] for stem in stems]
    if shared := sorted(set(stems) & set(by_stem)):
        missing = sorted(set(stems) - set(by_stem)) or shared
        raise ValueError(f"{folder} needs exactly one target named as the source {missing[0]}")
    if len(files) != len(stems):
        return files
    return [files[place] for place in np.argsort(index_natsorted(fields.names, alg=ns.IGNORECASE))]
