"""Every objective's schedule against the tuned baselines, on every public table, defeats included."""

from pathlib import Path

import numpy as np
from scipy.stats import ttest_rel

import mfgfl
from experiments.reporting import options, print_table

HELD_OUT = {"test": {"fraction": 0.2}}
# For each table: [data], the base rate, the batch and the largest multiplier.
TABLES = {
    "heart.csv": ({"client": "hospital", "target": "disease", "model": "logistic"}, 0.15, 16, 4),
    "radon.csv": ({"client": "county", "target": "log.radon", "features": ["basement", "uranium"]}, 0.06, 4, 2),
    "nba.csv": (
        {
            "client": "team",
            "target": "win_pct",
            "features": ["fg3_pct", "fg3a", "fg_pct", "tov", "ast", "oreb"],
            "test": {"column": "season", "values": ["2017-18", "2018-19"]},
        },
        0.06,
        4,
        2,
    ),
    "contraception.csv": (
        {
            "client": "district",
            "target": "use",
            "features": ["age", "urban", "livch"],
            "categorical": ["livch"],
            "model": "logistic",
        },
        0.15,
        8,
        4,
    ),
    "chem97.csv": (
        {"client": "school", "target": "score", "features": ["gcsescore", "gender", "age"], "types": 20},
        0.06,
        4,
        2,
    ),
    "leaf_synthetic.json": ({"model": "softmax", "l2": 0.01}, 0.02, 8, 4),
}
# Selfish clients need a running cost. A planner of the server's model needs only the final risk.
CLIENTS_COST = {"terminal": 0.0, "effort": 1e-4}
SERVERS_COST = {"running": 0.0, "effort": 0.0}
COSTS = {"nash": CLIENTS_COST, "social": CLIENTS_COST, "server": SERVERS_COST, "joint": SERVERS_COST}
HEADER = ["Table", "Best decay", "Best baseline", *COSTS, "Held-out loss: joint, best baseline"]


def game_of(table: Path, objective: str) -> mfgfl.Game:
    data, step, batch, highest = TABLES[table.name]
    return mfgfl.Game(
        data={"file": table} | HELD_OUT | data,
        training={"rounds": 6, "local_steps": 10, "step": step, "batch": batch},
        dynamics={"aggregation": "rounds"},
        control={"max": highest, "shape": "scalar", "server": objective == "joint"},
        cost=COSTS[objective],
        solver={"engine": "schedule", "objective": "server" if objective == "joint" else objective},
    )


def solved(game: mfgfl.Game) -> mfgfl.Equilibrium:
    try:
        return mfgfl.solve(game)
    except mfgfl.NotConverged as error:
        return error.result


def row_of(table: Path, seeds: int, changes: dict) -> list[str]:
    """The baselines do not depend on the objective, so they are tuned once."""
    results = {objective: solved(game_of(table, objective).updated(changes)) for objective in COSTS}
    found = mfgfl.baselines(results["joint"], seeds=seeds)
    best, contenders = found.best_baseline, found.summary()["contenders"]
    rival = found.risk[found.contenders.index(best), :, -1]

    def cell(result: mfgfl.Equilibrium) -> str:
        games = (result.game.updated({"training.seed": int(seed)}) for seed in found.seeds)
        risks = np.array([mfgfl.train(game, result).final_risk for game in games])
        outcome = (
            "ties" if ttest_rel(risks, rival).pvalue > 0.05 else "wins" if risks.mean() < rival.mean() else "loses"
        )
        return f"{risks.mean() - found.least_risk:.1e} {outcome}" + " (not converged)" * (not result.converged)

    metric = "mse" if "mse" in found.metrics else "log_loss"
    held_out = ", ".join(f"{contenders[name]['test'][metric]:.4g}" for name in ("schedule", best))
    baselines = f"{found.excess_risk[found.best_shape]:.1e}", f"{found.excess_risk[best]:.1e} {best}"
    return [table.stem, *baselines, *map(cell, results.values()), held_out]


def main() -> None:
    chosen = options(__doc__, seeds=20, reads_tables=True)
    names, changes = (list(TABLES)[:1], {"training.rounds": 2}) if chosen.quick else (TABLES, {})
    print_table(HEADER, (row_of(chosen.data / name, max(chosen.seeds, 2), changes) for name in names))


if __name__ == "__main__":
    main()
