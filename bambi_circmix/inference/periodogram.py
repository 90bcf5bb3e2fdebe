"""Candidate slopes of a mean, from the periodogram of the resultant.

The likelihood of a slope has a narrow peak among many small ones, and an optimizer reaches it only
from within about one period across the covariate's range. A *frequency* is a slope in periods per
range of its covariate.
"""

from itertools import combinations

import numpy as np
from scipy import ndimage, sparse

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import ComplexArray, FloatArray, IntArray
from bambi_circmix.circle import TWO_PI

_MAX_FREQUENCY = 12
_POINTS_PER_PERIOD = 4

# The search over two columns at once.
_MAX_PAIR_COUNT = 6
_MAX_PAIR_HARMONIC = 2
_MAX_PAIR_STRATUM_COUNT = 50
_PAIR_PENALTY = 3


def find_slopes(
    residuals: FloatArray,
    row_weights: FloatArray,
    covariates: FloatArray,
    stratum_index: IntArray,
    harmonic_count: int,
    peak_count: int,
) -> FloatArray:
    """Return the (candidate, column) of slopes that best explain the residuals, best first.

    Parameters
    ----------
    residuals : array
        The (row) of angles in radians, minus the known part of their means.
    row_weights : array
        The (row) of weights.
    covariates : array
        The (row, column) that multiplies the slopes, which are in radians per unit.
    stratum_index : array of int
        The (row) of strata, each of which has a separate intercept.
    harmonic_count : int
        The number of components. The lower harmonics of evenly spaced ones cancel.
    peak_count : int
        The maximum number of candidates.
    """
    ranges = np.ptp(covariates, axis=0)
    scores = []
    candidates = []
    for columns in _list_column_sets(np.flatnonzero(ranges > 0)):
        positions = (covariates[:, columns] - covariates[:, columns].min(axis=0)) / ranges[columns]
        for harmonic in range(1, harmonic_count + 1):
            if len(columns) == 2 and harmonic > _MAX_PAIR_HARMONIC:
                break
            vectors: np.ndarray = row_weights * np.exp(1j * harmonic * residuals)
            peaks, peak_scores = _find_peaks(vectors, positions, stratum_index, harmonic)
            for frequencies, score in zip(peaks[:peak_count], peak_scores, strict=False):
                slopes = np.zeros(len(ranges))
                slopes[columns] = TWO_PI * frequencies / ranges[columns]
                candidates.append(slopes)
                scores.append(score)

    # Drop a candidate that is within half a period of a better one, across every range.
    distinct: list[FloatArray] = []
    for index in np.argsort(scores)[::-1]:
        slopes = candidates[index]
        if all(np.abs((slopes - other) * ranges).max() > TWO_PI / 2 for other in distinct):
            distinct.append(slopes)
    return np.reshape(distinct[:peak_count], (-1, len(ranges)))


def _list_column_sets(columns: IntArray) -> list[list[int]]:
    """List each of ``columns`` alone, and some pairs: two steep slopes hide each other."""
    pairs = list(combinations(columns, 2))
    pair_indices = select_stratified_indices(len(pairs), _MAX_PAIR_COUNT)
    return [[column] for column in columns] + [list(pairs[index]) for index in pair_indices]


def _find_peaks(
    vectors: ComplexArray, positions: FloatArray, stratum_index: IntArray, harmonic: int
) -> tuple[FloatArray, FloatArray]:
    """Return the (peak, column) of frequencies at local maxima, and their scores, best first.

    ``vectors`` is the (row) of weighted unit vectors at ``harmonic`` times the residuals.
    ``positions`` is the (row, column) of one or two covariates, scaled to [0, 1].
    """
    point_count = _MAX_FREQUENCY * _POINTS_PER_PERIOD * harmonic
    frequencies = np.linspace(-_MAX_FREQUENCY, _MAX_FREQUENCY, 2 * point_count + 1)
    bases = [_compute_fourier_basis(column, harmonic * frequencies) for column in positions.T]
    stratum_weights = np.bincount(stratum_index, np.abs(vectors) ** 2)
    # Under noise each stratum's power then has mean 1, and is about a log-likelihood ratio.
    vectors = vectors / np.sqrt(np.maximum(stratum_weights, 1e-300))[stratum_index]
    # A heavy-tailed penalty, like the default prior, ranks the smallest of equal aliases first.
    penalty = 2 * np.log1p(frequencies**2)
    if len(bases) == 1:
        by_stratum = sparse.csr_array((vectors, (stratum_index, np.arange(len(vectors)))))
        power = (np.abs(by_stratum @ bases[0]) ** 2).sum(axis=0)
    else:
        power = np.zeros((len(frequencies), len(frequencies)))
        for stratum in np.argsort(-stratum_weights)[:_MAX_PAIR_STRATUM_COUNT]:
            row_mask = stratum_index == stratum
            power += np.abs((bases[0][row_mask].T * vectors[row_mask]) @ bases[1][row_mask]) ** 2
        penalty = np.add.outer(penalty, penalty) + _PAIR_PENALTY

    scores = power - penalty
    is_peak = scores == ndimage.maximum_filter(scores, size=3, mode="nearest")
    order = np.argsort(-scores[is_peak])
    return frequencies[np.argwhere(is_peak)[order]], scores[is_peak][order]


def _compute_fourier_basis(positions: FloatArray, frequencies: FloatArray) -> ComplexArray:
    """Return the (row, frequency) of exp(−2πi × position × frequency).

    It uses a recurrence, so ``frequencies`` must be evenly spaced.
    """
    basis = np.empty((len(positions), len(frequencies)), complex)
    basis[:, 0] = np.exp(-1j * TWO_PI * positions * frequencies[0])
    basis[:, 1:] = np.exp(-1j * TWO_PI * positions * (frequencies[1] - frequencies[0]))[:, None]
    return np.cumprod(basis, axis=1, out=basis)
