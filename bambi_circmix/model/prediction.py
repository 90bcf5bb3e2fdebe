"""Each row's parameters, as Bambi's ``predict`` stores them, from sparse matrices."""

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix import _bambi
from bambi_circmix._utils.memory import iterate_blocks, validate_memory_size
from bambi_circmix._utils.typing import FloatArray, RandomSeed
from bambi_circmix.coefficients.blocks import append_new_group_effects
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.matrices import Design
from bambi_circmix.model.interpret import choose_branches
from bambi_circmix.posterior.metadata import load_layout


def add_row_parameters(
    model: bmb.Model,
    idata: xr.DataTree,
    data: pd.DataFrame | None,
    include_group_effects: bool,
    random_seed: RandomSeed,
) -> xr.DataTree:
    """Add each row's parameters to the posterior of ``idata``, and return ``idata``.

    ``data`` holds new rows, or is None for the model's. ``random_seed`` is for the effects of new
    groups.
    """
    layout = load_layout(model, idata)
    posterior = idata["posterior"].to_dataset()
    if isinstance(data, pd.DataFrame):  # the parameters do not depend on the non-targets
        data = data.assign(
            **{name: np.nan for name in layout.mixture.non_target_columns if name not in data}
        )
    design = build_design(layout, data, groups=include_group_effects)
    row_count = len(design.pattern_index)
    shape = row_count, posterior.sizes["chain"], posterior.sizes["draw"]
    validate_memory_size(
        np.prod(shape) * (len(model.conditional_parameters) + 1),
        "Every row's parameters in every draw",
        "Pass fewer rows or draws, or use cm.components or cm.membership.",
    )
    # A separate stream, as Bambi passes the same seed to the draws of the response.
    rng = np.random.default_rng(random_seed).spawn(1)[0]
    coefficient_draws = append_new_group_effects(design, layout.pack_draws(posterior), rng)
    parameters = _evaluate_parameters(design, coefficient_draws, shape)

    if request := _bambi.get_interpret_request():
        target = model.family.likelihood.parent if request.target == "mean" else request.target
        if target in parameters and layout.mixture.roles.get(target) == "mu":
            directions = parameters[target].reshape(row_count, -1)
            first_predictors = design.compute_predictors(coefficient_draws[:, :1])
            first_predictor = first_predictors[target][design.pattern_index, 0]
            directions = choose_branches(layout, request, data, directions, first_predictor)
            parameters[target] = directions.reshape(shape)

    posterior = posterior.drop_dims("__obs__", errors="ignore")
    dims = "chain", "draw", "__obs__"
    for name, values in parameters.items():
        posterior[_bambi.get_parameter_name(model, name)] = dims, values.transpose(1, 2, 0)
    idata["posterior"] = posterior.assign_coords(__obs__=np.arange(row_count))
    return idata


def _evaluate_parameters(
    design: Design, coefficient_draws: FloatArray, shape: tuple[int, int, int]
) -> dict[str, FloatArray]:
    """Return each parameter that has a formula, in the ``shape`` (row, chain, draw)."""
    model = design.layout.model
    parameters = {name: np.zeros(shape) for name in model.conditional_parameters}
    row_order = np.argsort(design.pattern_index, kind="stable")
    for block in iterate_blocks(len(row_order), 2 * coefficient_draws.shape[1]):
        row_indices = row_order[block]
        patterns, pattern_index = np.unique(design.pattern_index[row_indices], return_inverse=True)
        for name, predictor in design.compute_predictors(coefficient_draws, patterns).items():
            if name in parameters:
                # The inverse link takes and returns (chain, draw, pattern).
                values = model.family.link[name].linkinv(predictor.T.reshape(*shape[1:], -1))
                parameters[name][row_indices] = values.transpose(2, 0, 1)[pattern_index]
    return parameters
