"""Find conditions in which two components have exchanged labels."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from bambi_circmix._utils.indices import select_stratified_indices, subsample_draws
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import Circle
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.levels import FactorLevels, iterate_factor_levels, join_descriptions
from bambi_circmix.posterior.result import Finding, FitResult

_RADIANS = Circle().signed
_MAX_ROW_COUNT = 20  # of each level
_DRAW_COUNT = 200
# Two components are exchanged between levels if each one's distance from the other's direction in
# the first level is below this fraction of its distance from its direction there.
_DISTANCE_RATIO = 1 / 6
_MIN_DRAW_FRACTION = 0.1  # in which their labels switch within one level


def find_exchanged_components(fit: FitResult) -> Iterator[Finding]:
    """Report levels in which two components exchange labels between draws, or between levels."""
    layout = fit.layout
    mixture = layout.mixture
    if mixture.has_tied_means or mixture.direction_count < 2:
        return
    coefficient_draws = subsample_draws(fit.coefficient_draws, _DRAW_COUNT)
    for levels in iterate_factor_levels(layout):
        if "mu" not in levels.roles:
            continue
        summaries = _summarize_levels(layout, levels, coefficient_draws)
        for j, k in combinations(range(mixture.direction_count), 2):
            names = [mixture.names[j], mixture.names[k]]
            if layout.observations.labelled_components.isdisjoint(names):
                pairs = {description: summary[[j, k]] for description, summary in summaries.items()}
                yield from _compare_levels(pairs, names)


def _summarize_levels(
    layout: CoefficientLayout, levels: FactorLevels, coefficient_draws: FloatArray
) -> dict[str, ComponentParameters]:
    """Return each level's average (component, draw) parameters, by its description."""
    selections = [
        row_indices[select_stratified_indices(len(row_indices), _MAX_ROW_COUNT)]
        for row_indices in levels.row_indices
    ]
    design = build_design(layout, groups=False, subset=np.concatenate(selections))
    boundaries = np.cumsum([len(selection) for selection in selections])[:-1]
    level_patterns = np.split(design.pattern_index, boundaries)
    return {
        description: _average_rows(design.evaluate_components(coefficient_draws, patterns))
        for description, patterns in zip(levels.descriptions, level_patterns, strict=True)
    }


def _average_rows(components: ComponentParameters) -> ComponentParameters:
    """Average (component, row, draw) parameters over the rows."""
    summary = components.map(lambda values: values.mean(axis=1))
    return replace(summary, mu=_RADIANS.compute_mean(components.mu, axis=1))


def _compare_levels(pairs: dict[str, ComponentParameters], names: list[str]) -> Iterator[Finding]:
    """Yield the findings of two components, given their (2, draw) parameters in each level."""
    subject = f"components '{names[0]}' and '{names[1]}'"
    switching = [description for description, pair in pairs.items() if _switches_labels(pair)]
    if switching:
        yield Finding(
            "exchanged",
            True,
            f"Where {join_descriptions(switching)}: {subject} exchange labels from draw to draw.",
            "Do not interpret their parameters or contrasts there. Compare the conditions with "
            "cm.density, cm.overlap or cm.sector_probability.",
        )
        return
    (reference_description, reference), *other_levels = pairs.items()
    exchanged = [
        description for description, pair in other_levels if _are_exchanged(reference.mu, pair.mu)
    ]
    if exchanged:
        yield Finding(
            "exchanged",
            True,
            f"Where {join_descriptions(exchanged)}: {subject} lie at each other's directions of "
            f"{reference_description}.",
            "The peaks may have kept their directions and changed in weight or kappa. Fit that "
            "model too, with the factor in those formulas and not in the means'.",
        )


def _switches_labels(pair: ComponentParameters) -> bool:
    """Tell whether many draws resemble the pair's average more with their labels exchanged."""
    features = [np.cos(pair.mu), np.sin(pair.mu), np.log1p(pair.kappa) / 2, np.exp(pair.log_weight)]
    difference = np.diff(features, axis=1)[:, 0]
    return bool(np.mean(difference.mean(axis=1) @ difference < 0) > _MIN_DRAW_FRACTION)


def _are_exchanged(reference_mu: FloatArray, other_mu: FloatArray) -> bool:
    """Tell whether most of two levels' (2, draw) means, in radians, match in reverse order."""
    direct_distance = np.abs(_RADIANS.wrap(other_mu - reference_mu)).min(axis=0)
    reversed_distance = np.abs(_RADIANS.wrap(other_mu[::-1] - reference_mu)).max(axis=0)
    return bool(np.mean(reversed_distance < _DISTANCE_RATIO * direct_distance) > 0.5)
