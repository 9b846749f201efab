"""The verb `export`."""

import csv
import io
import json
import os
from pathlib import Path
from typing import Any

from mfgfl.errors import InputError
from mfgfl.game.remedies import fewer_rates
from mfgfl.limits import require_feasible
from mfgfl.output import replacing
from mfgfl.replay.solved_rates import equilibrium_of, rates_by_round, replay_warnings, type_by_client
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.joint_plan import JointPlan
from mfgfl.results.result import log_warnings
from mfgfl.verbs.export.spreadsheets import as_text_cell

_BYTES_A_RATE, _SECONDS_A_RATE = 250, 3e-6


def export(result: Equilibrium | Comparison, path: str | os.PathLike[str]) -> None:
    """Write a schedule's actual learning rates ηΛ, by client and round, to a .csv or a .json file.

    A joint plan's file also has the server's step and momentum for each round.
    """
    form = format_of(Path(path))
    write_rates(rate_document(result), Path(path), form)


def format_of(path: Path) -> str:
    if path.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"Cannot tell the format of {path}: end its name in .csv or .json.")
    return path.suffix.lower().removeprefix(".")


def rate_document(result: Any) -> dict[str, Any]:
    """What the JSON file holds."""
    solved = equilibrium_of(result, "export")
    if not isinstance(solved, ScheduleEquilibrium):
        raise InputError(
            "A grid result is a feedback policy, whose rates depend on each client's weights, and its mean rate is "
            'no equilibrium. Solve with solver.engine = "schedule" to export, or replay it with `train --schedule`.'
        )
    game, training = solved.game, solved.game.training
    kinds = {name: kind for name, kind in type_by_client(solved).items() if kind >= 0}
    count = game.round_count * len(kinds) * (1 if solved.shape == "scalar" else len(solved.parameters))
    remedy = f"Plan for fewer rounds or clients.{fewer_rates(game, len(solved.parameters))}"
    require_feasible(
        f"Exporting {count:,} rates", memory=count * _BYTES_A_RATE, seconds=count * _SECONDS_A_RATE, remedy=remedy
    )
    rates = training.step * rates_by_round(solved, game)
    rates = rates[..., 0] if solved.shape == "scalar" else rates
    warnings = replay_warnings(solved)
    log_warnings(tuple(warnings))
    return {
        "objective": solved.objective,
        "shape": solved.shape,
        "rounds": game.round_count,
        "first_round": 0,
        "local_steps": training.steps_per_round,
        "batch": training.batch_rows or "all",
        "base_rate": training.step,
        "parameters": list(solved.parameters),
        "features": _features(solved),
        **_model_keys(solved),
        "averaging": training.averaging,
        **(_joint_keys(solved, rates[:, 0].tolist(), len(kinds)) if isinstance(solved, JointPlan) else {}),
        "notes": _notes(solved),
        "warnings": warnings,
        "learning_rates": {name: rates[:, kind].tolist() for name, kind in kinds.items()},
    }


def _model_keys(result: Equilibrium) -> dict[str, Any]:
    data, is_drawn = result.game.data, result.std[0].max() > 1e-12
    keys = {"start": None if is_drawn else result.server[0].tolist()}
    if data:
        keys |= {"model": data.model_kind, "target": data.target, "classes": result.classes, "l2": data.l2}
    return keys | {"proximal": result.game.training.proximal_strength}


def _joint_keys(plan: JointPlan, first_types_rates: list[float], clients: int) -> dict[str, Any]:
    training = plan.game.training
    fraction = plan.cohort / clients if training.cohort else training.fraction
    keys = {"fraction": fraction, "cohort": plan.cohort, "sampling": training.sampling, "shared": plan.shared}
    keys |= {"expected_risk": plan.final_risk}
    keys |= {"server_step": plan.server_step.tolist(), "server_momentum": plan.server_momentum.tolist()}
    return keys | ({"shared_rates": first_types_rates} if plan.shared else {})


def write_rates(document: dict[str, Any], path: Path, form: str) -> None:
    # Without a byte-order mark, Excel reads UTF-8 as the local code page.
    content = rates_text(document, form).encode("utf-8-sig" if form == "csv" else "utf-8")
    with replacing(path) as stream:
        stream.write(content)


def rates_text(document: dict[str, Any], form: str) -> str:
    if form == "json":
        return json.dumps(document, indent=1) + "\n"
    text, is_scalar = io.StringIO(), document["shape"] == "scalar"
    of_server = [key for key in ("server_step", "server_momentum") if key in document]
    text.write(",".join(["client", "round", *["parameter"] * (not is_scalar), "learning_rate", *of_server]) + "\n")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    parameters = [as_text_cell(name) for name in document["parameters"]]
    for name, by_round in document["learning_rates"].items():
        client = as_text_cell(name)
        for index, rates in enumerate(by_round):
            cells = [(rates,)] if is_scalar else zip(parameters, rates, strict=True)
            servers = [document[key][index] for key in of_server]
            writer.writerows((client, index, *rest, *servers) for rest in cells)
    return text.getvalue()


def _features(result: Equilibrium) -> dict[str, dict[str, float]]:
    if result.features is None or result.feature_mean is None or result.feature_scale is None:
        return {}
    columns = zip(result.features, result.feature_mean.tolist(), result.feature_scale.tolist(), strict=True)
    return {name: {"mean": mean, "scale": scale} for name, mean, scale in columns}


def _notes(result: ScheduleEquilibrium) -> list[str]:
    data, training = result.game.data, result.game.training
    notes = [
        f"Rounds count from 0. A rate holds for a round's {training.steps_per_round} local steps of plain SGD, with "
        "no momentum, and already includes the base rate.",
        f"The server averages the clients' models {'by size' if training.averaging == 'size' else 'uniformly'}, "
        "including those whose rate is 0.",
    ]
    if isinstance(result, JointPlan):
        notes.append(
            "With Δ the averaged move of a round's cohort, the server sets m ← server_momentum · m + Δ and then "
            "w ← w + server_step · m. The momentum m starts at 0."
        )
    if training.proximal_strength:
        notes.append(f"The rate multiplies FedProx's term too, with μ = {training.proximal_strength:g}.")
    if data and not data.has_user_model:
        is_regression = data.model == "linear" or (data.model == "mlp" and result.parameters[-1].endswith("→output"))
        loss = "½ (prediction − y)², so halve an MSE" if is_regression else "the cross-entropy"
        notes.append(f"The loss is a batch's mean of {loss}.")
    if data and data.l2:
        notes.append(f"The l2 penalty is {data.l2:g}/2 times the squared weights, intercepts excepted.")
    if data and data.standardize:
        notes.append(
            "The weights are those of features standardised by the pooled training mean and standard deviation "
            "(dividing by n): (value − mean) / scale, with the numbers in `features`."
        )
    return notes
