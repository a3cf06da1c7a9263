"""From simulated patients' slides to learned against fixed light, cross-validated by patient."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

from multiled.datasets import compare, import_data, make_loaders
from multiled.transforms import LearnedIllumination, LedLayout
from multiled.transforms.optics import Camera, render

OPTICS = {"na": 0.2, "pitch": 4, "height": 50, "wavelength": 530, "pixel_size": 0.6}
BOARD, FOLDS = LedLayout.grid(7, 7, orientation="right-down", **OPTICS), 4


def simulate_slides(folder, patients):
    """Write a field for each patient, and a table of cells. Some sick cells hold a clear speck."""
    random, (y, x) = np.random.default_rng(0), np.mgrid[:288, :288] / 2
    rows = ["source,x,y,label,patient"]
    for patient in range(patients):
        is_sick, stain, field = patient % 2, random.uniform(0.1, 0.3), np.ones(x.shape, complex)
        for cx, cy in 12 + 24 * np.array([*np.ndindex(6, 6)]) + random.uniform(-3, 3, (36, 2)):
            cell = np.clip(1 - np.hypot(x - cx, y - cy) ** 2 / random.uniform(30, 50), 0, 1)
            dx, dy = random.uniform(-3, 3, 2)
            speck = np.exp(-(np.hypot(x - cx - dx, y - cy - dy) ** 2) / 3)
            field *= np.exp((1j - stain) * cell + 0.6j * speck * (random.random() < 0.5 * is_sick))
            rows.append(f"p{patient},{cx:.1f},{cy:.1f},{['healthy', 'sick'][is_sick]},P{patient}")
        np.save(folder / f"p{patient}.npy", render(field, BOARD, upsample=2))
    (folder / "cells.csv").write_text("\n".join(rows))
    return [folder / f"p{patient}.npy" for patient in range(patients)]


def trained(train, is_learned, epochs):
    """Both lights start as the bright field, and have the same power and the same camera."""
    torch.manual_seed(0)
    limits = {"nonnegative": True, "power_budget": 1}
    light = LearnedIllumination(train.dataset.layout, init="brightfield", **limits)
    layers = [light.requires_grad_(is_learned), Camera(photons=2000), nn.BatchNorm2d(1)]
    for before, after in ((1, 8), (8, 16), (16, 16)):
        layers += [nn.Conv2d(before, after, 3), nn.BatchNorm2d(after), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, 2))
    optimizer = torch.optim.Adam([{"params": part.parameters()} for part in (light, model[1:])])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.05, 0.005], epochs * len(train))
    for _ in range(epochs):
        for x, y in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=60)
    parser.add_argument("--epochs", type=int, default=12)
    options, folder = parser.parse_args(), Path("multiled-demo/simulated_cell_study")
    folder.mkdir(parents=True, exist_ok=True)

    slides, store = simulate_slides(folder, options.patients), folder / "cells.h5"
    cells = {"cells": folder / "cells.csv", "tile": 16, "group": "patient"}
    board = {"grid": "7x7", "order": "raster", "orientation": "right-down", **OPTICS}
    import_data(slides, store, about={"title": "Simulated cells"}, force=True, **board, **cells)
    folds = [make_loaders(store, batch_size=64, folds=FOLDS, fold=fold) for fold in range(FOLDS)]
    learned, fixed = ([trained(f[0], way, options.epochs) for f in folds] for way in (True, False))

    difference = compare(learned, fixed, [val.dataset for _, val, _ in folds], per="patient")
    title = "Simulated patients: learned light (a) against the bright field (b)"
    print(title, difference, sep="\n")
    figure = difference.plot()
    figure.suptitle(title)
    figure.savefig(folder / "comparison.png")
