"""Atomic operations on an int64 array, by which threads share a run without returning to Python."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def read(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.load_atomic(address, "acquire", 8)

    return types.int64(counters, types.intp), generate


@intrinsic
def increase(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Returns the new value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.add(builder.atomic_rmw("add", address, values[2], "acq_rel"), values[2])

    return types.int64(counters, types.intp, types.int64), generate


@intrinsic
def replace(typing: Any, counters: Any, index: Any, old: Any, new: Any) -> Any:
    """Only if the counter still holds `old`. Returns whether it did."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.extract_value(builder.cmpxchg(address, values[2], values[3], "acq_rel", "acquire"), 1)

    return types.boolean(counters, types.intp, types.int64, types.int64), generate
