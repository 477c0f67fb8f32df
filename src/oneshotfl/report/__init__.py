"""Results as one self-contained HTML page, with no script and nothing to fetch, and as CSV."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.names import printable
from oneshotfl.common.wording import percent
from oneshotfl.report import blocks
from oneshotfl.report.blocks import Page
from oneshotfl.storage.guards import Kind, check_distinct, check_output
from oneshotfl.storage.output import PathLike, csv_text, write_text

Records = Sequence[Mapping[str, object]]


@dataclass(frozen=True)
class Outputs:
    """Where `--report` and `--csv` go, checked before the work starts."""

    report: Path | None
    csv: Path | None

    @classmethod
    def checked(cls, report: PathLike | None, csv: PathLike | None, *inputs: object) -> "Outputs":
        page = None if report is None else check_output(report, Kind.PAGE, *inputs)
        table = None if csv is None else check_output(csv, Kind.FIGURES, *inputs)
        check_distinct(page, table)
        return cls(page, table)

    def write(self, page: Callable[[], Page], records: Callable[[], Records]) -> None:
        """Each is built only if asked for: both grow with the square of the classes."""
        if self.report is not None:
            write_text(self.report, render(page()))
        if self.csv is not None:
            write_text(self.csv, records_csv(records()))


def records_csv(records: Records) -> str:
    header = list(dict.fromkeys(name for record in records for name in record))
    return csv_text(header, ([record.get(name) for name in header] for record in records))


def _png(pixels: NDArray[np.uint8]) -> str:
    from PIL import Image

    Image.fromarray(pixels).save(stream := io.BytesIO(), "png")
    return base64.b64encode(stream.getvalue()).decode()


def render(page: Page) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "percent": percent,
        "png": _png,
        "kind": lambda block: type(block).__name__,
    }
    template = environment.get_template("page.html")
    return template.render(page=page, geometry=blocks, version=version("oneshotfl"))
