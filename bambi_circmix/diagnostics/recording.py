"""Findings about how the angles were recorded: their units, rounding and repeated codes."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bambi_circmix._utils.indices import subsample_draws
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.design.builder import subsample_observations
from bambi_circmix.design.latent_covariates import read_non_targets
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import Design
from bambi_circmix.design.rounding import compute_kappa_threshold
from bambi_circmix.likelihood.across_draws import RESPONSIBILITIES
from bambi_circmix.likelihood.pointwise import PointwiseLikelihood
from bambi_circmix.links import MAX_KAPPA
from bambi_circmix.posterior.result import Finding, FitResult

# Sizes of subsamples, by what is computed from them.
_PARAMETER_ROW_COUNT = 300
_RESPONSE_ROW_COUNT = 3000
_KAPPA_DRAW_COUNT = 200
_RESPONSIBILITY_DRAW_COUNT = 50
_PROBABILITY_DRAW_COUNT = 20

_SHORT_PERIODS = 1, 12, 24  # fractions of a day, months and hours
_MIN_TIED_OBSERVATION_COUNT = 20
_MIN_EDGE_COUNT = 10
_MAX_GAP_RATIO = 8  # to the mean spacing of the angles near the edges
_MIN_EXPECTED_OUTSIDE_COUNT = 3

_MIN_REPORTED_BIAS = 0.03  # relative to kappa
_MIN_SERIOUS_BIAS = 0.05
_MAX_CAPPED_DRAW_FRACTION = 0.05

_MIN_SPIKE_FREQUENCY = 3
_MIN_SPIKE_FRACTION = 0.85  # of a component's responsibilities, on one value
_SPIKE_P_VALUE = 1e-5
_SPIKE_CANDIDATE_COUNT = 3
_SPIKE_ADVICE = "If that value is a code for missing or for calm, leave those rows out."


def find_wrong_units(fit: FitResult) -> Iterator[Finding]:
    """Report the first sign that the angles have a shorter period than the model's."""
    finding = (
        _find_small_values(fit.layout)
        or _find_span_within_spacing(fit.layout)
        or _find_filled_range(fit)
    )
    if finding:
        yield finding


def _find_small_values(layout: CoefficientLayout) -> Finding | None:
    """Find a column of directions whose range is that of radians, or of fractions."""
    circle = layout.mixture.circle
    if circle.period < 24:
        return None
    for description, column in _collect_direction_columns(layout).items():
        values = column[~np.isnan(column)]
        max_magnitude = np.abs(values).max(initial=0)
        problem = (
            f"The model is in {circle.units}, but no {description} is beyond {max_magnitude:.2f}."
        )
        if TWO_PI / 4 < max_magnitude <= TWO_PI + 0.02 and np.ptp(values) > 2:
            advice = (
                "If the data are in radians, leave units= out; all columns need the same units."
            )
            return Finding("units", circle.period > 100, problem, advice)
        if 0 < max_magnitude <= 1 and values.min() >= 0 and np.ptp(values) > 0.25:
            advice = "If the data are fractions of a day or of another period, pass units=1."
            return Finding("units", True, problem, advice)
    return None


def _collect_direction_columns(layout: CoefficientLayout) -> dict[str, FloatArray]:
    """Return the response, the means' offsets and the non-targets, by their name in a message."""
    mixture = layout.mixture
    columns = {"angle": layout.observations.angles}
    for mean in mixture.get_parameters("mu"):
        offsets = zip(layout.get_offset_terms(mean), layout.evaluate_offsets(mean), strict=True)
        columns |= {f"value of '{key}'": values for key, values in offsets}
    for name in mixture.non_target_columns:
        columns[f"value of '{name}'"] = read_non_targets(layout.model.data, name, mixture)
    return columns


def _find_span_within_spacing(layout: CoefficientLayout) -> Finding | None:
    """Find angles whose range is at most the spacing of evenly spaced means."""
    mixture = layout.mixture
    observations = layout.observations
    if not mixture.is_evenly_spaced or observations.total_count < _MIN_TIED_OBSERVATION_COUNT:
        return None
    spacing = mixture.circle.period / max(mixture.direction_count, 1)
    if np.ptp(observations.angles) > spacing:
        return None
    return Finding(
        "units",
        True,
        f"The means are tied {spacing:.4g} apart, but the angles span no more than that.",
        f"If they are axes, fit one direction with units={spacing:.6g}.",
    )


def _find_filled_range(fit: FitResult) -> Finding | None:
    """Find angles that fill a shorter period up to both edges, and stop there."""
    observations = fit.layout.observations
    circle = fit.layout.mixture.circle
    if np.ptp(observations.angles) > 0.501 * circle.period:
        return None
    design = subsample_observations(fit.layout, _RESPONSE_ROW_COUNT)
    angles = observations.angles[design.row_indices]
    short_periods = [period for period in _SHORT_PERIODS if period < circle.period / 2]
    for period in [*short_periods, circle.period / 2]:
        start = -period / 2 if angles.min() < 0 else 0.0
        if not _fills_unit_interval((angles - start) / period, observations.observed_step / period):
            continue
        inside_probability = _compute_interval_probability(
            fit, design, start * circle.radians_per_unit, period * circle.radians_per_unit
        )
        if design.pattern_sizes @ (1 - inside_probability) > _MIN_EXPECTED_OUTSIDE_COUNT:
            return Finding(
                "units",
                True,
                f"The model is in {circle.units}, but the angles fill {start:.4g} to "
                f"{start + period:.4g} up to both edges, and none lies outside.",
                f"If those edges are the same direction, as for axes, pass units={period:.6g}.",
            )
    return None


def _fills_unit_interval(positions: FloatArray, step: float) -> bool:
    """Tell whether ``positions``, rounded to ``step``, lie in [0, 1] and reach both edges."""
    edge_counts = np.array([np.sum(positions < 0.1), np.sum(positions > 0.9)])
    if positions.min() < -1e-3 or positions.max() > 1 + 1e-3 or not edge_counts.all():
        return False
    edge_count = edge_counts.sum()
    # A tail that merely ends near an edge leaves a gap much wider than its rows' spacing.
    gap = 1 - np.ptp(positions) - step
    return bool(edge_count >= _MIN_EDGE_COUNT and gap <= _MAX_GAP_RATIO * 0.2 / edge_count)


def _compute_interval_probability(
    fit: FitResult, design: Design, start: float, width: float
) -> FloatArray:
    """Return the (pattern) of probabilities of ``start`` to ``start + width``, in radians."""
    coefficient_draws = subsample_draws(fit.coefficient_draws, _PROBABILITY_DRAW_COUNT)
    components = design.evaluate_components(coefficient_draws)
    return components.compute_interval_probability(start, width).mean(axis=1)


def find_ignored_rounding(fit: FitResult) -> Iterator[Finding]:
    """Find rounding that biases kappa, in a fit that takes the angles as exact."""
    layout = fit.layout
    mixture = layout.mixture
    step = layout.observations.observed_step
    if mixture.resolution or not step or not any(term.role == "kappa" for term in layout.terms):
        return
    design = subsample_observations(layout, _PARAMETER_ROW_COUNT)
    kappa = _evaluate_kappa(fit, design)
    log_kappa = design.pattern_sizes @ np.log(kappa + 1e-9) / len(design.pattern_index)
    typical_kappa = np.exp(np.median(log_kappa, axis=1))
    posterior_sd = log_kappa.std(axis=1)

    def exceeds_bias(relative_bias: FloatArray) -> bool:
        return bool((typical_kappa > compute_kappa_threshold(step, mixture, relative_bias)).any())

    if exceeds_bias(np.maximum(_MIN_REPORTED_BIAS, posterior_sd / 2)):
        yield Finding(
            "rounding",
            exceeds_bias(np.maximum(_MIN_SERIOUS_BIAS, posterior_sd)),
            f"The angles are in steps of {step:.4g}, which is coarse enough to bias kappa.",
            f"Fit with resolution={step:.6g}, so that each stands for its interval.",
        )


def find_capped_kappa(fit: FitResult) -> Iterator[Finding]:
    """Find components whose kappa reaches the largest value that the likelihood takes."""
    kappa = _evaluate_kappa(fit, subsample_observations(fit.layout, _PARAMETER_ROW_COUNT))
    capped_fractions = (kappa.max(axis=1) > MAX_KAPPA).mean(axis=1)
    for k in np.flatnonzero(capped_fractions > _MAX_CAPPED_DRAW_FRACTION):
        name = fit.layout.mixture.names[k]
        yield Finding(
            "kappa_limit",
            True,
            f"The kappa of component '{name}' reaches {MAX_KAPPA:.0e}, above which the likelihood "
            "does not change, so it is only a lower bound.",
            "Check units=, and pass resolution= for repeated values. Angles that vary so little "
            "need no circular model.",
        )


def _evaluate_kappa(fit: FitResult, design: Design) -> FloatArray:
    """Return the (component, pattern, draw) kappas of the components with a mean parameter."""
    coefficient_draws = subsample_draws(fit.coefficient_draws, _KAPPA_DRAW_COUNT)
    return design.evaluate_components(coefficient_draws).kappa[: fit.layout.mixture.direction_count]


def find_spikes(fit: FitResult) -> Iterator[Finding]:
    """Find repeated values that make up a component, or far outnumber their neighbors."""
    observations = fit.layout.observations
    values, value_index = np.unique(observations.angles, return_inverse=True)
    frequencies = np.bincount(value_index, observations.counts).astype(float)
    if frequencies.max() < _MIN_SPIKE_FREQUENCY:
        return
    spike_values = _find_single_value_components(fit)
    for name, value in spike_values.items():
        problem = (
            f"Component '{name}' is a spike on the repeated value {value:g}, so its kappa "
            "reflects the prior and the rounding."
        )
        yield Finding("spike", True, problem, _SPIKE_ADVICE)
    if spike_values:
        return
    distorted_quantity = "weights" if len(fit.layout.mixture.weight_names) > 1 else "fit"
    excess = frequencies - 2 * np.maximum(np.roll(frequencies, 1), np.roll(frequencies, -1))
    for index in np.argsort(-excess)[:_SPIKE_CANDIDATE_COUNT]:
        if _is_spike(fit, values, frequencies, index):
            problem = (
                f"The value {values[index]:g} occurs {frequencies[index]:.0f} times, far more "
                f"often than its neighbours, and distorts the {distorted_quantity}."
            )
            yield Finding("spike", True, problem, _SPIKE_ADVICE)


def _find_single_value_components(fit: FitResult) -> dict[str, float]:
    """Return, by component name, the value on which most of its responsibilities lie."""
    layout = fit.layout
    mixture = layout.mixture
    design = subsample_observations(layout, _RESPONSE_ROW_COUNT)
    angles = mixture.circle.wrap(layout.observations.angles[design.row_indices])
    values, value_index = np.unique(angles, return_inverse=True)
    coefficient_draws = subsample_draws(fit.coefficient_draws, _RESPONSIBILITY_DRAW_COUNT)
    expected_counts = np.zeros((len(values), len(mixture.names)))
    for value_indices, responsibility_sums in PointwiseLikelihood(design).iterate_sums(
        coefficient_draws, RESPONSIBILITIES, value_index
    ):
        expected_counts[value_indices] = responsibility_sums.mean(axis=2).T
    direction_names = mixture.names[: mixture.direction_count]
    return {
        name: values[counts.argmax()]
        for name, counts in zip(direction_names, expected_counts.T, strict=False)
        if counts.max() > max(2, _MIN_SPIKE_FRACTION * counts.sum())
    }


def _is_spike(fit: FitResult, values: FloatArray, frequencies: FloatArray, index: int) -> bool:
    """Tell whether neither its neighbors nor the fit explain the frequency of ``values[index]``.

    ``values`` are the distinct responses, and ``frequencies`` their numbers of observations.
    """
    observations = fit.layout.observations
    circle = fit.layout.mixture.circle
    # The neighborhood holds the next preferred values of data that are heaped, such as on 10°.
    radius = max(circle.period / 8, observations.observed_step) * 1.01
    is_neighbor = np.abs(circle.signed.wrap(values - values[index])) <= radius
    is_neighbor[index] = False

    def exceeds_frequency(expected_frequency: float) -> bool:
        p_value = special.pdtrc(frequencies[index] - 1, expected_frequency)
        return bool(frequencies[index] > 2 * expected_frequency and p_value < _SPIKE_P_VALUE)

    if not exceeds_frequency(frequencies[is_neighbor].max(initial=1)):
        return False
    design = subsample_observations(fit.layout, _PARAMETER_ROW_COUNT)
    width = observations.observed_step * circle.radians_per_unit
    start = values[index] * circle.radians_per_unit - width / 2
    probabilities = _compute_interval_probability(fit, design, start, width)
    probability = np.average(probabilities, weights=design.pattern_sizes)
    return exceeds_frequency(observations.total_count * probability)
