"""Per-FedAvg (Fallah, Mokhtari and Ozdaglar 2020): descend the loss that is left after one step of adaptation."""

from dataclasses import dataclass

from mfgfl_solvers.federated.algorithms.fedavg import Averaging
from mfgfl_solvers.federated.rules import Algorithm, ClientRule, StepForm
from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, HESSIAN_BATCH


@dataclass(frozen=True)
class AdaptedSgd(ClientRule):
    inner_step: float
    first_order: bool

    def direction(self, model: Model, batch: Batch, weights: Floats, server: Floats) -> Floats:
        adapted = weights - self.inner_step * model.gradients(weights, batch._replace(purpose=ADAPTATION_BATCH))
        gradients = model.gradients(adapted, batch)
        if self.first_order:
            return gradients
        bends = model.hessian_products(weights, gradients, batch._replace(purpose=HESSIAN_BATCH))
        return gradients - self.inner_step * bends

    def step_form(self) -> StepForm:
        return StepForm(inner_step=self.inner_step, first_order=self.first_order)


def build(server_step: float, inner_step: float, first_order: bool) -> Algorithm:
    return Algorithm(AdaptedSgd(inner_step, first_order), Averaging(server_step))
