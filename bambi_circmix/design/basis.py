"""The linear map between Bambi's common coefficients and those of centered covariates."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.design.centering import has_covariate
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import is_user_specified

_RELATIVE_TOLERANCE = 1e-9  # of a least-squares residual, relative to the norm of its column
_NEGLIGIBLE_FRACTION = 1e-3  # of that tolerance; a smaller coefficient is rounding error
_MAX_ORIGIN_DISTANCE = 2  # in ranges of a covariate; a more distant zero is an extrapolation


class CenteredBasis(NamedTuple):
    """Two mutually inverse (coefficient, coefficient) matrices."""

    to_centered: sparse.csr_array
    from_centered: sparse.csr_array


def build_centered_basis(layout: CoefficientLayout) -> CenteredBasis:
    """Return the map to the coefficients that the priors and the samplers refer to.

    In ``light * year``, the centered coefficient of ``light`` is its effect in the mean year. A
    coefficient with a user-specified prior or a potential keeps Bambi's meaning.
    """
    shift = sparse.lil_array((layout.size, layout.size))
    for parameter in layout.links:
        terms = [term for term in layout.get_terms(parameter) if term.source and not term.groups]
        for term in terms:
            if has_covariate(term.source):
                _add_covariate_shift(shift, layout, term, terms)
        intercept = layout.get_intercept_term(parameter)
        # Bambi centers the other columns only if there is an intercept, and not for cell means.
        if intercept and intercept.key == "Intercept" and layout.model.center_predictors:
            for term in terms:
                if term is not intercept:
                    shift[intercept.start, term.indices[0]] = term.evaluate_columns(0).mean(axis=0)

    # Shifts go only to terms of lower degree, so the Neumann series of the inverse is finite.
    shift = shift.tocsr()
    identity = sparse.eye_array(layout.size, format="csr")
    inverse = identity
    power = -shift
    while power.nnz:
        inverse = inverse + power
        power = -shift @ power
    return CenteredBasis(identity + shift, inverse)


def build_graph_columns(layout: CoefficientLayout) -> dict[str, dict[str, FloatArray]]:
    """Return, by parameter and term, the (row, column) that PyMC's graph multiplies by.

    Each parameter's intercept or cell means come first, as other priors may depend on them.
    """
    from_centered = build_centered_basis(layout).from_centered
    columns: dict[str, dict[str, FloatArray]] = {}
    for parameter in layout.links:
        terms = [term for term in layout.get_terms(parameter) if term.source]
        common_terms = [term for term in terms if not term.groups]
        if common_terms:
            common_values = np.hstack([term.evaluate_columns(0) for term in common_terms])
            common_indices = np.concatenate([term.indices[0] for term in common_terms])
        for term in sorted(terms, key=lambda term: not term.is_intercept_like):
            values = term.evaluate_columns(0)
            if not term.groups:
                values = common_values @ from_centered[common_indices][:, term.indices[0]]
            columns.setdefault(parameter, {})[term.key] = values
    return columns


def _add_covariate_shift(
    shift: sparse.lil_array, layout: CoefficientLayout, term: Term, terms: list[Term]
) -> None:
    """Express the raw minus the centered columns of ``term`` through terms of lower degree.

    ``terms`` are the common terms of its parameter. The solution is written into ``shift``, which
    is (coefficient, coefficient).
    """
    lower_terms = [other for other in terms if _can_absorb_origin(layout, other, term)]
    if not lower_terms:
        return
    raw = term.evaluate_columns(0)
    centered = layout.centering.evaluate_term(term.source)
    difference = raw - centered
    # Without center_predictors, default priors refer to zero unless it is far outside the data.
    is_extrapolated = np.abs(difference).max() > _MAX_ORIGIN_DISTANCE * np.ptp(centered)
    if not (layout.model.center_predictors or is_extrapolated):
        return
    basis = np.hstack([layout.centering.evaluate_term(other.source) for other in lower_terms])
    norms = np.linalg.norm(basis, axis=0)
    norms[norms == 0] = 1
    solution = np.linalg.lstsq(basis / norms, difference)[0]
    threshold = _RELATIVE_TOLERANCE * np.linalg.norm(raw, axis=0)
    residual_norms = np.linalg.norm(difference - basis / norms @ solution, axis=0)
    # A formula that omits a lower term, such as x + x:light, does depend on the origin.
    if (residual_norms <= threshold).all():
        solution[np.abs(solution) <= _NEGLIGIBLE_FRACTION * threshold] = 0
        indices = np.concatenate([other.indices[0] for other in lower_terms])
        shift[np.ix_(indices, term.indices[0])] = solution / norms[:, None]


def _can_absorb_origin(layout: CoefficientLayout, lower: Term, term: Term) -> bool:
    """Tell whether ``lower`` may change its meaning when ``term`` is centered."""
    if _get_degree(lower) >= _get_degree(term):
        return False
    if lower.key == "Intercept" and layout.model.center_predictors:
        return True
    if is_user_specified(lower.prior) or layout.is_in_potential(lower.name):
        return False
    return lower.is_intercept_like or _get_variable_names(lower) <= _get_variable_names(term)


def _get_degree(term: Term) -> int:
    """Return the total polynomial degree of a term's covariates."""
    covariates = filter(_bambi.is_covariate, _bambi.get_parts(term.source))
    return sum(max(_bambi.get_polynomial_degree(part), 1) for part in covariates)


def _get_variable_names(term: Term) -> set[str]:
    return {name for part in _bambi.get_parts(term.source) for name in part.var_names}
