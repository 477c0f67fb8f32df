"""`check` and `train` say when the noise will drown a class, and what would help."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import DROWNED, SMALL, noise, told, write_task
from tables import patients

import oneshotfl
from oneshotfl.site.plan import Options, Plan
from oneshotfl.site.review import review

LISTED = 'classes = ["0", "1"]\n'


def advice(data, **options):
    lines = review(Plan.of(data, Options(**options)))
    found = [line for line in lines if re.search("a class needs|learned poorly", line)]
    assert len(found) <= 1
    return "".join(found)


def vectors(*people, width=400):
    y = np.repeat(range(len(people)), people)
    return np.eye(width)[y] + np.random.default_rng(0).normal(0, 0.01, (len(y), width)), y


def needed(text):
    return int(re.search(r"needs about (\d+) people", text)[1])


def test_small_pictures_drown_at_15_people_and_not_at_100():
    said = advice((noise(115), [0] * 100 + [1] * 15), task=write_task(LISTED))
    assert re.search(
        r"drown these.*: 1 \(15\)\. A larger --epsilon would help, or --exact\.$", said
    )


def test_a_narrow_table_needs_about_ten_people():
    task = oneshotfl.init(patients(), "task.toml", classes=["ill", "well"])
    said = advice(patients(24).assign(label=["ill"] * 6 + ["well"] * 18), task=task)
    assert (": ill (6)." in said, 8 <= needed(said) <= 12, "encoder" in said) == (True, True, False)


def test_the_need_follows_epsilon_and_the_features():
    usual, narrow, strict = (
        needed(advice(vectors(5, 5, width=width), task=write_task(LISTED), epsilon=epsilon))
        for width, epsilon in ((1600, 8), (400, 8), (1600, 1))
    )
    assert (usual / narrow, strict / usual) == pytest.approx((2, 6.2), rel=0.05)


@pytest.mark.parametrize(("people", "is_drowned"), [(16, True), (45, False)])
def test_check_train_and_combine_agree(people, is_drowned):
    data, task = vectors(300, people), write_task(LISTED)
    foretold = oneshotfl.check(data, task=task).warnings
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        oneshotfl.train(data, "site", task=task)
    for lines in (foretold, [str(one.message) for one in caught]):
        assert sum("will drown" in line for line in lines) == is_drowned
    assert sum(DROWNED in line for line in told(oneshotfl.combine, "site", "model")) == is_drowned


def test_people_are_counted_and_not_rows():
    said = advice(vectors(200, 200), group=np.r_[:200, np.repeat(range(200, 220), 10)])
    assert ": 1 (20)." in said


def test_a_list_of_classes_is_offered_only_where_a_name_may_be_lost():
    assert "init --classes" in advice(vectors(100, 8))
    assert "init --classes" not in advice(vectors(100, 20))
    assert "init --classes" not in advice(vectors(100, 8), task=write_task(LISTED))


def test_a_network_is_offered_no_encoder():
    said = advice(vectors(100, 5), task=write_task(LISTED), method="fedov", epsilon=2)
    assert said.endswith("drown these: 1 (5). A larger --epsilon would help, or --exact.")


def test_without_noise_only_very_small_classes_earn_advice():
    assert advice(vectors(20, 20), exact=True) == ""
    said = advice(vectors(20, 8), exact=True)
    assert said == "Classes of under 20 people are learned poorly: 1 (8)."


def test_an_encoder_is_offered_only_where_it_does_better():
    labels = [0, 1] * 20
    notes = pd.DataFrame({"note": [f"a note on case {n}" for n in range(40)], "label": labels})
    task = oneshotfl.init(notes, "task.toml")
    assert "--encoder sentence-transformers/all-MiniLM-L6-v2" in advice(notes, task=task)
    assert "photographs a pretrained" in advice((noise(40, 80), labels), encoder="layers-v2")
    assert "--encoder layers-v2" in advice((noise(40), labels), encoder="layers-v1")
    assert "encoder" not in advice((noise(40), labels), encoder=SMALL)
