"""Is the true error within the estimate? Random games, over half of them against exact answers."""

import numpy as np

from experiments.accuracy.random_games import KINDS, figures, random_game, solved
from experiments.reporting import options, print_table


def trial(seed: int, is_quick: bool) -> dict:
    problem = random_game(seed)
    result = solved(problem.game)
    errors = np.abs(figures(result.cost, result.final_mean, result.final_std) - problem.truth(result, is_quick))
    estimates = figures(result.cost_error, result.final_mean_error, result.final_std_error)
    return {
        "seed": seed,
        "game": problem.kind,
        "truth": "finer solve" if problem.exact is None else "exact",
        "scheme": result.scheme,
        "points": " × ".join(str(axis.size) for axis in result.axes),
        "request": problem.game.grid.accuracy,
        "estimate": estimates.max(),
        "true error": errors.max(),
        "worst ratio": np.max(errors / estimates),
        "warnings": " ".join(result.warning_codes),
    }


def main() -> None:
    chosen = options(__doc__, seeds=6 * len(KINDS))
    trials = [trial(seed, chosen.quick) for seed in range(chosen.seeds)]
    rows = [[f"{cell:.2g}" if isinstance(cell, float) else cell for cell in own.values()] for own in trials]
    print_table(list(trials[0]), rows)
    ratios = np.array([own["worst ratio"] for own in trials])
    print(
        f"\n{len(trials)} games, {sum(own['truth'] == 'exact' for own in trials)} with exact answers. Every cost, mean "
        f"and spread is within its own estimate in {np.sum(ratios <= 1)}. The worst of a game's is "
        f"{np.median(ratios):.2f} of its estimate at the median, and {ratios.max():.2f} at the most. The true error is "
        f"within the request in {sum(own['true error'] <= own['request'] for own in trials)}."
    )
    assert np.mean(ratios <= 1) >= 0.95, "The estimate is too hopeful."
    assert ratios.max() <= 3, "The estimate is too hopeful."


if __name__ == "__main__":
    main()
