"""Who is who: by the rows' identifiers, or else by their likeness."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import OTHER_FILES, may_warn
from PIL import Image
from scipy import ndimage
from test_scans import dicom

from oneshotfl import OneShotWarning
from oneshotfl.data import Joined, open_data, sourced
from oneshotfl.data.forms import with_form
from oneshotfl.data.overlap import RowPrints
from oneshotfl.data.people import people_in
from oneshotfl.formats.task import Task

RNG = np.random.default_rng
NUMBER = {"type": "number", "centre": 0, "scale": 100}
VITALS = ["age", "height", "weight", "pulse", "pressure", "sugar"]


def task_of(columns, **settings):
    return Task(table={"columns": dict.fromkeys(columns, NUMBER)}, **settings)


TABLE = task_of(VITALS)


def people(data, task=None):
    task = task or with_form(Task(), sourced(data))
    return people_in(RowPrints.of(open_data(data, task, labelled=True), task), task)


def is_division(found, owners):
    pairs = set(zip(found.indices.tolist(), np.asarray(owners).tolist(), strict=True))
    return len(pairs) == len(found) == len(set(owners))


def patients(count, seed=0):
    rng = RNG(seed)
    frame = pd.DataFrame(rng.normal(100, 15, (count, len(VITALS))).round(1), columns=VITALS)
    return frame.assign(label=rng.choice(["ill", "well"], count))


def scenes(count, seed=0):
    x = ndimage.gaussian_filter(RNG(seed).normal(size=(count, 40, 40)), (0, 1.5, 1.5))
    return 128 + 40 * x / x.std()


def frames_of(pictures, owners):
    """Each with its own shift, sensor noise and JPEG."""
    rng, frames = RNG(1), []
    for owner in owners:
        top, left = rng.integers(1, 4, 2)
        frame = pictures[owner, top : top + 36, left : left + 36] + rng.normal(0, 3, (36, 36))
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG")
        frames.append(np.asarray(Image.open(file)))
    return np.stack(frames)


OWNERS = np.arange(30).repeat(4)


@pytest.mark.parametrize(
    "title", ["patient_id", "PatientID", "Subject No.", "MRN", "id", "patient", "id_paciente"]
)
def test_a_title_names_the_people(title):
    found = people(patients(120).assign(**{title: OWNERS}), TABLE)
    assert (found.setting, found.is_inferred) == (title, False)
    assert is_division(found, OWNERS)


def test_a_certain_title_counts_though_no_value_repeats():
    frame = patients(30).iloc[OWNERS].assign(id=range(120), patient_id=range(120))
    found = people(frame, TABLE)
    assert (found.setting, len(found)) == ("patient_id", 120)
    assert people(patients(30).assign(id=range(30)), TABLE).setting == "id"


def test_row_numbers_do_not_hide_equal_visits():
    found = people(patients(30).iloc[OWNERS].assign(id=range(120)), TABLE)
    assert found.is_inferred
    assert is_division(found, OWNERS)


def test_likeness_joins_only_rows_that_no_one_is_named_for():
    names = ["A1", "A2", "a2", "", "unknown", "Anonymous", "NA", "", "", *range(30)]
    frame = patients(40).iloc[[0, 0, 1, 2, 3, 4, 0, 5, 5, *range(10, 40)]]
    found = people(frame.assign(patient_id=names), TABLE)
    assert not found.is_inferred
    assert is_division(found, [0, 1, 1, 2, 3, 4, 5, 6, 6, *range(10, 40)])


@pytest.mark.parametrize("title", ["doctor_id", "Nurse", "operator no", "WardID", "site", "Arzt"])
def test_only_the_data_subject_counts(title):
    assert people(patients(120).assign(**{title: [f"K{n:04}" for n in OWNERS]}), TABLE) is None


@pytest.mark.parametrize(
    "cells",
    [
        {"patient": ["inpatient", "outpatient", "emergency"] * 40},
        {"patient": [0, 1] * 60},
        {"child": [0, 1, 2, 3, 4, 5] * 20},
        {"seen": [f"2021-03-{n + 1:02}" for n in OWNERS]},
        {"befund": [f"{'CEIJK'[n % 5]}{n + 10}" for n in OWNERS]},
    ],
)
def test_kinds_counts_dates_and_diagnoses_are_not_people(cells):
    assert people(patients(120).assign(**cells), TABLE) is None


def test_an_input_or_the_label_is_no_identifier():
    frame = patients(120).assign(patient_id=OWNERS)
    assert people(frame, task_of([*VITALS, "patient_id"])) is None
    assert people(sourced(frame, "patient_id"), TABLE) is None


@pytest.mark.parametrize("sign", ["codes", "traits"])
def test_cells_show_an_identifier_with_a_foreign_title_and_a_copy_keeps_it(sign):
    frame = patients(120).assign(id=range(120), 患者=[f"K-{n:04}" for n in OWNERS])
    if sign == "traits":
        frame["患者"] = OWNERS
        frame[["age", "height"]] = patients(30, 1)[["age", "height"]].to_numpy()[OWNERS]
    assert people(frame, TABLE).setting == "患者"
    copy = open_data(frame, TABLE, labelled=True).save_rows(np.arange(8), Path("copy"))
    assert is_division(people(copy, TABLE), OWNERS[:8])


def test_an_npz_names_its_people_in_copies_and_in_joined_data():
    x, y = RNG(0).normal(size=(120, 40)), np.arange(120) % 2
    np.savez("rows.npz", x=x, y=y, patient_id=OWNERS, other=np.zeros((3, 3)))
    data = open_data("rows.npz", Task(embeddings=40), labelled=True)
    assert is_division(people(data.save_rows(np.arange(6, 20), Path("copy"))), OWNERS[6:20])
    both = Joined(("rows.npz", (RNG(1).normal(size=(4, 40)), y[:4]), "copy.npz"))
    assert is_division(people(both), [*OWNERS, -1, -2, -3, -4, *OWNERS[6:20]])


def test_identifiers_that_cannot_be_read_are_pointed_out():
    x, y = RNG(0).normal(size=(120, 40)), np.arange(120) % 2
    np.savez("rows.npz", x=x, y=y, patient_id=OWNERS.astype(object))
    with pytest.warns(OneShotWarning, match="patient_id cannot say whose"):
        assert people("rows.npz") is None


@may_warn(OTHER_FILES, "its folders are taken as the classes")
@pytest.mark.parametrize("has_labels", [True, False])
def test_a_list_names_the_people_of_its_pictures(has_labels):
    files = [f"{'ab'[n % 2]}/{n}.png" for n in range(8)]
    for file, picture in zip(files, frames_of(scenes(8), range(8)), strict=True):
        Path("album", file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(Path("album", file))
    listed = pd.DataFrame({"file": files, "patient_id": OWNERS[:8]})
    (listed.assign(label=list("abababab")) if has_labels else listed).to_csv("album/list.csv")
    copy = open_data("album", Task(), labelled=True).save_rows(np.arange(7), Path("copy"))
    for folder in ("album", copy):
        ids = open_data(folder, Task(), labelled=True).ids
        assert is_division(people(folder), [int(Path(name).stem) // 4 for name in ids])


@pytest.mark.parametrize(("names", "count"), [(["7", "7", "8", "ANON", "ANON"], 4), ([""] * 5, 0)])
def test_dicom_names_its_patient(names, count):
    Path("scans/a").mkdir(parents=True)
    for row, picture in enumerate(frames_of(scenes(5), range(5))):
        dicom(picture, name=f"scans/a/{row}.dcm", PatientID=names[row])
    found = people("scans", Task(images={"preparation": "rgb-v2"}))
    assert (found and (found.setting, len(found))) == (("PatientID", count) if count else None)


@pytest.mark.parametrize("none", ["none", "None", False])
def test_grouping_can_be_switched_off(none):
    source = sourced(patients(120).assign(patient_id=OWNERS), group=none)
    assert (source.is_ungrouped, source.group) == (True, None)
    data = open_data(source, task_of(VITALS, group="patient_id"), labelled=True)
    assert (data.labels.groups, data.named_people()) == (None, None)


def test_a_given_group_comes_first():
    frame = patients(120).assign(patient_id=OWNERS, family=OWNERS // 2)
    assert people(sourced(frame, group="family"), TABLE).setting == "family"


SITES = {
    "one patient among many": np.r_[np.zeros(4, int), np.arange(2500)],
    "every patient": np.arange(60).repeat(12),
    "a small site": np.arange(3).repeat(12),
}


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("kind", ["pictures", "embeddings", "table", "text"])
@pytest.mark.parametrize("labels", ["of the patient", "of the row"])
def test_a_patients_rows_are_found_by_their_likeness(site, kind, labels):
    rng, task = RNG(2), None
    owners = rng.permutation(SITES[site])
    count = owners.max() + 1
    y = owners % 2 if labels == "of the patient" else rng.integers(0, 2, len(owners))
    if kind == "pictures":
        data = frames_of(scenes(count), owners), y
    elif kind == "embeddings":
        data = rng.normal(size=(count, 64))[owners] + rng.normal(0, 0.2, (len(y), 64)), y
    elif kind == "table":
        data, task = patients(count).iloc[owners].assign(label=y), TABLE
    else:
        notes = [" ".join(f"w{n}" for n in rng.integers(0, 500, 12)) for _ in range(count)]
        data = [notes[owner] for owner in owners], y
    found = people(data, task)
    assert (found.setting, found.is_inferred) == ("their likeness", True)
    assert is_division(found, owners)


def test_the_only_patient_of_a_class_is_a_person():
    owners = np.r_[np.zeros(4, int), np.arange(200)]
    assert is_division(people((frames_of(scenes(200), owners), owners == 0)), owners)


def test_the_order_of_the_rows_has_no_say():
    rng, owners = RNG(0), np.arange(1000).repeat(3)
    x = rng.normal(size=(1000, 32))[owners] + rng.normal(0, 0.35, (3000, 32))
    order = rng.permutation(3000)
    found = people((x, owners % 2))
    assert 1000 < len(found) < 3000, "some must be in doubt"
    assert is_division(people((x[order], owners[order] % 2)), found.indices[order])


def test_equal_rows_are_found_beyond_those_that_are_sketched(monkeypatch):
    monkeypatch.setattr("oneshotfl.data.near_copies.MOST_ROWS", 50)
    assert is_division(people((RNG(0).normal(size=(30, 40))[OWNERS], OWNERS % 2)), OWNERS)


def test_digits_are_all_different_people(digits):
    assert people(digits.train()) is None


@pytest.mark.parametrize("sizes", [(12, 12, 12), (40, 40), (600, 600, 20), (30,)])
@pytest.mark.parametrize("spread", [0, 0.01])
def test_tight_classes_are_not_people(sizes, spread):
    y = np.arange(len(sizes)).repeat(sizes)
    assert people((np.eye(40)[y] + RNG(0).normal(0, spread, (len(y), 40)), y)) is None


@pytest.mark.parametrize("rows", [15, 30, 100])
@pytest.mark.parametrize("spread", [0.08, 0.1, 0.12])
def test_nor_is_a_part_of_a_class_whose_gap_is_faint(rows, spread):
    y = np.arange(3).repeat(rows)
    assert people((np.eye(32)[y] + RNG(0).normal(0, spread, (len(y), 32)), y)) is None


def test_plain_pictures_are_not_people():
    shades = np.arange(10, dtype=np.uint8).repeat(6) * 20
    assert people((np.tile(shades[:, None, None], (1, 8, 8)), shades > 90)) is None


def test_a_chain_of_near_rows_is_no_person():
    angles = RNG(0).uniform(0, 3, 500)
    x = np.pad(np.c_[np.cos(angles), np.sin(angles)], ((0, 0), (0, 38)))
    assert people((x, angles > 1.5)) is None


@may_warn("far below the task")
@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize("kind", ["coarse", "sparse", "correlated", "well or ill"])
def test_patients_who_share_coarse_values_are_different_people(kind, rows):
    rng = RNG(0)
    x = {
        "coarse": np.c_[rng.integers(20, 90, rows), rng.integers(0, 3, (rows, 3))],
        "sparse": rng.random((rows, 40)) < 0.02,
        "correlated": rng.integers(0, 4, (rows, 4)).repeat(6, 1),
        "well or ill": (rng.random((rows, 40)) < 0.5) * (rng.random((rows, 1)) < 0.4),
    }[kind]
    frame = pd.DataFrame(x.astype(int)).add_prefix("v")
    assert people(frame.assign(label=rng.integers(0, 2, rows)), task_of(frame.columns)) is None


def test_stock_phrases_are_not_people():
    notes = [f"note {n} of the day" for n in range(200)] + ["No acute findings."] * 20
    assert people((notes, np.arange(220) % 2)) is None
