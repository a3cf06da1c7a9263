import configparser

from support import REPO, run_python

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
    heavy = {"h5py", "scipy", "skimage", "matplotlib", "tifffile", "lightning", "datasets"}
    assert "torch" in loaded and not heavy & set(loaded)
