"""An export's notes: what a program must do for its numbers to hold."""

from collections.abc import Iterator
from typing import Any

from mfgfl.game.data_settings import Data
from mfgfl.game.training_settings import ALGORITHMS
from mfgfl.results.tables import printable, rounded_up

_PLAIN_SGD = "plain SGD, with no momentum"
_LOCAL_STEPS = {
    "fedprox": "SGD along the gradient + proximal · (w_k − w), where w is the server's model",
    "scaffold": "SGD along the gradient − c_k + c",
    "perfedavg": "SGD along Per-FedAvg's gradient, which is taken after an adaptation step of inner_step",
}
_SECOND_MOMENTS = {
    "fedadam": "server_beta2 · v + (1 − server_beta2) · Δ²",
    "fedyogi": "v − (1 − server_beta2) · Δ² · sign(v − Δ²)",
    "fedadagrad": "v + Δ²",
}
_FAIR = "also weighs each by its loss to the power q, and shortens their sum as q-FedAvg does, with L = lipschitz"
_REWEIGHTING = {
    "fednova": "divides each move by its client's steps, and multiplies their average by the average steps",
    "qfedsgd": _FAIR,
    "qfedavg": _FAIR,
}


def notes_on(document: dict[str, Any], data: Data | None) -> list[str]:
    notes = [*_contents(document), *_rules(document), *_cohorts(document), *_guarantee(document)]
    return [*notes, *_model(document, data)] if data else notes


def _contents(document: dict[str, Any]) -> Iterator[str]:
    if "contender" in document:
        yield f"This is the contender {document['contender']!r}, which runs {printable(document['algorithm'])}."
    if not document["learning_rates"]:
        yield (
            "All clients have the same rates, and they are too many to list. The rates stand once: in shared_rates, "
            "or in a CSV file with no client."
        )


def _rules(document: dict[str, Any]) -> Iterator[str]:
    name = document["algorithm"]
    is_built_in = name in ALGORITHMS
    work = f"{document['epochs']} shuffled epochs" if document["epochs"] else f"{document['local_steps']} local steps"
    rule = _LOCAL_STEPS.get(name, _PLAIN_SGD) if is_built_in else "the algorithm's client rule"
    yield f"Rounds count from 0. A rate holds for a round's {work} of {rule}, and already includes the base rate."
    weighing = "by size" if document["averaging"] == "size" else "uniformly"
    if not is_built_in:
        yield (
            f"{printable(name)} has rules in Python, which this file cannot hold. The clients' shares go {weighing}, "
            "and server_step multiplies the server rule's direction."
        )
        if "server_momentum" in document["settings"]:
            yield "If it has no server rule of its own, that direction is m ← server_momentum · m + Δ, from m = 0."
        return
    reweighting = f" But it first {_REWEIGHTING[name]}." if name in _REWEIGHTING else ""
    if "privacy" not in document:
        yield f"The server averages the clients' models {weighing}, including those whose rate is 0.{reweighting}"
    if name == "fedprox":
        yield f"The rate multiplies FedProx's term too, with μ = {document['proximal']:g}."
    if name == "scaffold":
        yield (
            "After its steps a client sets c_k ← c_k − c − (w_k − w) / (the sum of its steps' rates), but keeps c_k "
            "where its rate is 0. Each c_k starts at 0, and c is their average over all clients, in the cohort or not."
        )
    yield from _server(name, document)


def _server(name: str, document: dict[str, Any]) -> Iterator[str]:
    move = "noisy mean" if "privacy" in document else "averaged move"
    opening = f"With Δ the {move} of a round's cohort, the server sets"
    if name in _SECOND_MOMENTS:
        yield (
            f"{opening} m ← server_momentum · m + (1 − server_momentum) · Δ, v ← {_SECOND_MOMENTS[name]}, and then "
            "w ← w + server_step · m / (√v + server_epsilon). At the start m is 0, and v is server_epsilon²."
        )
    elif "server_step" in document:
        yield f"{opening} m ← server_momentum · m + Δ and then w ← w + server_step · m. The momentum m starts at 0."


def _cohorts(document: dict[str, Any]) -> Iterator[str]:
    if privacy := document.get("privacy"):
        draw = "Each round's cohort has expected_cohort seats, drawn as `sampling` says"
        if privacy["joining_probability"]:
            draw = "Each client joins each round by itself with the joining_probability, however many are connected"
        yield f"{draw}. `fraction` is a share of the population, {privacy['population']:,} clients."
    elif document.get("sampling") == "poisson":
        yield "Each client joins each round by itself, with the probability cohort / clients. If none does, Δ is 0."
    if late := document.get("stragglers"):
        yield f"The rates suit a fleet in which {late:.0%} of a cohort are late. Nobody is made late on purpose."


def _guarantee(document: dict[str, Any]) -> Iterator[str]:
    if not (privacy := document.get("privacy")):
        return
    yield (
        "Clients count equally. The server shortens each one's move, over all weights, to a length of at most `clip`, "
        "and counts one that is missing or not finite as 0. To each weight of their sum, even an empty one, it adds "
        "Gaussian noise with the standard deviation noise_multiplier · clip. Δ is that over expected_cohort, never "
        "over the number drawn."
    )
    if privacy["epsilon"] is None:
        yield "There is no noise, so the run is NOT private."
        return
    yield (
        f"One such run has ε ≤ {rounded_up(privacy['epsilon'])} at δ = {privacy['delta']:g} for each whole client, if "
        "its cohorts and noise stay secret and follow from no seed. The rates alone give no privacy. ε does not cover "
        "this file, whose names, features and tuned numbers come from the table."
    )


def _model(document: dict[str, Any], data: Data) -> Iterator[str]:
    if not data.has_user_model:
        is_network_regression = data.model == "mlp" and document["parameters"][-1].endswith("→output")
        is_regression = data.model == "linear" or is_network_regression
        loss = "½ (prediction − y)², so halve an MSE" if is_regression else "the cross-entropy"
        yield f"The loss is a batch's mean of {loss}."
    if data.model == "mlp":
        yield "The hidden units are tanh. The first weights must be small and random, or those units stay alike."
    if data.l2:
        yield f"The l2 penalty is {data.l2:g}/2 times the squared weights, intercepts excepted."
    if data.standardize:
        yield (
            "The weights are those of features standardised by the pooled training mean and standard deviation "
            "(dividing by n): (value − mean) / scale, with the numbers in `features`."
        )
