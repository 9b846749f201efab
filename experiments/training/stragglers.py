"""FedProx, which keeps the stragglers' partial work, against FedAvg, which drops it."""

import numpy as np

from experiments.reporting import draw_band, mean_and_error, options, print_table, save, synthetic_game
from mfgfl import train
from mfgfl.figures.style import new_figure

ROUNDS, LAST_ROUNDS = 200, 20
ALGORITHMS = {
    "FedAvg": {"algorithm": "fedavg"},
    "FedProx, μ = 0": {"algorithm": "fedprox"},
    "FedProx, μ = 1": {"algorithm": "fedprox", "proximal": 1.0},
}


def main() -> None:
    chosen, rows = options(__doc__, seeds=5), []
    with new_figure(8, 3.4) as figure:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, share in zip(panels, (0.0, 0.9), strict=True):
            accuracies = {}
            for name, algorithm in ALGORITHMS.items():
                training = {"rounds": ROUNDS, "epochs": 20, "step": 0.01, "stragglers": share} | algorithm
                runs = [train(synthetic_game(seed, training)) for seed in range(chosen.seeds)]
                draw_band(axes, np.arange(ROUNDS + 1), [run.risk for run in runs], name)
                risk = [run.risk[-LAST_ROUNDS:].mean() for run in runs]
                accuracy = np.array([100 * run.history("accuracy")[-LAST_ROUNDS:].mean() for run in runs])
                accuracies[name] = accuracy
                lead = mean_and_error(accuracy - accuracies["FedAvg"], 1) if name != "FedAvg" else ""
                rows.append([f"{share:.0%}", name, mean_and_error(risk, 2), mean_and_error(accuracy, 1), lead])
            axes.set(xlabel="round", title=f"Risk with {share:.0%} stragglers")
        panels[0].legend()
    save(figure, chosen.figures, "training-stragglers")
    print_table(["Stragglers", "Algorithm", "Risk", "Test accuracy, %", "Lead over FedAvg, points"], rows)


if __name__ == "__main__":
    main()
