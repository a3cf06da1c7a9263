"""Predicts HeLa's fluorescence image from its LED stack with a small U-Net.

It reports the accuracy at each level of the labels, and then how the last model suffers when the
board is out of place. The data is simulated, unless --root has the task's files.
"""

import argparse
import tempfile
import warnings

import torch
from torch import nn

from multiled.datasets import (
    SimulatedDataWarning,
    evaluate,
    get_dataset,
    make_loaders,
    predict,
    simulate,
)
from multiled.transforms import Normalize, RandomCrop


def stage(before, after):
    return nn.Sequential(
        *(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
        *(nn.Conv2d(after, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
    )


class UNet(nn.Module):
    def __init__(self, num_leds):
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(num_leds, 8, 1), stage(8, 12))
        self.down = nn.ModuleList([stage(12, 24), stage(24, 32)])
        self.up = nn.ModuleList([stage(32 + 24, 24), stage(24 + 12, 12)])
        self.out = nn.Conv2d(12, 1, 1)

    def forward(self, x):
        x, skipped = self.top(x), []
        for layer in self.down:
            skipped.append(x)
            x = layer(nn.functional.max_pool2d(x, 2))
        for layer in self.up:
            x = nn.functional.interpolate(x, skipped[-1].shape[2:])
            x = layer(torch.cat([x, skipped.pop()], dim=1))
        return self.out(x).sigmoid()


def fit(train, num_leds, epochs):
    torch.manual_seed(0)
    model = UNet(num_leds)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, epochs * len(train))
    for _ in range(epochs):
        for x, y in train:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy(model(x).view_as(y), y).backward()
            optimizer.step()
            schedule.step()
    return model


def scores(model, val):
    return evaluate(predict(model, val, progress=False), val, intervals=False)


def study(root, options):
    training_set = get_dataset("hela", root, level=options.levels[0])
    common = {"root": root, "transform": Normalize.fit(training_set, k=16)}
    crop = RandomCrop(options.size * 3 // 4)
    print(f"{'Simulated ' * training_set.simulated}HeLa, val split")
    print("level  right level  all-dark    rmse  all-dark   ssim  fingerprint")
    for level in options.levels:
        train, val, num_leds = make_loaders(
            "hela", batch_size=4, level=level, train_transform=crop, **common
        )
        model = fit(train, num_leds, options.epochs)
        found, dark = (scores(one, val.dataset) for one in (model, lambda x: 0 * x[:, 0]))
        print(
            f"{level:>5}  {found['level_accuracy']:>11.3f}  {dark['level_accuracy']:>8.3f}  "
            f"{found['rmse']:.4f}  {dark['rmse']:>8.4f}  {found['ssim']:.3f}  {found.fingerprint}"
        )

    print(f"shift  rmse of the level {level} model, in fill mode")
    for shift in ["", *(f"{way}{count}" for count in (1, 2) for way in "NSEW")]:
        val = get_dataset(
            "hela", split="val", level=level, shift=shift, shift_mode="fill", **common
        )
        print(f"{shift or 'none':>5}  {scores(model, val)['rmse']:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="a folder with the task's files, labels from 0 to 1")
    parser.add_argument("--levels", type=int, nargs="+", default=[2, 8, 32, 128])
    parser.add_argument("--samples", type=int, default=80, help="how many to simulate")
    parser.add_argument(
        "--size", type=int, default=64, help="the frames' side; crops are 3/4 of it"
    )
    parser.add_argument("--epochs", type=int, default=25)
    options = parser.parse_args()
    warnings.simplefilter("ignore", SimulatedDataWarning)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if options.root is None:
            simulate("hela", folder, samples=options.samples, size=options.size)
        study(options.root or folder, options)


if __name__ == "__main__":
    main()
