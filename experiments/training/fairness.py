"""How far q-FedAvg cuts the variance of the clients' accuracy. Fattore's report says by 45%."""

import numpy as np

from experiments.reporting import draw_band, mean_and_error, options, print_table, save, synthetic_game
from mfgfl.figures.style import new_figure
from mfgfl.training.trainer import Trainer

POWERS = (0.0, 1.0, 2.0)
ROUNDS, EVERY, LAST_SCORES = 2000, 50, 10
TRAINING = {"algorithm": "qfedavg", "rounds": ROUNDS, "local_steps": 20, "step": 0.1}
BY_SIZE = {"sampling": "size", "averaging": "uniform"}


def accuracy_figures(seed: int, q: float) -> np.ndarray:
    """Test accuracy in %, by scored round: over all rows, its variance over clients, and their worst tenth."""
    trainer = Trainer(synthetic_game(seed, TRAINING | BY_SIZE | {"q": q}, clients=100))
    scorer = trainer.scorer
    _, scores = scorer.history(trainer.run(seed).server[EVERY::EVERY], lambda fraction: None)
    by_kind = np.stack([100 * scores.pooled, 100**2 * scores.variance, 100 * scores.worst_tenth])
    return by_kind[:, :, scorer.splits.index("test"), scorer.metrics.index("accuracy")]


def main() -> None:
    chosen, rows = options(__doc__, seeds=5), []
    measured = {q: np.array([accuracy_figures(seed, q) for seed in range(chosen.seeds)]) for q in POWERS}
    finals = {q: figures[..., -LAST_SCORES:].mean(axis=-1).T for q, figures in measured.items()}
    with new_figure(8, 3.4) as figure:
        panels = figure.subplots(1, 2)
        for q, figures in measured.items():
            name = f"q = {q:g}" if q else "q = 0 (FedAvg)"
            for kind, axes in enumerate(panels):
                draw_band(axes, np.arange(EVERY, ROUNDS + 1, EVERY), figures[:, kind], name)
            accuracy, variance, worst = finals[q]
            cut = mean_and_error(100 * (1 - variance / finals[0.0][1]), 0) if q else ""
            rows.append([name, mean_and_error(accuracy, 1), mean_and_error(worst, 1), mean_and_error(variance, 0), cut])
        panels[0].set(xlabel="round", title="Test accuracy over all rows, %")
        panels[1].set(xlabel="round", title="Its variance over the clients, %²")
        panels[1].legend()
    save(figure, chosen.figures, "training-fairness")
    print_table(["", "Accuracy, %", "Worst tenth, %", "Variance, %²", "Cut in the variance, %"], rows)


if __name__ == "__main__":
    main()
