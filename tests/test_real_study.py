"""A whole study on a real acquisition, from learning patterns to a file for a viewer."""

import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from illuminate_board import photograph
from numpy.testing import assert_allclose, assert_array_equal
from support import items
from torch import nn

from multiled.datasets import evaluate, export, get_dataset, predict
from multiled.transforms import LearnedIllumination


@pytest.mark.slow
def test_from_learned_patterns_to_a_scored_and_exported_field(real_data, downloaded_smear, cli):
    ome_types = pytest.importorskip("ome_types")
    train, val = (get_dataset(downloaded_smear, split=split) for split in ("train", "val"))
    green_amplitude, name = 1, "reconstructed amplitude, 532 nm"

    # Learn four patterns. This board is taken to number its LEDs in the order of the frames.
    light = LearnedIllumination(train.layout.replace(addresses=range(225)), 4)
    rest = nn.Sequential(
        nn.BatchNorm2d(4),
        nn.Conv2d(4, 16, 5, padding=2, padding_mode="replicate"),
        nn.PixelShuffle(4),
    )
    model = nn.Sequential(light, rest)
    x, y = (torch.as_tensor(one) for one in items(train))
    optimizer = torch.optim.Adam(
        [{"params": light.parameters(), "lr": 1e-3}, {"params": rest.parameters(), "lr": 2e-2}]
    )
    for _ in range(100):
        chosen = torch.randperm(len(x))[:2]
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[chosen]), y[chosen, green_amplitude, None]).backward()
        optimizer.step()
    light.export("patterns.txt", format="illuminate")

    # Sum the authors' own frames as the commands say, and import those pictures.
    files = (real_data / f"blood_rgb_spiral/bloodsmear_{c}.mat" for c in ("red", "green", "blue"))
    frames = [scipy.io.loadmat(file)["imlow_HDR"].transpose(2, 0, 1) for file in files]
    pictures = photograph("patterns.txt", frames)
    assert len(pictures) == 4 * 3 * 2  # patterns, colours and signs
    np.save("pictures.npy", pictures)
    flags = ["--patterns", "patterns.json", "--like", downloaded_smear, "--quiet"]
    status, _, err = cli("import", "pictures.npy", "-o", "recorded.h5", *flags)
    assert (status, err) == (0, "")
    recorded = get_dataset("recorded.h5", split="all")
    channels, expected = predict(nn.Identity(), recorded), predict(light, val)
    assert_allclose(channels, expected, atol=0.005 * expected.abs().max())

    # Predict the field in tiles, and score the part of it that was held out.
    field = predict(rest, recorded, tile=64, overlap=8)
    scores = evaluate(field, val, planes=[green_amplitude])
    from_all_frames = evaluate(predict(model, val), val, planes=[green_amplitude])
    assert scores[f"correlation/{name}"] > 0.6
    assert dict(scores) == pytest.approx(dict(from_all_frames), rel=0.03)

    export(recorded, "field.ome.tif", predictions=field, names=["amplitude"])
    (image,) = ome_types.from_tiff("field.ome.tif").images
    assert image.pixels.physical_size_x == pytest.approx(1.845 / 4)
    assert [one.name for one in image.pixels.channels] == ["amplitude"]
    assert_array_equal(tifffile.imread("field.ome.tif"), field[0, 0])

    assert cli("export", downloaded_smear, "-o", "labels.ome.tif", "--what", "labels")[0] == 0
    labels = ome_types.from_tiff("labels.ome.tif").images[0].pixels
    assert labels.channels[green_amplitude].name == name
    assert (labels.size_x, labels.physical_size_x) == (512, image.pixels.physical_size_x)
