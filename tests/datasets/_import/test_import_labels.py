"""Tiles, labels, targets and splits."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same, epoch, items, noise, seeded_split

from multiled.datasets import Loader, get_dataset, import_data, make_loaders

FIELDS = (noise(6, 2, 9, 12) * 4000).astype("u2")
NAMES = [f"s{number}.npy" for number in range(8, 14)]
CSV = "source,label,patient,age\n" + "".join(
    f"{name},{'sick' if n % 3 else 'healthy'},0{n // 2},{n}.5\n" for n, name in enumerate(NAMES)
)


@pytest.fixture(autouse=True)
def sources(own_registry_and_folder):
    for name, field in zip(NAMES, FIELDS, strict=True):
        np.save(name, field)


def imported(names=NAMES, **options):
    return import_data(names, "out.h5", force=True, axes="CYX", **options)


def labelled(text, **options):
    Path("labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return get_dataset(imported(labels="labels.csv", **options), split="all")


def cut(images, dataset, size, zoom=1):
    origins = zip(*(dataset.columns[name] for name in ("field", "top", "left")), strict=True)
    return np.stack(
        [
            images[n, ..., top * zoom :, left * zoom :][..., : size * zoom, : size * zoom]
            for n, top, left in origins
        ]
    )


def test_tiles_and_their_targets_come_from_where_the_columns_say(tmp_path):
    targets = (noise(6, 18, 24, seed=3) * 4000).astype("u2")
    (tmp_path / "t").mkdir()
    for name, target in zip(NAMES, targets, strict=True):
        tifffile.imwrite(f"t/nuclei {name[1:-4]}.tif", target)
    order = [3, 0, 5, 1, 4, 2]
    report = imported([NAMES[n] for n in order], tile=4, stride=3, targets="t", test_fraction=0.2)
    assert report.shape == (36, 2, 4, 4) and report.splits == {"train": 24, "val": 6, "test": 6}
    seen = []
    for split in report.splits:
        dataset = get_dataset(report, split=split)
        assert_same(
            items(dataset), (cut(FIELDS[order], dataset, 4), cut(targets[order], dataset, 4, 2))
        )
        seen += set(dataset.columns["source"])
    assert sorted(seen) == sorted(NAMES)


def test_levels_quantise_targets():
    targets = noise(6, 9, 12) * 900
    np.save("t.npy", targets)
    imported(targets="t.npy", level=4)
    expected = np.rint(targets / targets.max() * 3) / 3
    assert_allclose(items(get_dataset("out.h5", split="all"))[1], expected, atol=3e-4)
    imported(targets="t.npy", level=[4, 8])
    with pytest.raises(ValueError, match="no labels at level 2.*4, 8"):
        get_dataset("out.h5")


@given(tile=st.integers(2, 9), stride=st.integers(1, 9), test=st.sampled_from([0, 0.15]))
def test_a_lone_field_is_split_by_region_with_no_pixel_shared(tile, stride, test):
    np.save("lone.npy", np.arange(40 * 45, dtype="u2").reshape(1, 40, 45))
    report = imported("lone.npy", tile=tile, stride=stride, test_fraction=test)
    loaders = (Loader(get_dataset(report, split=one), 500) for one in report.splits)
    pixels = [set(np.unique(epoch(loader)[0])) for loader in loaders]
    assert len(pixels) == 2 + bool(test) and sum(map(len, pixels)) == len(set.union(*pixels))
    assert report.splits["val"] / sum(report.splits.values()) == pytest.approx(0.2, abs=0.08)
    assert stride < tile or sum(report.splits.values()) == report.shape[0]


def test_a_lone_untiled_field_opens_as_all():
    assert imported(NAMES[:1]).splits == {}
    assert_array_equal(get_dataset("out.h5", split="all")[0][0], FIELDS[0])
    with pytest.raises(ValueError, match='split="all"'):
        make_loaders("out.h5", batch_size=1)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.arange(6.0)[None] // 3, np.arange(6) // 3),
        (np.eye(6)[::-1], np.arange(6)[::-1]),
        (noise(6, 2), noise(6, 2)),
    ],
)
def test_an_array_of_samples_with_an_array_of_labels_gets_the_seeded_split(labels, expected):
    np.save("many.npy", FIELDS)
    np.save("y.npy", labels)
    import_data("many.npy", "out.h5", axes="NCYX", labels="y.npy")
    for split, rows in seeded_split(6).items():
        assert_same(items(get_dataset("out.h5", split=split)), (FIELDS[rows], expected[rows]))


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "sep=;\n" + CSV.replace(",", ";").replace(".5", ",5"),
        CSV.replace(",", "\t").replace(".npy", ""),
        "Smears, week 3,,\n,,,\n" + CSV.replace(",", " , ").replace("\ns1", "\n\nS1") + ",,,\n",
        CSV.replace("source,label,patient", '"File name",Class,PATIENT').replace(
            "s13.npy,sick", "./s13.npy,SICK."
        ),
        "".join(f",{line}\n" for line in CSV.splitlines()),
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it_reads_like_a_clean_one(text):
    dataset = labelled(text)
    assert items(dataset)[1].tolist() == [0, 1, 1, 0, 1, 1]
    assert dataset.class_names == ("healthy", "sick")
    assert dataset.columns["patient"].tolist() == ["00", "00", "01", "01", "02", "02"]
    assert dataset.columns["age"].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]


@pytest.mark.parametrize("cell", ['"1,234.5"', '"1.234,5"', '"1\u00a0234,5"', "\uff11234.5"])
def test_a_number_however_it_is_typed(cell):
    assert labelled(CSV.replace("4.5", cell)).columns["age"][4] == 1234.5


def test_a_column_with_one_word_among_its_numbers_says_that_it_stays_text():
    with pytest.warns(UserWarning, match="line 6: 'about 4' is no number"):
        assert labelled(CSV.replace("4.5", "about 4")).columns["age"][3:5].tolist() == [
            "3.5",
            "about 4",
        ]


def test_a_csv_without_a_header_and_one_with_values():
    rows = "".join(f"{name},{n / 4}\n" for n, name in reversed(list(enumerate(NAMES))))
    dataset = labelled(rows)
    assert dataset.label_kind == "value" and items(dataset)[1].tolist() == [n / 4 for n in range(6)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CSV + "s99.npy,sick,9,1\n",
            r"labels\.csv, line 8, names 's99\.npy', which is no source",
        ),
        (CSV.replace("s9.npy,sick,00,1.5\n", ""), r"no row for the source s9\.npy"),
        (CSV + "s8,sick,00,0.5\n", "line 8, disagrees with line 2"),
        (CSV.replace("s9.npy,sick", "s9.npy,"), "line 3, has no label"),
        (CSV.replace("sick", "1").replace("healthy", "#REF!"), "line 2: the label '#REF!' is text"),
        (CSV.replace("label", "kind"), "Name one of them label"),
        (CSV.replace("age", "Label"), "two columns named 'label'"),
        (CSV.replace("age", "top"), "as the store's own"),
        (CSV.encode("utf-16"), "CSV UTF-8"),
        ("", "needs a header"),
    ],
)
def test_a_bad_csv_names_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        labelled(text)


def test_a_group_stays_in_one_split_also_when_drawn_anew():
    labelled(CSV, group="Patient", tile=4, test_fraction=0.3, val_fraction=0.3)

    def patients(split, **options):
        return set(get_dataset("out.h5", split=split, **options).columns["patient"])

    train, val, test = map(patients, ("train", "val", "test"))
    assert sorted([*train, *val, *test]) == ["00", "01", "02"]
    folds = [patients("val", folds=2, fold=fold) for fold in range(2)]
    assert sorted([*folds[0], *folds[1]]) == sorted(train | val)
    with pytest.raises(ValueError, match="val_fraction does not apply"):
        patients("val", val_fraction=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 10}, "does not fit in frames of 9 x 12"),
        ({"stride": 2}, "needs tile="),
        ({"colors": 4}, "4 at a time"),
        ({"level": 4}, "none were given"),
        ({"group": "ward"}, "no column"),
        ({"val_fraction": 0.6, "test_fraction": 0.5}, "less than 1"),
        ({"targets": "s8.npy"}, "an image for each of the 6 fields"),
        ({"dark": "small.npy"}, r"dark frame .*small\.npy has shape"),
        ({"targets": "small.npy"}, "whole multiple"),
        ({"names": ["s8.npy", "small.npy"]}, "mixed size"),
        ({"names": ["s8.npy", "./s8.npy"]}, "given twice"),
        ({"names": NAMES[:2], "test_fraction": 0.1}, "2 fields or groups cannot fill"),
        ({"order": "raster"}, "goes with grid="),
        ({"grid": "two"}, "ROWSxCOLS"),
        ({"wavelength": (1, 2)}, "one value for each of the 1"),
    ],
)
def test_bad_options(options, message):
    np.save("small.npy", noise(6, 4, 4))
    with pytest.raises(ValueError, match=message):
        imported(**options)
