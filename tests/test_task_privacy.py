"""A task tells of no one: it takes nothing from a few people, and can be made without rows."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DROWNED, may_warn, told, write_task
from tables import clinic, patients, saved

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.common.errors import Advice
from oneshotfl.formats.task import read_task

ROWS = 600
FAR = "The task has only a placeholder for it"


def written(data, **options):
    told(oneshotfl.init, data, "task.toml", force=True, encoder="table-linear-v1", **options)
    return Path("task.toml").read_text(encoding="utf-8")


def columns(data, **options):
    written(data, **options)
    return read_task("task.toml").table.plain()["columns"]


def first(people, value, others, rows=ROWS):
    return [value] * people + [others] * (rows - people)


@pytest.mark.parametrize("people", [1, 19])
def test_what_a_few_people_have_leaves_no_trace(people):
    def task(titre, died, bill, ward, age):
        frame = patients(ROWS).assign(
            titre=first(people, titre, None),
            died=first(people, died, None),
            bill=first(people, bill, 0),
            level=first(people, bill, 37.5),
        )
        frame.loc[: people - 1, ["ward", "age"]] = ward, age
        return written(frame)

    one = task(48213, "2021-03-17", 187000, "isolation", 104)
    assert one == task(7, "1988-11-02", 1, "prison", 4000)
    assert re.findall(r'"(\w+)" = .*# fill in', one) == ["titre", "died", "bill"]


@pytest.mark.parametrize(("rows", "extreme"), [(20, 3), (60, 6), (200, 20), (2000, 20)])
@pytest.mark.parametrize("side", [-1, 1])
def test_the_extremes_decide_no_figure(rows, extreme, side):
    frame = patients(rows)
    ends = (side * frame["marker"]).nlargest(extreme).index
    changed = frame.copy()
    changed.loc[ends, "marker"] = side * np.linspace(5e4, 7e6, extreme)
    assert written(changed) == written(frame)


def test_what_twenty_people_share_is_used():
    frame = patients(ROWS).assign(drug=first(20, 1, 0), unit=first(20, "burns", "general"))
    frame.loc[:19, "age"] = -99
    found = columns(frame)
    assert found["unit"]["values"] == ["burns", "general"]
    assert found["age"]["missing"] == [-99]
    assert found["drug"] == {"type": "number", "centre": 0.03, "scale": 1, "levels": [0, 1]}
    assert found["smokes"]["range"] == [0, 1]
    assert (found["height"]["centre"], round(found["height"]["scale"])) == (170, 9)
    frame.loc[0, "age"] = 50
    assert "missing" not in columns(frame)["age"]


@pytest.mark.parametrize(("rows", "usual"), [(39, [0]), (39, [1]), (60, [0, 1]), (600, [1, 2])])
def test_a_few_people_decide_nothing_of_a_flag(rows, usual):
    flags = np.resize(usual, rows - 19).tolist()
    found = [
        columns(patients(rows).assign(flag=[*flags, *[few] * 19]))["flag"]
        for few in (np.nan, *{0, 1, 2, 7} - set(usual))
    ]
    assert all(one == found[0] for one in found)


def test_a_site_is_told_of_a_placeholder_and_not_of_its_unit():
    assert told(oneshotfl.init, patients(19), "task.toml") == []
    said = " ".join(told(oneshotfl.train, patients(), "site", task="task.toml"))
    assert (FAR in said, "unit" in said) == (True, False)


def test_a_count_with_a_thin_tail_is_not_held_to_0_and_1():
    frame = patients(240).assign(falls=[0] * 160 + [1] * 64 + [2] * 13 + [3] * 3)
    assert told(oneshotfl.init, frame, "task.toml") == []


def test_a_rare_flag_stays_usable_and_needs_no_warning():
    frame = clinic(ROWS).assign(drug=first(12, 1, 0))
    frame.loc[:11, "label"] = "sick"
    assert told(oneshotfl.init, frame, "task.toml") == []
    told(oneshotfl.train, frame, "site", task="task.toml", exact=True)
    told(oneshotfl.combine, "site", "model")
    without, taking = (oneshotfl.predict("model", frame[:12].assign(drug=n)) for n in (0, 1))
    assert taking.labels.count("sick") > without.labels.count("sick")


def visits(people, each, title="patient_id"):
    frame = patients(people).loc[np.repeat(np.arange(people), each)]
    frame[title] = [f"K{n}" for n in frame.index]
    return frame.reset_index(drop=True)


@pytest.mark.parametrize(
    ("title", "group"), [("patient_id", None), ("Aktenzeichen", None), ("Akte", "akte")]
)
def test_people_are_counted_and_not_rows(title, group):
    frame = visits(60, 25, title).assign(titre=first(75, 48213, None, 1500))
    frame.loc[:74, "ward"] = "isolation"
    found = columns(frame, group=group)
    assert found["ward"]["values"] == ["east", "west"]
    assert (found["titre"]["centre"], found["titre"]["scale"]) == (0, 1)
    assert title not in found


def test_groups_may_be_given_as_values_or_switched_off():
    frame = visits(10, 25)
    given = columns(frame.drop(columns="patient_id"), group=frame["patient_id"].to_numpy())
    assert given["height"] == {"type": "number", "centre": 0, "scale": 1}
    ungrouped = columns(frame, group="none")
    assert 160 <= ungrouped["height"]["centre"] <= 180
    assert "patient_id" not in ungrouped


def test_one_person_with_many_rows_counts_once():
    frame = visits(ROWS, 1)
    often = pd.concat([frame, *[frame[:1]] * 40], ignore_index=True)
    often.loc[often["patient_id"] == "K0", "ward"] = "isolation"
    assert columns(often)["ward"]["values"] == ["east", "west"]
    assert columns(often)["age"] == columns(frame)["age"]


@may_warn("is left out")
@pytest.mark.parametrize("frame", [patients(19), visits(3, 50), visits(19, 10)])
def test_a_sample_of_few_people_gives_placeholders_and_one_warning(frame):
    with pytest.warns(Advice, match="fewer than 20 people.*'age'.*fill in") as caught:
        text = oneshotfl.init(frame, "task.toml").read_text()
    assert len([one for one in caught if "is left out" not in str(one.message)]) == 1
    assert len(re.findall(r"\}  # fill in", text)) == 5
    assert "centre and spread" not in text


def made_up(count, seed, rows=ROWS, power=1.0):
    """Words that are as unevenly common as surnames."""
    rng = np.random.default_rng(seed)
    syllables = ["bal", "kör", "mav", "dun", "pel", "ros", "vik", "ßen", "tal", "gar", "nor", "qui"]
    words = [("t" + "".join(rng.choice(syllables, 3))).title() for _ in range(count)]
    shares = 1 / np.arange(1, count + 1) ** power
    return pd.Series(rng.choice(words, rows, p=shares / shares.sum()))


LAST, FIRST = made_up(900, 0), made_up(200, 1)
NUMBERS = pd.Series(np.random.default_rng(2).integers(1, 200, ROWS)).astype(str)
IDEOGRAPHS = {n: chr(0x4E00 + 37 * n) for n in range(256)}
NAMES = {
    "surnames": LAST,
    "first names": FIRST,
    "capitals": LAST.str.upper() + ", " + FIRST.str.upper(),
    "small letters": LAST.str.lower(),
    "full names": FIRST + " " + LAST.where(LAST.index % 9 > 0, "von " + LAST),
    "Chinese": LAST.str[2:8:2].str.translate(IDEOGRAPHS),
    "mostly blank": LAST.where(LAST.index < 60),
    "streets": LAST + "straße " + NUMBERS + ", 10115 Berlin",
    "French streets": NUMBERS + " rue de la " + LAST,
    "mail": FIRST + "@" + made_up(3, 4) + ".example",
    "one for many rows": pd.Series(np.repeat((FIRST + " " + LAST).unique()[:30].tolist(), 20)),
}


@pytest.mark.parametrize("kind", NAMES)
def test_names_and_addresses_are_left_out_whatever_their_title(kind):
    frame = patients(ROWS).assign(Feld7=NAMES[kind])
    assert set(columns(frame)) == {"age", "height", "marker", "smokes", "ward"}
    text = written(frame).lower()
    assert '"feld7" is left out' in text
    assert [name for name in NAMES[kind].dropna() if name.lower() in text] == []


def phrases(words, length):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words.split(), length)) for _ in range(ROWS)]


KEPT = {
    "notes": ("text", phrases("Pt reports chest pain since 3 days, no fever. Started ASA", 9)),
    "German notes": ("text", phrases("Patient klagt über starke Schmerzen im Knie seit Mai", 8)),
    "messages": ("text", phrases("ok lol see u at 5 call me later home Sorry", 4)),
    "complaints": ("text", [p.capitalize() for p in phrases("a dry cough hip pain rash old", 3)]),
    "shouted notes": ("text", phrases("FELL FROM LADDER CUT LEFT HAND WITH KNIFE", 8)),
    "rare levels": ("category", made_up(25, 5, power=1.5)),
    "states": ("category", made_up(50, 6, power=0.7)),
    "slips": ("category", made_up(4, 7).where(LAST.index > 40, LAST)),
    "diagnosis codes": ("category", made_up(300, 8).map(lambda w: f"E{sum(w.encode()) % 199}.9")),
}


@pytest.mark.parametrize("kind", KEPT)
def test_free_text_and_ordinary_categories_stay(kind):
    expected, cells = KEPT[kind]
    assert columns(patients(ROWS).assign(Feld7=cells))["Feld7"]["type"] == expected


def test_names_that_are_the_only_input_are_read_as_text():
    frame = pd.DataFrame({"Wort": LAST, "label": patients(ROWS)["label"]})
    assert columns(frame) == {"Wort": {"type": "text"}}


def accuracy(task, rows):
    files = [oneshotfl.train(rows(1500, seed), f"site{seed}", task=task) for seed in (1, 2)]
    test = rows(1000, 3)
    predicted = oneshotfl.predict(oneshotfl.combine(files, "model"), test.drop(columns="label"))
    return (predicted.labels == test["label"]).mean()


def test_a_header_in_any_form_gives_one_task():
    bare = visits(1, 1)[:0]
    bare.to_excel("header.xlsx", index=False)
    titled = saved("Export of 2024\n\n" + bare.to_csv(index=False, sep=";"), "titled.csv")
    forms = [bare, saved(bare.to_csv(index=False)), titled, "header.xlsx"]
    (text,) = set(map(written, forms))
    assert re.findall(r'"(\w+)" = .*# fill in', text) == list(bare.columns[:5])
    assert '"patient_id" is left out' in text


@may_warn(FAR, DROWNED)
def test_a_task_from_a_header_refuses_words_and_works_once_they_have_a_type(cli):
    header = saved(patients()[:0].to_csv(index=False))
    code, _, messages = cli("init", header, "-o", "task.toml")
    assert (code, messages.count("warning"), "fill in" in messages) == (0, 1, True)
    with pytest.raises(OneShotError, match="in the column 'ward' is not a number"):
        oneshotfl.train(patients(), "site", task="task.toml")
    text = re.sub('"ward" = .*', 'ward = { type = "category" }', Path("task.toml").read_text())
    assert accuracy(write_task(text), patients) > 0.8


DICTIONARY = """\
Variable,Description,Data type,Allowed values,Min,Max,Mean,SD,Missing codes
Fall,the case,identifier,,,,,,
age,in years,int64,18-90,,,,,-99; refused
height,in cm,Numeric,,100,220,,,
marker,,float,,0,900,2,2.5,
smokes,,boolean,,,,,,
ward,,string,"East, West",,,,,
label,,factor,ill|well,,,,,
"""


@may_warn(DROWNED)
def test_a_task_from_a_dictionary_is_as_good_as_one_from_rows(cli):
    assert cli("init", saved(DICTIONARY), "--dictionary", "-o", "agreed.toml")[0] == 0
    task = read_task("agreed.toml")
    assert task.classes == ("ill", "well")
    found = task.table.plain()["columns"]
    assert found.pop("age").items() >= {"range": [18, 90], "missing": ["-99", "refused"]}.items()
    assert found == {
        "height": {"type": "number", "centre": 160, "scale": 30, "range": [100, 220]},
        "marker": {"type": "number", "centre": 2, "scale": 2.5, "range": [0, 900]},
        "smokes": {"type": "number", "centre": 0.5, "scale": 1, "levels": [0, 1], "range": [0, 1]},
        "ward": {"type": "category", "values": ["east", "west"]},
    }
    usual = accuracy(oneshotfl.init(patients(), "usual.toml"), patients)
    assert accuracy("agreed.toml", patients) > usual - 0.03


def test_a_dictionary_may_name_sodium_and_give_a_flag_as_a_range():
    text = DICTIONARY + "Na,,float,,120,160,,,\nsex,,integer,,1,2,,,\nshare,,float,,0,1,,,\n"
    found = columns(saved(text), dictionary=True)
    assert (found["Na"]["centre"], found["sex"]["levels"], found["sex"]["scale"]) == (
        140,
        [1, 2],
        1,
    )
    assert "levels" not in found["share"]


def test_the_documented_dictionary_is_read():
    page = (Path(__file__).parents[1] / "docs/columns.md").read_text(encoding="utf-8")
    text = re.search(r"```csv\n(.*?)```", page, re.S)[1]
    found = columns(saved(text), dictionary=True, label="outcome")
    assert list(found) == ["age", "crp", "seen", "sex", "smokes", "notes"]
    assert (found["seen"]["centre"], found["sex"]["values"]) == ("2022-07-02", ["1", "2"])


def test_redcaps_dictionary_is_read():
    header = [
        "Variable / Field Name",
        "Field Type",
        "Choices, Calculations, OR Slider Labels",
        "Text Validation Type OR Show Slider Number",
        "Text Validation Min",
        "Text Validation Max",
        "Identifier?",
    ]
    rows = [
        ["nummer", "text"],
        ["vorname", "text", "", "", "", "", "y"],
        ["intro", "descriptive"],
        ["age", "text", "", "integer", "18", "98"],
        ["seen", "text", "", "date_ymd", "2020-01-01", "today"],
        ["weight", "text"],
        ["bmi", "calc", "[weight]/4"],
        ["pain", "slider", "None | Some | Worst"],
        ["drugs", "checkbox", "1, Aspirin | 2, Statin, any"],
        ["sex", "radio", "0, Female | 1, Male"],
        ["remarks", "notes"],
        ["label", "dropdown", "1, Ill | 2, Well"],
    ]
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    found = columns(pd.DataFrame(rows, columns=header), dictionary=True)
    assert {name: column["type"] for name, column in found.items()} == {
        **dict.fromkeys(["age", "weight", "bmi", "pain", "drugs___1", "drugs___2"], "number"),
        **{"seen": "date", "sex": "category", "remarks": "text"},
    }
    assert (found["age"]["centre"], found["pain"]["range"]) == (58, [0, 100])
    assert (found["sex"]["values"], read_task("task.toml").classes) == (["0", "1"], ("1", "2"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Numeric", "colour", "line 4: 'height' has the unknown type 'colour'"),
        ("100,220", "low,220", "line 4: the min of 'height', 'low', is not a number"),
        ("100,220", "220,100", "line 4: .*least plausible"),
        ("0,900,2,2.5", ",,2,", "line 5: 'marker' has only one of a centre and a scale"),
        ("2,2.5", "2,0", "line 5: 'scale' cannot be 0"),
        ('"East, West"', "East, West, North", "line 7: has 11 cells"),
        ("smokes", "age", "two columns named 'age'"),
        ("label,", "outcome,", "which column is the label"),
        ("Variable,", "Was,", "is not a data dictionary"),
    ],
)
def test_a_faulty_dictionary_is_refused_with_the_cause(old, new, cause):
    with pytest.raises(OneShotError, match=f"(?s)^table.csv.*{cause}"):
        oneshotfl.init(saved(DICTIONARY.replace(old, new)), "task.toml", dictionary=True)
    assert not Path("task.toml").exists()
