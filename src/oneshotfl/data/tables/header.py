"""Nothing is left to do here, since a sheet may now have no rows."""

from oneshotfl.data.source import DataSource


def header_alone(source: DataSource) -> None:
    return None
