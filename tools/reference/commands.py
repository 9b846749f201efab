"""The commands, with the texts that `--help` prints."""

from collections.abc import Iterator
from typing import Any, get_type_hints

import typer

from mfgfl.cli.app import app
from tools.reference.markdown import prose, table


def commands_page() -> Iterator[str]:
    yield from ("# Commands", "[Using the commands](../cli.md) covers exit statuses, limits and environment variables.")
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"## mfgfl {name}", prose(command.help))
        yield table(["Argument", "Meaning"], [[f"`{_usage(own)}`", meaning(command, own)] for own in command.params])


def _usage(parameter: Any) -> str:
    flags = ", ".join(flag for flag in parameter.opts if flag.startswith("-"))
    return f"{flags} {parameter.metavar or ''}".strip().replace("|", "/")


def meaning(command: Any, parameter: Any) -> str:
    """From the annotation, since some versions of Click drop an argument's help."""
    text = get_type_hints(command.callback, include_extras=True)[parameter.name].__metadata__[0].help or ""
    return text + (f" [default: {parameter.default}]" if parameter.default and not parameter.required else "")
