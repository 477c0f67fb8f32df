"""Now in `identifiers`."""

from oneshotfl.data.tables.identifiers import likely_columns

__all__ = ["likely_columns"]
