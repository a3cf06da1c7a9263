"""From four exposures to the amplitude and phase that all 225 LEDs give, on a real blood smear.

multiled download blood-smear
python examples/few_leds.py

The smear is one field of one slide. Train and val share no pixel, but the result says nothing about
other slides. The labels are reconstructions, and the exposures are sums of measured frames.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from multiled.datasets import Loader, evaluate, get_dataset, predict, stitch
from multiled.transforms import Illuminate, RandomCrop, RandomDihedral, SelectLeds
from multiled.transforms.optics import Camera, LearnedIllumination

EXPOSURES, UPSAMPLE, CROP = 4, 4, 20
# Of the label's six planes, those of the green light.
AMPLITUDE_AND_PHASE = [1, 4]


def green(options, split, *transforms, seed=0):
    return get_dataset(
        "blood-smear",
        options.root,
        split=split,
        transform=[SelectLeds(color="green"), *transforms],
        seed=seed,
    )


def everything(dataset):
    x, y = next(iter(Loader(dataset, len(dataset))))
    return x, y[:, AMPLITUDE_AND_PHASE]


def half_circles(layout):
    """Return the usual fixed patterns: the bright field's left, right, top and bottom halves."""
    differences = Illuminate(["dpc", "dpc_top_bottom"], by="na").weights(layout)
    return np.concatenate([differences > 0, differences < 0]).astype(np.float32)


class Model(nn.Module):
    """The light, the camera and a small network, to amplitude and phase in their own units."""

    def __init__(self, light, x, y):
        super().__init__()
        # The camera's unit is the brightest LED's mean frame.
        self.light, self.unit = light, x.mean(dim=(0, 2, 3)).max()
        self.camera = Camera(photons=10_000, read=0.001)
        self.mean, self.std = y.mean((0, 2, 3), keepdim=True), y.std((0, 2, 3), keepdim=True)
        self.network = nn.Sequential(
            nn.BatchNorm2d(EXPOSURES),
            *(
                layer
                for channels in (EXPOSURES, 48, 48)
                for layer in (nn.Conv2d(channels, 48, 3, padding=1), nn.ReLU())
            ),
            nn.Conv2d(48, 2 * UPSAMPLE**2, 3, padding=1),
            nn.PixelShuffle(UPSAMPLE),
        )

    def forward(self, x):
        return self.network(self.camera(self.light(x) / self.unit)) * self.std + self.mean


def trained(options, patterns, flips, seed):
    """Every run gets the same steps. Learned patterns start as the fixed random ones."""
    torch.manual_seed(seed)
    train = green(options, "train", RandomCrop(CROP), *[RandomDihedral()] * flips, seed=seed)
    start = half_circles(train.layout)
    if patterns != "half circles":
        start = np.random.default_rng(seed).random(start.shape)
    light = LearnedIllumination(train.layout, nonnegative=True, upper_bound=1, init=start)
    light.requires_grad_(patterns == "learned")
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
    return model.eval()


def plain_upsampling(train):
    """Return a model that enlarges the bright field's root, on the best line to each plane."""

    def enlarged(stacks):
        picture, _ = Illuminate("brightfield", by="na")(stacks, layout=train.layout)
        return nn.functional.interpolate(picture.sqrt(), scale_factor=UPSAMPLE, mode="bicubic")

    x, y = everything(train)
    lines = [np.polyfit(enlarged(x).flatten(), plane.flatten(), 1) for plane in y.unbind(1)]
    return lambda x: torch.cat([slope * enlarged(x) + offset for slope, offset in lines], dim=1)


def report(name, models, val):
    """Print the correlations on val's pixels, and return the first model's whole field."""
    fields = [predict(model, val, progress=False) for model in models]
    runs = [evaluate(field, val, planes=AMPLITUDE_AND_PHASE) for field in fields]
    scores = np.array([[run[one] for one in run if one.startswith("corr")] for run in runs])
    cells = (f"{one.mean():.3f} +- {one.std():.3f}" for one in scores.T)
    print(f"{name:<26}", *(f"{cell:<16}" for cell in cells), flush=True)
    return fields[0][0]


def save_picture(fields, path):
    figure = Figure(figsize=(3 * len(fields), 6.5), layout="constrained")
    for column, (name, found) in zip(
        figure.subplots(2, len(fields)).T, fields.items(), strict=True
    ):
        planes = zip(column, ("amplitude", "phase"), found, fields["label"], strict=True)
        for axes, what, plane, label in planes:
            low, high = np.percentile(label.numpy(), [0.5, 99.5])
            axes.imshow(plane.numpy(), "gray", vmin=low, vmax=high)
            axes.set(title=f"{name}:\n{what}", xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("multiled-demo/few_leds.png"))
    options = parser.parse_args()
    torch.set_num_threads(1)  # the network is too small to gain from more
    try:
        train, val = green(options, "train"), green(options, "val")
    except FileNotFoundError as error:
        parser.exit(1, f"{error}\n")

    print(f"One field of one slide: {len(train)} train and {len(val)} val tiles.")
    print(f"Correlation on val (fingerprint {val.fingerprint}), over {options.seeds} seeds:")
    print(f"{'':<26} {'amplitude':<16} phase")
    whole = green(options, "all")
    fields = {"label": stitch(whole.labels[:, AMPLITUDE_AND_PHASE], whole)[0]}
    fields["plain upsampling"] = report("plain upsampling", [plain_upsampling(train)], val)
    for patterns, flips in itertools.product(("half circles", "random", "learned"), (False, True)):
        models = [trained(options, patterns, flips, seed) for seed in range(options.seeds)]
        field = report(name := patterns + ", with flips" * flips, models, val)
        if flips:
            fields[name] = field
    save_picture(fields, options.output)
    learned = options.output.with_stem(f"{options.output.stem}_patterns")
    models[0].light.plot().savefig(learned)
    print(f"Saved the first seed's fields to {options.output}, and its patterns to {learned}")


if __name__ == "__main__":
    main()
