import configparser
import sys
from pathlib import Path

import pytest
from support import REPO, run_python

import multiled.datasets

FOLDERS = ("transforms", "datasets", "scripts")


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(REPO / "setup.cfg")
    found = [
        ".".join(["multiled", *path.parent.relative_to(REPO).parts])
        for folder in FOLDERS
        for path in (REPO / folder).rglob("__init__.py")
    ]
    assert sorted(config["options"]["packages"].split()) == sorted(found)


def test_importing_the_package_loads_no_heavy_library_but_torch():
    loaded = run_python("-c", "import sys, multiled.datasets; print(*sys.modules)").stdout.split()
    heavy = {"h5py", "scipy", "skimage", "matplotlib", "tifffile", "lightning", "datasets", "numba"}
    assert "torch" in loaded and not heavy & set(loaded)


def test_editors_find_the_checkout_on_the_path_with_no_import_hook():
    """They search plain folders, and see a new module at once if those are the checkout's own."""
    if Path(multiled.datasets.__file__).resolve().parent != REPO / "datasets":
        pytest.skip("multiled is not installed as editable")
    for folder in FOLDERS:
        assert REPO / folder in [Path(entry, "multiled", folder).resolve() for entry in sys.path]
