"""Sixteen float32 values that kernels treat as one, so that short rows stay in registers.

Numba vectorizes long loops by itself, but a layer's row is over before such a loop pays off.
LLVM maps these onto whatever vector instructions the processor has. No index is checked.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_operation = cast(Callable[[Callable[..., Any]], Callable[..., Any]], intrinsic)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@_operation
def zeros(_: Any) -> Any:
    return _LANES(), lambda *_: ir.Constant(_VECTOR, None)


@_operation
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + WIDTH]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _LANES(matrix, types.intp, types.intp), emit


@_operation
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """matrix[row, column : column + WIDTH] = lanes"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.void(matrix, types.intp, types.intp, _LANES), emit


@_operation
def add_scaled(_: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """total + scale * lanes"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scales = ir.Constant(_VECTOR, None)
        for lane in range(WIDTH):
            scales = builder.insert_element(scales, arguments[1], cgutils.int32_t(lane))
        product = builder.fmul(scales, arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _LANES(_LANES, types.float32, _LANES), emit


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    if (kind.dtype, kind.ndim, kind.layout) != (types.float32, 2, "C"):
        raise TypeError("Lanes come from C-contiguous float32 matrices.")
    matrix = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, matrix, arguments[1:3])
    return builder.bitcast(first, _VECTOR.as_pointer())
