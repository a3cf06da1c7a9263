"""Makes an editable install that editors can follow. All else is in setup.cfg.

By default, setuptools maps the three source folders to `multiled.` with an import hook, which
pyright, jedi and mypy cannot see. Its strict mode builds a tree of links that they can, but with
a link for each file, so that a new module needs another install. Here each folder is one link.
Where the disk has no such links, as on a network share, the import hook does the work.
"""

import shutil
import sys
import tempfile
import warnings
from pathlib import Path

from setuptools import setup
from setuptools.command.editable_wheel import editable_wheel


class EditableWithLinkedFolders(editable_wheel):
    def run(self):
        if not can_link_folders():
            super().run()
            return
        self.mode = "strict"
        super().run()
        for folder in list(Path("build").glob("__editable__.multiled-*/multiled/*")):
            source = Path(folder.name).resolve()
            if folder.resolve() != source:
                shutil.rmtree(folder)
                link_folder(source, folder)


def can_link_folders():
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as trial:
        source, link = Path(trial, "source").resolve(), Path(trial, "link")
        (source / "inside").mkdir(parents=True)
        try:
            link_folder(source, link)
            (link / "inside").rmdir()  # a link can be made and still lead nowhere
        except OSError as error:
            warnings.warn(
                f"Folders cannot be linked here ({error}). The install works, but editors and "
                "mypy will not find multiled's modules.",
                stacklevel=1,
            )
            return False
    return True


def link_folder(source, link):
    if sys.platform == "win32":  # where a symbolic link takes special rights
        import _winapi

        _winapi.CreateJunction(str(source), str(link))
    else:
        link.symlink_to(source)


setup(cmdclass={"editable_wheel": EditableWithLinkedFolders})
