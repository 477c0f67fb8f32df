"""From a table's columns of strings to their part of its prepared rows."""

from collections.abc import Callable

from onnx import GraphProto

from oneshotfl.data.tables.preparation import TEXT_LENGTH
from oneshotfl.exporting.strings.cells import category_block, has_strange, text_of_rows
from oneshotfl.exporting.strings.expressions import Array, graph_of, op
from oneshotfl.exporting.strings.ngrams import hashed
from oneshotfl.exporting.strings.texts import Texts, read
from oneshotfl.exporting.strings.vectors import joined
from oneshotfl.formats.columns import Category, Table, Text


def table_reader(
    table: Table, tokenize: Callable[[Texts], list[Array]] | None = None
) -> GraphProto:
    """Its outputs are the flag for strange characters, then any categories, then any text."""
    categories = {name: c for name, c in table.structured.items() if isinstance(c, Category)}
    texts = {name: c for name in table.texts if isinstance(c := table.columns[name], Text)}
    groups = [list(names) for names in (categories, texts) if names]
    strings = [joined(*(Array(n).column() for n in names), axis=1).reshape(-1) for names in groups]
    cells = read(*strings)
    flags = [has_strange(own, len(names)) for own, names in zip(cells, groups, strict=True)]
    outputs = [op("Or", flags[0], flags[-1])]
    if categories:
        outputs.append(category_block(strings[0], cells[0], list(categories.values())))
    if texts:
        rows = text_of_rows(cells[-1], list(texts.values()))
        marks = table.preparation == "hashed-v2"
        outputs += (
            tokenize(rows) if tokenize else [(hashed(rows, marks=marks) * TEXT_LENGTH).float32()]
        )
    return graph_of([*categories, *texts], outputs)
