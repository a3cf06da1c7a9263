"""The manual's code runs, its links lead somewhere, and it names the whole interface."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tifffile
from support import REPO, lit_board, noise

import multiled.datasets
import multiled.transforms
from multiled.datasets import simulate
from multiled.transforms import optics

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("simulated")
    simulate("hela", root, samples=10, size=32, progress=False)
    return root


def write_slides():
    for slide in (1, 2, 3, 4):
        Path(f"slide{slide}").mkdir()
        stack = lit_board(5, 5, "spiral-right-down", size=32)[0] * (3 + noise(32, 32, seed=slide))
        for led, frame in enumerate(stack):
            tifffile.imwrite(f"slide{slide}/{led}.tif", (1000 * frame).astype("u2"))


@pytest.mark.filterwarnings("ignore:.*holds simulated data", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "python" in dict(blocks(page))], ids=lambda page: page.name
)
def test_a_pages_code_runs(page, simulated, cli):
    text = page.read_text(encoding="utf-8")
    if "LedDataModule(" in text:
        pytest.importorskip("lightning")
    if "multiled simulate hela" not in text:
        shutil.copytree(simulated, "data")
    write_slides()
    Path("labels.csv").write_text(dict(blocks(page)).get("csv", ""))
    Path("week2.csv").write_text("source,label,patient\nslide4,healthy,A\n")
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.replace("\\\n", " ").splitlines():
            # The tests of real data run those with $DATA, and test_cli.py the demo.
            if line.startswith("multiled ") and "$DATA" not in code and "demo" not in line:
                status, _, err = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, err


def test_the_docstrings_examples_hold():
    results = [
        doctest.testmod(importlib.import_module(module.name))
        for package in (multiled.transforms, multiled.datasets)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        if not module.name.endswith("datamodule")
    ]
    assert sum(one.attempted for one in results) > 10 and not any(one.failed for one in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [one.lower().replace(" ", "-") for one in headings]


def test_the_api_page_names_everything_public():
    page = (REPO / "docs/api.md").read_text(encoding="utf-8")
    public = [*multiled.datasets.__all__, *multiled.transforms.__all__, *optics.__all__]
    assert [name for name in public if f"`{name}" not in page] == []
