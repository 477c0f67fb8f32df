"""A site's --encoder never departs from its task unnoticed."""

import shutil

import pytest
from helpers import SMALL, noise, write_task
from test_downloads import hub  # noqa: F401
from test_pretrained import save_model

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data import sourced
from oneshotfl.encoders import weights
from oneshotfl.methods import settle_task


def settled(task, encoder, **options):
    return settle_task(task, sourced(noise(2)), encoder=encoder, **options)[0]


@pytest.fixture
def pinning(hub):  # noqa: F811
    """A task made from a folder, and a hub with a model of the same weights and another."""
    save_model("same")
    save_model("other", seed=1)
    return oneshotfl.init(noise(2), "task.toml", encoder="same")


def test_a_name_for_other_weights_is_refused_although_the_tasks_are_at_hand(pinning):
    shutil.copytree("other", weights.LOCAL)
    for name in ("maker/other", weights.LOCAL):
        with pytest.raises(OneShotError, match=f"pins the encoder.*--encoder says {name}"):
            settled(pinning, name)


def test_any_name_for_the_same_weights_is_taken(pinning):
    shutil.copytree("same", "copy")
    fingerprint = settled(pinning, None).fingerprint
    for name in ("same", "copy", "maker/same", weights.LOCAL):
        assert settled(pinning, name).fingerprint == fingerprint


@pytest.mark.parametrize("text", ["classes = [0, 1]", 'method = "fedov"'])
def test_departing_from_a_tasks_default_is_pointed_out(text):
    with pytest.warns(OneShotWarning, match=f"names no encoder.*--encoder {SMALL}"):
        assert settled(write_task(text), SMALL).encoder == SMALL


def test_naming_the_tasks_own_encoder_is_silent():
    task = write_task("classes = [0, 1]")
    usual = settled(task, None)
    assert settled(task, usual.encoder) == usual
    assert settled(write_task(f'encoder = "{SMALL}"'), SMALL).encoder == SMALL
