import re
from pathlib import Path

import pytest

import oneshotfl
from oneshotfl.encoders import ENCODERS
from oneshotfl.lab.studies.protocol import Protocol, built_in_studies
from oneshotfl.methods import families_by_method
from oneshotfl.methods.interface import StudentRecipe
from oneshotfl.methods.monoclass.recipes import TeacherRecipe
from oneshotfl.methods.voting.recipes import Recipe

DOCS = Path(__file__).parents[1] / "docs"


def text(page):
    return (DOCS / page).read_text(encoding="utf-8")


def test_the_api_example_prints_what_it_says(capsys):
    example = re.search(r"```python\n(.*?)```", text("api.md"), re.S)[1]
    exec(example, {})
    assert capsys.readouterr().out == example.rpartition("# ")[2]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", oneshotfl.__all__),
        ("methods.md", [*families_by_method(), *Recipe.model_fields.keys() - {"own_code"}]),
        ("monoclass.md", TeacherRecipe.model_fields),
        ("students.md", StudentRecipe.model_fields),
        ("encoders.md", ENCODERS),
        ("laboratory.md", [*built_in_studies(), *Protocol.model_fields.keys() - {"published"}]),
    ],
)
def test_the_reference_leaves_nothing_out(page, names):
    assert [name for name in names if f"`{name}" not in text(page)] == []
