"""Tables as people save them read as the clean one does, or are refused with the cause."""

import datetime
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow
import pytest
import xlwt
from helpers import SKIPPED, may_warn, pictures
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import HEADER, ROWS, TASK, contents, opened, saved, text_of

from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import Cells, number_readings
from oneshotfl.data.tables.delimited import write_rows
from oneshotfl.data.tables.files import read_sheet
from oneshotfl.formats.task import Task

CLEAN = text_of()


@pytest.fixture
def clean():
    return contents(saved(CLEAN, "clean.csv"))


def spelling(kind, spell):
    return lambda cell: spell(cell) if isinstance(cell, kind) else cell


def dates(pattern):
    return text_of(spell=spelling(datetime.date, lambda day: day.strftime(pattern)))


def numbers(spell, **dialect):
    return text_of(spell=spelling(float, spell), **dialect)


def one_column(kind, cells, separator=",", **options):
    """The values that a column of these cells is read as, in scales from its centre."""
    centre = "2020-01-01" if kind == "date" else 0
    task = Task(table={"columns": {"v": {"type": kind, "centre": centre, "scale": 1}}})
    text = text_of([[cell, "a"] for cell in cells], ["v", "label"], delimiter=separator)
    return pictures(opened(saved(text), task, **options))[:, 0].double().sinh().tolist()


def test_the_clean_table_has_these_values(clean):
    rows, labels = np.array(clean[0]), clean[1]
    assert labels == ["007", "NA", "crème", "007"]
    colour, seen, weight = rows[:, :19], rows[:, 19:27], rows[:, 27:29]
    assert colour[:, [0, 1, 18]].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]]
    np.testing.assert_allclose(np.sinh(seen[:, 0]), [2.254, 2.185, 0, -5.843], rtol=1e-5)
    np.testing.assert_allclose(np.sinh(weight[:, 0]), [23.01, -1.995, -2.06, 0], rtol=1e-5)
    assert (seen[:, 1].tolist(), weight[:, 1].tolist()) == ([0, 0, 1, 0], [0, 0, 0, 1])
    np.testing.assert_allclose(np.linalg.norm(rows[:, 29:], axis=1), [16, 16, 0, 16], rtol=1e-5)


SAVED = {
    "semicolons": text_of(delimiter=";"),
    "tabs": text_of(delimiter="\t"),
    "bars": text_of(delimiter="|"),
    "all quoted": text_of(quoting=1),
    "old line ends": text_of(lineterminator="\r")
    .replace("two\nlines", '"two\nlines"')
    .replace('""two', '"two')
    .replace('lines""', 'lines"'),
    "no last line end": CLEAN.rstrip(),
    "separator line": "sep=;\n" + text_of(delimiter=";"),
    "decimal commas": numbers(lambda n: str(n).replace(".", ","), delimiter=";"),
    "quoted decimal commas": numbers(lambda n: str(n).replace(".", ",")),
    "thousands": numbers(lambda n: f"{n:,}"),
    "thousands with points": numbers(lambda n: f"{n:_}".replace(".", ",").replace("_", ".")),
    "thousands with spaces": numbers(lambda n: f"{n:_}".replace("_", "\u202f").replace("-", "−")),
    "exponents": numbers(lambda n: f"{n:+E}"),
    "title": 'Survey of 2021, kind of final\n"by the lab"\n\n' + CLEAN,
    "padded title": "Survey,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\r\n", "\r\n\r\n , ,,,\r\n"),
    "header again": text_of(ROWS[:2]) + "\ufeff" + text_of(ROWS[2:]),
    "trailing separators": CLEAN.replace("\r\n", ",\r\n"),
    "day first": dates("%d/%m/%Y"),
    "month first": dates("%m/%d/%Y"),
    "points": dates("%d.%m.%Y"),
    "year first": dates("%Y/%m/%d"),
    "short years": dates("%d/%m/%y"),
    "ideographs": dates("%Y年%m月%d日"),
    "month names": dates("%B %d, %Y"),
    "short month names": dates("%d-%b-%y"),
    "compact": dates("%Y%m%d"),
    "midnight": dates("%m/%d/%Y 12:00 AM"),
    "zones": dates("%Y-%m-%dT00:00:00+02:00"),
    "serials": text_of(spell=spelling(datetime.date, lambda day: day.toordinal() - 693594)),
    "case and spaces": text_of(header=[f" {name.upper()} " for name in HEADER])
    .replace("red", " RED ")
    .replace("light blue", "Light  Blue")
    .replace("plain", "PLAIN "),
    "another order": text_of([row[::-1] for row in ROWS], HEADER[::-1]),
    "extra columns": text_of([[n, *row, "x"] for n, row in enumerate(ROWS)], ["", *HEADER, "more"]),
    "marked blanks": text_of([["N/A" if cell is None else cell for cell in row] for row in ROWS]),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_table_saved_another_way_reads_the_same(clean, kind):
    assert contents(saved(SAVED[kind])) == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_encodings_read_the_same(clean, encoding):
    assert contents(saved(CLEAN, encoding=encoding)) == clean


def test_windows_text_is_read_and_shown_for_checking(clean):
    with pytest.warns(OneShotWarning, match="Windows-1252. If 'a café'"):
        assert contents(saved(CLEAN, encoding="cp1252")) == clean


GUESSED = "is not UTF-8, and was read as"


@may_warn(GUESSED)
@pytest.mark.parametrize(
    ("word", "encoding"), [("Łódź", "cp1250"), ("חיפה", "cp1255"), ("東京", "cp932")]
)
@pytest.mark.parametrize("role", ["column", "value", "class"])
def test_a_wrong_guess_shows_as_a_name_that_the_task_lacks(word, encoding, role):
    name, value, label = (word if role == own else own for own in ("column", "value", "class"))
    columns = {name: {"type": "category", "values": [value]}}
    task = Task(table={"columns": columns}, classes=[label])
    table = saved(f"{name},label\n{value},{label}\n", encoding=encoding)
    with pytest.raises(OneShotError, match="--read encoding="):
        contents(table, task)
    assert contents(table, task, read={"encoding": encoding}) == ([[1] + [0] * 17], [label])


@may_warn(GUESSED)
@pytest.mark.parametrize(
    ("label", "encoding", "rows"),
    [
        ("crème", "cp1252", 1),
        ("£5", "cp1252", 1),
        ("Москва", "cp1251", 100),
        ("γυναίκα", "cp1253", 100),
        ("kadın", "cp1254", 100),
    ],
)
def test_one_word_among_much_ascii_is_read_rightly(label, encoding, rows):
    table = saved("v,label\n" + "1.5,ok\n" * 300 + f"2,{label}\n" * rows, encoding=encoding)
    assert read_sheet(Path(table), [], Spelling()).columns[1][-1] == label


@may_warn(GUESSED)
def test_utf8_with_a_stray_byte_does_not_pass_for_the_tasks_names():
    Path("table.csv").write_bytes(CLEAN.encode().replace(b"plain", b"pl\xe4in"))
    with pytest.raises(OneShotError, match=r"where the task has 'crème'.*Save it as UTF-8"):
        contents("table.csv", TASK.model_copy(update={"classes": ("007", "NA", "crème")}))


def workbook(rows, name="table.xlsx", change=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(name)
    return name


def test_workbooks_parquet_and_frames_read_the_same(clean):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet("table.parquet")
    old, style = xlwt.Workbook(), xlwt.easyxf(num_format_str="D-MMM-YY")
    page = old.add_sheet("data")
    for row, cells in enumerate([HEADER, *ROWS]):
        for column, cell in enumerate(cells):
            page.write(row, column, cell, *[style] * (column == 2))
    old.save("table.xls")
    typed = frame.astype({"colour": "category", "seen": "datetime64[ns]", "weight": "Float64"})
    for data in (
        workbook([["A title"], [], [None, *HEADER], *([None, *row] for row in ROWS)]),
        saved(text_of(delimiter="\t"), "really-text.xls"),
        "table.xls",
        "table.parquet",
        frame,
        typed.set_index("kind"),
        (frame.drop(columns="kind"), frame["kind"]),
        polars.DataFrame(ROWS, HEADER, orient="row"),
        pyarrow.Table.from_pandas(frame),
    ):
        assert contents(data) == clean


def test_a_workbook_is_read_as_it_is_shown():
    def change(book):
        book.active["E2"].number_format = "000"
        book.active.merge_cells("E2:E3")
        book.create_sheet("notes", 0).append(["kind", "meaning"])

    rows = [HEADER, [1, "red", None, None, 7], [2, "red"], [3, "red", None, None, 7.0]]
    assert contents(workbook(rows, change=change))[1] == ["007", "007", "7"]


def test_of_two_like_sheets_the_user_chooses():
    def change(book):
        other = book.create_sheet("Old")
        other.append(HEADER)
        other.append(ROWS[1])

    table = workbook([HEADER, *ROWS], change=change)
    with pytest.raises(OneShotError, match="several sheets that could be meant: Sheet, Old"):
        contents(table)
    assert contents(table, read={"sheet": "old"})[1] == ["NA"]


def test_a_formula_that_was_never_worked_out_is_not_a_blank():
    with pytest.raises(OneShotError, match="formula without a result, in Sheet!A2"):
        contents(workbook([HEADER, ["=1+1", *ROWS[0][1:]]]))


@pytest.mark.parametrize(
    ("kind", "cells", "separator", "read", "expected"),
    [
        ("number", ["1,234", "950"], ",", {"decimal": "point"}, [1234, 950]),
        ("number", ["1,234", "950"], ";", {"decimal": "comma"}, [1.234, 950]),
        ("number", ["1.234", "950"], ";", {"decimal": "comma"}, [1234, 950]),
        ("date", ["03/01/2020"], ",", {"dates": "dmy"}, [2]),
        ("date", ["03/01/2020"], ",", {"dates": "mdy"}, [60]),
        ("date", ["20-01-03"], ",", {"dates": "ymd"}, [2]),
    ],
)
def test_what_is_truly_ambiguous_is_asked_about(kind, cells, separator, read, expected):
    with pytest.raises(OneShotError, match=rf"line 2: '{cells[0]}'.*--read {next(iter(read))}="):
        one_column(kind, cells, separator)
    assert one_column(kind, cells, separator, read=read) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1,234", "0,5"], ";", [1.234, 0.5]),
        (["1,234", "0.5"], ";", [1234, 0.5]),
        (["1.234", "0,5"], ";", [1234, 0.5]),
        (["1.234"], ",", [1.234]),
        (["0,234", "12%"], ",", [0.234, 0.12]),
        (["1,5", "2.5"], ";", [1.5, 2.5]),
    ],
)
def test_the_rest_of_a_column_settles_its_numbers(cells, separator, expected):
    assert one_column("number", cells, separator) == pytest.approx(expected, rel=1e-5)


def test_a_column_of_mixed_conventions_is_not_guessed_at():
    with pytest.raises(OneShotError, match="line 4: '03/04/2020'"):
        one_column("date", ["13/01/2020", "01/13/2020", "03/04/2020"])


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        *(("number", c) for c in ("12 kg", "<x", "inf", "1e999", "1_0", "10²", "1 2", "#DIV/0!")),
        *(("date", c) for c in ("31/02/2020", "March", "5 March", "2020", "soon", "12:30")),
    ],
)
def test_a_cell_is_never_half_read(kind, cell):
    with pytest.raises(OneShotError, match=f"line 2: '{re.escape(cell)}' .* is not a {kind}"):
        one_column(kind, [cell])


@may_warn(SKIPPED)
def test_faulty_rows_are_listed_together_and_skipped_only_by_choice(clean):
    table = saved(CLEAN + "heavy,red,,,007\n1,red,,,\n1,5,red,,,007\n1,red\n")
    with pytest.raises(OneShotError, match=r"4 of its 8 rows.*--skip-unreadable") as refusal:
        contents(table)
    assert refusal.value.details == (
        "line 7: 'heavy' in the column 'weight' is not a number",
        "line 8: has no label",
        "line 9: has 6 cells, and the header has 5",
        "line 10: has 2 cells, and the header has 5",
    )
    with pytest.warns(OneShotWarning, match="skipped 4 of its 8 rows"):
        assert contents(table, skip_unreadable=True) == clean
    assert list(opened(table, labelled=False, skip_unreadable=True).ids) == list("01235")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("weight", "wieght"), "no column 'weight'.*Is 'wieght' meant"),
        (CLEAN.replace("kind", "sort"), "no column 'kind'.*--label"),
        (text_of([[*row, 1] for row in ROWS], [*HEADER, "weight"]), "two columns named 'weight'"),
        (
            text_of([[*row, 1] for row in ROWS], ["WEIGHT", *HEADER[1:], "Weight"]),
            "two columns named 'WEIGHT' and 'Weight'",
        ),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n", "no header.*Add a first line"),
        (CLEAN[: CLEAN.index("lines")], "quotation that does not end.*line 3"),
        (CLEAN.replace("plain", '"plain') + CLEAN, "quotation that does not end.*line 6"),
        (CLEAN + "\0" * 9, "zero bytes"),
        (text_of([]), "no rows"),
        ("\n", "is empty"),
    ],
)
def test_a_broken_table_is_refused_by_name(text, cause):
    with pytest.raises(OneShotError, match=f"^table.csv: .*{cause}"):
        contents(saved(text))


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_a_cut_file_is_refused(name):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    (frame.to_excel if name.endswith("x") else frame.to_parquet)(name)
    Path(name).write_bytes(Path(name).read_bytes()[:-300])
    with pytest.raises(OneShotError, match=f"^{name}: cannot be read as a table"):
        contents(name)


def test_another_archive_is_not_a_workbook():
    with zipfile.ZipFile("table.xlsx", "w") as archive:
        archive.writestr("a.txt", "a")
    with pytest.raises(OneShotError, match="cannot be read as a table"):
        contents("table.xlsx")


def cells_in(path, *sought, **options):
    return list(map(list, read_sheet(path, sought, Spelling(), **options).columns))


def test_quotation_marks_in_unquoted_tsv_are_text():
    path = Path(saved('note\tlabel\n"open\ta\n5 inch"\tb\n', "table.tsv"))
    assert cells_in(path) == [['"open', '5 inch"'], ["a", "b"]]


def test_in_a_single_column_a_comma_is_text():
    path = Path(saved("note\nwell, yes\nno; never\n"))
    assert cells_in(path, "note") == [["well, yes", "no; never"]]


@pytest.mark.parametrize("label", ["NA", "null", "1.0", "1e3", "007", "2020-01-02", "TRUE", "-"])
def test_a_label_is_text_whatever_it_resembles(label):
    assert contents(saved(text_of([[*ROWS[0][:-1], label]])))[1] == [label]


def test_a_blank_is_not_zero_nor_the_centre():
    rows, _ = contents(saved(text_of([[w, *ROWS[0][1:]] for w in (None, 0, 100)])))
    assert rows[0] != rows[1] != rows[2] != rows[0]


def test_unseen_categories_stay_apart_from_each_other_and_from_listed_ones():
    colours = ["green", "GREEN", "pink", "red", None, "7", "07", "7.0"]
    rows, _ = contents(saved(text_of([[1, colour, *ROWS[0][2:]] for colour in colours])))
    assert [rows.index(row) for row in rows] == [0, 0, 2, 3, 4, 5, 5, 5]


def test_another_unit_or_coding_is_pointed_out():
    with pytest.warns(OneShotWarning) as caught:
        opened(saved(text_of([[100_000, "R", *ROWS[0][2:]]] * 10)))
    assert "'colour' has none of the task's values" in str(caught[0].message)
    assert "'weight' lies far outside" in str(caught[1].message)


def test_the_label_cannot_also_be_an_input():
    with pytest.raises(OneShotError, match="also one of the task's columns"):
        opened(saved(CLEAN), label="Colour")


def test_some_rows_saved_for_a_simulated_site_keep_their_meaning(clean):
    part = opened(saved(SAVED["day first"])).save_rows(np.array([0, 2]), Path("part"))
    assert contents(part, TASK) == tuple([of[0], of[2]] for of in clean)


@given(st.floats(-1e15, 1e15), st.booleans())
def test_a_number_written_in_a_convention_is_read_back_in_it(value, is_comma):
    text = f"{value:,}".translate(str.maketrans(".,", ",.") if is_comma else {})
    readings = number_readings(text)
    assert readings.get("any", readings.get("comma" if is_comma else "point")) == value


CELL = st.text(st.sampled_from("ab1,;\t|\"' =-@\né"), max_size=6).map(
    lambda text: f"{text}x".strip()
)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;|"))
def test_any_cells_survive_writing_and_reading(rows, separator):
    write_rows(Path("table.csv"), ["one", "two"], rows, separator)
    sheet = read_sheet(Path("table.csv"), ["one", "two"], Spelling())
    assert list(zip(*sheet.columns, strict=True)) == rows


PIECES = [*'a1,"\n é', "\r\n", '""', ',"', '",', "x" * 70, "'=", "_x000D_"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from(["", "\n"]))
def test_numpy_divides_a_file_as_the_csv_module_does(pieces, end):
    path = Path(saved(f"one,two\n1,2\n{''.join(pieces)}{end}"))

    def read(most_rows):  # with a limit on the rows, the csv module reads them
        try:
            sheet = read_sheet(path, ["one", "two"], Spelling(), most_rows=most_rows)
        except OneShotError as error:
            return error.cause
        texts = [[text.lstrip(" ") for text in cells.texts()] for cells in sheet.columns]
        return texts, list(sheet.lines), sheet.faults

    assert read(None) == read(99)


@given(st.lists(st.from_regex(r"-?[0-9]{0,18}[.,]?[0-9]{0,4}|-?[01]\d?[.,]\d{3}", fullmatch=True)))
def test_a_column_reads_its_plain_numbers_as_each_cell_does(texts):
    point, comma = Cells(np.array([text.encode() for text in texts], "S104")).plain_numbers
    for text, *found in zip(texts, point, comma, strict=True):
        ways = number_readings(text) if text.isascii() and sum(map(str.isdigit, text)) < 20 else {}
        expected = [ways.get("any", ways.get(way, np.nan)) for way in ("point", "comma")]
        np.testing.assert_equal(found, expected)


def test_numbers_written_in_full_are_read_back_exactly():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-2, 16, 20_000)
    task = Task(table={"columns": {"v": {"type": "number", "centre": 0, "scale": 1e9}}})
    table = saved("v\n" + "\n".join(map(repr, values.tolist())))
    assert (opened(table, task, False).values["v"] == values).all()


@may_warn(GUESSED)
@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.binary(max_size=4))
def test_damage_to_a_table_gives_finite_rows_or_a_refusal(place, lost, gained):
    content = CLEAN.encode()
    Path("table.csv").write_bytes(content[:place] + gained + content[place + lost :])
    try:
        rows = pictures(opened("table.csv"))
    except OneShotError as error:
        assert error.subject == "table.csv"  # noqa: PT017
    else:
        assert rows.isfinite().all()


def test_one_stray_comma_does_not_rescale_a_column():
    with pytest.raises(OneShotError, match=r"line 2: '2\.303'.*--read decimal="):
        one_column("number", ["2.303", "2.411", "2.198", "2,5"])


@pytest.mark.parametrize("header", ["x,label,note", "x,label,note,"])
def test_an_unquoted_comma_before_a_blank_last_cell_is_not_a_shift(header):
    task = Task(table={"columns": {"x": {"type": "number", "centre": 0, "scale": 1}}})
    end = "," * header.endswith(",")
    table = saved(f"{header}\n1,ok,{end}\n2,ok,{end}\n1,5,bad,{end}\n")
    with pytest.raises(OneShotError, match=r"line 4: has \d cells"):
        opened(table, task)


def test_a_class_may_have_its_columns_name():
    rows = [[*ROWS[0][:-1], "kind"], *ROWS]
    assert contents(saved(text_of(rows)))[1][:2] == ["kind", "007"]


def test_a_second_header_is_never_a_row(clean):
    assert contents(saved(text_of(ROWS[:2]) + text_of(ROWS[2:], map(str.upper, HEADER)))) == clean
    with pytest.raises(OneShotError, match="another order, at line 7"):
        opened(saved(CLEAN + text_of([ROWS[0][::-1]], HEADER[::-1])))
    with pytest.raises(OneShotError, match="line 2: is part of the header"):
        opened(saved(text_of([[None, "main", None, None, "kind"], *ROWS])))


def test_a_time_with_a_point_and_a_float32_label_keep_their_meaning():
    assert one_column("date", ["2020-01-02 10.30", "02.01.2020 10.30"]) == pytest.approx(
        [1.4375] * 2
    )
    frame = pd.DataFrame(ROWS, columns=HEADER).assign(kind=np.float32(1.1))
    assert opened(frame).labels.classes == ("1.1",)
