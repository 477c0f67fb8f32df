"""The command line: a thin shell over the functions of the same names.

The library is imported only when a command runs, so that `--help` answers at once.
"""

import io
import runpy
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from oneshotfl.cli import (
    deployment,
    evaluation,
    explaining,
    help_pages,
    lab,
    receiver,
    site,
    terminal,
    trust,
)
from oneshotfl.common import progress
from oneshotfl.common.errors import OneShotError, OneShotWarning

_COMMANDS: dict[str, tuple[Callable[..., None], ...]] = {
    "Start": (lab.demo, site.init, lab.simulate),
    "At a site": (site.check, site.train, site.inspect),
    "At the receiver": (receiver.combine, evaluation.merge, receiver.contributions),
    "With a model": (receiver.predict, explaining.adapt, evaluation.evaluate, explaining.explain),
    "Deploy": (receiver.distill, deployment.export, site.encoder),
    "Send and protect files": (
        deployment.publish,
        deployment.catalog,
        trust.keygen,
        trust.encrypt,
        trust.decrypt,
        trust.request,
        trust.release,
        trust.audit,
    ),
    "Experiment": (lab.split, lab.study, lab.dataset),
}

app = typer.Typer(
    cls=help_pages.Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for heading, commands in _COMMANDS.items():
    for command in commands:
        app.command(cls=help_pages.Command, rich_help_panel=heading)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"oneshotfl {version('oneshotfl')}")
        raise typer.Exit


@app.callback()
def _options(
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="Run your own code, to add methods or networks."),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """One-shot federated learning: each site trains once and sends one file.

    Sites run check and train. The receiver runs combine, then predict, evaluate or distill.
    """
    for path in plugin or []:
        if not Path(path).is_file():
            raise OneShotError(path, "is not a file", "Give the path of a Python file")
        sys.path.append(str(Path(path).resolve().parent))  # for its own imports
        runpy.run_path(path)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names survive a redirect in any locale, and a full disk shows while it can be reported.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # Leaving by an exception lets partial files and copies of data be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with warnings.catch_warnings(), progress.shown_by(terminal.ProgressBars()):
        warnings.simplefilter("default", OneShotWarning)
        # The readers say what matters of a file, and name it; these libraries do neither.
        warnings.filterwarnings("ignore", module=r"PIL|pydicom|openpyxl")
        warnings.showwarning = lambda message, *_, **__: terminal.tell(f"warning: {message}")
        try:
            app(arguments, prog_name="oneshotfl")
        except OneShotError as error:
            first, *details = error.lines()
            for line in (f"error: {first}", *details):
                terminal.tell(line)
            sys.exit(2)
        except OSError as error:
            subject = error.filename or "output"
            terminal.tell(
                f"error: {subject}: {error.strerror or error}. Check the disk and the path."
            )
            sys.stdout = None  # or Python would fail to flush it once more on its way out
            sys.exit(2)
