"""The explorer in a real browser. It needs Chromium or Chrome on the path."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import REPO, lit_board, write_task

from multiled.datasets import calibrate_store, import_data

pytestmark = pytest.mark.slow
pytest.importorskip("marimo")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=90_000)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def served_page(*command):
    """Serve on a free loopback port, and give the page in a window 1280 pixels wide."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium or Chrome")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [sys.executable, "-m", *map(str, command), "--headless", "--port", str(port)]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(arguments))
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
        yield page


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def choose(page, control, option):
    page.get_by_label(control, exact=True).select_option(option)


def shift_by(page, code):
    page.get_by_placeholder("such as N2").fill(code)
    page.keyboard.press("Enter")


def assert_fits_unscaled(page):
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
        board, alert = page.get_by_alt_text("on the board"), page.get_by_role("alert")
        expect(page.get_by_text("class 0 (<b>*stained*</b>) on the board")).to_be_visible()
        expect(page.get_by_text(f"Looked in {Path('data').absolute()}")).to_contain_text(
            "broken.h5, smear.h5, hela"
        )
        expect(page.get_by_text("orientation right-down")).to_be_visible()
        expect(page.get_by_alt_text("Under the pattern")).to_be_visible()
        expect(alert).to_have_count(0)
        assert_fits_unscaled(page)

        choose(page, "Pattern", "center")
        choose(page, "Mode", "fill")
        shift_by(page, "N9")
        expect(alert).to_contain_text("lights only blank channels")
        expect(page.get_by_text("drops the 135 channels in red")).to_be_visible()
        expect(board).to_be_visible()

        choose(page, "Data", "broken.h5")
        expect(alert).to_contain_text("broken.h5")
        choose(page, "Data", "hela")
        expect(alert).to_contain_text("needs new_nuc_train_kb1.npy")
        expect(page.get_by_alt_text("The board", exact=True)).to_be_visible()
        assert_fits_unscaled(page)

        shift_by(page, "")
        choose(page, "Data", "mnist (simulated)")
        expect(page.get_by_text("has no files of mnist")).to_be_visible()
        expect(page.get_by_text("Simulated sample 0, class")).to_be_visible()


def test_the_example_is_a_way_in(monkeypatch, capfd):
    np.save("x.npy", (1000 * lit_board(3, 3, "raster", radius=0)).astype("u2"))
    import_data("x.npy", "mine/own.h5", axes="NCYX", grid="3x3", order="raster", val_fraction=0)
    monkeypatch.setenv("MULTILED_DATA", "mine")
    notebook = REPO / "examples/explore_batch.py"
    with served_page("marimo", "run", notebook, "--host", "127.0.0.1") as page:
        expect(page.get_by_text("It lights 6 of 9 channels")).to_be_visible()
        choose(page, "Pattern", "center")
        expect(page.get_by_text("It lights 1 of 9 channels")).to_be_visible()
    assert "notebook has errors" not in capfd.readouterr().err
