"""Products of small matrices, for which a call to BLAS would cost more than the arithmetic.

A tile of the product stays in ten registers while its terms are added: enough running sums to hide a multiply-add's
latency, and few enough for a processor with sixteen.
"""

from contextlib import ExitStack
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PackType, pack_size

TILE_ROWS = 10
"""Of a tile that is one register wide. One that is a pack wide has half as many."""


def _tile_product(registers: int) -> Any:
    """The function that computes the tile of this width whose corner is `out[row, column]`."""

    @intrinsic
    def multiply_tile(typing: Any, left: Any, right: Any, out: Any, row: Any, column: Any, add: Any) -> Any:
        pack = PackType(out.dtype, registers)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            a, b, c = (context.make_array(signature.args[side])(context, builder, values[side]) for side in range(3))
            first_row, first_column, is_added = values[3:]
            height, width = cgutils.unpack_tuple(builder, c.shape)
            rows_left = builder.sub(height, first_row)
            columns_left = builder.sub(width, first_column)
            has_row = [builder.icmp_signed("<", height.type(row), rows_left) for row in range(TILE_ROWS // registers)]
            zero = pack.constant(0.0)

            def moved(pointer: Any, array: Any, axis: int, count: Any) -> Any:
                stride = builder.extract_value(array.strides, axis)
                return cgutils.pointer_add(builder, pointer, builder.mul(count, stride))

            # Past the last row a tile repeats that row, and so needs no remainder.
            sources = [moved(a.data, a, 0, first_row)]
            for is_inside in has_row[1:]:
                sources.append(builder.select(is_inside, moved(sources[-1], a, 0, height.type(1)), sources[-1]))

            sums = [cgutils.alloca_once_value(builder, zero) for _ in sources]
            with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as inner:
                line_start = builder.gep(moved(b.data, b, 0, inner.index), [first_column])
                line = pack.read_first(builder, line_start, columns_left, zero)
                for total, source in zip(sums, sources, strict=True):
                    factor = pack.repeat(builder, builder.load(moved(source, a, 1, inner.index)))
                    builder.store(pack.call(builder, "fmuladd", factor, line, builder.load(total)), total)
                last_block = builder.block
            _forbid_unrolling(builder.module, last_block.terminator)

            target = builder.gep(moved(c.data, c, 0, first_row), [first_column])
            with ExitStack() as nested:
                for total, is_inside in zip(sums, has_row, strict=True):
                    nested.enter_context(builder.if_then(is_inside))
                    with builder.if_then(is_added):
                        earlier = pack.read_first(builder, target, columns_left, zero)
                        builder.store(builder.fadd(builder.load(total), earlier), total)
                    pack.write_first(builder, target, columns_left, builder.load(total))
                    target = moved(target, c, 0, height.type(1))

        return types.none(left, right, out, types.intp, types.intp, types.boolean), generate

    return multiply_tile


def _forbid_unrolling(module: Any, back_edge: Any) -> None:
    """Unrolled, the tile's loop would push its rows' addresses out of the registers."""
    wish = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = module.add_metadata([ir.MetaDataString(module, str(len(module.metadata))), wish])
    loop.operands = (loop, wish)  # LLVM wants a loop's node to begin with itself.
    back_edge.set_metadata("llvm.loop", loop)


_multiply_narrow_tile = _tile_product(registers=1)
_multiply_wide_tile = _tile_product(registers=2)


@kernel()
def multiply(left: Any, right: Any, out: Any, add: bool) -> None:
    """`out` = `left` @ `right`, or += if `add`. The rows of `right` and `out` must be contiguous."""
    height, width = out.shape
    for column in range(0, width, pack_size(out)):
        if width - column > pack_size(out) // 2:
            for row in range(0, height, TILE_ROWS // 2):
                _multiply_wide_tile(left, right, out, row, column, add)
        else:
            for row in range(0, height, TILE_ROWS):
                _multiply_narrow_tile(left, right, out, row, column, add)
