"""FedAvg (McMahan et al. 2017): local SGD, and then an average. FedSGD is its case of one full-batch step."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.rules import Algorithm, ClientRule, MomentumForm, RoundWork, ServerRule, StepForm
from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.runtime.arrays import Floats


class Sgd(ClientRule):
    def direction(self, model: Model, batch: Batch, weights: Floats, server: Floats) -> Floats:
        return model.gradients(weights, batch)

    def step_form(self) -> StepForm:
        return StepForm()


@dataclass(frozen=True)
class Averaging(ServerRule):
    step: float = 1.0

    def update(self, state: None, work: RoundWork) -> tuple[Floats, None]:
        return work.server + self.step * work.mean_move(), state

    def momentum_form(self) -> MomentumForm:
        return MomentumForm(np.array([self.step]), np.zeros(1))


def build(server_step: float) -> Algorithm:
    return Algorithm(Sgd(), Averaging(server_step))
