"""What one of p clients gains by leaving the mean-field equilibrium, when it sees the others and knows its own weight.

The game is linear-quadratic, so the solved policy is linear in w. The client's own weight and the others' mean then
make a two-dimensional regulator, whose optimum is exact. It checks the sampled lower bound of `evaluate(players=p)`.
"""

from collections.abc import Sequence

import numpy as np

import mfgfl
from experiments.limits.slopes import report_slopes
from experiments.reporting import options

PLAYERS, STEPS = (4, 16, 64, 256, 1024, 4096, 16_384), 4000
CONSENSUS, NOISE, START_MEAN, START_STD, TERMINAL = 0.5, 0.5, -0.5, 0.3, 2.0
GAME = mfgfl.Game(
    client=[{"loss": {"kind": "linear", "slope": -1}}],
    start={"mean": START_MEAN, "std": START_STD},
    dynamics={"noise": NOISE, "coupling": 0, "consensus": CONSENSUS},
    control={"min": -12, "max": 12, "reference": 0},
    cost={"terminal": TERMINAL, "effort": 1, "spread": 1, "target": {"kind": "quadratic", "center": 1}},
    grid={"bounds": [[-3, 3.5]], "points": 401, "steps": STEPS, "saved_times": STEPS + 1},
)


def client_cost(lines: np.ndarray, players: int, deviates: bool) -> float:
    """`lines` is the policy's (slope, intercept) by step. The state is (own weight, the others' mean, 1)."""
    dt, own, others, one = 1 / STEPS, *np.eye(3)
    server = (own + (players - 1) * others) / players
    loss, spread = np.outer(own - one, own - one), np.outer(own - server, own - server)
    variances = np.diag([1, 1 / (players - 1), 0])
    value, noise_cost = TERMINAL * loss, 0.0
    for slope, intercept in lines[::-1]:
        others_drift = slope * others + intercept * one + CONSENSUS * (server - others)
        coasting = np.eye(3) + dt * np.array([CONSENSUS * (server - own), others_drift, 0 * one])
        rate = -value[0] @ coasting / (1 + dt * value[0, 0]) if deviates else slope * own + intercept * one
        moving = coasting + dt * np.outer(own, rate)
        noise_cost += dt * NOISE**2 * np.trace(value @ variances)
        value = dt * (loss + spread + np.outer(rate, rate)) + moving.T @ value @ moving
    start = np.array([START_MEAN, START_MEAN, 1])
    return 0.5 * (start @ value @ start + START_STD**2 * np.trace(value @ variances) + noise_cost)


def exact_gains(equilibrium: mfgfl.Equilibrium, players: Sequence[int]) -> list[float]:
    inner = np.abs(equilibrium.w1) < 1
    lines = np.polyfit(equilibrium.w1[inner], equilibrium.policy[:-1, 0, 0, inner].T, 1).T
    return [client_cost(lines, count, False) - client_cost(lines, count, True) for count in players]


def main() -> None:
    chosen, equilibrium = options(__doc__, seeds=1), mfgfl.solve(GAME)
    gains = exact_gains(equilibrium, PLAYERS)
    for count in PLAYERS[: 1 if chosen.quick else 3]:
        print(mfgfl.evaluate(GAME, equilibrium, players=count).deviation)
    report_slopes(
        chosen.figures,
        "deviation",
        "One client's gain from deviating",
        "clients p",
        PLAYERS,
        {"gain": gains},
        fit_from=3,
    )


if __name__ == "__main__":
    main()
