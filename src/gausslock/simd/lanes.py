"""Sixteen float32 values as one Numba value, so that a kernel is vectorised by construction.

Numba's loop vectoriser does not vectorise our loops. These operations emit LLVM vector
instructions directly, which LLVM lowers to AVX-512, AVX2 or NEON. Scalars broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANE_COUNT = 16
_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANE_COUNT)
_FMA_FLAGS = ("contract",)
# Least-squares fit of 2^x on [-1/2, 1/2], highest power first; the error is at most 2e-7.
_EXP2_COEFFICIENTS = (
    1.3400432e-3,
    9.6760365e-3,
    5.5503272e-2,
    2.4022107e-1,
    6.9314719e-1,
    1.0000001,
)

# An intrinsic is called without its first argument, Numba's typing context.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("lanes")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT32_VECTOR)


def _create_constant(value: float, value_type: Any = _FLOAT32_VECTOR) -> Any:
    return ir.Constant(value_type, [value] * LANE_COUNT)


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    first_lane = builder.insert_element(_create_constant(0), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _create_constant(0, _INT32_VECTOR))


def _build_intrinsic(emit_ir: Callable[..., Any], result: Any, *argument_types: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, argument_types, strict=True)
        return emit_ir(builder, *(_emit_broadcast(context, builder, *pair) for pair in pairs))

    return result(*argument_types), codegen


def _call_llvm_intrinsic(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f32"
    )
    return builder.call(function, values, **options)


def _overload_operator(python_operator: Any, instruction: str) -> None:
    def emit_ir(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=_FMA_FLAGS)

    apply_operator = intrinsic(lambda _, a, b: _build_intrinsic(emit_ir, _VECTOR, a, b))

    @overload(python_operator)
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares the two signatures.
        return (lambda a, b: apply_operator(a, b)) if _VECTOR in (a, b) else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    return _build_intrinsic(lambda builder, value: value, _VECTOR, scalar)


@intrinsic
def select_greater_equal(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true if a >= b else if_false` for each lane."""

    def emit_ir(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", a, b), if_true, if_false)

    return _build_intrinsic(emit_ir, _VECTOR, a, b, if_true, if_false)


@intrinsic
def clamp_min(_: Any, vector: Any, minimum: Any) -> Any:
    """Return `max(vector, minimum)` for each lane. A NaN in `vector` propagates."""

    def emit_ir(builder: Any, value: Any, minimum: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", value, minimum), minimum, value)

    return _build_intrinsic(emit_ir, _VECTOR, vector, minimum)


@intrinsic
def has_positive_lane(_: Any, vector: Any) -> Any:
    def emit_ir(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(
            builder.fcmp_ordered(">", value, _create_constant(0)), ir.IntType(LANE_COUNT)
        )
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _build_intrinsic(emit_ir, types.boolean, vector)


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    def emit_ir(builder: Any, value: Any) -> Any:
        zero = ir.FloatType()(0)
        return _call_llvm_intrinsic(
            builder, "vector.reduce.fadd", zero.type, zero, value, fastmath=("reassoc",)
        )

    return _build_intrinsic(emit_ir, types.float32, vector)


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """Return 2^x, for x from -126 to 127."""

    def emit_ir(builder: Any, x: Any) -> Any:
        integer_part = _call_llvm_intrinsic(builder, "rint", _FLOAT32_VECTOR, x)
        fraction, result = builder.fsub(x, integer_part), _create_constant(_EXP2_COEFFICIENTS[0])
        for coefficient in _EXP2_COEFFICIENTS[1:]:
            result = _call_llvm_intrinsic(
                builder, "fmuladd", _FLOAT32_VECTOR, result, fraction, _create_constant(coefficient)
            )
        exponent = builder.shl(
            builder.fptosi(integer_part, _INT32_VECTOR), _create_constant(23, _INT32_VECTOR)
        )
        return builder.bitcast(
            builder.add(builder.bitcast(result, _INT32_VECTOR), exponent), _FLOAT32_VECTOR
        )

    return _build_intrinsic(emit_ir, _VECTOR, vector)


def _emit_row_address(context: Any, builder: Any, array_type: Any, values: Any) -> Any:
    data = context.make_array(array_type)(context, builder, values[0]).data
    row = _INT16_VECTOR if array_type.dtype == types.int16 else _FLOAT32_VECTOR
    return builder.gep(builder.bitcast(data, row.as_pointer()), [values[1]])


@intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    """Load `LANE_COUNT` values from offset `row * LANE_COUNT`: float32, or bfloat16 as int16."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = builder.load(_emit_row_address(context, builder, array, values), align=2)
        if array.dtype != types.int16:
            return value
        bits = builder.shl(builder.zext(value, _INT32_VECTOR), _create_constant(16, _INT32_VECTOR))
        return builder.bitcast(bits, _FLOAT32_VECTOR)

    return _VECTOR(array, types.intp), codegen


@intrinsic
def store_vector(_: Any, array: Any, row: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = values[2]
        if array.dtype == types.int16:
            rounded = builder.add(
                builder.bitcast(value, _INT32_VECTOR), _create_constant(0x8000, _INT32_VECTOR)
            )
            value = builder.trunc(
                builder.lshr(rounded, _create_constant(16, _INT32_VECTOR)), _INT16_VECTOR
            )
        builder.store(value, _emit_row_address(context, builder, array, values), align=2)
        return context.get_dummy_value()

    return types.void(array, types.intp, vector), codegen
