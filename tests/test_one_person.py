"""Add one person: each release moves by at most its sensitivity, and nothing else changes.

The second training is given the first one's noisy numbers, as the proof of a composition is.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FAINT_CLASSES, NO_ROTATION, SMALL, may_warn, noise, write_task

import oneshotfl
from oneshotfl.data import store
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.privacy.randomness import Secret

pytestmark = may_warn(FAINT_CLASSES, NO_ROTATION)

PEOPLE, WIDTH = 120, 32
LISTED = 'classes = ["cat", "dog", "owl"]\n'
COLUMNS = "[table.columns]\n" + "".join(
    f'v{n} = {{ type = "number", centre = 0, scale = 0.3 }}\n' for n in range(4)
)
NEWCOMERS = {
    "one row": (["cat"], 1),
    "many rows": (["cat"] * 300, 1),
    "several classes": (["cat", "dog"] * 20, 1),
    "extreme values": (["dog"] * 3, 1e15),
    "a new spelling": (["CAT"] * 30, 1),
    "a new class": (["owl"] * 30, 1),
    "many new classes": (["cat", *(f"kind {n}" for n in range(40))], 1),
}


def site(form, newcomer=None):
    """The data and its options. Everyone has two rows; a newcomer's point away from theirs."""
    labels, size = NEWCOMERS[newcomer] if newcomer else ([], 0)
    owners = np.arange(PEOPLE).repeat(2)
    y = [*np.array(["cat", "dog"])[owners % 2].tolist(), *labels]
    who = [f"P{n:04}" for n in owners] + ["P9999"] * len(labels)
    x = np.eye(WIDTH)[owners % 2] + np.random.default_rng(0).normal(0, 0.05, (len(owners), WIDTH))
    x = np.r_[x, np.tile(-size * (np.arange(WIDTH) < 4), (len(labels), 1))]
    if form == "table":  # which names its people unasked
        return pd.DataFrame(x[:, :4]).add_prefix("v").assign(label=y, patient_id=who), {}
    if form == "pictures":
        x = np.r_[noise(len(owners)) // 4, np.tile(np.uint8(255 * np.eye(8)), (len(labels), 1, 1))]
    if form == "text":
        x = [f"note {n} on a {y[n]}" for n in range(len(owners))] + ["zq " * 500] * len(labels)
    return (x, y), {"group": who}


@pytest.fixture
def moved(monkeypatch):
    """Trains without and with a newcomer. Gives each release's move, in its sensitivities."""
    answers, given, counted, weights = {}, {}, [], {}
    with_noise, release_names = Secret.with_noise, Accountant.release_names
    release_weights = Accountant.release_weights

    def pinned(secret, name, values, deviation):
        places = counted if name == "names" else ()
        if (key := (secret.key, name)) not in answers:
            answers[key] = (
                [*places],
                values / deviation,
                with_noise(secret, name, values, deviation),
            )
        known, before, answer = answers[key]
        if name == "names":  # that a lone name stays out is what δ pays for
            is_known = np.isin(places, known)
            given[name] = np.r_[
                values[is_known] / deviation - before, values[~is_known] / deviation
            ]
            return np.array([dict(zip(known, answer, strict=True)).get(n, 0) for n in places])
        given[name] = values / deviation - before
        return answer.copy()

    def noting_names(accountant, names, *rest):
        counted[:] = np.unique(names).tolist()
        return release_names(accountant, names, *rest)

    def same_if_unprotected(accountant, own):
        if accountant.terms("person").mechanism == "noisy-statistics":
            own = {name: weights.setdefault(name, values) for name, values in own.items()}
        release_weights(accountant, own)

    monkeypatch.setattr("oneshotfl.site.training._inputs", lambda *_: [])
    monkeypatch.setattr(Secret, "with_noise", pinned)
    monkeypatch.setattr(Accountant, "release_names", noting_names)
    monkeypatch.setattr(Accountant, "release_weights", same_if_unprotected)

    def of(form, newcomer, **options):
        for name, (data, own) in {"without": site(form), "with": site(form, newcomer)}.items():
            file = oneshotfl.train(data, name, **own, **options)
        assert Path("with").read_bytes() == Path("without").read_bytes()
        declared = file.card["privacy"]["noise"]
        return {name: np.linalg.norm(given[name]) * own for name, own in declared.items()}

    return of


def task_for(path, is_listed):
    settings = {"table": COLUMNS, "quadratic": f'classifier = "quadratic"\n{COLUMNS}'}
    return write_task(f'method = "ridge"\n{LISTED * is_listed}{settings.get(path, "")}')


@pytest.mark.parametrize("newcomer", NEWCOMERS)
@pytest.mark.parametrize("path", ["embeddings", "table", "quadratic"])
def test_sums_without_a_list(moved, path, newcomer):
    form = "table" if path == "quadratic" else path
    moves = moved(form, newcomer, task=task_for(path, is_listed=False))
    assert 0.99 < moves["names"] <= 1 + 1e-9
    assert max(moves.values()) <= 1 + 1e-4, moves


@pytest.mark.parametrize("newcomer", [*NEWCOMERS][:-1])
@pytest.mark.parametrize("path", ["embeddings", "table", "quadratic", "masked"])
def test_sums_with_a_list(moved, path, newcomer):
    options = {"task": task_for(path, is_listed=True)}
    if path == "masked":
        keys = [oneshotfl.keygen(name, f"{name}.key").public.read_text() for name in "abc"]
        roster, classes = write_task("".join(keys), "roster.toml"), ["cat", "dog", "owl"]
        task = oneshotfl.init(np.eye(WIDTH), "masked.toml", classes=classes, roster=roster, run="r")
        options = {"task": task, "site": "a", "key": "a.key"}
    moves = moved("table" if path in ("table", "quadratic") else "embeddings", newcomer, **options)
    assert max(moves.values()) <= 1 + 1e-4, moves
    assert min(moves.values()) > 0.5, moves  # or the noise would be larger than it need be


@pytest.mark.parametrize("newcomer", ["many rows", "many new classes"])
@pytest.mark.parametrize("form", ["pictures", "text"])
def test_sums_of_pictures_and_text(moved, form, newcomer):
    encoder = SMALL if form == "pictures" else "table-small-v1"
    assert max(moved(form, newcomer, encoder=encoder).values()) <= 1 + 1e-4


def test_sums_of_features_that_are_kept_on_disk(moved, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 0)
    assert max(moved("embeddings", "many rows").values()) <= 1 + 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("newcomer", "is_listed"),
    [
        ("several classes", True),
        ("a new class", True),
        ("a new spelling", False),
        ("many new classes", False),
    ],
)
@pytest.mark.parametrize("form", ["embeddings", "pictures"])
@pytest.mark.parametrize("method", ["fedadav", "monoclass"])
def test_networks(moved, method, form, newcomer, is_listed):
    """On pictures the weights have no guarantee, so only they may differ."""
    task = write_task(LISTED) if is_listed else None
    moves = moved(form, newcomer, task=task, method=method, epochs=1)
    if form == "embeddings":
        assert max(moves.values()) <= 1 + 1e-4, moves
