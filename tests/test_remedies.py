import numpy as np
import pytest
import torch
from helpers import (
    MODEL_LACKS,
    ONE_CLASS_TEACHER,
    SMALL,
    THREE_PICTURES,
    may_warn,
    noise,
    rewrite,
    write_task,
)
from torch.nn import functional

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.methods.monoclass.objective import TeacherObjective
from oneshotfl.methods.monoclass.recipes import OTHERS, teacher_recipe
from oneshotfl.networks import Architecture, Network, NetworkStack
from oneshotfl.networks.training import losses, outliers
from oneshotfl.networks.training.destruction import scramble

SHORT = 'batch_size = 8\nlearning_rate = 0.003\ndecay = "cosine"'
IMAGES = torch.rand(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 1, 0, 1, 0, 0])


def rng():
    return np.random.default_rng(0)


@pytest.fixture
def stack():
    torch.manual_seed(0)
    return NetworkStack([Network(Architecture.of("lenet", 2))]).requires_grad_(False)


def loss(stack, **fields):
    recipe = teacher_recipe(Task(preset="paper", recipe=fields), 6)
    objective = TeacherObjective(recipe, torch.tensor([[True], [False]]), None, mirror=False)
    return objective.losses(stack, IMAGES, LABELS, rng())


def test_the_margin_and_entropy_terms_follow_their_formulas(stack):
    logits = stack(IMAGES)[:, 0]
    handicapped = logits - 2 * functional.one_hot(LABELS)
    torch.testing.assert_close(loss(stack, margin=2), losses.cross_entropy(handicapped, LABELS))
    doubt = torch.distributions.Categorical(logits=logits).entropy()
    torch.testing.assert_close(loss(stack, entropy_weight=0.5), loss(stack) - 0.5 * doubt)


def test_the_contrastive_term_pulls_main_rows_together(stack):
    unit = functional.normalize(stack.hidden(IMAGES)[0], dim=1)
    likeness, mains = (unit @ unit.T / 0.2).exp(), [0, 2, 4, 5]
    expected = torch.zeros(6)
    for row in mains:
        shares = likeness[row] / (likeness[row].sum() - likeness[row, row])
        expected[row] = -shares[[other for other in mains if other != row]].log().mean()
    torch.testing.assert_close(loss(stack, contrastive_weight=1) - loss(stack), expected)


def test_made_up_rows_are_other_and_count_towards_their_source_row(stack):
    other = losses.unknown_loss(stack(outliers.warped(IMAGES, rng()))[:, 0])
    torch.testing.assert_close(loss(stack, warped_weight=3), loss(stack) + 3 * other)


def test_no_picture_is_left_upright_when_turned():
    for picture, turned in zip(IMAGES, outliers.turned(IMAGES, rng()), strict=True):
        assert any(torch.equal(turned, picture.rot90(turns, (1, 2))) for turns in (1, 2, 3))


def test_made_up_rows_are_not_given_away_by_their_form():
    grey = IMAGES[:, :1].expand_as(IMAGES)
    assert outliers.Synthetic()(grey, rng()).std(1).max() < 1e-6
    features = functional.normalize(torch.rand(5, 200), dim=1)
    scrambled = scramble(features, rng())
    torch.testing.assert_close(scrambled.norm(dim=1), torch.ones(5))
    assert (scrambled - features).norm(dim=1).min() > 0.3


@pytest.mark.slow
@may_warn(MODEL_LACKS, "names no encoder")
@pytest.mark.parametrize("encoder", [None, SMALL])
@pytest.mark.parametrize("kind", OTHERS)
def test_each_kind_of_other_is_learned(digits, kind, encoder):
    task = write_task(
        f'method = "monoclass"\npreset = "paper"\nepochs = 4\n[recipe]\n{kind}_weight = 1\n{SHORT}'
    )
    site = oneshotfl.train(
        digits.train(4),
        "site",
        task=task,
        encoder=encoder,
        network=None if encoder else "lenet",
        outside=digits.train(5, 6, 7, 8, 9)[0] if kind == "outside" else None,
    )
    assert not site.warnings
    assert oneshotfl.evaluate(oneshotfl.combine(site, "model"), digits.test(0, 2, 3, 4)).auroc > 0.7


def test_heads_are_measured_on_rows_that_they_did_not_learn():
    changes = {}, {"encoder": SMALL}, {"encoder": SMALL, "recipe": {"bar_rows": "training"}}
    tasks = [Task(preset="paper", **change) for change in changes]
    bars = [teacher_recipe(task, 1000).bar_rows for task in tasks]
    assert bars == ["training", "held-out", "training"]


@may_warn(THREE_PICTURES)
def test_outside_pictures_are_never_silently_missing_or_unused(digits):
    for text, outside, cause in [
        ('method = "monoclass"\n[recipe]\noutside_weight = 1', None, "is missing"),
        ('method = "monoclass"\n[recipe]\noutside_weight = 0', noise(3), "is given"),
        ('method = "fedov"', noise(3), "does not apply"),
    ]:
        with pytest.raises(OneShotError, match=f"^--outside: {cause}"):
            oneshotfl.train(digits.train(0), "site", task=write_task(text), outside=outside)


def constant_teachers(name, margins, *, quality=0.9, own=(0.0, 1.0), task=None):
    """A site whose teachers give fixed margins. `own` is their mean and deviation on "main"."""

    def change(card, tensors):
        for tensor in tensors.values():
            tensor[...] = 0
        for index, margin in enumerate(margins.values()):
            tensors[f"teacher{index}.head.bias"][0] = margin
            tensors[f"table.{index}"][-2:] = own
            card["details"]["qualities"][index] = {"main": quality, "other": quality}

    classes = [label for label in margins if len(label) == 1]
    data = noise(len(classes)), classes
    options = {"method": "monoclass", "preset": "paper", "epochs": 1, "exact": True}
    oneshotfl.train(data, name, site=name, task=task, **options)
    return rewrite(name, name, change, fresh_digest=True)


def chances(files, **options):
    return oneshotfl.predict(oneshotfl.combine(files, "model", **options), noise(1)).probabilities[
        0
    ]


def softmax(*values):
    return pytest.approx(torch.tensor(values, dtype=torch.float64).softmax(0).tolist(), abs=1e-6)


def test_the_receiver_takes_the_first_the_best_or_the_average_teacher():
    files = [
        constant_teachers("poor", {"a": 1, "b": 0}, quality=0.6),
        constant_teachers("good", {"a": 3, "c": 0.5}),
    ]
    for teachers, margin in (("first", 1), ("best", 3), ("average", 2)):
        assert chances(files, teachers=teachers, score="odds") == softmax(margin, 0, 0.5)
    one_way = oneshotfl.combine(files, "one", teachers="average")
    assert oneshotfl.combine(files[::-1], "other", teachers="average").digest == one_way.digest


@may_warn("The model uses nothing of")
def test_a_teacher_that_saw_more_classes_beats_one_that_was_right_about_fewer():
    files = [
        constant_teachers("narrow", {"a": 1, "b": 0}, quality=1),
        constant_teachers("wide", dict.fromkeys("abcde", 2), quality=0.95),
    ]
    assert list(oneshotfl.combine(files, "model", teachers="best").sources) == ["wide"]


@may_warn(ONE_CLASS_TEACHER)
def test_each_score_reads_the_teachers_as_defined():
    files = [
        constant_teachers("loud", {"a": 6}, own=(10, 4)),
        constant_teachers("quiet", {"b": 2}, own=(1, 0.5)),
    ]
    mains = torch.tensor([6.0, 2.0]).sigmoid()
    assert chances(files) == pytest.approx((mains / mains.sum()).tolist())
    assert chances(files, score="odds") == softmax(6, 2)
    assert chances(files, score="calibrated") == softmax(-1, 2)


@may_warn(ONE_CLASS_TEACHER)
def test_a_hierarchy_picks_the_group_and_then_the_class_within_it():
    task = write_task('[groups]\nfirst = ["a", "b"]\nsecond = ["c", "d"]')
    files = [
        constant_teachers("one", {"a": 5, "b": 4, "first": -1}, task=task),
        constant_teachers("two", {"c": 0, "d": 0, "second": 1}, task=task),
        constant_teachers("three", {"e": 0.5}, task=task),
    ]
    share = torch.tensor([5.0, 4.0]).log_softmax(0)
    expected = softmax(*(share - 1).tolist(), *[1 + np.log(0.5)] * 2, 0.5)
    with pytest.warns(OneShotWarning, match="No group of the task lists e"):
        assert chances(files, score="hierarchy") == expected
    assert chances(files, score="odds") == softmax(5, 4, 0, 0, 0.5)
    assert len({name.split(".")[0] for name in open_file("model").shapes}) == 5


def test_a_hierarchy_needs_groups(federation):
    with pytest.raises(OneShotError, match=r"^--score: hierarchy needs.*\[groups\]"):
        oneshotfl.combine(federation("monoclass").files, "model", score="hierarchy")


@pytest.mark.slow
def test_the_default_mends_the_published_collapse(digits):
    def accuracy(settings):
        task = write_task(f'method = "monoclass"\nepochs = 8\n{settings}')
        files = [
            oneshotfl.train(digits.train(*held), f"site{held[0]}", task=task)
            for held in ((0, 1), (2, 3), (4, 5))
        ]
        return oneshotfl.evaluate(
            oneshotfl.combine(files, "model"), digits.test(*range(6))
        ).accuracy

    assert accuracy("") > 0.88 > accuracy(f'preset = "paper"\n[recipe]\n{SHORT}')


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fedadav", "fedov", "regmixup"])
def test_voting_methods_train_heads_on_a_frozen_encoder(digits, method):
    files = [
        oneshotfl.train(
            digits.train(*held), f"site{held[0]}", method=method, encoder=SMALL, epochs=8
        )
        for held in ((0, 1, 2), (3, 4, 5))
    ]
    assert ("Rotation does not apply" in " ".join(files[0].holds)) == (method == "fedadav")
    assert (
        oneshotfl.evaluate(oneshotfl.combine(files, "model"), digits.test(*range(6))).accuracy
        > 0.75
    )
