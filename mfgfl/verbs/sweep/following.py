"""Running a sweep's solves in turn in this process, each from the one before, to follow a branch of equilibria."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.result import Result
from mfgfl.results.sweep import Outcome
from mfgfl.verbs.sweep.job import Job, Position
from mfgfl.verbs.sweep.worker import attempt, solved_run
from mfgfl_solvers.runtime.threads import thread_count


def run_following(
    job: Job, valid: list[Position], _: bytes, wanted: list[Position], report: Callable[[float], None]
) -> Generator[tuple[Position, Outcome | None], None, None]:
    """Along the first swept key. Each such line starts from the first solution of the line before.

    A kept run holds no solution, so it is solved again for the sake of those after it.
    """
    guess = line_start = line = None
    has_line_start = False
    for position in sorted(valid, key=lambda position: position[::-1]):
        if position[1:] != line:
            line = position[1:]
            guess = line_start
            has_line_start = False
        outcome, result = attempt(partial(_run, job, position, guess), thread_count())
        solved = getattr(result, "equilibrium", result)
        if isinstance(solved, Equilibrium) and solved.converged:
            guess = solved
            line_start = line_start if has_line_start else solved
            has_line_start = True
        if position in wanted:
            yield position, outcome


def _run(job: Job, position: Position, guess: Equilibrium | None) -> tuple[Result, dict[str, Any]]:
    return solved_run(job, job.loaded(job.game_at(position)), guess), {}
