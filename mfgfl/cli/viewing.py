"""`mfgfl show`, `mfgfl plot` and `mfgfl examples`"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from mfgfl.cli.running import JsonOption, ResultArgument, check_outputs, print_result
from mfgfl.errors import InputError, suggest
from mfgfl.examples import example_paths

_KINDS = (
    "overview, rates, weights, risk or convergence. For a grid also density, map, policy, value or equilibria, for "
    "a comparison distance or clouds, and for a sweep any quantity."
)


def show(path: ResultArgument, as_json: JsonOption = False) -> None:
    """Print a saved result's summary."""
    from mfgfl.cli.next_steps import next_step
    from mfgfl.results.loading import load
    from mfgfl.results.result import log_warnings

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
