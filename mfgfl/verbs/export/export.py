"""The verb `export`, and its two file formats."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import Any

from mfgfl.errors import InputError
from mfgfl.output import replacing
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.tuned import Tuned
from mfgfl.verbs.export.document import rate_document
from mfgfl_solvers.planning.plan import SERVER_CONSTANTS

# A solved plan of these keeps the columns that programs already read.
_PLAIN_ALGORITHMS = ("fedsgd", "fedavg", "fedavgm", "fedprox")
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?"
)
# What begins with a letter and is still converted: truth values, missing values, dates, and amounts of money.
_CONVERTED = re.compile(
    r"true|false|wahr|falsch|vrai|faux|verdadero|verdadeiro|falso|vero|waar|onwaar|истина|ложь"
    rf"|na|n/a|nan|null|none|inf|infinity|({_MONTHS})[\W\d]*\d.*|(r\$?|kr\.?|chf|eur|usd) ?[\d.,]+",
    re.IGNORECASE | re.DOTALL,
)


def export(
    result: Equilibrium | Comparison | Tuned | Baselines, path: str | os.PathLike[str], contender: str | None = None
) -> None:
    """Write a result's algorithm, and its actual learning rates ηΛ by client and round, to a .csv or a .json file.

    `result` is a schedule or plan of `solve`, or a result of `tune` or `baselines`. `contender` names one of theirs,
    and is by default the recommendation or the best baseline. A result with [privacy] needs a .json file.
    """
    form = format_of(Path(path))
    write_rates(rate_document(result, contender), Path(path), form)


def format_of(path: Path) -> str:
    if path.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"Cannot tell the format of {path}: end its name in .csv or .json.")
    return path.suffix.lower().removeprefix(".")


def write_rates(document: dict[str, Any], path: Path, form: str) -> None:
    # Without a byte-order mark, Excel reads UTF-8 as the local code page.
    content = rates_text(document, form).encode("utf-8-sig" if form == "csv" else "utf-8")
    with replacing(path) as stream:
        stream.write(content)


def rates_text(document: dict[str, Any], form: str) -> str:
    if form == "json":
        return json.dumps(document, indent=1) + "\n"
    if "privacy" in document:
        raise InputError(
            "A CSV file cannot hold the clip, noise and cohorts of [privacy], and the rates alone are not private. "
            "Export JSON, as with -o rates.json."
        )
    text = io.StringIO()
    is_scalar = document["shape"] == "scalar"
    columns = _columns_by_round(document)
    header = ["client", "round", *["parameter"] * (not is_scalar), "learning_rate", *map(as_text_cell, columns)]
    csv.writer(text, lineterminator="\n").writerow(header)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    parameters = [as_text_cell(name) for name in document["parameters"]]
    listed = [(as_text_cell(name), own) for name, own in document["learning_rates"].items()]
    for client, by_round in listed or [("", document["shared_rates"])]:
        for index, rates in enumerate(by_round):
            cells = [(rates,)] if is_scalar else zip(parameters, rates, strict=True)
            of_round = [values[index] for values in columns.values()]
            writer.writerows((client, index, *rest, *of_round) for rest in cells)
    return text.getvalue()


def _columns_by_round(document: dict[str, Any]) -> dict[str, list[Any]]:
    columns: dict[str, Any] = {key: document[key] for key in SERVER_CONSTANTS if key in document}
    if "contender" in document or document["algorithm"] not in _PLAIN_ALGORITHMS:
        columns |= {"algorithm": as_text_cell(document["algorithm"]), **document["settings"]}
        if document["epochs"]:
            columns["epochs"] = document["epochs"]
    return {key: own if isinstance(own, list) else [own] * document["rounds"] for key, own in columns.items()}


def as_text_cell(name: str) -> str:
    """Keep a name text when a spreadsheet opens the file, by a leading apostrophe where it would be converted.

    Quotes stop no conversion, and ="…" is itself a formula.
    """
    is_ordinary = name[:1].isalpha() and not _CONVERTED.fullmatch(name.strip())
    return name if is_ordinary else f"'{name}"
