"""What does not fit in memory goes through the disk, to the same result."""

import errno
import tempfile
import threading

import numpy as np
import pytest
import torch
from helpers import noise

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.data import dataset, store
from oneshotfl.methods import stored_networks
from oneshotfl.scoring.model import Model


@pytest.fixture
def temporary_files(monkeypatch):
    made, make = [], tempfile.TemporaryFile

    def counting():
        made.append(make())
        return made[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", counting)
    return made


@pytest.mark.slow
def test_training_and_distilling_from_disk_give_the_same_bytes(
    federation, digits, monkeypatch, temporary_files
):
    data, model = digits.train(0, 1), federation("ridge").model

    def written():
        files = [oneshotfl.train(data, m, method=m, epochs=1) for m in ("fedadav", "monoclass")]
        files.append(oneshotfl.distill(model, data, "student", epochs=1))
        return [file.path.read_bytes() for file in files]

    from_memory = written()
    assert not temporary_files
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 0)
    assert written() == from_memory
    assert len(temporary_files) >= 3


def test_many_probabilities_are_mapped_from_a_file(federation, digits, monkeypatch):
    model = federation("ridge").model
    in_memory = oneshotfl.predict(model, digits.x).probabilities
    monkeypatch.setattr(store, "_MOST_PROBABILITY_BYTES", 1)
    mapped = oneshotfl.predict(model, digits.x).probabilities
    assert isinstance(mapped, np.memmap)
    np.testing.assert_array_equal(mapped, in_memory)


def test_a_full_temporary_folder_is_named(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(OneShotError, match=r"No space left.*TMPDIR"):
        oneshotfl.train((noise(4), [0] * 4), "site", method="fedov", epochs=1, exact=True)


@pytest.mark.parametrize("name", ["fedadav", "monoclass"])
def test_members_read_one_at_a_time_predict_as_a_resident_stack(
    federation, digits, monkeypatch, name
):
    model = federation(name).model
    resident = oneshotfl.predict(model, digits.x[:600])
    monkeypatch.setattr(stored_networks, "MOST_RESIDENT_BYTES", 0)
    monkeypatch.setattr(stored_networks, "_LARGEST_STACK", 1)
    one_by_one = oneshotfl.predict(model, digits.x[:600])
    assert one_by_one.labels == resident.labels
    np.testing.assert_allclose(one_by_one.probabilities, resident.probabilities, atol=1e-4)


def test_a_model_replaced_while_its_members_are_being_read_is_refused(federation, monkeypatch):
    monkeypatch.setattr(stored_networks, "MOST_RESIDENT_BYTES", 0)
    files = federation("fedadav").files
    model = Model(oneshotfl.combine(files, "model"), "cpu")
    data = model.open(noise(2), labelled=False)
    assert len(list(model.scored(data))) == 1
    oneshotfl.combine(files[:2], "model")
    with pytest.raises(OneShotError, match=r"^model: changed while in use"):
        list(model.scored(data))


def test_the_next_batch_is_decoded_while_the_caller_holds_this_one():
    begun = [threading.Event() for _ in range(3)]

    def batches():
        for number, event in enumerate(begun):
            event.set()
            yield torch.tensor(number)

    ahead = dataset._read_ahead(batches())
    assert next(ahead) == 0
    assert begun[1].wait(60)
    assert not begun[2].is_set()
    assert list(ahead) == [1, 2]
