"""The manual is run where it can be, and otherwise held to the real names."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main

import oneshotfl
from oneshotfl.cli import app
from oneshotfl.encoders import ENCODERS, registry
from oneshotfl.formats.card import Card
from oneshotfl.formats.task import Task
from oneshotfl.lab.studies.protocol import Protocol, built_in_studies
from oneshotfl.methods import METHODS
from oneshotfl.methods.monoclass.recipes import TeacherRecipe
from oneshotfl.methods.student import StudentRecipe
from oneshotfl.methods.voting.recipes import Recipe

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
COMMANDS = typer.main.get_command(app)
FENCED = re.compile(r"```(\w+)\n(.*?)```", re.S)
NOT_COMMANDS = {"COMMAND --help", "file digest 1", "sealed 1"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text(page):
    return (DOCS / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for kind, code in FENCED.findall(text(page)) if kind == language]


def spans(page):
    return re.findall(r"`([^`]+)`", FENCED.sub("", text(page)))


def calls(page, program):
    """The arguments of each call of a program, in a shell block or in a sentence."""
    script = "\n".join(blocks(page, "sh")).replace("\\\n", "")
    for line in [*re.split(r"\n|&&", script), *spans(page)]:
        if call := re.match(rf"\s*(?:\.venv/bin/)?{program}\s(.*)", line, re.S):
            yield shlex.split(call[1].partition(" > ")[0], comments=True)


def parse(arguments):
    """As the command line does, without running anything."""
    if arguments[0] == "--plugin":
        arguments = arguments[2:]
    name, *rest = arguments
    COMMANDS.commands[name].make_context(name, rest)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https://)(.*?)\)", FENCED.sub("", text(page))):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.slow
@pytest.mark.filterwarnings("default::oneshotfl.OneShotWarning")
def test_the_tutorial_runs_and_is_as_accurate_as_it_says(cli):
    steps = re.findall(rf"{FENCED.pattern}|accuracy above (\d+)%", text("tutorial.md"), re.S)
    assert sum(bool(least) for *_, least in steps) == 4
    for language, code, least in steps:
        if language == "python":
            exec(code, {})
        elif language == "sh":
            for line in code.splitlines():
                program, *arguments = shlex.split(line)
                status, _, messages = cli(*arguments)
                assert (program, status) == ("oneshotfl", 0), messages
        else:
            accuracy = json.loads(cli(*arguments, "--json")[1])["accuracy"]
            assert 100 * accuracy > int(least), line


def test_the_api_example_prints_what_it_says(capsys):
    example = blocks("api.md", "python")[0]
    exec(example, {})
    assert capsys.readouterr().out == example.rpartition("# ")[2]


def test_the_example_encoder_needs_no_other_edit(digits, monkeypatch):
    monkeypatch.setitem(ENCODERS, "pixels-v1", None)  # so that it is taken out again
    exec(blocks("extending.md", "python")[-1], dict(vars(registry)))
    site = oneshotfl.train(digits.train(0, 1), "site", encoder="pixels-v1")
    assert oneshotfl.evaluate(oneshotfl.combine(site, "model"), digits.test(0, 1)).accuracy > 0.9


@every_page
def test_every_command_parses(page):
    for arguments in calls(page, "oneshotfl"):
        if " ".join(arguments) not in NOT_COMMANDS:
            parse(arguments)


def test_a_wrong_flag_in_a_page_would_fail(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\noneshotfl train photos/ \\\n  -o file --exactly  # note\n```\n")
    (arguments,) = calls(page, "oneshotfl")
    with pytest.raises(Exception, match="No such option"):
        parse(arguments)


@every_page
def test_every_flag_in_a_sentence_exists(page):
    commands = [COMMANDS, *COMMANDS.commands.values()]
    options = [option for command in commands for option in command.params]
    known = {"--help", *(flag for one in options for flag in one.opts + one.secondary_opts)}
    ours = " ".join(span for span in spans(page) if not span.startswith("python "))
    assert set(re.findall(r"--[a-z][a-z\d-]*", ours)) - known == set()


@every_page
def test_every_benchmark_has_the_flags_that_it_is_given(page):
    for script, *arguments in calls(page, "python"):
        if script != "benchmarks/NAME.py":
            source = (ROOT / script).read_text(encoding="utf-8")
            flags = [word for word in arguments if word.startswith("--")]
            assert [flag for flag in flags if f'"{flag}"' not in source] == [], script


@every_page
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_leads_to_every_page_and_picture():
    assert set(DOCS.resolve().iterdir()) - {target for target, _ in links(PAGES[0])} == set()


@every_page
def test_every_source_file_that_is_named_exists(page):
    named = [span for span in spans(page) if re.fullmatch(r"\w+/[\w/]+\.py", span)]
    outside_the_package = [name for name in named if not any((ROOT / "src").rglob(name))]
    assert [name for name in outside_the_package if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", [*oneshotfl.__all__, *COMMANDS.commands]),
        ("formats.md", [*Task.model_fields, *Card.model_fields]),
        ("methods.md", [*METHODS, *Recipe.model_fields.keys() - {"own_code"}]),
        ("methods.md", TeacherRecipe.model_fields),
        ("students.md", StudentRecipe.model_fields),
        ("encoders.md", ENCODERS),
        ("papers.md", [*built_in_studies(), *Protocol.model_fields]),
    ],
)
def test_the_reference_leaves_nothing_out(page, names):
    assert [name for name in names if not re.search(rf"`\[?{re.escape(name)}\b", text(page))] == []
