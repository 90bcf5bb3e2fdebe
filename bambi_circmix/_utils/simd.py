"""A numba type for a SIMD vector of `LANE_COUNT` floats.

LLVM's auto-vectorizer compiles such work to short loops, which run three times slower.
"""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bambi_circmix._utils.jit import CompiledFunction, IntrinsicDefinition

LANE_COUNT = 32

# Types that exist only in compiled code.
type Lanes = Any  # one SIMD vector
type LaneArray = Any  # an array of them

type Operand = TracedValue | float

_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_VECTOR_BYTE_COUNT = 8 * LANE_COUNT
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}  # by operator


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, _VECTOR)


class TracedValue:
    """A float or a vector, whose arithmetic emits LLVM instructions."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    @property
    def _is_vector(self) -> bool:
        return self.value.type == _VECTOR

    def _convert_operand(self, operand: Operand) -> ir.Value:
        if isinstance(operand, TracedValue):
            return operand.value
        return ir.Constant(self.value.type, operand)

    def emit_instruction(self, instruction: str, *operands: Operand) -> TracedValue:
        """Apply a floating-point ``instruction`` to ``operands``, which have this value's type."""
        values = map(self._convert_operand, operands)
        # No "nnan" or "ninf": the sampler must see a density that is not finite.
        result = getattr(self.builder, instruction)(*values, flags=["contract"])
        return TracedValue(self.builder, result)

    def compute_sqrt(self) -> TracedValue:
        """Return the square root."""
        name = f"llvm.sqrt.v{LANE_COUNT}f64" if self._is_vector else "llvm.sqrt.f64"
        function_type = ir.FunctionType(self.value.type, [self.value.type])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return TracedValue(self.builder, self.builder.call(function, [self.value]))

    def apply_to_bits(self, instruction: str, operand: int) -> TracedValue:
        """Apply an integer ``instruction`` to the bits, and reinterpret the result as a float."""
        integer_type = ir.VectorType(_INT64, LANE_COUNT) if self._is_vector else _INT64
        bits = self.builder.bitcast(self.value, integer_type)
        result = getattr(self.builder, instruction)(bits, ir.Constant(integer_type, operand))
        return TracedValue(self.builder, self.builder.bitcast(result, self.value.type))

    def clip_below(self, lower: float) -> TracedValue:
        """Return the maximum of this value and ``lower``, in one instruction; NaN propagates."""
        bound = TracedValue(self.builder, self._convert_operand(lower))
        return bound.select_if_greater(self, lower, self)

    def select_if_greater(self, limit: Operand, then: Operand, otherwise: Operand) -> TracedValue:
        """Return ``then`` where this value exceeds ``limit``, and ``otherwise`` elsewhere."""
        is_greater = self.builder.fcmp_ordered(">", self.value, self._convert_operand(limit))
        choices = map(self._convert_operand, (then, otherwise))
        return TracedValue(self.builder, self.builder.select(is_greater, *choices))


def _emit_broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return ``value`` as a vector."""
    if value.type == _VECTOR:
        return value
    vector = builder.insert_element(_VECTOR(ir.Undefined), value, _INT32(0))
    zero_indices = ir.VectorType(_INT32, LANE_COUNT)(None)
    return builder.shuffle_vector(vector, vector, zero_indices)


def register_lanewise(
    function: Callable[..., Any],
    result_count: int = 1,
    binary_operator: Callable[..., Any] | None = None,
) -> CompiledFunction:
    """Let compiled code call a function of `TracedValue` arguments, on floats or on vectors.

    Parameters
    ----------
    function : callable
    result_count : int
        If above 1, the length of the tuple that ``function`` returns.
    binary_operator : callable, optional
        A member of `operator` that ``function`` implements if either operand is a vector.
    """

    def infer_type(*argument_types: types.Type, **_kwargs: object) -> types.Type | None:
        has_vector = _LANES in argument_types
        if binary_operator and not has_vector:
            return None  # numba's implementation applies
        result_type = _LANES if has_vector else types.float64
        if result_count == 1:
            return result_type
        return types.UniTuple(result_type, result_count)

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        values = []
        for value, numba_type in zip(args, signature.args, strict=True):
            if numba_type != _LANES:
                value = context.cast(builder, value, numba_type, types.float64)
            values.append(value)
        if _LANES in signature.args:
            values = [_emit_broadcast(builder, value) for value in values]
        result = function(*(TracedValue(builder, value) for value in values))
        if result_count == 1:
            return result.value
        return context.make_tuple(builder, signature.return_type, [item.value for item in result])

    infer_type.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(binary_operator or function)(lambda _context: infer_type)
    if binary_operator is None:
        lower_builtin(function, types.VarArg(types.Any))(emit_code)
    else:
        for operand_types in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
            lower_builtin(binary_operator, *operand_types)(emit_code)
    return function


def _define_operator(name: str, instruction: str) -> None:
    """Implement the operator ``name`` by ``instruction``, for `TracedValue` and compiled code."""

    def apply_operator(left: TracedValue, right: Operand) -> TracedValue:
        return left.emit_instruction(instruction, left, right)

    def apply_reflected_operator(right: TracedValue, left: Operand) -> TracedValue:
        return right.emit_instruction(instruction, left, right)

    setattr(TracedValue, f"__{name}__", apply_operator)
    setattr(TracedValue, f"__r{name}__", apply_reflected_operator)
    register_lanewise(apply_operator, binary_operator=getattr(operator, name))
    register_lanewise(apply_operator, binary_operator=getattr(operator, f"i{name}"))


for _name, _instruction in _INSTRUCTIONS.items():
    _define_operator(_name, _instruction)


@intrinsic
def broadcast_scalar(_typing_context: Context, _scalar_type: types.Type) -> IntrinsicDefinition:
    """Return a vector with the same float in every lane."""

    def emit_code(
        _context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return _emit_broadcast(builder, args[0])

    return _LANES(types.float64), emit_code


@intrinsic
def sum_lanes(_typing_context: Context, _vector_type: types.Type) -> IntrinsicDefinition:
    """Return the pairwise sum of a vector's lanes."""

    def emit_code(
        _context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        sums = [builder.extract_element(args[0], _INT32(lane)) for lane in range(LANE_COUNT)]
        while half := len(sums) // 2:
            sums = list(map(builder.fadd, sums[:half], sums[half:], strict=True))
        return sums[0]

    return types.float64(_LANES), emit_code


def _emit_vector_array(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    pointer: ir.Value,
    shape: list[ir.Value],
) -> ir.Value:
    """Return a C-ordered array of the vectors at ``pointer``, without a reference count."""
    array = context.make_array(array_type)(context, builder)
    strides = [cgutils.intp_t(_VECTOR_BYTE_COUNT)]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.bitcast(pointer, _VECTOR.as_pointer())
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=_VECTOR_BYTE_COUNT, meminfo=None
    )
    return array._getvalue()


@intrinsic
def view_as_vectors(
    _typing_context: Context, array_type: types.Array
) -> IntrinsicDefinition | None:
    """View a contiguous (..., lane) array as vectors. The caller keeps the array alive."""
    view_type = types.Array(_LANES, array_type.ndim - 1, "C", aligned=False)
    if array_type.layout != "C":
        return None

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        array = context.make_array(array_type)(context, builder, args[0])
        shape = cgutils.unpack_tuple(builder, array.shape)[:-1]
        return _emit_vector_array(context, builder, view_type, array.data, shape)

    return view_type(array_type), emit_code


def build_stack_allocator(*shape: int) -> CompiledFunction:
    """Return a compiled function that creates an uninitialized array of vectors on the stack."""
    array_type = types.Array(_LANES, len(shape), "C")

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _signature: Signature, _args: list[ir.Value]
    ) -> ir.Value:
        pointer = cgutils.alloca_once(builder, _VECTOR, size=math.prod(shape))
        sizes = [cgutils.intp_t(size) for size in shape]
        return _emit_vector_array(context, builder, array_type, pointer, sizes)

    return intrinsic(lambda _typing_context: (array_type(), emit_code))
