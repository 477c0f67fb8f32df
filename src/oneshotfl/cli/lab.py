"""The commands that run a whole federation on one machine."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import need_torch
from oneshotfl.common.wording import listing, percent, size

if TYPE_CHECKING:
    from oneshotfl import Simulation, Study
    from oneshotfl.report.blocks import Table

_PARTITION = Option(
    metavar="P",
    help="iid, classes:K, dirichlet:B, column:NAME, setup:A to setup:E, or groups:a,b/c,d.",
)
Sites = Annotated[int | None, Option(metavar="N", help="10, unless the partition says.")]
Work = Annotated[str | None, options.output("Keep every file and result in this folder.", "DIR")]
DataDir = Annotated[
    str | None, Option(metavar="DIR", help="Your own copy, or where to keep the download.")
]


def demo(
    output: Annotated[str | None, options.output("Keep every file in this folder.", "DIR")] = None,
) -> None:
    """Run the whole flow on small handwritten digits, with no download."""
    result = oneshotfl.demo(output)
    terminal.show(
        "Five sites hold two handwritten digits each. Each trained once and sent one file."
    )
    terminal.show(
        f"Every model below is tested on the same {result.test_rows} pictures of all ten digits."
    )
    terminal.show()
    named = [(f"{site.name} alone", site) for site in result.sites]
    named.append(("All five combined", result.combined))
    if result.student is not None:
        named.append(("Distilled student", result.student))
    terminal.show_table(
        ("Model", "Knows", "File", "Accuracy", "Other digits flagged unknown"),
        (
            (
                name,
                " ".join(model.classes),
                size(model.bytes),
                percent(model.accuracy),
                percent(model.true_unknown_rate),
            )
            for name, model in named
        ),
        text_columns=2,
    )
    terminal.show()
    if result.student is None:
        terminal.show(
            "These models read raw pixels. The extra [torch] adds encoders and a student."
        )
    if result.folder is None:
        terminal.show("To keep the files and try the other commands on them: oneshotfl demo -o DIR")
    else:
        terminal.show(f"Next, try: oneshotfl inspect {result.folder}/sites/north.safetensors")


@options.sharing(options.reading, options.grouping)
def split(
    given: options.Keywords,
    data: options.Labelled,
    output: Annotated[str, options.output("A new folder.", "DIR")],
    partition: Annotated[str, _PARTITION],
    sites: Sites = None,
    seed: options.Seed = 0,
) -> None:
    """Divide labelled data into one data set for each site."""
    rows = (
        (str(site.path), listing(site.rows), f"{sum(site.rows.values()):,}")
        for site in oneshotfl.split(**given)
    )
    terminal.show_table(("Data", "Holds", "Rows"), rows, text_columns=2)


def _further_runs(
    baselines: Annotated[
        bool, Option(help="Also run each site alone and adapted, and pooled training.")
    ] = True,
    distill: Annotated[
        float, Option(metavar="SHARE", help="Keep this share, unlabelled, to distil a student.")
    ] = 0,
    output: Work = None,
    csv: options.Csv = None,
    ray: options.Ray = None,
) -> None:
    """Running"""


@options.sharing(
    options.privacy,
    _further_runs,
    options.task_settings,
    options.site_options,
    options.reading,
    options.grouping,
    options.receiver_choices,
    options.calibrating,
)
def simulate(
    given: options.Keywords,
    train: Annotated[
        list[str],
        Option(
            metavar="DATA",
            help="Labelled data, or a public set's name. For real sites, give it once for each, "
            "or give a folder that holds a folder or file for each.",
        ),
    ],
    test: Annotated[
        list[str] | None,
        Option(
            metavar="DATA",
            help="Likewise, to measure on. Without it, real sites hold a quarter back.",
        ),
    ] = None,
    task: options.Task = None,
    partition: Annotated[str | None, _PARTITION] = None,
    sites: Sites = None,
    leave_one_out: Annotated[
        bool, Option("--leave-one-out", help="Also try each site on the model of all the others.")
    ] = False,
    helper: Annotated[
        bool, Option("--helper", help="A simulated helper adds the noise once, for all sites.")
    ] = False,
    seeds: Annotated[
        str, Option("--seeds", "--seed", metavar="0,1,2", help="One run for each.")
    ] = "0",
    report: options.Report = None,
    json: options.Json = False,
) -> None:
    """See whether joining would help, on one machine.

    Compare methods with --method a,b,c. Run the same command again to resume after an interruption.
    """
    given |= {name: given[name][0] for name in ("train", "test") if len(given[name] or ()) == 1}
    try:
        given["seeds"] = [int(seed) for seed in seeds.split(",")]
    except ValueError:
        raise OneShotError("--seeds", f"'{seeds}' is not a list of numbers", "Give 0,1,2") from None
    result = oneshotfl.simulate(**given)
    if json:
        terminal.show_json(result.to_dict())
    else:
        _show_simulation(result)


@options.sharing()
def study(
    given: options.Keywords,
    name: Annotated[
        str | None,
        Argument(metavar="STUDY", help="A name or a .toml file. Leave out to list them."),
    ] = None,
    size: Annotated[
        str, Option("--size", metavar="SIZE", help="reduced, medium or full.")
    ] = "reduced",
    show: Annotated[bool, Option("--show", help="Print its config, to copy and edit.")] = False,
    data_dir: DataDir = None,
    output: Work = None,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
    device: options.Device = "auto",
    ray: options.Ray = None,
) -> None:
    """Rerun an experiment of the papers, or your own.

    Run the same command again to resume after an interruption.
    """
    need_torch("study")
    from oneshotfl.lab.studies.protocol import built_in_studies, find_study, read_protocol

    if name is None:
        titles = ((n, read_protocol(path, size).title) for n, path in built_in_studies().items())
        terminal.show_table(("Study", "Shows"), titles, text_columns=2)
    elif show:
        read_protocol(path := find_study(name), size)
        for line in path.read_text(encoding="utf-8-sig").splitlines():
            terminal.show(line)
    else:
        del given["name"], given["show"]
        result = oneshotfl.study(name, **given)
        if json:
            terminal.show_json(result.to_dict())
        else:
            _show_study(result)


def dataset(
    name: Annotated[str, Argument(metavar="NAME", help="mnist, fashion, cifar10 or cifar100.")],
    data_dir: DataDir = None,
) -> None:
    """Download a public data set, and print where its parts are."""
    for path in oneshotfl.dataset(name, data_dir):
        terminal.show(str(path))


def _show_simulation(result: "Simulation") -> None:
    from oneshotfl.lab.comparison import Comparison
    from oneshotfl.lab.simulation_page import tables, verdict

    if isinstance(result, Comparison):
        printing.table(result.table())
        _show_tables([], result.conditions())
    else:
        terminal.show(verdict(result))
        _show_tables([(one.title, one) for one in tables(result, most_sites=12)], result.facts)


def _show_study(result: "Study") -> None:
    from oneshotfl.report.blocks import Table

    page = result._page
    terminal.show(page.title)
    terminal.show(page.lead)
    blocks = ((section.title, block) for section in page.sections for block in section.blocks)
    titled = [(f"{part}. {one.title}", one) for part, one in blocks if isinstance(one, Table)]
    _show_tables(titled, result.facts)


def _show_tables(tables: "list[tuple[str, Table]]", facts: dict[str, str]) -> None:
    for title, table in tables:
        terminal.show()
        terminal.show(f"{title}:")
        printing.table(table)
    terminal.show()
    for name, value in facts.items():
        terminal.show(f"{name}: {value}")
