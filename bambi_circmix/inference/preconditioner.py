"""Choose coordinates in which the posterior is nearly a standard normal."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from bambi_circmix._utils.csr import convert_to_csr_arrays
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.coefficients.fixed_effects import PopulationPrior

_NEGLIGIBLE_CORRELATION = 0.02


class _Elimination(NamedTuple):
    """The result of integrating the group effects out of a normal approximation."""

    population_precision: FloatArray
    information: FloatArray  # this and the next two are as in `Preconditioner`
    precision_weighted_mean: FloatArray
    conditional_coefficients: sparse.csr_array


def build_preconditioner(
    prior: PopulationPrior,
    sd_indices: IntArray,
    parameters: FloatArray,
    information: sparse.csr_array,
) -> Preconditioner:
    """Return coordinates whose origin is at ``parameters``.

    Parameters
    ----------
    prior : PopulationPrior
    sd_indices : array of int
        For each group effect, the index of its sd. The effects are the last of the ``parameters``.
    parameters : array
        The free parameters.
    information : scipy.sparse.csr_array
        The likelihood's Fisher information in them.
    """
    count = len(parameters) - len(sd_indices)
    center = prior.unconstrain(parameters[:count])
    jacobian = prior.compute_jacobian(center)
    prior_precision = np.array([spline.precision for spline in prior.splines[:count]])
    if len(sd_indices):
        constrained_precision = prior_precision / np.diag(jacobian) ** 2
        result = _eliminate_effects(information, constrained_precision, sd_indices, parameters)
    else:
        no_regression = sparse.csr_array((0, count))
        result = _Elimination(information.toarray(), np.zeros(0), np.zeros(0), no_regression)

    precision = jacobian.T @ result.population_precision @ jacobian + np.diag(prior_precision)
    inverse_sd = np.sqrt(np.abs(np.diag(precision)))
    eigenvalues, eigenvectors = linalg.eigh(precision / np.outer(inverse_sd, inverse_sd))
    inverse_root = (eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-9))) @ eigenvectors.T
    return Preconditioner(
        center=center,
        scale=np.ascontiguousarray(inverse_root / inverse_sd[:, None]),
        information=result.information,
        precision_weighted_mean=result.precision_weighted_mean,
        conditional_coefficients=convert_to_csr_arrays(result.conditional_coefficients),
    )


def _eliminate_effects(
    information: sparse.csr_array,
    population_prior_precision: FloatArray,
    sd_indices: IntArray,
    parameters: FloatArray,
) -> _Elimination:
    """Eliminate the effects from last to first, which regresses each on the earlier parameters."""
    count = len(population_prior_precision)
    sd = parameters[sd_indices]
    ridge = np.r_[population_prior_precision, np.clip(sd, 1e-30, 1e30) ** -2.0]
    ridge += 1e-9 * information.diagonal()
    reversed_precision = (information + sparse.diags_array(ridge))[::-1, ::-1].tocsc()
    decomposition = splu(reversed_precision, permc_spec="NATURAL", diag_pivot_thresh=0)
    factor = decomposition.U.tocsr()[::-1, ::-1]
    pivots = factor.diagonal()
    effect_information = np.maximum(pivots - ridge, 0)[count:]

    precision = information[:count, :count].toarray()
    coupling = factor[count:, :count]
    precision -= (coupling.T @ sparse.diags_array(1 / pivots[count:]) @ coupling).toarray()
    # Effects that the data inform also inform their sd.
    informed_fraction = effect_information / (effect_information + ridge[count:])
    precision += np.diag(np.bincount(sd_indices, 2 * (informed_fraction / sd) ** 2, count))

    regression = sparse.tril(factor, -1, format="coo")
    row, column = regression.coords
    correlation = np.abs(regression.data) / np.sqrt(pivots[row] * pivots[column])
    regression.data[correlation < _NEGLIGIBLE_CORRELATION] = 0
    regression = regression.tocsr()[count:]
    regression.eliminate_zeros()
    weighted_mean = parameters[count:] * (effect_information + sd**-2.0) + regression @ parameters
    return _Elimination(precision, effect_information, weighted_mean, regression)
