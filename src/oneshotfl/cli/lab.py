"""The commands that run a whole federation on one machine."""

from typing import Annotated

import oneshotfl
from oneshotfl.cli import options, printing


def demo(
    output: Annotated[str | None, options.output("Keep every file in this folder.", "DIR")] = None,
) -> None:
    """Run the whole flow on small handwritten digits, with no download."""
    printing.demo(oneshotfl.demo(output))
