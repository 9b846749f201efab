"""Per-FedAvg (Fallah, Mokhtari and Ozdaglar 2020): descend the loss that is left after one step of adaptation."""

from dataclasses import dataclass

from mfgfl_solvers.federated.rules import Algorithm, ClientRule, LocalStep
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, HESSIAN_BATCH


@dataclass(frozen=True)
class AdaptedSgd(ClientRule):
    inner_step: float
    first_order: bool

    def direction(self, step: LocalStep, state: None) -> tuple[Floats, None]:
        adapted = step.weights - self.inner_step * step.gradient(step.weights, ADAPTATION_BATCH)
        gradient = step.gradient(adapted)
        if self.first_order:
            return gradient, state
        return gradient - self.inner_step * step.hessian_product(step.weights, gradient, HESSIAN_BATCH), state


def build(inner_step: float, first_order: bool) -> Algorithm:
    return Algorithm(client=AdaptedSgd(inner_step, first_order))
