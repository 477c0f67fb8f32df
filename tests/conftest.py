import gc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EXACT_SUMS, ONE_CLASS_TEACHER, SMALL, allowing
from hypothesis import settings
from sklearn.datasets import load_digits

import oneshotfl
from oneshotfl.cli import main
from oneshotfl.methods import METHODS
from oneshotfl.methods.plugins import REGISTERED
from oneshotfl.methods.voting.recipes import HOOKS, RECIPES
from oneshotfl.networks import BODIES
from oneshotfl.privacy.randomness import Secret
from oneshotfl.site.training import carry_out

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the work is tiny, and threads stall on a busy machine

ABOUT = Secret.about
GROUPS = {"a": (0, 1), "b": (2, 3), "c": (4,)}
OPTIONS = {
    "ridge": {"encoder": SMALL},
    "fedadav": {"method": "fedadav", "epochs": 12},
    "monoclass": {"method": "monoclass", "epochs": 8},
}

# Workers take whole files in order, and one of these would finish late if it started late.
LONGEST = ("export", "flower", "cluster", "hub", "rebuilding", "cli", "docs", "simulate", "privacy")


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    gc.freeze()  # or every full collection would walk all that has been imported


@dataclass
class Digits:
    """scikit-learn's 8 x 8 digits: the first 1,200 for training, the rest for testing."""

    x: np.ndarray
    y: np.ndarray

    def train(self, *classes):
        return self._rows(slice(1200), classes)

    def test(self, *classes):
        return self._rows(slice(1200, None), classes)

    def _rows(self, part, classes):
        chosen = np.isin(self.y[part], classes or range(10))
        return self.x[part][chosen], self.y[part][chosen]


@dataclass
class Federation:
    files: list[Path]
    model: Path


@pytest.fixture(scope="session")
def digits():
    data = load_digits()
    return Digits(np.rint(data.images * 255 / 16).astype(np.uint8), data.target)


@pytest.fixture(scope="session")
def federation(digits, tmp_path_factory):
    """Three sites holding 0 1, 2 3 and 4, trained once for each method. Do not alter the files."""
    made = {}

    def of(method, *, exact=False):
        key = method, exact, Secret.about  # or the noise would depend on who asked first
        if key not in made:
            folder = tmp_path_factory.mktemp(method)
            files = [folder / f"{site}.safetensors" for site in GROUPS]
            with allowing(EXACT_SUMS if exact else ONE_CLASS_TEACHER):
                for file, (site, classes) in zip(files, GROUPS.items(), strict=True):
                    rows = digits.train(*classes)
                    oneshotfl.train(rows, file, site=site, exact=exact, **OPTIONS[method])
                model = oneshotfl.combine(files, folder / "model")
            made[key] = Federation(files, model.path)
        return made[key]

    return of


@pytest.fixture(params=OPTIONS)
def method(request):
    """One method of each family."""
    return request.param


def use_new_state(folder, monkeypatch):
    """With a known key, so that the default noise is the same in every run of the tests."""
    (folder / "noise.key").write_bytes(bytes(32))
    monkeypatch.setenv("ONESHOTFL_STATE", str(folder))
    return folder


def about_coarsely(secret, *parts):
    """Numbers differ between processors in their last bits, and would draw other noise on each."""

    def coarse(part):
        if isinstance(part, np.ndarray) and part.dtype == np.uint8:  # the rows' digests
            return part.shape
        if isinstance(part, np.ndarray) and part.dtype.kind == "f":
            is_gradient = str(parts[0]).startswith("weight")
            return part.shape, is_gradient or f"{np.abs(part).sum():.3g}"
        return f"{part:.2g}" if isinstance(part, float) else part

    return ABOUT(secret, *map(coarse, parts))


@pytest.fixture(autouse=True, scope="session")
def _state_of_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_new_state(tmp_path_factory.mktemp("state"), monkeypatch)
        monkeypatch.setattr(Secret, "about", about_coarsely)
        yield


@pytest.fixture
def true_keying(monkeypatch):
    """For tests of which rows get the same noise, and comparisons with another process."""
    monkeypatch.setattr(Secret, "about", ABOUT)


@pytest.fixture(autouse=True)
def state(tmp_path_factory, monkeypatch):
    return use_new_state(tmp_path_factory.mktemp("state"), monkeypatch)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONESHOTFL_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def _forget_registrations():
    before = [
        (registry, dict(registry)) for registry in (METHODS, REGISTERED, RECIPES, HOOKS, BODIES)
    ]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pytest.fixture
def trainings(monkeypatch):
    """The name of every site that the laboratory trains."""
    names = []

    def counting(plan, sender, *arguments, **options):
        written = carry_out(plan, sender, *arguments, **options)
        names.append(sender.name)
        return written

    monkeypatch.setattr("oneshotfl.lab.jobs.carry_out", counting)
    return names


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process; gives its exit code, output and messages."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return (ended.value.code, *capsys.readouterr())

    return run
