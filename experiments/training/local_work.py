"""Communication against local work: FedAvg's rounds to a target risk, by local steps."""

import numpy as np

from experiments.reporting import options, print_table, save, synthetic_game
from mfgfl.figures.style import new_figure
from mfgfl.training.trainer import Trainer

LOCAL_STEPS = (1, 3, 10, 30, 100)
STEPS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
ROUNDS = 300
TARGETS = {"Synthetic IID": 0.6, "Synthetic(1, 1)": 0.45}


def rounds_to_target(trainer: Trainer, seed: int, step: float, target: float) -> float:
    server = trainer.run(seed, step / trainer.game.training.step).server
    for first in range(0, len(server), 20):
        (reached,) = np.nonzero(trainer.scorer.risk(server[first : first + 20]) <= target)
        if reached.size:
            return float(first + reached[0])
    return np.inf


def measure(name: str, seeds: int) -> np.ndarray:
    """Rounds by (local steps, step, seed)."""
    rounds = np.empty((len(LOCAL_STEPS), len(STEPS), seeds))
    game = synthetic_game(0, {"rounds": ROUNDS}, iid="IID" in name)  # A target risk belongs to one table.
    for index, local_steps in enumerate(LOCAL_STEPS):
        trainer = Trainer(game.updated({"training.local_steps": local_steps}))
        for seed in range(seeds):
            rounds[index, :, seed] = [rounds_to_target(trainer, seed, step, TARGETS[name]) for step in STEPS]
    return rounds


def main() -> None:
    chosen, rows = options(__doc__, seeds=5), [[local_steps] for local_steps in LOCAL_STEPS]
    with new_figure(6, 3.6) as figure:
        axes = figure.subplots()
        for name, target in TARGETS.items():
            rounds = measure(name, chosen.seeds)
            best_steps = np.median(rounds, axis=2).argmin(axis=1)
            best = rounds[np.arange(len(LOCAL_STEPS)), best_steps]
            (line,) = axes.loglog(LOCAL_STEPS, np.median(best, axis=1), label=f"{name}, to a risk of {target}")
            axes.plot(LOCAL_STEPS, best, ".", color=line.get_color(), alpha=0.5)
            for row, by_seed, step in zip(rows, best, best_steps, strict=True):
                low, middle, high = (
                    f"{count:.0f}" if np.isfinite(count) else f"over {ROUNDS}"
                    for count in (by_seed.min(), np.median(by_seed), by_seed.max())
                )
                row += [f"{middle} ({low} to {high})", STEPS[step]]
        axes.set(xlabel="local steps", title="Rounds to the target: the median, and each seed")
        axes.legend()
    save(figure, chosen.figures, "training-local-work")
    print_table(["Local steps", *(cell for name in TARGETS for cell in (name, "Best step"))], rows)


if __name__ == "__main__":
    main()
