import shutil
from pathlib import Path

import pytest
from helpers import MODEL_LACKS, SMALL, THREE_PICTURES, may_warn, write_task

import oneshotfl
from oneshotfl import OneShotError


def ridge(data, output, **options):
    return oneshotfl.train(data, output, encoder=SMALL, **options)


def test_the_model_knows_every_sites_classes(federation, method, digits):
    model = federation(method).model
    if method == "ridge":  # on the default encoder, which the fixture spares the other tests
        held = {"a": (0, 1), "b": (2, 3), "c": (4,)}
        files = [oneshotfl.train(digits.train(*own), n, site=n) for n, own in held.items()]
        model = oneshotfl.combine(files, "model")
    assert oneshotfl.inspect(model).sources == {"a": ["0", "1"], "b": ["2", "3"], "c": ["4"]}
    # No site alone can pass 41%.
    least = {"ridge": 0.95, "fedadav": 0.7, "monoclass": 0.45}[method]
    assert oneshotfl.evaluate(model, digits.test(0, 1, 2, 3, 4)).accuracy > least


@may_warn(THREE_PICTURES)
def test_the_model_needs_no_site_file(federation, method, digits):
    copies = [Path(shutil.copy(file, ".")) for file in federation(method).files]
    model = oneshotfl.combine(copies, "model")
    for copy in copies:
        copy.unlink()
    assert len(oneshotfl.predict(model, digits.x[:3]).labels) == 3


@pytest.mark.parametrize("name", ["ridge", "fedadav"])
def test_file_order_does_not_change_a_byte(federation, name):
    backwards = oneshotfl.combine(federation(name).files[::-1], "model")
    assert backwards.path.read_bytes() == federation(name).model.read_bytes()


def test_classes_join_by_name_not_position(digits):
    (x, y), (other_x, other_y) = digits.train(0, 1), digits.train(1, 2)
    one = ridge((x, y, ["zero", "One"]), "one")
    other = ridge((other_x, 2 - other_y, ["two", " one"]), "other")
    for files in ([one, other], [other, one]):
        assert oneshotfl.combine(files, "model").classes == ["One", "two", "zero"]
    assert (
        oneshotfl.evaluate("model", (*digits.test(0, 1, 2), ["ZERO", "one", "two"])).accuracy > 0.95
    )


@may_warn(MODEL_LACKS)
def test_a_class_request_narrows_the_model(federation, method, digits):
    model = oneshotfl.combine(federation(method).files, "model", classes=[3, "0"])
    assert model.classes == ["0", "3"]
    assert oneshotfl.evaluate(model, digits.test(0, 3)).accuracy > 0.7
    left_out = oneshotfl.evaluate(model, digits.test(1, 2)).unknown_rate
    assert left_out > oneshotfl.evaluate(model, digits.test(0, 3)).unknown_rate + 0.2


def test_a_requested_class_that_no_site_offers_is_named(federation, method):
    with pytest.raises(OneShotError, match=r"no site offers 7, zebra\. Choose from 0, 1, 2, 3, 4"):
        oneshotfl.combine(federation(method).files, "model", classes="0,zebra,7")
    assert not Path("model").exists()


def test_a_copy_is_not_counted_twice(federation, method):
    files = federation(method).files
    with pytest.raises(OneShotError, match=r"^copy: is a duplicate of .*a\.safetensors"):
        oneshotfl.combine([*files, shutil.copy(files[0], "copy")], "model")
    assert not Path("model").exists()


def test_the_same_rows_under_another_site_name_are_not_counted_twice(federation, digits):
    again = ridge(digits.train(4), "again", site="d")
    with pytest.raises(OneShotError, match=r"^again: is a duplicate"):
        oneshotfl.combine([*federation("ridge").files, again], "model")


def test_two_files_of_one_site_are_not_both_counted(federation, digits):
    newer = ridge(digits.train(5), "newer", site=" A", revision=2)
    with pytest.raises(OneShotError, match=r"^newer: is revision 2 from the site 'A'.*revision 1"):
        oneshotfl.combine([*federation("ridge").files, newer], "model")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "remedy"),
    [
        ('method = "fedov"\nepochs = 1', "--method fedov.*again with --method ridge"),
        ('method = "ridge"', f"--encoder layers-v2.*again with --encoder {SMALL}"),
        (f'encoder = "{SMALL}"\n[images]\nmirror = true', "images.mirror true.*same --task"),
        (f'encoder = "{SMALL}"\n[aliases]\nx = "y"', "aliases.*same --task"),
    ],
)
def test_the_odd_file_out_is_named_with_the_option_that_mends_it(federation, digits, task, remedy):
    odd = oneshotfl.train(digits.train(5), "odd", task=write_task(task))
    with pytest.raises(OneShotError, match=f"^odd: was trained with {remedy}"):
        oneshotfl.combine([odd, *federation("ridge").files], "model")
    assert not Path("model").exists()


def test_sites_may_differ_in_network_and_epochs(federation, digits):
    other = oneshotfl.train(digits.train(5), "other", method="fedadav", network="small", epochs=1)
    model = oneshotfl.combine([other, *federation("fedadav").files], "model")
    assert oneshotfl.predict(model, digits.x[:2]).probabilities.shape == (2, 6)


def test_kinds_of_file_are_not_mixed_up(federation, digits):
    with pytest.raises(OneShotError, match="is a model, not a site's file"):
        oneshotfl.combine([federation("ridge").model], "model")
    with pytest.raises(OneShotError, match=r"is a site's file, not a model.*oneshotfl combine"):
        oneshotfl.predict(federation("ridge").files[0], digits.x[:2])


@pytest.mark.parametrize("name", ["ridge", "monoclass"])
def test_a_voting_choice_is_not_silently_ignored(federation, name):
    with pytest.raises(OneShotError, match=r"^--rule: applies to voting methods"):
        oneshotfl.combine(federation(name).files, "model", rule="tpr:0.9")


def test_a_class_with_a_comma_can_be_requested_in_quotes(digits):
    site = ridge((*digits.train(0, 1, 2), ["a,b", "a", "c"]), "site")
    assert oneshotfl.combine(site, "model", classes='"a,b",c').classes == ["a,b", "c"]
