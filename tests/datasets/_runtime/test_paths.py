"""Paths as users give them."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, counts, items

from multiled.datasets import get_dataset


@pytest.mark.skipif(os.name == "nt", reason="there, ~name is always a folder beside the home")
def test_a_tilde_that_names_no_user_is_part_of_the_name(cli, monkeypatch):
    np.save("~in.npy", x := counts(2, 4, 6, 6))
    assert cli("import", "~in.npy", "-o", "~out.h5")[0] == 0
    assert_same(items(get_dataset("~out.h5", split="all"))[:1], [x])
    status, _, error = cli("import", "~nouser/a.npy", "-o", "other.h5")
    assert status == 1 and "~nouser/a.npy" in error

    Path("home").mkdir()
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    assert cli("import", "~in.npy", "-o", "~/out.h5")[0] == 0 and Path("home/out.h5").is_file()
