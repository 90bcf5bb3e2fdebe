"""A fit's aligned draws, from which all summaries and diagnostics are computed."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple, Self

import bambi as bmb
import numpy as np
import xarray as xr

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.coefficients.blocks import append_new_group_effects
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import Design
from bambi_circmix.posterior import convergence
from bambi_circmix.posterior.metadata import load_layout
from bambi_circmix.posterior.relabel import ORDER_ATTRIBUTE, Order, align_draws

_WARNING_R_HAT = 1.1


class MixtureWarning(UserWarning):
    """A fit has a problem that may change its conclusions."""


class Finding(NamedTuple):
    """One row of the table that `check` returns."""

    check: str
    serious: bool
    finding: str
    advice: str


@dataclass(frozen=True)
class FitResult:
    """A model's draws, with aligned labels and unwrapped periodic coefficients."""

    layout: CoefficientLayout
    idata: xr.DataTree
    coefficient_draws: FloatArray  # (coefficient, chain × draw)

    @classmethod
    def from_idata(cls, model: bmb.Model, idata: xr.DataTree, order: Order | None = None) -> Self:
        """Align the draws, which keep their numbering if they record one and ``order`` is None."""
        layout = load_layout(model, idata)
        draws = idata["posterior"]
        if order is None and ORDER_ATTRIBUTE not in draws.attrs:
            order = "direction"
        return cls(layout, idata, align_draws(layout, layout.pack_draws(draws), order))

    @classmethod
    def load_with_diagnostics(cls, model: bmb.Model, idata: xr.DataTree) -> Self:
        """Align the draws, and warn if the chains still disagree."""
        fit = cls.from_idata(model, idata)
        names, draws = convergence.select_monitored_draws(
            fit.layout, fit.coefficient_draws, fit.chain_count
        )
        r_hat = np.nan_to_num(convergence.compute_r_hat(draws))
        if (r_hat > _WARNING_R_HAT).any():
            warnings.warn(
                f"The chains disagree even with their labels aligned: '{names[r_hat.argmax()]}' "
                f"has R-hat {r_hat.max():.2f}. Do not trust this result; see cm.check.",
                MixtureWarning,
                stacklevel=3,
            )
        return fit

    @property
    def sample_coords(self) -> dict[str, np.ndarray]:
        """The coordinates of chains and draws."""
        return {dim: self.idata["posterior"].coords[dim].values for dim in ("chain", "draw")}

    @property
    def chain_count(self) -> int:
        """The number of chains."""
        return self.idata["posterior"].sizes["chain"]

    def extend_to_new_groups(self, design: Design) -> FloatArray:
        """Return the draws, with effects for the new groups of ``design`` from a fixed seed."""
        return append_new_group_effects(design, self.coefficient_draws, np.random.default_rng(0))


def relabel(model: bmb.Model, idata: xr.DataTree, order: Order = "direction") -> xr.DataTree:
    """Copy a fit, with aligned labels and the components numbered in another order.

    Components that differ in formula, prior, fixed value or known labels keep their numbers.

    Parameters
    ----------
    model : bambi.Model
        The model that was fitted.
    idata : xarray.DataTree
        The result of ``model.fit()``.
    order : {"direction", "weight"} or float
        By increasing direction from the start of the data's range, by decreasing average
        weight, or by increasing direction from the one given.

    Returns
    -------
    xarray.DataTree
        All other functions keep its order. Parameters that ``predict`` stored for each row
        are omitted; call ``predict`` again to compute them.
    """
    fit = FitResult.from_idata(model, idata, order)
    result = idata.copy(deep=True)
    draws = result["posterior"].to_dataset().drop_dims("__obs__", errors="ignore")
    draws = draws.drop_vars([name for name in draws if str(name).endswith("_offset")])
    draws = draws.assign(fit.layout.unpack_draws(fit.coefficient_draws, fit.sample_coords))
    result["posterior"] = draws.assign_attrs({ORDER_ATTRIBUTE: order})
    return result
