"""Printing the hardware, the table and its notes, as Markdown."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from harness.rows import Outcome, Row

_HEADER = ("Name", "Work", "mfgfl", "Against", "Its figure", "Ratio", "Target", "Verdict")


def print_report(outcomes: list[Outcome], judged: bool) -> None:
    lines, notes = [_HEADER], []
    for outcome in outcomes:
        lines += [_cells(outcome.name, row, _verdict(row) if judged else "") for row in outcome.rows]
        if outcome.status != "measured":
            lines.append(_cells(outcome.name, Row(""), outcome.status))
        remarks = [*(row.note for row in outcome.rows), outcome.reason]
        notes += [f"- `{outcome.name}`: {remark}" for remark in remarks if remark]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    print(_hardware(), end="\n\n")
    if not judged:
        print("These sizes only check the benchmarks. The times mean nothing.\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
    print("", *notes, sep="\n")


def _cells(name: str, row: Row, verdict: str) -> tuple[str, ...]:
    ratio = "" if row.ratio is None else f"{row.ratio:.3g}" if row.ratio < 100 else f"{row.ratio:,.0f}"
    return name, row.work, row.ours, row.peer, row.theirs, ratio, row.target, verdict


def _verdict(row: Row) -> str:
    return {True: "met", False: "MISSED", None: ""}[row.met]


def _hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("mfgfl", "numba", "numpy", "scipy"))
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB. Python {platform.python_version()}, {libraries}."
    )
