"""The independent free parameters of a model, and their linear maps to Bambi's coefficients."""

from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any

import bambi as bmb
import numpy as np
from scipy import sparse

from bambi_circmix._utils.typing import IntArray
from bambi_circmix.coefficients.base import CoefficientBlock, UnsupportedPriorError
from bambi_circmix.coefficients.blocks import build_blocks, get_block_type
from bambi_circmix.coefficients.fixed_effects import FixedEffects
from bambi_circmix.coefficients.group_effects import GroupEffects
from bambi_circmix.design.basis import build_centered_basis
from bambi_circmix.design.default_priors import build_natural_prior, build_term_prior
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import SharedWeightPrior

PYTENSOR_LOCK = Lock()  # reading priors changes PyTensor's settings, which all threads share


class Parameterization:
    """The free parameters: common coefficients, then hyperparameters, then group effects.

    They differ from Bambi's coefficients in that covariates are centered, and that exchangeable
    weights are linear combinations of independent variables.

    Parameters
    ----------
    layout : CoefficientLayout
    fallback_priors : dict, optional
        Priors that replace those of some terms.

    Attributes
    ----------
    common_count, population_count, size : int
        The number of free parameters up to the end of each of the three parts.
    indices : dict
        For each term, the (group, column, variable) indices of its block's free parameters.
    to_coefficients, from_coefficients : scipy.sparse.csr_array
        The map from free parameters to the layout's coefficients, and its pseudo-inverse.
    unsupported_priors : dict
        For each term that has a fallback prior, the reason.
    """

    def __init__(
        self, layout: CoefficientLayout, fallback_priors: Mapping[Term, bmb.Prior] | None = None
    ) -> None:
        self.layout = layout
        self.has_complete_prior = not (fallback_priors or layout.model.potentials)
        self.unsupported_priors: dict[Term, str] = {}

        def build_sorted_blocks(terms: list[Term], key: Callable[[Term], Any]) -> list[Any]:
            priors = {t: (fallback_priors or {}).get(t, t.prior) for t in sorted(terms, key=key)}
            return build_blocks(layout, priors)

        # A prior's scale may depend on its parameter's intercept, which must precede it.
        parameters = list(layout.links)
        common_blocks = build_sorted_blocks(
            [term for term in layout.terms if get_block_type(term) is FixedEffects],
            lambda term: (parameters.index(term.parameter), not term.is_intercept_like),
        )
        # Effects are conditioned on those before them: animals on their site, for example.
        group_blocks = build_sorted_blocks(
            [term for term in layout.terms if get_block_type(term) is GroupEffects],
            lambda term: len(term.groups),
        )
        hyperpriors = {t: p for block in group_blocks for t, p in block.get_hyperpriors().items()}
        hyperparameter_blocks: list[Any] = build_blocks(layout, hyperpriors)

        self.blocks: list[CoefficientBlock[Any]] = []
        self.indices: dict[Term, IntArray] = {}
        self.size = 0
        self.common_count = self._append_blocks(common_blocks)
        self.population_count = self._append_blocks(hyperparameter_blocks)
        self._append_blocks(group_blocks)
        if any(term not in self.indices for term in layout.terms):
            raise NotImplementedError("Parameterization must give indices to every kind of block.")
        self.population_prior = FixedEffects.compile_prior(
            common_blocks + hyperparameter_blocks, self.indices
        )
        self.group_prior = GroupEffects.compile_prior(group_blocks, self.indices)
        self.periods = np.r_[self.population_prior.periods, self.group_prior.periods]

        basis = build_centered_basis(layout)
        mixing = self._assemble_matrix(lambda block: block.mixing)
        unmixing = self._assemble_matrix(lambda block: np.linalg.pinv(block.mixing).T).T.tocsr()
        self.to_coefficients = (basis.from_centered @ mixing).tocsr()
        self.from_coefficients = (unmixing @ basis.to_centered).tocsr()

    def _append_blocks(self, blocks: list[CoefficientBlock[Any]]) -> int:
        """Give the next indices to ``blocks``, and return the new `size`."""
        for block in blocks:
            indices = self.size + np.arange(np.prod(block.shape)).reshape(block.shape)
            self.indices |= dict.fromkeys(block.priors, indices)
            self.size += indices.size
        self.blocks += blocks
        return self.size

    def _assemble_matrix(
        self, get_weights: Callable[[CoefficientBlock[Any]], np.ndarray]
    ) -> sparse.csr_array:
        """Return the (coefficient, free parameter) matrix of each block's (term, variable) one."""
        entries = [np.zeros((3, 0))]
        for block in self.blocks:
            for term, weights in zip(block.priors, get_weights(block), strict=True):
                arrays = np.broadcast_arrays(weights, term.indices[..., None], self.indices[term])
                entries.append(np.reshape(arrays, (3, -1)))
        values, rows, columns = np.hstack(entries)
        coordinates = rows.astype(int), columns.astype(int)
        return sparse.csr_array((values, coordinates), (self.layout.size, self.size))

    def get_effect_indices(self, factor: str) -> IntArray:
        """Return the (group, effect) indices of one grouping factor's effects."""
        terms = [term for term in self.layout.terms if term.groups and term.factor == factor]
        indices = np.hstack([self.indices[term].reshape(len(term.groups), -1) for term in terms])
        return np.ascontiguousarray(np.unique(indices, axis=1))


def build_parameterization(layout: CoefficientLayout) -> Parameterization:
    """Return the parameterization, with the default for each prior that only PyMC can evaluate.

    Such a parameterization serves to find initial values, but not to sample.
    """
    with PYTENSOR_LOCK:
        try:
            return Parameterization(layout)
        except UnsupportedPriorError:
            defaults = {term: _build_fallback_prior(layout, term) for term in layout.terms}
        reasons = {}
        for term in layout.terms:
            try:
                Parameterization(layout, defaults | {term: term.prior})
            except UnsupportedPriorError as error:
                reasons[term] = str(error)
        parameterization = Parameterization(layout, {term: defaults[term] for term in reasons})
        parameterization.unsupported_priors = reasons
        return parameterization


def _build_fallback_prior(layout: CoefficientLayout, term: Term) -> bmb.Prior:
    if isinstance(term.prior.dist, SharedWeightPrior):
        return term.prior
    if term.source is None:
        return build_natural_prior(layout.mixture, term.parameter)
    return build_term_prior(layout, term, shared=False)
