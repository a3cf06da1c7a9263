"""From a few exposures to the amplitude and phase that all 225 LEDs give, on a real blood smear.

multiled download blood-smear
python examples/few_leds.py

Each set of patterns gets the same light, and its exposures go to the solver and to a network.

The smear is one field of one slide. Train and val share no pixel, but the result says nothing about
other slides. The labels are reconstructions, and the exposures are sums of measured frames.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from multiled.datasets import Loader, evaluate, get_dataset, predict, stitch
from multiled.transforms import Illuminate, LedLayout, RandomCrop, SelectLeds
from multiled.transforms.optics import Camera, LearnedIllumination, reconstruct

UPSAMPLE, CROP = 4, 20
# Of the label's six planes, those of the green light.
AMPLITUDE_AND_PHASE = [1, 4]
KINDS = ("halves", "neighbours", "random", "learned")


def green(options, split, *transforms, seed=0):
    transform = [SelectLeds(color="green"), *transforms]
    return get_dataset("blood-smear", options.root, split=split, transform=transform, seed=seed)


def everything(dataset):
    x, y = next(iter(Loader(dataset, len(dataset))))
    return x, y[:, AMPLITUDE_AND_PHASE]


def in_turn(leds, key, parts):
    """Divide some LEDs into parts of equal size, in the order of a key."""
    return np.array_split(leds[np.argsort(key[leds], kind="stable")], parts)


def patterns(kind, count, layout, seed):
    """Return 4 or 36 patterns, as a weight of 0 or 1 for each LED."""
    down, across = layout.directions.T
    radius, angle = np.hypot(down, across), np.arctan2(down, across)
    leds = np.arange(len(layout))
    bright, dark = leds[radius <= layout.na], leds[radius > layout.na]
    row, col = layout.row - round(layout.center[0]), layout.col - round(layout.center[1])

    def halves(ring):
        return [ring[side[ring] > 0] for side in (-col, col, -row, row)]

    if kind == "halves":  # of the bright field, and of eight rings round it
        rings = [bright] if count == 4 else [bright, *in_turn(dark, radius, 8)]
        groups = [half for ring in rings for half in halves(ring)]
    elif kind == "neighbours" and count == 4:  # the board's quarters
        groups = in_turn(leds, angle, 4)
    elif kind == "neighbours":  # the bright field's halves, and the dark field in sixes and sevens
        sectors = in_turn(dark, angle, 8)
        groups = halves(bright) + [part for one in sectors for part in in_turn(one, radius, 4)]
    else:  # each LED in one exposure
        groups = np.array_split(np.random.default_rng(seed).permutation(leds), count)
    return np.array([np.isin(leds, group) for group in groups], np.float32)


class Model(nn.Module):
    """The light, the camera and a small network, to amplitude and phase in their own units."""

    def __init__(self, light, x, y):
        super().__init__()
        # The camera's unit is the brightest LED's mean frame.
        self.light, self.unit = light, x.mean(dim=(0, 2, 3)).max()
        self.camera = Camera(photons=10_000, read=0.001)
        self.mean, self.std = y.mean((0, 2, 3), keepdim=True), y.std((0, 2, 3), keepdim=True)
        exposures = len(light.weights)
        self.network = nn.Sequential(
            nn.BatchNorm2d(exposures, eps=1e-8),  # the dark field is very dim
            *(
                layer
                for channels in (exposures, 48, 48)
                for layer in (nn.Conv2d(channels, 48, 3, padding=1), nn.ReLU())
            ),
            nn.Conv2d(48, 2 * UPSAMPLE**2, 3, padding=1),
            nn.PixelShuffle(UPSAMPLE),
        )

    def exposure_time(self):
        """Return what gives the specimen as much light in all as one frame under each LED does."""
        return len(self.light.layout) / self.light.weights.sum()

    def expose(self, x):
        return self.camera(self.light(x) * self.exposure_time() / self.unit)

    def forward(self, x):
        return self.network(self.expose(x)) * self.std + self.mean


def trained(options, kind, count, seed):
    """Every run gets the same steps. Learned patterns start as the random ones."""
    torch.manual_seed(seed)
    train = green(options, "train", RandomCrop(CROP), seed=seed)
    start = patterns(kind, count, train.layout, seed)
    light = LearnedIllumination(train.layout, nonnegative=True, upper_bound=1, init=start)
    light.requires_grad_(kind == "learned")
    model = Model(light, *everything(green(options, "train")))

    groups = [{"params": model.network.parameters()}, {"params": light.parameters(), "lr": 0.03}]
    optimizer = torch.optim.Adam(groups, 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    loader = Loader(train, 8, shuffle=True, seed=seed, repeats=options.steps, num_workers=0)
    for x, y in itertools.islice(loader, options.steps):
        optimizer.zero_grad()
        ((model(x) - y[:, AMPLITUDE_AND_PHASE]) / model.std).square().mean().backward()
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)


def solver(model):
    """Return what solves a field from the model's exposures."""
    weights = model.light.weights * model.exposure_time()
    layout = LedLayout.from_patterns(model.light.layout, weights.numpy())

    def solve(stacks):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*quality")  # the table shows how poor a result is
            found = reconstruct(model.expose(stacks), layout, upsample=UPSAMPLE)
        return torch.cat([found.field.abs() * model.unit.sqrt(), found.phase], dim=1)

    return solve


def plain_upsampling(train):
    """Return a model that enlarges the bright field's root, on the best line to each plane."""

    def enlarged(stacks):
        picture, _ = Illuminate("brightfield", by="na")(stacks, layout=train.layout)
        return nn.functional.interpolate(picture.sqrt(), scale_factor=UPSAMPLE, mode="bicubic")

    x, y = everything(train)
    lines = [np.polyfit(enlarged(x).flatten(), plane.flatten(), 1) for plane in y.unbind(1)]
    return lambda x: torch.cat([slope * enlarged(x) + offset for slope, offset in lines], dim=1)


def report(name, models, val):
    """Print the scores on val's pixels, and return the first model's whole field."""
    fields = []
    for seed, model in enumerate(models):
        torch.manual_seed(seed)  # so that the solver and the network get the same noise
        fields.append(predict(model, val, progress=False))
    runs = [evaluate(field, val, planes=AMPLITUDE_AND_PHASE, intervals=False) for field in fields]
    names = [[one for one in runs[0] if one.startswith(score)] for score in ("corr", "rmse")]
    scores = np.array([[run[one] for one in (*names[0], names[1][1])] for run in runs])
    cells = (f"{one.mean():.3f} +- {one.std():.3f}" for one in scores.T)
    print(f"{name:<26}", *(f"{cell:<16}" for cell in cells), flush=True)
    return fields[0][0]


def save_picture(label, fields, path):
    """Draw the phases, with the solver's above the network's, on the label's grey scale."""
    across = len(fields) // 2 + 1
    figure = Figure(figsize=(2.4 * across, 5.4), layout="constrained")
    low, high = np.percentile(label[1].numpy(), [0.5, 99.5])
    shown = [("label", label), ("label", label), *fields.items()]
    for axes, (name, found) in zip(figure.subplots(2, across).T.flat, shown, strict=True):
        phase = found[1] - found[1].mean() + label[1].mean()
        axes.imshow(phase.numpy(), "gray", vmin=low, vmax=high)
        axes.set(title=name, xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--exposures", type=int, nargs="+", choices=(4, 36), default=(4, 36))
    parser.add_argument("--patterns", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--output", type=Path, default=Path("multiled-demo/few_leds.png"))
    options = parser.parse_args()
    torch.set_num_threads(1)  # the network is too small to gain from more
    try:
        train, val = green(options, "train"), green(options, "val")
    except FileNotFoundError as error:
        parser.exit(1, f"{error}\n")

    print(f"One field of one slide: {len(train)} train and {len(val)} val tiles.")
    print(f"Scores on val (fingerprint {val.fingerprint}), over {options.seeds} seeds:")
    print(f"{'':<26} {'amplitude, r':<16} {'phase, r':<16} phase, rmse in radians")
    report("plain upsampling", [plain_upsampling(train)], val)
    fields = {}
    for count, kind in itertools.product(options.exposures, options.patterns):
        models = [trained(options, kind, count, seed) for seed in range(options.seeds)]
        for method, some in (("solver", map(solver, models)), ("network", models)):
            name = f"{count} {kind}, {method}"
            fields[name] = report(name, some, val)
        if kind == "learned" and count == 4:
            options.output.parent.mkdir(parents=True, exist_ok=True)
            learned = options.output.with_stem(f"{options.output.stem}_patterns")
            models[0].light.plot().savefig(learned)
    whole = green(options, "all")
    save_picture(stitch(whole.labels[:, AMPLITUDE_AND_PHASE], whole)[0], fields, options.output)
    print(f"Saved the first seed's phases to {options.output}")


if __name__ == "__main__":
    main()
