"""The model metadata in a fit, by which saved draws load later, and only with their model.

Users keep these attributes in files. Every release must read every earlier format, so change
the meaning of a key only together with `FORMAT`; a new key must be absent from every model
that could be fitted before it.
"""

import json
from typing import Any

import bambi as bmb
import numpy as np
import xarray as xr

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import DrawGroup, FloatArray
from bambi_circmix.design.layout import CoefficientLayout, Interpretation, get_mixture

type Metadata = dict[str, Any]  # serializable as JSON

FORMAT = 1
_FORMAT_ATTRIBUTE = "circmix_format"
_MODEL_ATTRIBUTE = "circmix_model"
_ORIGINS_KEY = "the origins of group slopes"
_MISMATCH_ADVICE = "Pass the model that was fitted, built from the same formulas and data."


def build_fit_attributes(layout: CoefficientLayout) -> dict[str, int | str]:
    """Return the attributes of the posterior."""
    return {_FORMAT_ATTRIBUTE: FORMAT, _MODEL_ATTRIBUTE: json.dumps(_build_model_metadata(layout))}


def build_fit_layout(model: bmb.Model, posterior: DrawGroup) -> CoefficientLayout:
    """Return the layout under which the draws of ``posterior`` were made.

    Draws without a record of rounding or of centered group slopes had neither.
    """
    recorded = json.loads(posterior.attrs.get(_MODEL_ATTRIBUTE, "{}"))
    mixture = get_mixture(model)
    resolution = mixture.resolution
    if mixture.infers_resolution:
        resolution = recorded.get("resolution=", [0.0])[0]
    return CoefficientLayout(model, Interpretation(resolution, _ORIGINS_KEY in recorded))


def load_layout(model: bmb.Model, idata: xr.DataTree) -> CoefficientLayout:
    """Return the layout of a fit; raise ValueError if it has a newer format or another model."""
    get_mixture(model)  # which validates the model
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("The draws must be the result of the model's fit(), with its posterior.")
    posterior = idata["posterior"]
    saved_format = posterior.attrs.get(_FORMAT_ATTRIBUTE, FORMAT)
    if saved_format > FORMAT:
        raise ValueError(
            f"This fit is in format {saved_format}, from a newer bambi-circmix; this one reads "
            f"formats up to {FORMAT}. Upgrade the package."
        )
    layout = build_fit_layout(model, posterior)
    if _MODEL_ATTRIBUTE in posterior.attrs:
        _validate_metadata(layout, json.loads(posterior.attrs[_MODEL_ATTRIBUTE]))
    _validate_responses(layout, idata)
    return layout


def _validate_metadata(layout: CoefficientLayout, recorded: Metadata) -> None:
    """Raise ValueError if the ``recorded`` metadata differ from those of ``layout``."""
    expected = _build_model_metadata(layout)
    for key in recorded | expected:
        if not _are_values_close(recorded.get(key), expected.get(key)):
            raise ValueError(
                f"These draws belong to another model. They differ in {key}: {recorded.get(key)} "
                f"in the fit, but {expected.get(key)} in this model. {_MISMATCH_ADVICE}"
            )


def _validate_responses(layout: CoefficientLayout, idata: xr.DataTree) -> None:
    """Raise ValueError if ``idata`` has observed data that differ from the model's responses."""
    name = _bambi.get_term_name(layout.model.response_term)
    if name not in idata.children.get("observed_data", ()):
        return
    radians_per_unit = layout.mixture.circle.radians_per_unit
    recorded = _summarize_angles(np.asarray(idata["observed_data"][name]) * radians_per_unit)
    expected = _summarize_angles(layout.observations.angles * radians_per_unit)
    if not _are_values_close(recorded, expected):
        raise ValueError(
            f"These draws were fitted to other values of '{name}'. {_MISMATCH_ADVICE} "
            "For new rows, pass data=."
        )


def _build_model_metadata(layout: CoefficientLayout) -> Metadata:
    """Describe all that gives the coefficients their meaning, whatever the order of the rows."""
    mixture = layout.mixture
    observations = layout.observations
    metadata: Metadata = {
        "the period": [mixture.circle.period],
        "the components": ", ".join(mixture.names),
        "the parameters": ", ".join(sorted(mixture.roles)),
    }
    metadata |= {f"{option}=": value for option, value in mixture.structure.items()}
    if observations.labelled_components:
        known_labels = observations.latent_covariates.known_labels
        metadata["the known labels"] = np.bincount(known_labels + 1).tolist()
    if observations.counts is not None:
        radians = observations.angles * mixture.circle.radians_per_unit
        metadata["the counts"] = [
            float(observations.counts @ np.ones_like(radians)),
            float(observations.counts @ np.cos(radians)),
        ]
    for name in layout.links:
        metadata |= _build_parameter_metadata(layout, name)
    centered_terms = [term for term in layout.terms if term.centering]
    centered_terms.sort(key=lambda term: (term.parameter, term.key))
    if centered_terms:
        metadata[_ORIGINS_KEY] = [
            origin
            for term in centered_terms
            for origin in layout.centering.compute_origins(term.source)
        ]
    return metadata


def _build_parameter_metadata(layout: CoefficientLayout, name: str) -> Metadata:
    """Describe the link, terms and covariates of the parameter ``name``."""
    sources = {term.key: term.source for term in layout.get_terms(name)}
    sources |= layout.get_offset_terms(name)
    metadata: Metadata = {
        f"the link of {name}": layout.links[name].name,
        f"the terms of {name}": " + ".join(sorted(sources)),
    }
    if name in layout.fixed_values:
        metadata[f"the fixed value of {name}"] = [layout.fixed_values[name]]
    for key, source in sources.items():
        if source is not None and key != "Intercept":
            values = _bambi.evaluate_term(source)
            moments = [*values.mean(axis=0), *values.std(axis=0)]
            metadata[f"the means and sds of {key} in {name}"] = list(map(float, moments))
    return metadata


def _summarize_angles(radians: FloatArray) -> list[float]:
    """Return the count and the resultant vector, which do not depend on the order."""
    return [len(radians), np.cos(radians).sum(), np.sin(radians).sum()]


def _are_values_close(first: object, second: object) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        # The tolerance is large, as the data may have passed through a text file.
        return len(first) == len(second) and np.allclose(first, second, rtol=1e-5, atol=1e-4)
    return first == second
