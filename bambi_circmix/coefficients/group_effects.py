"""Group effects that are independent and normal, given their sd; wrapped where they are periodic.

Each effect is its approximate conditional mean, given all earlier parameters, plus its coordinate
times its approximate conditional sd. So it is centered where the data inform it, and non-centered
where they do not.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self, override

import bambi as bmb
import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.csr import compute_row_product
from bambi_circmix._utils.simd_math import log
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.coefficients.base import (
    CoefficientBlock,
    GradientState,
    ParameterIndices,
    Preconditioner,
    UnsupportedPriorError,
)
from bambi_circmix.coefficients.periodic import evaluate_log_window, evaluate_wrapped_normal
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import SumToZero


class GroupEffectsArrays(NamedTuple):
    """The compiled prior. The effects are the last of the free parameters."""

    start: int  # the index of the first effect
    periods: FloatArray  # (effect); 0 where it is not periodic
    sd_indices: IntArray  # (effect): the index of its sd among the free parameters


class GroupEffects(CoefficientBlock[GroupEffectsArrays]):
    """The effects of one group term, or of that term on all the exchangeable weights."""

    @staticmethod
    @override
    def accepts_term(term: Term) -> bool:
        return bool(term.groups)

    @staticmethod
    def _get_sd_term(term: Term) -> Term:
        # Under a fallback prior, the user's last hyperparameter takes the role of the sd.
        return term.hyperparameters.get("sigma") or [*term.hyperparameters.values()][-1]

    @override
    def get_hyperpriors(self) -> dict[Term, bmb.Prior]:
        for prior in self.priors.values():
            is_normal = prior.name == "Normal" and not prior.dist
            random_arguments = [k for k, v in prior.args.items() if isinstance(v, bmb.Prior)]
            if not (is_normal or isinstance(prior.dist, SumToZero)):
                raise UnsupportedPriorError("its group effects are not normal")
            if random_arguments != ["sigma"] or np.any(prior.args.get("mu", 0)):
                raise UnsupportedPriorError("it does not have mu=0 and a hyperprior on sigma")
        return {self._get_sd_term(term): prior.args["sigma"] for term, prior in self.priors.items()}

    @classmethod
    @override
    def compile_prior(cls, blocks: Sequence[Self], indices: ParameterIndices) -> GroupEffectsArrays:
        periods = [np.zeros(0)]
        sd_indices = [np.zeros(0, np.int64)]
        for block in blocks:
            term = block.first_term
            column_periods = term.is_periodic[:, None] * block.layout.mean_circle.period
            periods.append(np.broadcast_to(column_periods, block.shape).ravel())
            sd_indices.append(np.broadcast_to(indices[cls._get_sd_term(term)], block.shape).ravel())
        start = int(indices[blocks[0].first_term].min()) if blocks else 0
        return GroupEffectsArrays(start, np.concatenate(periods), np.concatenate(sd_indices))

    @override
    def compute_initial_values(
        self, parameters: FloatArray, indices: ParameterIndices
    ) -> dict[str, FloatArray]:
        term = self.first_term
        effects = parameters[indices[term]]
        standardized = effects / parameters[indices[self._get_sd_term(term)]]
        if isinstance(term.prior.dist, SumToZero):
            return {term.prior.dist.source: standardized}
        return {term.name: effects, f"{term.name}_offset": standardized}

    @override
    def get_initial_coefficients(
        self, term: Term, initial_values: Mapping[str, FloatArray]
    ) -> FloatArray | float:
        if f"{term.name}_offset" in initial_values:  # Bambi's non-centered form
            sd = initial_values.get(self._get_sd_term(term).name, 0.0)
            return initial_values[f"{term.name}_offset"] * sd
        return super().get_initial_coefficients(term, initial_values)

    @override
    def sample_new_groups(
        self, coefficient_draws: FloatArray, group_count: int, rng: np.random.Generator
    ) -> dict[Term, FloatArray]:
        draw_count = coefficient_draws.shape[1]
        shape = group_count, len(self.first_term.is_periodic), draw_count
        if isinstance(self.first_prior.dist, SumToZero):
            independent = rng.normal(size=(*shape, self.mixing.shape[1]))
            standardized = [independent @ weights for weights in self.mixing]
        elif self.first_prior.name == "Normal" and "sigma" in self.first_term.hyperparameters:
            standardized = [rng.normal(size=shape)]
        else:
            raise ValueError(
                f"New groups cannot be drawn from the {self.first_prior.name} prior of "
                f"'{self.first_term.name}'. Use a Normal prior with a sigma, or leave the group "
                "effects out."
            )
        effects = {}
        for (term, prior), noise in zip(self.priors.items(), standardized, strict=True):
            arguments = {"mu": np.reshape(prior.args.get("mu", 0.0), (-1, 1))}
            for argument, hyperparameter in term.hyperparameters.items():
                arguments[argument] = coefficient_draws[hyperparameter.indices[0]]
            effects[term] = (arguments["mu"] + arguments["sigma"] * noise).reshape(-1, draw_count)
        return effects

    @staticmethod
    @override
    def transform_hyperparameters(
        term: Term, added: Mapping[str, FloatArray], subtracted: Mapping[str, FloatArray]
    ) -> dict[str, FloatArray]:
        if isinstance(term.prior.dist, SumToZero):  # every difference has the same sd
            return {}
        transformed = {}
        for argument in term.hyperparameters:
            combine = np.subtract if argument == "mu" else np.hypot
            transformed[argument] = combine(added.get(argument, 0.0), subtracted.get(argument, 0.0))
        return transformed


# In the compiled functions, ``index`` counts among all the free parameters.


@jit.compile_inlined
def get_effect_sd(arrays: GroupEffectsArrays, index: int, parameters: FloatArray) -> float:
    """Return the prior sd of one effect."""
    return parameters[arrays.sd_indices[index - arrays.start]]


@jit.compile_inlined
def get_effect_period(arrays: GroupEffectsArrays, index: int) -> float:
    """Return the period of one effect, or 0."""
    return arrays.periods[index - arrays.start]


@jit.compile_inlined
def sample_effect(
    arrays: GroupEffectsArrays, index: int, parameters: FloatArray, rng: np.random.Generator
) -> float:
    """Draw one effect from its prior."""
    return get_effect_sd(arrays, index, parameters) * rng.standard_normal()


@jit.compile_without_nrt
def compute_effect_log_prior(
    arrays: GroupEffectsArrays, index: int, parameters: FloatArray
) -> float:
    """Return one effect's log prior density, plus the log of its sd × √2π."""
    sd = get_effect_sd(arrays, index, parameters)
    return evaluate_wrapped_normal(parameters[index], sd, get_effect_period(arrays, index))[0]


@jit.compile_inlined
def compute_conditional_moments(
    arrays: GroupEffectsArrays, preconditioner: Preconditioner, index: int, parameters: FloatArray
) -> tuple[float, float]:
    """Return the approximate posterior mean and sd of one effect, given the earlier parameters."""
    effect = index - arrays.start
    prior_variance = get_effect_sd(arrays, index, parameters) ** 2
    variance = prior_variance / (1 + preconditioner.information[effect] * prior_variance)
    explained = compute_row_product(preconditioner.conditional_coefficients, effect, parameters)
    mean = variance * (preconditioner.precision_weighted_mean[effect] - explained)
    return mean, math.sqrt(variance)


@jit.compile_inlined
def transform_coordinates(
    arrays: GroupEffectsArrays,
    preconditioner: Preconditioner,
    z: FloatArray,
    parameters: FloatArray,
) -> None:
    """Write the group effects."""
    for index in range(arrays.start, arrays.start + len(arrays.periods)):
        mean, sd = compute_conditional_moments(arrays, preconditioner, index, parameters)
        parameters[index] = mean + sd * z[index]


@jit.compile_inlined
def add_log_prior(
    arrays: GroupEffectsArrays,
    preconditioner: Preconditioner,
    state: GradientState,
    log_density: float,
) -> float:
    """Return ``log_density`` plus the log prior of the effects' coordinates."""
    gradient = state.parameter_gradient
    regression = preconditioner.conditional_coefficients
    # In reverse, as an effect's conditional mean depends on the effects before it.
    for effect in range(len(arrays.periods) - 1, -1, -1):
        index = arrays.start + effect
        value = state.parameters[index]
        period = arrays.periods[effect]
        prior_sd = state.parameters[arrays.sd_indices[effect]]
        shrinkage = 1 / (1 + preconditioner.information[effect] * prior_sd * prior_sd)
        conditional_sd = prior_sd * math.sqrt(shrinkage)
        residual = conditional_sd * state.z[index]
        log_prior, prior_derivative, sd_derivative = evaluate_wrapped_normal(
            value, prior_sd, period
        )
        log_window, window_derivative = evaluate_log_window(
            residual, period, state.window_sharpness
        )
        log_density += log_prior + log_window + 0.5 * log(shrinkage)

        mean_derivative = gradient[index] + prior_derivative
        residual_derivative = mean_derivative + window_derivative
        state.z_gradient[index] = residual_derivative * conditional_sd
        log_conditional_sd_derivative = (
            2 * mean_derivative * (value - residual) + residual_derivative * residual + 1
        )
        sd_derivative += (log_conditional_sd_derivative * shrinkage - 1) / prior_sd
        gradient[arrays.sd_indices[effect]] += sd_derivative
        factor = mean_derivative * conditional_sd * conditional_sd
        for entry in range(regression.indptr[effect], regression.indptr[effect + 1]):
            gradient[regression.columns[entry]] -= factor * regression.values[entry]
    return log_density
