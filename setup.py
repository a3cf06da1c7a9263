"""Makes an editable install that editors can follow. All else is in setup.cfg.

By default, setuptools maps the three source folders to `multiled.` with an import hook, which
pyright, jedi and mypy cannot see. Its strict mode builds a tree of links that they can, but with
a link for each file, so that a new module needs another install. Here each folder is one link.
"""

import shutil
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.editable_wheel import editable_wheel


class EditableWithLinkedFolders(editable_wheel):
    def run(self):
        self.mode = "strict"
        super().run()
        for folder in list(Path("build").glob("__editable__.multiled-*/multiled/*")):
            source = Path(folder.name).resolve()
            if folder.resolve() != source:
                shutil.rmtree(folder)
                link_folder(source, folder)


def link_folder(source, link):
    if sys.platform == "win32":  # where a symbolic link takes special rights
        import _winapi

        _winapi.CreateJunction(str(source), str(link))
    else:
        link.symlink_to(source)


setup(cmdclass={"editable_wheel": EditableWithLinkedFolders})
