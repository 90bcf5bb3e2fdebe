"""The hooks that Bambi calls on a family. Bambi's rewritten backend calls none of them."""

from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix._bambi.aliases import ResponseTerm
from bambi_circmix._bambi.frames import get_interpret_request, get_model_being_built
from bambi_circmix._bambi.plain import extend_model_under_construction
from bambi_circmix._bambi.response import disable_bambi_weights
from bambi_circmix._bambi.terms import get_parameter_name
from bambi_circmix._utils.typing import FloatArray, RandomSeed


class Family(bmb.Family):
    """Bambi's family, with each hook forwarded to a method that is independent of Bambi."""

    def read_response(self, response_term: ResponseTerm) -> FloatArray:
        """Return the (row) of validated responses."""
        raise NotImplementedError

    def get_distribution_arguments(self, model: bmb.Model) -> dict[str, Any]:
        """Return the keywords that the PyMC distribution takes in addition to its parameters."""
        raise NotImplementedError

    def sample_responses(
        self,
        model: bmb.Model,
        posterior: xr.Dataset,
        parameters: dict[str, FloatArray],
        data: pd.DataFrame | None,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Draw responses, given ``parameters`` that are all (chain, draw, row)."""
        raise NotImplementedError

    def compute_log_likelihood(
        self, model: bmb.Model, posterior: xr.Dataset | xr.DataTree, data: pd.DataFrame | None
    ) -> xr.DataArray:
        """Return the pointwise log-likelihood."""
        raise NotImplementedError

    @property
    def auxiliary_parameters(self) -> list[str]:
        """The parameters after the parent. Reading them extends a model under construction."""
        extend_model_under_construction(self)
        return super().auxiliary_parameters

    def get_data(self, response: ResponseTerm) -> FloatArray:
        """Return to Bambi the response."""
        disable_bambi_weights(response)
        return self.read_response(response)

    def transform_backend_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return to Bambi the keywords of the distribution."""
        return kwargs | self.get_distribution_arguments(get_model_being_built())

    def posterior_predictive(
        self,
        model: bmb.Model,
        posterior: xr.Dataset,
        random_seed: RandomSeed = None,
        data: pd.DataFrame | None = None,
    ) -> xr.DataArray:
        """Draw responses for ``predict(kind="response")``, from the stored parameters."""
        if get_interpret_request():
            raise ValueError(
                "bmb.interpret would average the responses on a line, but a mixture of directions "
                "has no such mean. Give a parameter as target=, or use cm.density or cm.components."
            )
        template = posterior[get_parameter_name(model, self.likelihood.parent)]
        parameters = {}
        for parameter in self.likelihood.params:
            name = get_parameter_name(model, parameter)
            if name in posterior:
                values = posterior[name].values
            else:  # a fixed value
                values = model.parameters[parameter].prior
            parameters[parameter] = np.broadcast_to(np.atleast_3d(values), template.shape)
        rng = np.random.default_rng(random_seed)
        return template.copy(data=self.sample_responses(model, posterior, parameters, data, rng))

    def log_likelihood(
        self,
        model: bmb.Model,
        posterior: xr.Dataset,
        data: pd.DataFrame | None = None,
        **_kwargs: object,
    ) -> xr.DataArray:
        """Return to Bambi the pointwise log-likelihood."""
        return self.compute_log_likelihood(model, posterior, data)
