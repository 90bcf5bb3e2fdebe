"""A design in the form of the compiled kernels: one predictor for each role of each component."""

import numpy as np
from scipy import sparse

from bambi_circmix._utils.typing import FloatArray, Selection
from bambi_circmix.design.matrices import ALL, Design
from bambi_circmix.likelihood.steps import KernelConfig
from bambi_circmix.links import KAPPA_LINK_CODES


class StackedDesign:
    """The predictors are ``offset + matrix @ coefficients``, reshaped to (predictor, pattern).

    The offsets of the means are subtracted from the angles instead, so rows with targets of their
    own share a pattern. The patterns here are therefore the design's offset-free ones.

    Attributes
    ----------
    pattern_index : array of int
        The (row) of patterns.
    design_patterns : array of int
        For each pattern, one of the design's patterns that belongs to it.
    matrix : scipy.sparse.csr_array
        The (predictor × pattern, coefficient).
    offset : array
        The (predictor, pattern).
    label_log_mask : array
        The (component, pattern or 1).
    config : KernelConfig
    """

    def __init__(self, design: Design) -> None:
        design.latent.validate()
        layout = design.layout
        mixture = layout.mixture
        radians_per_unit = mixture.circle.radians_per_unit
        self.design = design
        self.pattern_index = design.offset_free_index[design.pattern_index]
        self.design_patterns = patterns = design.first_offset_free_patterns
        names = mixture.predictor_parameters
        mean_indices = mixture.get_predictor_indices("mu")

        zero_offset = np.zeros(len(design.pattern_sizes))
        offsets = [design.offsets[name] if name else zero_offset for name in names]
        self.offset = np.array([offset[patterns] for offset in offsets])
        distinct_offsets: dict[bytes, FloatArray] = {}
        offset_indices = []
        for k, index in enumerate(mean_indices):
            mean_offset = offsets[index] * radians_per_unit + design.component_offsets.mean[k]
            self.offset[index] = mean_offset[0]
            varying_offset = mean_offset - mean_offset[0]
            key = varying_offset.tobytes()
            distinct_offsets.setdefault(key, varying_offset)
            offset_indices.append(list(distinct_offsets).index(key))
        self._mean_offsets = np.array(list(distinct_offsets.values()) or [zero_offset])
        component_offsets = design.component_offsets.select_rows(patterns)
        self.offset[mixture.get_predictor_indices("weight")] += component_offsets.log_weight
        self.label_log_mask = component_offsets.label_log_mask

        zero_matrix = sparse.csr_array((len(zero_offset), design.coefficient_count))
        matrices = [(design.matrices[name] if name else zero_matrix)[patterns] for name in names]
        for index in mean_indices:
            matrices[index] = matrices[index] * radians_per_unit
        self.matrix = sparse.vstack(matrices, format="csr")

        kappas = filter(None, mixture.get_component_parameters("kappa"))
        link_codes = [KAPPA_LINK_CODES[layout.links[name].name] for name in kappas]
        self.config = KernelConfig(
            kappa_link_codes=np.array(link_codes, np.int64),
            offset_indices=np.array(offset_indices, np.int64),
            interval_half_width=mixture.resolution * radians_per_unit / 2,
        )

    def center_responses(self, radians: FloatArray, row_indices: Selection = ALL) -> FloatArray:
        """Return some rows' ``radians`` minus each distinct offset of a mean, as (offset, row)."""
        return radians[row_indices] - self._mean_offsets[:, self.design.pattern_index[row_indices]]
