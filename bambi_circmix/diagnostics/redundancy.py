"""Components without which the fit would be as good, in all the rows or within one condition."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from bambi_circmix.circle import Circle
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.levels import iterate_factor_levels, join_descriptions
from bambi_circmix.diagnostics.simplification import SimplificationTest, build_simplification_tests
from bambi_circmix.posterior.result import Finding, FitResult
from bambi_circmix.spec import MixtureSpec

_MIN_SEPARATION = 2.5  # circular sds, at which two components are separate peaks
_MAX_NEAR_UNIFORM_KAPPA = 1.0
_MAX_BROAD_KAPPA = 1.5
_MAX_EMPTY_WEIGHT_RATIO = 0.1  # of the smaller to the larger of two components


class _Redundancy(NamedTuple):
    """A finding, and the components that it concerns."""

    finding: Finding
    component_indices: frozenset[int]
    has_no_direction: bool = True  # false where only the weight and kappa are not identified


def find_redundant_components(fit: FitResult) -> Iterator[Finding]:
    """Find components that the uniform, or a merger with another, could replace."""
    layout = fit.layout
    (test,) = build_simplification_tests(fit, [np.arange(len(layout.observations.angles))])
    reported_indices: set[int] = set()
    for redundancy in _find_redundancies(
        layout, test, set(), merges_directions=True, merges_uniform=True
    ):
        yield redundancy.finding
        if redundancy.has_no_direction:
            reported_indices |= redundancy.component_indices
    yield from _find_redundancies_within_levels(fit, reported_indices)


def _find_redundancies_within_levels(
    fit: FitResult, excluded_indices: set[int]
) -> Iterator[Finding]:
    """Test each level of a factor on the means or kappas, as it must identify them by itself."""
    descriptions_by_finding = defaultdict(list)
    for levels in iterate_factor_levels(fit.layout):
        if not levels.roles & {"mu", "kappa"}:
            continue
        tests = build_simplification_tests(fit, levels.row_indices)
        for description, test in zip(levels.descriptions, tests, strict=True):
            redundancies = _find_redundancies(
                fit.layout,
                test,
                excluded_indices,
                merges_directions="mu" in levels.roles,
                merges_uniform=False,
            )
            for redundancy in redundancies:
                descriptions_by_finding[redundancy.finding].append(description)
    for finding, descriptions in descriptions_by_finding.items():
        clause = finding.finding[0].lower() + finding.finding[1:]
        yield finding._replace(
            finding=f"Where {join_descriptions(descriptions)}: {clause}",
            advice="Do not interpret its parameters or contrasts there. Compare the conditions "
            "with cm.density, cm.overlap or cm.sector_probability.",
        )


def _find_redundancies(
    layout: CoefficientLayout,
    test: SimplificationTest,
    excluded_indices: set[int],
    *,
    merges_directions: bool,
    merges_uniform: bool,
) -> Iterator[_Redundancy]:
    """Try each simplification on the components that are neither excluded nor already reported.

    ``merges_directions`` tries to merge each pair of directions, and ``merges_uniform`` each
    direction with the uniform. Each direction is also tried with a kappa of 0.
    """
    direction_indices = range(layout.mixture.direction_count)
    uniform_indices = _find_uniform_indices(layout.mixture)
    pairs: list[tuple[int, int]] = []
    if merges_directions:
        pairs += combinations(direction_indices, 2)
    if merges_uniform:
        pairs += product(direction_indices, uniform_indices)
    uniformity_checks = [partial(_check_uniformity, layout, test, k) for k in direction_indices]
    merger_checks = [partial(_check_merger, layout, test, j, k) for j, k in sorted(pairs)]
    if uniform_indices:
        checks = uniformity_checks + merger_checks
    else:  # an empty component is then better described as empty than as uniform
        checks = merger_checks + uniformity_checks
    excluded_indices = set(excluded_indices)
    for run_check in checks:
        if redundancy := run_check(excluded_indices):
            excluded_indices |= redundancy.component_indices
            yield redundancy


def _find_uniform_indices(mixture: MixtureSpec) -> list[int]:
    return [k for k, component in enumerate(mixture.components) if not component.kappa]


def _check_uniformity(
    layout: CoefficientLayout, test: SimplificationTest, k: int, excluded_indices: set[int]
) -> _Redundancy | None:
    """Return the redundancy of component ``k``, if it fits as well with a kappa of 0."""
    if k in excluded_indices:
        return None
    specs = layout.mixture.components
    spec = specs[k]
    if specs[-1].kappa:
        # With no uniform to take its rows, a component is suspect only if it is nearly uniform.
        is_fixed = not (layout.get_terms(spec.mu) or layout.get_terms(spec.kappa))
        if is_fixed or np.median(test.components.kappa[k]) > _MAX_NEAR_UNIFORM_KAPPA:
            return None
    # A direction that shares its kappa is identified as well as all that share it.
    shares_kappa = np.array([other.kappa == spec.kappa for other in specs])

    def set_kappa_to_zero(components: ComponentParameters) -> ComponentParameters:
        kappa = np.where(shares_kappa[:, None, None], 0.0, components.kappa)
        return replace(components, kappa=kappa)

    if test.rejects_simplification(set_kappa_to_zero):
        return None
    finding = Finding(
        "identification",
        True,
        f"Component '{spec.name}' cannot be distinguished from the uniform: its weight and "
        "kappa are not identified, as a small weight and a kappa near 0 fit alike.",
        "The data show no such direction. Do not interpret its mean, kappa or weight.",
    )
    indices = [*np.flatnonzero(shares_kappa), *_find_uniform_indices(layout.mixture)]
    return _Redundancy(finding, frozenset(indices))


def _check_merger(
    layout: CoefficientLayout, test: SimplificationTest, j: int, k: int, excluded_indices: set[int]
) -> _Redundancy | None:
    """Return the redundancy of direction ``j`` and component ``k``, if one fits as well as both."""
    specs = [layout.mixture.components[j], layout.mixture.components[k]]
    are_both_directions = bool(specs[1].kappa)
    if are_both_directions:
        may_merge = any(layout.get_terms(spec.mu) for spec in specs)
    else:
        may_merge = any(term.role == "weight" for term in layout.terms)
    are_both_labeled = {spec.name for spec in specs} <= layout.observations.labelled_components
    if are_both_labeled or not may_merge or {j, k} & excluded_indices:
        return None
    are_separated = _compute_separation(test.components[[j, k]]) > _MIN_SEPARATION
    merge_pair = partial(_merge_components, j=j, k=k)
    if test.rejects_simplification(merge_pair, is_implausible=are_separated):
        return None
    finding = _build_merger_finding(layout.mixture, test.components, j, k)
    return _Redundancy(finding, frozenset([j, k]), has_no_direction=are_both_directions)


def _compute_separation(pair: ComponentParameters) -> float:
    """Return the median distance between (2, row, draw) components, in their pooled circular sd."""
    variance = -2 * np.log(np.clip(pair.resultant_length, 1e-300, 1 - 1e-15))
    distance = np.abs(Circle().signed.wrap(pair.mu[0] - pair.mu[1]))
    return float(np.median(distance / np.sqrt(variance.mean(axis=0))))


def _build_merger_finding(
    mixture: MixtureSpec, components: ComponentParameters, j: int, k: int
) -> Finding:
    """Describe why ``j`` and ``k`` of the (component, row, draw) ``components`` can be merged."""
    specs = mixture.components
    names = [spec.name for spec in specs]
    weights = np.exp(components.log_weight).mean(axis=(1, 2))
    is_broad = np.quantile(components.kappa[j].mean(axis=0), 0.1) < _MAX_BROAD_KAPPA
    if names[k] == "uniform" and (is_broad or weights[j] < weights[k]):
        return Finding(
            "identification",
            True,
            f"The weight and kappa of component '{names[j]}' are not identified: few directed rows "
            "with a high kappa fit as well as many with a low one.",
            "Report the direction alone, give kappa a prior from other data, or fit one von Mises.",
        )
    smaller, larger = sorted((j, k), key=weights.__getitem__)
    if weights[smaller] < _MAX_EMPTY_WEIGHT_RATIO * weights[larger]:
        check_name = "empty"
        description = "nearly empty"
    else:
        check_name = "duplicate"
        description = f"a duplicate of '{names[larger]}'"
    # A small weight is a result, not a problem, unless the component has more to estimate.
    is_tied = mixture.has_tied_means and specs[smaller].kappa == specs[larger].kappa
    has_free_parameters = names[smaller] != "uniform" and not is_tied
    return Finding(
        check_name,
        has_free_parameters,
        f"Component '{names[smaller]}' is {description}: one component fits as well as "
        f"'{names[j]}' and '{names[k]}' together.",
        "Do not interpret it as a separate component; fit one fewer.",
    )


def _merge_components(components: ComponentParameters, j: int, k: int) -> ComponentParameters:
    """Replace components ``j`` and ``k`` by the one that has their joint mean resultant vector."""
    matched = components[[j, k]].match_moments(axis=0)
    merged = components.map(np.copy)
    merged.mu[j] = matched.mu
    for role, values in merged.shape_parameters.items():
        values[j] = matched.shape_parameters[role]
    merged.log_weight[j] = matched.log_weight
    merged.log_weight[k] = -np.inf
    return merged
