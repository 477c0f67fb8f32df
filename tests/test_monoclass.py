import warnings

import numpy as np
import pytest
import torch
from helpers import MODEL_LACKS, may_warn, pictures, write_task

import oneshotfl
from oneshotfl import OneShotWarning
from oneshotfl.data import open_data
from oneshotfl.encoders import Running
from oneshotfl.formats.container import open_file
from oneshotfl.methods import open_checked
from oneshotfl.networks import Architecture

CPU = torch.device("cpu")


def published(rows, site):
    return oneshotfl.train(rows, site, site=site, method="monoclass", preset="paper", epochs=1)


def test_each_class_takes_the_teacher_of_the_first_site_that_offers_it(digits):
    first, second = published(digits.train(0, 1), "a"), published(digits.train(1, 7), "z")
    weights = "teacher{}.head.weight".format
    for files, giver, own in (([first, second], first, 1), ([second, first], second, 0)):
        model = open_file(oneshotfl.combine(files, "model"))
        assert model.card.classes == ("0", "1", "7")
        given = open_file(giver).tensors()[weights(own)]
        np.testing.assert_array_equal(model.tensors()[weights(1)], given)


def test_a_request_takes_only_the_teachers_that_it_needs(federation):
    model = oneshotfl.combine(federation("monoclass").files, "model", classes=["3"])
    assert list(model.sources) == ["b"]
    assert {name.split(".")[0] for name in open_file(model).shapes} == {"teacher0"}


def test_targets_are_the_teachers_main_outputs_side_by_side(digits):
    files = [published(digits.train(0, 1), "a"), published(digits.train(2, 3), "b")]
    model, family = open_checked(oneshotfl.combine(files, "model"))
    images = pictures(open_data(digits.x[:9], model.card.task, labelled=False))
    scores = family.scorer(model, CPU, Running())(images)
    site = open_file(files[1])
    logits = Architecture.of("small", 2).restore(site.tensors(), "teacher1.", CPU)(images).double()
    torch.testing.assert_close(scores.targets["probabilities"][:, 3], logits.softmax(1)[:, 0])
    torch.testing.assert_close(scores.targets["logits"][:, 3], logits[:, 0])
    assert torch.equal(scores.unknown, (scores.targets["probabilities"] < 0.5).all(1))


@pytest.mark.slow
@may_warn(MODEL_LACKS)
def test_a_one_class_site_learns_other_from_destroyed_copies_and_says_so(digits):
    schedule = 'batch_size = 8\nlearning_rate = 0.003\ndecay = "cosine"'
    task = write_task(f'method = "monoclass"\npreset = "paper"\nepochs = 15\n[recipe]\n{schedule}')
    with pytest.warns(OneShotWarning, match="destroyed copies"):
        site = oneshotfl.train(digits.train(0), "site", task=task)
    figures = oneshotfl.evaluate(oneshotfl.combine(site, "model"), digits.test())
    assert figures.false_unknown_rate + 0.3 < figures.true_unknown_rate


def test_the_paper_preset_uses_the_published_batches(digits):
    site = oneshotfl.train(digits.train(0, 1), "site", method="monoclass", preset="paper", epochs=1)
    student = oneshotfl.distill(oneshotfl.combine(site, "model"), digits.x[:50], "s", epochs=1)
    teacher, pupil = (info.card["details"]["recipe"] for info in (site, student))
    assert (teacher["batch_size"], pupil["batch_size"]) == (2048, 512)
    assert (pupil["network"], pupil["loss"]) == ("small", "squared-error")
    assert teacher["learning_rate"] == pytest.approx(pupil["learning_rate"]) == 0.001


def test_a_site_whose_teachers_are_all_passed_over_is_named(digits, recwarn):
    files = [
        published(digits.train(*held), site)
        for site, held in (("north", (0, 1)), ("south", (0, 1)), ("east", (2, 3)))
    ]
    with pytest.warns(OneShotWarning, match="uses nothing of south, since"):
        oneshotfl.combine(files, "model", classes=[0, 1])
    recwarn.clear()
    oneshotfl.combine(files, "model", teachers="average")
    assert not [one for one in recwarn if "uses nothing" in str(one.message)]


@may_warn("uses nothing of")
def test_a_site_whose_teachers_are_passed_over_still_shares_its_classes(digits):
    files = [published(digits.train(*own), f"s{own[0]}") for own in ((0, 1), (2, 3), (1, 2))]
    with pytest.warns(OneShotWarning, match="no class is shared"):
        oneshotfl.combine(files[:2], "model")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no class is shared")
        assert list(oneshotfl.combine(files, "model").sources) == ["s0", "s2"]
