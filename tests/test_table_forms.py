"""Tables as laboratories, statistics packages and spreadsheets save them."""

import bz2
import csv
import datetime
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pyreadstat
import pytest
from tables import HEADER, ROWS, TASK, contents, opened, patients, saved, text_of
from test_tables import one_column, workbook

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data.tables.dates import date_readings, moment_of
from oneshotfl.formats.task import Task, read_task

CLEAN = text_of()
NUMBER = {"type": "number", "centre": 0, "scale": 1}


@pytest.fixture
def clean():
    return contents(saved(CLEAN, "clean.csv"))


@pytest.fixture
def ward():
    """A table, its task, and how it is read."""
    task = read_task(oneshotfl.init(frame := patients(40), "task.toml"))
    return frame, task, contents(frame, task)


def values(data, **columns):
    read = opened(data, Task(table={"columns": columns}), labelled=False).values
    return [[None if v != v else v for v in read[name].tolist()] for name in columns]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_a_compressed_table_reads_the_same_unless_it_is_cut(clean, suffix, module):
    path = Path(f"table.csv.{suffix}")
    path.write_bytes(packed := module.compress(CLEAN.encode("utf-16")))
    assert contents(path) == clean
    path.write_bytes(packed[:-9])
    with pytest.raises(OneShotError, match="cannot be read as a table"):
        contents(path)


def test_an_archive_must_hold_one_table(clean):
    with zipfile.ZipFile("table.csv.zip", "w") as archive:
        archive.writestr("table.csv", CLEAN)
        archive.writestr("__MACOSX/._table.csv", "x")
    assert contents("table.csv.zip") == clean
    with zipfile.ZipFile("table.csv.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(OneShotError, match="holds 2 files"):
        contents("table.csv.zip")


def test_quoted_separators_do_not_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("oneshotfl.data.tables.decoding.MOST_CELLS", 30)
    monkeypatch.setattr("oneshotfl.data.tables.decoding._CHUNK", 7)
    rows = [[*ROWS[0][:3], "so, " * 20, "a"]]
    assert len(opened(saved(text_of(rows * 5)))) == 5
    with pytest.raises(OneShotError, match="cells or more, and the limit is 30"):
        opened(saved(text_of(rows * 6)))


@pytest.mark.parametrize("separator", ",;\t ")
def test_rs_tables_have_row_names_under_no_header(clean, separator):
    rows = [[n + 1, *("NA" if c is None else c for c in row)] for n, row in enumerate(ROWS)]
    text = text_of(rows, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC, spell=lambda c: c)
    table = saved(text.replace('""sea""', '\\"sea\\"') if separator == " " else text)
    assert contents(table) == clean
    assert contents(table, read={"rows": "named", "decimal": "point"}) == clean


def test_decimal_commas_in_every_row_do_not_pass_for_row_names():
    with pytest.raises(OneShotError, match="has 3 cells"):
        values(saved("v,label\n" + "1,5,a\n2,5,a\n" * 5), v=NUMBER)
    with pytest.warns(OneShotWarning, match="taken as row names"):
        values(saved("v,label\n" + "".join(f"{n}0,5,a\n" for n in range(9))), v=NUMBER)


@pytest.mark.parametrize(
    "end",
    [
        "Total,6800,95.1,,,",
        "Grand total:,6800",
        ",,,,合計,",
        "SUM,6800,95.1,20,,\nMean,170,2.4,0.5,,",
        ",{height},{marker},,,",
    ],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_totals_at_the_end_are_left_out_with_a_note(ward, end, labelled):
    frame, task, _ = ward
    table = saved(frame.to_csv(index=False) + end.format(**frame.sum().to_dict()))
    with pytest.warns(OneShotWarning, match=r"left out line 42.*sums up"):
        assert len(opened(table, task, labelled)) == len(frame)


def test_subtotals_are_left_out_even_where_no_row_may_look_at_another(ward):
    frame, task, expected = ward
    lines = frame.to_csv(index=False).splitlines()
    table = saved("\n".join([*lines[:9], "Subtotal,1400,20,,,", *lines[9:], "Total,6800,95,,,"]))
    with pytest.warns(OneShotWarning, match="left out line 10, line 43,"):
        assert contents(table, task) == expected


@pytest.mark.parametrize("earlier", ["partial", "total"])
def test_a_last_row_that_happens_to_say_total_stays(earlier):
    table = saved("kind,v\n" + f"{earlier},3\n" * 9 + "total,4\n")
    assert values(table, v=NUMBER) == [[3] * 9 + [4]]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2022年6月10日", "2022-06-10"),
        ("２０２２年０６月１０日（金） 午後3時05分", "2022-06-10 15:05"),
        ("2022년 6월 10일", "2022-06-10"),
        ("令和元年6月10日", "2019-06-10"),
        ("2022年6月", "2022-06-01"),
        ("10. März 2022", "2022-03-10"),
        ("mardi 1er février 2022", "2022-02-01"),
        ("10 de junio de 2022", "2022-06-10"),
        ("10-okt-22 14:30", "2022-10-10 14:30"),
        ("10 июня 2022 г.", "2022-06-10"),
        ("10JUN2022", "2022-06-10"),
        *((text, None) for text in ("22年6月10日", "2022年13月1日", "10 things 2022")),
    ],
)
def test_dates_in_other_languages(text, meant):
    read = [moment_of(days) for days in date_readings(text, 2020).values()]
    assert read == ([datetime.datetime.fromisoformat(meant)] if meant else [])


def test_a_laboratorys_limit_is_read_as_its_number_with_a_note():
    with pytest.warns(OneShotWarning, match="'v' has 4 limits, such as <0,5, > 10 and 2 more"):
        read = one_column("number", ["<0,5", "> 10", "≤2", ">=1,5", "3"], ";")
    assert read == pytest.approx([0.5, 10, 2, 1.5, 3], rel=1e-5)


def test_init_tells_limits_from_bands():
    frame = patients(40).assign(visits=["0", "1", "2", ">2"] * 10)
    frame["marker"] = [f"{v}" if v > 1 else "<1" for v in frame["marker"]]
    with pytest.warns(OneShotWarning, match="'marker' has .* limits"):
        columns = read_task(oneshotfl.init(frame, "task.toml")).table.columns
    assert (columns["marker"].type, columns["visits"].type) == ("number", "category")


def test_lettered_missing_values_are_blank_in_numbers_and_where_a_category_declares_them():
    rows = ".a,.a,.c,a\n.Z,m,.py,b\n._,.b,.a,b\n2,m,.c,a\n"
    table = saved("v,w,x,label\n" + rows * 20)
    task = read_task(oneshotfl.init(table, "task.toml"))
    assert {name: column[:4].tolist() for name, column in opened(table, task).values.items()} == {
        "v": pytest.approx([np.nan] * 3 + [2], nan_ok=True),
        "w": ["", "m", "", "m"],
        "x": [".c", ".py", ".a", ".c"],
    }
    with pytest.warns(OneShotWarning, match=r'missing = \[".a", ".b"\]'):
        assert values(table, w={"type": "category", "values": ["m"]})[0][:2] == [".a", "m"]


@pytest.mark.parametrize("int96", [False, True])
def test_parquet_times_in_nanoseconds_need_no_pandas(int96, monkeypatch):
    moment = np.datetime64("9999-12-31", "us") if int96 else np.datetime64("2020-01-02", "ns") + 1
    extra = {"clock": pyarrow.array([1], pyarrow.time64("ns"))}
    table = pyarrow.table({"v": np.array([moment]), **extra})
    pyarrow.parquet.write_table(table, "t.parquet", use_deprecated_int96_timestamps=int96)
    monkeypatch.setattr(pd, "Timestamp", None)
    column = {"type": "date", "centre": str(moment)[:10], "scale": 1}
    assert values("t.parquet", v=column) == [[moment.astype("datetime64[D]").astype(int)]]


def test_excels_escaped_line_ends_are_line_ends(clean):
    rows = [[c.replace("\n", "_x000D_\n") if c == ROWS[1][3] else c for c in r] for r in ROWS]
    rows[0][1] = "red_x000D_"
    header = ["weight_x000D_\n", *HEADER[1:]]
    assert contents(workbook([header, *rows])) == contents(saved(text_of(rows, header))) == clean
    as_first_read = {"weight_x000D_": NUMBER}
    assert values("table.xlsx", **as_first_read) == [[row[0] for row in ROWS]]
    listed = {"type": "category", "values": ["red_x000D_"]}
    assert values("table.xlsx", colour=listed)[0][0] == "red_x000d_"


def with_results(results, asks_to_compute):
    """A workbook whose column v holds formulas, with these results saved."""
    workbook([["v", "w"], *([f"={n}+1", 5] for n in range(len(results)))], "plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("table.xlsx", "w") as changed:
        for name in plain.namelist():
            markup = plain.read(name).decode().replace("<v></v>", "<v />").replace("<v/>", "<v />")
            for result in results:
                markup = markup.replace("<v />", f"<v>{result}</v>", 1)
            changed.writestr(name, markup.replace('OnLoad="1"', f'OnLoad="{asks_to_compute:d}"'))
    return "table.xlsx"


def test_a_formulas_placeholder_is_not_a_zero():
    with pytest.raises(OneShotError, match="in Sheet!A2: it was never computed"):
        values(with_results([0, 0], True), v=NUMBER)
    assert values("table.xlsx", w=NUMBER) == [[5, 5]]
    assert values(with_results([0, 0], False), v=NUMBER) == [[0, 0]]
    assert values(with_results([0, 2], True), v=NUMBER) == [[0, 2]]


def test_a_total_that_was_never_computed_is_still_only_a_total(clean):
    with pytest.warns(OneShotWarning, match="left out row 6"):
        assert contents(workbook([HEADER, *ROWS, ["=SUM(A2:A5)", "Total"]])) == clean


@pytest.mark.parametrize("suffix", ["sav", "zsav", "dta", "xpt", "por"])
def test_statistics_packages_files_read_the_same(ward, suffix):
    frame, task, expected = ward
    write = {"zsav": "sav", "xpt": "xport"}.get(suffix, suffix)
    options = {"compress": True} if suffix == "zsav" else {}
    getattr(pyreadstat, f"write_{write}")(frame, path := f"table.{suffix}", **options)
    assert contents(path, task) == expected
    Path(path).write_bytes(Path(path).read_bytes()[:300])
    with pytest.raises(OneShotError, match=f"^{path}: "):
        contents(path, task)


def test_their_value_labels_and_declared_missing_values_are_used():
    day = datetime.date(2020, 1, 2)
    frame = pd.DataFrame({"sex": [1, 2, 9] * 10, "age": [30, 90, -5] * 10, "seen": day, "label": 1})
    labels = {"sex": {1: "Man", 2: "Woman"}, "age": {90: "90 or more"}, "label": {1: "ill"}}
    missing = {"sex": [9], "age": [{"lo": -9, "hi": -1}]}
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels, missing_ranges=missing)
    lettered = frame.astype({"sex": object, "age": object}).replace({9: "a", -5: "b"})
    missing = {"sex": ["a"], "age": ["b"]}
    pyreadstat.write_dta(
        lettered, "t.dta", variable_value_labels=labels, missing_user_values=missing
    )
    for path in ("t.sav", "t.dta"):
        with pytest.warns(OneShotWarning, match="has one class"):
            task = read_task(oneshotfl.init(path, "task.toml", force=True))
        read = opened(path, task)
        assert read.labels.classes == ("ill",)
        assert read.values["sex"][:3].tolist() == ["man", "woman", ""]
        np.testing.assert_equal(read.values["age"][:3], [30, 90, np.nan])
        assert moment_of(read.values["seen"][0]).date() == day
        assert values(path, sex={"type": "category", "values": [1, 2]})[0][:2] == ["1", "2"]
    (part,) = oneshotfl.split("t.sav", "sites", partition="iid", sites=1)
    assert sorted(contents(part, task)[0]) == sorted(contents("t.sav", task)[0])


def test_a_task_that_declares_nothing_gains_no_setting():
    assert TASK.table.columns["weight"].plain() == {"type": "number", "centre": 100, "scale": 50}
