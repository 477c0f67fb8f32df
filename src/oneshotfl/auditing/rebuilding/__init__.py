"""Reconstruction attacks: rebuilding a site's rows from its sums, to see whether anyone could."""

from oneshotfl.auditing.rebuilding.pictures import PictureSearch
from oneshotfl.auditing.rebuilding.search import Search
from oneshotfl.auditing.rebuilding.tables import TableSearch
from oneshotfl.auditing.rebuilding.text import WordSearch
from oneshotfl.auditing.statistics import Statistics


def search_for(statistics: Statistics, effort: int = 1) -> Search | None:
    """None where there is no search for this kind of data and encoder."""
    if statistics.task.form == "pictures" and statistics.task.fingerprint is None:
        return None if statistics.task.images.tiles else PictureSearch(statistics, effort)
    if (table := statistics.task.table) is not None:
        if table.structured:
            return TableSearch(statistics, table, effort)
        return WordSearch(statistics, table) if WordSearch.suits(table) else None
    return None
