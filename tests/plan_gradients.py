"""A plan's gradient against central differences of its cost."""

import numpy as np

from mfgfl.engines.joint.engine import planned_run
from mfgfl.problem.game_scope import client_types
from mfgfl_solvers.planning.plan import Plan

PLANNING = {
    "dynamics.aggregation": "rounds",
    "solver.objective": "server",
    "control.server": True,
    "training.rounds": 4,
    "training.local_steps": 3,
}


def slopes(game, by_moments=False):
    """For the rates and each constant: the slope along a random direction by the gradient, and by differences."""
    run, freedom = planned_run(client_types(game.updated(PLANNING)))
    generator, seeds = np.random.default_rng(0), run.trainer.seeds(0, 3)
    sizes = {name: 4 if name in ("server_step", "server_momentum") else 1 for name in freedom.constants}
    parts = {"rates": generator.uniform(0.3, 0.9, (4, *freedom.lowest.shape))}
    parts |= {name: generator.uniform(0.3, 0.9, size) for name, size in sizes.items()}

    def plan_of(parts):
        return Plan(parts["rates"], {name: parts[name] for name in sizes})

    if by_moments:
        exact, _ = run.exact_cost(plan_of(parts))
        cost, gradient = lambda plan: exact(plan)[0], exact(plan_of(parts))[1]
    else:
        cost, gradient = lambda plan: run.costs(plan, seeds).mean(), run.gradient(plan_of(parts), seeds)
    found = []
    for name, slope in {"rates": gradient.rates, **gradient.constants}.items():
        direction = generator.normal(size=slope.shape)
        above, below = (cost(plan_of(parts | {name: parts[name] + size * direction})) for size in (1e-5, -1e-5))
        found.append((np.vdot(slope, direction), (above - below) / 2e-5))
    return np.array(found).T
