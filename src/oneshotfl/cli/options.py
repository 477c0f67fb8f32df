"""Arguments that several commands share. Paths stay text: the library words each refusal."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any

from typer import Argument, Option

from oneshotfl.common.errors import OneShotError

Keywords = dict[str, Any]


def output(what: str, metavar: str = "FILE") -> Any:
    return Option("--output", "-o", metavar=metavar, help=what)


def pairs(given: list[str] | None, option: str, example: str) -> dict[str, str]:
    """From an option that is given once for each NAME=VALUE."""
    found: dict[str, str] = {}
    for text in given or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise OneShotError(option, f"'{text}' has no value", f"Write it as in {example}")
        if "," in value.partition("=")[0] and "=" in value:
            raise OneShotError(option, f"'{text}' holds several pairs", f"Give {option} for each")
        if found.setdefault(name, value) != value:
            raise OneShotError(option, f"gives '{name}' two values", "Keep one")
    return found


def typed(value: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(value)
    return value


def sharing(*groups: Callable[..., None]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options that these groups declare, under each group's heading.

    The command's first parameter receives all its arguments as the library's function takes them.
    """

    def extended(command: Callable[..., None]) -> Callable[..., None]:
        _, *own = inspect.signature(command).parameters.values()
        shared = {
            parameter: group.__doc__
            for group in groups
            for parameter in inspect.signature(group).parameters.values()
        }

        def run(**arguments: Any) -> None:
            command(_keywords(arguments), **{one.name: arguments[one.name] for one in own})

        run.__dict__.update(
            __signature__=inspect.Signature([*own, *shared]),
            headings={parameter.name: heading for parameter, heading in shared.items()},
        )
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return extended


def _keywords(arguments: Mapping[str, Any]) -> Keywords:
    given = {name: value for name, value in arguments.items() if name != "json"}
    if "read" in given:
        given["read"] = pairs(given["read"], "--read", "decimal=comma")
    if "mapping" in given:
        given["mapping"] = pairs(given["mapping"], "--map", "OLD=NEW")
        given["without"] = given["without"] or ()
    for name in {"threshold", "sensitivity", "prevalence"} & given.keys():
        shares = pairs(given[name], f"--{name}", "CLASS=0.9")
        given[name] = {key: typed(value) for key, value in shares.items()}
    return given


Labelled = Annotated[
    str, Argument(metavar="DATA", help="A folder of class folders, a table, or an .npz.")
]
Unlabelled = Annotated[
    str, Argument(metavar="DATA", help="A folder, a table, an .npz or .npy, or one picture.")
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file from combine or distill.")]
Task = Annotated[str | None, Option(metavar="FILE", help="The task file that sites share.")]
Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="ridge (default), fedadav, fedov, monoclass, or a baseline from docs/methods.md. "
        "simulate compares several, as in a,b,c.",
    ),
]
Encoder = Annotated[
    str | None,
    Option(
        metavar="ID",
        help="A built-in encoder (see docs/encoders.md), a Hugging Face name, a model's folder or "
        "an ONNX file. By default the data decides.",
    ),
]
Network = Annotated[
    str | None,
    Option(metavar="ID", help="For pictures: lenet, small, compact or resnet18. Not for ridge."),
]
Preset = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="default, paper (200 epochs), or for voting, authors (as their code).",
    ),
]
Epochs = Annotated[
    int | None, Option(metavar="N", help="Passes over the data. By default the preset decides.")
]
Seed = Annotated[int, Option(metavar="N", help="Equal data and seed give equal bytes.")]
Device = Annotated[str, Option(metavar="NAME", help="auto (CUDA when present), cpu or cuda[:N].")]
Fast = Annotated[
    bool, Option("--fast", help="Run a pretrained encoder in 8-bit arithmetic, on a CPU.")
]
AllowSmall = Annotated[
    bool,
    Option(
        "--allow-small-classes", help="With --exact: accept that a class of under 5 is exposed."
    ),
]
Score = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Voting: the familiarity score. monoclass: main, odds, calibrated or hierarchy.",
    ),
]
Rule = Annotated[
    str | None, Option("--rule", metavar="RULE", help="Voting: confidence, tpr:T or sigma:K.")
]
Normalise = Annotated[
    bool, Option("--normalise", help="Voting: divide each class's votes by its number of holders.")
]
Teachers = Annotated[
    str | None, Option(metavar="HOW", help="monoclass: first, best or average, for each class.")
]
Priors = Annotated[
    str | None,
    Option(metavar="KIND", help="ridge: rows (default), or equal for classes equally common."),
]
Outside = Annotated[
    str | None, Option(metavar="DATA", help="monoclass: rows of none of the classes.")
]
Reject = Annotated[
    float | None, Option(metavar="SHARE", help="The share of known rows to call unknown (0.05).")
]
Calibrate = Annotated[
    str | None,
    Option(
        metavar="DATA",
        help="Labelled rows, new to the model, that set its threshold and confidence.",
    ),
]
Threshold = Annotated[
    list[str] | None,
    Option(metavar="CLASS=P", help="Give this label from this probability. May be given again."),
]
Sensitivity = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS=SHARE",
        help="Set the class's threshold to find this share of it, by the --calibrate rows.",
    ),
]
Site = Annotated[str | None, Option(metavar="NAME", help="This site's name, stored in the file.")]
Report = Annotated[str | None, Option(metavar="HTML", help="Write a self-contained report.")]
Csv = Annotated[str | None, Option("--csv", metavar="FILE", help="Write the figures as CSV.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="A table's column of classes, if not the task's.")
]
Read = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE",
        help="Where a table leaves it open: sheet=NAME, encoding=NAME, decimal=point or comma, "
        "dates=dmy, mdy or ymd, quotes=text, rows=named, files=COLUMN. map=FILE gives the task's "
        "names and values for the table's own. masks=keep takes segmentation masks as pictures. "
        "May be given again.",
    ),
]
Skip = Annotated[
    bool, Option("--skip-unreadable", help="Leave out, and count, files and rows that are faulty.")
]
Group = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="Names each row's patient, part or session. For files, it may be a pattern in their "
        "names, such as '^([^_]+)_'. With none, every row is a person of its own.",
    ),
]
Epsilon = Annotated[
    float | None,
    Option(metavar="E", help="Differential privacy for each person (8). Smaller is safer."),
]
Delta = Annotated[float | None, Option(metavar="D", help="Goes with --epsilon (0.00001).")]
Exact = Annotated[bool, Option("--exact", help="No noise and no guarantee. Rows can be rebuilt.")]
Roster = Annotated[
    str | None, Option(metavar="FILE", help="The sites' .pub files, joined. Refuses all others.")
]
Cap = Annotated[
    int | None, Option(metavar="ROWS", help="ridge: the most that one site counts for.")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Share the work out on this Ray cluster, or auto.")
]


def task_settings(
    method: Method = None,
    encoder: Encoder = None,
    network: Network = None,
    preset: Preset = None,
    epochs: Epochs = None,
) -> None:
    """Method"""


def privacy(epsilon: Epsilon = None, delta: Delta = None, exact: Exact = False) -> None:
    """Privacy"""


def site_options(
    allow_small_classes: AllowSmall = False,
    outside: Outside = None,
    device: Device = "auto",
    fast: Fast = False,
) -> None:
    """Training"""


def deciding(threshold: Threshold = None, sensitivity: Sensitivity = None) -> None:
    """Thresholds"""


def reading(label: Label = None, read: Read = None, skip_unreadable: Skip = False) -> None:
    """Reading the data"""


def grouping(group: Group = None) -> None:
    """Reading the data"""


def choosing_classes(
    classes: Annotated[
        str | None, Option(metavar="A,B", help="Use only these classes of the data.")
    ] = None,
    without: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Leave this class out. May be given again.")
    ] = None,
) -> None:
    """Reading the data"""


def receiver_choices(
    score: Score = None,
    rule: Rule = None,
    normalise: Normalise = False,
    teachers: Teachers = None,
    priors: Priors = None,
    cap: Cap = None,
) -> None:
    """Combining"""


def calibrating(reject: Reject = None, calibrate: Calibrate = None) -> None:
    """Thresholds"""


Id = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="A table's column to give as the id.")
]
