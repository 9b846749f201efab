"""Is the true error within `grid.accuracy`? Random games, each against a much finer solve by the other scheme."""

import math
import time

import numpy as np

import mfgfl
from experiments.reporting import options, print_table
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.estimate import Figures
from mfgfl.engines.grid.solving import Solved
from mfgfl.engines.grid.windowing import WindowSize
from mfgfl.problem.client_types import type_losses
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import Progress
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme

KINDS = (
    *("smooth", "bang-bang", "double well", "little noise", "gradient noise"),
    *("social", "fault", "rounds", "point start", "two weights"),
)
REQUESTS = (1e-3, 3e-4, 1e-4)
# The coarser of a reference's two grids.
CELLS = {MONOTONE: 600, HIGH_ORDER: 900}


def random_game(seed: int, kind: str) -> dict:
    """The tables of a game of one weight."""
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


def side_by_side(first: dict, seed: int) -> tuple[dict, dict]:
    """A game whose second weight has other losses and another start, and the game that this weight plays alone."""
    other = random_game(seed + 1000, "smooth")
    pairs = list(zip(first["client"], other["client"], strict=True))
    second = first | {"client": [own | {"loss": theirs["loss"]} for own, theirs in pairs], "start": other["start"]}
    clients = [
        own | {"loss": own["loss"] | {key: [own["loss"][key], theirs["loss"][key]] for key in ("center", "curvature")}}
        for own, theirs in pairs
    ]
    start = {key: [first["start"][key], other["start"][key]] for key in ("mean", "std")}
    return first | {"client": clients, "start": start}, second


def reference(game: mfgfl.Game, axis: np.ndarray, scheme: Scheme, cells: int) -> tuple[Figures, float]:
    """In a wider box than `axis` spans, and its own uncertainty. The monotone scheme's two grids are extrapolated."""
    types, progress, margin = client_types(game), Progress(""), 0.08 * np.ptp(axis)
    solver, figures, guess, steps = mfgfl.Solver(tolerance=1e-7, max_iterations=15), [], None, 0
    for count in (cells, 2 * cells):
        low, spacing = axis[:1] - margin, (np.ptp(axis) + 2 * margin) / cells
        low += (game.start.mean - low) % spacing - spacing
        grid = Discretisation(types, type_losses(types), Lattice(low, low + cells * spacing, (count + 1,)), scheme)
        steps = 4 * steps if steps and scheme is MONOTONE else grid.whole_steps(1.2 * grid.automatic_steps(guess))
        steps = 1000 * math.ceil(steps / 1000) if game.fault else steps
        solved = Solved.on(grid, solver, steps, guess, progress)
        # Where the noise is small, the fixed grid's own diffusion would spoil the reference.
        needs_windows = game.dynamics.aggregation == "rounds" or (scheme is MONOTONE and game.dynamics.noise < 0.05)
        windows = WindowSize(4 * count / cells, 1.0)
        figures.append(solved.figures_in(windows, progress) if needs_windows else solved.figures)
        guess, steps = solved.guess, solved.steps
    change = figures[1].plus(figures[0].times(-1)).times(1 / 3 if scheme is MONOTONE else 1)
    return figures[1].plus(change) if scheme is MONOTONE else figures[1], max(np.abs(part).max() for part in change)


def trial(seed: int, is_quick: bool) -> dict:
    kind, request = KINDS[seed % len(KINDS)], REQUESTS[seed % len(REQUESTS)]
    tables = random_game(seed, kind)
    parts = [tables]
    if kind == "two weights":
        tables, second = side_by_side(tables, seed)
        parts.append(second)
    request *= 3 if kind in ("two weights", "little noise") else 1
    started = time.process_time()
    try:
        result = mfgfl.solve(mfgfl.Game(**tables, grid={"accuracy": request}))
    except mfgfl.NotConverged as shortfall:
        result = shortfall.result
    seconds, other = time.process_time() - started, MONOTONE if result.scheme == HIGH_ORDER.name else HIGH_ORDER
    truths, doubts = zip(
        *(
            reference(mfgfl.Game(**part), axis, other, CELLS[other] // (4 if is_quick else 1))
            for part, axis in zip(parts, result.axes, strict=True)
        ),
        strict=True,
    )
    costs, means, stds = zip(*truths, strict=True)
    found = Figures(result.cost, result.final_mean, result.final_std)
    return {
        "seed": seed,
        "game": kind,
        "scheme": result.scheme,
        "points": " × ".join(str(axis.size) for axis in result.axes),
        "seconds": round(seconds, 2),
        "request": request,
        "estimate": max(np.max(part) for part in result.summary()["discretisation_error"].values()),
        "true error": max(part.max() for part in found.gap(Figures(sum(costs), np.hstack(means), np.hstack(stds)))),
        "reference's last change": sum(doubts),
        "warnings": " ".join(warning.code for warning in result.warnings),
    }


def main() -> None:
    chosen = options(__doc__, seeds=50)
    trials = []

    def rows():
        for seed in range(chosen.seeds):
            trials.append(trial(seed, chosen.quick))
            yield [f"{cell:.2g}" if isinstance(cell, float) else cell for cell in trials[-1].values()]

    shown = list(rows())
    print_table(list(trials[0]), shown)
    shares = np.array([own["true error"] / own["request"] for own in trials if not own["warnings"]])
    print(
        f"\n{shares.size} of {len(trials)} results have no warning. The true error is within the request in "
        f"{np.sum(shares <= 1)} of them, and within three times it in {np.sum(shares <= 3)}. It is "
        f"{np.median(shares):.2f} of the request at the median, and {shares.max():.2f} at the worst."
    )
    assert np.mean(shares <= 1) >= 0.95, "The estimate is too hopeful."
    assert shares.max() <= 3, "The estimate is too hopeful."


if __name__ == "__main__":
    main()
