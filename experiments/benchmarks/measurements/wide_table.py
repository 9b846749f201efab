"""Whole commands on a table with over a thousand weights, where scoring each round costs more than training it."""

from collections.abc import Iterator

from harness.commands import run_warm, set_keys
from harness.options import Options, own_game
from harness.rows import Row, within

_MOST_GIGABYTES = 1.2


def train(options: Options) -> Iterator[Row]:
    rounds = options.size(1000, 3)
    usage = run_warm("train", own_game("insteval"), *_settings(options), f"--set=training.rounds={rounds}")
    yield within(f"train InstEval for {rounds:,} rounds", *usage, 15, _MOST_GIGABYTES)


def forecast(options: Options) -> Iterator[Row]:
    runs = options.size(50, 2)
    usage = run_warm("forecast", own_game("insteval"), *_settings(options), f"--runs={runs}")
    yield within(f"forecast InstEval from {runs} runs of 10 rounds", *usage, 10, _MOST_GIGABYTES)


def _settings(options: Options) -> list[str]:
    return set_keys({"data.file": options.table("insteval.csv")})
