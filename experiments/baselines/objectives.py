"""Every objective's schedule against the tuned baselines, on every public table, defeats included."""

import argparse
import logging
import tempfile
from pathlib import Path

import mfgfl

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
COSTS = {"nash": CLIENTS_COST, "social": CLIENTS_COST, "server": {"running": 0.0, "effort": 0.0}}
HEADER = "Table | Objective | Excess risk | Best shape's | Best baseline's | Outcome | Held-out loss | Best baseline's"


def game_of(table: Path, objective: str) -> mfgfl.Game:
    data, step, batch, highest = TABLES[table.name]
    return mfgfl.Game(
        data={"file": table} | HELD_OUT | data,
        training={"rounds": 6, "local_steps": 10, "step": step, "batch": batch},
        dynamics={"aggregation": "rounds"},
        control={"max": highest, "shape": "scalar"},
        cost=COSTS[objective],
        solver={"engine": "schedule", "objective": objective},
    )


def solved(game: mfgfl.Game, cache: Path) -> mfgfl.Equilibrium:
    if cache.exists() and (kept := mfgfl.load(cache)).origin.game_text == game.to_toml():
        return kept
    try:
        result = mfgfl.solve(game)
    except mfgfl.NotConverged as error:
        result = error.result
    result.save(cache)
    return result


def row_of(result: mfgfl.Equilibrium, seeds: int) -> list[str]:
    summary = mfgfl.baselines(result, seeds=seeds).summary()
    names = ("schedule", summary["best_shape"], summary["best_baseline"])
    own, shape, best = (summary["contenders"][name] for name in names)
    metric = "mse" if "mse" in own["test"] else "log_loss"
    excess = [f"{one['excess_risk']:.2e} ± {one['risk_error']:.0e}" for one in (own, shape, best)]
    held_out = [f"{one['test'][metric]:.4f} ± {one['test_error'][metric]:.4f}" for one in (own, best)]
    objective = result.objective + " (not converged)" * (not result.converged)
    return [objective, *excess[:2], f"{excess[2]} ({names[2]})", f"{shape['outcome']}, {best['outcome']}", *held_out]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help="file names; all by default")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[3] / "shared" / "data")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "mfgfl-objectives")
    parser.add_argument("--quick", action="store_true", help="check the script on one table and two rounds")
    chosen = parser.parse_args()
    if chosen.quick:
        chosen.tables, chosen.seeds = chosen.tables[:1], 2
    chosen.cache.mkdir(parents=True, exist_ok=True)
    logging.getLogger("mfgfl").setLevel(logging.ERROR)
    print(f"| {HEADER} |\n{'|---' * 8}|")
    for table in (chosen.data / name for name in chosen.tables):
        for objective in COSTS:
            game = game_of(table, objective)
            if chosen.quick:
                result = mfgfl.solve(game.updated({"training.rounds": 2}))
            else:
                result = solved(game, chosen.cache / f"{table.stem}-{objective}.h5")
            print("|", " | ".join([table.stem, *row_of(result, chosen.seeds)]), "|", flush=True)


if __name__ == "__main__":
    main()
