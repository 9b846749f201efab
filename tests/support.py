"""Helpers that tests share."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
CASES = Path(__file__).resolve().parent / "cases"
needs_public_data = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="the public tables are not beside the checkout, in ../shared/data"
)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)
