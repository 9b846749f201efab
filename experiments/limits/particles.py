"""The distance between the density and p particles falls as p^(-1/2)."""

import numpy as np

import mfgfl
from experiments.limits.slopes import report_slopes
from experiments.reporting import options

COUNTS = (100, 400, 1600, 6400, 25_600)


def main() -> None:
    chosen = options(__doc__, seeds=8)
    # The default grid's cells alone are 0.02 standard deviations from the law.
    equilibrium = mfgfl.solve(mfgfl.load_game("smooth", {"grid.points": 401}))
    checks = [
        [mfgfl.compare(equilibrium, particles=count, replicas=0, seed=seed).particles for count in COUNTS]
        for seed in range(chosen.seeds)
    ]
    series = {
        "distance": np.mean([[check.distance for check in row] for row in checks], axis=0),
        "sampling floor": np.mean([[check.sampling_floor for check in row] for row in checks], axis=0),
    }
    report_slopes(chosen.figures, "particles", "Particles against the density", "particles a type", COUNTS, series)


if __name__ == "__main__":
    main()
