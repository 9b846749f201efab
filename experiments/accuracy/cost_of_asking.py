"""The processor time of `grid.accuracy`, over that of the coarsest `grid.points` that would have met it."""

import time

import numpy as np

import mfgfl
from experiments.accuracy.random_games import KINDS, figures, random_game, solved
from experiments.reporting import options, print_table

RUNG = 2**0.25


def least_seconds(game: mfgfl.Game) -> float:
    """Of up to five runs, as long as they are short."""
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 1:
        started = time.process_time()
        solved(game)
        seconds.append(time.process_time() - started)
    return min(seconds)


def coarsest_given(asked: mfgfl.Game, result: mfgfl.Equilibrium, truth: np.ndarray) -> mfgfl.Game | None:
    """With the result's scheme. A grid can be right by luck, so the next must meet the accuracy too."""
    held = []
    for rung in range(int(np.log(3 * result.w1.size / 16) / np.log(RUNG))):
        game = asked.updated({"grid": {"points": round(16 * RUNG**rung) + 1, "scheme": result.scheme}})
        own = solved(game)
        error = np.abs(figures(own.cost, own.final_mean, own.final_std) - truth).max()
        held = [*held, game] if own.converged and error <= asked.grid.accuracy else []
        if len(held) == 2:
            return held[0]
    return None


def main() -> None:
    chosen = options(__doc__, seeds=6 * len(KINDS))
    rows, ratios = [], []
    for seed in range(chosen.seeds):
        problem = random_game(seed)
        result = solved(problem.game)
        if given := coarsest_given(problem.game, result, problem.truth(result, chosen.quick)):
            asking = least_seconds(problem.game)
            ratios.append(asking / least_seconds(given))
            rows.append([seed, problem.kind, result.w1.size, given.grid.points, f"{asking:.3f}", f"{ratios[-1]:.1f}"])
    assert ratios, "No given grid met its accuracy."
    print_table(["seed", "game", "points chosen", "coarsest points", "seconds", "ratio"], rows)
    print(
        f"\nAsking takes {np.median(ratios):.1f} times as long at the median, and {max(ratios):.1f} at the most. "
        f"In {chosen.seeds - len(ratios)} games, no grid of up to three times the points met the accuracy."
    )


if __name__ == "__main__":
    main()
