import configparser
import shutil
import sys
import zipfile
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
    if any(name.startswith("__editable___multiled") for name in sys.modules):
        pytest.skip("this disk cannot link folders")
    for folder in FOLDERS:
        assert REPO / folder in [Path(entry, "multiled", folder).resolve() for entry in sys.path]


@pytest.mark.parametrize("can_link", [True, False])
def test_an_editable_install_finds_a_new_module_also_where_folders_cannot_be_linked(can_link):
    for name in ("setup.py", "setup.cfg", "README.md"):
        shutil.copy(REPO / name, name)
    for path in (one for folder in FOLDERS for one in (REPO / folder).rglob("__init__.py")):
        path.parent.relative_to(REPO).mkdir(parents=True, exist_ok=True)
        path.relative_to(REPO).touch()
    refusal = """
import pathlib, sys
def refuse(*arguments):
    raise OSError(50, "The request is not supported")
pathlib.Path.symlink_to = refuse
if sys.platform == "win32":
    import _winapi
    _winapi.CreateJunction = refuse
"""
    build = "from setuptools import build_meta; build_meta.build_editable('dist')"
    told = run_python("-c", build if can_link else refusal + build).stderr
    assert can_link or "Folders cannot be linked here" in told
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    Path("datasets/new.py").write_text("print('found')")
    program = "import site; site.addsitedir('site'); import multiled.datasets.new"
    assert run_python("-I", "-S", "-c", program).stdout.strip() == "found"
