"""Average the components' densities over many covariate patterns, in every draw.

Rows with individual targets have one pattern each, but the patterns of an *offset class* (one value
of `Design.offset_free_index`) differ only by rotations of the components. Where that is cheaper,
one pattern of each class is evaluated on a grid, and convolved with the rotations of the class.
"""

from dataclasses import replace

import numpy as np
from scipy import fft, sparse

from bambi_circmix._utils.indices import factorize_columns, subsample_draws
from bambi_circmix._utils.memory import iterate_blocks
from bambi_circmix._utils.threads import map_with_prefetch
from bambi_circmix._utils.typing import ComplexArray, FloatArray, IntArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.matrices import Design

_MAX_EVALUATION_COUNT = 5e7
_MIN_DRAW_COUNT = 200
_FFT_SIZES = [2**power for power in range(5, 13)]
_NEGLIGIBLE_MOMENT = 1e-12


class DensityAverager:
    """Averages the densities of a design's patterns within groups of rows.

    Parameters
    ----------
    design : Design
    coefficient_draws : FloatArray
        (coefficient, draw). They are subsampled if the averages would be too expensive.
    pair_groups, pair_patterns : IntArray
        (pair): all the pairs of a group and a pattern that will be averaged, to estimate the cost.
    origins : FloatArray
        (pattern): the direction from which angles are measured, in radians.
    radians : FloatArray
        (angle): where to evaluate the densities.
    """

    def __init__(
        self,
        design: Design,
        coefficient_draws: FloatArray,
        pair_groups: IntArray,
        pair_patterns: IntArray,
        origins: FloatArray,
        radians: FloatArray,
    ) -> None:
        self._design = design
        self._origins = origins
        self._radians = radians

        pair_classes = design.offset_free_index[pair_patterns]
        class_index = factorize_columns([pair_groups, pair_classes], len(pair_patterns))
        class_count = int(class_index.max()) + 1
        point_count = len(pair_patterns) * len(radians)
        self._fft_size = _select_fft_size(
            design,
            subsample_draws(coefficient_draws, _MIN_DRAW_COUNT),
            max_size=point_count / (2 * class_count),
        )
        if self._fft_size is not None:
            point_count = class_count * self._fft_size

        evaluations_per_draw = point_count * len(design.layout.mixture.components)
        draw_count = max(_MIN_DRAW_COUNT, int(_MAX_EVALUATION_COUNT / evaluations_per_draw))
        self._coefficient_draws = subsample_draws(coefficient_draws, draw_count)
        self._update_weights = design.latent.build_weight_update(self._coefficient_draws)

    def average_densities(self, patterns: IntArray, counts: FloatArray) -> FloatArray:
        """Return the (component, angle, draw) of weight × density per radian.

        The average is over one group's ``patterns``, weighted by their observation ``counts``.
        """
        pattern_weights = counts / counts.sum()
        if self._fft_size is None:
            return self._average_directly(patterns, pattern_weights)
        return self._average_by_convolution(patterns, pattern_weights, self._fft_size)

    def _evaluate_components(self, patterns: IntArray) -> ComponentParameters:
        """Return (component, pattern, draw) parameters, with ``mu`` measured from the origins."""
        components = self._design.evaluate_components(self._coefficient_draws, patterns)
        components = self._update_weights(components, patterns)
        return replace(components, mu=components.mu - self._origins[patterns, None])

    def _average_directly(self, patterns: IntArray, pattern_weights: FloatArray) -> FloatArray:
        def sum_block(block: slice) -> FloatArray:
            components = self._evaluate_components(patterns[block])
            densities = components.iterate_grid_densities(self._radians)
            return np.stack([pattern_weights[block] @ density for density in densities], axis=1)

        blocks = iterate_blocks(len(patterns), 8 * self._coefficient_draws.shape[1])
        return np.asarray(sum(map_with_prefetch(sum_block, blocks)))

    def _average_by_convolution(
        self, patterns: IntArray, pattern_weights: FloatArray, fft_size: int
    ) -> FloatArray:
        _, first_indices, class_index = np.unique(
            self._design.offset_free_index[patterns], return_index=True, return_inverse=True
        )
        # The rotations within a class are the same in every draw.
        first_draw = self._design.evaluate_components(self._coefficient_draws[:, :1], patterns)
        mu = first_draw.mu[..., 0] - self._origins[patterns]
        rotations = mu - mu[:, first_indices[class_index]]
        orders = np.arange(fft_size // 2)
        rotation_spectra = _compute_rotation_spectra(
            rotations, class_index, pattern_weights, len(orders)
        )

        grid = TWO_PI * np.arange(fft_size) / fft_size
        draw_count = self._coefficient_draws.shape[1]
        spectrum = 0
        for block in iterate_blocks(len(first_indices), fft_size * draw_count):
            components = self._evaluate_components(patterns[first_indices[block]])
            densities = np.stack(list(components.iterate_grid_densities(grid)))
            density_spectra = fft.rfft(densities, axis=0)[:-1]
            # p: order, k: component, a: offset class, d: draw
            spectrum += np.einsum("pkad,pak->kpd", density_spectra, rotation_spectra[:, block])

        multiplicities = np.where(orders, 2, 1)  # a positive order also stands for its negative
        fourier_basis = np.exp(1j * np.outer(self._radians, orders)) * multiplicities / fft_size
        return np.maximum((fourier_basis @ spectrum).real, 0)


def _compute_rotation_spectra(
    rotations: FloatArray, class_index: IntArray, pattern_weights: FloatArray, order_count: int
) -> ComplexArray:
    """Return the (order, offset class, component) weighted sums of exp(−i × order × rotation).

    ``rotations`` is (component, pattern); ``class_index`` and ``pattern_weights`` are (pattern).
    """
    class_weights = sparse.csr_array((pattern_weights, (class_index, np.arange(len(class_index)))))
    phasors = np.exp(-1j * rotations).T
    powers = np.ones_like(phasors)
    spectra = np.empty((order_count, class_weights.shape[0], len(rotations)), complex)
    for order in range(order_count):
        spectra[order] = class_weights @ powers
        powers *= phasors
    return spectra


def _select_fft_size(design: Design, coefficient_draws: FloatArray, max_size: float) -> int | None:
    """Return the smallest grid size that resolves the Fourier series of the narrowest component.

    Return None if it exceeds ``max_size``, or if no offset class has several patterns.
    """
    patterns = design.first_offset_free_patterns
    if len(patterns) == len(design.offset_free_index) or max_size < _FFT_SIZES[0]:
        return None

    block_maxima = []
    for block in iterate_blocks(len(patterns), coefficient_draws.shape[1]):
        parameters = design.evaluate_components(coefficient_draws, patterns[block]).shape_parameters
        block_maxima.append({role: np.abs(values).max() for role, values in parameters.items()})
    narrowest = {
        role: np.max([maxima[role] for maxima in block_maxima]) for role in block_maxima[0]
    }

    grid = np.linspace(0, TWO_PI, 2 * _FFT_SIZES[-1], endpoint=False)
    log_density = design.layout.mixture.distribution.compute_log_density(np, grid, narrowest)
    spectrum = np.abs(fft.rfft(np.exp(log_density)))
    for size in _FFT_SIZES:
        if size <= max_size and spectrum[size // 2] < _NEGLIGIBLE_MOMENT * spectrum[0]:
            return size
    return None
