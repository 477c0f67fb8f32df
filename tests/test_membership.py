"""Sites that join, change, leave, and report back."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import MODEL_LACKS, SMALL, may_warn, write_task
from test_privacy import vectors

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.evaluation.figures import ProbabilityFigures


def test_withdrawing_a_site_gives_the_model_that_never_had_it(federation, method):
    files = federation(method).files
    withdrawn = oneshotfl.combine(files, "withdrawn", without=" B")
    assert withdrawn.digest == oneshotfl.combine([files[0], files[2]], "never").digest
    assert withdrawn.classes == ["0", "1", "4"]


@pytest.mark.parametrize(("without", "cause"), [(["x"], "site x.*a, b, c"), ("abc", "no site")])
def test_a_withdrawal_that_cannot_be_is_refused(federation, without, cause):
    with pytest.raises(OneShotError, match=f"^--without: .*{cause}"):
        oneshotfl.combine(federation("ridge").files, "model", without=list(without))


def test_the_newest_revision_replaces_a_sites_file(federation, digits):
    files = federation("ridge").files
    newer, rival = (
        oneshotfl.train(digits.train(n), f"new{n}", site="c", revision=2, encoder=SMALL)
        for n in (5, 6)
    )
    model = oneshotfl.combine([newer, *files], "model", newest=True)
    assert model.digest == oneshotfl.combine([*files[:2], newer], "by-hand").digest
    with pytest.raises(OneShotError, match=r"^new6: is revision 2 from the site 'c'"):
        oneshotfl.combine([*files, newer, rival], "model", newest=True)


def test_a_site_is_not_said_to_hold_every_class_that_its_task_lists():
    task, (x, y) = write_task("classes = [0, 1, 2, 3]\nembeddings = 40"), vectors(800, 4)
    held = {"a": ["0", "1"], "b": ["1", "2"], "c": ["3"]}
    files = []
    for site, classes in held.items():
        own = np.isin(y.astype(str), classes)
        files.append(oneshotfl.train((x[own], y[own]), site, site=site, task=task))
        assert oneshotfl.publish(files[-1], "hub").classes == classes
    assert oneshotfl.combine(files, "model").sources == held
    sites = oneshotfl.contributions(files)
    assert [site.holds for site in sites] == list(held.values())
    assert [site.only_here for site in sites] == [["0"], ["2"], ["3"]]
    voices = oneshotfl.evaluate("model", vectors(200, 4, seed=1)).voices
    assert [voice.wrong_rate for voice in voices] == [0, 0, 0]


@may_warn("are confounded")
def test_contributions_tell_a_needed_a_spare_and_a_harmful_site_apart(federation, digits, cli):
    x, y = digits.train(0, 1)
    spare = oneshotfl.train((x[:40], y[:40]), "spare", site="spare", encoder=SMALL)
    x, y = digits.train(2, 3)
    swapped = (np.tile(x, (2, 1, 1)), np.tile(5 - y, 2))
    files = [
        *federation("ridge").files,
        spare,
        # Without "none", both copies of a row are one person, and the site only ties with b.
        oneshotfl.train(swapped, "bad", site="bad", encoder=SMALL, group="none"),
    ]
    test = digits.test(0, 1, 2, 3, 4)
    sites = {site.site: site for site in oneshotfl.contributions(files, test)}
    assert [site.only_here for site in sites.values()] == [[], [], ["4"], [], []]
    assert sum(site.share for site in sites.values()) == pytest.approx(1)
    assert sites["bad"].gain < -0.3
    assert abs(sites["spare"].gain) < 0.03
    assert sites["c"].gain > 0.15
    without = oneshotfl.evaluate(oneshotfl.combine(files, "model", without="bad"), test)
    assert sites["bad"].accuracy_without == without.accuracy
    listed = json.loads(cli("contributions", *map(Path, files), "--json")[1])
    assert (listed[3]["rows"], listed[3]["gain"]) == (spare.rows, None)


@pytest.fixture
def counts(federation, digits):
    """Two sites' counts, for rows that overlap in one class and include one that is unknown."""
    x, y = digits.test(0, 1, 2, 9)
    at_north = (y == 0) | ((y == 1) & (np.arange(len(y)) % 2 == 0))
    for site, rows in (("north", at_north), ("south", ~at_north)):
        oneshotfl.evaluate(
            federation("monoclass").model, (x[rows], y[rows]), counts=site, site=site, exact=True
        )
    return ["north", "south"]


@may_warn(MODEL_LACKS)
def test_merged_counts_equal_one_evaluation_of_all_the_rows(federation, digits, counts, cli):
    whole = oneshotfl.evaluate(federation("monoclass").model, digits.test(0, 1, 2, 9)).to_dict()
    merged = json.loads(cli("merge", *counts, "--json")[1])
    assert sum(site["rows"] for site in merged.pop("sites").values()) == whole["rows"]
    for name in merged.keys() - vars(ProbabilityFigures()).keys():
        assert merged[name] == whole[name], name
    assert merged["log_loss"] == pytest.approx(whole["log_loss"])
    assert merged["roc_auc"] == pytest.approx(whole["roc_auc"], abs=0.005)
    assert "south" in cli("merge", *counts)[1]


@may_warn(MODEL_LACKS)
def test_a_file_of_counts_holds_names_and_whole_numbers_alone(counts):
    sent = json.loads(Path("north").read_text(), parse_float=pytest.fail)
    assert (sent["site"], sent["true_classes"]) == ("north", ["0", "1"])
    assert np.shape(sent["confusion"]) == (2, 5)


@may_warn(MODEL_LACKS)
def test_counts_that_do_not_belong_together_are_refused(federation, digits, counts):
    oneshotfl.evaluate(federation("ridge").model, digits.test(0), counts="other")
    text = Path("north").read_text()
    for name, content in {
        "cut": text[:50],
        "edited": text.replace("north", "east"),
        "list": "[]",
    }.items():
        Path(name).write_text(content)
    for file, cause in [
        ("other", "another model"),
        ("north", "same site"),
        ("cut", "not a whole file"),
        ("list", "not a whole file"),
        ("edited", "altered"),
        ("missing", "no such file"),
    ]:
        with pytest.raises(OneShotError, match=f"^{file}: .*{cause}"):
            oneshotfl.merge([*counts, file])
