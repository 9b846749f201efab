"""What a benchmark is told about the run, and where its games are."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from harness.rows import Skipped

BENCHMARKS = Path(__file__).resolve().parents[1]
REPOSITORY = BENCHMARKS.parents[1]
_CASES = REPOSITORY / "tests" / "cases"

Size = TypeVar("Size")


@dataclass(frozen=True)
class Options:
    quick: bool
    data: Path

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def repeats(self, full: int) -> int:
        return self.size(full, 1)

    def table(self, name: str) -> Path:
        if not (self.data / name).is_file():
            raise Skipped(f"There is no {name} in {self.data}. Name its folder with --data.")
        return self.data / name


def own_game(name: str) -> Path:
    return BENCHMARKS / "games" / f"{name}.toml"


def case(name: str) -> Path:
    return _CASES / f"{name}.toml"


def expected_of(name: str) -> dict[str, Any]:
    return json.loads((_CASES / "expected.json").read_text())[name]
