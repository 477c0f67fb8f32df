"""Advice on rows that seem to belong together, where no group is named."""

import shlex
from collections.abc import Iterator

from oneshotfl.data.sketches import Sketcher


def about_groups(sketcher: Sketcher) -> Iterator[str]:
    data = sketcher.data
    if data.labels.groups is not None:
        return
    for groups in data.likely_groups()[:2]:
        yield (
            f"The rows seem to come in {len(groups):,} groups, by '{groups.setting}'. If each is "
            f"one patient, part or session, give --group {shlex.quote(groups.setting)}."
        )
