"""How functions are compiled and cached."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import types
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, register_jitable, typeof_impl

type CompiledFunction = Any  # a dispatcher or an intrinsic, which numba does not annotate
type IntrinsicDefinition = tuple[Signature, Callable[..., ir.Value]]  # with the code generator

OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}


def _compute_source_hash() -> str:
    """Hash the modules with compiled code or its constants: those that mention jit or simd."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = (path.read_bytes() for path in paths)
    compiled_sources = [source for source in sources if re.search(rb"\b(jit|simd)\b", source)]
    return hashlib.sha256(b"".join(compiled_sources)).hexdigest()[:12]


SOURCE_HASH = _compute_source_hash()


def _has_cache_directory() -> bool:
    """Tell whether numba can write beside the package or in the home directory."""
    try:
        numba.njit(_has_cache_directory, cache=True)
    except RuntimeError:
        return False
    return True


CAN_CACHE = _has_cache_directory()


def add_source_hash[F: Callable[..., Any]](function: F) -> F:
    """Append `SOURCE_HASH` to a function's name: numba's cache tracks only the defining file."""
    function.__qualname__ += f"_{SOURCE_HASH}"
    return function


def compile_cached(function: Callable[..., Any]) -> CompiledFunction:
    """Compile ``function``, and cache the result on disk."""
    return numba.njit(add_source_hash(function), cache=CAN_CACHE, nogil=True, **OPTIONS)


def compile_without_nrt(function: Callable[..., Any]) -> CompiledFunction:
    """Compile a ``function`` that allocates nothing, and so needs no reference counts."""
    return numba.njit(add_source_hash(function), cache=CAN_CACHE, nogil=True, _nrt=False, **OPTIONS)


compile_inlined = numba.njit(forceinline=True, _nrt=False, **OPTIONS)

# For functions that allocate, which `compile_inlined` forbids. numba copies the body into the
# caller before it compiles; compiled separately, each would compile its callees once more.
inline_into_caller = numba.njit(inline="always", **OPTIONS)

# A kernel closes over a record of functions. numba keys its cache by the pickle of a closure's
# variables, which for a dispatcher differs in every process; so these stay plain functions.
register_member = register_jitable(forceinline=True, _nrt=False, **OPTIONS)


def register_constant_record[T: tuple[object, ...]](record_class: type[T]) -> type[T]:
    """Make the fields of a constant named tuple part of its numba type.

    They may be integers or `register_member` functions. A function that takes the record is then
    specialized for them. Otherwise LLVM optimizes its loops for unknown counts before inlining it,
    and cannot keep their values in registers afterwards.
    """

    @typeof_impl.register(record_class)
    def infer_type(record: T, _context: object) -> types.BaseTuple:
        typing_context = cpu_target.typing_context
        typing_context.refresh()
        field_types = [
            types.maybe_literal(value) or typing_context.resolve_value_type(value)
            for value in record
        ]
        return types.NamedTuple(field_types, record_class)

    return record_class


@intrinsic
def strip_refcounts(_typing_context: Context, tuple_type: types.BaseTuple) -> IntrinsicDefinition:
    """Return a nested tuple whose arrays have no reference counts, for which threads contend.

    The caller keeps the arrays alive.
    """

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        def strip_value(numba_type: types.Type, value: ir.Value) -> ir.Value:
            if isinstance(numba_type, types.Array):
                array = context.make_array(numba_type)(context, builder, value)
                array.meminfo = array.meminfo.type(None)
                array.parent = array.parent.type(None)
                return array._getvalue()
            if not isinstance(numba_type, types.BaseTuple):
                return value
            items = [
                strip_value(item_type, builder.extract_value(value, index))
                for index, item_type in enumerate(numba_type)
            ]
            return context.make_tuple(builder, numba_type, items)

        return strip_value(tuple_type, args[0])

    return tuple_type(tuple_type), emit_code


def get_address(function: CompiledFunction, signature: Signature) -> int:
    """Compile or load ``function``, and return its address for `build_indirect_call`."""
    function.compile(signature.args)
    overload = function.overloads[signature.args]
    return overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name)


def build_indirect_call(signature: Signature) -> CompiledFunction:
    """Return a compiled ``call(address, arguments)`` for functions with ``signature``.

    ``address`` is from `get_address`, and ``arguments`` is a tuple. A direct call would compile
    the callee again into every caller, and could not select it at run time.
    """
    return_type = signature.return_type
    argument_types = signature.args

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        address, arguments = args
        function_type = context.call_conv.get_function_type(return_type, argument_types)
        values = [builder.extract_value(arguments, index) for index in range(len(argument_types))]
        callee = builder.inttoptr(address, function_type.as_pointer())
        status, result = context.call_conv.call_function(
            builder, callee, return_type, argument_types, values
        )
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return result

    call_signature = return_type(types.intp, types.Tuple(argument_types))
    return intrinsic(lambda _typing_context, _address, _arguments: (call_signature, emit_code))
