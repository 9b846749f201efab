"""Making a plan of a real run: beside the latest release, on top of SCAFFOLD, and for long runs."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import mfgfl
from harness.commands import LATEST_RELEASE, release, run_warm, set_keys
from harness.options import Options, case, own_game
from harness.rows import Row, growth, speed_up, within

_TABLES = ("heart", "nba", "radon", "contraception")
_QUICK = {"training.rounds": 1, "training.local_steps": 2}


def joint(options: Options) -> Iterator[Row]:
    """Both plans are scored by today's code, on the same fresh seeds."""
    for table in options.size(_TABLES, _TABLES[2:3]):
        settings = {"data.file": options.table(f"{table}.csv"), **options.size({}, _QUICK)}
        plans = []
        for source in (None, options.size(release(LATEST_RELEASE), None)):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "plan.h5")
                usage = run_warm("solve", own_game(f"{table}_plan"), *set_keys(settings), "-o", path, source=source)
                plans.append(mfgfl.load(path))
            if not source:
                yield within(f"solve {table}", *usage, 10, 1)
        ours, theirs = plans
        yield speed_up(f"Planning {table}", ours.seconds, LATEST_RELEASE, theirs.seconds, 0.5)
        own, other = (mfgfl.forecast(plan.game, plan).excess_risk for plan in plans)
        most = 1 + 2 * ours.objective_error / own
        yield Row(
            "Its excess risk",
            f"{own:.3g}",
            LATEST_RELEASE,
            f"{other:.3g}",
            own / other,
            f"≤ {most:.2f}",
            own / other <= most,
        )


def on_scaffold(options: Options) -> Iterator[Row]:
    settings = {"data.file": str(options.table("contraception.csv")), "training.algorithm": "scaffold"}
    game = mfgfl.load_game(own_game("contraception_plan"), settings | options.size({"training.rounds": 40}, _QUICK))
    for is_shared in options.size((True, False), (True,)):
        plan = mfgfl.solve(game.updated({"control.shared": is_shared}))
        found = mfgfl.baselines(plan, seeds=options.size(1000, 2))
        own, best = (found.excess_risk[name] for name in ("schedule", found.best_baseline))
        target, met = ("no loss", found.outcome != "loses") if is_shared else ("≤ 0.9", own <= 0.9 * best)
        work = f"Excess risk of a {'shared plan' if is_shared else 'plan by client'} on SCAFFOLD"
        yield Row(
            work, f"{own:.3g} in {plan.seconds:.0f} s", found.best_baseline, f"{best:.3g}", own / best, target, met
        )


def tenfold(options: Options) -> Iterator[Row]:
    for algorithm in options.size(("fedavg", "scaffold"), ()):
        game = mfgfl.load_game("joint_plan", {"training.algorithm": algorithm, "training.local_steps": 4})
        mfgfl.solve(game.updated(_QUICK))  # To compile.
        small, large = (mfgfl.solve(game.updated({"training.rounds": rounds})).seconds for rounds in (10, 100))
        yield growth(f"Planning 100 rounds of {algorithm}", small, large)


def fleet(options: Options) -> Iterator[Row]:
    if not options.quick:
        usage = run_warm("solve", case("fleet"), "--set=training.rounds=1000")
        yield within("A shared plan of 1,000 rounds for 100,000 clients", *usage, None, 2)
