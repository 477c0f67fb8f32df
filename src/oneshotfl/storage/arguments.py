"""Letting a function that reads and writes local files take URLs for them."""

import functools
import html
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from oneshotfl.errors import OneShotError, without_secrets
from oneshotfl.files.guards import check_output
from oneshotfl.files.output import write_text
from oneshotfl.storage import Place, as_path, is_url
from oneshotfl.storage.copies import Copies, local_copies
from oneshotfl.storage.outgoing import Outgoing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SEVERAL = {"files", "model"}
_INPUTS = {
    *("data", "train", "test", "calibrate", "validate", "outside", "unused"),
    *("file", "task", "roster", "to", "study", *_SEVERAL),
}
_OUTPUTS = {"output", "report", "csv", "counts", "card"}
_LOCAL_ONLY = {"key", "encoder", "source", "data_dir"}


def takes_urls(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Arguments are known by their names. A folder among `files` is a hub, and is left as it is."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def with_urls(*given: Arguments.args, **options: Arguments.kwargs) -> Result:
        call = signature.bind(*given, **options)
        values, urls = call.arguments, {}
        for name in (name for name in values if name in _INPUTS | _OUTPUTS | _LOCAL_ONLY):
            is_several = name in _SEVERAL and isinstance(values[name], list | tuple | Iterator)
            each = [_plain(one) for one in values[name]] if is_several else [_plain(values[name])]
            if name == "files" and any(map(_is_pattern, each)):
                each, is_several = [found for one in each for found in _matching(one)], True
            each = [as_path(one) if isinstance(one, str) else one for one in each]
            values[name] = each if is_several else each[0]
            if any(map(is_url, each)):
                urls[name] = list(filter(is_url, each))
        if not urls:
            return function(*call.args, **call.kwargs)
        _refuse_misuse(urls, values)
        companions = [".md"] if "card" in signature.parameters and not values.get("card") else []
        with local_copies() as copies, ExitStack() as tidying:
            for name in (name for name in urls if name in _INPUTS):
                values[name] = _fetched(copies, name, values[name])
            outputs = []
            for name in (name for name in urls if name in _OUTPUTS):
                outputs.append(output := _outgoing(copies, values[name], companions))
                tidying.callback(output.clear)
                values[name] = f"{output.path}{'/' * values[name].endswith('/')}"
            result: Result = copies.in_result(function(*call.args, **call.kwargs))
            if report := values.get("report"):
                page = Path(report).read_text(encoding="utf-8")
                write_text(Path(report), copies.named(page, html.escape))
            for output in outputs:
                output.send()
        return result

    return with_urls


def _plain(value: Any) -> Any:
    """A result whose file is in a store stands for that URL."""
    return value.path if is_url(getattr(value, "path", None)) else value


def _is_pattern(value: Any) -> bool:
    return is_url(value) and "*" in value.rpartition("/")[2]


def _matching(value: Any) -> list[Any]:
    """A pattern that matches nothing stays, to be refused as a missing file."""
    if not _is_pattern(value):
        return [value]
    start, _, pattern = value.rpartition("/")
    folder = Place(start)
    names = sorted(name for name in folder.files() if fnmatchcase(name, pattern))
    return [(folder / name).location for name in names] or [value]


def _refuse_misuse(urls: dict[str, list[str]], values: dict[str, Any]) -> None:
    for name in _LOCAL_ONLY & urls.keys():
        raise OneShotError(f"--{name}", "must be on this machine", "Give a path, not a URL")
    # As in zip://rows.csv::data.zip, whose archive is an input too.
    archives = [
        as_path(url.rpartition("::")[2]) for of in urls.values() for url in of if "::" in url
    ]
    for output in (values[name] for name in _OUTPUTS if values.get(name)):
        if output in archives:
            raise OneShotError(without_secrets(output), "is also an input", "Give another path")
        if not is_url(output) and Path(output).is_file():
            check_output(output, *archives)


def _outgoing(copies: Copies, url: str, companions: Sequence[str]) -> Outgoing:
    copies.refuse_as_output(place := Place(url))
    output = Outgoing(place, companions)
    copies.stands_for(output.path, place)
    return output


def _fetched(copies: Copies, name: str, value: Any) -> Any:
    if name != "files" and is_url(value):
        return copies.fetched(Place(value))
    found = []
    for one in [value] if is_url(value) else value:
        if is_url(one) and (place := Place(one)).kind() != "directory":
            found.append(copies.fetched(place))
        else:
            found.append(one)
    return found
