import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import MODEL_LACKS, SMALL, may_warn, write_task

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.methods.student import DEFAULT_STUDENT
from oneshotfl.methods.student_training import SoftLabels, StudentObjective
from oneshotfl.networks import Architecture

QUICK = {"network": "lenet", "epochs": 15}
ANSWERS = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]])
ROWS = torch.arange(4)


def objective(**fields):
    recipe = DEFAULT_STUDENT.model_copy(update={"shift": 0, "balance": "none"} | fields)
    return StudentObjective(recipe, SoftLabels(ANSWERS, torch.zeros(4)), mirror=False)


def losses(taught, outputs=(0.0, 0.5, 0.0)):
    def network(_):
        return torch.tensor([outputs] * 4)

    return taught.losses(network, torch.zeros(4, 3, 32, 32), ROWS, np.random.default_rng(0))


def test_balancing_by_weights_gives_each_class_the_same_say():
    weights = losses(objective(balance="weights")) / losses(objective())
    assert weights.tolist() == pytest.approx([2 / 3, 2 / 3, 2 / 3, 2])


def test_balancing_the_answers_gives_each_class_the_same_share():
    answers = objective(balance="answers").answers
    assert answers.sum(0).tolist() == pytest.approx([2, 2], abs=1e-4)
    assert answers.argmax(1).tolist() == [0, 0, 1, 1]


def test_self_training_mixes_in_the_students_own_opinion():
    taught = objective(self_weight=0.5)
    losses(taught, (0.0, 50.0, 0.0))
    taught.end_epoch(5, 10)
    torch.testing.assert_close(taught.answers, (ANSWERS + torch.tensor([0, 1])) / 2)


def test_the_margin_and_entropy_terms_are_added_as_defined():
    plain, chances = losses(objective()), torch.tensor([0, 0.5]).softmax(0)
    assert (losses(objective(margin_weight=2)) - plain).tolist() == pytest.approx([3, 3, 3, 1])
    doubt = float(-(chances * chances.log()).sum())
    assert (plain - losses(objective(entropy_weight=1))).tolist() == pytest.approx([doubt] * 4)


def test_the_default_student_is_under_a_megabyte_with_a_hundred_classes():
    shapes = Architecture.of(DEFAULT_STUDENT.network, 101).shapes("", "")
    assert 4 * sum(np.prod(shape) for shape in shapes.values()) < 980_000


@pytest.mark.slow
def test_the_report_sets_the_student_beside_its_model(federation, digits, cli):
    model, (x, y) = federation("ridge").model, digits.test(0, 1, 2, 3, 4)
    np.savez("new.npz", x=digits.train(0, 1, 2, 3, 4)[0])
    np.savez("test.npz", x=x, y=y)
    command = f"distill {model} new.npz -o student --epochs 4 --test test.npz --set shift=1"
    result = json.loads(cli(*command.split(), "--report", "report.html", "--json")[1])
    assert result["card"]["details"]["recipe"]["shift"] == 1
    for file, measures in zip((model, Path("student")), result["comparison"], strict=True):
        assert measures["accuracy"] == oneshotfl.evaluate(file, "test.npz").accuracy > 0.85
        assert measures["true_unknown_rate"] is None
        assert measures["bytes"] == file.stat().st_size
        assert measures["milliseconds"] > 0
    assert "points on the model" in Path("report.html").read_text()


@pytest.mark.slow
@may_warn(MODEL_LACKS)
def test_the_flags_rates_stand_beside_accuracy(federation, digits, cli):
    model, (x, y) = federation("ridge").model, digits.test(*range(7))
    np.savez("new.npz", x=digits.train(*range(7))[0])
    np.savez("test.npz", x=x, y=y)
    command = f"distill {model} new.npz -o student --epochs 4 --network lenet --test test.npz"
    result = json.loads(cli(*command.split(), "--json")[1])
    printed = cli(*command.split(), "--report", "report.html")[1]
    for file, measures in zip((model, "student"), result["comparison"], strict=True):
        flagged = np.array(oneshotfl.predict(file, x).unknown)
        for name, rows in (("false_unknown_rate", y < 5), ("true_unknown_rate", y >= 5)):
            assert measures[name] == pytest.approx(flagged[rows].mean())
            assert f"{measures[name]:.2%}" in printed
            assert f"{measures[name]:.2%}" in Path("report.html").read_text()


@pytest.mark.slow
@may_warn("gets no row of 3, 4 right")
def test_a_student_that_flags_far_more_known_rows_is_pointed_out(federation, digits):
    model, (x, y) = federation("ridge", exact=True).model, digits.train(0, 1, 2, 3, 4)
    few = digits.train(0, 1, 2)[0][:100]  # so the other two classes are new to the student
    options = {"network": "lenet", "epochs": 40, "test": (x[::2], y[::2]), "recipe": {"shift": 0}}
    with pytest.warns(OneShotWarning, match=r"flags \d+% of the known test rows.*--calibrate"):
        before = oneshotfl.distill(model, few, "student", **options).comparison[-1]
    after = oneshotfl.distill(model, few, "student", calibrate=(x[1::2], y[1::2]), **options)
    assert after.comparison[-1].false_unknown_rate < 0.12 < before.false_unknown_rate


def test_where_mirroring_is_allowed_a_student_answers_alike_for_both_sides(digits):
    task = oneshotfl.init(digits.x[:1], "task.toml", encoder=SMALL, mirror=True)
    model = oneshotfl.combine(oneshotfl.train(digits.train(2, 5), "site", task=task), "model")
    student = oneshotfl.distill(model, digits.x[:99], "student", network="lenet", epochs=3)
    one, other = (oneshotfl.predict(student, x) for x in (digits.x[:9], digits.x[:9, :, ::-1]))
    np.testing.assert_allclose(one.familiarity, other.familiarity, atol=1e-5)
    assert np.ptp(one.familiarity) > 1e-3


@pytest.mark.slow
def test_sites_that_chose_different_methods_end_in_one_student(digits):
    choices = {
        (0, 1, 2): {"encoder": SMALL},
        (2, 3, 4): {"method": "fedov", "encoder": SMALL, "epochs": 10},
        (5, 6): {"method": "monoclass", "encoder": SMALL, "epochs": 10},
    }
    models = [
        oneshotfl.combine(
            oneshotfl.train(digits.train(*held), "site", **options), f"model{held[0]}"
        )
        for held, options in choices.items()
    ]
    every = range(7)
    student = oneshotfl.distill(
        models, digits.train(*every)[0], "student", test=digits.test(*every), **QUICK
    )
    assert student.classes == list("0123456")
    assert (student.method, len(student.sources)) == ("fedov and monoclass and ridge", 3)
    *alone, together = (measures.accuracy for measures in student.comparison)
    assert max(alone) < 0.45 < 0.8 < together


def test_models_that_cannot_teach_together_are_refused(federation, digits):
    model = federation("ridge").model
    task = write_task(f'encoder = "{SMALL}"\n[aliases]\nx = "y"')
    other = oneshotfl.combine(oneshotfl.train(digits.train(5), "site", task=task), "other")
    for second, cause in ((model, "is a duplicate"), (other, "has another aliases")):
        with pytest.raises(OneShotError, match=cause):
            oneshotfl.distill([model, second], digits.x[:9], "student")


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"shfit": 1}, "Did you mean shift"),
        ({"self_weight": 1}, "'self_weight' cannot be 1"),
        ({"loss": "squared-error", "balance": "answers"}, "need the cross-entropy loss"),
    ],
)
def test_a_wrong_student_recipe_is_refused(federation, digits, recipe, cause):
    with pytest.raises(OneShotError, match=f"^--set: .*{cause}"):
        oneshotfl.distill(federation("ridge").model, digits.x[:9], "student", recipe=recipe)
