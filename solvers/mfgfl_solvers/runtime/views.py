"""Views of contiguous arrays in kernels, without the checks that a slice makes."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.jit import kernel


def _view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`values` are the array, the start, the shape, and the strides but the last."""
    kind = signature.args[0]
    axes = signature.return_type.ndim
    shape = values[2 : 2 + axes]
    strides = values[2 + axes :]
    source = context.make_array(kind)(context, builder, values[0])
    view = context.make_array(signature.return_type)(context, builder)
    item = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
    data = builder.gep(source.data, [values[1]])
    strides = [*(builder.mul(stride, item) for stride in strides), item]
    context.populate_array(view, data=data, shape=shape, strides=strides, itemsize=item, meminfo=None)
    return view._getvalue()


@intrinsic
def matrix(typing: Any, array: Any, start: Any, rows: Any, columns: Any, stride: Any) -> Any:
    """An unchecked view of a contiguous array, from its flat index `start`, with `stride` entries between rows."""
    signature = types.Array(array.dtype, 2, "A")(array, *[types.intp] * 4)
    return signature, _view


@intrinsic
def flat(typing: Any, array: Any, start: Any, size: Any) -> Any:
    """As `matrix`, with one axis. A slice would check and wrap its ends, which is slow beside a few rows' work."""
    signature = types.Array(array.dtype, 1, "C")(array, types.intp, types.intp)
    return signature, _view


@kernel(paste=True)
def whole(array: Any) -> Any:
    return flat(array, 0, array.size)
