"""``multiled merge``."""

from typing import Annotated

import typer

from multiled.scripts._common import Force, tell
from multiled.scripts._options import Output, expanded


def command(
    stores: Annotated[list[str], typer.Argument(metavar="STORE...", help="Two or more stores.")],
    output: Output,
    force: Force = False,
) -> None:
    """Join stores, keeping each sample's split, label and columns."""
    from multiled.datasets import info, merge
    from multiled.transforms._base.messages import counted

    facts = info(merge(expanded(stores), output, force=force))
    if facts["class_names"]:
        tell(
            f"Classes: {', '.join(f'{n} = {name}' for n, name in enumerate(facts['class_names']))}"
        )
    tell(f"Splits: {', '.join(f'{name} {size}' for name, size in facts['splits'].items())}")
    samples = counted(facts["samples"], "sample")
    tell(f"Wrote {facts['path']}: {samples} of {tuple(facts['shape'])}")
