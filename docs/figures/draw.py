"""Draw the manual's figures from simulated data, into the folder of this script.

    python docs/figures/draw.py              # all of them
    python docs/figures/draw.py shifts flip  # only these

What a figure shows is worked out by multiled itself, so that the two cannot disagree. The
explorer's picture needs the `test` extra, and Chromium or Chrome on the path.
"""

import argparse
import contextlib
import io
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Ellipse, Polygon, Rectangle
from PIL import Image
from torch import nn

from multiled.datasets import SimulatedDataWarning, get_dataset, import_data, make_loaders, simulate
from multiled.datasets._steps.simulation.specimens import Canvas, adherent_cells
from multiled.transforms import DetectorNoise, Flip, LedLayout, SelectLeds, Shift
from multiled.transforms.optics import LearnedIllumination, calibrate, reconstruct, render

OPTICS = {"na": 0.1, "pitch": 4, "height": 72, "wavelength": 530, "pixel_size": 1.6}
BLUE, ORANGE, RED, GREY = "#1f66b0", "#e07b00", "#c62828", "#777777"
PALE_BLUE, PALE_ORANGE = "#dcebfa", "#ffd699"
STYLE = {"font.size": 12, "axes.titlesize": 12, "image.interpolation": "nearest"}
# Inches at 100 pixels each: the width of a page's text, so that a browser need not scale a figure.
WIDTH = 8.8
# A figure gets the first of these palettes, as numbers of greys and colours, that keeps it small.
PALETTES, MOST_BYTES = ((64, 128), (32, 96), (16, 64), (12, 32), (8, 24)), 110_000
EXPLORER_WINDOW = {"width": 1280, "height": 1100}
FIGURES = {}


def figure(draw):
    """Register a function from an empty data folder to a matplotlib figure or a picture."""
    FIGURES[draw.__name__] = draw
    return draw


def board_of(side, **changes):
    return LedLayout.grid(side, side, **{"orientation": "right-down", **OPTICS, **changes})


def red_cells(size, upsample, seed=0):
    """Return the transmission of a stained blood smear, for frames of `size` pixels."""
    random = np.random.default_rng(seed)
    canvas = Canvas(size * upsample, OPTICS["pixel_size"] / upsample, random)
    thickness, centers = np.zeros((canvas.side, canvas.side)), []
    for center in random.uniform(0, canvas.width, (round(canvas.width**2 / 60), 2)):
        apart = (center - np.reshape(centers, (-1, 2)) + canvas.width / 2) % canvas.width
        if (np.hypot(*(apart - canvas.width / 2).T) > 9).all():
            centers.append(center)
            radii, angle = random.uniform(3.3, 4.2, 2), random.uniform(0, np.pi)
            thickness += canvas.dome(center, radii, angle)
            thickness -= 0.6 * canvas.dome(center, 0.55 * radii, angle)
    return np.exp((1.2j - 0.4) * canvas.blurred(thickness, 0.3)).astype(np.complex64)


def recorded(specimen, layout, upsample):
    """Return the stack that a camera records, with its noise."""
    stack = render(specimen, layout, upsample=upsample)
    return DetectorNoise(photons=50_000, read=1e-4)(stack, seed=0)[0].clamp_min(0)


def channel_at(layout, row, col):
    return int(np.flatnonzero((layout.row == row) & (layout.col == col))[0])


def panels(rows, cols, height, **options):
    drawing = Figure(figsize=(WIDTH, height), layout="constrained")
    drawing.get_layout_engine().set(h_pad=0.08)
    return drawing, drawing.subplots(rows, cols, **options)


def picture(axes, values, title="", shades="gray", **options):
    axes.set(xticks=[], yticks=[], title=title)
    return axes.imshow(values, shades, **options)


def bare_board(axes, side, title=""):
    axes.set(xlim=(-0.6, side - 0.4), ylim=(side - 0.4, -0.6), aspect=1, title=title)
    axes.set(xticks=[], yticks=[], frame_on=False)


def led(axes, row, col, text="", face=PALE_BLUE, edge=BLUE, ink="black", **options):
    axes.add_patch(Circle((col, row), 0.4, facecolor=face, edgecolor=edge, zorder=2, **options))
    axes.text(col, row + 0.03, text, ha="center", va="center", color=ink, fontsize=9.5)


@figure
def led_orders(root):
    orders = ["raster", "column", "snake", "spiral-right-down", "spiral-left-down"]
    drawing, row = panels(1, len(orders), 2.15)
    for axes, order in zip(row, orders, strict=True):
        layout = LedLayout.grid(5, 5, order=order)
        bare_board(axes, 5, order)
        for channel in range(len(layout)):
            if channel:
                step = slice(channel - 1, channel + 1)
                is_jump = np.ptp(layout.col[step]) + np.ptp(layout.row[step]) > 1
                line = {"lw": 0.6, "color": "0.7"} if is_jump else {"lw": 4, "color": BLUE}
                axes.plot(layout.col[step], layout.row[step], zorder=1, **line)
            face = PALE_BLUE if channel else PALE_ORANGE
            led(axes, layout.row[channel], layout.col[channel], channel, face)
    return drawing


@figure
def shifts(root):
    layout, middle = LedLayout.grid(5, 5), 12
    # Each frame holds its channel's number from 1, so that a blank one reads as -1 below.
    numbered = torch.arange(1.0, 26).reshape(25, 1, 1)
    drawing, axes_of = panels(2, 5, 4.75)

    def draw(axes, title, stack, layout):
        bare_board(axes, 5, title)
        for row, col in np.ndindex(5, 5):
            if not ((layout.row == row) & (layout.col == col)).any():
                axes.plot(col, row, "x", color=RED, markersize=9, markeredgewidth=2)
            elif (source := int(stack[channel_at(layout, row, col)]) - 1) < 0:
                led(axes, row, col, face="0.15", edge="0.15")
            else:
                led(axes, row, col, source, PALE_ORANGE if source == middle else PALE_BLUE)

    for row, mode in zip(axes_of, ("crop", "fill"), strict=True):
        draw(row[0], "no shift", numbered, layout)
        for axes, code in zip(row[1:], ("N1", "S1", "E1", "W1"), strict=True):
            shift = Shift(code, mode=mode)
            shifted = shift(numbered, layout=layout)[0]
            draw(axes, f"{code}, {mode}", shifted, shift.output_layout(layout))
    keys = {
        "a frame, by its original channel": {"marker": "o", "mfc": PALE_BLUE, "mec": BLUE},
        "the central LED's": {"marker": "o", "mfc": PALE_ORANGE, "mec": BLUE},
        "dropped": {"marker": "x", "mec": RED, "mew": 2},
        "zeros": {"marker": "o", "color": "0.15"},
    }
    for label, style in keys.items():
        axes_of[0, 0].plot([], [], linestyle="", markersize=11, label=label, **style)
    drawing.legend(loc="outside lower center", ncols=4, frameon=False, handletextpad=0.1)
    return drawing


@figure
def flip(root):
    layout = board_of(3, na=0.2, pitch=8, height=60, pixel_size=0.6)
    letter = np.zeros((64, 64))
    letter[12:52, 18:27] = letter[12:21, 18:48] = letter[28:37, 18:41] = 1
    specimen = np.exp((0.7j - 0.1) * Canvas(64, 1, None).blurred(letter, 1.5))
    stack = render(specimen, layout, upsample=2)
    flipped = Flip("horizontal")(stack, layout=layout)[0]
    marked = channel_at(layout, 0, 0)
    moved = int((flipped - stack[marked].flip(-1)).abs().sum((1, 2)).argmin())
    boards = {
        "A specimen under\n3 x 3 LEDs": (stack, marked),
        'After Flip("horizontal"):\nframes mirrored, and moved': (flipped, moved),
        "A mirrored specimen\ngives the same frames": (
            render(specimen[:, ::-1].copy(), layout, upsample=2),
            None,
        ),
    }
    drawing, row = panels(1, 3, 3.3)
    for axes, (title, (frames, outlined)) in zip(row, boards.items(), strict=True):
        for channel, frame in enumerate(frames):
            top, left = layout.row[channel] - 0.47, layout.col[channel] - 0.47
            extent = (left, left + 0.94, top + 0.94, top)
            picture(axes, frame, vmin=stack.min(), vmax=stack.max(), extent=extent)
            if channel == outlined:
                axes.add_patch(Rectangle((left, top), 0.94, 0.94, fill=False, ec=ORANGE, lw=4))
        bare_board(axes, 3, title)
    return drawing


@figure
def calibration(root):
    true = board_of(5, center=(2.15, 1.9), pitch=3, pixel_size=1.1)
    random = np.random.default_rng(0)
    specimen = np.exp((0.15j - 0.1) * random.normal(size=(160, 160)))
    found = calibrate(recorded(specimen, true, 2), true.replace(center=(2, 2)))
    plotted = {axes.get_title(): axes for axes in found.plot().axes if axes.images}
    channels = [int(title.split()[-1]) for title in plotted]
    sines = np.hypot(*found.layout.directions[channels].T)
    chosen = [channels[place] for place in np.argsort(sines)[[0, 3, 6, -1]]]
    drawing, (top, bottom) = panels(2, 4, 3.9, height_ratios=(0.62, 1))
    for leds, axes, channel in zip(top, bottom, chosen, strict=True):
        bare_board(leds, 5, f"channel {channel}")
        for other in range(len(true)):
            face = ORANGE if other == channel else PALE_BLUE
            led(leds, true.row[other], true.col[other], face=face)
        source = plotted[f"channel {channel}"]
        low, high = source.images[0].get_clim()
        picture(axes, source.images[0].get_array(), vmin=low, vmax=high)
        for disc in source.patches:
            axes.add_patch(Circle(disc.center, disc.radius, fill=False, ec=ORANGE, ls="--", lw=2))
    top[0].set_ylabel("the board")
    bottom[0].set_ylabel("the frame's spectrum")
    return drawing


@figure
def raw_and_label(root):
    layout = board_of(13)
    stack = recorded(red_cells(48, 4), layout, 4)
    result = reconstruct(stack, layout, upsample=4)
    drawing, row = panels(1, 3, 2.95)
    # The middle of the field, so that single cells are large enough to see.
    frame, label = np.s_[8:40, 8:40], np.s_[0, 32:160, 32:160]
    picture(row[0], stack[channel_at(layout, 6, 6)][frame], "Raw frame, central LED")
    picture(row[1], result.field.abs()[label], "Label: amplitude")
    phase = picture(row[2], result.phase[label], "Label: phase", "viridis")
    drawing.colorbar(phase, label="radians", shrink=0.85)
    bar = 10 / OPTICS["pixel_size"]
    row[0].plot([30 - bar, 30], [30, 30], color="black", lw=4, solid_capstyle="butt")
    row[0].text(30 - bar / 2, 29, "10 µm", ha="center")
    return drawing


@figure
def good_and_bad_labels(root):
    layout = board_of(9)
    stack = recorded(red_cells(48, 3), layout, 3)
    bumped = torch.cat([stack[:41], stack[41:].roll(3, -1)])
    cases = {
        "A good label": (stack, layout),
        "The board is mirrored": (stack, layout.replace(orientation="right-up")),
        "The slide was bumped": (bumped, layout),
    }
    drawing, row = panels(1, 3, 3.05)
    for axes, (title, (frames, assumed)) in zip(row, cases.items(), strict=True):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The label's quality is below")
            result = reconstruct(frames, assumed, upsample=3)
        title = f"{title}\nquality {result.quality:.2f}"
        phase = picture(axes, result.phase[0, 24:120, 24:120], title, "viridis", vmin=-0.6, vmax=1)
    drawing.colorbar(phase, ax=row, label="phase in radians", shrink=0.8)
    return drawing


@figure
def learned_patterns(root):
    simulate("mnist", root, samples=1500, progress=False)
    train, val, _ = make_loaders("mnist", root, batch_size=64, seed=0)
    layout = train.dataset.layout

    def learned(**limits):
        torch.manual_seed(0)
        light = LearnedIllumination(layout, **limits)
        model = nn.Sequential(light, nn.BatchNorm2d(1), nn.Conv2d(1, 8, 5, stride=2), nn.ReLU())
        model.extend([nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8 * 6 * 6, 10)])
        optimizer = torch.optim.Adam(
            [{"params": light.parameters(), "lr": 0.01}, {"params": model[1:].parameters()}], 5e-3
        )
        for _ in range(12):
            for x, y in train:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
        return light

    lights = {
        "The random start": LearnedIllumination(layout),
        "Learned, nonnegative": learned(nonnegative=True),
        "Learned, with either sign": learned(),
    }
    digits = torch.stack([val.dataset[list(val.dataset.labels).index(n)][0] for n in (2, 5, 7)])
    drawing, (top, bottom) = panels(2, 3, 3.7, height_ratios=(1, 0.38))
    shades = mpl.cm.ScalarMappable(mpl.colors.Normalize(-1, 1), "RdBu_r")
    for leds, axes, (title, light) in zip(top, bottom, lights.items(), strict=True):
        weights = light.requires_grad_(False).weights[0].numpy()
        bare_board(leds, 5, title)
        for row, col, weight in zip(layout.row, layout.col, weights, strict=True):
            led(leds, row, col, face=shades.to_rgba(weight / abs(weights).max()), edge=GREY)
        picture(axes, torch.cat(list(light(digits)[:, 0]), dim=1))
    bottom[0].set_ylabel("pictures")
    top[0].set_ylabel("LEDs")
    drawing.colorbar(shades, ax=top, label="relative weight", ticks=(-1, 0, 1), shrink=0.9)
    return drawing


@figure
def bright_and_dark_field(root):
    layout = board_of(7, na=0.2, pitch=6.8, height=72, pixel_size=0.6)
    canvas = Canvas(192, 0.3, np.random.default_rng(3))
    cells, nuclei = adherent_cells(canvas, stain_membranes=False)
    to_middle = canvas.side // 2 - np.array(np.unravel_index(nuclei.argmax(), nuclei.shape))
    specimen = cells.transmission([530]).roll(to_middle.tolist(), (1, 2))
    stack = render(specimen, layout, upsample=2)
    bright = SelectLeds("brightfield").output_layout(layout)
    bright_places = set(zip(bright.row, bright.col, strict=True))
    drawing, (rays, frames) = panels(2, 3, 5.6, height_ratios=(0.9, 1))
    cases = {"Bright field, on the axis": 3, "Bright field, oblique": 5, "Dark field": 6}
    # In pitches, at the board's distance: the widest ray that the objective takes in.
    reach = np.tan(np.arcsin(layout.na)) * layout.height / layout.pitch
    for side, axes, (title, lit) in zip(rays, frames, cases.items(), strict=True):
        side.set(xlim=(-3.6, 3.6), ylim=(-3.7, 3.3), aspect=1, title=title)
        side.set_axis_off()
        for col in range(7):
            face = ORANGE if col == lit else PALE_BLUE if (3, col) in bright_places else "0.45"
            led(side, 2.8, col - 3, face=face, edge=GREY)
        side.add_patch(Polygon([(0, 0), (-reach, -2.8), (reach, -2.8)], color=PALE_BLUE))
        side.add_patch(Ellipse((0, -2.8), 2 * reach, 0.6, facecolor="white", edgecolor=BLUE, lw=2))
        side.plot([-1.3, 1.3], [0, 0], color="black", lw=3)
        arrow = {"arrowstyle": "-|>", "color": ORANGE, "lw": 2.5, "shrinkA": 0, "shrinkB": 0}
        side.annotate("", (3 - lit, -2.8), (lit - 3, 2.8), arrowprops=arrow)
        frame = stack[channel_at(layout, 3, lit)]
        is_bright = (3, lit) in bright_places
        picture(axes, frame, vmin=0.6 * is_bright, vmax=1.4 if is_bright else frame.quantile(0.995))
        axes.set_xlabel(f"mean brightness {frame.mean():.4f}")
    for y, name in ((1.75, "LEDs"), (-0.2, "specimen"), (-3.7, "objective")):
        rays[0].text(-3.9 if y > -3 else -1, y, name, fontsize=10.5)
    return drawing


@figure
def dpc_and_fpm(root):
    layout = board_of(13, pitch=3)
    stack = recorded(red_cells(48, 4), layout, 4)
    central = channel_at(layout, 6, 6)
    is_bright = np.hypot(*layout.directions.T) <= layout.na
    lit = {
        "The central LED": [central],
        "DPC: the bright field": np.flatnonzero(is_bright),
        "FPM: all 169 LEDs": np.argsort(is_bright),  # so that the bright field is drawn on top
    }
    drawing, (top, bottom) = panels(2, 3, 5.5)
    per_sine = 1000 / OPTICS["wavelength"]
    for axes, (title, channels) in zip(top, lit.items(), strict=True):
        for channel in channels:
            disc = layout.directions[channel, ::-1] * per_sine, layout.na * per_sine
            face, edge = (PALE_BLUE, BLUE) if is_bright[channel] else (PALE_ORANGE, ORANGE)
            axes.add_patch(Circle(*disc, color=face))
            axes.plot(*disc[0], ".", color=edge, markersize=4)
        axes.add_patch(Circle((0, 0), layout.na * per_sine, fill=False, ec=BLUE, lw=1.5))
        axes.set(xlim=(-0.7, 0.7), ylim=(0.7, -0.7), aspect=1, title=title, yticks=[])
        axes.set(xticks=(-0.5, 0, 0.5), xlabel="periods per µm")
    picture(bottom[0], stack[central, 8:40, 8:40], "The raw frame")
    for axes, method in zip(bottom[1:], ("dpc", "fpm"), strict=True):
        phase = reconstruct(stack, layout, method=method, upsample=4).phase[0, 32:160, 32:160]
        title = f"{method.upper()}'s phase"
        shown = picture(axes, phase - phase.median(), title, "viridis", vmin=-0.2, vmax=1)
    drawing.colorbar(shown, bottom[2].inset_axes((1.04, 0, 0.05, 1)), label="radians")
    return drawing


@figure
def board(root):
    layout = board_of(7, na=0.12, height=80, pixel_size=0.9)
    simulate("hela", root, layout=layout, samples=5, size=48, progress=False)
    return get_dataset("hela", root).plot(0, shift="N1")


@figure
def explorer(root):
    layout = board_of(7)
    light = torch.stack([recorded(red_cells(48, 2, seed), layout, 2) for seed in range(5)]).numpy()
    light[0, channel_at(layout, 2, 3)] *= 2  # saturated
    light[0, channel_at(layout, 4, 2)] = 0  # dead
    np.save(root / "simulated.npy", (100 + 2400 * light).clip(max=4095).astype(np.uint16))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Saturated|Dead)")
        options = {"axes": "NCYX", "grid": "7x7", "order": "raster", "progress": False, **OPTICS}
        import_data(root / "simulated.npy", root / "simulated.h5", **options)
    with explorer_page("simulated.h5", root) as page:
        page.get_by_alt_text("on the board").wait_for()
        page.get_by_alt_text("saturated").wait_for()
        # The temporary folder's name would make each run's picture differ.
        page.get_by_text(str(root)).evaluate_all(
            "(all, root) => all.forEach(e => e.innerText = e.innerText.replaceAll(root, 'data'))",
            str(root),
        )
        screenshot = Image.open(io.BytesIO(page.screenshot()))
    return screenshot.crop((85, 45, screenshot.width - 85, screenshot.height))  # without margins


@contextlib.contextmanager
def explorer_page(store, folder):
    """Run `multiled explore` in a folder, and give its page in a browser that has no window."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        sys.exit("The explorer's picture needs Chromium or Chrome. Put one of them on the path.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    command = [sys.executable, "-m", "multiled.scripts", "explore", store, "--root", "."]
    command += ["--headless", "--port", str(port)]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, cwd=folder))
        stack.callback(server.terminate)
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium)
        stack.callback(browser.close)
        page = browser.new_page(viewport=EXPLORER_WINDOW)
        page.set_default_timeout(120_000)
        page.route(lambda address: f"//{host}:" not in address, lambda route: route.abort())
        while not is_listening(host, port):
            if server.poll() is not None:
                sys.exit("The explorer did not start. Its own message, above, says why.")
            time.sleep(0.2)
        page.goto(f"http://{host}:{port}")
        yield page


def is_listening(host, port):
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0


def with_palette(pixels, greys, colours):
    """Return a picture whose greys have their own part of the palette, so that none is tinted."""
    is_grey = np.ptp(pixels, axis=2) < 4
    coloured = Image.fromarray(pixels[~is_grey][None]).quantize(colours, Image.Quantize.MAXCOVERAGE)
    entries = (pixels[..., 0] / 255 * (greys - 1)).round().astype(np.uint8)
    entries[~is_grey] = greys + np.asarray(coloured)[0]
    result = Image.fromarray(entries)
    levels = np.linspace(0, 255, greys).round().astype(np.uint8)
    result.putpalette([*levels.repeat(3), *coloured.getpalette()])
    return result


def save(drawing, path):
    """Write a figure or a picture as a small PNG file."""
    if isinstance(drawing, Figure):
        drawing.savefig(
            file := io.BytesIO(), format="png", dpi=100 * WIDTH / drawing.get_figwidth()
        )
        drawing = Image.open(file)
    for greys, colours in PALETTES:
        with_palette(np.asarray(drawing.convert("RGB")), greys, colours).save(path, optimize=True)
        if path.stat().st_size <= MOST_BYTES:
            break


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(FIGURES)}")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="the folder")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in FIGURES]:
        parser.error(f"There is no figure {unknown[0]!r}. Choose from {', '.join(FIGURES)}.")
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.names or FIGURES:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root,
            mpl.rc_context(STYLE),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", SimulatedDataWarning)
            path = options.output / f"{name}.png"
            save(FIGURES[name](Path(root)), path)
        print(f"Wrote {path}, {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
