"""The verb `sweep`."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

from mfgfl.errors import InputError, suggest
from mfgfl.game.game import Game, require_game
from mfgfl.progress import showing_progress
from mfgfl.results.result import Origin
from mfgfl.results.sweep import Sweep
from mfgfl.results.sweep_runs import Outcome, gathered_warnings
from mfgfl.signals import TERMINATION, stopping_on
from mfgfl.verbs.compare.compare import require_valid_options
from mfgfl.verbs.sweep.axes import checked_axes, described
from mfgfl.verbs.sweep.forecasts import fair_options
from mfgfl.verbs.sweep.job import EndedRuns, Job, Position, Report, plan_runs, schedule_digest
from mfgfl.verbs.sweep.journal import Journal
from mfgfl.warnings import log_warnings

_VERBS = ("solve", "compare", "train", "forecast")
_CRASHED = "Its worker died, and again when it ran alone. It may have run out of memory, or crashed in a Python loss."

Runner = Callable[[Job, list[Position], Report], EndedRuns]
"""Makes the runs at these positions: on local processes, on a cluster, or in turn in this process."""


def sweep(
    game: Game,
    over: Mapping[str, Iterable[Any]],
    *,
    verb: str = "solve",
    particles: int | None = None,
    replicas: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    output: str | os.PathLike[str] | None = None,
    schedule: Any = None,
    hold: str | None = None,
    budget: int | None = None,
    retune: bool = True,
    follow: bool = False,
) -> Sweep:
    """Run `verb` ("solve", "compare", "train" or "forecast") once for each combination of the values in `over`.

    `over` maps keys such as "cost.effort" to their values, and a value of None removes its key. The game and the values
    may hold lambdas and DataFrames. Such values go by position, as `Loss 1` and `Loss 2`. A sweep has at most 16 keys
    and 100,000 runs. A run that fails raises nothing: the result lists it in `failures`, and its numbers are NaN.

    The runs go to `workers` local processes, by default one a core, or to the Dask `scheduler` at that address. This
    works in a notebook, and in a script with no `if __name__ == "__main__"` guard. With `output`, runs are kept on disk
    as they finish and the result is saved there. The same call then computes only what is missing.

    `particles` and `replicas` go to `compare`, and `schedule` goes to `train` or `forecast`. Without a schedule,
    forecasts are compared at equal cost. `hold` names that cost: "uploads" (the default), "gradients" or "rounds". Each
    forecast gets the rounds that `budget` buys, and the default budget is what the game spends as given. Each also gets
    its own best `training.step`, unless `retune` is false. A swept key is never changed.

    With `follow`, the solves run in turn in this process, along the first key, and each starts from the one before. So
    they stay on one branch of equilibria for as long as it lasts.

    >>> import mfgfl
    >>> mfgfl.sweep(mfgfl.load_game("smooth"), {"cost.effort": [0.1, 0.2, 0.4]})["cost"].shape
    (3, 2)
    """
    require_game(game)
    job = Job(game, checked_axes(over), verb, _options(verb, particles, replicas, schedule), schedule)
    values = {key: described(key, values) for key, values in job.axes.items()}
    runner = _runner(workers, scheduler)
    journal = None if output is None else Journal(Path(output))
    if verb == "forecast":
        job.options |= fair_options(job, hold, budget, retune)
    elif hold is not None or budget is not None or not retune:
        raise InputError(f"hold, budget and retune belong to the verb forecast, and this sweep's is {verb}.")
    if follow:
        _require_followable(verb, workers, scheduler)
        job.options["follow"] = True
    plan = plan_runs(job)
    if follow:
        from mfgfl.verbs.sweep.worker import run_following

        runner = functools.partial(run_following, valid=list(plan.identities))
    if journal and journal.output.resolve() in {path.expanduser().resolve() for path in job.files}:
        raise InputError(f"Cannot write {output}: this sweep also reads it. Choose another name.")

    earlier = journal.earlier_outcomes() if journal else {}
    outcomes = {position: earlier[identity] for position, identity in plan.identities.items() if identity in earlier}
    reused = len(outcomes)
    with _saying_what_is_kept(outcomes, len(plan.identities), journal):
        _compute_missing(job, plan.identities, outcomes, runner, journal)
        every = outcomes | {position: Outcome(error=message) for position, message in plan.refusals.items()}
        in_order = tuple(every[position] for position in sorted(every))
        tables = {outcome.data_sha256 for outcome in in_order if outcome.summary}
        result = Sweep(
            origin=Origin.of(game, tables.pop() if len(tables) == 1 else ""),
            warnings=gathered_warnings(values, in_order),
            verb=verb,
            reused=reused,
            options=job.options,
            over=values,
            outcomes=in_order,
        )
        if journal:
            journal.close_with(result)
    log_warnings(result.warnings)
    return result


def _options(verb: str, particles: int | None, replicas: int | None, schedule: Any) -> dict[str, Any]:
    if verb not in _VERBS:
        raise InputError(f"A sweep cannot run '{verb}'. {suggest(str(verb), _VERBS)}")
    if schedule is not None and verb not in ("train", "forecast"):
        raise InputError(f"schedule belongs to the verbs train and forecast, and this sweep's is {verb}.")
    if verb != "compare":
        if particles is not None or replicas is not None:
            raise InputError(f"particles and replicas belong to the verb compare, and this sweep's is {verb}.")
        return {} if schedule is None else {"schedule": schedule_digest(schedule)}
    require_valid_options(particles, replicas, None)
    counts = {"particles": particles, "replicas": replicas}
    return {name: None if count is None else int(count) for name, count in counts.items()}


def _require_followable(verb: str, workers: int | None, scheduler: str | None) -> None:
    if verb not in ("solve", "compare"):
        raise InputError(f"follow belongs to the verbs solve and compare, and this sweep's is {verb}.")
    if workers not in (None, 1) or scheduler is not None:
        raise InputError("follow solves one game after another in this process, so it takes no workers or scheduler.")


def _runner(workers: int | None, scheduler: str | None) -> Runner:
    if scheduler is None:
        from mfgfl.verbs.sweep.local import run_locally

        if workers is not None and not (isinstance(workers, Integral) and int(workers) >= 1):
            raise InputError(f"workers should be a whole number, at least 1, not {workers!r}.")
        return functools.partial(run_locally, workers=workers)
    if workers is not None:
        raise InputError("Give workers or scheduler, not both: a cluster has its own workers.")
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(f"scheduler should be an address such as tcp://127.0.0.1:8786, not {scheduler!r}.")
    if not find_spec("distributed"):
        raise InputError("A scheduler needs Dask. Install it with: pip install 'mfgfl[dask]'")
    from mfgfl.verbs.sweep.cluster import run_on_cluster

    return functools.partial(run_on_cluster, address=scheduler)


def _compute_missing(
    job: Job,
    identities: dict[Position, str],
    outcomes: dict[Position, Outcome],
    runner: Runner,
    journal: Journal | None,
) -> None:
    """Add each run that `outcomes` lacks to it, and to the journal, as the run ends."""
    missing = [position for position in identities if position not in outcomes]
    if not missing:
        return
    with showing_progress("Starting") as progress:

        def report(running: float) -> None:
            """`running` sums the shares of the runs under way."""
            label = f"Finished {len(outcomes):,} of {len(identities):,} runs:"
            progress.advance_to((len(outcomes) + running) / len(identities), label)

        def compute(positions: list[Position]) -> list[Position]:
            """Returns the runs whose workers died."""
            with closing(runner(job, positions, report)) as ended:
                for position, outcome in ended:
                    if outcome:
                        outcome = dataclasses.replace(outcome, identity=identities[position])
                        if journal:
                            journal.add(outcome)
                        outcomes[position] = outcome
                    report(0.0)
            return [position for position in positions if position not in outcomes]

        report(0.0)
        # A worker can die through no fault of its run: by a kill, or for a neighbour's use of memory.
        for position in compute(missing):
            if compute([position]):
                outcomes[position] = Outcome(error=_CRASHED)


@contextmanager
def _saying_what_is_kept(outcomes: dict[Position, Outcome], count: int, journal: Journal | None) -> Iterator[None]:
    """Say how many runs are kept, however the sweep is stopped: by Ctrl-C, a job's time limit or an error."""
    with stopping_on(TERMINATION):
        try:
            yield
        except BaseException:
            if outcomes:
                fate = (
                    f"Run it again to go on with {journal.output}." if journal else "With no output file, none is kept."
                )
                logging.getLogger("mfgfl").warning("Stopped after %d of %d runs. %s", len(outcomes), count, fate)
            raise
