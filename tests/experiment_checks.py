"""What each experiment must print with `--quick`, from theory, from another method, or from the manual's claims.

A check has the name of its script. The tables round to two digits, which sets most margins.
"""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from support import SHARED


def table_of(output):
    """The cells of each row below the header."""
    rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in output.splitlines() if line.startswith("|")]
    return rows[2:]


def leading_numbers(cells):
    return np.array([float(cell.split()[0].rstrip(",")) if cell else np.nan for cell in cells])


def numbers_by_name(output, names=1):
    return {" ".join(row[:names]): leading_numbers(row[names:]) for row in table_of(output)}


def particles(output):
    """n normal samples are 1.29 / √n from their law. The largest of twenty such distances is under twice that."""
    rows = numbers_by_name(output)
    floors, slope = np.split(rows["sampling floor"], [-1])
    one_distance = 1.29 / np.sqrt([100, 400, 1600, 6400, 25_600])
    assert np.all((one_distance < floors) & (floors < 2 * one_distance))
    assert slope == pytest.approx(-0.5, abs=0.05)
    assert rows["distance"][:-1] == pytest.approx(floors, rel=0.5)
    assert rows["distance"][-1] == pytest.approx(-0.5, abs=0.1)


def gap_between_the_mean_paths(difference, pull):
    """On quadratics, the two types' means under equation (35) and FedAvg's server follow linear equations."""
    centres = np.array([1.0, -1.0])
    curvatures = 1 + difference * centres

    def velocity(time, state):
        means, server = state[:2], state[2]
        gradients = curvatures * (means - centres)
        of_means = -gradients - gradients.mean() + pull * (means.mean() - means)
        return [*of_means, -2 * np.mean(curvatures * (server - centres))]

    paths = solve_ivp(velocity, (0, 3), [-1.5] * 3, t_eval=np.linspace(0, 3, 301), rtol=1e-8, atol=1e-10).y
    return np.abs(paths[:2].mean(axis=0) - paths[2]).max()


def curvature(output):
    rows = numbers_by_name(output)
    for pull in (0, 10):
        expected = [gap_between_the_mean_paths(difference, pull) for difference in (0.05, 0.1)]
        assert rows[f"κ = {pull}"] == pytest.approx([*expected, 1.0], rel=0.05)
    # Euler's steps of h = 0.002 on a decay from 1.5 are off by at most 1.5 h / 2e, and each side makes that error.
    assert float(re.search(r"the gap is (\S+)\.", output)[1]) < 1.5 * 0.002 / np.e


def step_size(output):
    """Euler's method is of first order."""
    rows = numbers_by_name(output)
    assert rows.keys() == {"Λ = 1", "Nash policy"}
    for coarse, fine, slope in rows.values():
        assert 0 < coarse < 0.25**2
        assert fine == pytest.approx(coarse / 2, rel=0.15)
        assert slope == pytest.approx(1, abs=0.1)


def deviation(output):
    """The table is from Riccati's recursion, and the sentence from sampled runs."""
    gains = numbers_by_name(output)["gain"]
    sampled, error = map(float, re.search(r"gains (\S+) ± (\S+) by", output).groups())
    assert error < gains[0] / 10
    assert sampled == pytest.approx(gains[0], abs=4 * error)
    assert gains[-1] == pytest.approx(-1, abs=0.1)
    # With four times the clients, a gain of a / p + b / p² falls by a factor between 4 and 16.
    factors = gains[:-2] / gains[1:-1]
    assert np.all((factors > 0.9 * 4) & (factors < 16))


def nba(output):
    """With all teams in every round, gradient descent ends at least squares."""
    frame = pd.read_csv(SHARED / "data" / "nba.csv")
    design = np.column_stack([np.ones(len(frame)), frame[["fg3_pct", "fg3a", "fg_pct", "tov", "ast", "oreb"]]])
    is_test = frame["season"].isin(["2017-18", "2018-19"])
    predictions = design @ np.linalg.lstsq(design[~is_test], frame["win_pct"][~is_test])[0]
    errors = (predictions - frame["win_pct"])[is_test].abs()
    (warriors,) = predictions[(frame["team"] == "Golden State Warriors") & (frame["season"] == "2017-18")]
    mse = np.mean(errors**2)
    expected = [100 * np.mean(errors / frame["win_pct"][is_test]), errors.mean(), mse, np.sqrt(mse), warriors]
    rows = numbers_by_name(output)
    assert rows["Centralized"] == pytest.approx(expected, abs=0.01)
    assert rows["FedSGD, all 30 teams"] == pytest.approx(expected, abs=0.01)
    assert rows["FedSGD, 10 teams a round"] == pytest.approx(expected, rel=0.25)


def local_work(output):
    """Local steps save rounds where the clients are alike, and not where they differ."""
    alike, _, different, _ = np.transpose(list(numbers_by_name(output.replace("over ", "")).values()))
    assert np.all(np.diff(alike) < 0)
    assert 1 <= alike[-1] < alike[0] / 10
    assert different.min() > different[0] / 2


def stragglers(output):
    rows = numbers_by_name(output, names=2)
    assert rows["0% FedProx, μ = 0"][:2].tolist() == rows["0% FedAvg"][:2].tolist()
    for name, (risk, accuracy, lead) in rows.items():
        assert 0 < risk < np.log(10)
        assert 50 < accuracy <= 100
        if "FedProx" in name:
            assert lead == pytest.approx(accuracy - rows[f"{name.split()[0]} FedAvg"][1], abs=0.15)
    assert rows["90% FedProx, μ = 1"][0] == pytest.approx(rows["0% FedProx, μ = 1"][0], rel=0.15)
    assert rows["90% FedProx, μ = 1"][0] < rows["90% FedAvg"][0]


def fairness(output):
    accuracy, worst, variance, cut = np.transpose(list(numbers_by_name(output).values()))
    assert np.all((worst >= 0) & (worst < accuracy) & (accuracy > 50) & (accuracy <= 100))
    assert np.all(variance < 50**2)
    assert cut[1:] == pytest.approx(100 * (1 - variance[1:] / variance[0]), abs=0.6)
    assert np.all(cut[1:] > 5)


def adaptation(output):
    """Per-FedAvg trains for the model after the step, so the step gains it more than it gains FedAvg."""
    rows = numbers_by_name(output, names=2)
    for table in ("Synthetic(1, 1)", "Clinics"):
        plain_before, plain_after, _ = rows[f"{table} FedAvg"]
        before, after, lead = rows[f"{table} Per-FedAvg"]
        assert all(70 < accuracy <= 100 for row in rows.values() for accuracy in row[:2])
        assert after - before > plain_after - plain_before
        assert lead == pytest.approx(after - plain_after, abs=0.15)
        assert abs(lead) < 3


def plans(output):
    """FedAvgM can do all that a decay can, FedAdam can mimic it, and a plan starts from it. There are two seeds."""
    rows = numbers_by_name(output)
    assert rows.keys() == {"heart", "Chem97, from a pilot"}
    for plan, decay, fedavgm, fedadam, scaffold, ratio, _ in rows.values():
        assert 0 < plan < 1.5 * fedavgm < 1.5**2 * decay
        assert fedadam == pytest.approx(fedavgm, rel=0.3)
        assert ratio == pytest.approx(plan / min(decay, fedavgm, fedadam, scaffold), rel=0.1)
    assert rows["heart"][:5].max() < np.log(2)


def objectives(output):
    ((table, *cells, held_out),) = table_of(output)
    decay, best, nash, social, server, joint = leading_numbers(cells)
    assert table == "heart"
    assert 0 < best <= decay < np.log(2)
    assert 0 < joint < min(nash, social)
    assert 0 < server < nash
    assert all(0.3 < float(loss) < np.log(2) for loss in re.findall(r"[0-9.]+", held_out))
