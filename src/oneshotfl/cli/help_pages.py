"""Plain `--help` pages under headings, with the everyday commands and options first."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: Any = self.commands
        _write(
            formatter,
            (
                (command.rich_help_panel, (name, command.get_short_help_str(formatter.width)))
                for name, command in commands.items()
            ),
        )


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        headings = getattr(self.callback, "headings", {})  # from `options.sharing`
        _write(
            formatter,
            (
                (headings.get(one.name, f"{one.param_type_name.title()}s"), record)
                for one in self.get_params(ctx)
                if (record := one.get_help_record(ctx))
            ),
        )


def _write(formatter: Any, entries: Iterable[tuple[str, tuple[str, str]]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for heading, entry in entries:
        sections.setdefault(heading, []).append(entry)
    for heading, section in sections.items():
        with formatter.section(heading):
            formatter.write_dl(section)
