"""Divide a model's terms into blocks."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import bambi as bmb
import numpy as np

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.coefficients.base import CoefficientBlock
from bambi_circmix.coefficients.fixed_effects import FixedEffects
from bambi_circmix.coefficients.group_effects import GroupEffects
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import Design
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import SharedWeightPrior

# A term belongs to the first type that accepts it, so a more specific type goes first.
BLOCK_TYPES = GroupEffects, FixedEffects


def get_block_type(term: Term) -> type[CoefficientBlock[Any]]:
    """Return the kind of block that holds ``term``."""
    return next(block_type for block_type in BLOCK_TYPES if block_type.accepts_term(term))


def build_blocks(
    layout: CoefficientLayout, priors: Mapping[Term, bmb.Prior]
) -> list[CoefficientBlock[Any]]:
    """Return the blocks of the terms in ``priors``, in the order of their first terms."""
    members: dict[str | Term, dict[Term, bmb.Prior]] = defaultdict(dict)
    for term, prior in priors.items():
        key = prior.dist.source if isinstance(prior.dist, SharedWeightPrior) else term
        members[key][term] = prior
    return [get_block_type(next(iter(terms)))(layout, terms) for terms in members.values()]


def sample_group_effects(
    layout: CoefficientLayout,
    group_counts: Mapping[Term, int],
    coefficient_draws: FloatArray,
    rng: np.random.Generator,
) -> dict[Term, FloatArray]:
    """Draw the (group × column, draw) effects of each term in ``group_counts`` from its prior."""
    effects: dict[Term, FloatArray] = {}
    for block in build_blocks(layout, {term: term.prior for term in group_counts}):
        effects |= block.sample_new_groups(coefficient_draws, group_counts[block.first_term], rng)
    return {term: effects[term] for term in group_counts}


def append_new_group_effects(
    design: Design, coefficient_draws: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Append effects, drawn from the population, for the groups that the fit has not seen."""
    if not design.new_group_counts:
        return coefficient_draws
    effects = sample_group_effects(design.layout, design.new_group_counts, coefficient_draws, rng)
    return np.vstack([coefficient_draws, *effects.values()])
