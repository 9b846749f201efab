"""Making a joint plan, beside tuning FedAvgM alone and all the baselines."""

import resource
import timeit
from collections.abc import Iterator

import mfgfl
from harness.options import Options, own_game
from harness.rows import Row, speed_up, within
from mfgfl.engines.joint.planned_run import PlannedRun
from mfgfl.engines.joint.searching import tuned_start
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import Progress

_TABLES = ("heart", "nba", "radon", "contraception")
_QUICK = {"training.rounds": 1, "training.local_steps": 2}


def joint(options: Options) -> Iterator[Row]:
    for table in options.size(_TABLES, _TABLES[2:3]):
        yield from _plan(table, options)


def _plan(table: str, options: Options) -> Iterator[Row]:
    game = mfgfl.load_game(own_game(f"{table}_plan"), {"data.file": str(options.table(f"{table}.csv"))})
    mfgfl.baselines(mfgfl.solve(game.updated(_QUICK)), seeds=2)  # To compile.
    plan = mfgfl.solve(game := game.updated(options.size({}, _QUICK)))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run = PlannedRun(client_types(game))
    tuning = timeit.timeit(lambda: tuned_start(run, Progress("")), number=1)
    yield within(f"Planning {table}", plan.seconds, peak, 10, 1)
    yield speed_up(f"Planning {table}", plan.seconds, "tuning FedAvgM", tuning)
    yield within("Its baselines", timeit.timeit(lambda: mfgfl.baselines(plan), number=1), peak, 30, None)
