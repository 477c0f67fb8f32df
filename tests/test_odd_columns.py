"""From the files alone, `combine` points out a site whose columns or labels are amiss."""

import pandas as pd
import pytest
from helpers import DROWNED, allowing, told
from tables import patients

import oneshotfl


def said(frames):
    task = oneshotfl.init(patients(), "task.toml", classes=["ill", "well"], force=True)
    for name, frame in frames.items():
        told(oneshotfl.train, frame, name, task=task, site=name)
    return [line for line in told(oneshotfl.combine, list(frames), "model") if DROWNED not in line]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"marker": lambda rows: rows["marker"] * 1000}, "'marker' has values far above"),
        ({"marker": lambda rows: rows["marker"] / 1000}, "'marker' has values far below"),
        ({"smokes": lambda rows: rows["smokes"] + 1}, "'smokes' has values far above"),
        ({"height": None}, "'height' has far more blanks"),
        ({"ward": ["1", "2"] * 450}, "'ward' has fewer of the task's values"),
    ],
)
def test_the_odd_site_is_named_even_where_it_is_the_largest(change, words):
    frames = {"a": patients(300, 1), "b": patients(900, 2).assign(**change), "c": patients(300, 3)}
    (line,) = said(frames)
    assert line.startswith(f"b: its column {words}")


def test_of_two_sites_both_are_named():
    frames = {"a": patients(600, 1), "b": patients(600, 2).assign(height=1.7)}
    (line,) = said(frames)
    assert line.startswith("a: its column 'height' has values far above those of b.")


def test_sites_of_other_classes_and_sites_that_noise_drowns_are_not_odd():
    rows = patients(1200, 1)
    ill, well = (rows[rows["label"] == label] for label in ("ill", "well"))
    small = {f"small{seed}": patients(30, seed) for seed in range(2, 6)}
    assert said({"ill": ill, "well": well, **small}) == []


def turned(rows):
    return rows.assign(label=rows["label"].map({"ill": "well", "well": "ill"}))


def test_a_site_that_reverses_the_outcome_is_named_even_where_it_is_the_largest():
    (line,) = said({"a": patients(200, 1), "b": turned(patients(900, 2)), "c": patients(200, 3)})
    assert line.startswith("b: seems to code the outcome the other way round. ")
    (line,) = said({"a": patients(400, 4), "b": turned(patients(400, 5))})
    assert "cannot tell which side is right" in line


def test_sites_whose_classes_do_not_differ_are_not_called_reversed():
    def shuffled(rows, seed):
        return rows.assign(label=rows["label"].sample(frac=1, random_state=seed).to_numpy())

    blind = {f"s{seed}": shuffled(patients(150, seed), seed) for seed in range(2, 10)}
    assert said({"a": patients(900, 1), **blind}) == []


def test_sites_that_are_odd_in_one_way_get_one_warning():
    frames = {name: patients(400, seed) for seed, name in enumerate("abcde")}
    (line,) = said(frames | {name: frames[name].assign(height=None) for name in "bd"})
    assert "'height' has far more blanks" in line
    assert {line[0], line[-2]} == {"b", "d"}


def test_a_difference_in_prevalence_is_no_confounding():
    def clinic(seed, ill, well, taller):
        rows = patients(1500, seed)
        parts = rows[rows["label"] == "ill"][:ill], rows[rows["label"] == "well"][:well]
        return pd.concat(parts).assign(height=lambda own: own["height"] + taller)

    def confounding(least):
        task = oneshotfl.init(patients(), "task.toml", classes=["ill", "well"], force=True)
        frames = {"a": clinic(1, 400, least, 0), "b": clinic(2, 40, 400, 25)}
        files = [oneshotfl.train(rows, n, task=task, site=n) for n, rows in frames.items()]
        return [line for line in told(oneshotfl.combine, files, "model") if "confounded" in line]

    with allowing("already went into", "Check its unit", "plausible"):
        assert confounding(40) == []
        assert "Some sites lack well" in confounding(0)[0]
