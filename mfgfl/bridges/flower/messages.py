"""What the strategy and its clients tell each other."""

from collections.abc import Mapping
from typing import Any

from flwr.app import Array, ArrayRecord, RecordDict

from mfgfl_solvers.federated.algorithms.fedprox import ProximalSgd
from mfgfl_solvers.federated.algorithms.scaffold import CorrectedSgd
from mfgfl_solvers.federated.rules import ClientRule

Arrays = Mapping[str, Any]
"""A model, as NumPy's arrays by name."""

CLIENT_RULES = {"sgd": ClientRule, "fedprox": ProximalSgd, "scaffold": CorrectedSgd}

SHARED_RATE = "lr"
CLIENT_PREFIX = "lr/"
CLIENT_RULE = "client-rule"
PROXIMAL = "proximal-mu"
"""FedProx's μ, under the key that Flower's own FedProx uses."""
TICKET = "ticket"
"""Numbers a message among all that a run sends. A client that follows the plan's rule returns it."""
KEPT_TICKET = "kept-ticket"
"""The ticket of the client's latest work that the server counted, or 0."""
MEAN_STATE = "mean-state"
STATE_CHANGE = "state-change"
"""SCAFFOLD's c and the change of a c_k travel as bytes, since Flower allows a reply only one record of arrays."""
STATE_DTYPE = "<f8"

LOST_STATE = "This node has lost its control variate"


def values_in(content: RecordDict) -> dict[str, Any]:
    return {key: value for record in content.config_records.values() for key, value in record.items()}


def record_of(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def arrays_of(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def shapes_of(arrays: Arrays | ArrayRecord) -> dict[str, tuple[int, ...]]:
    return {name: tuple(array.shape) for name, array in arrays.items()}
