"""Per-FedAvg's gain after each client's adaptation step, beside FedAvg given the same step."""

import numpy as np

from experiments.reporting import draw_band, mean_and_error, options, print_table, save, synthetic_game
from mfgfl import Game
from mfgfl.figures.style import new_figure
from mfgfl.training.trainer import Trainer

ROUNDS, EVERY = 1000, 25
TRAINING = {"rounds": ROUNDS, "local_steps": 10, "batch": 40, "step": 0.01, "averaging": "uniform"}
ALGORITHMS = {
    "FedAvg": {"algorithm": "fedavg"},
    "Per-FedAvg, first order": {"algorithm": "perfedavg", "first_order": True},
    "Per-FedAvg": {"algorithm": "perfedavg"},
}


def clinics_game(seed: int, training: dict) -> Game:
    """Clients that differ in their base rates and slopes."""
    generator = {"kind": "clinics", "clients": 30, "features": 5, "heterogeneity": 3.0, "seed": seed}
    data = {"generator": generator, "model": "mlp", "hidden": [16], "test": {"fraction": 0.2}}
    return Game(data=data, training={"fraction": 1 / 3, "precision": "float32", "seed": seed} | training)


TABLES = {"Synthetic(1, 1)": (synthetic_game, 0.01), "Clinics": (clinics_game, 0.5)}


def mean_accuracy(seed: int, algorithm: dict, table: str) -> np.ndarray:
    """The clients' mean test accuracy in %, before and after their step, by scored round."""
    build, inner_step = TABLES[table]
    trainer = Trainer(build(seed, TRAINING | algorithm | {"inner_step": inner_step}))
    models, scorer = trainer.run(seed).server[::EVERY], trainer.scorer
    accuracy = scorer.metrics.index("accuracy")
    return 100 * np.array(
        [[scorer.client_scores(model, "test", step)[accuracy].mean() for model in models] for step in (0.0, inner_step)]
    )


def main() -> None:
    chosen, rows = options(__doc__, seeds=5), []
    with new_figure(8, 3.4) as figure:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, table in zip(panels, TABLES, strict=True):
            adapted = {}
            for name, algorithm in ALGORITHMS.items():
                accuracy = np.array([mean_accuracy(seed, algorithm, table) for seed in range(chosen.seeds)])
                rounds = np.arange(0, ROUNDS + 1, EVERY)
                draw_band(axes, rounds, accuracy[:, 1], name)
                axes.plot(rounds, accuracy[:, 0].mean(axis=0), ":", color=axes.lines[-1].get_color())
                before, adapted[name] = accuracy[..., -1].T
                lead = mean_and_error(adapted[name] - adapted["FedAvg"], 1) if name != "FedAvg" else ""
                rows.append([table, name, mean_and_error(before, 1), mean_and_error(adapted[name], 1), lead])
            axes.set(xlabel="round", ylim=(76, 91), title=f"{table}: after the step, and before (dotted)")
        panels[0].set_ylabel("clients' mean test accuracy, %")
        panels[0].legend(loc="center right", fontsize=8)
    save(figure, chosen.figures, "training-adaptation")
    print_table(["Table", "", "Before, %", "After, %", "Lead over FedAvg after, points"], rows)


if __name__ == "__main__":
    main()
