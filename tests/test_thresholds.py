"""A threshold is stored in the model, and holds wherever the model gives a label."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import rewrite
from tables import clinic, clinic_model

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.card import Threshold
from oneshotfl.receiver.thresholds import _reaching
from oneshotfl.scoring.decision import DecisionRule

ROWS, CALIBRATION = clinic(2000, seed=5), clinic(1000, seed=6)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return clinic_model(tmp_path_factory.mktemp("clinic")).with_name("site")


def test_a_threshold_decides_the_label_and_leaves_the_probabilities(site, cli):
    plain = oneshotfl.predict(oneshotfl.combine(site, "plain"), ROWS)
    _, said, _ = cli("combine", site, "-o", "model", "--threshold", "Healthy=0.9")
    assert "The label is healthy from a probability of 0.9." in said
    answers = oneshotfl.predict("model", ROWS)
    expected = np.where(plain.probabilities[:, 0] >= 0.9, "healthy", "sick")
    assert answers.labels == expected.tolist() != plain.labels
    assert (answers.probabilities == plain.probabilities).all()
    assert (answers.confidence == np.where(expected == "sick", *plain.probabilities.T[::-1])).all()
    assert (oneshotfl.Classifier("model").predict(ROWS) == expected).all()
    figures = oneshotfl.evaluate("model", ROWS, counts="counts")
    assert figures.accuracy == pytest.approx((expected == ROWS.label).mean())
    assert figures.positive == oneshotfl.merge("counts").positive == "healthy"


@pytest.mark.parametrize(
    ("bars", "shares", "label"),
    [
        ({"b": 0.2}, [0.7, 0.2, 0.1], "b"),
        ({"a": 0.8}, [0.7, 0.1, 0.2], "c"),
        ({"a": 0.999}, [0.99, 0.01, 0], "b"),
        ({"a": 0.5, "c": 0.1}, [0.6, 0.1, 0.3], "c"),
        ({"a": 0.9, "b": 0.4, "c": 0.9}, [0.5, 0.3, 0.2], "b"),
    ],
)
def test_the_rule_among_three_classes(bars, shares, label):
    rule = DecisionRule("abc", {name: Threshold(probability=p) for name, p in bars.items()})
    assert "abc"[rule(torch.tensor([shares], dtype=torch.float64))] == label


def test_a_sensitivity_is_met_on_the_calibration_rows_and_carries_over(site):
    model = oneshotfl.combine(site, "model", calibrate=CALIBRATION, sensitivity={"sick": 0.9})
    assert model.card["thresholds"]["sick"]["rows"] == (CALIBRATION.label == "sick").sum()
    assert 0.9 <= oneshotfl.evaluate(model, CALIBRATION).sensitivity < 0.92
    assert oneshotfl.evaluate(model, ROWS).sensitivity == pytest.approx(0.9, abs=0.06)


def test_few_rows_still_give_the_sensitivity_on_average():
    draws = torch.rand(1000, 19, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    reached = [
        1 - _reaching(0.9, own, own**0).probability for own in draws.numpy()
    ]  # they are uniform
    assert np.mean(reached) == pytest.approx(0.9, abs=0.007)


def test_sensitivities_that_cannot_both_hold_are_pointed_out(site):
    with pytest.warns(OneShotWarning, match="the sensitivity for .* not 95.0%"):
        oneshotfl.combine(
            site, "model", calibrate=CALIBRATION, sensitivity={"sick": 0.95, "healthy": 0.95}
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--threshold 0.2", "--threshold: '0.2' has no value. Write it as in CLASS=0.9"),
        ("--threshold sick=20%", "--threshold: '20%' is not a share"),
        ("--threshold sick=nan", "--threshold: nan is not a share"),
        ("--threshold ill=0.2", "--threshold: the model has no class 'ill'"),
        ("--threshold sick=0.2 --classes sick", "--threshold: the model has only one class"),
        ("--sensitivity sick=0.9", "--sensitivity: is measured on labelled rows. Add --calibrate"),
        ("--sensitivity sick=1 --calibrate few.csv", "--sensitivity: 1 is not a share"),
        ("--sensitivity sick=0.99 --calibrate few.csv", "of 99% takes at least 99"),
        ("--sensitivity sick=0.5 --threshold SICK=0.2 --calibrate few.csv", "a second threshold"),
    ],
)
def test_a_bad_request_leaves_the_earlier_model(site, cli, flags, message):
    CALIBRATION[:100].to_csv("few.csv", index=False)
    before = Path(shutil.copy(site.with_name("model"), "model")).read_bytes()
    code, _, err = cli("combine", site, "-o", "model", *flags.split())
    assert code == 2
    assert message in err
    assert Path("model").read_bytes() == before


def test_a_card_with_a_threshold_for_no_class_is_refused(site):
    def change(card, _):
        card["thresholds"] = {"ill": {"probability": 0.2}}

    rewrite(site.with_name("model"), "model", change, fresh_digest=True)
    with pytest.raises(OneShotError, match="has a threshold that is not for"):
        oneshotfl.predict("model", ROWS)


@pytest.mark.slow
def test_a_student_keeps_its_models_thresholds(site):
    model = oneshotfl.combine(site, "model", calibrate=CALIBRATION, sensitivity={"sick": 0.9})
    student = oneshotfl.distill(model, ROWS[:200], "student", epochs=1, calibrate=CALIBRATION)
    assert 0.9 <= oneshotfl.evaluate(student, CALIBRATION).sensitivity < 0.92
    with pytest.warns(OneShotWarning, match="may have another sensitivity"):
        student = oneshotfl.distill(model, ROWS[:200], "student", epochs=1)
    kept, own = (one.card["thresholds"]["sick"] for one in (student, model))
    assert (kept["probability"], kept["sensitivity"]) == (own["probability"], None)
    student = oneshotfl.distill(model, ROWS[:200], "student", epochs=1, threshold={"healthy": 0.6})
    assert list(student.card["thresholds"]) == ["healthy"]


def test_a_column_named_like_the_new_output_is_not_exported():
    rows = ROWS.rename(columns={"label": "outcome", "age": "label"})
    task = oneshotfl.init(rows, "task.toml", label="outcome", encoder="table-linear-v1")
    site = oneshotfl.train(rows, "site", task=task)
    model = oneshotfl.combine(site, "model", threshold={"sick": 0.1})
    with pytest.raises(OneShotError, match="has a column named like the output 'label'"):
        oneshotfl.export(model, "model.onnx")


@pytest.mark.slow
def test_onnx_gives_the_label_that_the_threshold_picks(site):
    model = oneshotfl.combine(site, "model", threshold={"sick": 0.1})
    exported = oneshotfl.export(model, "model.onnx", test=ROWS)
    assert exported.accuracy == pytest.approx(oneshotfl.evaluate(model, ROWS).accuracy)
    assert "| label | int64" in exported.card.read_text(encoding="utf-8")
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {one.name: ROWS[one.name].to_numpy() for one in session.get_inputs()}
    shares, labels = session.run(["probabilities", "label"], feed)
    assert [model.classes[at] for at in labels] == oneshotfl.predict(model, ROWS).labels
    assert (labels != shares.argmax(1)).any()
    assert json.loads(session.get_modelmeta().custom_metadata_map["thresholds"]) == {"sick": 0.1}
