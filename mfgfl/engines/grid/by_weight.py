"""Solving a separable game one weight at a time, and joining the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mfgfl.engines.description import described_types
from mfgfl.engines.grid.equilibria import MOST_EQUILIBRIA
from mfgfl.engines.grid.history import stacked_by_weight
from mfgfl.engines.grid.joint_arrays import joint_arrays, shared_time_count
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.engines.grid.solved_policy import mean_field_of, path_fields
from mfgfl.engines.grid.solving import Study, TooFewSteps
from mfgfl.errors import InputError
from mfgfl.limits import require_feasible
from mfgfl.problem.by_weight import types_of_weight
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.feedback import GridEquilibrium, SeparableEquilibrium
from mfgfl.results.tables import listed
from mfgfl.results.warning_codes import codes_of
from mfgfl.warnings import Code
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.runtime.arrays import Integers
from mfgfl_solvers.runtime.work import Bytes, Seconds

Find = Callable[[Study, MeanField | None], list[GridEquilibrium]]
"""From a game on one grid and a guess, its equilibria. The best comes first."""

_ADDED = ("cost", "risk", "running_loss", "exploitability", "cost_error", "cost_error_by_source")
_SIDE_BY_SIDE = (
    *("mean", "std", "mean_rate", "rate_std", "server", "mean_gradient", "marginal_origin", "marginal_spacing"),
    *("final_mean_error", "final_std_error", "final_mean_error_by_source", "final_std_error_by_source"),
)


def find_by_weight(find: Find, study: Study, guess: MeanField | None) -> list[SeparableEquilibrium]:
    """An equilibrium of the whole is one of each weight's. The best comes first.

    The costs add up, so the weights share `grid.accuracy`. The flat ones go first, and leave what they do not need of
    it to the steep ones.
    """
    types = study.types
    accuracy = types.game.grid.accuracy
    found: dict[int, list[GridEquilibrium]] = {}
    refusals: list[TooFewSteps] = []
    share_left = 1.0
    for weight, part in studies_by_weight(study, _flattest_first(study), "Solving"):
        share = share_left / (len(types.parameters) - len(found))
        own_guess = guess and MeanField(guess.times, guess.paths[..., [weight]])
        try:
            found[weight] = find(replace(part, cost_share=share), own_guess)
        except TooFewSteps as refusal:
            refusals.append(refusal)
            continue
        except InputError as refusal:
            raise InputError(f"For the weight {types.parameters[weight]}: {refusal}") from None
        error = found[weight][0].cost_error
        share_left -= min(error.max() / accuracy, share) if accuracy and error is not None else share
    if refusals:
        raise max(refusals, key=lambda refusal: refusal.needed)
    return [_joined(types, parts) for parts in _best_combinations([found[weight] for weight in sorted(found)])]


def studies_by_weight(study: Study, weights: Iterable[int], label: str) -> Iterator[tuple[int, Study]]:
    """The progress shown is the count of weights, since each one's own would flicker past."""
    types = study.types
    count = len(types.parameters)
    saved_times = shared_time_count(types)
    require_feasible(
        f"A grid for each of {count:,} weights",
        memory=count * len(types.names) * saved_times * Bytes.SAVED_WEIGHT,
        seconds=count * Seconds.SOLVED_WEIGHT,
        remedy='Use fewer weights or grid.saved_times, or set solver.engine = "schedule".',
    )
    study.progress.label = f"{label} {count:,} weights, one at a time"
    for done, weight in enumerate(weights):
        study.progress.advance_to(done / count)
        part = types_of_weight(types, weight)
        part.shared_times = saved_times
        yield weight, Study.of(part, Progress(""))


def joined_warnings(names: Sequence[str], by_weight: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Each kind of warning once, in the words of the first weight that has it. One that all share stays as it is."""
    shared = [warning for warning in by_weight[0] if all(warning in own for own in by_weight)]
    texts: dict[Code, dict[str, list[str]]] = {}
    for name, own in zip(names, by_weight, strict=True):
        for warning, code in zip(own, codes_of(own), strict=True):
            if warning not in shared:
                texts.setdefault(code, {}).setdefault(name, []).append(warning)
    joined = []
    for code, by_name in texts.items():
        first, *others = by_name
        likewise = f" The like holds for {len(others):,} more: {listed(others)}." if others else ""
        joined.append(code(f"For the weight {first}: {' '.join(by_name[first])}{likewise}"))
    return (*shared, *joined)


def _flattest_first(study: Study) -> Integers:
    """By the steepest gradient about the start."""
    types = study.types
    width = types.population.start_std + types.noise.max(axis=0) * np.sqrt(types.game.duration)
    points = types.population.start_mean[:, None] + np.outer(width, [-1, 1])
    gradients = np.hstack([loss.gradient_at(points.T).T for loss in types.game.formulas().values()])
    return np.argsort(np.abs(gradients).max(axis=1), kind="stable")


def _best_combinations(found: list[list[GridEquilibrium]]) -> list[tuple[GridEquilibrium, ...]]:
    """Those that are unstable in the fewest weights, and among them the least costly."""

    def rank(parts: tuple[GridEquilibrium, ...]) -> tuple[int, float]:
        return sum(not part.stable for part in parts), sum(float(part.share @ part.cost) for part in parts)

    best: list[tuple[GridEquilibrium, ...]] = [()]
    for choices in found:
        best = [(*parts, part) for parts in best for part in choices]
        if len(choices) > 1:
            best = sorted(best, key=rank)[:MOST_EQUILIBRIA]
    return best


def _joined(types: ClientTypes, parts: tuple[GridEquilibrium, ...]) -> SeparableEquilibrium:
    fields: dict[str, Any] = {}
    for name in (*_ADDED, *_SIDE_BY_SIDE):
        by_weight = [getattr(part, name) for part in parts]
        if all(own is not None for own in by_weight):
            fields[name] = sum(by_weight) if name in _ADDED else np.concatenate(by_weight, axis=-1)
    if "cost_error" in fields:
        fields["error_source"] = parts[0].error_source
    if len(parts) <= MOST_WEIGHTS:
        fields |= joint_arrays(types, parts)
    least_settled = max(parts, key=lambda part: (not part.converged, part.residual / part.tolerance))
    joined = SeparableEquilibrium(
        **described_types(types),
        **fields,
        **_answered_fields(parts),
        # In its own game, each weight is the first.
        by_weight={part.parameters[0]: replace(part, parameters=("w1",)) for part in parts},
        warnings=joined_warnings(types.parameters, [part.warnings for part in parts]),
        engine="grid",
        converged=least_settled.converged,
        tolerance=least_settled.tolerance,
        residuals=least_settled.residuals,
        eigenvalue=float(np.max([part.eigenvalue for part in parts])),
        seconds=0.0,
        steps=max(part.steps for part in parts),
        scheme="high_order" if all(part.scheme == "high_order" for part in parts) else "monotone",
        refinement=max(part.refinement or 1.0 for part in parts),
        time=parts[0].time,
        compared_time=parts[0].compared_time,
        marginal_mass=stacked_by_weight([part.marginal_mass[:, :, 0] for part in parts]),
    )
    return _judged_as_a_whole(joined, types.game.grid.accuracy)


def _answered_fields(parts: tuple[GridEquilibrium, ...]) -> dict[str, Any]:
    """At the steps of the weight that takes the most."""
    times = max((part.step_time for part in parts), key=len)
    by_weight = [mean_field_of(part) for part in parts]
    channels = max(own.paths.shape[1] for own in by_weight)
    paths = np.concatenate([own.paths_at(times / times[-1], channels) for own in by_weight], axis=-1)
    return path_fields(times, paths)


def _judged_as_a_whole(result: SeparableEquilibrium, accuracy: float | None) -> SeparableEquilibrium:
    """A weight may miss its share of the accuracy, where the others leave room for that."""
    errors = (result.cost_error, result.final_mean_error, result.final_std_error)
    if not (accuracy and all(error is not None and error.max() <= accuracy for error in errors)):
        return result
    coded = zip(result.warnings, result.warning_codes, strict=True)
    return replace(result, warnings=tuple(warning for warning, code in coded if code is not Code.ACCURACY_NOT_MET))
