"""The second moments of SGD, step by step, and their adjoint.

Write z = (w, 1), and z₀ for its value at the start of the stage, with S₀ = E z₀ z₀ᵀ. Then z = T z₀ + noise of
covariance N, and S = E z zᵀ = T S₀ Tᵀ + N holds everything that a cost needs: its last column is the mean. A step is

    T ← B T + dt Λ μ,    N ← B N Bᵀ + dt (σ² + Λ Q(S) Λ),    B = 1 − dt (Λ (A + μ) + κ − push),

where A z is the best linear fit to ∇L, and Q is the covariance of the gradient noise. For a quadratic loss, A is
constant and Q is linear in S. All matrices are square, of the size of z.
"""

from typing import Any, NamedTuple

from mfgfl_solvers.moments.batched import (
    FIRST_TRANSPOSED,
    PLAIN,
    SECOND_TRANSPOSED,
    add_product,
    add_scaled,
    add_times,
    fill,
)
from mfgfl_solvers.moments.row_fits import ClientRows, fit_rows, undo_row_fits
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Motion
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.loops import dot, use_widest_registers
from mfgfl_solvers.runtime.views import whole

# Rows of a scratch array.
_START, _HALF, _MOMENT, _STEP, _NOISE, _PRODUCT, _STEP_ADJOINT, _MOMENT_ADJOINT, _NOISE_ADJOINT = range(9)
_GRADIENT, _FIT, _FIT_MOMENT, _FIT_ADJOINT = range(9, 13)
SCRATCH_MATRICES = 13


class StepTables(NamedTuple):
    """The first three are by phase, which changes at a fault. Symmetric pairs (i, j ≤ i) are numbered by rows."""

    gradient: Floats
    """(phase, row, column, client): A, but for what the clients' rows add."""
    loss: Floats
    """The same shape: F = ½ zᵀ loss z."""
    noise: Floats
    """(phase, pair of Q, term, client)"""
    noise_terms: Integers
    """(term, 2): the entries of S on which Q depends."""
    noise_variance: Floats
    """(weight, client): σ²"""
    noise_covariance: Floats
    """(weight, weight, client): the σσᵀ of clients whose σ is a matrix, or empty if there are none."""
    phase_of: Integers
    """By the stage's time."""
    loss_weights: Floats
    spread_weight: float
    interval_steps: int


@kernel()
def _prepare_time(game: StepTables, rows: Any, time: int, transfer: Floats, spread: Floats, scratch: Floats) -> None:
    """T S₀, S, A and Q, from T and N."""
    use_widest_registers()
    size = len(transfer)
    moment = scratch[_MOMENT]
    phase = game.phase_of[time]
    noise = scratch[_NOISE]
    add_product(scratch[_HALF], transfer, scratch[_START], PLAIN, 1.0, 0.0)
    _copy(moment, spread)
    add_product(moment, scratch[_HALF], transfer, SECOND_TRANSPOSED, 1.0, 1.0)
    _copy(scratch[_GRADIENT], game.gradient[phase])
    if rows is None:
        _clear(noise)
    else:
        fit_rows(rows, phase, moment, scratch[_FIT], noise)
        add_scaled(whole(scratch[_GRADIENT]), 1.0, whole(scratch[_FIT]))
        add_product(scratch[_FIT_MOMENT], scratch[_FIT], moment, PLAIN, 1.0, 0.0)
        add_product(noise, scratch[_FIT_MOMENT], scratch[_FIT], SECOND_TRANSPOSED, -1.0, 1.0)
        entries = whole(noise)
        for index in range(entries.size):
            entries[index] *= rows.noise_scale
    for row in range(size - 1 if len(game.noise_terms) else 0):
        for column in range(row + 1):
            entry = noise[row, column]
            coefficients = game.noise[phase, row * (row + 1) // 2 + column]
            for term in range(len(game.noise_terms)):
                add_times(entry, 1.0, coefficients[term], moment[game.noise_terms[term, 0], game.noise_terms[term, 1]])


@kernel()
def _copy(out: Floats, source: Floats) -> None:
    use_widest_registers()
    entries = whole(out)
    originals = whole(source)
    for index in range(entries.size):
        entries[index] = originals[index]


@kernel()
def _clear(out: Floats) -> None:
    fill(whole(out), 0.0)


@kernel()
def _prepare_step(motion: Motion, gradient: Floats, rates: Floats, field: Floats, step: Floats) -> None:
    """B."""
    use_widest_registers()
    last = step.shape[0] - 1
    for row in range(last + 1):
        for column in range(last + 1):
            fill(step[row, column], 1.0 if row == column else 0.0)
    for row in range(last):
        fill(step[row, row], 1 - motion.dt * motion.consensus)
        fill(
            step[row, last],
            motion.dt * (motion.consensus * field[SERVER, row] - motion.coupling * field[MEAN_GRADIENT, row]),
        )
        add_scaled(step[row, row], -motion.dt * motion.proximal, rates[row])
        for column in range(last + 1):
            add_times(step[row, column], -motion.dt, rates[row], gradient[row, column])


@kernel()
def run_forward(
    motion: Motion, game: StepTables, rows: Any, first_time: int, last_time: int, rates: Floats, answered: Floats,
    field: Floats, transfer: Floats, spread: Floats, cost: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Take the steps from each of these times, and fill `field` and each client's `cost` at them.

    `transfer` and `spread` are T and N by time, and are gone through in a ring if they are short. Clients answer the
    field `answered`, which may be `field` itself. `scratch[0]` holds S₀, and `rows` are ClientRows or None.
    """
    use_widest_registers()
    last = transfer.shape[1] - 1
    moment = scratch[_MOMENT]
    step = scratch[_STEP]
    product = scratch[_PRODUCT]
    for time in range(first_time, last_time + 1):
        this = time % len(transfer)
        following = (time + 1) % len(transfer)
        _prepare_time(game, rows, time, transfer[this], spread[this], scratch)
        gradient = scratch[_GRADIENT]
        loss = game.loss[game.phase_of[time]]
        for row in range(last + 1):
            fill(product[0, 0], 0.0)
            for column in range(last + 1):
                add_times(cost, 0.5 * game.loss_weights[time], loss[row, column], moment[row, column])
                add_times(product[0, 0], 1.0, gradient[row, column], moment[column, last])
            if row < last:
                field[time, MEAN_GRADIENT, row] = dot(motion.influence, product[0, 0])
                field[time, SERVER, row] = dot(motion.influence, moment[row, last])
        if time == motion.round_steps:
            return
        now = rates[time // game.interval_steps]
        _prepare_step(motion, gradient, now, answered[time], step)
        add_product(transfer[following], step, transfer[this], PLAIN, 1.0, 0.0)
        add_product(product, step, spread[this], PLAIN, 1.0, 0.0)
        add_product(spread[following], product, step, SECOND_TRANSPOSED, 1.0, 0.0)
        for row in range(last):
            server = answered[time, SERVER, row]
            square = moment[row, row]
            mean = moment[row, last]
            for k in range(cost.size):
                cost[k] += 0.5 * game.spread_weight * (square[k] - server * (2 * mean[k] - server))
            add_scaled(transfer[following, row, row], motion.dt * motion.proximal, now[row])
            add_scaled(spread[following, row, row], motion.dt, game.noise_variance[row])
            for column in range(row + 1):
                entry = spread[following, row, column]
                mirror = spread[following, column, row]
                noise = scratch[_NOISE, row, column]
                for k in range(cost.size):
                    entry[k] += motion.dt * now[row, k] * now[column, k] * noise[k]
                if len(game.noise_covariance):
                    add_scaled(entry, motion.dt, game.noise_covariance[row, column])
                for k in range(cost.size):
                    mirror[k] = entry[k]


@kernel()
def run_backward(
    motion: Motion, game: StepTables, rows: Any, rates: Floats, field: Floats, transfer: Floats, spread: Floats,
    cost_weights: Floats, field_responds: bool, mean_sources: Floats, variance_sources: Floats,
    rate_gradient: Floats, start_adjoint: Floats, adjoints: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """The gradient of Σ cost_weights · cost, plus that of a function of the server.

    Its derivatives in Σ ω T and in Σ ω² N, by time, are the two sources. `adjoints` (2, …) holds those in the last
    T and N.
    """
    use_widest_registers()
    size = transfer.shape[1]
    influence = motion.influence
    transfer_adjoint = adjoints[0]
    spread_adjoint = adjoints[1]
    moment_adjoint = scratch[_MOMENT_ADJOINT]
    for time in range(motion.round_steps, -1, -1):
        _prepare_time(game, rows, time, transfer[time], spread[time], scratch)
        loss = game.loss[game.phase_of[time]]
        for row in range(size):
            for column in range(size):
                fill(moment_adjoint[row, column], 0.0)
                add_times(moment_adjoint[row, column], 0.5 * game.loss_weights[time], cost_weights, loss[row, column])
        if time < motion.round_steps:
            interval = time // game.interval_steps
            _undo_step(
                motion,
                game,
                rows,
                time,
                rates[interval],
                field[time],
                transfer,
                spread,
                rate_gradient[interval],
                adjoints,
                scratch,
            )
            _add_field_terms(motion, game, time, field[time], cost_weights, field_responds, scratch)
        add_product(transfer_adjoint, moment_adjoint, scratch[_HALF], PLAIN, 2.0, 1.0)
        if field_responds:
            add_product(scratch[_PRODUCT], moment_adjoint, transfer[time], PLAIN, 1.0, 0.0)
            add_product(start_adjoint, transfer[time], scratch[_PRODUCT], FIRST_TRANSPOSED, 1.0, 1.0)
        for row in range(size):
            for column in range(size):
                add_scaled(transfer_adjoint[row, column], mean_sources[time, row, column], influence)
                add_scaled(spread_adjoint[row, column], 1.0, moment_adjoint[row, column])
                add_times(spread_adjoint[row, column], variance_sources[time, row, column], influence, influence)


@kernel()
def _undo_step(
    motion: Motion, game: StepTables, rows: Any, time: int, rates: Floats, field: Floats, transfer: Floats,
    spread: Floats, rate_gradient: Floats, adjoints: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Take the adjoints back over one step, leaving B's in the scratch and adding the noise's to S's."""
    use_widest_registers()
    size = transfer.shape[1]
    dt = motion.dt
    gradient = scratch[_GRADIENT]
    noise = game.noise[game.phase_of[time]]
    step = scratch[_STEP]
    step_adjoint = scratch[_STEP_ADJOINT]
    product = scratch[_PRODUCT]
    transfer_adjoint = adjoints[0]
    spread_adjoint = adjoints[1]
    moment_adjoint = scratch[_MOMENT_ADJOINT]
    _prepare_step(motion, gradient, rates, field, step)
    add_product(product, spread_adjoint, step, PLAIN, 1.0, 0.0)
    add_product(step_adjoint, product, spread[time], PLAIN, 2.0, 0.0)
    add_product(step_adjoint, transfer_adjoint, transfer[time], SECOND_TRANSPOSED, 1.0, 1.0)
    for row in range(size - 1):
        add_scaled(rate_gradient[row], dt * motion.proximal, transfer_adjoint[row, row])
        add_scaled(rate_gradient[row], -dt * motion.proximal, step_adjoint[row, row])
        for column in range(size):
            add_times(rate_gradient[row], -dt, step_adjoint[row, column], gradient[row, column])
        for column in range(row + 1):
            pull = scratch[_NOISE_ADJOINT, 0, 0]
            copies = dt * (1 if row == column else 2)
            fill(pull, 0.0)
            add_times(pull, copies, spread_adjoint[row, column], scratch[_NOISE, row, column])
            add_times(rate_gradient[row], 1.0, pull, rates[column])
            add_times(rate_gradient[column], 1.0, pull, rates[row])
            for k in range(pull.size):
                pull[k] = copies * spread_adjoint[row, column, k] * rates[row, k] * rates[column, k]
            coefficients = noise[row * (row + 1) // 2 + column]
            for term in range(len(game.noise_terms)):
                first, second = game.noise_terms[term, 0], game.noise_terms[term, 1]
                add_times(moment_adjoint[first, second], 0.5, pull, coefficients[term])
                add_times(moment_adjoint[second, first], 0.5, pull, coefficients[term])
    if rows is not None:
        _undo_fits(dt, rows, game.phase_of[time], rates, spread_adjoint, scratch)
    add_product(spread_adjoint, step, product, FIRST_TRANSPOSED, 1.0, 0.0)
    add_product(product, step, transfer_adjoint, FIRST_TRANSPOSED, 1.0, 0.0)
    _copy(transfer_adjoint, product)


@kernel()
def _undo_fits(dt: float, rows: ClientRows, phase: int, rates: Floats, spread_adjoint: Floats, scratch: Floats) -> None:
    """Add to S's adjoint what it does through the rows' A and Q."""
    use_widest_registers()
    of_fit = scratch[_FIT_ADJOINT]
    of_square = scratch[_NOISE_ADJOINT]
    spare = scratch[_NOISE]
    _clear(of_fit)
    _clear(of_square)
    for row in range(len(rates)):
        for column in range(len(rates) + 1):
            add_times(of_fit[row, column], -dt, rates[row], scratch[_STEP_ADJOINT, row, column])
        for column in range(len(rates)):
            entry = of_square[row, column]
            of_spread = spread_adjoint[row, column]
            for k in range(entry.size):
                entry[k] = rows.noise_scale * dt * rates[row, k] * rates[column, k] * of_spread[k]
    add_product(of_fit, of_square, scratch[_FIT_MOMENT], PLAIN, -2.0, 1.0)
    add_product(spare, of_square, scratch[_FIT], PLAIN, 1.0, 0.0)
    add_product(scratch[_MOMENT_ADJOINT], scratch[_FIT], spare, FIRST_TRANSPOSED, -1.0, 1.0)
    undo_row_fits(rows, phase, scratch[_MOMENT], scratch[_FIT], of_fit, of_square, scratch[_MOMENT_ADJOINT])


@kernel()
def _add_field_terms(
    motion: Motion,
    game: StepTables,
    time: int,
    field: Floats,
    cost_weights: Floats,
    field_responds: bool,
    scratch: Floats,
) -> None:
    """Add to S's adjoint the spread's cost and, for a planner, the effect of the means on m and w̄."""
    moment_adjoint = scratch[_MOMENT_ADJOINT]
    gradient = scratch[_GRADIENT]
    last = gradient.shape[0] - 1
    weight = game.spread_weight
    pull = scratch[_NOISE_ADJOINT, 0, 0]
    for row in range(last):
        add_scaled(moment_adjoint[row, row], 0.5 * weight, cost_weights)
        push_adjoint = server_adjoint = 0.0
        if field_responds:
            for k in range(pull.size):
                push_adjoint += motion.dt * scratch[_STEP_ADJOINT, row, last, k]
                server_adjoint += weight * cost_weights[k] * (field[SERVER, row] - scratch[_MOMENT, row, last, k])
        for column in range(last):
            fill(pull, 0.0)
            add_times(pull, -motion.coupling * push_adjoint, motion.influence, gradient[row, column])
            if column == row:
                add_scaled(pull, server_adjoint + motion.consensus * push_adjoint, motion.influence)
                add_scaled(pull, -weight * field[SERVER, row], cost_weights)
            add_scaled(moment_adjoint[column, last], 0.5, pull)
            add_scaled(moment_adjoint[last, column], 0.5, pull)
