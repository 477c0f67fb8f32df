"""The benchmark that measures μ from outside finds the bound kept, and can find it broken."""

import importlib
from pathlib import Path

from oneshotfl.privacy.randomness import Secret


def test_a_persons_visits_are_within_the_bound_unless_grouping_is_off(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    privacy = importlib.import_module("privacy")
    # The sites' secrets are new at each draw, but the same in every run of the tests.
    keys = (Secret(bytes([draw])) for draw in range(256))
    monkeypatch.setattr(Secret, "of_site", lambda: next(keys))
    lone, visits, control = privacy.measured(privacy.cancer(), privacy.Sums, 20)
    assert [one.is_over for one in (lone, visits, control)] == [False, False, True]
    assert control.is_control
    assert control.mu > 3 * control.stated
