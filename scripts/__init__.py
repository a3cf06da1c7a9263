"""The ``multiled`` command.

Each sub-command imports the library inside its function, so that ``--help`` need not load torch.
"""

from multiled.scripts._main import main

__all__ = ["main"]
