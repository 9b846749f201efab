"""Products of small matrices, for which a call to BLAS would cost more than the arithmetic."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import Lanes, lane_count

# Enough running sums to hide a multiply-add's latency, and few enough for sixteen registers.
TILE_ROWS = 10


def _forbid_unrolling(module: Any, back_edge: Any) -> None:
    """Unrolled, the tile's loop would push its rows' addresses out of the registers."""
    wish = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = module.add_metadata([ir.MetaDataString(module, str(len(module.metadata))), wish])
    loop.operands = (loop, wish)  # LLVM wants a loop's node to begin with itself.
    back_edge.set_metadata("llvm.loop", loop)


@intrinsic
def _multiply_tile(typing: Any, left: Any, right: Any, out: Any, row: Any, column: Any, add: Any) -> Any:
    """One register's width of `TILE_ROWS` rows. Past the last row it repeats that row, and so needs no remainder."""
    lanes = Lanes(out.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, c = (context.make_array(signature.args[side])(context, builder, values[side]) for side in range(3))
        first, column, add = values[3:]

        def moved(pointer: Any, array: Any, axis: int, count: Any) -> Any:
            return cgutils.pointer_add(builder, pointer, builder.mul(count, builder.extract_value(array.strides, axis)))

        height, width = cgutils.unpack_tuple(builder, c.shape)
        last = builder.sub(height, height.type(1))
        rows = [builder.add(first, first.type(offset)) for offset in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        sources = [moved(a.data, a, 0, row) for row in rows]
        targets = [builder.gep(moved(c.data, c, 0, row), [column]) for row in rows]
        mask, zero = lanes.mask(builder, width, column), lanes.constant(0.0)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in rows]
        with builder.if_then(add):
            for total, target in zip(sums, targets, strict=True):
                builder.store(lanes.read(builder, target, mask, zero), total)
        cursor = cgutils.alloca_once_value(builder, builder.gep(b.data, [column]))
        step = builder.extract_value(a.strides, 1)
        end = builder.mul(step, builder.extract_value(b.shape, 0))
        with cgutils.for_range_slice(builder, step.type(0), end, step) as (offset, _):
            line = lanes.read(builder, builder.load(cursor), mask, zero)
            builder.store(moved(builder.load(cursor), b, 0, step.type(1)), cursor)
            for total, source in zip(sums, sources, strict=True):
                factor = lanes.repeat(builder, builder.load(cgutils.pointer_add(builder, source, offset)))
                builder.store(lanes.call(builder, "fmuladd", factor, line, builder.load(total)), total)
            last_block = builder.block
        _forbid_unrolling(builder.module, last_block.terminator)
        for total, target in zip(sums, targets, strict=True):
            lanes.write(builder, target, mask, builder.load(total))

    return types.none(left, right, out, types.intp, types.intp, types.boolean), generate


@kernel()
def multiply(left: Any, right: Any, out: Any, add: bool) -> None:
    """`out` = `left` @ `right`, or += if `add`. The rows of `right` and `out` must be contiguous."""
    for row in range(0, out.shape[0], TILE_ROWS):
        for column in range(0, out.shape[1], lane_count(out)):
            _multiply_tile(left, right, out, row, column, add)
