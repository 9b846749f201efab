"""A one-type game in MFGLib: Gaussian transitions between the grid's points, and a list of rates to choose from."""

import functools
import json
import sys
from typing import Any

import torch
from mfglib.alg import FictitiousPlay
from mfglib.env import Environment
from mfglib.utils import mean_field_from_policy

from harness.timing import best_seconds

_RATES = 21
# Its error stops falling here. At its default tolerance, much of the error is still the iteration's.
_EXPLOITABILITY = 1e-4
_DAMPINGS = (1.0, 0.8, 0.6)
# Beyond this a transition is lost in float32's rounding, and `exp` is slow on what would underflow.
_LEAST_EXPONENT = -30.0
_LEAST_DENSITY = 1e-8


def environment_of(game: dict[str, Any]) -> Environment:
    position, gradient, loss, start = (
        torch.tensor(game[key]) for key in ("position", "gradient", "loss", "start_mass")
    )
    rates, steps, dt = torch.linspace(game["lowest"], game["highest"], _RATES), game["steps"], game["dt"]
    running = -dt * (game["running"] * loss[:, None] + game["effort"] / 2 * (rates - game["reference"]) ** 2)
    terminal = -game["terminal"] * loss[:, None].expand(-1, _RATES)
    unit = (2 * game["noise_variance"] * dt) ** -0.5
    jumps = unit * (position[:, None, None] - (position[:, None] - dt * rates * gradient[:, None]))

    # An iteration asks for each step's transitions several times.
    @functools.lru_cache(2 * steps)
    def transitions(mean_gradient: float) -> torch.Tensor:
        weights = (jumps + unit * dt * game["coupling"] * mean_gradient).square_().neg_()
        weights = weights.clamp_(min=_LEAST_EXPONENT).exp_()
        return weights.div_(weights.sum(dim=0))

    def reward(_: Environment, step: int, joint: torch.Tensor) -> torch.Tensor:
        if step == steps or not game["entropy"]:
            return terminal if step == steps else running
        density = joint.sum(dim=1, keepdim=True) / (position[1] - position[0])
        return running - dt * game["entropy"] * density.clamp(min=_LEAST_DENSITY).log()

    return Environment(
        T=steps,
        S=(len(position),),
        A=(_RATES,),
        mu0=start,
        r_max=float(running.abs().max() + terminal.abs().max()),
        reward_fn=reward,
        transition_fn=lambda _, step, joint: transitions(float(joint.sum(dim=1) @ gradient)),
    )


@torch.inference_mode()
def solve(game: dict[str, Any], damping: float) -> tuple[int, torch.Tensor]:
    """The number of iterations, and the final masses."""
    environment = environment_of(game)
    policies, _, _ = FictitiousPlay(alpha=damping).solve(environment, max_iter=30, atol=_EXPLOITABILITY, rtol=None)
    return len(policies) - 1, mean_field_from_policy(policies[-1], env=environment)[-1].sum(dim=1)


def main() -> None:
    game = json.loads(sys.argv[1])
    torch.set_flush_denormal(True)
    outcomes = {damping: solve(game, damping) for damping in _DAMPINGS}
    damping = min(outcomes, key=lambda damping: outcomes[damping][0])
    iterations, mass = outcomes[damping]
    (seconds,) = best_seconds([lambda: solve(game, damping)], game["repeats"])
    setup = f"{_RATES} rates, float32, {iterations} iterations of fictitious play with the weight {damping}"
    print(json.dumps({"seconds": seconds, "final_mass": mass.tolist(), "setup": setup}))


if __name__ == "__main__":
    main()
