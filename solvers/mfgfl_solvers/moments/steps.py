"""The second moments of SGD, step by step, and their adjoint.

Write z = (w, 1), and z₀ for its value at the start of the stage, with S₀ = E z₀ z₀ᵀ. Then z = T z₀ + noise of
covariance N, and S = E z zᵀ = T S₀ Tᵀ + N holds everything that a cost needs: its last column is the mean. A step is

    T ← B T + dt Λ μ,    N ← B N Bᵀ + dt (σ² + Λ Q(S) Λ),    B = 1 − dt (Λ (A + μ) + κ − push),

where A z is the best linear fit to ∇L, and Q is the covariance of the gradient noise. For a quadratic loss, A is
constant and Q is linear in S. All matrices are square, of the size of z, and are (row, column, client). With the
client as the last axis, every inner loop vectorises. A name such as `of_step` means the cost's gradient in `step`.
"""

from typing import Any, NamedTuple

from mfgfl_solvers.moments.row_fits import ClientRows, fit_rows, undo_row_fits
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Motion
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.loops import dot, use_widest_registers
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, filled, load_before, store_before
from mfgfl_solvers.runtime.views import whole

# Rows of a scratch array.
_START, _MOVED_START, _MOMENT, _STEP, _NOISE, _PRODUCT, _OF_STEP, _OF_MOMENT, _OF_NOISE = range(9)
_GRADIENT, _FIT, _FIT_MOMENT, _OF_FIT = range(9, 13)
SCRATCH_MATRICES = 13
# Which factor of a product is transposed.
_PLAIN, _FIRST_TRANSPOSED, _SECOND_TRANSPOSED = range(3)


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
def _prepare_time(
    tables: StepTables, rows: Any, time: int, transfer: Floats, covariance: Floats, scratch: Floats
) -> None:
    """Put T S₀, S, A and Q in the scratch, from T and N."""
    use_widest_registers()
    size = len(transfer)
    moment = scratch[_MOMENT]
    phase = tables.phase_of[time]
    noise = scratch[_NOISE]
    _add_product(scratch[_MOVED_START], transfer, scratch[_START], _PLAIN, 1.0, 0.0)
    _copy(moment, covariance)
    _add_product(moment, scratch[_MOVED_START], transfer, _SECOND_TRANSPOSED, 1.0, 1.0)
    _copy(scratch[_GRADIENT], tables.gradient[phase])
    if rows is None:
        _clear(noise)
    else:
        fit_rows(rows, phase, moment, scratch[_FIT], noise)
        _add_scaled(whole(scratch[_GRADIENT]), 1.0, whole(scratch[_FIT]))
        _add_product(scratch[_FIT_MOMENT], scratch[_FIT], moment, _PLAIN, 1.0, 0.0)
        _add_product(noise, scratch[_FIT_MOMENT], scratch[_FIT], _SECOND_TRANSPOSED, -1.0, 1.0)
        entries = whole(noise)
        for index in range(entries.size):
            entries[index] *= rows.noise_scale
    for row in range(size - 1 if len(tables.noise_terms) else 0):
        for column in range(row + 1):
            entry = noise[row, column]
            coefficients = tables.noise[phase, row * (row + 1) // 2 + column]
            for term in range(len(tables.noise_terms)):
                _add_times(
                    entry, 1.0, coefficients[term], moment[tables.noise_terms[term, 0], tables.noise_terms[term, 1]]
                )


@kernel()
def _prepare_step(motion: Motion, gradient: Floats, rates: Floats, field: Floats, step: Floats) -> None:
    """Fill `step` with B."""
    use_widest_registers()
    last = step.shape[0] - 1
    for row in range(last + 1):
        for column in range(last + 1):
            _fill(step[row, column], 1.0 if row == column else 0.0)
    for row in range(last):
        _fill(step[row, row], 1 - motion.dt * motion.consensus)
        _fill(
            step[row, last],
            motion.dt * (motion.consensus * field[SERVER, row] - motion.coupling * field[MEAN_GRADIENT, row]),
        )
        _add_scaled(step[row, row], -motion.dt * motion.proximal, rates[row])
        for column in range(last + 1):
            _add_times(step[row, column], -motion.dt, rates[row], gradient[row, column])


@kernel()
def run_forward(
    motion: Motion, tables: StepTables, rows: Any, first_time: int, last_time: int, rates: Floats, answered: Floats,
    field: Floats, transfer: Floats, covariance: Floats, cost: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Take the steps from each of these times, and fill `field` and each client's `cost` at them.

    `transfer` and `covariance` are T and N by time, and are gone through in a ring if they are short. Clients answer
    the field `answered`, which may be `field` itself. `scratch[0]` holds S₀, and `rows` are ClientRows or None.
    """
    use_widest_registers()
    last = transfer.shape[1] - 1
    moment = scratch[_MOMENT]
    step = scratch[_STEP]
    product = scratch[_PRODUCT]
    for time in range(first_time, last_time + 1):
        this = time % len(transfer)
        following = (time + 1) % len(transfer)
        _prepare_time(tables, rows, time, transfer[this], covariance[this], scratch)
        gradient = scratch[_GRADIENT]
        loss = tables.loss[tables.phase_of[time]]
        for row in range(last + 1):
            _fill(product[0, 0], 0.0)
            for column in range(last + 1):
                _add_times(cost, 0.5 * tables.loss_weights[time], loss[row, column], moment[row, column])
                _add_times(product[0, 0], 1.0, gradient[row, column], moment[column, last])
            if row < last:
                field[time, MEAN_GRADIENT, row] = dot(motion.influence, product[0, 0])
                field[time, SERVER, row] = dot(motion.influence, moment[row, last])
        if time == motion.round_steps:
            return
        now = rates[time // tables.interval_steps]
        _prepare_step(motion, gradient, now, answered[time], step)
        _add_product(transfer[following], step, transfer[this], _PLAIN, 1.0, 0.0)
        _add_product(product, step, covariance[this], _PLAIN, 1.0, 0.0)
        _add_product(covariance[following], product, step, _SECOND_TRANSPOSED, 1.0, 0.0)
        for row in range(last):
            server = answered[time, SERVER, row]
            square = moment[row, row]
            mean = moment[row, last]
            for k in range(cost.size):
                cost[k] += 0.5 * tables.spread_weight * (square[k] - server * (2 * mean[k] - server))
            _add_scaled(transfer[following, row, row], motion.dt * motion.proximal, now[row])
            _add_scaled(covariance[following, row, row], motion.dt, tables.noise_variance[row])
            for column in range(row + 1):
                entry = covariance[following, row, column]
                mirror = covariance[following, column, row]
                noise = scratch[_NOISE, row, column]
                for k in range(cost.size):
                    entry[k] += motion.dt * now[row, k] * now[column, k] * noise[k]
                if len(tables.noise_covariance):
                    _add_scaled(entry, motion.dt, tables.noise_covariance[row, column])
                for k in range(cost.size):
                    mirror[k] = entry[k]


@kernel()
def run_backward(
    motion: Motion, tables: StepTables, rows: Any, rates: Floats, field: Floats, transfer: Floats, covariance: Floats,
    cost_weights: Floats, field_responds: bool, of_averages: Floats, of_rates: Floats, of_start: Floats,
    adjoints: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Add the gradients of a `StageObjective` to `of_rates` and `of_start`. `adjoints` begin as its `of_ends`."""
    use_widest_registers()
    size = transfer.shape[1]
    influence = motion.influence
    of_transfer = adjoints[0]
    of_covariance = adjoints[1]
    of_moment = scratch[_OF_MOMENT]
    for time in range(motion.round_steps, -1, -1):
        _prepare_time(tables, rows, time, transfer[time], covariance[time], scratch)
        loss = tables.loss[tables.phase_of[time]]
        for row in range(size):
            for column in range(size):
                _fill(of_moment[row, column], 0.0)
                _add_times(of_moment[row, column], 0.5 * tables.loss_weights[time], cost_weights, loss[row, column])
        if time < motion.round_steps:
            interval = time // tables.interval_steps
            _undo_step(
                motion, tables, rows, time, rates[interval], field[time], transfer, covariance, of_rates[interval],
                adjoints, scratch,
            )  # fmt: skip
            _add_field_terms(motion, tables, time, field[time], cost_weights, field_responds, scratch)
        _add_product(of_transfer, of_moment, scratch[_MOVED_START], _PLAIN, 2.0, 1.0)
        if field_responds:
            _add_product(scratch[_PRODUCT], of_moment, transfer[time], _PLAIN, 1.0, 0.0)
            _add_product(of_start, transfer[time], scratch[_PRODUCT], _FIRST_TRANSPOSED, 1.0, 1.0)
        for row in range(size):
            for column in range(size):
                _add_scaled(of_transfer[row, column], of_averages[0, time, row, column], influence)
                _add_scaled(of_covariance[row, column], 1.0, of_moment[row, column])
                _add_times(of_covariance[row, column], of_averages[1, time, row, column], influence, influence)


@kernel()
def _undo_step(
    motion: Motion, tables: StepTables, rows: Any, time: int, rates: Floats, field: Floats, transfer: Floats,
    covariance: Floats, of_rates: Floats, adjoints: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Take the adjoints back over one step, leaving B's in the scratch and adding the noise's to S's."""
    use_widest_registers()
    size = transfer.shape[1]
    dt = motion.dt
    gradient = scratch[_GRADIENT]
    noise = tables.noise[tables.phase_of[time]]
    step = scratch[_STEP]
    of_step = scratch[_OF_STEP]
    product = scratch[_PRODUCT]
    of_transfer = adjoints[0]
    of_covariance = adjoints[1]
    of_moment = scratch[_OF_MOMENT]
    _prepare_step(motion, gradient, rates, field, step)
    _add_product(product, of_covariance, step, _PLAIN, 1.0, 0.0)
    _add_product(of_step, product, covariance[time], _PLAIN, 2.0, 0.0)
    _add_product(of_step, of_transfer, transfer[time], _SECOND_TRANSPOSED, 1.0, 1.0)
    for row in range(size - 1):
        _add_scaled(of_rates[row], dt * motion.proximal, of_transfer[row, row])
        _add_scaled(of_rates[row], -dt * motion.proximal, of_step[row, row])
        for column in range(size):
            _add_times(of_rates[row], -dt, of_step[row, column], gradient[row, column])
        for column in range(row + 1):
            pull = scratch[_OF_NOISE, 0, 0]
            copies = dt * (1 if row == column else 2)
            _fill(pull, 0.0)
            _add_times(pull, copies, of_covariance[row, column], scratch[_NOISE, row, column])
            _add_times(of_rates[row], 1.0, pull, rates[column])
            _add_times(of_rates[column], 1.0, pull, rates[row])
            for k in range(pull.size):
                pull[k] = copies * of_covariance[row, column, k] * rates[row, k] * rates[column, k]
            coefficients = noise[row * (row + 1) // 2 + column]
            for term in range(len(tables.noise_terms)):
                first = tables.noise_terms[term, 0]
                second = tables.noise_terms[term, 1]
                _add_times(of_moment[first, second], 0.5, pull, coefficients[term])
                _add_times(of_moment[second, first], 0.5, pull, coefficients[term])
    if rows is not None:
        _undo_fits(dt, rows, tables.phase_of[time], rates, of_covariance, scratch)
    _add_product(of_covariance, step, product, _FIRST_TRANSPOSED, 1.0, 0.0)
    _add_product(product, step, of_transfer, _FIRST_TRANSPOSED, 1.0, 0.0)
    _copy(of_transfer, product)


@kernel()
def _undo_fits(dt: float, rows: ClientRows, phase: int, rates: Floats, of_covariance: Floats, scratch: Floats) -> None:
    """Add to S's adjoint what it does through the rows' A and Q."""
    use_widest_registers()
    of_fit = scratch[_OF_FIT]
    of_square = scratch[_OF_NOISE]
    spare = scratch[_NOISE]
    _clear(of_fit)
    _clear(of_square)
    for row in range(len(rates)):
        for column in range(len(rates) + 1):
            _add_times(of_fit[row, column], -dt, rates[row], scratch[_OF_STEP, row, column])
        for column in range(len(rates)):
            entry = of_square[row, column]
            of_entry = of_covariance[row, column]
            for k in range(entry.size):
                entry[k] = rows.noise_scale * dt * rates[row, k] * rates[column, k] * of_entry[k]
    _add_product(of_fit, of_square, scratch[_FIT_MOMENT], _PLAIN, -2.0, 1.0)
    _add_product(spare, of_square, scratch[_FIT], _PLAIN, 1.0, 0.0)
    _add_product(scratch[_OF_MOMENT], scratch[_FIT], spare, _FIRST_TRANSPOSED, -1.0, 1.0)
    undo_row_fits(rows, phase, scratch[_MOMENT], scratch[_FIT], of_fit, of_square, scratch[_OF_MOMENT])


@kernel()
def _add_field_terms(
    motion: Motion, tables: StepTables, time: int, field: Floats, cost_weights: Floats, field_responds: bool,
    scratch: Floats,
) -> None:  # fmt: skip
    """Add to S's adjoint the cost of ε and, for a planner, the effect of the means on m and w̄."""
    of_moment = scratch[_OF_MOMENT]
    gradient = scratch[_GRADIENT]
    last = gradient.shape[0] - 1
    weight = tables.spread_weight
    pull = scratch[_OF_NOISE, 0, 0]
    for row in range(last):
        _add_scaled(of_moment[row, row], 0.5 * weight, cost_weights)
        of_push = of_server = 0.0
        if field_responds:
            for k in range(pull.size):
                of_push += motion.dt * scratch[_OF_STEP, row, last, k]
                of_server += weight * cost_weights[k] * (field[SERVER, row] - scratch[_MOMENT, row, last, k])
        for column in range(last):
            _fill(pull, 0.0)
            _add_times(pull, -motion.coupling * of_push, motion.influence, gradient[row, column])
            if column == row:
                _add_scaled(pull, of_server + motion.consensus * of_push, motion.influence)
                _add_scaled(pull, -weight * field[SERVER, row], cost_weights)
            _add_scaled(of_moment[column, last], 0.5, pull)
            _add_scaled(of_moment[last, column], 0.5, pull)


@kernel()
def _add_product(out: Floats, first: Floats, second: Floats, transposed: int, scale: float, keep: float) -> None:
    """out ← keep · out + scale · first @ second, where `keep` is 0 or 1."""
    size, _, clients = out.shape
    for k in range(0, clients, PACK_SIZE):
        for row in range(size):
            left = first[:, row] if transposed == _FIRST_TRANSPOSED else first[row]
            for column in range(size):
                right = second[column] if transposed == _SECOND_TRANSPOSED else second[:, column]
                total = filled(0.0)
                for inner in range(size):
                    factor = load_before(left[inner], k, clients, 0.0)
                    total = total + factor * load_before(right[inner], k, clients, 0.0)
                kept = load_before(out[row, column], k, clients, 0.0) if keep else filled(0.0)
                store_before(out[row, column], k, clients, kept + scale * total)


@kernel(inline=True)
def _add_scaled(out: Floats, scale: float, values: Floats) -> None:
    for k in range(out.size):
        out[k] += scale * values[k]


@kernel(inline=True)
def _add_times(out: Floats, scale: float, first: Floats, second: Floats) -> None:
    for k in range(out.size):
        out[k] += scale * first[k] * second[k]


@kernel(inline=True)
def _fill(out: Floats, value: float) -> None:
    for k in range(out.size):
        out[k] = value


@kernel()
def _copy(out: Floats, source: Floats) -> None:
    use_widest_registers()
    entries = whole(out)
    originals = whole(source)
    for index in range(entries.size):
        entries[index] = originals[index]


@kernel()
def _clear(out: Floats) -> None:
    _fill(whole(out), 0.0)
