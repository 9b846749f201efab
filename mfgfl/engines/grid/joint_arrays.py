"""A separable result's arrays over two or three weights at once: values add up, and densities multiply."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from mfgfl.engines.grid.history import window_fields
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.engines.grid.sizing.budget import affordable_time_count
from mfgfl.problem.client_types import ClientTypes
from mfgfl.results.feedback import GridEquilibrium
from mfgfl_solvers.pde.crowding import cubic_matrix
from mfgfl_solvers.pde.statistics import mean_and_std
from mfgfl_solvers.runtime.arrays import Floats

# By the number of weights: the nodes along an axis of the whole box, unless the user gives them, and around a cloud.
_MOST_POINTS = {2: 97, 3: 33}
_CLOUD_POINTS = {2: 65, 3: 33}
_USUAL_POINTS_OF_ONE_WEIGHT = 200
_MOST_BYTES_OF_GIVEN_POINTS = 2e9
_TAIL_MASS = 1e-8
_LEAST_CELLS_A_STD = 0.6


def shared_time_count(types: ClientTypes) -> int:
    """How many times every weight saves."""
    weights = len(types.parameters)
    grid = types.game.grid
    if weights > MOST_WEIGHTS:
        return affordable_time_count(types, weights * _USUAL_POINTS_OF_ONE_WEIGHT * _node_bytes(types, 1))
    shape = np.full(weights, grid.points if grid.is_given and grid.points else _MOST_POINTS[weights], float)
    return affordable_time_count(types, shape.prod() * _node_bytes(types, weights))


def joint_arrays(types: ClientTypes, parts: Sequence[GridEquilibrium]) -> dict[str, Any]:
    """The fields of a `GridEquilibrium` that lie on its one lattice, by name."""
    axes = _joint_axes(types, parts)
    values, densities, policies = zip(*map(_on_nodes, parts, axes), strict=True)
    fields: dict[str, Any] = {f"w{position}": nodes for position, nodes in enumerate(axes, 1)}
    fields["value"] = reduce(np.add, _along_own_axes(values))
    fields["density"] = _product(densities)
    fields["policy"] = np.stack(np.broadcast_arrays(*_along_own_axes(policies)), axis=2)

    compared = [(part.marginal_origin, part.marginal_spacing, part.marginal_mass[:, :, 0]) for part in parts]
    origin, spacing, masses = _around_clouds(compared)
    fields["joint_centre"] = origin + spacing * (masses.shape[-1] - 1) / 2
    fields["joint_axes"] = spacing[..., None] * np.eye(len(parts))
    fields["joint_mass"] = masses

    if any(part.window_density is not None for part in parts):
        fields |= window_fields(*_around_clouds([_saved_clouds(part) for part in parts]))
    return fields


def _node_bytes(types: ClientTypes, weights: int) -> float:
    """Of the value, the density and the rates at one time."""
    return 8.0 * len(types.names) * (2 + weights)


def _joint_axes(types: ClientTypes, parts: Sequence[GridEquilibrium]) -> list[Floats]:
    """Each weight's own nodes, or fewer where their product would make the result large."""
    grid = types.game.grid
    most_nodes: float = _MOST_POINTS[len(parts)] ** len(parts)
    if grid.is_given and grid.points:
        most_nodes = max(
            most_nodes, _MOST_BYTES_OF_GIVEN_POINTS / (parts[0].time.size * _node_bytes(types, len(parts)))
        )
    shape = [part.w1.size for part in parts]
    while math.prod(shape) > most_nodes:
        shape[np.argmax(shape)] -= 1
    return [np.linspace(part.w1[0], part.w1[-1], points) for part, points in zip(parts, shape, strict=True)]


def _on_nodes(part: GridEquilibrium, nodes: Floats) -> tuple[Floats, Floats, Floats]:
    """The value, the density and the policy, each (time, type, node)."""
    policy = part.policy[:, :, 0]
    if nodes.size == part.w1.size:
        return part.value, part.density, policy
    reading = cubic_matrix(part.w1, nodes).T
    # A cubic overshoots where a rate meets an end of its box.
    rates = np.clip(policy @ reading, policy.min(axis=2, keepdims=True), policy.max(axis=2, keepdims=True))
    masses = _moved(part.density * (part.w1[1] - part.w1[0]), part.w1, nodes)
    return part.value @ reading, masses / (nodes[1] - nodes[0]), rates


def _moved(masses: Floats, nodes: Floats, wanted: Floats) -> Floats:
    """From (..., node) to other even nodes.

    A cloud's density is read there, and reweighed a little to keep its mean and variance. One that is too narrow for
    that has its cells shared out.
    """
    cell = nodes[1] - nodes[0]
    wanted_cell = wanted[1] - wanted[0]
    edges = np.concatenate([[-np.inf], wanted[1:] - wanted_cell / 2, [np.inf]])
    shared_out = masses @ np.diff(np.clip((edges - nodes[:, None]) / cell + 0.5, 0, 1))

    read = np.maximum(masses @ cubic_matrix(nodes, wanted).T, 0) * wanted_cell / cell
    mean, std = (own[..., None] for own in mean_and_std(masses, nodes))
    powers = ((wanted - mean) / np.maximum(std, wanted_cell / 2))[..., None] ** np.arange(3)
    products = np.einsum("...n,...ni,...nj->...ij", read, powers, powers)
    reweighed = read * np.maximum(np.vecdot(powers, (np.linalg.pinv(products) @ [1, 0, 1])[..., None, :]), 0)
    total = reweighed.sum(axis=-1, keepdims=True)
    is_wide = (std > _LEAST_CELLS_A_STD * wanted_cell) & (np.abs(total - 1) < 1e-3)
    return np.divide(reweighed, total, out=shared_out, where=is_wide)


def _saved_clouds(part: GridEquilibrium) -> tuple[Floats, Floats, Floats]:
    if part.window_origin is not None and part.window_spacing is not None and part.window_density is not None:
        return part.window_origin, part.window_spacing, part.window_density * part.window_spacing
    spacing = np.full(part.mean.shape, part.w1[1] - part.w1[0])
    return np.full(part.mean.shape, part.w1[0]), spacing, part.density * spacing


def _around_clouds(by_weight: Sequence[tuple[Floats, Floats, Floats]]) -> tuple[Floats, Floats, Floats]:
    """From each weight's origin, spacing and masses by time and type, those of a small lattice around each cloud."""
    points = _CLOUD_POINTS[len(by_weight)]
    leading = by_weight[0][2].shape[:2]
    origin, spacing = np.empty((2, *leading, len(by_weight)))
    marginals = np.empty((len(by_weight), *leading, points))
    for weight, (own_origin, own_spacing, masses) in enumerate(by_weight):
        for index in np.ndindex(leading):
            nodes = own_origin[index] + own_spacing[index] * np.arange(masses.shape[-1])
            first, last = np.flatnonzero(masses[index] > _TAIL_MASS)[[0, -1]]
            wanted = np.linspace(nodes[max(first - 1, 0)], nodes[min(last + 1, nodes.size - 1)], points)
            origin[index][weight] = wanted[0]
            spacing[index][weight] = wanted[1] - wanted[0]
            marginals[weight][index] = _moved(masses[index], nodes, wanted)
    return origin, spacing, _product(list(marginals))


def _along_own_axes(by_weight: Sequence[Floats]) -> list[Floats]:
    """From (time, type, node), shaped to broadcast to (time, type, w1, w2, …)."""
    axes = set(range(2, 2 + len(by_weight)))
    return [np.expand_dims(own, tuple(axes - {2 + weight})) for weight, own in enumerate(by_weight)]


def _product(by_weight: Sequence[Floats]) -> Floats:
    return reduce(np.multiply, _along_own_axes(by_weight))
