"""Store draws as the DataTree that `Model.fit` returns."""

from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference.posterior import Mode, Posterior
from bambi_circmix.posterior.metadata import build_fit_attributes
from bambi_circmix.posterior.relabel import ORDER_ATTRIBUTE, align_draws
from bambi_circmix.posterior.result import FitResult


def build_idata(
    layout: CoefficientLayout, coefficient_draws: FloatArray, sample_stats: xr.Dataset
) -> xr.DataTree:
    """Return Bambi's groups for a (coefficient, draw); ``sample_stats`` defines the chains."""
    response_name = _bambi.get_term_name(layout.model.response_term)
    angles = layout.observations.angles.copy()
    groups = {
        "posterior": layout.unpack_draws(coefficient_draws, get_sample_coords(sample_stats)),
        "sample_stats": sample_stats,
        "observed_data": xr.Dataset(
            {response_name: ("__obs__", angles)}, {"__obs__": np.arange(len(angles))}
        ),
    }
    return xr.DataTree.from_dict(
        {name: group.assign_attrs(build_group_attributes()) for name, group in groups.items()}
    )


def build_independent_idata(
    layout: CoefficientLayout, coefficient_draws: FloatArray, chain_count: int
) -> xr.DataTree:
    """Return `build_idata` for independent draws, which have no sampler statistics."""
    draw_count = coefficient_draws.shape[1] // chain_count
    coords = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    diverging = np.zeros((chain_count, draw_count), bool)
    sample_stats = xr.Dataset({"diverging": (list(coords), diverging)}, coords)
    return build_idata(layout, coefficient_draws, sample_stats)


def record_modes(
    idata: xr.DataTree, posterior: Posterior, modes: list[Mode], mode_index: int
) -> None:
    """Add the group ``modes``, from which `check` reports competing modes.

    Log masses are relative to that of ``modes[mode_index]``, which was sampled.
    """
    layout = posterior.layout
    coefficients = np.hstack(  # (coefficient, mode)
        [align_draws(layout, (posterior.to_coefficients @ mode.values)[:, None]) for mode in modes]
    )
    dataset = layout.unpack_draws(coefficients, {"mode": np.arange(len(modes))})
    log_masses = [mode.log_mass - modes[mode_index].log_mass for mode in modes]
    idata["modes"] = dataset.assign_coords(log_mass=("mode", log_masses))


def build_fit_result(layout: CoefficientLayout, idata: xr.DataTree, method: str) -> FitResult:
    """Record the model and the inference ``method`` in ``idata``, whose draws are aligned."""
    attributes = {ORDER_ATTRIBUTE: "direction", "inference_method": method}
    idata["posterior"].attrs |= build_fit_attributes(layout) | attributes
    return FitResult(layout, idata, layout.pack_draws(idata["posterior"]))


def get_sample_coords(group: xr.Dataset) -> dict[str, IntArray]:
    """Return the coordinates ``chain`` and ``draw`` of a group."""
    return {dim: group[dim].values for dim in ("chain", "draw")}


def build_group_attributes() -> dict[str, Any]:
    """Return the attributes that Bambi gives to each group of a fit."""
    return {
        "sample_dims": ["chain", "draw"],
        "modeling_interface": "bambi",
        "modeling_interface_version": version("bambi"),
    }
