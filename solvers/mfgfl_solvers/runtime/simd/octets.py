"""Eight doubles, which fill a cache line: one node's channels in a table that keeps them side by side."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.jit import REGISTER_BITS
from mfgfl_solvers.runtime.simd.lanes import Lanes

OCTET_SIZE = 8
_OCTET = Lanes(types.float64, registers=512 // REGISTER_BITS)


def _address(builder: Any, row: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(row, [index]), _OCTET.llvm.as_pointer())


@intrinsic
def load_octet(typing: Any, row: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(builder, *values), align=8)

    return _OCTET(row, types.intp), generate


@intrinsic
def store_octet(typing: Any, row: Any, index: Any, octet: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(builder, *values[:2]), align=8)

    return types.none(row, types.intp, octet), generate


@intrinsic
def transpose_octets(typing: Any, source: Any, target: Any, stride: Any, rows: Any) -> Any:
    """Write the first `rows` columns of eight octets in a row to `target`, as octets that are `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        number, order = values[2].type, ir.VectorType(ir.IntType(32), OCTET_SIZE)
        octets = [builder.load(_address(builder, values[0], number(8 * row)), align=8) for row in range(8)]
        for bit in (1, 2, 4):  # Each pass swaps one bit of the row's number with that of the lane's.
            octets = [
                builder.shuffle_vector(
                    octets[row & ~bit],
                    octets[row | bit],
                    order([8 * bool(lane & bit) + (lane & ~bit | row & bit) for lane in range(8)]),
                )
                for row in range(8)
            ]
        for row, octet in enumerate(octets):
            with builder.if_then(builder.icmp_signed("<", number(row), values[3])):
                builder.store(octet, _address(builder, values[1], builder.mul(values[2], number(row))), align=8)

    return types.none(source, target, types.intp, types.intp), generate
