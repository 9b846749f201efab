"""Fattore's NBA study: FedSGD on a random share of the teams each round, beside centralized training."""

import numpy as np
import pandas as pd

from experiments.reporting import draw_band, mean_and_error, options, print_table, save
from mfgfl import Game, train
from mfgfl.figures.style import new_figure

FEATURES = ["fg3_pct", "fg3a", "fg_pct", "tov", "ast", "oreb"]
METRICS = ("mape", "mae", "mse", "rmse")
REPORTED = (29.36, 11.387, 185.29, 13.6, 60.3)
RUNS = {
    "Centralized": {"training.algorithm": "centralized", "training.local_steps": 1, "training.batch": "all"},
    "FedSGD, all 30 teams": {},
    "FedSGD, 10 teams a round": {"training.fraction": 1 / 3},
    "FedSGD, 3 teams a round": {"training.fraction": 0.1},
}
# A step of 1e-4 on the MSE is one of 2e-4 on half of it.
UNSCALED = {"training.fraction": 1 / 3, "data.standardize": False, "training.step": 2e-4, "training.rounds": 300}


def main() -> None:
    chosen = options(__doc__, seeds=20, reads_tables=True)
    file = chosen.data / "nba.csv"
    data = {"file": file, "client": "team", "target": "win_pct", "features": FEATURES}
    game = Game(
        data=data | {"test": {"column": "season", "values": ["2017-18", "2018-19"]}},
        training={"algorithm": "fedsgd", "rounds": 2000, "step": 0.1},
    )
    warriors = pd.read_csv(file).set_index(["team", "season"]).loc["Golden State Warriors", "2017-18"][FEATURES]
    rows = []
    with new_figure(7, 3.6) as figure:
        axes = figure.subplots()
        for name, settings in (RUNS | {"FedSGD, 10 teams, unscaled features, 300 rounds": UNSCALED}).items():
            runs = [train(game.updated(settings | {"training.seed": seed})) for seed in range(chosen.seeds)]
            finals = [[run.history(metric)[-1] for run in runs] for metric in METRICS]
            finals.append([run.coefficient_values @ [1, *warriors] for run in runs])
            rows.append([name, *(mean_and_error(values, 2) for values in finals)])
            draw_band(axes, np.arange(1, runs[0].risk.size), [run.history("rmse")[1:] for run in runs], name)
        axes.lines[0].set(linewidth=4, alpha=0.5)
        axes.axhline(REPORTED[3], color="black", linestyle=":", label="The report")
        axes.set(xscale="log", ylim=(9, 19), xlabel="round", title="Test RMSE, in points of win percentage")
        axes.legend(loc="upper right", fontsize=8)
    save(figure, chosen.figures, "training-nba")
    print_table(["", *map(str.upper, METRICS), "Golden State 2017-18"], [*rows, ["The report", *REPORTED]])


if __name__ == "__main__":
    main()
