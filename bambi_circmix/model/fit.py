"""The steps of `Model.fit`."""

import warnings
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import bambi as bmb
import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from bambi_circmix import _bambi
from bambi_circmix._utils.indices import subsample_draws
from bambi_circmix._utils.interrupts import propagate_interrupts
from bambi_circmix._utils.memory import validate_memory_size
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.design.basis import build_centered_basis, build_graph_columns
from bambi_circmix.design.builder import subsample_observations
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.rounding import compute_kappa_threshold
from bambi_circmix.families.family import MixtureFamily
from bambi_circmix.inference import approximate, pymc_backend, sampling
from bambi_circmix.inference.mode_search import find_modes
from bambi_circmix.inference.parameterization import Parameterization, build_parameterization
from bambi_circmix.inference.posterior import Mode, Posterior
from bambi_circmix.model import fit_output
from bambi_circmix.posterior.relabel import align_draws
from bambi_circmix.posterior.result import FitResult, MixtureWarning

_DEFAULT_TUNE = 400  # the sampler starts at the mode, and is already preconditioned
_METHODS = ["nutpie", "pymc", "numpyro", "blackjax", *approximate.METHODS]
_COMMON_OPTIONS = {"draws", "tune", "chains", "cores", "progressbar", "inference_method", "mode"}
_MIN_OPTION_VALUES = {"draws": 1, "chains": 1, "tune": 0, "mode": 0}
_NUTPIE_OPTION_NAMES = {"max_treedepth": "maxdepth"}  # by PyMC's name

# Whether a fine rounding step matters depends on a quantile, over some draws, of the largest kappa
# in some rows.
_ROUNDING_ROW_COUNT = 1000
_ROUNDING_DRAW_COUNT = 200
_ROUNDING_QUANTILE = 0.9
_MODE_KAPPA_MARGIN = 2  # the draws will reach higher kappas than the mode's


def validate_fit_options(**arguments: Any) -> dict[str, Any]:
    """Validate the arguments of `Model.fit`, and return them with their defaults."""
    options: dict[str, Any] = {"draws": 1000, "chains": 4, "inference_method": "nutpie", "mode": 0}
    options |= {name: value for name, value in arguments.items() if value is not None}
    for name, min_value in _MIN_OPTION_VALUES.items():
        value = options.get(name, min_value)
        if not isinstance(value, Integral) or value < min_value:
            raise ValueError(f"{name}={value!r} must be a whole number, at least {min_value}.")
    method = options["inference_method"]
    if method not in _METHODS:
        raise ValueError(f"inference_method={method!r} is not one of {_METHODS}.")
    if method in approximate.METHODS and (unused := sorted(set(options) - _COMMON_OPTIONS)):
        raise ValueError(f"inference_method={method!r} takes no {unused[0]}=. Leave it out.")
    if method == "map":
        options |= {"draws": 1, "chains": 1}
    return options


def fit_model(model: _bambi.Model, rng: np.random.Generator, options: dict[str, Any]) -> FitResult:
    """Search for the modes, sample from one and align the draws.

    ``options`` is a result of `validate_fit_options`.
    """
    layout = CoefficientLayout(model)
    options = dict(options)
    method = options.pop("inference_method")
    mode_index = options.pop("mode")
    draw_count = options["chains"] * options["draws"]
    validate_memory_size(layout.size * draw_count, "The draws", "Ask for fewer.")
    model.defer_build()
    if not layout.size:
        empty_draws = np.zeros((0, draw_count))
        idata = fit_output.build_independent_idata(layout, empty_draws, options["chains"])
        return fit_output.build_fit_result(layout, idata, method)

    # BLAS threads only slow such small products.
    with propagate_interrupts(), threadpool_limits(1, "blas"):
        parameterization = build_parameterization(layout)
        _report_unsupported_priors(parameterization, method)
        posterior = Posterior(parameterization)
        modes = find_modes(posterior, rng)
        mode_coefficients = (posterior.to_coefficients @ modes[0].values)[:, None]
        if not _is_biased_by_rounding(layout, mode_coefficients, margin=_MODE_KAPPA_MARGIN):
            result = _sample_mode(posterior, modes, mode_index, method, rng, options)
            if not _is_biased_by_rounding(layout, result.coefficient_draws, margin=1):
                return result

        # Fit again with the likelihood of rounded angles.
        resolution = layout.observations.inferred_resolution
        layout = CoefficientLayout(model, layout.interpretation._replace(resolution=resolution))
        posterior = Posterior(build_parameterization(layout))
        modes = find_modes(posterior, rng)
        return _sample_mode(posterior, modes, mode_index, method, rng, options)


def _is_biased_by_rounding(
    layout: CoefficientLayout, coefficient_draws: FloatArray, margin: float
) -> bool:
    """Tell whether an inferred step that ``layout`` ignores biases ``margin`` times any kappa."""
    step = layout.observations.inferred_resolution
    if not step or layout.mixture.resolution:
        return False
    design = subsample_observations(layout, _ROUNDING_ROW_COUNT)
    selected_draws = subsample_draws(coefficient_draws, _ROUNDING_DRAW_COUNT)
    kappa = design.evaluate_components(selected_draws).kappa  # (component, pattern, draw)
    max_kappa = np.quantile(kappa.max(axis=(0, 1)), _ROUNDING_QUANTILE)
    return bool(margin * max_kappa > compute_kappa_threshold(step, layout.mixture))


def _report_unsupported_priors(parameterization: Parameterization, method: str) -> None:
    """Warn of priors that the compiled posterior cannot evaluate; raise if ``method`` needs it."""
    priors = ", ".join(
        f"'{term.name}' ({term.prior.name}: {reason})"
        for term, reason in parameterization.unsupported_priors.items()
    )
    if method in approximate.METHODS and not parameterization.has_complete_prior:
        examples = f", as that of {priors}" if priors else ""
        raise ValueError(
            f"inference_method={method!r} cannot use potentials, or priors that only PyMC can "
            f"evaluate{examples}. Sample this model with 'nutpie', 'pymc' or 'numpyro'."
        )
    if priors and method == "nutpie":
        warnings.warn(
            f"Only PyMC can evaluate the prior of {priors}, so this fit runs on PyMC's graph. It "
            "is slower, is not extended if it mixes poorly, and moves no group between its modes.",
            MixtureWarning,
            stacklevel=4,
        )


def _sample_mode(
    posterior: Posterior,
    modes: list[Mode],
    mode_index: int,
    method: str,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> FitResult:
    """Draw from ``modes[mode_index]`` with the sampler or approximation ``method``."""
    if mode_index >= len(modes):
        raise ValueError(f"mode={mode_index}, but the search found modes 0 to {len(modes) - 1}.")
    layout = posterior.layout
    mode_values = modes[mode_index].values
    if method in approximate.METHODS:
        draw_count = options["chains"] * options["draws"]
        coefficient_draws = approximate.sample_approximation(
            posterior, mode_values, method, draw_count, rng
        )
        coefficient_draws = align_draws(layout, coefficient_draws)
        idata = fit_output.build_independent_idata(layout, coefficient_draws, options["chains"])
    elif (
        posterior.parameterization.has_complete_prior
        and method == "nutpie"
        and are_options_supported(options)
    ):
        idata = sample_with_numba(posterior, mode_values, rng, options)
    else:
        idata = sample_with_pymc(posterior, mode_values, rng, method, options)
    fit_output.record_modes(idata, posterior, modes, mode_index)
    return fit_output.build_fit_result(layout, idata, method)


def are_options_supported(options: dict[str, Any]) -> bool:
    """Tell whether `sample_with_numba` supports all the ``options``."""
    return set(options) <= {*_COMMON_OPTIONS, "nuts", "target_accept"}


def sample_with_numba(
    posterior: Posterior, mode_values: FloatArray, rng: np.random.Generator, options: dict[str, Any]
) -> xr.DataTree:
    """Sample the compiled posterior from ``mode_values``, with the options of Bambi's ``fit``."""
    options = dict(options)
    nuts_options = options.pop("nuts", None) or {}
    settings = {
        "tune": max(1, options.pop("tune", _DEFAULT_TUNE)),
        "progress_bar": bool(options.pop("progressbar", True)),
        "save_warmup": False,
        **options,
    }
    for name, value in nuts_options.items():
        settings[_NUTPIE_OPTION_NAMES.get(name, name)] = value
    coefficient_draws, sample_stats = sampling.sample_posterior(
        posterior, mode_values, rng, **settings
    )
    return fit_output.build_idata(posterior.layout, coefficient_draws, sample_stats)


def sample_with_pymc(
    posterior: Posterior,
    mode_values: FloatArray,
    rng: np.random.Generator,
    method: str,
    options: dict[str, Any],
) -> xr.DataTree:
    """Sample Bambi's PyMC graph from ``mode_values``, with the options of Bambi's ``fit``."""
    layout = posterior.layout
    arguments = pymc_backend.build_sampler_arguments(
        posterior.parameterization, mode_values, method, rng
    )
    for name, value in options.items():
        if isinstance(arguments.get(name), dict) and isinstance(value, dict):
            arguments[name] = arguments[name] | value
        else:
            arguments[name] = value
    # PyMC would judge convergence before the labels are aligned.
    arguments.setdefault("compute_convergence_checks", False)
    arguments["omit_offsets"] = False
    model = _build_graph_model(layout, arguments["initvals"])
    idata = bmb.Model.fit(model, random_seed=int(rng.integers(2**30)), **arguments)

    draws = idata["posterior"].to_dataset().drop_dims("__obs__", errors="ignore")
    coefficient_draws = build_centered_basis(layout).from_centered @ layout.pack_draws(draws)
    coefficient_draws = align_draws(layout, coefficient_draws)
    aligned = layout.unpack_draws(coefficient_draws, fit_output.get_sample_coords(draws))
    # `assign` restores any term whose name happens to have this suffix.
    auxiliary_names = [name for name in draws if str(name).endswith("_offset")]
    idata["posterior"] = draws.drop_vars(auxiliary_names).assign(aligned)
    return idata


def _build_graph_model(layout: CoefficientLayout, initvals: object) -> bmb.Model:
    """Build a copy of the model that keeps periodic coefficients in the period of ``initvals``.

    The user's graph stays as they defined it.
    """
    model_copy = copy(layout.model)
    model_copy.potentials = list(model_copy.potentials or ())
    if isinstance(initvals, dict):  # initial values for each chain define no single period
        model_copy.potentials += pymc_backend.build_wrapping_potentials(layout, initvals)
    mixture = replace(layout.mixture, infers_resolution=False)
    model_copy.family = MixtureFamily(mixture, layout.links)
    # The potentials above must not change which coefficients are centered.
    model_copy.get_graph_columns = partial(build_graph_columns, layout)
    model_copy.build()
    return model_copy
