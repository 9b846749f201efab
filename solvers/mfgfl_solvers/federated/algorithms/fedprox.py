"""FedProx (Li et al. 2020): each local step also pulls towards the server."""

from dataclasses import dataclass

from mfgfl_solvers.federated.rules import Algorithm, ClientRule, LocalStep
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class ProximalSgd(ClientRule):
    proximal: float

    def direction(self, step: LocalStep, state: None) -> tuple[Floats, None]:
        return step.gradient(step.weights) + self.proximal * (step.weights - step.server), state


def build(proximal: float) -> Algorithm:
    return Algorithm(client=ProximalSgd(proximal))
