"""The responses of a model's own rows, and what those rows say of their components."""

import re
from collections.abc import Sized
from functools import cached_property

import bambi as bmb
import numpy as np

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.design.columns import validate_columns
from bambi_circmix.design.latent_covariates import LatentCovariates, read_latent_covariates
from bambi_circmix.design.rounding import infer_resolution, validate_resolution
from bambi_circmix.spec import MixtureSpec


class Observations:
    """The observed angles of ``model``. A row with a count holds that many observations.

    Attributes
    ----------
    angles : array
        The (row) of responses, in the user's units.
    counts : array or None
        The (row) of counts, if the response is ``weighted(angles, counts)``.
    """

    def __init__(self, model: bmb.Model) -> None:
        self._model = model
        self._mixture: MixtureSpec = model.family.mixture
        self.angles: FloatArray = model.response_term.data
        self.counts = _bambi.read_response_counts(model.response_term)

    @property
    def total_count(self) -> int:
        """The number of observations."""
        return len(self.angles) if self.counts is None else int(self.counts.sum())

    def get_row_indices(self, observation_indices: IntArray) -> IntArray:
        """Return the row that holds each of some observations."""
        if self.counts is None:
            return observation_indices
        return np.searchsorted(self.counts.cumsum(), observation_indices, "right")

    @property
    def observed_step(self) -> float:
        """The step to which the responses were rounded, or 0."""
        response = self._model.response_term
        if not hasattr(response, "observed_step"):  # cached there, as the response never changes
            candidates = [self.angles]
            # A difference such as I(heading - target) is as coarse as its first column.
            match = re.fullmatch(r"I\((\w+) [-+] \w+\)", response.name)
            if match and match[1] in (data := _bambi.get_design_data(self._model)):
                candidates.append(data[match[1]].to_numpy(float))
            circle = self._mixture.circle
            steps = (infer_resolution(angles, self.counts, circle) for angles in candidates)
            response.observed_step = next(filter(None, steps), 0.0)
        return response.observed_step

    @property
    def inferred_resolution(self) -> float:
        """The `observed_step`, if the user left ``resolution`` to the data; otherwise 0."""
        if self._mixture.infers_resolution and self._mixture.nonuniform_count:
            return self.observed_step
        return 0.0

    @cached_property
    def latent_covariates(self) -> LatentCovariates:
        """The validated columns that the family names."""
        mixture = self._mixture
        data = self._model.data
        names = [*mixture.non_target_columns, *mixture.latent.columns]
        if mixture.labels:
            names.append(mixture.labels)
        validate_columns(data, names)
        if names:
            validate_row_count(data, len(self.angles))
        for name in mixture.non_target_columns:
            if f"offset({name})" in _bambi.get_offset_terms(self._model, "mu"):
                raise ValueError(f"'{name}' is the target. Take it out of non_targets=.")
        response_name = _bambi.get_response_columns(self._model.response_term)[0]
        if response_name is not None:
            validate_resolution(self.angles, response_name, mixture)
        elif mixture.non_target_columns:
            raise ValueError(
                "Non-targets are directions like the response, so a computed response leaves them "
                "ambiguous. Write 'response ~ 0 + offset(target)'."
            )
        return read_latent_covariates(mixture, data, self.counts)

    @cached_property
    def labelled_components(self) -> set[str]:
        """The components to which some rows are known to belong."""
        indices = np.unique(self.latent_covariates.known_labels)
        return {self._mixture.names[index] for index in indices if index >= 0}


def validate_row_count(data: Sized, fitted_row_count: int) -> None:
    """Raise ValueError unless ``data`` has all the rows that were fitted, and no others."""
    if len(data) != fitted_row_count:
        raise ValueError(
            "Bambi dropped incomplete rows, so results cannot be matched to the data. "
            "Drop them beforehand, or use cm.Model(..., dropna=True)."
        )
