"""The rows of the table, and how each kind is judged."""

from dataclasses import dataclass
from typing import Literal

_MOST_GROWTH = 12


class Skipped(Exception):
    """This machine lacks something that the benchmark needs."""


@dataclass(frozen=True)
class Row:
    work: str
    ours: str = ""
    peer: str = ""
    theirs: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None
    note: str = ""


@dataclass(frozen=True)
class Outcome:
    name: str
    rows: list[Row]
    status: Literal["measured", "skipped", "failed"] = "measured"
    reason: str = ""


def speed_up(work: str, ours: float, peer: str, theirs: float, target: float | None = None, note: str = "") -> Row:
    wanted, met = (f"≥ {target:,}", theirs / ours >= target) if target else ("", None)
    return Row(work, duration(ours), peer, duration(theirs), theirs / ours, wanted, met, note)


def growth(work: str, small: float, large: float, note: str = "") -> Row:
    ratio = large / small
    return Row(
        work, duration(large), "a tenth", duration(small), ratio, f"≤ {_MOST_GROWTH}", ratio <= _MOST_GROWTH, note
    )


def within(work: str, seconds: float, peak_bytes: int, most_seconds: float | None, most_gigabytes: float | None) -> Row:
    limits = {"s": (seconds, most_seconds), "GB": (peak_bytes / 1e9, most_gigabytes)}
    return Row(
        work,
        f"{duration(seconds)}, {peak_bytes / 1e9:.2f} GB",
        target=", ".join(f"< {most:g} {unit}" for unit, (_, most) in limits.items() if most),
        met=all(used < most for used, most in limits.values() if most) if most_seconds or most_gigabytes else None,
    )


def duration(seconds: float) -> str:
    return (
        f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s" if seconds < 999 else f"{seconds:,.0f} s"
    )
