"""What the explorer shows, without a browser."""

import re
import shutil
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
from faulty_stores import faulty_store, import_quietly, labelled_store
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from support import lit_board, noise, shifted, write_task

from multiled.datasets import get_dataset, reconstruct_store
from multiled.datasets._view.explorer import views
from multiled.datasets._view.explorer.catalog import Catalog
from multiled.datasets._view.explorer.patterns import SHIFT_HELP
from multiled.datasets._view.explorer.place import Place
from multiled.datasets._view.explorer.remarks import Remarks
from multiled.transforms import LedLayout
from multiled.transforms.optics import render

X = noise(2, 9, 6, 6, dtype="f2")
GRID = {"grid": "3x3", "order": "raster"}
PYTHON = re.compile(r"LedLayout|Illuminate|Shift\(|\w=|Python")


def at(label, root=None):
    place = Place(Catalog(label, root))
    place.open(place.label)
    return place


def in_own_store(x=X, **options):
    import_quietly(x, "data/own.h5", **options)
    return at("own.h5")


def sample(place):
    return views.sample_view(place.opened, place.split, place.sample)


def under(place, shift, mode, pattern):
    return views.pattern_view(sample(place).shown, place.opened.spec, shift, mode, pattern)


def picture_in(section):
    return section.figure.axes[0].images[0].get_array()


def test_what_is_listed_and_what_comes_first():
    in_own_store()
    write_task("malaria", "data")
    simulated = [f"{task} (simulated)" for task in ("mnist", "hela", "pan")]
    assert list(Catalog().entries) == ["own.h5", "malaria", *simulated]
    assert Place(Catalog("Pan")).label == "pan (simulated)" and len(Catalog("Malaria").entries) == 5
    assert "found no store or task" in Catalog(root="nowhere").where_it_looked
    assert len(at("data/own.h5", "nowhere").dataset) == 2


def test_an_entry_that_has_gone_shows_no_other_data():
    place = at(None)
    for name in ("mnist", "other"):
        import_quietly(X, f"data/{name}.h5")
    assert place.is_behind() and place.open("other.h5").description.startswith(
        f"{Path('data/other.h5').absolute()} has 2 samples"
    )
    Path("data/other.h5").rename("data/renamed.h5")
    assert place.is_behind() and place.open("renamed.h5").splits
    for label in ("mnist (simulated)", "other.h5"):
        (remark,) = place.open(label).remarks
        assert remark.startswith(f"{label} is no longer in") and sample(place).shown is None


def test_stores_of_one_name_are_told_apart_by_their_paths():
    import_quietly(X, "data/study.h5")
    import_quietly(X[:, :4], "study.h5")
    place, here = at("study.h5"), str(Path("study.h5").absolute())
    assert place.labels[:2] == [here, "study.h5"] and place.opened.description.startswith(here)
    assert_array_equal(sample(place).shown.stack, X[0, :4])
    place.open("study.h5")
    assert_array_equal(sample(place).shown.stack, X[0])


@pytest.mark.parametrize("wanted", ["1", "7", "-1", "one", "9" * 99, ["1"]])
def test_an_address_leads_to_a_sample_that_exists(wanted):
    in_own_store()
    place = Place(Catalog())
    place.resume({"data": "own.h5", "split": "nonsense", "sample": wanted})
    assert_array_equal(sample(place).shown.stack, X[int(wanted in ("1", "7"))])


def test_each_half_circle_is_drawn_by_its_leds():
    options = {"dpc_order": "left,top,right,bottom", "orientation": "right-down"}
    place = in_own_store(noise(1, 4, 16, 16), dpc=True, na=0.4, val_fraction=0, **options)
    (section,) = views.board_facts(place.opened)
    sides = {}
    for axes in section.figure.axes:
        (discs,) = axes.collections
        weights, places = discs.get_array(), np.asarray(discs.get_offsets())
        off_centre = np.average(places, 0, weights) - places.mean(0)
        assert axes.yaxis_inverted()
        sides[axes.get_title()] = np.sign(off_centre.round(3)).tolist()
    assert sides == {"0 left": [-1, 0], "1 top": [0, -1], "2 right": [1, 0], "3 bottom": [0, 1]}


def test_simulated_data_needs_no_file(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").absolute()))
    place = at("mnist")
    assert not list(Path("scratch").iterdir()) and not Path("data").exists()
    place.go_to(19)
    view = sample(place)
    assert not view.remarks and view.title.startswith("Simulated sample 19, class")


def test_the_faulty_sample_comes_first_on_request():
    x = faulty_store()
    place = at("faulty.h5")
    (remark,) = place.opened.remarks
    assert "saturated: LED 7 in field 3; dead: LED 13 in field 3" in remark
    assert not sample(place).remarks and place.orders == ["as stored", "most faults first"]
    place.choose("all", "most faults first")
    view = sample(place)
    assert view.remarks == [
        "The import found in this sample's field: LED 7 saturated; LED 13 dead."
    ]
    assert views.opening_frame(view.shown) == 7
    assert_array_equal(picture_in(views.frame_section(view.shown, 13)), x[3, 13])
    place.step(-1)
    assert place.sample == 3
    place.step(1)
    assert place.sample == 0


@pytest.mark.slow
def test_the_worst_label_comes_first_with_its_quality_and_pupil():
    labelled_store()
    place = at("labelled.h5")
    assert any("below 0.7 for 1 of 3 labels" in one for one in place.opened.remarks)
    place.choose("all", "worst label first")
    scores = get_dataset("labelled.h5", split="all").columns["label_quality"]
    assert place.sample == 1 and scores[place.sequence].tolist() == sorted(scores)
    (remark,) = sample(place).remarks
    assert "slide" in remark and "may be wrong" in remark
    marked = [led for led, kind in sample(place).shown.faults().items() if "not explained" in kind]
    with h5py.File("data/labelled.h5") as file:
        assert marked == np.flatnonzero(file["fields/misfits"][1] > 0.5).tolist() != []
    assert dict(sample(place).facts)["split"].startswith("left out of train")
    served = get_dataset("labelled.h5", split="train").columns["field"].tolist()
    assert place.opened.splits["train"].columns["field"].tolist() == served != []
    (label,) = views.label_sections(sample(place).shown)
    assert label.title == f"Its label, of quality {scores[1]:.2f}"
    with h5py.File("data/labelled.h5") as file:
        assert_array_equal(label.figure.axes[2].images[0].get_array(), file["fields/pupil"][1, 0])


@pytest.mark.parametrize("name", ["faulty.h5", "hela"])
def test_a_sample_has_the_split_and_number_that_loaders_give_it(name):
    faulty_store(samples=10) if name == "faulty.h5" else write_task(name, "data")
    place, wanted = at(name), get_dataset(name, split="val")[1][0]
    place.choose("val", "as stored")
    place.go_to(1)
    view = sample(place)
    assert dict(view.facts)["split"] == "val"
    assert_allclose(view.shown.stack * view.shown.samples.scale, wanted, rtol=1e-6)
    everything = get_dataset(name, split="all")
    place.choose("all", "as stored")
    place.go_to(next(n for n, (x, _) in enumerate(everything) if x.equal(wanted)))
    assert sample(place).facts[:2] == [("split", "val"), ("number in val", "1")]


def test_the_chosen_split_and_order_are_still_offered_while_the_file_is_gone():
    faulty_store(samples=10)
    place = at("faulty.h5")
    place.choose("val", "most faults first")
    Path("data/faulty.h5").rename("elsewhere.h5")
    assert not place.open(place.label).splits
    assert (place.splits, place.orders) == (["val"], ["most faults first"])


@pytest.mark.parametrize("mode", ["crop", "fill"])
def test_the_picture_is_the_shifted_sum(mode):
    place = in_own_store(grid="3x3", order="snake")
    place.go_to(1)
    remarks, (board, pattern) = under(place, "E1", mode, "all")
    expected = shifted(X.astype("f4"), 3, 3, "E", 1, mode, "snake")[1].sum(axis=0)
    assert_allclose(picture_in(pattern), expected, rtol=1e-6)
    assert not remarks and "lights 6 of" in pattern.lines[0]
    assert "drops the 3 channels" in board.lines[0]


@pytest.mark.parametrize("letter", "NSEW")
def test_pictures_move_as_the_help_says(letter):
    way = re.search(rf"\b{letter} [\w ]*?(down|up|right|left)", SHIFT_HELP)[1]
    _, (board, _) = under(in_own_store(**GRID), f"{letter}1", "fill", "all")
    before, after = (
        next(np.array(text.xy) for text in axes.texts if text.get_text() == "4")
        for axes in board.figure.axes
    )
    assert board.figure.axes[1].yaxis_inverted()
    steps = {"down": (0, 1), "up": (0, -1), "right": (1, 0), "left": (-1, 0)}
    assert_allclose(after - before, steps[way], atol=0.01)


def test_half_circles_have_their_differences_and_the_pattern_dpc():
    x = (1000 * noise(1, 4, 16, 16)).astype("u2")
    place = in_own_store(x, dpc=True, dpc_order="left,top,right,bottom", na=0.4, val_fraction=0)
    left, top, right, bottom = x[0].astype(float)
    (section,) = views.difference_sections(sample(place).shown)
    drawn = {axes.get_title(): axes.images[0].get_array() for axes in section.figure.axes[:2]}
    assert_array_equal(drawn["top minus bottom"], top - bottom)
    assert_array_equal(drawn["left minus right"], left - right)
    assert place.pattern == "dpc"
    for pattern, expected in (("dpc", left - right), ("dpc_top_bottom", top - bottom)):
        remarks, (section,) = under(place, "", "crop", pattern)
        assert not remarks
        assert_array_equal(picture_in(section), expected)


@pytest.mark.parametrize(
    ("options", "shift", "mode", "pattern", "remedy"),
    [
        ({}, "Q", "crop", "all", "or empty the box."),
        ({}, "N1", "crop", "all", "Empty the box Shift."),
        ({}, "", "crop", "dpc", "Choose one of these: all, random."),
        (GRID, "N3", "crop", "all", "leaves no LED on the board. Shift by less."),
        (GRID, "N2", "crop", "center", "or choose another pattern."),
        (GRID, "N2", "fill", "center", "or choose another pattern."),
    ],
)
def test_what_cannot_apply_has_a_remedy_on_the_page(options, shift, mode, pattern, remedy):
    place = in_own_store(**options)
    assert place.pattern == ("dpc" if options else "all")
    (remark,), _ = under(place, shift, mode, pattern)
    assert remark.endswith(remedy) and not PYTHON.search(remark)


@pytest.mark.parametrize("name", ["dpc-star", "bsccmnist"])
def test_a_set_that_is_not_there_has_no_advice_for_python(name):
    (remark,) = at(name).opened.remarks
    assert f"multiled download {name}" in remark and not PYTHON.search(remark)


def test_a_wrong_order_is_said_once_whatever_the_pattern():
    x = lit_board(7, 7, "spiral-right-down")
    place = in_own_store(x, grid="7x7", order="raster", trust_geometry=True)
    (remark,) = place.opened.remarks
    assert "suggests a spiral" in remark and not PYTHON.search(remark)
    assert under(place, "N1", "fill", "dpc")[0] == []


def test_an_unknown_order_is_said():
    optics = {"na": 0.1, "pitch": 4, "height": 70, "wavelength": 530, "pixel_size": 1.6}
    (remark,) = in_own_store(noise(2, 9, 20, 20), grid="3x3", **optics).opened.remarks
    assert "were lit is not known" in remark


def test_optics_that_the_brightness_contradicts_are_said():
    optics = {"na": 0.3, "pitch": 4, "height": 60}
    place = in_own_store(lit_board(7, 7, "raster"), grid="7x7", order="raster", **optics)
    (remark,) = place.opened.remarks
    assert "The NA makes 49 bright-field, and brightness 9" in remark and not PYTHON.search(remark)


def test_a_librarys_deprecation_is_no_remark_on_the_data():
    class AsInPyparsing(UserWarning, DeprecationWarning):
        pass

    with (remarks := Remarks()).collecting():
        warnings.warn("'parseString' deprecated", AsInPyparsing, stacklevel=1)
        warnings.warn("The order looks wrong.", stacklevel=1)
    assert remarks.sentences == ["The order looks wrong."]


def test_a_new_store_appears_and_the_place_stays():
    place = in_own_store()
    opened = place.opened
    place.go_to(1)
    assert not place.is_behind()
    shutil.copy("data/own.h5", "data/another.h5")
    assert place.is_behind() and "another.h5" in place.labels
    assert place.open("own.h5") is opened and place.sample == 1 and not place.is_behind()


def test_a_replaced_store_is_read_anew_and_a_removed_one_is_missed():
    place = in_own_store(noise(5, 9, 6, 6), **GRID)
    place.go_to(4)
    place.frame = 8
    import_quietly(X[:, :4], "data/own.h5")
    assert sample(place).shown is None and place.is_behind()
    place.open("own.h5")
    assert "has changed on disk" in place.news and "no sample 4" in place.news
    assert place.frame is None
    assert_array_equal(sample(place).shown.stack, X[1, :4])

    Path("data/own.h5").unlink()
    assert place.is_behind()
    (remark,) = place.open("own.h5").remarks
    assert "does not exist" in remark and sample(place).shown is None


@pytest.mark.parametrize("mend", [shutil.move, shutil.copy2])
def test_a_damaged_sample_is_not_shown_until_a_good_copy_is_read(mend):
    in_own_store(**GRID)
    shutil.copy("data/own.h5", "good.h5")
    with h5py.File("data/own.h5", "r+") as file:
        file["x"][1, 0, 0, 0] += 1
    shutil.copystat("good.h5", "data/own.h5")
    place = at("own.h5")
    assert not sample(place).remarks
    place.go_to(1)
    (remark,), shown, *_ = sample(place)
    assert "is damaged" in remark and "sample 1 of x" in remark and shown is None

    mend("good.h5", "data/own.h5")
    assert sample(place).shown is None
    place.open("own.h5")
    assert_array_equal(sample(place).shown.stack, X[1])


def test_damaged_columns_are_not_shown():
    faulty_store()
    with h5py.File("data/faulty.h5", "r+") as file:
        file["columns/field"][0] = 4
    place = at("faulty.h5")
    (remark,) = place.opened.remarks
    assert "is damaged" in remark and place.dataset is None


def test_the_command_refuses_what_is_not_there(cli):
    pytest.importorskip("marimo")
    status, _, error = cli("explore", Path("nothing.h5"))
    assert status == 1 and "does not exist" in error


OPTICS = {"na": 0.1, "pitch": 4, "height": 72, "wavelength": 530, "pixel_size": 1.6}


def frames_of_cells(order, orientation="right-down", height=0.8, side=128, seed=0):
    random = np.random.default_rng(seed)
    cells = gaussian_filter(random.normal(size=(side, side)), 3, mode="wrap") > 0.08
    specimen = np.exp((1j - 0.3) * gaussian_filter(height * cells, 1, mode="wrap"))
    board = LedLayout.grid(7, 7, order=order, orientation=orientation, **OPTICS)
    return random.poisson(20_000 * render(specimen, board, upsample=2).numpy())


def causes_told(fields, order):
    board = {"grid": "7x7", "order": order, "orientation": "right-down", **OPTICS}
    import_quietly(fields, "raw.h5", trust_geometry=True, **board)
    with pytest.warns(UserWarning):
        reconstruct_store("raw.h5", "data/spoiled.h5", progress=False)
    place, told = at("spoiled.h5"), []
    for number in range(len(fields)):
        place.go_to(number)
        told.append(" ".join(sample(place).remarks))
    return told


@pytest.mark.slow
def test_each_spoiled_field_gets_its_own_cause():
    good, moved, skipped = (frames_of_cells("snake", seed=seed) for seed in range(3))
    moved[24:] = np.roll(moved[24:], (4, 3), axis=(1, 2))
    skipped[24:-1] = skipped[25:]
    mirrored, blank = (
        frames_of_cells("snake", "right-up", seed=3),
        frames_of_cells("snake", height=0),
    )
    told = causes_told([good, moved, skipped, mirrored, blank], "snake")
    assert not told[0] and "nothing but noise" in told[4]
    assert all("slide probably moved, or a frame was skipped" in one for one in told[1:3])
    assert "probably mirrored" in told[3] and "right-up" in told[3]


@pytest.mark.slow
def test_a_spiral_that_lacks_its_first_frame_is_not_called_mirrored():
    order = "spiral-right-down"
    good, skipped = (frames_of_cells(order, side=256, seed=seed) for seed in range(2))
    skipped[:-1] = skipped[1:]
    told = causes_told([good, skipped], order)
    assert not told[0] and "a frame was skipped" in told[1] and "mirrored" not in told[1]


def test_a_small_field_is_given_no_cause_that_its_size_leaves_in_doubt():
    fields = [frames_of_cells("snake", one, side=64) for one in ("right-down", "right-up")]
    told = causes_told(fields, "snake")
    assert not told[0] and "small field" in told[1] and "probably" not in told[1]
