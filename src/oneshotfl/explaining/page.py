"""An explanation as tables and as the parts of a report."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.names import natural_order
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.exchange.inspection import threshold_words
from oneshotfl.explaining.interface import Explainer, prepared_rows
from oneshotfl.explaining.results import Driver, Explanation, Reason, RowReasons
from oneshotfl.formats.container import StoredFile
from oneshotfl.report.blocks import Block, Cell, Effects, Grid, Page, Pair, Pairs, Section, Table

_MOST_DRIVERS, _MOST_PRINTED_ROWS, _MOST_DRAWN_ROWS = 20, 10, 60
_SIDE = 128
_FOR, _AGAINST = np.array([0, 114, 178]), np.array([213, 94, 0])
_CAUTION = "They show what the model uses, which need not be a cause."


def drivers_table(result: Explanation) -> Table:
    rows = [(_name(one), _direction(one), f"{one.importance:.3f}") for one in _strongest(result)]
    note = f"Effects are in log-odds. {result.method}"
    return Table("What drives the model", ("Driver", "Speaks for", "Mean effect"), rows, note, 2)


def reasons_table(result: Explanation) -> Table:
    rows = [
        (row.id, _answer(row), "; ".join(f"{_name(r)} {r.effect:+.2f}" for r in row.reasons))
        for row in result.rows[:_MOST_PRINTED_ROWS]
    ]
    towards = {row.towards for row in result.rows}
    sought = towards.pop() if len(towards) == 1 else "the label"
    note = _shown(len(rows), result)
    return Table("Each row", ("Id", "Label", f"Reasons for {sought}"), rows, note, 3)


def explanation_page(
    result: Explanation, explainers: Sequence[Explainer], model: StoredFile, data: Dataset
) -> Page:
    rows = result.rows[:_MOST_DRAWN_ROWS]
    overall: Block
    each: Sequence[Block]
    if result.maps is None:
        leaders = listing(map(_name, result.drivers[:3])) or "nothing, since the rows are empty"
        overall = Effects(
            "Mean size of the effect",
            [(f"{_name(one)} → {_direction(one)}", one.importance) for one in _strongest(result)],
            "After the arrow is the class that it speaks for.",
            is_signed=False,
        )
        most = max((abs(reason.effect) for row in rows for reason in row.reasons), default=0)
        each = [
            Effects(
                _title(row),
                [(_name(reason), reason.effect) for reason in row.reasons],
                " ".join(explainer.excerpt(at) for explainer in explainers).strip(),
                least_scale=most,
            )
            for at, row in enumerate(rows)
        ]
    else:
        leaders = f"the region in {result.drivers[0].name}"
        overall = _mean_map(result.drivers, result.maps.shape[1:])
        pictures = prepared_rows(data.only(np.arange(len(rows)), None)).transpose(0, 2, 3, 1)
        pairs = [
            Pair(_title(row), *_mapped(picture, effects))
            for row, picture, effects in zip(rows, pictures, result.maps, strict=False)
        ]
        each = [Pairs("Maps, each on its own scale", ("the picture", "what mattered"), pairs)]
    key = "Blue speaks for the label, or the class that is named, and orange against it."
    note = " ".join([key, *threshold_words(model.card), _shown(len(rows), result)])
    return Page(
        f"What drives {model.path.name}",
        f"On {counted(len(result.rows), 'row')}, the model's answers depend most on {leaders}. "
        f"The effects are in log-odds. {_CAUTION}",
        [
            Section("Over all rows", [overall]),
            Section("Each row", each, note),
        ],
        {"Data": data.name, "Method": result.method, "Model digest": model.digest},
    )


def _strongest(result: Explanation) -> list[Driver]:
    return result.drivers[:_MOST_DRIVERS]


def _name(one: Driver | Reason) -> str:
    name = f"“{one.name}”" if one.kind == "word" else one.name
    return f"{name} = {one.value}" if isinstance(one, Reason) and one.value else name


def _direction(driver: Driver) -> str:
    return f"{driver.favours}, if {driver.when}" if driver.when else driver.favours


def _answer(row: RowReasons) -> str:
    return f"{row.label} ({row.confidence:.1%}{', unknown' * row.unknown})"


def _title(row: RowReasons) -> str:
    other = f". Reasons for {row.towards}" * (row.towards != row.label)
    return f"Row {row.id}: {_answer(row)}{other}"


def _shown(count: int, result: Explanation) -> str:
    rest = f"These are the first {count} of {len(result.rows):,} rows; --csv and --json have all."
    return rest * (count < len(result.rows))


def _mean_map(drivers: Sequence[Driver], grid: tuple[int, ...]) -> Grid:
    in_place = sorted(drivers, key=lambda driver: natural_order(driver.name))
    sizes = np.reshape([driver.importance for driver in in_place], grid)
    cells = [
        [Cell(f"{size:.{2 if size < 1 else 1}f}", size / (sizes.max() or 1)) for size in row]
        for row in sizes
    ]
    down, across = ([str(at + 1) for at in range(length)] for length in sizes.shape)
    return Grid("Mean size of the effect", "", down, across, cells, "By place in the picture.")


def _mapped(
    picture: NDArray[np.float32], effects: NDArray[np.float32]
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The picture, and a pale copy under the map's colours."""
    from PIL import Image

    plain = Image.fromarray(np.rint(255 * picture).astype(np.uint8))
    grey = np.asarray(plain.convert("L").resize((_SIDE, _SIDE), Image.Resampling.NEAREST))
    scaled = Image.fromarray(effects / (np.abs(effects).max() or 1))
    heat = np.asarray(scaled.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))[..., None]
    tint = 255 + np.abs(heat) * (np.where(heat > 0, _FOR, _AGAINST) - 255)
    return np.asarray(plain), (tint * (0.65 + 0.35 * grey[..., None] / 255)).astype(np.uint8)
