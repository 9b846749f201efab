"""Does `auto` converge on games with an entropy? σ runs from 0.1 to 1, and the horizon from 1 to 20."""

import time

import numpy as np

import mfgfl
from experiments.accuracy.exact_answers import Regulator
from experiments.accuracy.random_games import federation, figures, solved
from experiments.reporting import options, print_table


def trial(seed: int) -> dict:
    """Two in three are regulators, which have an exact answer. The others are federations with bounded rates."""
    uniform = np.random.default_rng(seed).uniform
    noise, horizon, entropy = 10 ** uniform(-1, 0), uniform(1, 20), uniform(0.1, 1.5)
    regulator = Regulator(horizon, noise, uniform(-1.5, 1.5), uniform(0.3, 0.8), entropy=entropy)
    is_regulator = seed % 3 < 2
    game = mfgfl.Game(**regulator.tables())
    if not is_regulator:
        settings = {"horizon": horizon, "dynamics.noise": noise, "cost.interaction": game.cost.interaction}
        game = mfgfl.Game(**federation(seed, "double well" if seed % 2 else "smooth")).updated(settings)
    started = time.process_time()
    result = solved(game)
    seconds = time.process_time() - started
    found = figures(result.cost, result.final_mean, result.final_std)
    return {
        "seed": seed,
        "σ": noise,
        "horizon": horizon,
        "weight": entropy,
        "converged": result.converged,
        "stable": result.stable,
        "points": result.w1.size,
        "seconds": seconds,
        "estimate": result.cost_error.max() if result.cost_error is not None else "",
        "true error": np.abs(found - regulator.answer().ravel()).max() if is_regulator else "",
        "warnings": " ".join(result.warning_codes),
    }


def main() -> None:
    chosen = options(__doc__, seeds=30)
    trials = [trial(seed) for seed in range(chosen.seeds)]
    rows = [[f"{cell:.2g}" if isinstance(cell, float) else cell for cell in own.values()] for own in trials]
    print_table(list(trials[0]), rows)
    seconds = [own["seconds"] for own in trials]
    print(
        f"\n{sum(own['converged'] for own in trials)} of {len(trials)} converged, in {np.median(seconds):.1f} s of "
        f"processor time at the median, and {max(seconds):.0f} s at the most."
    )
    assert all(own["converged"] for own in trials), "A game did not converge."


if __name__ == "__main__":
    main()
