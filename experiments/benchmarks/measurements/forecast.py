"""A forecast by moments beside the compiled runs that it replaces, and how its time grows."""

from collections.abc import Iterator

import mfgfl
from harness.commands import run_warm, set_keys
from harness.options import Options, own_game
from harness.rows import Row, growth, speed_up, within

_COHORTS = {"heart": 0.5, "radon": 0.2, "contraception": 0.2}


def against_runs(options: Options) -> Iterator[Row]:
    runs = options.size(2500, 10)
    for table, cohort in _COHORTS.items():
        for fraction in (1.0, cohort):
            settings = {"data.file": str(options.table(f"{table}.csv")), "training.fraction": fraction}
            game = mfgfl.load_game(own_game(f"{table}_plan"), settings)
            mfgfl.forecast(game, check=2)
            found = mfgfl.forecast(game, check=runs)
            ratios = found.final_server_std / found.check.final_server_std
            excess = (found.risk[-1] - found.least_risk) / (found.check.risk[-1] - found.least_risk)
            note = f"{table}, {fraction:g}: spreads {ratios.min():.3f} to {ratios.max():.3f}, excess risk {excess:.3f}."
            seconds, target = _seconds(game, options), 10 if fraction == 1 else None
            yield speed_up(
                f"{table}, a fraction of {fraction:g}", seconds, f"{runs:,} runs", found.check.seconds, target, note
            )


def chem97(options: Options) -> Iterator[Row]:
    settings = set_keys({"data.file": options.table("chem97.csv"), "training.fraction": 20 / 2410})
    usage = run_warm("forecast", own_game("chem97_schedule"), *settings)
    yield within("forecast Chem97, 20 of 2,410 schools", *usage, 10, 1)


def tenfold(options: Options) -> Iterator[Row]:
    sizes = {"data.generator.clients": options.size(1000, 10), "training.rounds": 10}
    small = mfgfl.load_game(own_game("many_clinics"), sizes | {"training.fraction": 0.2})
    for key, size in sizes.items():
        large = small.updated({key: 10 * size})
        yield growth(f"A forecast at {key} = {10 * size:,}", _seconds(small, options), _seconds(large, options))


def _seconds(game: mfgfl.Game, options: Options) -> float:
    return min(mfgfl.forecast(game).seconds for _ in range(options.repeats(5)))
