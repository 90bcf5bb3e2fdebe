"""nutpie's sampler on the compiled density, with every use of nutpie's internals.

``nutpie.compile_pymc_model`` compiles two C callbacks for each model, which takes seconds and is
never cached. Here the callbacks are the same for all models, which reach them as data.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import xarray as xr
from numba.core import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from bambi_circmix._utils import jit
from bambi_circmix._utils.csr import CSRArrays
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.coefficients.fixed_effects import FixedEffectsArrays
from bambi_circmix.coefficients.group_effects import GroupEffectsArrays
from bambi_circmix.inference.log_density import (
    PosteriorArrays,
    compute_log_density,
    transform_to_parameters,
)
from bambi_circmix.likelihood import kernel
from bambi_circmix.likelihood.blocked_design import BlockedDesign

_JITTER = 1.0  # in z, where the posterior's sd is about 1
_BUFFER_LENGTH = 512

# The callbacks' return codes. nutpie counts a positive one as a divergence.
_SUCCESS = 0
_NOT_FINITE = 4


def _infer_model_type() -> types.Type:
    """Return the numba type of any (`PosteriorArrays`, `Preconditioner`), from an empty one."""
    vector = np.empty(0)
    matrix = np.empty((0, 0))
    indices = np.empty(0, np.int64)
    unsigned_indices = np.empty(0, np.uint32)
    csr = CSRArrays(unsigned_indices, unsigned_indices, vector)
    vector_csr = csr._replace(values=matrix)  # each entry is a vector
    arrays = PosteriorArrays(
        likelihood=BlockedDesign(
            0, kernel.EMPTY_TILES, kernel.EMPTY_CONFIG, 0, 0, indices, indices, vector_csr, csr
        ),
        fixed_effects=FixedEffectsArrays(vector, matrix, vector, csr, indices, vector, matrix),
        group_effects=GroupEffectsArrays(0, vector, indices),
        window_sharpness=0.0,
    )
    return numba.typeof((arrays, Preconditioner(vector, matrix, vector, vector, csr)))


_MODEL_TYPE = _infer_model_type()


@intrinsic
def _store_struct(_typing: Any, _address: types.Type, _model: types.Type) -> Any:
    """Store the struct of a model at an integer address."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address, model = args
        builder.store(model, builder.inttoptr(address, model.type.as_pointer()))
        return context.get_dummy_value()

    return types.none(types.intp, _MODEL_TYPE), generate_code


@intrinsic
def _load_struct(_typing: Any, _pointer: types.Type) -> Any:
    """Load the model that `_store_struct` stored, from a void pointer."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer_type = context.get_value_type(_MODEL_TYPE).as_pointer()
        return builder.load(builder.bitcast(args[0], pointer_type))

    return _MODEL_TYPE(types.voidptr), generate_code


@intrinsic
def _get_struct_size(_typing: Any) -> Any:
    """Return the size of a model's struct, in bytes."""

    def generate_code(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        size = context.get_abi_sizeof(context.get_value_type(_MODEL_TYPE))
        return context.get_constant(types.intp, size)

    return types.intp(), generate_code


@jit.compile_cached
def _write_model(buffer: FloatArray, model: tuple[PosteriorArrays, Preconditioner]) -> None:
    """Store the struct of ``model`` at the start of ``buffer``."""
    if buffer.nbytes < _get_struct_size():
        raise ValueError("The buffer is smaller than the model's struct. Raise _BUFFER_LENGTH.")
    _store_struct(buffer.ctypes.data, jit.strip_refcounts(model))


@jit.add_source_hash
def _evaluate_log_density(
    size: int,
    z_pointer: types.CPointer,
    gradient_pointer: types.CPointer,
    log_density_pointer: types.CPointer,
    model_pointer: types.RawPointer,
) -> int:
    """Write the log density and its gradient at z: nutpie's ``logp`` callback."""
    arrays, preconditioner = _load_struct(model_pointer)
    z = numba.carray(z_pointer, size)
    gradient = numba.carray(gradient_pointer, size)
    log_density = compute_log_density(arrays, preconditioner, z, gradient)
    log_density_pointer[0] = log_density
    total = log_density  # finite only if every term is
    for derivative in gradient:
        total += derivative
    return _SUCCESS if np.isfinite(total) else _NOT_FINITE


@jit.add_source_hash
def _expand_draw(
    size: int,
    _expanded_size: int,
    z_pointer: types.CPointer,
    parameters_pointer: types.CPointer,
    model_pointer: types.RawPointer,
) -> int:
    """Write the free parameters at z: nutpie's ``expand`` callback."""
    arrays, preconditioner = _load_struct(model_pointer)
    z = numba.carray(z_pointer, size)
    transform_to_parameters(arrays, preconditioner, z, numba.carray(parameters_pointer, size))
    return _SUCCESS


@cache
def _compile_callbacks() -> tuple[CFunc, CFunc]:
    """Return `_evaluate_log_density` and `_expand_draw` as C functions."""
    pointer = types.CPointer(types.float64)
    size = types.uint64
    logp_signature = types.int64(size, pointer, pointer, pointer, types.voidptr)
    expand_signature = types.int64(size, size, pointer, pointer, types.voidptr)
    return (
        numba.cfunc(logp_signature, cache=jit.CAN_CACHE, **jit.OPTIONS)(_evaluate_log_density),
        numba.cfunc(expand_signature, cache=jit.CAN_CACHE, **jit.OPTIONS)(_expand_draw),
    )


def sample_nuts(
    arrays: PosteriorArrays, preconditioner: Preconditioner, **settings: Any
) -> xr.DataTree:
    """Run ``nutpie.sample`` with ``settings``, from initial points around z = 0.

    The result's posterior has one variable, ``values``: the (chain, draw, free parameter) draws.
    """
    import nutpie  # slow to import
    from nutpie.compile_pymc import CompiledPyMCModel

    size = len(preconditioner.center) + len(preconditioner.information)

    def sample_initial_point(seed: int) -> FloatArray:
        return np.random.default_rng(seed).uniform(-_JITTER, _JITTER, size)

    model = arrays, preconditioner
    buffer = np.zeros(_BUFFER_LENGTH)
    _write_model(buffer, model)
    logp_callback, expand_callback = _compile_callbacks()
    compiled_model = CompiledPyMCModel(
        compiled_logp_func=logp_callback,
        compiled_expand_func=expand_callback,
        initial_point_func=sample_initial_point,
        user_data=buffer,
        shared_data={"arrays": model},  # keeps alive what `buffer` points to
        shared_var_keys={},
        n_expanded=size,
        shape_info=(["values"], [slice(size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        dims={},
        _n_dim=size,
        _shapes={"values": (size,)},
        _coords={},
    )
    return nutpie.sample(compiled_model, **settings)
