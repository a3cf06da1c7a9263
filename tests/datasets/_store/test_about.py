"""A store says whose it is."""

import json
from pathlib import Path

import numpy as np
import pytest
from microscope import OPTICS, grid_places, pictures, sines, specimen
from support import write_task

from multiled.datasets import InputError, info, merge, prepare, simulate

ABOUT = {
    "title": "Smears <b>1</b> \x1b[2J",
    "description": "Two\nlines",
    "authors": ["Lab, First", "Second lab"],
    "licence": "CC0",
    "doi": "10.1234/x",
}


def simulated(root="data", **options):
    return simulate("mnist", root, samples=2, size=8, **options)


def test_every_step_keeps_it_and_may_add_its_own(cli):
    Path("a.json").write_text(json.dumps(ABOUT))
    Path("b.json").write_text('{"title": "Labelled"}')
    np.save("x.npy", pictures(specimen(128), 2, sines(grid_places(5, 5)), 0, 3000))
    board = [f"--{name.replace('_', '-')}={value}" for name, value in OPTICS.items()]
    board += ["--grid=5x5", "--order=raster"]
    assert cli("import", "x.npy", "-o", "raw.h5", *board, "--about", "a.json")[0] == 0
    assert cli("calibrate", "raw.h5", "-o", "c.h5", "--about", "a.json")[0] == 0
    assert cli("reconstruct", "c.h5", "-o", "r.h5", "--fast", "--about", "b.json")[0] == 0
    assert info("r.h5")["about"] == [ABOUT, {"title": "Labelled"}]
    assert cli("info", "r.h5")[1].splitlines()[:6] == [
        r"title     Smears <b>1</b> \x1b[2J",
        "about     Two lines",
        "authors   Lab, First; Second lab",
        "licence   CC0",
        "DOI       10.1234/x",
        "title     Labelled",
    ]


def test_a_merge_and_a_list_keep_each_parts():
    parts = [simulated(f"d{n}", seed=n, about={"title": title}) for n, title in enumerate("aba")]
    assert info(parts)["about"] == [{"title": "a"}, {"title": "b"}]
    merged = merge(parts, "all.h5", about={"doi": "c"})
    assert info(merged)["about"] == [{"title": "a"}, {"title": "b"}, {"doi": "c"}]


def test_a_public_set_has_its_credit_and_simulated_data_does_not():
    write_task("malaria", "data")
    (own,) = info("malaria", "data")["about"]
    assert "Muthumbi" in own["authors"][0]
    (kept,) = info(prepare("malaria", "data", about={"author": "Our lab"}))["about"]
    assert kept == own | {"authors": [*own["authors"], "Our lab"]}
    assert info(simulated())["about"] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_as_it_is_typed(encoding):
    text = '{"Title": " Ü ", "LICENSE": "MIT", "Author": "Lab", "doi": "", "description": null}'
    Path("a.json").write_text(text, encoding)
    found = info(simulated(about="a.json"))["about"]
    assert found == [{"title": "Ü", "authors": ["Lab"], "licence": "MIT"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"title": "a",}', "no JSON.*line 1"),
        ('["a"]', "one JSON object"),
        ('{"titel": "a"}', "key 'titel'"),
        ('{"licence": "a", "License": "b"}', "licence twice"),
        ('{"doi": 10.1}', "doi must be text"),
        ('{"authors": {"name": "a"}}', "list of names"),
        ("{}", "gives none"),
        pytest.param(json.dumps({"title": "a" * 100_001}), "limit", id="long"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(text, message):
    Path("a.json").write_text(text)
    with pytest.raises(InputError, match=message):
        simulated(about="a.json")
    assert not Path("data/mnist.h5").exists()
