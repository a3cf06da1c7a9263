"""Each example, at a tiny size."""

import re
import runpy
import sys

import imageio.v3 as iio
import pytest
import torch
from support import REPO, torchrun

from multiled.datasets import get_dataset, simulate
from multiled.transforms import LearnedIllumination, LedLayout, SelectLeds


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(REPO / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_learned_illumination(example):
    out = example("learned_illumination.py", "--samples", 20, "--epochs", 3, "--seeds", 2)
    scores = [float(score) for score in re.findall(r"(\d\.\d+) \+- \d\.\d+", out)]
    assert len(scores) == 16 and all(score * 8 == round(score * 8) for score in scores)
    assert out.count("Simulated") == 2 and iio.imread("multiled-demo/learned_mnist.png").std() > 0


@pytest.mark.slow
def test_few_leds(example, downloaded_smear):
    options = ["--steps", 25, "--seeds", 1, "--exposures", 36, "--patterns", "neighbours"]
    out = example("few_leds.py", *options)
    rows = re.findall(r"^(.+?) +-?[\d.]+ \+- \S+ +(-?[\d.]+) \+-", out, re.M)
    phase = {name: float(correlation) for name, correlation in rows}
    assert len(phase) == 3 and "One field of one slide" in out
    # A bright-field picture shows the phase only as far as that goes with the stain.
    assert abs(phase["plain upsampling"]) + 0.1 < phase["36 neighbours, network"]
    assert phase["36 neighbours, solver"] > 0.9
    val = get_dataset("blood-smear", split="val", transform=SelectLeds(color="green"))
    assert val.fingerprint in out
    assert iio.imread("multiled-demo/few_leds.png").std() > 0


@pytest.mark.parametrize("count", [4, 36])
def test_few_leds_gives_all_patterns_the_same_light(count):
    script = runpy.run_path(str(REPO / "examples/few_leds.py"))
    board = LedLayout.grid(15, 15, orientation="right-down", na=0.1, pitch=4, height=90)
    x = torch.ones(1, 225, 64, 64)
    for kind in script["KINDS"]:
        weights = script["patterns"](kind, count, board, seed=0)
        assert weights.shape == (count, 225) and weights.any(axis=1).all()
        light = LearnedIllumination(board, init=weights)
        model = script["Model"](light, x, torch.rand(1, 2, 4, 4))
        assert model.expose(x).sum(1).mean().item() == pytest.approx(225, rel=1e-3)


def test_virtual_fluorescence(example):
    out = example(
        "virtual_fluorescence.py", "--samples", 6, "--size", 16, "--epochs", 3, "--levels", 2, 4
    )
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines()}
    assert "Simulated" in rows and {"2", "4", "N1", "W2"} <= set(rows)
    assert rows["none"] == [rows["4"][2]] != rows["N2"]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")
def test_the_gpu_benchmark_runs_on_the_cpu(monkeypatch, capsys):
    monkeypatch.syspath_prepend(REPO / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--device", "cpu", "--tiny"])
    runpy.run_path(str(REPO / "benchmarks/gpu.py"), run_name="__main__")
    rates = re.findall(r"\| ([\d,.]+) /s \| ([\d,.]+) /s", capsys.readouterr().out)
    assert len(rates) == 13 and all(float(one.replace(",", "")) for row in rates for one in row)


@pytest.mark.slow
def test_the_torchrun_script_learns_and_goes_on_from_its_checkpoint(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    simulate("mnist", samples=305)
    script = REPO / "examples/train_distributed.py"
    first, second = (torchrun(script, "mnist", "--epochs", epochs).stdout for epochs in (2, 8))
    assert second.splitlines()[0] == first.splitlines()[1]
    assert int(re.search(r"epoch 7: (\d+) of 61 simulated", second)[1]) > 30


@pytest.mark.slow
def test_cell_study(example):
    out = example("cell_study.py", "--patients", 8, "--epochs", 1)
    a, b, difference = map(float, re.search(r"^accuracy +(\S+) +(\S+) +(\S+)", out, re.M).groups())
    assert "8 groups of 'patient'" in out and difference == a - b and (8 * a).is_integer()
    assert iio.imread("multiled-demo/simulated_cell_study/comparison.png").std() > 0
    assert len((REPO / "examples/cell_study.py").read_text().splitlines()) < 80
