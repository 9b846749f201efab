"""How long a user waits for the shortest commands, and for the first."""

from collections.abc import Iterator

from harness.commands import first_release, run_cold, run_warm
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
        earlier = run_cold("compare", "clinics", *outputs, source=first_release())
        yield speed_up("Each README's first run, compiling", usage.seconds, "0.1.0", earlier.seconds, 2)
