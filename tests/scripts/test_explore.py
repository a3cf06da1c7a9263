"""The explorer in a real browser. It needs Chromium or Chrome on the path."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from faulty_stores import faulty_store, import_quietly, labelled_store
from support import REPO, lit_board, write_task

from multiled.datasets import calibrate_store, get_dataset, import_data

pytestmark = pytest.mark.slow
pytest.importorskip("marimo")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=90_000)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def served_page(*command):
    """Serve on a free loopback port, and give the drawn page in a window 1280 pixels wide.

    The server is ended by SIGTERM with the page still open, and must leave nothing behind.
    """
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium or Chrome")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [sys.executable, "-m", *map(str, command), "--headless", "--port", str(port)]
    (scratch := Path("scratch").absolute()).mkdir()
    with contextlib.ExitStack() as stack:
        environment = os.environ | {"TMPDIR": str(scratch)}
        server = stack.enter_context(subprocess.Popen(arguments, env=environment))
        stack.callback(server.terminate)
        browsers = stack.enter_context(playwright.sync_playwright())
        browser = browsers.chromium.launch(executable_path=chromium, args=OFFLINE)
        stack.callback(browser.close)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.route(lambda address: "//127.0.0.1:" not in address, lambda route: route.abort())
        while not is_listening(port):
            assert server.poll() is None
            time.sleep(0.2)
        page.goto(f"http://127.0.0.1:{port}")
        expect_drawn(page.get_by_alt_text("Under the pattern"))  # the last part
        yield page
        children = psutil.Process(server.pid).children()
        server.terminate()
        server.wait(60)
        assert not psutil.wait_procs(children, timeout=60)[1] and not is_listening(port)
    assert [path for path in scratch.rglob("*") if path.is_file()] == []


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_for_all_parts(page):
    """Wait out a change that has begun to show.

    The parts are replaced one by one. Meanwhile they move, and one can be there twice.
    """
    expect(page.locator(".marimo-output-loading")).to_have_count(0)


def expect_drawn(part):
    """Expect the part to appear, and to be there once when the rest of the page has followed."""
    expect(part.first).to_be_visible()
    wait_for_all_parts(part.page)
    expect(part).to_be_visible()


def choose(page, control, option):
    wait_for_all_parts(page)
    page.get_by_label(control, exact=True).select_option(option)


def shift_by(page, code):
    wait_for_all_parts(page)
    page.get_by_placeholder("such as N2").fill(code)
    page.keyboard.press("Enter")


def expect_alert(page, words):
    expect_drawn(page.get_by_role("alert").filter(has_text=words))


def number_box(page, name):
    return page.get_by_role("spinbutton", name=name)


def type_number(page, name, number):
    wait_for_all_parts(page)
    number_box(page, name).click()
    number_box(page, name).fill(str(number))
    page.keyboard.press("Enter")


def click_on_board(page, *places, side=5):
    """Click on the board's picture where these LEDs' frames must be, with no pause between."""
    wait_for_all_parts(page)
    board = page.get_by_alt_text("The frames on the board")
    board.scroll_into_view_if_needed()
    box = board.bounding_box()
    for row, col in places:
        across, down = (col + 0.5) / side * box["width"], (row + 0.5) / side * box["height"]
        page.mouse.click(box["x"] + across, box["y"] + down)


def assert_only_this_sample_is_unfaded(page):
    wait_for_all_parts(page)
    parts = page.locator(".of-sample")
    for number in range(3):
        expect(parts.nth(number)).to_have_css("opacity", "1")
    stale = """part => {
        const left = part.parentNode.appendChild(part.cloneNode());
        left.dataset.sample = "the one before";
        const opacity = getComputedStyle(left).opacity;
        left.remove();
        return opacity;
    }"""
    assert float(parts.first.evaluate(stale)) < 0.5


def assert_fits_unscaled(page):
    wait_for_all_parts(page)
    sizes = page.locator("img[alt]:visible").evaluate_all(
        "images => images.map(one => [one.naturalWidth, one.getBoundingClientRect().width])"
    )
    assert sizes and all(shown >= 0.9 * natural for natural, shown in sizes), sizes
    texts = page.locator("p[role]")
    assert texts.evaluate_all("all => all.every(one => one.getBoundingClientRect().right <= 1280)")
    assert texts.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_a_real_store_and_all_that_can_go_wrong(real_data):
    optics = {"na": 0.1, "pitch": 4, "height": 90.88, "wavelength": 532, "pixel_size": 1.845}
    source = real_data / "blood_rgb_spiral/bloodsmear_green.mat"
    Path("l.csv").write_text("source,label\nbloodsmear_green,<b>*stained*</b>\n")
    import_data(source, "raw.h5", grid="15x15", order="spiral-right-down", labels="l.csv", **optics)
    calibrate_store("raw.h5", "data/smear.h5")
    Path("data/broken.h5").write_bytes(Path("raw.h5").read_bytes()[:5000])
    write_task("hela", "data")
    Path("data/ctc/new_nuc_train_kb1.npy").unlink()

    with served_page("multiled.scripts", "explore", "smear.h5") as page:
        expect(page.get_by_text("Sample 0, class 0 (<b>*stained*</b>)")).to_be_visible()
        expect(page.get_by_text(f"Looked in {Path('data').absolute()}")).to_contain_text(
            "broken.h5, smear.h5, hela"
        )
        expect(page.get_by_text("orientation right-down")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        assert_fits_unscaled(page)

        choose(page, "Pattern", "center")
        choose(page, "Mode", "fill")
        shift_by(page, "N9")
        expect_alert(page, "Shift by less, or choose another pattern")
        expect(page.get_by_text("drops the 135 channels in red")).to_be_visible()
        expect(page.get_by_alt_text("on the board")).to_be_visible()

        choose(page, "Data", "broken.h5")
        expect_alert(page, "broken.h5")
        choose(page, "Data", "hela")
        expect_alert(page, "needs new_nuc_train_kb1.npy")
        expect(page.get_by_alt_text("The board", exact=True)).to_be_visible()
        assert_fits_unscaled(page)

        choose(page, "Data", "mnist (simulated)")
        expect(page.get_by_text("has no files of mnist")).to_be_visible()
        expect_alert(page, "The shift N9 leaves no LED")
        expect(page.get_by_placeholder("such as N2")).to_have_value("N9")
        expect(page.get_by_label("Mode", exact=True)).to_have_value("fill")


def test_finding_the_bad_frames_while_the_folder_changes():
    x = faulty_store(samples=30)
    with served_page("multiled.scripts", "explore") as page:
        expect_alert(page, "saturated: LED 7 in field 3")
        choose(page, "Order", "most faults first")
        large = page.get_by_alt_text("LED ")
        saturated = "LED 7 (row 1, column 2): saturated. Every pixel is 4095"
        expect(large).to_have_attribute("alt", saturated)
        expect(page.get_by_text("patient <i>p3</i>")).to_be_visible()
        expect(number_box(page, "Sample")).to_have_value("3")
        click_on_board(page, (2, 3))
        expect(
            page.get_by_alt_text("LED 13 (row 2, column 3): dead. From 97 to 103")
        ).to_be_visible()
        expect(number_box(page, "Frame")).to_have_value("13")
        assert_fits_unscaled(page)

        page.get_by_role("button", name="Next").click()
        expect(page.get_by_text("most faults first 2 of 30")).to_be_visible()
        choose(page, "Order", "as stored")
        expect(page.get_by_text("most faults first 2 of 30")).to_have_count(0)
        choose(page, "Split", "val")
        expect(page.get_by_text("number in all")).to_be_visible()
        type_number(page, "Sample", 4)
        row = get_dataset("faulty.h5", split="val").indices[4]
        expect(page.get_by_text(f"patient <i>p{row}</i>")).to_be_visible()
        assert_only_this_sample_is_unfaded(page)
        type_number(page, "Frame", 12)
        values = f"LED 12 (row 2, column 2). From {x[row, 12].min()} to {x[row, 12].max()}"
        expect(page.get_by_alt_text(values)).to_be_visible()

        shutil.copy("data/faulty.h5", "data/another.h5")
        expect(page.get_by_label("Data", exact=True)).to_contain_text("another.h5")
        expect(page.get_by_alt_text(values)).to_be_visible()
        expect(number_box(page, "Sample")).to_have_value("4")

        import_quietly(np.full((5, 25, 4, 4), 7, "u2"), "data/faulty.h5")
        expect(page.get_by_role("note")).to_contain_text("It has no sample 4 any more")
        expect(large).to_have_attribute("alt", "LED 12. Every pixel is 7")
        expect(page.get_by_label("Split", exact=True)).to_have_value("val")
        expect_alert(page, "Choose one of these: all, random.")


def test_quick_clicks_a_reload_the_keyboard_and_a_store_that_goes():
    x = faulty_store(samples=30)
    import_quietly(np.full((2, 4, 8, 8), 7, "u2"), "data/other.h5")
    with served_page("multiled.scripts", "explore") as page:
        expect(page.get_by_text(f"{Path('data/faulty.h5').absolute()} has 30")).to_be_visible()
        number_box(page, "Sample").fill("4")
        for _ in range(3):
            number_box(page, "Sample").press("ArrowDown")
        for name in ["Next"] * 11 + ["Previous"] * 2:
            page.get_by_role("button", name=name).click()
        expect(page.get_by_text("patient <i>p10</i>")).to_be_visible()
        expect(number_box(page, "Sample")).to_have_value("10")

        expect(page.get_by_alt_text("LED ")).to_be_visible()
        click_on_board(page, (0, 1), (3, 3), (4, 0), (1, 4))
        values = f"LED 9 (row 1, column 4). From {x[10, 9].min()} to {x[10, 9].max()}"
        expect_drawn(page.get_by_alt_text(values))
        expect(number_box(page, "Frame")).to_have_value("9")
        expect(page.locator('[data-frame="9"]')).to_have_css("outline-style", "solid")

        number_box(page, "Frame").focus()
        pattern = page.get_by_label("Pattern", exact=True)
        for _ in range(5):  # of 25 LEDs
            page.keyboard.press("Tab")
            if pattern.evaluate("one => one.matches(':focus')"):
                break
        else:
            pytest.fail("five presses of Tab did not reach Pattern")

        assert page.evaluate("history.length") <= 2  # with the blank page before it
        page.reload()
        expect_drawn(page.get_by_alt_text("Under the pattern"))
        expect(page.get_by_alt_text(values)).to_be_visible()
        choose(page, "Data", "other.h5")
        expect_drawn(page.get_by_alt_text("Every pixel is 7"))
        Path("data/other.h5").rename("data/renamed.h5")
        expect_alert(page, "other.h5")
        page.reload()
        expect_alert(page, "other.h5 is no longer in")
        expect(page.get_by_alt_text("The frames on the board")).to_have_count(0)


def test_a_bad_label_says_why_and_patterns_show_their_leds():
    labelled_store()
    halves = np.random.default_rng(0).integers(900, 1000, (1, 4, 16, 16), "u2")
    import_quietly(halves, "data/halves.h5", dpc=True, na=0.4, val_fraction=0)
    with served_page("multiled.scripts", "explore", "labelled.h5") as page:
        choose(page, "Order", "worst label first")
        expect_alert(page, "Many frames do not fit")
        expect(page.get_by_title("not explained by the label").first).to_be_visible()
        page.get_by_text("Each plane as wide as the page").filter(visible=True).click()
        phase = page.get_by_alt_text(re.compile("Its label.*phase"))
        expect_drawn(phase)
        assert phase.bounding_box()["width"] > 960
        assert_fits_unscaled(page)

        choose(page, "Data", "halves.h5")
        expect(page.get_by_alt_text("The LEDs of each pattern")).to_be_visible()
        expect(page.locator("[data-frame]")).to_have_text(
            ["0 top", "1 bottom", "2 left", "3 right"]
        )


def test_the_example_is_a_way_in(monkeypatch, capfd):
    np.save("x.npy", (1000 * lit_board(3, 3, "raster", radius=0)).astype("u2"))
    import_data("x.npy", "mine/own.h5", axes="NCYX", grid="3x3", order="raster", val_fraction=0)
    monkeypatch.setenv("MULTILED_DATA", "mine")
    notebook = REPO / "examples/explore_batch.py"
    with served_page("marimo", "run", notebook, "--host", "127.0.0.1") as page:
        expect(page.get_by_text("It lights 6 of 9 channels")).to_be_visible()
        choose(page, "Pattern", "center")
        expect(page.get_by_text("It lights 1 of 9 channels")).to_be_visible()
        choose(page, "Data", "mnist (simulated)")
        expect(page.get_by_text("Simulated sample 0, class")).to_be_visible()
    assert "notebook has errors" not in capfd.readouterr().err
