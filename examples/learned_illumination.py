"""Which illumination is best for a classifier? Fixed patterns against a learned one.

All data is simulated. Pass --digits with an MNIST file (IDX or CSV) to put real digits under
the simulated microscope; without it they are drawn.
"""

import argparse
import statistics
import tempfile
import warnings
from pathlib import Path

import torch
from torch import nn

from multiled.datasets import SimulatedDataWarning, evaluate, get_dataset, make_loaders, simulate
from multiled.transforms import Illuminate, LearnedIllumination, SelectLeds

PATTERNS = ["center", "all", "brightfield", "darkfield", "off_axis", "dpc", "random", "learned"]
CLASSES = {"malaria": 2, "mnist": 10}


def classifier(classes):
    def stage(before, after):
        return [
            nn.Conv2d(before, after, 3, padding=1),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]

    # The first layer is the camera's exposure: no pattern wins by being brighter.
    layers = [nn.BatchNorm2d(1), *stage(1, 8), *stage(8, 16), *stage(16, 32)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 3 * 3, classes))


def train_behind(pattern, task, root, seed, epochs):
    """Return the val accuracy after the last epoch, and the learned illumination if any."""
    transform = [SelectLeds("real")] if task == "malaria" else []
    if pattern != "learned":
        transform.append(Illuminate(pattern, seed=seed))
    train, val, _ = make_loaders(task, root, batch_size=64, seed=seed, transform=transform)

    torch.manual_seed(seed)
    light = (
        LearnedIllumination(train.dataset.layout, seed=seed)
        if pattern == "learned"
        else nn.Identity()
    )
    model = nn.Sequential(light, classifier(CLASSES[task]))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(train))
    for _ in range(epochs):
        for x, y in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()

    return evaluate(model, val.dataset, intervals=False)["accuracy"], light


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--digits", help="an IDX or CSV file of real digits")
    parser.add_argument("--samples", type=int, default=3000)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("multiled-demo"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", SimulatedDataWarning)

    for task in CLASSES:
        source = options.digits if task == "mnist" else None
        digits = "" if task == "malaria" else f", from {'real' if source else 'drawn'} digits"
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
            simulate(task, root, samples=options.samples, source=source)
            print(f"Simulated {task}{digits}: val accuracy, mean +- sd of {options.seeds} seeds")
            print("  fingerprint ", get_dataset(task, root, split="val").fingerprint)
            for pattern in PATTERNS:
                runs = [
                    train_behind(pattern, task, root, seed, options.epochs)
                    for seed in range(options.seeds)
                ]
                scores = [score for score, _ in runs]
                spread = statistics.stdev(scores) if len(scores) > 1 else float("nan")
                print(f"  {pattern:<12} {statistics.mean(scores):.3f} +- {spread:.3f}", flush=True)
        figure, picture = runs[0][1].plot(), options.output / f"learned_{task}.png"
        figure.suptitle(f"Learned on simulated {task}, seed 0")
        figure.savefig(picture)
        print(f"  The learned pattern is drawn in {picture}")


if __name__ == "__main__":
    main()
