"""Affine maps that swap two components' labels in one group, and change only its effects."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from scipy import sparse

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference.group_proposals import LabelSwapMaps
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.posterior.relabel import permute_components

_MAX_PAIRS = 10
_SINGULAR_VALUE_CUTOFF = 1e-10  # relative to the largest


def build_label_swap_maps(posterior: Posterior, effect_indices: IntArray) -> LabelSwapMaps:
    """Return the maps for one grouping factor, given its (group, effect) ``effect_indices``."""
    parameterization = posterior.parameterization
    layout = posterior.layout
    group_count, effect_count = effect_indices.shape
    pairs = _find_swappable_pairs(layout)
    pairs = [pairs[i] for i in select_stratified_indices(len(pairs), _MAX_PAIRS)]
    common_count = parameterization.common_count
    maps = LabelSwapMaps(
        effect_matrix=np.zeros((len(pairs), effect_count, effect_count)),
        common_matrix=np.zeros((len(pairs), group_count, effect_count, common_count)),
        is_exclusive=np.zeros((len(pairs), 2, effect_count), bool),
    )
    # All groups have the same map from effects to effects, so the first one stands for them.
    first_group_indices = effect_indices[0]
    to_coefficients = parameterization.to_coefficients[:, first_group_indices].toarray()
    for pair_index, pair in enumerate(pairs):
        permutation = np.arange(len(layout.mixture.components))
        permutation[list(pair)] = pair[::-1]
        permutations = np.tile(permutation, (effect_count, 1))
        permuted = permute_components(layout, to_coefficients, permutations)
        effect_matrix = parameterization.from_coefficients[first_group_indices] @ permuted
        common_matrix = _fit_common_matrix(posterior, effect_indices, permutation)
        maps.effect_matrix[pair_index] = effect_matrix
        # This projection makes the map exactly its own inverse.
        maps.common_matrix[pair_index] = (common_matrix - effect_matrix @ common_matrix) / 2
        maps.is_exclusive[pair_index] = _find_exclusive_effects(
            posterior, first_group_indices, pair
        )
    return maps


def _get_component_parameters(layout: CoefficientLayout, component: int) -> list[str | None]:
    """Return the names of one component's parameters, by role, without its weight."""
    mixture = layout.mixture
    roles = [role for role in mixture.role_specs if role != "weight"]
    return [mixture.components[component].get_parameter(role) for role in roles]


def _get_term_keys(layout: CoefficientLayout, parameters: Iterable[str | None]) -> list[list[str]]:
    """Return the keys of the variables of each of the ``parameters``."""
    return [
        [term.key for term in layout.variables if term.parameter == parameter]
        for parameter in parameters
    ]


def _find_swappable_pairs(layout: CoefficientLayout) -> list[tuple[int, int]]:
    """Return the pairs of components that have separate means and the same terms."""
    mixture = layout.mixture
    weight_keys = _get_term_keys(layout, mixture.get_parameters("weight"))
    if mixture.has_tied_means or any(keys != weight_keys[0] for keys in weight_keys):
        return []
    component_keys = [
        _get_term_keys(layout, _get_component_parameters(layout, component))
        for component in range(mixture.direction_count)
    ]
    return [
        (first, second)
        for first, second in combinations(range(mixture.direction_count), 2)
        if component_keys[first] == component_keys[second]
    ]


def _find_exclusive_effects(
    posterior: Posterior, group_effect_indices: IntArray, pair: tuple[int, int]
) -> BoolArray:
    """Return the (2, effect) `LabelSwapMaps.is_exclusive` of one ``pair``, given one group."""
    layout = posterior.layout
    first, second = (set(_get_component_parameters(layout, component)) for component in pair)
    masks = []
    for exclusive_parameters in (first - second, second - first):
        indices = [
            posterior.parameterization.indices[term].ravel()
            for term in layout.terms
            if term.parameter in exclusive_parameters
        ]
        masks.append(np.isin(group_effect_indices, np.concatenate([[], *indices])))
    return np.array(masks)


def _fit_common_matrix(
    posterior: Posterior, effect_indices: IntArray, permutation: IntArray
) -> FloatArray:
    """Return the (group, effect, common coefficient) map to effects that permute the predictors.

    In each group, it is the least-squares fit to the change that ``permutation`` makes in the
    common part of the predictors.
    """
    mixture = posterior.layout.mixture
    predictor_permutation = mixture.build_predictor_permutation(permutation)
    predictor_count = len(predictor_permutation)
    pattern_identity = sparse.eye_array(posterior.predictor_matrix.shape[0] // predictor_count)

    # Log weights matter only up to a constant, so center them.
    weight_indices = mixture.get_predictor_indices("weight")
    centering = np.eye(predictor_count)  # linalg.block_diag would import JAX, where it is installed
    centering[np.ix_(weight_indices, weight_indices)] -= 1 / len(weight_indices)
    centered_matrix = sparse.kron(centering, pattern_identity, "csr") @ posterior.predictor_matrix
    effect_columns = centered_matrix[:, effect_indices.ravel()]
    common_columns = centered_matrix[:, : posterior.parameterization.common_count]

    identity = np.eye(predictor_count)
    change = sparse.kron(identity[predictor_permutation] - identity, pattern_identity, "csr")
    cross_products = (effect_columns.T @ (change @ common_columns)).toarray()
    gram = _extract_diagonal_blocks(effect_columns.T @ effect_columns, *effect_indices.shape)
    inverse_gram = np.linalg.pinv(gram, _SINGULAR_VALUE_CUTOFF)
    return inverse_gram @ cross_products.reshape(*effect_indices.shape, -1)


def _extract_diagonal_blocks(
    matrix: sparse.sparray, block_count: int, block_size: int
) -> FloatArray:
    """Return the dense (block, row, column) blocks on the diagonal of ``matrix``."""
    indices = np.arange(block_count * block_size).reshape(block_count, block_size)
    rows, columns = np.broadcast_arrays(indices[:, :, None], indices[:, None])
    return np.asarray(matrix.tocsr()[rows.ravel(), columns.ravel()]).reshape(rows.shape)
