"""A helper adds the noise once, for sites that come and go."""

import base64
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import dp_accounting
import numpy as np
import pandas as pd
import pytest
from helpers import FAINT_CLASSES, may_warn, rewrite, told

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.common.errors import Advice
from oneshotfl.formats.container import open_file
from oneshotfl.formats.helper import ReleaseFile
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.formats.task import read_task
from oneshotfl.methods.ridge.pooling import Sites
from oneshotfl.methods.ridge.sums import diagonal_places, pack
from oneshotfl.privacy.accountant import composed_mu, epsilon_for, mu_for
from oneshotfl.privacy.helper import Opened, deviations
from oneshotfl.privacy.masks import STEP, add_mask
from oneshotfl.receiver.batches import unmasked
from oneshotfl.storage.output import write_private

pytestmark = may_warn(FAINT_CLASSES)

WIDE = 150
PARTIES = {"helper": 1, "receiver": 2, "second": 3}
KEYS = {name: PrivateKey.from_bytes(bytes([byte] * 64)) for name, byte in PARTIES.items()}
FIXTURE = Path(__file__).parent / "fixtures" / "format-3" / "helper"
MU = mu_for(8, 1e-5)


@pytest.fixture(autouse=True)
def _keys(_in_scratch_folder):
    for name, key in KEYS.items():
        write_private(Path(f"{name}.key"), key.file_content())
        Path(f"{name}.pub").write_text(f'{name} = "{key.public}"')


def rows(seed, count=60, shift=0):
    """Embeddings of three classes. Only with a `shift` is their mean far from the origin."""
    labels = np.arange(count + seed) % 3  # or the tests' coarse keying could repeat its noise
    x = np.random.default_rng(seed).normal(size=(len(labels), WIDE)) + shift
    x[:, :3] += 6 * (np.eye(3)[labels] - 1 / 3)
    return x / np.linalg.norm(x, axis=1, keepdims=True), labels


def task_of(name="task.toml", sample=None, **options):
    options = {"classes": range(3), "helper": "helper.pub", "receiver": "receiver.pub"} | options
    return oneshotfl.init(rows(500, 100) if sample is None else sample, name, **options)


@pytest.fixture
def task():
    return task_of()


def site(seed, task="task.toml", data=None, name=None, **options):
    name, options = name or f"site-{seed}", {"trust": "helper.pub"} | options
    return oneshotfl.train(data or rows(seed), name, task=task, site=name, **options).path


def released(files, name="release", helper="helper", **options):
    request = oneshotfl.request(files, f"{name}.json")
    return oneshotfl.release(request, name, key=f"{helper}.key", **options)


def combined(files, release="release", **options):
    return oneshotfl.combine(files, "model", release=release, key="receiver.key", **options)


def seals(request="release.json"):
    return json.loads(Path(request).read_text())["seals"][str(KEYS["helper"].public)]


def answer_to(sealed):
    """The release for a request of just these seals."""
    request = {"format": "oneshotfl request 1", "seals": {str(KEYS["helper"].public): sealed}}
    Path("edited.json").write_text(json.dumps(request))
    return oneshotfl.release("edited.json", "edited", key="helper.key")


def opened(file, party):
    key = KEYS[party]
    return Opened.of(
        open_file(file).card.details["seals"]["parties"][str(key.public)]["sealed"], key
    )


def pool_of(files, *releases):
    sites = unmasked([open_file(file) for file in files], releases, "receiver.key")
    return Sites(sites, ["0", "1", "2"]).pooled(WIDE)


def doses_in(pool, *data):
    """The measured variance of the noise, in whole doses. It must also be what the pool states."""
    x, y = (np.concatenate(parts) for parts in zip(*data, strict=True))
    on_gram = pool.total.triangle - pack(x.T @ x)
    on_gram[diagonal_places(WIDE)] /= math.sqrt(2)
    on_sums = pool.total.class_sums - np.eye(3)[y].T @ x
    measured = {"gram": math.sqrt(2) * on_gram.std(), "class_sums": on_sums.std()}
    assert measured == pytest.approx({name: pool.total.noise[name] for name in measured}, rel=0.12)
    return (MU / composed_mu([*measured.values(), pool.total.noise["counts"]])) ** 2


def test_the_five_commands_make_a_model_that_says_whom_it_trusts(cli):
    def table(seed, name):
        x, y = rows(seed, 40)
        labels = np.where(y == 0, "yes", "no")
        pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": labels}).to_csv(name, index=False)
        return name

    def run(line, *more):
        code, output, errors = cli(*line.split(), *more)
        assert code == 0, errors
        return " ".join(output.split())

    trusting = f"trusts the helper helper ({KEYS['helper'].public})"
    parties = "--helper helper.pub --receiver receiver.pub"
    run(f"init {table(99, 'sample.csv')} --classes no,yes {parties} -o task.toml")
    files = [f"{seed}.safetensors" for seed in range(4)]
    for seed, file in enumerate(files):
        options = f"{table(seed, 'rows.csv')} --task task.toml --trust helper.pub"
        assert trusting in run(f"train {options} -o {file}")
    assert trusting in run(f"check {options}")
    assert "trusts no helper" in run("check rows.csv --task task.toml")
    assert "trusts no helper" in run("train rows.csv --task task.toml -o wary")
    assert "for 3 sites" in run("request -o request.json", *files[:3])  # the fourth never sends
    assert "3 files, at ε = 8" in run("release request.json --key helper.key -o release")
    assert trusting in run("combine --release release --key receiver.key -o model", *files[:3])

    model = oneshotfl.inspect("model")
    assert model.card["privacy"]["helpers"] == {"helper": str(KEYS["helper"].public)}
    assert (model.card["privacy"]["epsilon"], len(model.sources)) == (8, 3)
    assert trusting in " ".join(model.discloses)
    assert oneshotfl.evaluate(model, "sample.csv").accuracy > 0.9


@pytest.mark.parametrize("sites", [1, 6])
def test_the_total_has_one_dose_however_many_sites(task, sites):
    files = [site(seed) for seed in range(sites)]
    pool = pool_of(files, released(files))
    assert doses_in(pool, *map(rows, range(sites))) == pytest.approx(1, abs=0.12)


def test_the_sealed_terms_are_the_guarantee_of_a_default_file(task):
    terms = opened(site(0), "helper").terms
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    # One row of unit length moves the counts and sums by 1, and the packed products by 1 / √2.
    for name, moved in {"counts": 1, "class_sums": 1, "gram": 0.5**0.5}.items():
        rounding = STEP * math.sqrt(math.prod(terms.shapes[name]))
        accountant.compose(
            dp_accounting.GaussianDpEvent(deviations(terms)[name] / (moved + rounding))
        )
    assert accountant.get_epsilon(1e-5) == pytest.approx(8, abs=0.01)
    assert (terms.epsilon, terms.delta) == (8, 1e-5)
    assert terms.shapes == {"counts": (3,), "class_sums": (3, WIDE), "gram": (11325,)}


@pytest.mark.parametrize("holders", [(), ("helper",), ("receiver",)])
def test_a_file_shows_nothing_to_the_channel_or_to_either_party(task, holders):
    tensors = open_file(file := site(0)).tensors()
    for party in holders:
        add_mask(tensors, opened(file, party).seed, np.subtract)
    bits = np.unpackbits(tensors["masked.gram"].view(np.uint8)).reshape(-1, 64)
    assert np.abs(bits.mean(0) - 0.5).max() < 0.025
    # Small sums of either sign would pass that test, but their top bits would be equal.
    assert (bits[:, 56] == bits[:, 57]).mean() == pytest.approx(0.5, abs=0.025)
    for party in {"helper", "receiver"} - set(holders):  # but the two together read it exactly
        add_mask(tensors, opened(file, party).seed, np.subtract)
    assert (tensors["masked.counts"] * STEP).tolist() == [20, 20, 20]


def test_nothing_but_masked_numbers_and_seals_depends_on_the_rows(task):
    def visible(data):
        file = open_file(site(0, data=data))
        card = file.card.plain()
        sizes = [len(seal["sealed"]) for seal in card["details"]["seals"].pop("parties").values()]
        return card, sizes, file.shapes, file.path.stat().st_size

    x, y = rows(1, 300)
    assert visible((x, y)) == visible((x[y == 2][:1], [2]))


def test_a_request_holds_only_the_helpers_seals(task):
    oneshotfl.request(files := [site(0), site(1)], "release.json")
    helper = str(KEYS["helper"].public)
    own = [open_file(file).card.details["seals"]["parties"][helper]["sealed"] for file in files]
    expected = {"format": "oneshotfl request 1", "seals": {helper: own}}
    assert json.loads(Path("release.json").read_text()) == expected
    with pytest.raises(ValueError, match="does not open"):
        Opened.of(own[0], KEYS["receiver"])


def test_padding_a_request_with_invented_sites_leaves_a_whole_dose(task):
    invented = [rows(seed, 3) for seed in range(1, 9)]
    files = [site(0), *(site(seed, data=data) for seed, data in enumerate(invented, 1))]
    pool = pool_of(files, released(files))
    assert doses_in(pool, rows(0), *invented) == pytest.approx(1, abs=0.12)
    with pytest.raises(OneShotError, match="has 1 file from an earlier release"):
        released([files[0], site(9)], "again")


@pytest.mark.parametrize(
    "change",
    [
        {"epsilon": 100.0},
        {"delta": 0.01},
        {"task": "0" * 64},
        {"queries": {"gram": {"shape": [11325], "sensitivity": 1e-9, "share": 1}}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_seal_with_other_terms_cannot_lower_the_noise(task, change):
    oneshotfl.request([file := site(0)], "release.json")
    terms = opened(file, "helper").terms
    lax = Opened(bytes(32), terms.model_validate(terms.plain() | change))
    with pytest.raises(OneShotError, match="mixes files of different tasks"):
        answer_to([lax.sealed_for(str(KEYS["helper"].public)).sealed, *seals()])
    assert not Path("edited").exists()
    assert answer_to(seals()).epsilon == 8  # and the refusal has used nothing up


def test_the_receiver_is_told_of_mixed_tasks_before_it_asks(task):
    files = [site(0), site(1, task_of("strict.toml", epsilon=2))]
    with pytest.raises(OneShotError, match=r"^site-1: is from a task with other .* ε"):
        oneshotfl.request(files, "request.json")


def test_a_file_is_known_by_its_seed_however_it_is_sealed(task):
    for name in ("first", "again"):
        oneshotfl.request([site(0, name=name)], f"{name}.json")
    first, again = seals("first.json"), seals("again.json")
    assert first != again
    for twice in (first + first, first + again):
        with pytest.raises(OneShotError, match=r"lists one file twice \(numbers 1 and 2\)"):
            answer_to(twice)
    assert answer_to(first).path.read_bytes() == answer_to(again).path.read_bytes()


@pytest.mark.usefixtures("true_keying")
def test_other_sums_never_get_the_same_mask(task):
    x, y = rows(0)
    files = site(0, name="all"), site(0, data=(x[1:], y[1:]), name="less"), site(0, trust=None)
    assert (
        len({opened(file, party).seed for file in files for party in ("helper", "receiver")}) == 6
    )


def test_the_same_request_gives_the_same_bytes_and_another_raises_epsilon(task):
    files = [site(seed) for seed in range(3)]
    first = released(files).path.read_bytes()
    assert released(files[::-1]).path.read_bytes() == first

    for accepted in (None, 12.2, math.nan):
        with pytest.raises(OneShotError, match=r"2 files from an earlier .* from 8 to 12\.3\."):
            released(files[:2], "fewer", accept_epsilon=accepted)
        assert not Path("fewer").exists()
    with pytest.warns(OneShotWarning, match=r"to 12\.3\. Tell those sites"):
        assert released(files[:2], "fewer", accept_epsilon=12.3).epsilon == 12.3
    with pytest.raises(OneShotError, match=r"--accept-epsilon 15\.9"):
        released(files[:1], "fewest", accept_epsilon=12.3)
    assert released(files).path.read_bytes() == first  # which needs no consent

    # The two doses are independent, or their difference would be the third site's exact sums.
    both, two = (pool_of(*one).total.triangle for one in ((files, "release"), (files[:2], "fewer")))
    x, _ = rows(2)
    assert (both - two - pack(x.T @ x)).std() > 0.9


@pytest.mark.parametrize("times", [2, 3, 10])
def test_the_larger_epsilon_is_that_of_an_independent_accountant(times):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-2)
    accountant.compose(dp_accounting.GaussianDpEvent(1 / MU), times)
    assert epsilon_for(MU * times**0.5, 1e-5) == pytest.approx(
        accountant.get_epsilon(1e-5), abs=0.02
    )


@pytest.mark.parametrize("lost", ["state", "beside the key"])
def test_either_record_is_enough(task, state, lost):
    released(files := [site(0), site(1)])
    (state if lost == "state" else Path("helper.key.used")).joinpath("releases.sqlite").unlink()
    with pytest.raises(OneShotError, match="from an earlier release"):
        released(files[:1], "again")


def test_a_damaged_record_releases_nothing(task):
    released(files := [site(0), site(1)])
    Path("helper.key.used/releases.sqlite").write_bytes(b"damaged" * 1000)
    with pytest.raises(OneShotError, match="record of releases cannot be kept"):
        released(files[:1], "again")
    assert not Path("again").exists()


def test_of_overlapping_requests_that_start_together_one_is_answered(task):
    shared, start = site(0), Barrier(6)
    requests = [oneshotfl.request([shared, site(seed)], f"{seed}.json") for seed in range(1, 7)]

    def answer(request):
        start.wait()
        try:
            return oneshotfl.release(request, f"{request.path}.release", key="helper.key").files
        except OneShotError as error:
            return "earlier release" in error.cause or error

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(answer, requests)) == [True] * 5 + [2]


def test_a_release_is_recorded_before_it_is_written_and_can_be_finished(task, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    files = [site(0), site(1)]
    with monkeypatch.context() as patched:
        patched.setattr("oneshotfl.exchange.helper.write_release", interrupt)
        with pytest.raises(KeyboardInterrupt):
            released(files)
    with pytest.raises(OneShotError, match="from an earlier release"):
        released(files[:1], "other")
    assert len(combined(files, released(files)).sources) == 2


def test_late_sites_form_a_batch_that_combines_with_the_first_and_with_ordinary_files(task):
    plain = oneshotfl.init(rows(0), "plain.toml", classes=range(3))
    files = [site(0), site(1), site(2, plain, trust=None)]
    first = released(files)
    files += [site(3), site(4)]
    late = oneshotfl.request(files, "late.json", release=first)
    assert (late.sites, late.helpers) == (["site-3", "site-4"], ["helper"])
    releases = [first, oneshotfl.release(late, "late", key="helper.key")]

    helped = [file for file in files if file.name != "site-2"]
    assert doses_in(pool_of(helped, *releases), *map(rows, (0, 1, 3, 4))) == pytest.approx(
        2, abs=0.25
    )
    pool = pool_of(files, *releases)
    assert (len(pool.sites), pool.rows.sum()) == (3, pytest.approx(310, abs=25))
    for order in (files, files[2:] + files[:2]):
        model = combined(order, releases, mapping={"2": "two"})
        assert (len(model.sources), model.classes) == (5, ["0", "1", "two"])
        assert list(model.card["privacy"]["helpers"]) == ["helper"]
        assert oneshotfl.evaluate(model, rows(9)).accuracy > 0.9
    assert len(combined(files, first, without=late.sites).sources) == 3
    with pytest.raises(OneShotError, match="none of these files waits for a helper"):
        oneshotfl.request(files, "none.json", release=releases)


def test_each_of_several_helpers_has_its_own_seed_and_adds_a_whole_dose():
    task_of(helper=["helper.pub", "second.pub"])
    files = [site(0), site(1, trust="second.pub")]
    assert opened(files[0], "helper").seed != opened(files[0], "second").seed
    releases = [released(files, name, name) for name in ("helper", "second")]
    assert doses_in(pool_of(files, *releases), rows(0), rows(1)) == pytest.approx(2, abs=0.25)
    model = combined(files, releases)
    assert "at least one of the helpers helper (" in " ".join(model.discloses)
    with pytest.raises(OneShotError, match="also needs a release from second"):
        combined(files, releases[:1])


def unmasked_by_all(file):
    """The class sums that the helper and the receiver read if they collude."""
    tensors = open_file(file).tensors()
    for party in ("helper", "receiver"):
        add_mask(tensors, opened(file, party).seed, np.subtract)
    return tensors["masked.class_sums"].view(np.int64) * STEP


def test_a_task_alone_cannot_lower_a_sites_protection(task):
    x, y = rows(0)
    dose = deviations(opened(site(0), "helper").terms)["class_sums"]

    def own_noise(*arguments, **options):
        return (unmasked_by_all(site(0, *arguments, **options)) - np.eye(3)[y].T @ x).std() / dose

    assert own_noise() < 1e-4
    assert own_noise(trust=None) == pytest.approx(1, abs=0.12)
    assert own_noise(epsilon=1) == pytest.approx(MU / mu_for(1, 1e-5), rel=0.12)
    lax = task_of("lax.toml", epsilon=50)
    with pytest.warns(OneShotWarning, match="asks for less noise"):
        assert own_noise(lax) == pytest.approx(1, abs=0.12)
    assert oneshotfl.inspect("site-0").card["privacy"]["helpers"] == {}
    assert own_noise(lax, epsilon=50) < 1e-4
    with pytest.warns(OneShotWarning, match="share that noise, so it is kept"):
        assert open_file(site(0, epsilon=50)).card.privacy.epsilon == 8


def test_a_site_that_trusts_no_one_still_joins_the_batch(task):
    files = [site(0), site(1, trust=None), site(2)]
    pool = pool_of(files, released(files))
    assert doses_in(pool, *map(rows, range(3))) == pytest.approx(2, abs=0.25)
    assert combined(files[1:2] + files[::2]).card["privacy"]["helpers"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trust": "second.pub"}, "does not list the key of second as a helper's"),
        ({"trust": "receiver.pub"}, "does not list the key of receiver"),
        ({"trust": ["helper.pub", "second.pub"]}, "does not list the key of second"),
        ({"trust": "task.toml"}, "task.toml: "),
        ({"task": None}, "does not list the key of helper"),
        ({"exact": True}, "asks for no noise, and a helper adds some"),
    ],
)
def test_trust_is_only_for_a_helper_that_the_task_lists(task, options, cause):
    with pytest.raises(OneShotError, match=cause):
        site(0, **options)
    assert not Path("site-0").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": None}, "needs the list of all classes"),
        ({"receiver": None}, "--receiver: is needed"),
        ({"helper": None}, "--helper: is needed"),
        ({"receiver": "helper.pub"}, "must have a key of their own"),
        ({"exact": True}, "a helper adds some"),
        ({"method": "msp"}, "masks apply to summed files"),
    ],
)
def test_a_task_that_could_not_work_is_refused(options, cause):
    with pytest.raises(OneShotError, match=cause):
        task_of(**options)


@pytest.mark.usefixtures("true_keying")
def test_a_site_that_trains_twice_is_told_what_one_dose_for_both_would_cost(task):
    def total(data, task=task):
        return " ".join(told(site, 0, task, data))

    x, y = rows(0)
    assert total((x, y)) == total((x, y)) == ""
    both = epsilon_for(2 * MU, 2e-5)
    assert both > 16
    assert f"ε = {both:.2f} and δ = 2e-05" in total((x[1:], y[1:]))
    other = task_of("other.toml", helper=["helper.pub", "second.pub"])
    assert "2 other files" in total((x, y), other)  # equal sums, but for another dose


def test_whatever_needs_one_sites_sums_says_that_masks_hide_them(task):
    plain = oneshotfl.init(rows(0), "plain.toml", classes=range(3))
    released(files := [site(2, plain, trust=None), site(0), site(1)])
    for call in (
        lambda: combined(files, cap=10),
        lambda: combined(files, validate=rows(9)),
        lambda: oneshotfl.contributions(files),
        lambda: oneshotfl.statistics(files[1]),
    ):
        with pytest.raises(OneShotError, match=r"masked files, which hide|is masked"):
            call()


def test_a_lost_damaged_or_foreign_release_gets_one_error_and_nothing_is_lost(task):
    files = [site(0), site(1)]
    whole, _ = released(files).path.read_bytes(), released([site(2)], "foreign")
    model = combined(files).path.read_bytes()
    Path("cut").write_bytes(whole[:-9])
    Path("flipped").write_bytes(whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:])
    Path("edited").write_bytes(whole.replace(rb"epsilon\":8.0", rb"epsilon\":1.0"))
    faults = {
        None: "no release is given for 2 masked files",
        "lost": "^lost: no such file.*same request again",
        "cut": "^cut: is not a release, or is damaged.*same request again",
        "flipped": "^flipped: is damaged",
        "edited": "^edited: is not a release, or is damaged",
        "site-2": "^site-2: is not a release",
        "release.json": "^release.json: is not a release",
        "foreign": "^foreign: is for other files",
    }
    for release, cause in faults.items():
        with pytest.raises(OneShotError, match=cause):
            combined(files, release)
    with pytest.raises(OneShotError, match="is for 2 files, and only 1 of them are given"):
        combined(files, without="site-1")
    with pytest.raises(OneShotError, match=r"^site-2: no release is given for 1 masked file"):
        combined([*files, "site-2"])
    for key, cause in {
        None: "--key: is needed",
        "helper.key": "not the key of the receiver",
    }.items():
        with pytest.raises(OneShotError, match=cause):
            oneshotfl.combine(files, "model", release="release", key=key)
    assert Path("model").read_bytes() == model
    Path("release").unlink()
    assert combined(files, released(files)).path.read_bytes() == model


def test_a_bad_request_or_output_is_refused(task):
    oneshotfl.request([site(0), site(1)], "release.json")
    first, second = seals()
    altered = base64.b64encode(base64.b64decode(second)[:-1] + b"!!").decode()
    with pytest.raises(OneShotError, match="seal of its file number 2 is damaged"):
        answer_to([first, altered])
    Path("cut.json").write_text(Path("release.json").read_text()[:-9])
    for request, output, key, cause in (
        ("cut.json", "out", "helper", "is not a whole request"),
        ("site-0", "out", "helper", "is not a whole request"),
        ("release.json", "out", "receiver", "holds nothing for this key"),
        ("release.json", "site-0", "helper", "never replaced"),
        ("release.json", "release.json", "helper", "never replaced"),
    ):
        with pytest.raises(OneShotError, match=cause):
            oneshotfl.release(request, output, key=f"{key}.key")
    assert not Path("helper.key.used").exists()


def test_a_damaged_site_file_is_found_before_it_can_spoil_a_batch(task):
    def flip(_, tensors):
        tensors["masked.gram"][0] ^= np.uint64(1)

    rewrite(site(1), "flipped", flip, fresh_digest=False)
    rewrite("site-1", "bare", lambda card, _: card["details"].pop("seals"), fresh_digest=True)
    for file, cause in {"flipped": "its digest is wrong", "bare": "its seals are not"}.items():
        with pytest.raises(OneShotError, match=f"^{file}: .*{cause}"):
            oneshotfl.request([site(0), file], "request.json")


def test_impossible_sums_under_a_mask_are_refused(task):
    def inflate(_, tensors):
        tensors["masked.class_sums"][0, 0] += np.uint64(2**50)

    files = [site(0), rewrite(site(1), "inflated", inflate, fresh_digest=True)]
    with pytest.raises(OneShotError, match="cannot have come from real rows"):
        combined(files, released(files))


def test_a_centre_from_the_sample_lowers_the_noise_and_is_undone():
    x, _ = sample = rows(0, 600, shift=2)
    centre = read_task(task_of(sample=sample)).helpers.centre_of(WIDE, "")
    assert 0.002 < np.linalg.norm(centre - x.mean(0)) < 0.05  # near the mean, and with noise
    x, y = data = rows(1, 300, shift=2)
    pool = pool_of(files := [site(1, data=data)], released(files))
    radius = opened(files[0], "helper").terms.queries["class_sums"].sensitivity
    assert radius < 0.55
    means = np.stack([x[y == label].mean(0) for label in range(3)])
    assert (pool.means - means).std() < 1.2 * pool.mean_noise.max() ** 0.5 < 0.006
    total = pool.total
    scatter = total.triangle - pack(total.class_sums.T / total.counts @ total.class_sums)
    error = scatter - pack((x - means[y]).T @ (x - means[y]))
    assert error.std() == pytest.approx(total.noise["gram"] / math.sqrt(2), rel=0.1)

    # No centre can make a row move the sums by more than the seal says.
    with pytest.warns(Advice, match="unlike the sample"):
        far = site(2, data=(-x[:1], y[:1]))
    assert np.linalg.norm(unmasked_by_all(far)) == pytest.approx(radius, rel=1e-3)
    assert np.linalg.norm(unmasked_by_all(far)) <= radius

    Path("task.toml").write_text(
        Path("task.toml").read_text().replace('centre = "', 'centre = "AAAA')
    )
    with pytest.raises(OneShotError, match="centre is not for this encoder's 150 features"):
        site(1, data=data)


def test_the_centre_is_private_for_each_person_and_enters_the_ledger():
    def centre(x, y, people):
        np.savez("sample.npz", x=x, y=y, patient=people)
        task = task_of(sample="sample.npz", group="patient", force=True)
        return read_task(task).helpers.centre_of(WIDE, "")

    x, y = rows(0, 600, shift=2)
    x[300:], y[300:] = -x[300:], 0  # one patient has half of the rows, and they lie opposite
    people = np.arange(600).clip(max=300)
    assert np.linalg.norm(centre(x, y, people) - x[:300].mean(0)) < 0.1
    assert "It holds the sample's mean features" in Path("task.toml").read_text()
    words = " ".join(told(site, 0, data=(x[:100], y[:100]), group=people[:100], trust=None))
    assert "100 people in it already went into 1 other file" in words
    assert "ε = 16 " in words


def test_a_small_or_unlabelled_sample_gives_no_centre():
    with pytest.warns(Advice, match="the task has no centre"):
        assert read_task(task_of("bare.toml", rows(0, 600, shift=2)[0])).helpers.centre is None
    assert read_task(task_of(sample=rows(0, 3, shift=2))).helpers.centre is None


def test_products_for_each_class_get_one_dose_too():
    x, y = rows(0, 900)
    table = pd.DataFrame(x[:, :12]).rename(columns=str).assign(label=y)
    task = task_of(sample=(table.drop(columns="label"), y))
    assert read_task(task).classifier == "quadratic"
    files = [site(n, data=(table[n::2].drop(columns="label"), y[n::2])) for n in range(2)]
    (first, _) = sites = unmasked(list(map(open_file, files)), [released(files)], "receiver.key")
    pool = Sites(sites, ["0", "1", "2"]).pooled(first.total.class_sums.shape[1])
    dose = deviations(opened(files[0], "helper").terms)["gram"]
    assert pool.triangle_noise == pytest.approx([2 * dose**2] * 3)
    assert oneshotfl.evaluate(combined(files), table).accuracy > 0.9


def test_a_simulation_runs_it_and_keeps_no_record(task, state):
    def accuracy(**options):
        design = {"partition": "iid", "sites": 12, "baselines": False, "epsilon": 2}
        result = oneshotfl.simulate(rows(0, 240), rows(1, 300), **design, **options)
        return result.runs[0].combined.evaluation.accuracy

    assert accuracy(helper=True) == accuracy(task=task) > accuracy() + 0.1
    assert not (state / "releases.sqlite").exists()


@pytest.mark.usefixtures("true_keying")
def test_a_stored_task_batch_request_release_and_record_still_work(digits):
    files, x = sorted(FIXTURE.glob("masked-*")), digits.x[-20:].reshape(20, -1)[:, :32] / 255
    anew = oneshotfl.predict(combined(files, FIXTURE / "release.safetensors"), x)
    stored = oneshotfl.predict(FIXTURE / "model.safetensors", x)
    true = digits.y[-20:].astype(str)
    assert (true == anew.labels).sum() >= (true == stored.labels).sum() > 0

    Path("helper.key.used").mkdir()
    shutil.copy(FIXTURE / "releases.sqlite", "helper.key.used")
    with pytest.raises(OneShotError, match="from an earlier release"):
        released(files[:2])
    again = oneshotfl.release(FIXTURE / "request.json", "again", key="helper.key")
    assert again.path.read_bytes() == (FIXTURE / "release.safetensors").read_bytes()

    late = site(0, FIXTURE / "task.toml", (x, np.arange(20) % 3))
    assert opened(late, "helper").terms == ReleaseFile.read(again).card.terms
