"""Measure mfgfl beside its peers and its targets. Needs Linux, and an otherwise idle machine.

The peers are installed on first use, into environments of their own under .venv beside this file.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.catalogue import NAMES, measure
from harness.options import REPOSITORY, Options
from harness.report import print_report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(NAMES)}.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a name, or its part before the dot (default: all)")
    parser.add_argument("--quick", action="store_true", help="check the benchmarks at tiny sizes, and judge nothing")
    parser.add_argument("--data", type=Path, default=REPOSITORY.parent / "shared" / "data", help="the public tables")
    arguments = parser.parse_args()
    options = Options(arguments.quick, arguments.data.resolve())

    chosen: list[str] = []
    for wanted in arguments.names:
        matches = [name for name in NAMES if wanted in (name, name.partition(".")[0])]
        chosen += matches or parser.error(f"there is no benchmark '{wanted}'. The names are {', '.join(NAMES)}")
    # A quick run's times mean nothing, so its benchmarks may share the cores.
    with ThreadPoolExecutor(2 if options.quick else 1) as pool:
        outcomes = list(pool.map(lambda name: measure(name, options), dict.fromkeys(chosen or NAMES)))
    print_report(outcomes, judged=not options.quick)
    return int(any(outcome.status == "failed" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
