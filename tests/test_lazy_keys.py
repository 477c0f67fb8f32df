from pathlib import Path

from helpers import python

FIXTURES = Path(__file__).parent / "fixtures"


def test_only_commands_that_use_a_key_or_draw_noise_import_cryptography():
    script = """
import sys, oneshotfl
table, site = sys.argv[1:]
task, model = oneshotfl.init(table, "task.toml"), oneshotfl.combine(site, "model")
oneshotfl.predict(model, table), oneshotfl.evaluate(model, table), oneshotfl.inspect(site)
print("cryptography" in sys.modules)
oneshotfl.keygen("north", "north.key")
print("cryptography" in sys.modules)
"""
    site = FIXTURES / "format-3" / "table" / "site.safetensors"
    finished = python("-c", script, FIXTURES / "table.csv", site)
    assert finished.stdout.split() == ["False", "True"], finished.stderr
