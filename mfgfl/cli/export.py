"""`mfgfl export`"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mfgfl.cli.running import ResultArgument, require_distinct
from mfgfl.errors import InputError


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"


def export(
    path: ResultArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write. [default: standard output]")
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", metavar="csv|json", help="The file's format. [default: by FILE's ending, or csv]"),
    ] = None,
) -> None:
    """Write a schedule's learning rates as CSV or JSON."""
    from mfgfl.results.loading import load_equilibrium
    from mfgfl.verbs.export.export import format_of, rate_document, rates_text, write_rates

    require_distinct([path], [output])
    chosen = form or (format_of(output) if output else Format.CSV)
    if output and output.suffix.lower() in {f".{other}" for other in Format} - {f".{chosen}"}:
        raise InputError(f"--format {chosen} contradicts the name {output}.")
    result = load_equilibrium(path)
    require_distinct([result.game.data.file if result.game.data else None], [output])
    document = rate_document(result)
    if output:
        write_rates(document, output, chosen)
        print(f"Wrote {output}", file=sys.stderr)
    else:
        sys.stdout.buffer.write(rates_text(document, chosen).encode())
    if chosen == Format.CSV:  # It has no place for them.
        print(*document["notes"], sep="\n", file=sys.stderr)
