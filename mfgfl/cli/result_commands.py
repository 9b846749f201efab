"""The commands that read a saved result or an example: baselines, export, show, plot and examples."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mfgfl.cli.running import (
    JsonOption,
    OutputOption,
    PlotOption,
    ResultArgument,
    SetOption,
    check_outputs,
    deliver,
    next_step,
    print_result,
    require_distinct,
)
from mfgfl.errors import InputError, suggest
from mfgfl.examples import example_paths

_KINDS = (
    "overview, rates, weights, risk or convergence. For a grid also density, map, policy, value or equilibria, for "
    "a comparison distance or clouds, and for a sweep any quantity."
)


def baselines(
    path: ResultArgument,
    game: Annotated[
        str | None, typer.Option("--game", metavar="GAME", help="Train on this game. [default: the result's own]")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Fresh runs of each contender.")] = 20,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test a result's rates in training against tuned baselines."""
    from mfgfl.game.file import load_game
    from mfgfl.game.overrides import parse_assignments
    from mfgfl.results.loading import load_equilibrium
    from mfgfl.verbs.baselines import baselines as verb

    result = load_equilibrium(path)
    changes = parse_assignments(assignments or ())
    changed = None
    if game:
        changed = load_game(game, changes)
    elif changes:
        changed = result.game.updated(changes)
    tables = [one.data.file for one in (result.game, changed) if one and one.data]
    check_outputs([path, Path(game) if game else None, *tables], output, plot)
    report = verb.baselines(result, changed, seeds)
    if result.engine == "schedule":
        step = next_step("export the rates, if the verdict favours them", "export", path, "-o", "rates.json")
    else:
        step = next_step("draw them", "plot", path)
    deliver(report, output, plot, as_json, step)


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
    contender: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of `tune` or `baselines`. [default: the recommendation, or best baseline]"),
    ] = None,
) -> None:
    """Write a result's algorithm and learning rates as CSV or JSON."""
    from mfgfl.results.loading import load
    from mfgfl.verbs.export.document import rate_document
    from mfgfl.verbs.export.export import format_of, rates_text, write_rates

    require_distinct([path], [output])
    chosen = form or (format_of(output) if output else Format.CSV)
    if output and output.suffix.lower() in {f".{other}" for other in Format} - {f".{chosen}"}:
        raise InputError(f"--format {chosen} contradicts the name {output}.")
    result = load(path)
    document = rate_document(result, contender)
    require_distinct([result.game.data.file if result.game.data else None], [output])
    if output:
        write_rates(document, output, chosen)
        which = f", with the contender {document['contender']!r}" if "contender" in document else ""
        print(f"Wrote {output}{which}", file=sys.stderr)
    else:
        sys.stdout.buffer.write(rates_text(document, chosen).encode())
    if chosen == Format.CSV:  # A CSV file has no place for the notes.
        print(*document["notes"], sep="\n", file=sys.stderr)


def show(path: ResultArgument, as_json: JsonOption = False) -> None:
    """Print a saved result's summary."""
    from mfgfl.results.loading import load
    from mfgfl.warnings import log_warnings

    result = load(path)
    log_warnings(result.warnings)
    print_result(result, as_json, next_step("draw it", "plot", path))


def plot(
    path: ResultArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", "--plot", metavar="FILE", help="The figure's file. [default: RESULT.png]"),
    ] = None,
    kind: Annotated[str, typer.Option("--kind", metavar="KIND", help=_KINDS)] = "overview",
    size: Annotated[
        tuple[float, float] | None, typer.Option(metavar="WIDTH HEIGHT", help="The size in inches.")
    ] = None,
    weights: Annotated[
        list[str] | None, typer.Option("--weight", metavar="NAME", help="Show only this weight. Repeatable.")
    ] = None,
) -> None:
    """Draw a saved result as PNG, PDF or SVG."""
    from mfgfl.figures.style import save_figure
    from mfgfl.results.loading import load

    result = load(path)
    output = output or path.with_suffix(".png")
    check_outputs([path], None, output)
    save_figure(result.plot(kind, size=size, weights=weights or None), output)
    print(f"Wrote {output}", file=sys.stderr)


def examples(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The example to print.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the built-in games, or print one's game file."""
    texts = {key: path.read_text(encoding="utf-8") for key, path in example_paths().items()}
    if name is None:
        about = {key: text.splitlines()[0].removeprefix("# ") for key, text in texts.items()}
        print(json.dumps(about) if as_json else "\n".join(f"{key:16}{line}" for key, line in about.items()))
    elif name in texts:
        print(json.dumps({name: texts[name]}) if as_json else texts[name].rstrip())
    else:
        raise InputError(f"There is no example '{name}'. {suggest(name, texts)}")
