"""Sites whose rows have a look of their own: it is pointed out, and unlabelled rows mend it."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import DROWNED, EXACT_SUMS, may_warn

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning

FEATURES, CLASSES = 60, (0, 1, 2, 3)
AXES = np.eye(FEATURES)
APART = {"a": (0, 1), "b": (2, 3)}
CHAINED = {"a": (0, 1), "b": (1, 2), "c": (2, 3)}
UNLIKE_SITES = "these rows are unlike every site"

pytestmark = may_warn(EXACT_SUMS, DROWNED)


def rows(site, classes=CLASSES, each=150, *, look=8, seed=0):
    """`each` may give a count for each class."""
    place, y = "abcd".index(site), np.repeat(classes, each)
    spread = np.random.default_rng([place, seed]).normal(size=(len(y), FEATURES))
    return spread + 5 * AXES[y] + look * AXES[10 + place], y


def trained(holdings, *, exact=False, **options):
    return [
        oneshotfl.train(rows(site, classes, **options), site, site=site, exact=exact)
        for site, classes in holdings.items()
    ]


def said(words, function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OneShotWarning)
        function(*arguments, **options)
    return " ".join(text for one in caught if words in (text := str(one.message)))


def accuracy(model, data):
    return np.mean(np.array(oneshotfl.predict(model, data[0]).labels, int) == data[1])


@pytest.mark.parametrize("exact", [False, True])
def test_sites_that_differ_on_a_shared_class_are_called_confounded(exact):
    files = trained(CHAINED, exact=exact)
    for message in (
        said("confounded", oneshotfl.combine, files, "model"),
        said("confounded", oneshotfl.contributions, files),
    ):
        assert message.startswith("Class and site are confounded")
        assert "To settle it" in message
    assert all(source["difference"] > 1 for source in oneshotfl.inspect("model").card["sources"])


@pytest.mark.parametrize("method", ["ridge", "msp"])
def test_sites_that_share_no_class_cannot_be_checked(method):
    options = {"method": method, "epochs": 1} if method == "msp" else {}
    files = [oneshotfl.train(rows(s, held), s, site=s, **options) for s, held in APART.items()]
    message = said("confounded", oneshotfl.combine, files, "model")
    assert "cannot be checked because no class is shared" in message


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("holdings", "look"),
    [(dict.fromkeys("abc", CLASSES), 0), (CHAINED, 0), (dict.fromkeys("abc", CLASSES), 8)],
    ids=["an even split", "skewed classes of one pool", "other looks but equal classes"],
)
def test_nothing_is_said_where_the_site_cannot_give_a_class_away(holdings, look, exact):
    files = trained(holdings, look=look, exact=exact)
    assert not said("confounded", oneshotfl.combine, files, "model")
    assert [site.difference > 0 for site in oneshotfl.contributions(files)] == [look > 0] * 3


def test_copies_of_rows_do_not_make_sites_differ():
    def copied(site):
        x, y = rows(site, each=30, look=0)
        return x.repeat(10, 0), y.repeat(10)

    files = [oneshotfl.train(copied(site), site, site=site, exact=True) for site in "ab"]
    assert [site.difference for site in oneshotfl.contributions(files)] == [0, 0]


@may_warn("are confounded")
def test_the_commands_show_who_holds_what_and_how_far_they_differ(cli):
    files = [file.path for file in trained(CHAINED)]
    for command in (["combine", *files, "-o", "model"], ["contributions", *files]):
        status, shown, messages = cli(*command)
        assert (status, "confounded" in messages) == (0, True)
        assert "Differs by" in shown
        assert "1, 2" in shown


@pytest.mark.parametrize("exact", [False, True])
def test_a_batch_from_a_new_source_is_pointed_out_but_not_another_mix_of_classes(exact):
    model = oneshotfl.combine(trained(dict.fromkeys("ab", CLASSES), look=0, exact=exact), "model")
    for function in (oneshotfl.predict, oneshotfl.evaluate):
        assert said(UNLIKE_SITES, function, model, rows("d", look=4))
        assert not said(UNLIKE_SITES, function, model, rows("d", look=0))
        assert not said(UNLIKE_SITES, function, model, rows("d", (2,), look=0))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("each", [100, (200, 20, 100, 40)], ids=["even", "uneven"])
def test_unlabelled_rows_teach_a_site_the_classes_that_it_lacked(each, exact):
    files = trained(APART, exact=exact)
    sources = [rows(site, each=each, seed=1)[0] for site in APART]
    plain = oneshotfl.combine(files, "plain")
    adapted = oneshotfl.combine(files, "adapted", unlabelled=sources)
    lacked = rows("a", APART["b"], seed=2)
    assert accuracy(plain, lacked) < 0.3
    assert accuracy(adapted, lacked) > 0.9
    assert accuracy(adapted, rows("a", APART["a"], seed=2)) > 0.9
    assert f"{sum(map(len, sources))} unlabelled rows" in " ".join(adapted.discloses)
    assert adapted.card["unprotected_rows"] == ["unlabelled"]
    with pytest.warns(OneShotWarning, match="taken as unlabelled"):
        assert accuracy(oneshotfl.adapt(plain, sources[0], "alone"), lacked) > 0.9


@may_warn("is not adapted")
def test_classes_that_a_source_lacks_are_not_invented():
    files, own = trained(APART), rows("a", APART["a"], seed=2)
    adapted = oneshotfl.combine(files, "adapted", unlabelled=rows("a", APART["a"], seed=1)[0])
    assert accuracy(adapted, own) > accuracy(oneshotfl.combine(files, "plain"), own) - 0.01


def test_without_a_shift_the_model_stays_as_it_was():
    files = trained(APART, look=0)
    with pytest.warns(OneShotWarning, match="is not adapted"):
        adapted = oneshotfl.combine(files, "adapted", unlabelled=rows("c", look=0)[0])
    assert adapted.path.read_bytes() == oneshotfl.combine(files, "plain").path.read_bytes()


def test_labels_beside_unlabelled_rows_are_never_read(cli):
    trained(APART)
    x, y = rows("a", seed=1)
    for name, labels in (("right", y), ("wrong", y[::-1])):
        np.savez(name, x=x, y=labels)
        status, shown, _ = cli("combine", "a", "b", "-o", name, "--unlabelled", f"{name}.npz")
        assert (status, "adapted to 600 unlabelled rows" in shown) == (0, True)
    assert Path("right").read_bytes() == Path("wrong").read_bytes()


def test_too_few_rows_and_other_methods_are_refused():
    with pytest.raises(OneShotError, match="has 8 rows, and adapting takes at least 20"):
        oneshotfl.combine(trained(APART), "model", unlabelled=rows("a", each=2)[0])
    voter = oneshotfl.train(rows("a"), "voter", method="msp", epochs=1)
    with pytest.raises(OneShotError, match=r"^--unlabelled: applies to ridge"):
        oneshotfl.combine(voter, "model", unlabelled=rows("a")[0])
    assert not Path("model").exists()
