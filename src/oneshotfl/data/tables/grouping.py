"""Now in `identifiers`."""

from oneshotfl.data.tables.identifiers import given_groups

__all__ = ["given_groups"]
