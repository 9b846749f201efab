"""What every engine says of its players."""

from typing import Any

from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.population import Population
from mfgfl.results.result import Origin


def described_types(types: ClientTypes) -> dict[str, Any]:
    """The fields of an Equilibrium that are known before it is solved."""
    is_regrouped = types.names != types.population.names
    return {
        "origin": Origin.of(types.game, types.data_sha256),
        "objective": types.game.solver.objective,
        "aggregation": types.game.dynamics.aggregation,
        "rounds": types.game.round_count if types.game.dynamics.aggregation == "rounds" else 0,
        "types": types.names,
        "share": types.shares,
        "clients": types.population.names if is_regrouped else None,
        "client_type": types.type_of_client if is_regrouped else None,
        "clustering_error": types.clustering.error,
        **described_model(types.population),
    }


def described_model(population: Population) -> dict[str, Any]:
    """The weights, and what a table's model takes and gives."""
    table = population.federation
    return {
        "parameters": population.parameters,
        "classes": (table and table.classes) or None,
        "features": table and table.feature_names,
        "feature_mean": table and table.feature_mean,
        "feature_scale": table and table.feature_scale,
    }
