"""The command gives advice that can be followed on a command line."""

import re

import numpy as np
import pytest
from support import counts

GRID = "--grid 3x3 --order raster"
OPTICS = "--na 0.1 --pitch 4 --height 80 --wavelength 530 --pixel-size 1.6"


@pytest.mark.parametrize(
    ("imported_with", "command", "advice"),
    [
        ("", "calibrate a.h5", "Import again with --grid"),
        ("", "reconstruct a.h5 -o b.h5", "Import again with --grid"),
        (GRID, "reconstruct a.h5 -o b.h5", "Pass them to import or calibrate as --na"),
        (f"{GRID} {OPTICS}", "reconstruct a.h5 -o b.h5", "Import again with --orientation"),
        ("", "reconstruct a.h5 -o b.h5 --device cuda:99", "Leave --device out"),
        ("", f"import a.npy -o b.h5 {GRID} --center 1", "got [1.0]"),
    ],
)
def test_advice_names_flags_and_no_python(cli, imported_with, command, advice):
    np.save("a.npy", counts(2, 9, 16, 16))
    assert cli("import", "a.npy", "-o", "a.h5", *imported_with.split())[0] == 0
    status, _, error = cli(*command.split())
    assert status == 1 and advice in error
    assert not re.search(r"LedLayout\.|layout[.=]|np\.|device=|Illuminate", error)
