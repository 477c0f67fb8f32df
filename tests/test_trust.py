"""Keys, signatures, encryption, and masked sums."""

import os
import stat
from copy import deepcopy
from pathlib import Path

import dp_accounting
import numpy as np
import pytest
import safetensors.numpy
import scipy.stats
from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
from helpers import EXACT_SUMS, FAINT_CLASSES, may_warn, rewrite, write_task
from test_privacy import accounted, vectors

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.container import open_file, write_file
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.methods.ridge.sums import diagonal_places, masked_totals
from oneshotfl.privacy.masks import Masker
from oneshotfl.storage.output import write_private

pytestmark = may_warn(FAINT_CLASSES)

SITES = {"north": (0, 1), "south": (1, 2), "east": (3,)}
WIDE = 600
"""Enough features to measure noise on the class sums to 1.3%."""


def rows_of(site, seed=0):
    x, y = vectors(800, 4, seed + len(site) + sum(SITES[site]))
    return x[np.isin(y, SITES[site])], y[np.isin(y, SITES[site])]


@pytest.fixture
def roster():
    keys = [oneshotfl.keygen(site, f"{site}.key") for site in SITES]
    Path("roster.toml").write_text("".join(key.public.read_text() for key in keys))
    return "roster.toml"


def signed(site, key=None, name=None, **options):
    key = f"{key or site}.key"
    return oneshotfl.train(rows_of(site), name or site, site=site, key=key, **options).path


def masked_task(run="spring", name="task.toml", **options):
    options = {"classes": range(5), "roster": "roster.toml", "run": run, "force": True} | options
    return oneshotfl.init(vectors()[0], name, **options)


@pytest.fixture
def masked(roster):
    task = masked_task()
    return [signed(site, task=task) for site in SITES]


def test_a_private_key_is_never_shown_replaced_or_left_readable(cli, roster):
    content = Path("north.key").read_text()
    secrets = [line for line in content.splitlines() if line.startswith("MC4")]
    np.savez("data.npz", x=rows_of("north")[0], y=rows_of("north")[1])
    site, train = signed("north"), ["train", "data.npz", "--site", "north", "-o"]
    shown = [
        cli("keygen", "--site", "north", "-o", "north.key"),
        cli("inspect", "north.key"),
        cli("combine", site, "--roster", "north.key", "-o", "model"),
        cli("encrypt", site, "--to", "north.key", "-o", "sealed"),
        cli("encrypt", "north.key", "--to", "north.pub", "-o", "sealed"),
        cli(*train, "out", "--key", content),
        cli(*train, "south.key"),
        cli(*train, "out", "--key", "north.pub"),
    ]
    assert [code for code, *_ in shown] == [2] * 8
    assert len(secrets) == 2
    everything = repr(shown) + repr(PrivateKey.read("north.key")) + str(site.read_bytes())
    assert [secret for secret in secrets if secret[-30:] in everything] == []
    assert Path("north.key").read_text() == content
    if os.name == "posix":
        assert stat.S_IMODE(Path("north.key").stat().st_mode) == 0o600
        Path("north.key").chmod(0o644)
        with pytest.raises(OneShotError, match="chmod 600"):
            signed("north")


def test_a_roster_takes_files_signed_by_their_own_sites_and_no_others(roster):
    files = [signed("north"), signed("south")]
    assert oneshotfl.inspect("north").signer in Path("north.pub").read_text()
    assert len(oneshotfl.combine(files, "model", roster=roster).classes) == 3
    oneshotfl.keygen("west", "west.key")
    for name, options, cause in [
        ("unsigned", {"site": "east"}, "is not signed"),
        ("stranger", {"site": "west", "key": "west.key"}, "roster does not list"),
        ("impostor", {"site": "east", "key": "north.key"}, "not signed with the key"),
        ("newer", {"site": "north", "key": "west.key", "revision": 9}, "not signed with the key"),
    ]:
        oneshotfl.train(rows_of("east"), name, **options)
        with pytest.raises(OneShotError, match=f"^{name}: .*{cause}"):
            oneshotfl.combine([*files, name], "model", roster=roster, newest=True)


@pytest.mark.parametrize("fresh_digest", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda card, _: card["site"].update(revision=2),
        lambda card, _: card.update(classes=["1", "0"]),
        lambda _, tensors: tensors["deflated.gram"].__ixor__(1),
        lambda card, _: card["signature"].update(value=card["signature"]["value"][::-1]),
        lambda card, _: card["signature"].update(note="hidden"),
        lambda card, _: card.update(signature=None),
    ],
)
def test_an_altered_file_is_refused_by_name(roster, change, fresh_digest):
    rewrite(signed("north"), "altered", change, fresh_digest=fresh_digest)
    with pytest.raises(OneShotError, match=r"^altered: (was altered|is not signed)"):
        oneshotfl.combine("altered", "model", roster=roster)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("oneshotfl1-", "oneshotfl1-A", 1), "not a whole public key"),
        (lambda text: text + text.splitlines()[0].replace("north", "west", 1), "two sites one key"),
    ],
)
def test_a_faulty_roster_is_refused(roster, change, cause):
    Path(roster).write_text(change(Path(roster).read_text()))
    with pytest.raises(OneShotError, match=f"^roster.toml: .*{cause}"):
        oneshotfl.combine(signed("north"), "model", roster=roster)


def test_only_the_receiver_opens_an_encrypted_file_and_only_whole(roster, cli):
    site = signed("north")
    assert cli("encrypt", site, "--to", "east.pub", "-o", "sealed")[0] == 0
    content = Path("sealed").read_bytes()
    assert b"north" not in content
    assert "oneshotfl decrypt" in cli("combine", "sealed", "-o", "model")[2]
    assert cli("decrypt", "sealed", "--key", "east.key", "-o", "opened")[0] == 0
    assert Path("opened").read_bytes() == site.read_bytes()
    flipped = content[:99] + bytes([content[99] ^ 1]) + content[100:]
    for key, sent in (
        ("south", content),
        ("east", content[:-1]),
        ("east", content[:25]),
        ("east", flipped),
    ):
        Path("sent").write_bytes(sent)
        with pytest.raises(OneShotError, match=r"^sent: was sealed for another key, or"):
            oneshotfl.decrypt("sent", "other", key=f"{key}.key")
    assert not Path("other").exists()


@may_warn(EXACT_SUMS)
def test_a_masked_total_equals_the_plain_one(roster):
    task = masked_task(exact=True)
    masked = [signed(site, task=task, exact=True) for site in SITES]
    plain = oneshotfl.combine([signed(s, name=f"plain-{s}", exact=True) for s in SITES], "plain")
    model = oneshotfl.combine(masked[::-1], "model")
    assert model.classes == plain.classes == ["0", "1", "2", "3"]
    answers = [oneshotfl.predict(one, vectors(50, 5, seed=9)[0]) for one in (model, plain)]
    np.testing.assert_allclose(answers[0].probabilities, answers[1].probabilities, atol=1e-4)
    np.testing.assert_allclose(answers[0].familiarity, answers[1].familiarity, atol=1e-2)


def uniformity(values):
    return scipy.stats.kstest(values / 2.0**64, "uniform").pvalue


def test_a_masked_file_shows_nothing_alone_or_with_all_but_one(masked):
    cards = [oneshotfl.inspect(file).card for file in masked]
    assert [card["site"]["rows"] for card in cards] == [[]] * 3
    assert all(card | {"site": 0} == cards[0] | {"site": 0} for card in cards)
    grams = [safetensors.numpy.load_file(file)["masked.gram"] for file in masked]
    assert (
        min(uniformity(grams[0]), uniformity(grams[0] + grams[1])) > 1e-6 > uniformity(sum(grams))
    )


@pytest.mark.parametrize(
    "change", [{"run": "autumn"}, {"classes": range(6)}, {"roster": "more.toml"}]
)
def test_masks_are_bound_to_the_run_the_task_and_the_roster(masked, change):
    west = oneshotfl.keygen("west", "west.key").public.read_text()
    Path("more.toml").write_text(Path("roster.toml").read_text() + west)
    again = signed("north", name="again", task=masked_task(**change))
    first, second = (
        safetensors.numpy.load_file(file)["masked.gram"] for file in (masked[0], again)
    )
    assert uniformity(first - second) > 1e-6
    with pytest.raises(OneShotError, match=r"^again: was trained with secure\."):
        oneshotfl.combine([again, *masked[1:]], "model")


def test_masks_are_never_used_on_other_sums(masked):
    assert signed("north", name="again", task="task.toml").read_bytes() == masked[0].read_bytes()
    with pytest.raises(OneShotError, match=r"'spring' were used on other sums.*new secure\.run"):
        oneshotfl.train(
            rows_of("north", 1), "other", task="task.toml", site="north", key="north.key"
        )
    assert not Path("other").exists()


@pytest.mark.parametrize("move", ["key", "machine"])
def test_the_record_of_masks_outlasts_a_move(masked, move, monkeypatch):
    key = Path("north.key").rename("moved.key") if move == "key" else "north.key"
    if move == "machine":
        monkeypatch.setenv("ONESHOTFL_STATE", "elsewhere")
    with pytest.raises(OneShotError, match="were used on other sums"):
        oneshotfl.train(rows_of("north", 1), "other", task="task.toml", site="north", key=key)


def test_a_missing_site_gives_an_error_and_a_way_on(masked):
    with pytest.raises(OneShotError, match=r"lacks the file of east.*new secure\.run"):
        oneshotfl.combine(masked[:2], "model")
    assert not Path("model").exists()


def test_masks_that_do_not_cancel_never_give_a_model(masked):
    file = open_file(masked[0])
    shifted = {name: values + np.uint64(2**40) for name, values in file.tensors().items()}
    for key, cause in ((None, "is not signed"), (PrivateKey.read("north.key"), "do not cancel")):
        write_file(Path("faulty"), file.card, shifted, key)
        with pytest.raises(OneShotError, match=cause):
            oneshotfl.combine(["faulty", *masked[1:]], "model")


@pytest.mark.parametrize("options", [{"without": "east"}, {"cap": 10}, {"validate": vectors()}])
def test_what_needs_a_sites_own_sums_says_so(masked, options):
    with pytest.raises(
        OneShotError, match=f"^--{next(iter(options))}: cannot work on masked files"
    ):
        oneshotfl.combine(masked, "model", **options)
    with pytest.raises(OneShotError, match="cannot work on masked files"):
        oneshotfl.contributions(masked)


def test_a_masked_run_that_cannot_be_is_refused_before_training(roster):
    with pytest.raises(OneShotError, match="list of all classes"):
        masked_task(classes=None)
    with pytest.raises(OneShotError, match="not to fedov"):
        masked_task(method="fedov")
    Path("two.toml").write_text(Path("north.pub").read_text() + Path("south.pub").read_text())
    with pytest.raises(OneShotError, match="at least 3 sites"):
        masked_task(roster="two.toml")
    with pytest.raises(OneShotError, match=r"^--key: is needed"):
        oneshotfl.train(rows_of("north"), "site", task=masked_task(), site="north")
    with pytest.raises(OneShotError, match="not the key that the task lists"):
        signed("north", key="south", task="task.toml")


def test_masks_combine_with_noise(roster):
    task = masked_task(epsilon=2.0)
    report = oneshotfl.check(rows_of("east"), task=task)
    with pytest.warns(OneShotWarning, match="leaves out 4: in the total, each has under about"):
        model = oneshotfl.combine([signed(site, task=task) for site in SITES], "model")
    assert model.sources == {site: [] for site in SITES}
    assert (model.classes, model.card["privacy"]["epsilon"]) == (["0", "1", "2", "3"], 2)
    assert oneshotfl.evaluate(model, vectors(200, 4, seed=9)).accuracy > 0.9
    assert report.leaves == oneshotfl.inspect("east").discloses
    with pytest.raises(OneShotError, match="were used on other sums"):
        signed("east", task=task, epsilon=1)


def noise_in_total(task, **options):
    """The deviations of the Gram's diagonal and of the class sums, measured on the masked total."""
    files, exact = [], []
    for seed, site in enumerate(SITES):
        count = 50 + seed  # or the tests' coarse keying would give sites the same noise
        rows = np.random.default_rng(seed).normal(size=(count, WIDE)), np.arange(count) % 5
        own = options.get(site, {})
        files.append(oneshotfl.train(rows, site, task=task, site=site, key=f"{site}.key", **own))
        exact.append(open_file(oneshotfl.train(rows, "exact", exact=True)).tensors())
    total = masked_totals([open_file(file) for file in files])
    added = total.triangle - sum(one["gram"] for one in exact)
    measured = {
        "gram": 2**0.5 * np.delete(added, diagonal_places(WIDE)).std(),
        "class_sums": (total.class_sums - sum(one["class_sums"] for one in exact)).std(),
    }
    assert measured == pytest.approx({name: total.noise[name] for name in measured}, rel=0.08)
    return measured, [file.card["privacy"] for file in files]


def wide_task(**options):
    options |= {"classes": range(5), "roster": "roster.toml", "run": "spring"}
    return oneshotfl.init(np.ones((5, WIDE)), "task.toml", **options)


def whole_noise(epsilon, times=1):
    """What one site adds when it relies on no other, with so many times the variance."""
    one = dp_accounting.get_sigma_gaussian(epsilon, 1e-5)
    # The counts take a tenth of μ², and these two halve the rest.
    return pytest.approx(dict.fromkeys(["gram", "class_sums"], one * (times / 0.45) ** 0.5), 0.08)


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("colluding", [None, 1, 2])
def test_a_masked_total_has_the_noise_once_among_the_sites_that_do_not_collude(
    roster, colluding, cli
):
    honest = 3 - (colluding or 0)
    measured, terms = noise_in_total(wide_task(epsilon=2.0, colluding=colluding))
    assert measured == whole_noise(2, times=3 / honest)
    assert [(one["epsilon"], one["shared_among"]) for one in terms] == [(2, honest)] * 3
    assert accounted(terms[0]) == pytest.approx(2, rel=1e-3)
    shown = " ".join(cli("inspect", "north")[1].split())
    assert (f"at most {colluding or 0} of them collude" in shown) == (honest > 1)


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("colluding", [0, 1])
def test_the_default_noise_is_shared_too(roster, colluding):
    measured, (terms, *_) = noise_in_total(wide_task(colluding=colluding))
    assert measured == whole_noise(8, times=3 / (3 - colluding))
    assert terms["epsilon"] == 8
    assert terms["epsilon"] == pytest.approx(
        dp_accounting.get_epsilon_gaussian(1 / terms["mu"], terms["delta"]), rel=1e-3
    )
    model = oneshotfl.combine(list(SITES), "model")
    assert f"at most {colluding} of them collude" in " ".join(model.discloses)


@may_warn(EXACT_SUMS)
def test_an_earlier_task_keeps_the_whole_noise_at_each_site(roster):
    task = wide_task(epsilon=2.0)
    task.write_text(task.read_text().replace("colluding = 0", ""))
    measured, terms = noise_in_total(task)
    assert measured == whole_noise(2, times=3)
    assert [one["shared_among"] for one in terms] == [1] * 3
    assert "collude" not in " ".join(oneshotfl.inspect("north").discloses)


@may_warn(EXACT_SUMS)
def test_a_site_with_a_stricter_epsilon_adds_all_of_its_own_noise(roster):
    measured, (strict, usual, _) = noise_in_total(wide_task(epsilon=2.0), north={"epsilon": 1})
    assert [(one["epsilon"], one["shared_among"]) for one in (strict, usual)] == [(1, 1), (2, 3)]
    assert accounted(strict) == pytest.approx(1, rel=1e-3)
    others = 2 * (usual["noise"]["gram"] / strict["noise"]["gram"]) ** 2
    assert measured == whole_noise(1, times=1 + others)


@may_warn(EXACT_SUMS)
def test_a_site_with_a_laxer_epsilon_still_adds_its_share(roster):
    with pytest.warns(OneShotWarning, match="The sites share that noise, so it is kept"):
        measured, terms = noise_in_total(wide_task(epsilon=2.0), north={"epsilon": 50})
    assert terms[0] == terms[1]
    assert measured == whole_noise(2)


@may_warn(EXACT_SUMS)
def test_a_site_that_does_not_agree_to_a_lax_task_adds_the_whole_usual_noise(roster):
    agreeing = {"epsilon": 20}
    with pytest.warns(OneShotWarning, match="asks for less noise"):
        _, terms = noise_in_total(wide_task(epsilon=20.0), south=agreeing, east=agreeing)
    assert [(one["epsilon"], one["shared_among"]) for one in terms] == [(8, 1), (20, 3), (20, 3)]


def test_300_sites_keep_their_epsilon(monkeypatch):
    """Each share of the counts' noise is about 0.1, and rounding would take it away."""
    lines = [oneshotfl.keygen(f"s{n}", f"s{n}.key").public.read_text() for n in range(300)]
    write_task("".join(lines), "roster.toml")
    unmasked = []
    monkeypatch.setattr(Masker, "_claim", lambda _, sums: unmasked.append(deepcopy(sums)))
    task = masked_task(classes=range(1000))
    terms = oneshotfl.train(vectors(), "a", task=task, site="s0", key="s0.key").card["privacy"]
    assert terms["shared_among"] == 300
    assert accounted(terms) == pytest.approx(8, rel=1e-3)
    share = unmasked[0]["masked.counts"].view(np.int64)[2:] / 2**28
    assert scipy.stats.kstest(share / terms["noise"]["counts"], "norm").pvalue > 0.001


@pytest.mark.parametrize("epsilon", [None, 2.0])
def test_no_site_can_withhold_its_share(roster, epsilon):
    with pytest.raises(OneShotError, match=r"^--exact: would withhold this site's share"):
        signed("north", task=masked_task(epsilon=epsilon), exact=True)
    assert not Path("north").exists()


@pytest.mark.parametrize("terms", [{"epsilon": 8.0}, {"epsilon": 2.0, "delta": 1e-3}, {}], ids=str)
@may_warn("asks for less noise")
def test_the_masks_of_sites_that_were_told_of_other_noise_do_not_cancel(roster, terms):
    agreed, other = masked_task(epsilon=2.0), masked_task(name="other.toml", **terms)
    files = [signed(site, task=other if site == "east" else agreed) for site in SITES]
    with pytest.raises(OneShotError, match="do not cancel"):
        oneshotfl.combine(files, "model")
    assert not Path("model").exists()


@pytest.mark.parametrize("colluding", [-1, 3])
def test_some_site_must_not_collude(roster, colluding):
    with pytest.raises(OneShotError, match=r"^--colluding: "):
        masked_task(colluding=colluding)


def test_a_simulation_says_that_it_leaves_the_masks_out(roster):
    task = masked_task(epsilon=8.0)
    with pytest.warns(OneShotWarning, match="masks are not simulated.*their noise differs"):
        oneshotfl.simulate(vectors(), vectors(seed=1), partition="iid", sites=2, task=task)


def test_a_stored_sealed_file_still_opens():
    """It was sealed for the key whose bytes are 0 to 63."""
    key = PrivateKey(
        ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32))),
        x25519.X25519PrivateKey.from_private_bytes(bytes(range(32, 64))),
    )
    write_private(Path("old.key"), key.file_content())
    folder = Path(__file__).parent / "fixtures" / "format-1" / "protected"
    opened = oneshotfl.decrypt(folder / "site-a.sealed", "opened", key="old.key")
    assert opened.read_bytes() == (folder / "site-a.safetensors").read_bytes()
