"""Joint plans against the best tuned baseline: on four tables, from a pilot to a fleet, and for a network."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from pyarrow import compute, csv

import mfgfl
from experiments.reporting import ROOT, options, print_table, save

GAMES, TABLES = ROOT / "experiments" / "benchmarks" / "games", ("heart", "nba", "radon", "contraception")
PILOT_SCHOOLS, COHORT = 200, 20
HEADER = ["Game", "Plan", "Best decay", "FedAvgM", "FedAdam", "SCAFFOLD", "Plan / best", "Noise floor"]


def table_game(name: str, folder: Path) -> mfgfl.Game:
    return mfgfl.load_game(GAMES / f"{name}_plan.toml", {"data.file": str(folder / f"{name}.csv")})


def pilot_and_fleet(folder: Path) -> tuple[mfgfl.Game, mfgfl.Game]:
    table = csv.read_csv(folder / "chem97.csv")
    schools = np.random.default_rng(0).permutation(np.unique(table["school"]))

    def game_of(own: np.ndarray) -> mfgfl.Game:
        rows = table.filter(compute.is_in(table["school"], compute.cast(own, table["school"].type))).to_pydict()
        data = {"table": rows, "client": "school", "target": "score", "features": ["gcsescore", "gender", "age"]}
        settings = {"data": data, "training.rounds": 20, "training.fraction": COHORT / own.size, "control.shared": True}
        return table_game("radon", folder).updated(settings)

    return game_of(schools[:PILOT_SCHOOLS]), game_of(schools[PILOT_SCHOOLS:])


def digits_game(folder: Path) -> mfgfl.Game:
    import torch
    from sklearn.datasets import load_digits
    from torch import nn

    from mfgfl.bridges.torch import TorchModel

    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(128, 10))
    digits = load_digits()
    data = {
        "table": {"x": digits.images[:, None] / 16, "y": digits.target},
        "target": "y",
        "partition": {"kind": "dirichlet", "clients": 20, "alpha": 0.5},
        "model": TorchModel(network, nn.functional.cross_entropy),
    }
    training = {"rounds": 6, "local_steps": 5, "step": 0.2, "batch": 16, "fraction": 0.25}
    return table_game("heart", folder).updated({"data": data, "training": training})


def row_of(name: str, found: mfgfl.Baselines) -> list[str]:
    contenders, excess = found.summary()["contenders"], found.excess_risk
    shown = [contenders[own] for own in ("schedule", found.best_shape, "fedavgm", "fedadam", "scaffold")]
    return [
        name,
        *(f"{own['excess_risk']:.2e} ± {own['risk_error'] / own['excess_risk']:.0%}" for own in shown),
        f"{excess['schedule'] / excess[found.best_baseline]:.2f} ({found.outcome})",
        f"{found.noise_floor:.1e}" if found.noise_floor else "",
    ]


def main() -> None:
    chosen = options(__doc__, seeds=400, reads_tables=True)
    seeds, smaller = max(chosen.seeds, 2), {"training.rounds": 1, "training.local_steps": 2} if chosen.quick else {}

    def rows() -> Iterator[list[str]]:
        for name in TABLES[: 1 if chosen.quick else None]:
            found = mfgfl.baselines(mfgfl.solve(table_game(name, chosen.data).updated(smaller)), seeds=seeds)
            if name == "radon":
                save(found.plot(), chosen.figures, "baselines-radon", dpi=120)
            yield row_of(name, found)
        pilot, fleet = (game.updated(smaller) for game in pilot_and_fleet(chosen.data))
        yield row_of("Chem97, from a pilot", mfgfl.baselines(mfgfl.solve(pilot), fleet, seeds=seeds))
        if find_spec("torch") and not chosen.quick:
            yield row_of("digits, a network", mfgfl.baselines(mfgfl.solve(digits_game(chosen.data)), seeds=20))

    print_table(HEADER, rows())


if __name__ == "__main__":
    main()
