"""The manual's code runs, its links lead somewhere, and it names the whole interface.

Each page's blocks run in order in an empty folder, as a reader would run them:

- A `python` block is executed, and a page's blocks share their names.
- Each line of an `sh` block is a `multiled` command that needs no shell.
- A `csv` or `json` block is saved under the last such file name in backticks before it.
- Other languages, such as `py`, `bash` and `text`, are not run.
"""

import re
import runpy
import shlex
import shutil
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image
from support import REPO, slow

import multiled.datasets
import multiled.transforms
from multiled.datasets import get_dataset
from multiled.datasets._public_sets import acquisitions
from multiled.datasets._remote.transfer import fetch_all
from multiled.transforms import optics

DOCS, README = REPO / "docs", REPO / "README.md"
FIGURES = DOCS / "figures"
PAGES = [*sorted(REPO.glob("*.md")), *sorted(DOCS.glob("*.md"))]
# These pages run in under two seconds. Any other is a slow test.
QUICK = {"merging.md", "store.md"}
# Tests of their own run these pages, and check what they claim.
CHECKED = [README, DOCS / "getting_started.md", DOCS / "tutorial.md", DOCS / "physics.md"]

FENCED = re.compile(r"^( *)```(\S*)[^\n]*\n(.*?)^\1```", re.M | re.S)

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*holds simulated data", "ignore::DeprecationWarning"
)


class Block(NamedTuple):
    language: str
    code: str
    text_before: str


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(found[2], textwrap.dedent(found[3]), FENCED.sub("", text[: found.start()]))
        for found in FENCED.finditer(text)
    ]


def code_to_run(page):
    return "".join(block.code for block in blocks(page) if block.language in ("python", "sh"))


def commands(code):
    """Return the arguments of each command in an `sh` block. Fail on one that cannot be run."""
    found = []
    for line in code.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            outside_quotes = re.sub(r"""'[^']*'|"[^"$`]*"|\s#.*""", "", line)
            assert words[0] == "multiled" and not re.search(r"[$`|&;<>()]", outside_quotes), (
                f"An sh block holds only multiled commands that need no shell, but has: {line}"
            )
            found.append(words[1:])
    return found


def save(block):
    names = re.findall(rf"`([^`\s]+\.{block.language})`", block.text_before)
    assert names, f"No file is named in backticks before this {block.language} block:\n{block.code}"
    Path(names[-1]).parent.mkdir(parents=True, exist_ok=True)
    Path(names[-1]).write_text(block.code, encoding="utf-8")


@pytest.fixture
def follow(request, monkeypatch, cli):
    """Return what runs a page in an empty folder, and gives the names that its Python made.

    One more name, "printed", holds all that the page's commands printed.
    """

    def serve_downloads(code):
        named = [task for task in acquisitions.TASKS if task.name in code]
        if named and "download" in code:
            monkeypatch.setenv("MULTILED_MIRROR", str(request.getfixturevalue("real_data")))
            for task in named:
                if task.name == "blood-smear":
                    reuse_labels(task, request.getfixturevalue("downloaded_smear").resolve())

    def reuse_labels(task, store):
        """The page must still ask for the download, but the smear is not reconstructed again."""

        def download(root, progress, **options):
            fetch_all(task.files, root / task.name, progress)
            shutil.copy(store, root)

        monkeypatch.setattr(task, "download", download)

    def run(page):
        code, names = code_to_run(page), {"__name__": "__main__", "printed": ""}
        if "LedDataModule(" in code:
            pytest.importorskip("lightning")
        serve_downloads(code)
        Path("reader").mkdir()
        monkeypatch.chdir("reader")
        for block in blocks(page):
            if block.language == "python":
                exec(compile(block.code, page.name, "exec"), names)
            elif block.language == "sh":
                for arguments in commands(block.code):
                    status, out, err = cli(*arguments)
                    names["printed"] += out + err
                    assert status == 0, f"multiled {shlex.join(arguments)}\n{err}"
            elif block.language in ("csv", "json"):
                save(block)
        return names

    return run


@pytest.mark.parametrize(
    "page",
    [
        page if page.name in QUICK else slow(page)
        for page in [README, *sorted(DOCS.glob("*.md"))]
        if code_to_run(page) and page not in CHECKED
    ],
    ids=lambda page: page.name,
)
def test_a_pages_code_runs(page, follow):
    follow(page)


@pytest.mark.slow
def test_the_readme(follow):
    names = follow(README)
    x, y = next(iter(names["val"]))
    phases = [
        one[:, 4] - one[:, 4].mean((1, 2), keepdim=True) for one in (names["model"].eval()(x), y)
    ]
    correlation = np.corrcoef([one.detach().numpy().ravel() for one in phases])[0, 1]
    assert names["scores"]["correlation/reconstructed phase, 532 nm"] == pytest.approx(
        correlation, abs=1e-4
    )
    assert correlation == pytest.approx(0.86, abs=0.02) and x.shape[1] == 3
    assert get_dataset("mine.h5")[0][1].shape == (2, 96, 96)


@pytest.mark.slow
def test_getting_started_trains_a_model_that_a_shift_defeats(follow):
    names = follow(DOCS / "getting_started.md")
    assert (len(names["train"].dataset), len(names["val"].dataset)) == (800, 200)
    assert next(iter(names["train"])).x.shape == (32, 25, 28, 28)

    def accuracy(loader):
        return torch.cat([names["model"](x).argmax(1) == y for x, y in loader]).float().mean()

    assert names["scores"]["accuracy"] == pytest.approx(accuracy(names["val"]))
    assert accuracy(names["val"]) > 0.9
    assert names["shifted_scores"]["accuracy"] == pytest.approx(accuracy(names["shifted"]))
    assert accuracy(names["shifted"]) < 0.5


@pytest.mark.slow
def test_the_tutorial_finds_both_faults_and_keeps_true_labels(follow):
    names = follow(DOCS / "tutorial.md")
    warned = [line for line in names["printed"].splitlines() if "Warning:" in line]
    assert len(warned) == 2
    assert re.search(r"Saturated frames: .* in field 3 \(slide4\). The frames \(10\)", warned[0])
    assert "quality is below 0.7 for field 2 (slide3)" in warned[1]

    tiles = get_dataset("labelled.h5", split="all")
    assert (tiles.layout.order, tiles.layout.orientation) == ("snake", "right-up")
    assert tiles.layout.center == pytest.approx((3.2, 2.9), abs=0.05)
    assert len(tiles) == 12
    places = zip(*(tiles.columns[name] for name in ("source", "top", "left")), strict=True)
    for index, (slide, top, left) in enumerate(places):
        amplitude, phase = tiles[index][1].numpy()
        truth = names["true_phase"][slide][2 * top : 2 * top + 64, 2 * left : 2 * left + 64]
        quality = tiles.columns["label_quality"][index]
        correlation = np.corrcoef(phase.ravel(), truth.ravel())[0, 1]
        if slide == "slide3":
            assert quality < 0.8 and correlation < 0.5
        else:
            assert quality > 0.9 and correlation > 0.98
            assert np.std(phase - truth) < 0.06  # radians, of 0.8
            assert abs(amplitude - np.exp(-0.3 * truth)).mean() < 0.02

    loaded = [list(names[split].dataset.columns["source"]) for split in ("train", "val")]
    assert sorted(loaded) == [["slide1"] * 4, ["slide2"] * 4]
    assert (names["x"].shape, names["y"].shape) == ((4, 49, 32, 32), (4, 2, 64, 64))


def test_the_physics_pages_equation_is_the_forward_model(follow):
    names = follow(DOCS / "physics.md")
    rendered = optics.render(names["specimen"], names["layout"], upsample=1).numpy()
    np.testing.assert_allclose(names["pictures"], rendered, rtol=1e-5, atol=1e-8)
    is_bright = rendered.mean((1, 2)).reshape(5, 5) > 0.5
    assert is_bright.sum() == 9 and is_bright[1:4, 1:4].all()


@pytest.mark.parametrize(
    "line",
    [
        "make demo",
        "multiled info $DATA/a.h5",
        'multiled info "$STORE"',
        "multiled info a.h5 --json > a.json",
        "multiled tasks && multiled demo",
    ],
)
def test_a_command_that_cannot_be_run_is_a_failure(line):
    with pytest.raises(AssertionError, match="need no shell"):
        commands(f"multiled tasks\n{line}\n")


def test_commands_are_read_as_a_shell_reads_them():
    code = "# first (of two)\nmultiled import 'a (1)' \\\n  -o b.h5  # it's <b>\n\nmultiled tasks\n"
    assert commands(code) == [["import", "a (1)", "-o", "b.h5"], ["tasks"]]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Return the file and the anchor that each of a page's links and images leads to."""
    addresses = re.findall(r"""(?:\]\(|<img [^>]*?src=")([^)"\s]*)""", prose(page))
    parts = [address.partition("#") for address in addresses if "://" not in address]
    return [((page.parent / name).resolve() if name else page, anchor) for name, _, anchor in parts]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_lead_somewhere(page):
    assert [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_every_figure_is_used_and_small():
    used = {target for page in PAGES for target, _ in links(page)}
    sizes = {figure: figure.stat().st_size for figure in FIGURES.glob("*.png")}
    assert sizes and [figure.name for figure in sizes if figure not in used] == []
    assert max(sizes.values()) < 120_000 and sum(sizes.values()) < 600_000


def test_the_script_draws_every_figure():
    script = runpy.run_path(str(FIGURES / "draw.py"))
    assert {figure.stem for figure in FIGURES.glob("*.png")} <= set(script["FIGURES"])
    # Only the quickest is drawn here. Its pixels depend on the fonts, but its size does not.
    script["main"](["led_orders", "--output", "drawn"])
    with (
        Image.open("drawn/led_orders.png") as drawn,
        Image.open(FIGURES / "led_orders.png") as kept,
    ):
        assert drawn.size == kept.size


def test_the_api_page_names_everything_public():
    page = (DOCS / "api.md").read_text(encoding="utf-8")
    public = [*multiled.datasets.__all__, *multiled.transforms.__all__, *optics.__all__]
    assert [name for name in public if f"`{name}" not in page] == []
