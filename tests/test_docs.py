"""The manual's code runs, its links lead somewhere, and it names the whole interface."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tifffile
from scipy.io import loadmat
from support import REPO, lit_board, noise, slow

import multiled.datasets
import multiled.transforms
from multiled.datasets import get_dataset, simulate
from multiled.transforms import optics

README, MANUAL = REPO / "README.md", sorted((REPO / "docs").glob("*.md"))
PAGES = [*sorted(REPO.glob("*.md")), *MANUAL]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


WITH_CODE = [page for page in MANUAL if "python" in dict(blocks(page))]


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
    "page",
    [slow(page) if page.name == "explorer.md" else page for page in WITH_CODE],
    ids=lambda page: page.name,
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
    run_code(page, cli)


@pytest.mark.slow
def test_the_readme_on_real_data(real_data, downloaded_smear, cli):
    Path("my_slide").mkdir()
    frames = loadmat(real_data / "blood_rgb_spiral/bloodsmear_green.mat")["imlow_HDR"]
    for led in range(225):
        tifffile.imwrite(f"my_slide/led{led}.tif", frames[32:96, 32:96, led])
    names = run_code(README, cli)
    assert [tuple(one.shape) for one in next(iter(names["train"]))] == [
        (4, 630, 32, 32),
        (4, 6, 128, 128),
    ]
    assert get_dataset("mine.h5")[0][1].shape == (2, 96, 96)


def run_code(page, cli):
    """Run a page's Python and its commands, and return the names that it made."""
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.replace("\\\n", " ").splitlines():
            # The tests of real data run those with $DATA, and test_cli.py the demo.
            if line.startswith("multiled ") and "$DATA" not in code and "demo" not in line:
                status, _, err = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, err
    return names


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
