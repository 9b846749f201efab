"""What every engine says of its players."""

from typing import Any

from mfgfl.problem.client_types import ClientTypes
from mfgfl.results.result import Origin


def described_types(types: ClientTypes) -> dict[str, Any]:
    """The fields of an Equilibrium that are known before it is solved."""
    is_regrouped, table = types.names != types.population.names, types.population.federation
    return {
        "origin": Origin.of(types.game, types.data_sha256),
        "objective": types.game.solver.objective,
        "aggregation": types.game.dynamics.aggregation,
        "rounds": types.game.round_count if types.game.dynamics.aggregation == "rounds" else 0,
        "types": types.names,
        "parameters": types.parameters,
        "share": types.shares,
        "clients": types.population.names if is_regrouped else None,
        "client_type": types.type_of_client if is_regrouped else None,
        "clustering_error": types.clustering.error,
        "classes": (table and table.classes) or None,
        "features": table and table.feature_names,
        "feature_mean": table and table.feature_mean,
        "feature_scale": table and table.feature_scale,
    }
