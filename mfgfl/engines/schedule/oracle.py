"""A game's losses for the sampled simulator: its table's, with formulas wherever the game has them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mfgfl.engines.schedule.roster import Roster, Spell
from mfgfl.game.losses import Formula
from mfgfl.problem.weight_layout import WeightLayout
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.planning.paths import RiskUse, mirrored_normals
from mfgfl_solvers.planning.table_oracle import ClientRows, TableOracle
from mfgfl_solvers.runtime.arrays import Floats

# The cube root of the precision, which is best for a central difference.
_DIFFERENCE_STEP = 6e-6


class GameOracle:
    def __init__(self, roster: Roster, motion: Motion, risk_rows: dict[RiskUse, int], row_seconds: float) -> None:
        self._roster, self._dt, self._spell_of = roster, motion.dt, roster.spell_of(motion)
        self._shares = roster.types.population.shares[roster.clients]
        self._has_formulas = any(spell.formula for spell in roster.spells)
        self._has_formula_noise = any(
            s.gradient_noise.any() or getattr(s.formula, "noise", None) for s in roster.spells
        )
        self._table = self._table_oracle(risk_rows, row_seconds)

    def gradients(self, step: int, models: Floats, stream: int | None, along: Floats | None = None) -> Floats:
        out = self._table.gradients(step, models, stream, along) if self._table else np.empty_like(models)
        # A gradient's error of s / √dt gives a step of Λ dt the variance Λ² s² dt.
        has_noise = stream is not None and self._has_formula_noise
        errors = mirrored_normals(stream or 0, models.shape) / math.sqrt(self._dt) if has_noise else None
        for spell, formula in self._formulas_at(step):
            points, error = models[spell.seat], None if errors is None else errors[spell.seat]
            if along is None:
                out[spell.seat] = formula.gradient_at(points) + (
                    0.0 if error is None else error * _noise(spell, formula, points)
                )
                continue
            out[spell.seat] = _derivative(formula.gradient_at, points, along[spell.seat])
            if error is not None and getattr(formula, "noise", None):
                out[spell.seat] += _noise_gradient(spell, formula, points, error * along[spell.seat])
        return out

    def own_losses(self, step: int, models: Floats) -> tuple[Floats, Floats]:
        values, out = (
            self._table.own_losses(step, models) if self._table else (np.empty(models.shape[:2]), np.empty_like(models))
        )
        for spell, formula in self._formulas_at(step):
            values[spell.seat], out[spell.seat] = (
                formula.value_at(models[spell.seat]),
                formula.gradient_at(models[spell.seat]),
            )
        return values, out

    def risks(self, models: Floats, stream: int | None, use: RiskUse) -> tuple[Floats, Floats]:
        target, points = self._roster.types.game.cost.target, models.reshape(-1, models.shape[2])
        if self._table and not target:
            return self._table.risks(models, stream, use)
        values, gradients = np.zeros(len(points)), np.zeros_like(points)
        parts = zip(self._shares, (spell.formula for spell in self._roster.spells), strict=False)
        for share, formula in [(1.0, target)] if target else parts:
            if formula:
                values += share * formula.value_at(points)
                gradients += share * formula.gradient_at(points)
        return values.reshape(models.shape[:2]), gradients.reshape(models.shape)

    def _formulas_at(self, step: int) -> Iterator[tuple[Spell, Formula]]:
        for index in self._spell_of[step] if self._has_formulas else ():
            if formula := self._roster.spells[index].formula:
                yield self._roster.spells[index], formula

    def _table_oracle(self, risk_rows: dict[RiskUse, int], row_seconds: float) -> TableOracle | None:
        game, federation, clients = (
            self._roster.types.game,
            self._roster.types.population.federation,
            self._roster.clients,
        )
        if not (game.data and federation):
            return None
        train = federation.train
        is_flipped = np.array([spell.flipped for spell in self._roster.spells])[self._spell_of]
        shuffled = np.random.default_rng(0).permutation(train.targets.size)
        row_shares = np.repeat(federation.shares / np.maximum(train.sizes, 1), train.sizes)
        rows = ClientRows(
            train.features,
            np.array([train.targets, federation.flipped_targets()]),
            train.starts[clients],
            train.sizes[clients],
            np.where(is_flipped.any(axis=0), is_flipped.argmax(axis=0), len(is_flipped)),
            self._shares,
            shuffled,
            np.cumsum(row_shares[shuffled]),
            np.arange(train.targets.size),
        )
        noise_scale = 1.0 if math.isclose(self._dt, game.training.step) else math.sqrt(game.training.step / self._dt)
        model = WeightLayout(game.data, federation).model()
        return TableOracle(model, rows, game.training.batch_rows or 0, noise_scale, risk_rows, row_seconds)


def _noise(spell: Spell, formula: Formula, points: Floats) -> Floats:
    own = formula.noise_at(points)
    return spell.gradient_noise if own is None else np.hypot(spell.gradient_noise, own)


def _noise_gradient(spell: Spell, formula: Formula, points: Floats, weights: Floats) -> Floats:
    """Of Σ weights · s(w), one weight at a time, since s has no symmetric derivative to exploit."""
    slopes = (
        _derivative(lambda at: _noise(spell, formula, at), points, axis[None]) for axis in np.eye(points.shape[1])
    )
    return np.column_stack([np.vecdot(slope, weights) for slope in slopes])


def _derivative(function: Callable[[Floats], Floats], points: Floats, directions: Floats) -> Floats:
    """Along each direction, by central differences, since a user's loss comes with no second derivative."""
    lengths = np.abs(directions).max(axis=1, keepdims=True)
    reach = _DIFFERENCE_STEP * (np.abs(points).max() or 1.0) / np.where(lengths > 1e-250, lengths, 1.0)
    return (function(points + reach * directions) - function(points - reach * directions)) / (2 * reach)
