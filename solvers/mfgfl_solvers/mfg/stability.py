"""Whether clients who learn, x′ = f(x) − x, return to an equilibrium, and where they go if they do not.

They return if every eigenvalue of f's Jacobian J has a real part below 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.fixed_point import KRYLOV_VECTORS, Residual, ResidualAt, jacobian_product
from mfgfl_solvers.mfg.equilibrium import GridSolution
from mfgfl_solvers.mfg.response import MeanField, Response
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.runtime.arrays import Floats

# Long enough to average over the small jumps of f where a rate jumps.
_DIFFERENCE_STEP = 1e-5
_STIFF = 3.0
_LEAST_VECTORS = 3
_EIGENVALUE_TOLERANCE = 0.02
# From a small step to the size of the box.
_DEPARTURES = 2.0 ** np.arange(-10, 2)


@dataclass(frozen=True)
class Stability:
    eigenvalue: complex
    """J's eigenvalue with the largest real part."""
    direction: Floats
    """The real part of its eigenvector, as a change of x whose largest weighted entry is 1."""
    gain: float = 1.0
    """How many times as far the eigenvector moves the paths of m and w̄ as the costs of the density, if further."""

    @property
    def is_stable(self) -> bool:
        return self.eigenvalue.real < 1

    @property
    def amplification(self) -> float:
        """About the size of (I − J)⁻¹, which turns a residual into the distance from the fixed point."""
        resolvent = 1 / max(abs(1 - self.eigenvalue), 1e-12)
        return 1.0 + self.gain * max(resolvent - 1, 0.0)


def stability_of(passes: Passes, equilibrium: MeanField) -> Stability:
    """The eigenvalue is NaN if the equilibrium lies at the very edge of what its time steps can follow."""
    if not passes.answers_mean_field:
        return Stability(0j, np.zeros(0))
    response = Response(passes)
    point = response.first_point(equilibrium)
    residual = response.residual_at(point)
    product = _careful_product(response.residual_at, point, residual)
    # A random start, since iterates keep any symmetry of the game, and it may be the symmetry that is unstable.
    noise = np.random.default_rng(0).normal(size=point.size)
    eigenvalue, vector = rightmost_eigenpair(product, product(residual.weights * noise))
    vector = vector / np.abs(vector).max(initial=1e-300)
    in_costs = np.abs(vector[response.produced.size :]).max(initial=0.0)
    return Stability(eigenvalue, vector / residual.weights, 1 / in_costs if in_costs else 1.0)


def _careful_product(residual_at: ResidualAt, point: Floats, residual: Residual) -> Callable[[Floats], Floats]:
    """Where J stretches a vector much, a one-sided difference's error would pass for an eigenvalue."""
    stretch = 0.0

    def product(vector: Floats) -> Floats:
        nonlocal stretch
        if stretch <= _STIFF:
            image = jacobian_product(residual_at, point, residual, _DIFFERENCE_STEP)(vector)
            stretch = float(np.linalg.norm(image) / np.linalg.norm(vector))
            if not stretch > _STIFF:
                return image
        one_sided = jacobian_product(residual_at, point, residual, _DIFFERENCE_STEP / stretch)
        return (one_sided(vector) - one_sided(-vector)) / 2

    return product


def rightmost_eigenpair(product: Callable[[Floats], Floats], start: Floats) -> tuple[complex, Floats]:
    """By Arnoldi's method. ARPACK would give no answer where the eigenvalues crowd at 0, as an entropy's do."""
    if not start.any():
        return 0j, start
    basis = np.empty((KRYLOV_VECTORS + 1, start.size))
    basis[0] = start / np.linalg.norm(start)
    hessenberg = np.zeros((KRYLOV_VECTORS + 1, KRYLOV_VECTORS))
    for count in range(1, KRYLOV_VECTORS + 1):
        vector = product(basis[count - 1])
        if not np.isfinite(vector).all():
            return complex(np.nan), start
        for _ in range(2):  # Once would leave rounding errors to grow.
            overlaps = basis[:count] @ vector
            vector = vector - overlaps @ basis[:count]
            hessenberg[:count, count - 1] += overlaps
        hessenberg[count, count - 1] = remainder = np.linalg.norm(vector)
        eigenvalues, mixtures = np.linalg.eig(hessenberg[:count, :count])
        rightmost = eigenvalues.real.argmax()
        miss = remainder * abs(mixtures[-1, rightmost])
        allowed = _EIGENVALUE_TOLERANCE * min(abs(1 - eigenvalues[rightmost]), 1)
        # J smooths, so it has eigenvalues near 0, and one far to their left is not the rightmost.
        is_found = miss <= allowed and eigenvalues[rightmost].real > -0.5
        if remainder < 1e-9 or (count >= _LEAST_VECTORS and is_found):
            break
        basis[count] = vector / remainder
    return complex(eigenvalues[rightmost]), mixtures[:, rightmost].real @ basis[:count]


def departures(solution: GridSolution, stability: Stability) -> list[MeanField]:
    """Both ways along the unstable direction, as far as learning leads on outwards."""
    response = Response(solution.passes)
    point = response.first_point(solution.mean_field)
    guesses = []
    for direction in (stability.direction, -stability.direction):
        for distance in _DEPARTURES:
            residual = response.residual_at(point + distance * direction)
            if not residual.weighted @ (residual.weights * direction) > 0:
                break
        guesses.append(response.mean_field(point + distance * direction))
    return guesses
