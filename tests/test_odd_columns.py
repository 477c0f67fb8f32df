"""From the files alone, `combine` points out a site whose column is far from the others'."""

import pytest
from helpers import DROWNED, told
from tables import patients

import oneshotfl


def said(frames):
    task = oneshotfl.init(patients(), "task.toml", classes=["ill", "well"])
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
