import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from support import noise, run_python, write_task

from multiled.datasets import get_dataset


def test_help_loads_no_heavy_library():
    result = run_python("-X", "importtime", "-m", "multiled.scripts", "--help")
    assert "simulate" in result.stdout
    assert not {"torch", "numba", "numpy", "h5py"} & {
        line.split("|")[-1].strip() for line in result.stderr.splitlines()
    }


def test_tasks_prepare_and_info(cli):
    write_task("pan", "data", levels=(4, 8))
    listed = dict(line.split(maxsplit=1) for line in cli("tasks")[1].splitlines())
    assert len(listed) == 13 and listed["pan"].startswith("here")
    assert listed["hela"].endswith("(no public copy). Run: multiled simulate hela")
    assert listed["blood-smear"].startswith("not here") and "one field" in listed["blood-smear"]
    assert listed["blood-smear"].endswith(
        "(11.7MB, licence: GPL-2.0). Run: multiled download blood-smear"
    )
    before = json.loads(cli("info", "pan", "--json")[1])
    assert cli("prepare", "pan")[0] == 0
    after = json.loads(cli("info", "data/pan.h5", "--json")[1])
    for facts in (before, after):
        assert facts["splits"] == {"train": 11, "val": 8} and facts["levels"] == [4, 8]
        assert (facts["shape"], facts["layout"]["grid"]) == ([675, 3, 4], [15, 15])
    assert (before["format_version"], after["format_version"]) == (None, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info helo", "known tasks"),
        ("prepare hela", "looked for"),
        ("verify nothing.h5", "does not exist"),
        ("show mnist -o a.png --index 99", "out of range"),
        ("show mnist -o a.png --shift N9", "leaves no LED"),
        ("show mnist -o data/k-space-rl/train_labels.npy", "png, jpg"),
        ("import a.npy -o b.h5 --wavelength green", "numbers in nm"),
        ("simulate hela --samples many", "--samples"),
    ],
)
def test_a_mistake_gets_one_message(cli, arguments, message):
    write_task("mnist", "data")
    status, out, err = cli(*arguments.split())
    assert status != 0 and not out and err.count("Error") == 1 and message in err


def test_text_from_files_stays_text_in_terminals_and_plots(cli):
    name = "[red]$\\oops{$\x1b[2J"
    for number in range(2):
        np.save(f"{number}.npy", noise(4, 5, 5, seed=number))
    Path("l.csv").write_text(f"source,label\n0,{name}\n1,b\n")
    shown = name.replace("\x1b", "\\x1b")
    for command in ("import 0.npy 1.npy -o s.h5 --labels l.csv", "info s.h5"):
        status, out, _ = cli(*command.split())
        assert status == 0 and shown in out and "\x1b" not in out
    dataset = get_dataset("s.h5", split="all")
    assert dataset.class_names[0] == name and shown in dataset.plot(0).get_suptitle()
    assert cli("show", "s.h5", "-o", "s.png")[0] == 0 and iio.imread("s.png").std() > 0


def test_demo(cli, tmp_path):
    status, out, err = cli("demo")
    assert (status, err) == (0, "") and out.count("(simulated)") == 4
    assert "N2 keeps 585 of 675 LEDs" in out
    assert [path.name for path in tmp_path.rglob("*.*")] == ["hela.png"]
