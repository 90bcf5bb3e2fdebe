"""Find non-targets that are measured from another reference direction than the response.

Data sets on working memory hold both absolute directions and errors from the target. A model that
mixes the two converges well, and reports the swaps as guesses.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bambi_circmix import _bambi
from bambi_circmix._utils.indices import factorize_columns
from bambi_circmix._utils.optimize import maximize_log_density
from bambi_circmix._utils.typing import BoolArray, FloatArray
from bambi_circmix.design.builder import subsample_observations
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import Design
from bambi_circmix.design.offsets import LOG_ZERO
from bambi_circmix.posterior.result import Finding, FitResult

_MAX_ROW_COUNT = 8000
_MATCH_TOLERANCE = 0.02  # radians; a column may be rounded to degrees
_MAX_MATCH_FRACTION = 0.8  # of rows, above which a column was computed from the response
_MIN_LOG_LIKELIHOOD_GAIN = 8.0  # nats; the gain of a weight that lies four standard errors from 0
_MIN_Z_SCORE = 4.0
# Of the target, the swaps, the uniform, two nuisance terms and the rotated swaps.
_INITIAL_LOG_SCALES = (0.0, 0.0, 0.0, -3.0, -3.0, -3.0)
_MAX_ITERATIONS = 100
_GRADIENT_TOLERANCE = 0.02


def find_mixed_references(fit: FitResult) -> Iterator[Finding]:
    """Report a column by which the non-targets must be rotated before they predict responses."""
    layout = fit.layout
    if not layout.mixture.non_target_columns:
        return
    design = subsample_observations(layout, _MAX_ROW_COUNT)
    radians = design.radians
    components = _evaluate_at_posterior_mean(fit, design)
    is_non_target = _build_non_target_mask(layout)
    log_weight_offsets = design.component_offsets.select_rows(design.pattern_index).log_weight
    swaps = replace(components[is_non_target], log_weight=log_weight_offsets[is_non_target])
    is_present = np.broadcast_to(swaps.log_weight > LOG_ZERO / 2, swaps.mu.shape)

    target = components[:1]
    uniform = components[-1:]
    # Without these nuisance terms, wrongly rotated non-targets could gain by fitting the target's
    # heavy tails, or the additional guesses of the rows that have non-targets.
    wide_target = replace(target, kappa=target.kappa / 4)
    uniform_swaps = replace(swaps, kappa=0 * swaps.kappa)
    baseline_terms = [
        _sum_components(term, radians)
        for term in (target, components[is_non_target], uniform, wide_target, uniform_swaps)
    ]

    def score_rotation(rotation: FloatArray | float) -> float:
        rotated_swaps = replace(swaps, mu=swaps.mu + rotation)
        if np.any(rotation) and _reproduces_response(rotated_swaps.mu, is_present, radians):
            return -np.inf  # the column was computed from the response
        terms = [*baseline_terms, _sum_components(rotated_swaps, radians)]
        densities, weights = np.stack(terms, axis=1)
        return _maximize_over_scales(densities, weights)

    scores = {
        finding: score_rotation(rotation)
        for finding, rotation in _iterate_reference_candidates(design)
    }
    if scores and max(scores.values()) > score_rotation(0.0) + _MIN_LOG_LIKELIHOOD_GAIN:
        yield max(scores, key=scores.__getitem__)


def find_error_columns(fit: FitResult) -> Iterator[Finding]:
    """Report non-target columns that hold the response's distance from each non-target.

    Such a column is near 0 in the rows that swap, which are far from the target. A true non-target
    near 0 makes a response far from the target no more likely.
    """
    layout = fit.layout
    if not layout.mixture.non_target_columns:
        return
    design = subsample_observations(layout, _MAX_ROW_COUNT)
    components = _evaluate_at_posterior_mean(fit, design)
    is_non_target = _build_non_target_mask(layout)
    has_weight = np.broadcast_to(components.log_weight > LOG_ZERO / 2, components.mu.shape)
    is_present = has_weight[is_non_target]
    kappa = np.maximum(components.kappa[0], 2.0)
    # Set size and precision act on both distances, so each is centered where those are equal.
    stratum_index = factorize_columns(
        [is_present.sum(axis=0), np.round(4 * np.log(kappa))], len(kappa)
    )
    stratum_sizes = np.bincount(stratum_index)

    def center_within_strata(values: FloatArray) -> FloatArray:
        return values - (np.bincount(stratum_index, values) / stratum_sizes)[stratum_index]

    target_proximity = center_within_strata(
        np.exp(kappa * (np.cos(design.radians - components.mu[0]) - 1) / 2)
    )

    def compute_z_score(kernel_kappa: FloatArray) -> float:
        kernel = np.exp(kernel_kappa * (np.cos(components.mu[is_non_target]) - 1))
        zero_proximity = np.where(is_present, kernel, 0.0).sum(axis=0)
        products = center_within_strata(zero_proximity) * target_proximity
        return float(-products.sum() / (np.linalg.norm(products) + 1e-300))

    # The mistake lowers the fitted kappa, so a narrower kernel is tried too.
    if max(compute_z_score(kappa), compute_z_score(4 * kappa)) > _MIN_Z_SCORE:
        response = _get_response_name(layout)
        yield _build_finding(
            f"The non-target columns seem to hold the difference between '{response}' and each "
            "non-target",
            f"Give the non-targets' directions, measured from the same zero as '{response}'.",
        )


def _evaluate_at_posterior_mean(fit: FitResult, design: Design) -> ComponentParameters:
    """Return the (component, row) parameters at the posterior mean of the coefficients."""
    mean_coefficients = fit.coefficient_draws.mean(axis=1, keepdims=True)
    return design.evaluate_components(mean_coefficients)[:, design.pattern_index, 0]


def _build_non_target_mask(layout: CoefficientLayout) -> BoolArray:
    """Return the (component) mask of those whose direction is a non-target column."""
    return np.array([bool(component.column) for component in layout.mixture.components])


def _get_response_name(layout: CoefficientLayout) -> str | None:
    return _bambi.get_response_columns(layout.model.response_term)[0]


def _build_finding(cause: str, advice: str) -> Finding:
    return Finding("non_targets", True, f"{cause}, so swaps are counted as guesses.", advice)


def _sum_components(
    components: ComponentParameters, radians: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (row) sums of weight × density, and of weight, of (component, row) parameters."""
    weights = np.broadcast_to(np.exp(components.log_weight), components.mu.shape)
    densities = np.exp(components.compute_log_densities(radians))
    return (weights * densities).sum(axis=0), weights.sum(axis=0)


def _reproduces_response(mu: FloatArray, is_present: BoolArray, radians: FloatArray) -> bool:
    """Tell whether the (non-target, row) directions ``mu`` equal most of the (row) ``radians``."""
    is_match = is_present & (np.cos(mu - radians) > np.cos(_MATCH_TOLERANCE))
    if (is_match.sum(axis=1) > _MAX_MATCH_FRACTION * is_present.sum(axis=1)).any():
        return True
    return bool(is_match.sum() > _MAX_MATCH_FRACTION * is_present.any(axis=0).sum())


def _iterate_reference_candidates(design: Design) -> Iterator[tuple[Finding, FloatArray]]:
    """Yield each possible finding, with the (row) rotation in radians that would correct it."""
    layout = design.layout
    mixture = layout.mixture
    response = _get_response_name(layout)
    if np.ptp(design.first_mean_offset):
        finding = _build_finding(
            f"The non-targets seem to be measured from the target, but '{response}' is not",
            "Add the target to each, and wrap the sums.",
        )
        yield finding, design.first_mean_offset[design.pattern_index]
        return
    response_resultant_length = abs(np.exp(1j * design.radians).mean())
    for name, column in layout.model.data.select_dtypes("number", exclude="complex").items():
        if name in mixture.non_target_columns:
            continue
        angles = column.to_numpy(float, na_value=np.nan)[design.row_indices]
        radians = np.nan_to_num(angles * mixture.circle.radians_per_unit, posinf=0, neginf=0)
        # Targets vary more than errors do; a copy of the errors would seem to predict them.
        if abs(np.exp(1j * radians).mean()) < 0.9 * response_resultant_length:
            finding = _build_finding(
                f"'{response}' seems to be measured from '{name}', but the non-targets are not",
                f"Subtract '{name}' from each, and wrap the differences.",
            )
            yield finding, -radians


def _maximize_over_scales(densities: FloatArray, weights: FloatArray) -> float:
    """Return a mixture's highest log-likelihood when each term is scaled by a free factor.

    ``densities`` and ``weights`` are (term, row), as `_sum_components` gives them for each term.
    """

    def compute_log_likelihood(log_scales: FloatArray) -> tuple[float, FloatArray]:
        scales = np.exp(log_scales - log_scales.max())
        total_density = scales @ densities
        total_weight = scales @ weights
        gradient = scales * (densities @ (1 / total_density) - weights @ (1 / total_weight))
        return np.log(total_density / total_weight).sum(), gradient

    max_log_likelihood, _ = maximize_log_density(
        compute_log_likelihood, np.array(_INITIAL_LOG_SCALES), _MAX_ITERATIONS, _GRADIENT_TOLERANCE
    )
    return max_log_likelihood
