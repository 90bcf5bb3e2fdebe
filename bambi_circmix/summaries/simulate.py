"""Data from known coefficients."""

from collections.abc import Mapping

import bambi as bmb
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray, RandomSeed
from bambi_circmix.coefficients.blocks import sample_group_effects
from bambi_circmix.design.builder import build_design, expand_counted_rows
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.observations import validate_row_count
from bambi_circmix.design.rounding import round_to_grid
from bambi_circmix.design.terms import Term


def simulate(
    model: bmb.Model, parameters: Mapping[str, ArrayLike], *, random_seed: RandomSeed = None
) -> pd.DataFrame:
    """Draw a new response for the model's rows.

    Parameters
    ----------
    model : bambi.Model
    parameters : dict
        A value for every coefficient, under its name in the posterior and on its scale there:
        ``{"Intercept": 90, "kappa_Intercept": 8, "weight_Intercept": 1}``. For a group term,
        give its effects (``"1|animal"``), or their sd (``"1|animal_sigma"``) to have them drawn.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    pandas.DataFrame
        A copy of the model's data with the new response, and each row's true ``component``.
        Rows with a known label get their new one, and a row with a count becomes that many.
    """
    layout = CoefficientLayout(model)
    mixture = layout.mixture
    observations = layout.observations
    rng = np.random.default_rng(random_seed)
    _validate_output_columns(layout)
    row_indices = expand_counted_rows(layout)
    validate_row_count(model.data, len(observations.angles))
    design = build_design(layout, subset=row_indices)

    coefficients = _build_coefficients(layout, parameters, rng)
    components = design.evaluate_components(coefficients)[:, design.pattern_index, 0]
    labels = design.latent.sample_labels(components, rng)
    angles = components.sample_angles(labels, rng) / mixture.circle.radians_per_unit

    data = model.data.iloc[row_indices].copy()
    angle_column, *count_columns = _bambi.get_response_columns(model.response_term)
    data[angle_column] = round_to_grid(angles, observations.angles[row_indices], mixture)
    data[count_columns] = 1
    data["component"] = np.take(mixture.names, mixture.name_index[labels])
    if mixture.labels:
        has_known_label = observations.latent_covariates.known_labels[row_indices] >= 0
        data[mixture.labels] = data["component"].where(has_known_label)
    return data


def _validate_output_columns(layout: CoefficientLayout) -> None:
    """Raise ValueError unless `simulate` can write the response and the column ``component``."""
    model = layout.model
    response_columns = _bambi.get_response_columns(model.response_term)
    if not all(name in model.data for name in response_columns):
        response = model.response_term.name
        raise ValueError(f"simulate needs a response that is a column, not '{response}'.")
    categorical, numeric, grouping = get_predictor_columns(model)
    latent_columns = [layout.mixture.labels, *layout.mixture.latent.columns]
    if "component" in {*response_columns, *categorical, *numeric, *grouping, *latent_columns}:
        raise ValueError("simulate would overwrite the model's column 'component'. Rename it.")


def _build_coefficients(
    layout: CoefficientLayout, parameters: Mapping[str, ArrayLike], rng: np.random.Generator
) -> FloatArray:
    """Return ``parameters`` as (coefficient, 1), and draw the group effects that they omit."""
    names = [term.name for term in layout.variables]
    for name in parameters:
        if name not in names:
            raise ValueError(f"The model has no coefficient '{name}'. It has {names}.")

    coefficients = np.zeros((layout.size, 1))
    for term in layout.variables:
        if term.name in parameters:
            coefficients[term.indices, 0] = _convert_to_link_scale(term, parameters[term.name])

    group_counts = {}
    for term in layout.terms:
        if term.name in parameters:
            continue
        hyperparameter_names = [variable.name for variable in term.hyperparameters.values()]
        if not hyperparameter_names or not all(name in parameters for name in hyperparameter_names):
            expected_names = "' or '".join([term.name, *hyperparameter_names])
            raise ValueError(f"parameters has no value for '{expected_names}'.")
        group_counts[term] = len(term.groups)
    for term, effects in sample_group_effects(layout, group_counts, coefficients, rng).items():
        coefficients[term.indices.ravel()] = effects
    return coefficients


def _convert_to_link_scale(term: Term, value: ArrayLike) -> FloatArray:
    """Validate the user's ``value`` of ``term``, and return it as (group, column) coefficients."""
    shape = tuple(len(levels) for levels in reversed(term.coords.values()))
    squeezed_shape = tuple(size for size in shape if size != 1)
    try:
        values = np.broadcast_to(np.asarray(value, dtype=float).squeeze(), squeezed_shape)
    except TypeError, ValueError:
        raise ValueError(f"'{term.name}' needs a number or an array of shape {shape}.") from None
    with np.errstate(invalid="ignore"):
        link_values = term.storage_link.apply_finite(values)
    is_sd = term.source is None and term.key.endswith("_sigma")
    if not np.isfinite(values + link_values).all() or (is_sd and (values < 0).any()):
        raise ValueError(f"'{term.name}' cannot be {value!s}.")
    return link_values.reshape(shape).T.reshape(term.indices.shape)
