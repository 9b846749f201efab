"""FedProx (Li et al. 2020): each local step also pulls towards the server."""

from dataclasses import dataclass

from mfgfl_solvers.federated.algorithms.fedavg import Averaging
from mfgfl_solvers.federated.rules import Algorithm, ClientRule, StepForm
from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class ProximalSgd(ClientRule):
    strength: float

    def direction(self, model: Model, batch: Batch, weights: Floats, server: Floats) -> Floats:
        gradients = model.gradients(weights, batch)
        return gradients + self.strength * (weights - server) if self.strength else gradients

    def step_form(self) -> StepForm:
        return StepForm(proximal=self.strength)


def build(server_step: float, proximal: float) -> Algorithm:
    return Algorithm(ProximalSgd(proximal), Averaging(server_step))
