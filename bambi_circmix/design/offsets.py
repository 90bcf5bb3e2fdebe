"""Constants that each row adds to its components' means, log weights and log densities."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from bambi_circmix._utils.typing import FloatArray, IntArray, Selection
from bambi_circmix.circle import TWO_PI
from bambi_circmix.spec import MixtureSpec

LOG_ZERO = -1e30  # finite, so that gradients are finite too


class ComponentOffsets(NamedTuple):
    """Arrays of shape (component, row), or (component, 1) where all rows agree."""

    mean: FloatArray  # radians
    log_weight: FloatArray  # log of the fraction of a shared weight; `LOG_ZERO` if absent
    label_log_mask: FloatArray  # `LOG_ZERO` where a known label excludes the component, else 0

    @classmethod
    def from_columns(
        cls,
        mixture: MixtureSpec,
        non_targets: Mapping[str, FloatArray] | None = None,
        known_labels: IntArray | int = -1,
    ) -> Self:
        """Compute the offsets; ``known_labels`` are indices in ``mixture.names``, or −1."""
        components = mixture.components
        non_targets = non_targets or {}
        columns = [non_targets[c.column] if c.column else np.zeros(1) for c in components]
        centers = np.array(np.broadcast_arrays(*columns))
        fixed_offsets = np.array([[TWO_PI * c.mean_offset_fraction] for c in components])
        mean = fixed_offsets + np.nan_to_num(centers) * mixture.circle.radians_per_unit

        is_present = ~np.isnan(centers)
        shares_weight = np.array([[a.weight == b.weight for b in components] for a in components])
        sharing_counts = np.maximum(shares_weight @ is_present.astype(float), 1)
        log_weight = np.where(is_present, -np.log(sharing_counts), LOG_ZERO)

        is_unknown = np.atleast_1d(known_labels) < 0
        is_possible = is_unknown | (known_labels == mixture.name_index[:, None])
        return cls(mean, log_weight, np.where(is_possible, 0.0, LOG_ZERO))

    def select_rows(self, row_indices: Selection) -> Self:
        """Return the offsets of some rows."""
        return type(self)(*(x if x.shape[1] == 1 else x[:, row_indices] for x in self))
