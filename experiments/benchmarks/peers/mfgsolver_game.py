"""A one-type game in mfgsolver, with its own control and running cost overridden by those of the game."""

import json
import sys
import warnings
from typing import Any

import numpy as np
from mfgsolver.base import MfgBase

from harness.timing import best_seconds

_DENSITY_TOLERANCE, _MOST_ITERATIONS = 1e-2, 60
_DAMPINGS = (1.0, 0.8, 0.6)


class LearningRateGame(MfgBase):
    """The library's Q is minus the drift."""

    def __init__(self, game: dict[str, Any]) -> None:
        self.game, self.gradient, self.loss = game, np.array(game["gradient"]), np.array(game["loss"])
        position, steps = game["position"], game["steps"]
        super().__init__(
            nv=game["noise_variance"] / 2,
            x1=position[0],
            x2=position[-1],
            Nx=len(position) - 1,
            Nt=steps,
            T=steps * game["dt"],
            bc="neumann",
        )
        self.rates = np.zeros_like(self.U)

    def M0_func(self, x: np.ndarray) -> np.ndarray:
        return np.array(self.game["start_mass"])

    def UT_func(self, x: np.ndarray) -> np.ndarray:
        return self.game["terminal"] * self.loss

    def solve_HJB(self, M: np.ndarray, Q: list[np.ndarray]) -> None:
        # `running_cost` is not told the time, but is called once a step from the last.
        self._rates_to_come = reversed(self.rates)
        super().solve_HJB(M, Q)

    def running_cost(self, m: np.ndarray, q: list[np.ndarray]) -> np.ndarray:
        game = self.game
        return game["running"] * self.loss + game["effort"] / 2 * (next(self._rates_to_come) - game["reference"]) ** 2

    def update_Q(self, U: np.ndarray, M: np.ndarray) -> None:
        game = self.game
        unbounded = game["reference"] + self.gradient * np.gradient(U, self.dx, axis=1) / game["effort"]
        self.rates = np.clip(unbounded, game["lowest"], game["highest"])
        descent = self.rates * self.gradient + game["coupling"] * self.dx * (M @ self.gradient)[:, None]
        self.QL, self.QR = np.maximum(descent, 0), np.minimum(descent, 0)

    def compute_residual(self, M: np.ndarray, U: np.ndarray) -> None:
        """The library only logs these, so it is spared them."""


def solve(game: dict[str, Any], damping: float) -> tuple[int, np.ndarray]:
    """The iterations until the density stops changing, and the final masses."""
    solver = LearningRateGame(game)
    for iteration in range(1, _MOST_ITERATIONS + 1):
        solver.solve(maxit=1, fp=iteration > 1, pn=lambda _: (1 - damping, damping))
        solver.M_bar = solver.M_bar.copy()  # Undamped, it is the array that the next pass overwrites.
        if solver.diff_M[-1] < _DENSITY_TOLERANCE:
            return iteration, solver.M[-1] * solver.dx
    raise RuntimeError("mfgsolver did not converge.")


def main() -> None:
    game = json.loads(sys.argv[1])
    warnings.simplefilter("ignore", FutureWarning)  # SciPy's, about the library's integer matrices.
    outcomes = {damping: solve(game, damping) for damping in _DAMPINGS}
    damping = min(outcomes, key=lambda damping: outcomes[damping][0])
    iterations, mass = outcomes[damping]
    (seconds,) = best_seconds([lambda: solve(game, damping)], game["repeats"])
    setup = f"{iterations} policy iterations with the weight {damping}"
    print(json.dumps({"seconds": seconds, "final_mass": mass.tolist(), "setup": setup}))


if __name__ == "__main__":
    main()
