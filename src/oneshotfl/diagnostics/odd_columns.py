from collections.abc import Sequence


def odd_columns(_: Sequence[object]) -> list[str]:
    """`compare_sites` now gives these warnings."""
    return []
