"""At a fixed round length, FedAvg's server meets that of the continuous-time PDE as the step η falls."""

import numpy as np

import mfgfl
from experiments.limits.slopes import report_slopes
from experiments.reporting import options

LOCAL_STEPS, ROUNDS, PDE_STEPS = np.array([4, 8, 16, 32, 64]), 3, 30_720


def server_gap(local_steps: int, highest_rate: float, lowest_rate: float, seeds: int) -> float:
    """The largest gap at the end of a round, each of which lasts 1."""
    game = mfgfl.Game(
        data={"generator": {"kind": "clinics"}, "model": "logistic", "intercept": False},
        training={"rounds": ROUNDS, "local_steps": local_steps, "step": 1 / local_steps, "batch": 10},
        dynamics={"aggregation": "rounds"},
        control={"min": lowest_rate, "max": highest_rate},
        grid={"bounds": [[-0.5, 1.5]], "points": 1001, "steps": PDE_STEPS, "saved_times": ROUNDS + 1},
    )
    equilibrium = mfgfl.solve(game)
    # `field_server` is the fixed grid's, in steps far shorter than η. `server` is on SGD's clock.
    continuous = equilibrium.field_server[:: PDE_STEPS // ROUNDS]
    runs = [mfgfl.compare(equilibrium, particles=2, replicas=10_000, seed=seed).fedavg.server for seed in range(seeds)]
    return float(np.abs(np.mean(runs, axis=0) - continuous).max())


def main() -> None:
    chosen = options(__doc__, seeds=2)
    counts = LOCAL_STEPS[:2] if chosen.quick else LOCAL_STEPS
    series = {
        label: [server_gap(steps, highest, lowest, chosen.seeds) for steps in counts]
        for label, lowest, highest in (("Λ = 1", 1, 1), ("Nash policy", 0, 2))
    }
    report_slopes(chosen.figures, "step-size", "FedAvg's server against the PDE's", "step η", 1 / counts, series)


if __name__ == "__main__":
    main()
