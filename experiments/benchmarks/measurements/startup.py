"""How long a user waits for the shortest commands, and for the first."""

from collections.abc import Iterator

from harness.commands import LATEST_RELEASE, release, run_cold, run_warm
from harness.options import Options
from harness.rows import Row, speed_up, within


def help_text(options: Options) -> Iterator[Row]:
    yield within("mfgfl --help", *min(run_warm("--help") for _ in range(options.repeats(5))), 0.3, None)


def warm_solve(options: Options) -> Iterator[Row]:
    yield within("mfgfl solve smooth", *min(run_warm("solve", "smooth") for _ in range(options.repeats(3))), 2, None)


def first_run(options: Options) -> Iterator[Row]:
    run, cache = options.size((run_cold, "compiling"), (run_warm, "warm"))
    smaller = options.size([], ["--set=grid.points=33", "--particles=500", "--replicas=100"])
    outputs = ["-o", "result.h5", "--plot", "result.png"]
    usage = run("compare", "first_run", *outputs, *smaller)
    yield within(f"The README's first run, {cache}", *usage, 45, None)
    if not options.quick:
        earlier = run_cold("compare", "first_run", *outputs, source=release(LATEST_RELEASE))
        yield speed_up("The same, beside the release", usage.seconds, LATEST_RELEASE, earlier.seconds, 1.4)
