"""Whatever `check` passes, `train` accepts, with every warning that `check` gave."""

import gzip
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, noise, save_folders, write_task
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from tables import patients

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning

TASK = """
[table]
label = "label"
[table.columns]
age = { type = "number", centre = 55, scale = 25, range = [18, 110] }
height = { type = "number", centre = 170, scale = 9 }
marker = { type = "number", centre = 2, scale = 2 }
ward = { type = "category", values = ["east", "west"] }
"""
LISTED = 'classes = ["ill", "well"]'


def every(step, name, value):
    return lambda rows: rows.assign(**{name: rows[name].mask(rows.index % step == 0, value)})


FLAWS = {
    "a code": every(7, "age", -99),
    "a limit": every(5, "marker", "<0.5"),
    "a stray cell": every(50, "height", "tall"),
    "an ambiguous cell": every(9, "height", "1,700"),
    "no label": every(50, "label", None),
    "a tiny class": every(40, "label", "other"),
    "a misspelled class": every(4, "label", "wells"),
    "several labels": every(4, "label", "ill|well"),
    "another word": every(2, "ward", "north"),
    "a measurement": lambda rows: rows.assign(label=rows.index % 8 / 2),
    "another unit": lambda rows: rows.assign(height=1.7),
    "a blank column": lambda rows: rows.assign(marker=None),
    "the label twice": lambda rows: rows.assign(ward=rows["label"]),
    "copies": lambda rows: pd.concat([rows, rows[:9]], ignore_index=True),
    "totals": lambda rows: pd.concat([rows, pd.DataFrame({"age": ["Total"]})], ignore_index=True),
}
CHOICES = {
    "noise": [{}, {"exact": True}, {"epsilon": 2}],
    "method": [{"encoder": "table-linear-v1"}] * 3 + [{"method": "fedov", "epochs": 1}],
    "rows": [{}, {"skip_unreadable": True}, {"without": ["ill"]}, {"read": {"decimal": "point"}}],
    "classes": [{}, {"allow_small_classes": True}],
}


def outcome(data, **options):
    """`check`'s report, or None for a refusal; once `train` is seen to agree with it."""
    try:
        report = oneshotfl.check(data, **options)
    except OneShotError:
        return None
    if report.problems:
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OneShotWarning)
        oneshotfl.train(data, "site", **options)
    given = "\n".join(str(one.message) for one in caught)
    assert [warning for warning in report.warnings if warning not in given] == []
    return report


@pytest.mark.slow
def test_train_agrees_with_check_on_any_table():
    reports = []
    unshrunk = Phase.explicit, Phase.generate  # shrinking a failure would take many minutes

    @settings(max_examples=50, suppress_health_check=list(HealthCheck), phases=unshrunk)
    @given(
        st.sampled_from([120, 45, 12]),
        st.lists(st.sampled_from(list(FLAWS)), max_size=3, unique=True),
        st.tuples(*map(st.sampled_from, CHOICES.values())),
        st.sampled_from([TASK, TASK, LISTED + TASK, None]),
        st.sampled_from(",;"),
    )
    @example(120, ["a measurement"], (), TASK, ",")
    @example(120, ["copies", "a code", "totals", "the label twice"], (), TASK, ",")
    @example(120, ["a tiny class"], ({"epsilon": 0.1},), LISTED + TASK, ",")
    def agrees(rows, flaws, choices, task, separator):
        frame = patients(rows).astype(object)
        for flaw in flaws:
            frame = FLAWS[flaw](frame)
        Path("t.csv.gz").write_bytes(gzip.compress(frame.to_csv(sep=separator).encode()))
        options = {"encoder": "table-linear-v1"} if len(choices) < len(CHOICES) else {}
        options |= {name: value for choice in choices for name, value in choice.items()}
        reports.append(outcome("t.csv.gz", task=task and write_task(task), **options))

    agrees()
    passed = list(filter(None, reports))
    assert 15 < len(passed) < len(reports)
    said = " ".join(warning for report in passed for warning in report.warnings)
    for words in ("a measurement", "earlier one", "-99", "sums up", "gives the label", "At this ε"):
        assert words in said


def test_train_agrees_with_check_on_pictures():
    x = noise(26).astype(np.uint16) * 16
    x[1] = x[25] = x[0]
    said = " ".join(outcome((x, ["sparrow"] * 20 + ["sparow"] * 6), encoder=SMALL).warnings)
    for words in ("pixel_range", "sparow (5)", "nearly one name", "different labels"):
        assert words in said


def test_check_does_not_pass_what_train_would_refuse():
    assert "A table needs a task" in oneshotfl.check(patients()).problems[0]
    save_folders("outside", noise(4, seed=1), ["any"] * 4)
    Path("outside/any/broken.png").touch()
    report = oneshotfl.check((noise(24), [0, 1] * 12), method="monoclass", outside="outside")
    assert report.problems[0].startswith("1 outside row cannot be read")


def test_rows_that_coincide_by_chance_earn_no_advice():
    answers = np.random.default_rng(0).choice(["yes", "no"], (3, 300))
    frame = pd.DataFrame(dict(zip(["a", "b", "label"], answers, strict=True)))
    report = outcome(frame, task=oneshotfl.init(frame, "task.toml"))
    assert (len(report.duplicates), report.warnings) == (4, [])
