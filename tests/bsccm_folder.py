"""Writes random data in the layout of BSCCM's folders, with the libraries that its authors used."""

import json
from pathlib import Path

import numcodecs
import numpy as np
import pandas

# Each pattern, with the count of LEDs that it lights.
PATTERNS = {
    **{"Brightfield": 205, "DF_50": 32, "DF_50_Bottom": 16, "DF_50_Right": 16, "DF_55": 44},
    **{"DF_60": 48, "DF_60_Bottom": 24, "DF_60_Right": 24, "DF_65": 52, "DF_70": 56},
    **{"DF_70_Bottom": 28, "DF_70_Right": 28, "DF_75": 60, "DF_80": 48, "DF_80_Bottom": 24},
    **{"DF_80_Right": 24, "DF_85": 24, "DF_90": 12, "DPC_Bottom": 43, "DPC_Left": 43},
    **{"DPC_Right": 43, "DPC_Top": 43, "LED119": 1},
}
GATES = [
    *("CD3_hi_CD_16_lo", "CD16_hi_CD45_mid", "CD16_hi_CD45_lomid", "CD16_hi_CD45_lo"),
    *("CD16_lo_CD45_lo", "CD16_none_CD45_mid_and_hi", "CD45_mid_CD_16_mid"),
    *("CD45_hi_CD_16_lo", "CD45_hi_CD_16_mid", "CD45_hi_CD_16_hi"),
]
FULL_MODEL = ["CD123/HLA-DR/CD14", "CD3/CD19/CD56", "CD45", "CD16"]
SINGLE = ["CD45", "autofluor", "CD123", "CD19", "CD56", "CD14", "CD16", "HLA-DR", "CD3"]
_CODEC = numcodecs.Blosc("zstd", 3, numcodecs.Blosc.BITSHUFFLE)


def _write_array(folder, values, chunk_side):
    folder.mkdir(parents=True)
    chunks = [1, chunk_side, chunk_side][-values.ndim :]
    header = {"shape": values.shape, "chunks": chunks, "dtype": values.dtype.str, "order": "C"}
    header |= {
        "compressor": _CODEC.get_config(),
        "fill_value": 0,
        "filters": None,
        "zarr_format": 2,
    }
    (folder / ".zarray").write_text(json.dumps(header))
    for number, plane in enumerate(values.reshape(-1, *values.shape[-2:])):
        chunk = np.pad(plane, (0, chunk_side - len(plane)))
        (folder / (f"{number}.0.0" if values.ndim == 3 else "0.0")).write_bytes(
            _CODEC.encode(chunk)
        )


def write_folder(
    root, variant, count=24, side=8, with_images=None, leds=(3, 1, 581, 200), targets=True
):
    """Cell n is in gate n % 12, if any, and cell 0 in gate 7 too. Odd cells have no phase."""
    folder, random, number = Path(root) / variant, np.random.default_rng(0), np.arange(count)
    folder.mkdir(parents=True)
    names = [f"led_{one}" for one in leds] if "coherent" in variant else list(PATTERNS)
    metadata = {"name": variant, "led_array": {"channel_names": names}}
    metadata["fluorescence"] = {"channel_names": [f"Fluor_{one}" for one in range(6)]}
    (folder / "BSCCM_global_metadata.json").write_text(json.dumps(metadata))

    index = pandas.DataFrame({"global_index": random.permutation(3 * count)[:count]})
    for name in ("position_in_fov_y_pix", "position_in_fov_x_pix", "detection_radius"):
        index[name] = random.random(count) * 2000
    index["has_matched_histology_cell"] = number % 3 == 0
    index["fov_center_x"], index["fov_center_y"], index["fov_center_z"] = (
        number // 4 * 0.5,
        7.25,
        1.5,
    )
    index["batch"], index["antibodies"], index["imaging_date"] = number % 2, "CD45", "2019-01-02"
    index["data_path"] = [f"batch_{one % 2}/slide, a" for one in number]
    index["slide_replicate"] = 0
    index.to_csv(folder / "BSCCM_index.csv", index=False)

    markers = index[["global_index"]].copy()
    for name in FULL_MODEL:
        markers[f"{name}_full_model_unmixed"] = np.where(number == 5, np.nan, random.random(count))
    for place, name in enumerate(SINGLE):
        levels = np.where((number % 9 == place) & (number != 5), random.random(count), np.nan)
        markers[f"{name}_single_antibody_model_unmixed"] = levels
    for place, name in enumerate(GATES):
        markers[f"selection_gated_{name}"] = (number % 12 == place) | ((number == 0) & (place == 7))
    markers.sample(frac=1, random_state=0).to_csv(folder / "BSCCM_surface_markers.csv", index=False)

    images, chunk_side = folder / "BSCCM_images.zarr", 96 if "MNIST" in variant else side
    for row, (cell, path) in enumerate(index[["global_index", "data_path"]].values[:with_images]):
        arrays = {"led_array": random.poisson(200, (len(names), side, side)).astype("u2")}
        if targets:
            arrays["fluor"] = random.poisson(200, (6, side, side)).astype("u2")
        if targets and row % 2 == 0:
            arrays["dpc"] = random.random((1, side, side)[variant != "BSCCM" :], "f4")
        for contrast, values in arrays.items():
            _write_array(images / path / contrast / f"cell_{cell}", values, chunk_side)
    for group in [images, *(one for one in images.rglob("*/") if one.is_dir())]:
        if not group.name.startswith("cell_"):
            (group / ".zgroup").write_text('{"zarr_format": 2}')
    return folder
