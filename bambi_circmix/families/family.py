"""The Bambi family of a mixture."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, override

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix import _bambi
from bambi_circmix._utils.memory import iterate_blocks, validate_memory_size
from bambi_circmix._utils.threads import map_with_rngs
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.coefficients.blocks import append_new_group_effects
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.default_priors import build_natural_prior
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.families.pymc_distribution import MixtureDistribution
from bambi_circmix.links import Link
from bambi_circmix.posterior.metadata import build_fit_layout
from bambi_circmix.spec import MixtureSpec

type LinkChoices = Mapping[str, str | Link | bmb.Link]


class MixtureFamily(_bambi.Family):
    """The Bambi family of a `MixtureSpec`."""

    def __init__(self, mixture: MixtureSpec, link: LinkChoices | None = None) -> None:
        self._links: dict[str, bmb.Link] = {}
        # Bambi needs a parent even for the uniform alone, whose density ignores it.
        names = list(mixture.roles) or ["mu1"]
        distribution = MixtureDistribution(mixture)
        likelihood = bmb.Likelihood("VonMisesMixture", names, names[0], distribution)
        super().__init__(mixture.name, likelihood, link or {})
        priors = {name: build_natural_prior(mixture, name) for name in mixture.roles}
        self.set_default_priors(priors)

    @property
    def mixture(self) -> MixtureSpec:
        """The description of the components."""
        return self.likelihood.dist.mixture

    @property
    def link(self) -> dict[str, bmb.Link]:
        """Every parameter's link. Setting some keeps the others."""
        return self._links

    @link.setter
    def link(self, choices: LinkChoices) -> None:
        if not isinstance(choices, Mapping):
            raise ValueError("link= must name its parameter, as in link={'kappa': 'log'}.")
        allowed = {name: self._build_allowed_links(name) for name in self.likelihood.params}
        links = {name: next(iter(options.values())) for name, options in allowed.items()}
        links |= self._links
        for parameter, choice in self.mixture.expand_roles(choices, "link=").items():
            name = str(getattr(choice, "name", choice))
            if name not in allowed[parameter]:
                raise ValueError(
                    f"'{parameter}' has no link {name!r}. Choose from {list(allowed[parameter])}."
                )
            links[parameter] = allowed[parameter][name]
        self._links = links

    def _build_allowed_links(self, parameter: str) -> dict[str, bmb.Link]:
        role = self.mixture.roles.get(parameter, "mu")
        allowed = {}
        for link in self.mixture.role_specs[role].links:
            inverse = (
                partial(_wrap_directions, self.likelihood.dist) if role == "mu" else link.inverse
            )
            allowed[link.name] = bmb.Link(link.name, link.link, inverse, link.inverse_graph)
        return allowed

    @override
    def read_response(self, response_term: Any) -> FloatArray:
        angles = _bambi.read_response_angles(response_term, self.mixture.circle)
        # Predictions will lie in the range of the data.
        circle = self.mixture.circle.infer_range(angles)
        self.likelihood.dist.mixture = replace(self.mixture, circle=circle)
        return angles

    @override
    def get_distribution_arguments(self, model: bmb.Model) -> dict[str, Any]:
        layout = CoefficientLayout(model)
        observations = layout.observations
        if not layout.mixture.structure and observations.counts is None:
            return {}
        return {
            "mixture": layout.mixture,
            "covariates": observations.latent_covariates,
            "counts": observations.counts,
        }

    @override
    def sample_responses(
        self,
        model: bmb.Model,
        posterior: xr.Dataset,
        parameters: dict[str, FloatArray],
        data: pd.DataFrame | None,
        rng: np.random.Generator,
    ) -> FloatArray:
        layout = build_fit_layout(model, posterior)
        circle = layout.mixture.circle
        design = build_design(layout, data, groups=False)
        latent = design.latent
        update_weights = latent.build_weight_update(layout.pack_draws(posterior))
        offsets = design.component_offsets.select_rows(design.pattern_index)
        responses = np.empty(parameters[self.likelihood.parent].shape)
        chain_count, draw_count, row_count = responses.shape
        draw_indices = np.arange(chain_count * draw_count).reshape(chain_count, draw_count)

        def sample_block(block: tuple[int, slice], rng: np.random.Generator) -> FloatArray:
            values = {name: draws[block].T for name, draws in parameters.items()}
            components = ComponentParameters.from_named(layout.mixture, values, offsets)
            components = update_weights(components, design.pattern_index, draw_indices[block])
            radians = components.sample_angles(latent.sample_labels(components, rng), rng)
            return circle.wrap(radians.T / circle.radians_per_unit)

        blocks = list(product(range(chain_count), iterate_blocks(draw_count, 8 * row_count)))
        for block, angles in zip(blocks, map_with_rngs(sample_block, blocks, rng), strict=True):
            responses[block] = angles
        return responses

    @override
    def compute_log_likelihood(
        self, model: bmb.Model, posterior: xr.Dataset | xr.DataTree, data: pd.DataFrame | None
    ) -> xr.DataArray:
        layout = build_fit_layout(model, posterior)
        design = build_design(layout, data)
        latent = design.latent
        unit_counts = latent.unit_counts
        coefficient_draws = layout.pack_draws(posterior)
        shape = len(unit_counts), coefficient_draws.shape[1]
        validate_memory_size(np.prod(shape), "The log-likelihood", "cm.loo summarises it.")
        rng = np.random.default_rng(0)
        coefficient_draws = append_new_group_effects(design, coefficient_draws, rng)
        log_likelihood = np.empty(shape)
        for indices, values in latent.iterate_log_likelihood(coefficient_draws):
            values *= unit_counts[indices, None]
            log_likelihood[indices] = values
        coords = {dim: posterior[dim].values for dim in ("chain", "draw")} | latent.unit_coords
        by_chain = log_likelihood.reshape(len(unit_counts), posterior.sizes["chain"], -1)
        return xr.DataArray(by_chain.transpose(1, 2, 0), coords, list(coords))


def _wrap_directions(distribution: MixtureDistribution, predictor: FloatArray) -> FloatArray:
    """Unwrap each row's (chain, draw) around its mean, so that their plain average is right."""
    circle = distribution.mixture.circle
    if np.ndim(predictor) < 3:
        return circle.wrap(predictor)
    return circle.unwrap_around_mean(predictor, axis=(0, 1))
