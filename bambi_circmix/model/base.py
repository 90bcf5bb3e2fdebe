"""What every model with one of this package's families does: fit, predict and print."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray, RandomSeed
from bambi_circmix.design.basis import build_graph_columns
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.rounding import compute_kappa_threshold
from bambi_circmix.diagnostics.checks import warn_of_serious_findings
from bambi_circmix.model import fit
from bambi_circmix.model.fit_output import build_group_attributes
from bambi_circmix.model.prediction import add_row_parameters
from bambi_circmix.posterior.metadata import load_layout
from bambi_circmix.spec import MixtureSpec


class MixtureModel(_bambi.Model):
    """The base of `Model`, and of a plain ``bmb.Model`` with one of this package's families."""

    checks_group_convergence = False  # whether each group's effects must converge too

    @property
    def mixture(self) -> MixtureSpec:
        """The description of the components."""
        return self.family.mixture

    def validate(self) -> None:
        """Raise the errors that construction has left for ``build`` and ``fit``."""

    def get_graph_columns(self) -> Mapping[str, Mapping[str, FloatArray]]:
        """Return, by parameter and term, the (row, column) that the PyMC graph multiplies by."""
        self.validate()
        return build_graph_columns(CoefficientLayout(self))

    def fit(
        self,
        draws: int = 1000,
        tune: int | None = None,
        *,
        chains: int | None = None,
        inference_method: str = "nutpie",
        random_seed: RandomSeed = None,
        mode: int = 0,
        include_response_params: bool = False,
        **kwargs: Any,
    ) -> xr.DataTree:
        """Sample the posterior from its best mode, and warn of what `check` finds serious.

        Parameters
        ----------
        draws : int
            The number of draws per chain to return. If they mix poorly, the default sampler
            runs for longer, and thins.
        tune : int, optional
            The number of warm-up draws; by default 400, or 1,000 on PyMC's graph.
        chains : int
            By default, 4.
        inference_method : {"nutpie", "pymc", "numpyro", "blackjax", "laplace", "vi", "map"}
            A sampler; or draws from a normal approximation around the mode, from its curvature
            or by variational inference; or the mode alone, as one draw.
        random_seed : int or numpy.random.Generator, optional
            One seed gives the same draws in any process.
        mode : int
            The mode to start from, as `check` numbers them; 0 is the best.
        include_response_params : bool
            Whether to add each row's parameters, as ``predict`` does.
        **kwargs
            As in ``bambi.Model.fit``. Any but ``cores``, ``nuts``, ``target_accept``,
            ``progressbar`` and ``idata_kwargs={"log_likelihood": True}`` make the fit run on
            PyMC's graph, which is slower.

        Returns
        -------
        xarray.DataTree
            Bambi's usual result with aligned labels, and the group ``modes``.
        """
        idata_kwargs = dict(kwargs.pop("idata_kwargs", None) or {})
        include_log_likelihood = idata_kwargs.pop("log_likelihood", False)
        kwargs |= {"inference_method": inference_method, "idata_kwargs": idata_kwargs or None}
        options = fit.validate_fit_options(
            draws=draws, tune=tune, chains=chains, mode=mode, **kwargs
        )
        self.validate()
        result = fit.fit_model(self, np.random.default_rng(random_seed), options)
        warn_of_serious_findings(result)
        if include_log_likelihood:
            self.compute_log_likelihood(result.idata)
        if include_response_params:
            self.predict(result.idata)
        return result.idata

    def compute_log_likelihood(
        self, idata: xr.DataTree, data: pd.DataFrame | None = None, inplace: bool = True
    ) -> xr.DataTree | None:
        """Add the group ``log_likelihood``, as Bambi does, but not each row's parameters.

        Parameters
        ----------
        idata : xarray.DataTree
            The result of `fit`.
        data : pandas.DataFrame, optional
            New rows, with their responses.
        inplace : bool
            Whether to add to ``idata``, or to return a copy.

        Returns
        -------
        xarray.DataTree or None
            The copy, unless ``inplace`` is true.
        """
        load_layout(self, idata)  # raises ValueError for the fit of another model
        log_likelihood = self.family.compute_log_likelihood(self, idata["posterior"], data)
        if not inplace:
            idata = idata.copy(deep=True)
        dataset = log_likelihood.to_dataset(name=_bambi.get_term_name(self.response_term))
        idata["log_likelihood"] = dataset.assign_attrs(build_group_attributes())
        return None if inplace else idata

    def r2_score(self, idata: xr.DataTree, summary: bool = True) -> NoReturn:
        """Raise NotImplementedError, as a linear variance is undefined on a circle."""
        raise NotImplementedError(
            "R² measures distances on a line, from one mean. For a mixture of directions, compare "
            "models with cm.compare_k, cm.cross_validate or az.loo."
        )

    def compute_log_prior(self, idata: xr.DataTree, inplace: bool = True) -> NoReturn:
        """Raise NotImplementedError, as the stored coefficients are uncentered and relabelled."""
        raise NotImplementedError(
            "The log prior cannot be recovered from aligned draws. To see what the priors do, "
            "use cm.prior_table, or fit again after set_priors."
        )

    def store_parameters(
        self,
        idata: xr.DataTree,
        data: pd.DataFrame | None,
        include_group_effects: bool,
        random_seed: RandomSeed,
    ) -> xr.DataTree:
        """Add each row's parameters to the posterior, for ``predict`` and ``bmb.interpret``."""
        return add_row_parameters(self, idata, data, include_group_effects, random_seed)

    def __str__(self) -> str:
        """Describe the model as Bambi does, with its units and structure."""
        fields: dict[str, object] = {"Units": self.mixture.circle.units}
        fields |= {key.capitalize(): value for key, value in self.mixture.structure.items()}
        with suppress(ValueError):  # a plain model's data are first checked by `validate`
            layout = CoefficientLayout(self)
            if layout.observations.inferred_resolution:
                fields["Resolution"] = _describe_inferred_resolution(layout)
        family_line = f"Family: {self.family.name}"
        added_lines = "".join(f"\n{key:>14}: {value}" for key, value in fields.items())
        return super().__str__().replace(family_line, family_line + added_lines, 1)

    def __reduce__(self) -> tuple[Callable[[bytes], bmb.Model], tuple[bytes]]:
        """Support ``pickle`` and ``deepcopy``; the PyMC graph is built again when needed."""
        return _bambi.reduce_model(self)


def _describe_inferred_resolution(layout: CoefficientLayout) -> str:
    step = layout.observations.inferred_resolution
    if layout.mixture.resolution:
        return f"{step:g} (inferred)"
    threshold = compute_kappa_threshold(step, layout.mixture)
    return f"{step:g} (inferred; applied if a kappa may exceed {threshold:,.0f})"
