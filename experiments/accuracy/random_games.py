"""Seeded random games, each with an accuracy to ask for and its true answer."""

from dataclasses import dataclass, replace

import numpy as np

import mfgfl
from experiments.accuracy.exact_answers import FixedRate, Herding, Regulator, WavyTarget
from mfgfl.engines.grid.engine import grid_study
from mfgfl.engines.grid.mesh import Mesh, WindowSize
from mfgfl.engines.grid.observing import WindowRunner
from mfgfl.engines.grid.solved_policy import mean_field_of
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import Progress
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import HIGH_ORDER

EXACT_KINDS = (
    *("entropy", "long horizon", "narrow start", "short fault", "tight box"),
    *("herding", "wavy target", "two weights", "systemic risk"),
)
OTHER_KINDS = ("bang-bang", "double well", "little noise", "gradient noise", "social", "fault", "rounds", "point start")
KINDS = (*EXACT_KINDS, *OTHER_KINDS)
REQUESTS = (1e-3, 3e-4, 1e-4)


@dataclass(frozen=True)
class RandomGame:
    kind: str
    game: mfgfl.Game
    """With `grid.accuracy`."""
    exact: np.ndarray | None
    """As `figures` gives them."""

    def truth(self, result: mfgfl.Equilibrium, is_quick: bool = False) -> np.ndarray:
        return finer_solve(self.game, result, is_quick) if self.exact is None else self.exact


def figures(cost: np.ndarray, final_mean: np.ndarray, final_std: np.ndarray) -> np.ndarray:
    return np.concatenate([cost, final_mean.ravel(), final_std.ravel()])


def solved(game: mfgfl.Game) -> mfgfl.Equilibrium:
    """The best reached, if it falls short."""
    try:
        return mfgfl.solve(game)
    except mfgfl.NotConverged as shortfall:
        return shortfall.result


def random_game(seed: int) -> RandomGame:
    kind, request = KINDS[seed % len(KINDS)], REQUESTS[seed % len(REQUESTS)]
    grid = {"accuracy": request * (3 if kind in ("two weights", "little noise", "long horizon") else 1)}
    if kind in OTHER_KINDS:
        return RandomGame(kind, mfgfl.Game(**federation(seed, kind), grid=grid), None)
    model = exact_model(seed, kind)
    tables, answer = model.tables(), model.answer()
    if kind == "wavy target":
        tables["cost"]["target"] = mfgfl.Loss(**tables["cost"]["target"])
    if kind == "two weights":
        second = replace(model, noise=0.7 * model.noise + 0.1, mean=-model.mean / 2, std=0.4)
        tables["start"] = {"mean": [model.mean, second.mean], "std": [model.std, second.std]}
        tables["dynamics"]["noise"] = [model.noise, second.noise]
        both = np.hstack([answer, second.answer()])
        answer = both[0].sum(keepdims=True), both[1], both[2]
    return RandomGame(kind, mfgfl.Game(**tables, grid=grid), figures(*answer))


def exact_model(seed: int, kind: str) -> Regulator | FixedRate | Herding | WavyTarget:
    uniform = np.random.default_rng(seed).uniform
    start = {
        "horizon": uniform(0.5, 2),
        "noise": uniform(0.3, 0.8),
        "mean": uniform(-1.5, 1.5),
        "std": uniform(0.3, 0.6),
    }
    match kind:
        case "entropy":
            return Regulator(**start, terminal=uniform(0, 1), entropy=uniform(0.1, 0.8))
        case "long horizon":
            return Regulator(**start | {"horizon": uniform(10, 40)}, entropy=uniform(0.1, 0.6))
        case "narrow start":
            return FixedRate(**start | {"std": max(uniform(-0.02, 0.05), 0)}, entropy=uniform(0.3, 1))
        case "short fault":
            begins = start["horizon"] * uniform(0.05, 0.9)
            return FixedRate(**start, fault=(begins, begins + 10 ** uniform(-3.5, -2)), fault_center=uniform(-5, 5))
        case "tight box":
            spread = 10 ** uniform(1, 2)
            return Regulator(**start, most_rate=4 * spread, running=0.0, spread=spread, terminal_spread=spread)
        case "herding":
            # Just short of the bifurcation, or just past it.
            distance = 10 ** uniform(-3.5, -1.5)
            slope = 1 + distance * (-1) ** (seed // len(KINDS))
            return Herding(start["noise"], distance * uniform(0.2, 1), start["std"], slope, 1 / distance**0.5)
        case "wavy target":
            return WavyTarget(**start, height=uniform(0.2, 0.8), frequency=uniform(1, 3))
    costs = {key: uniform(0, 2) for key in ("running", "terminal", "spread", "terminal_spread")}
    return Regulator(**start, consensus=uniform(0, 1), **costs)


def federation(seed: int, kind: str) -> dict:
    """The tables of a game of two types, whose rates meet their bounds."""
    uniform = np.random.default_rng(seed).uniform
    has_wells = kind == "double well" or (kind in ("little noise", "bang-bang") and seed % 3 == 0)

    def loss() -> dict:
        if has_wells:
            return {
                "kind": "double_well",
                "height": uniform(0.1, 0.4),
                "radius": uniform(0.6, 1),
                "tilt": uniform(-0.2, 0.2),
            }
        return {"kind": "quadratic", "center": uniform(-1, 1), "curvature": uniform(0.5, 2)}

    scaled = uniform(0.1, 0.4) if kind in ("gradient noise", "rounds") else 0.0
    game = {
        "horizon": uniform(0.5, 1.5),
        "client": [{"name": name, "share": uniform(0.2, 1), "loss": loss(), "gradient_noise": scaled} for name in "ab"],
        "start": {
            "mean": uniform(-0.6, 0.6) * (1 if has_wells else 2.5),
            "std": uniform(0.1, 0.35) * (kind != "point start"),
        },
        "dynamics": {
            "noise": uniform(0, 0.04) if kind == "little noise" else uniform(0.12, 0.5),
            "coupling": uniform(0, 1),
            "consensus": max(uniform(-0.7, 0.7), 0),
        },
        "control": {"max": uniform(1, 2.5), "reference": uniform(0, 1)},
        "cost": {
            "effort": 0.0 if kind == "bang-bang" else 10 ** uniform(-1.7, -0.2),
            "terminal": uniform(0.3, 1.5),
            "spread": max(uniform(-0.5, 0.5), 0),
            "personal": max(uniform(-0.5, 0.5), 0),
        },
        "solver": {"objective": "social" if kind == "social" else "nash"},
    }
    if kind == "fault":
        game["fault"] = [{"client": "b", "time": game["horizon"] * round(uniform(0.2, 0.8), 3), "loss": loss()}]
    if kind == "rounds":
        game["training"] = {"rounds": 3, "local_steps": 20, "step": game.pop("horizon") / 60}
        game["dynamics"] = {"aggregation": "rounds", "noise": uniform(0.02, 0.3)}
    return game


def finer_solve(game: mfgfl.Game, result: mfgfl.Equilibrium, is_quick: bool) -> np.ndarray:
    """By the high-order scheme, on at least three times the cells, in a wider box."""
    cells = 300 if is_quick else max(1500, 3 * result.w1.size * (result.scheme == HIGH_ORDER.name))
    study = grid_study(client_types(game), Progress("")).with_solver(max_iterations=15)
    box = result.w1[[0, -1]] + 0.15 * np.ptp(result.w1) * np.array([-1, 1])
    lattice = Lattice.on(box[None], (cells + 1,))
    mesh = Mesh(lattice, HIGH_ORDER, 1e-9, anchor=study.types.population.start_mean).on(lattice)
    trial = study.solve(mesh, mean_field_of(result))
    if game.dynamics.aggregation == "continuous" and not trial.coarseness:
        return figures(*trial.estimates)
    return figures(*WindowRunner(trial.grid, WindowSize(refinement=8, steps=400)).estimates(trial))
