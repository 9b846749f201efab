"""Equation (35) follows FedAvg's server when the clients' curvatures are alike, and leaves it when they differ."""

import mfgfl
from experiments.limits.slopes import report_slopes
from experiments.reporting import options

DIFFERENCES = (0.05, 0.1, 0.2, 0.4, 0.8)


def server_gap(difference: float, consensus: float) -> float:
    """Two types with optima at ±1 and curvatures 1 ± `difference`, at Λ = β = 1."""
    game = mfgfl.Game(
        horizon=3.0,
        client=[
            {"loss": {"kind": "quadratic", "center": sign, "curvature": 1 + sign * difference}} for sign in (1, -1)
        ],
        training={"step": 0.001, "local_steps": 2},
        start={"mean": -1.5, "std": 0.2},
        dynamics={"noise": 0.2, "consensus": consensus},
        control={"min": 1, "max": 1},
    )
    return mfgfl.compare(mfgfl.solve(game), particles=2, replicas=2).fedavg.server_gap


def main() -> None:
    chosen = options(__doc__, seeds=1)
    differences = DIFFERENCES[:2] if chosen.quick else DIFFERENCES
    series = {f"κ = {pull}": [server_gap(difference, pull) for difference in differences] for pull in (0, 10)}
    report_slopes(
        chosen.figures, "curvature", "The server of (35) against FedAvg's", "difference δ", differences, series
    )
    print(f"With equal curvatures the gap is {server_gap(0.0, 0):.1e}.")


if __name__ == "__main__":
    main()
