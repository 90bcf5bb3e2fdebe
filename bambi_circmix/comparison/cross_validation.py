"""How well a model predicts rows, or whole groups, that it has not seen."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import IntArray, RandomSeed
from bambi_circmix.comparison.executor import Task, run_tasks
from bambi_circmix.comparison.smc import estimate_log_predictive_smc
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.columns import (
    get_predictor_columns,
    normalize_text,
    validate_columns,
    validate_no_missing,
)
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.model import fit
from bambi_circmix.model.model import Model
from bambi_circmix.posterior.result import MixtureWarning
from bambi_circmix.summaries.tables import compute_group_index

type ModelFactory = Callable[[pd.DataFrame], Model]

_PARTICLE_COUNT = 2000


def cross_validate(
    model: Model,
    leave_out: str,
    *,
    folds: int = 10,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **kwargs: Any,
) -> pd.DataFrame:
    """Score a model on whole groups, each predicted from a fit that has not seen it.

    Parameters
    ----------
    model : Model
    leave_out : str
        The column that names the groups. Their effects are integrated over the population.
    folds : int
        The number of fits among which the groups are divided; at most one per group.
    executor : concurrent.futures.Executor, optional
        Where to run the fits; by default serially, in this process.
    random_seed : int, optional
        One seed gives the same folds for any model of the same data.
    progressbar : bool
        Whether to count the finished fits.
    **kwargs
        Arguments of `Model.fit`.

    Returns
    -------
    pandas.DataFrame
        By group: its size ``n``, its ``fold``, and ``elpd``, the log density of all
        its responses together; NaN, with a warning, if the fold's fit failed.
    """
    if not isinstance(model, Model):
        raise TypeError(f"cross_validate needs a cm.Model, not a {type(model).__name__}.")
    rng = np.random.default_rng(random_seed)
    fit_options = fit.validate_fit_options(progressbar=False, **kwargs)
    validate_leave_out(model, leave_out)
    fold_table = assign_folds(CoefficientLayout(model), leave_out, folds, rng)
    tasks = build_fold_tasks(model.build_factory(), model.data, fold_table, fit_options, rng)
    results = run_tasks(tasks, executor, progressbar)
    fold_table["elpd"] = np.nan
    for fold, result in results.items():
        if isinstance(result, Exception):
            warnings.warn(f"Fold {fold} failed: {result!r}", MixtureWarning, stacklevel=2)
        else:
            fold_table.loc[fold_table["fold"] == fold, "elpd"] = result
    return fold_table


def validate_leave_out(model: Model, leave_out: str) -> None:
    """Raise an error unless each group of column ``leave_out`` can be predicted from the others."""
    data = model.data
    validate_columns(data, [leave_out])
    validate_no_missing(_read_group_column(data, leave_out), "Every row must belong to a group.")
    if data[leave_out].nunique() < 2 or leave_out in get_predictor_columns(model).categorical:
        raise ValueError(
            f"leave_out={leave_out!r} must name two or more groups, and not a common factor, whose "
            "missing level could not be predicted."
        )
    for column in model.mixture.latent.columns:
        if data[leave_out].groupby(data[column].to_numpy()).nunique().max() > 1:
            raise ValueError(
                f"leave_out={leave_out!r} would split a '{column}', which has one component."
            )


def assign_folds(
    layout: CoefficientLayout, leave_out: str, folds: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the size ``n`` and a random ``fold`` of each group of column ``leave_out``."""
    if not isinstance(folds, Integral) or folds < 2:
        raise ValueError(f"folds={folds!r} must be an integer, at least 2.")
    group_column = _read_group_column(layout.model.data, leave_out)
    _, group_sizes = compute_group_index(group_column, leave_out, build_design(layout))
    return group_sizes.to_frame("n").assign(fold=rng.permutation(len(group_sizes)) % folds)


def _read_group_column(data: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the column ``name`` as a table, with its text normalized."""
    return normalize_text(data[name]).to_frame(name)


def build_fold_tasks(
    build_model: ModelFactory,
    data: pd.DataFrame,
    fold_table: pd.DataFrame,
    fit_options: dict[str, Any],
    rng: np.random.Generator,
) -> dict[int, Task[list[float]]]:
    """Return, for each fold, the task that scores its groups.

    Parameters
    ----------
    build_model : callable
        The result of `Model.build_factory`.
    data : pandas.DataFrame
        That model's rows.
    fold_table : pandas.DataFrame
        The result of `assign_folds`.
    fit_options : dict
        The result of `validate_fit_options`.
    rng : numpy.random.Generator
        Spawns one generator for each task.
    """
    groups = fold_table.index
    group_index = groups.get_indexer(normalize_text(data[groups.name]))
    return {
        fold: partial(
            _score_fold,
            build_model,
            data,
            group_index=group_index,
            held_out_groups=np.flatnonzero(fold_table["fold"] == fold),
            fit_options=fit_options,
            rng=rng.spawn(1)[0],
        )
        for fold in range(fold_table["fold"].max() + 1)
    }


def _score_fold(
    build_model: ModelFactory,
    data: pd.DataFrame,
    *,
    group_index: IntArray,
    held_out_groups: IntArray,
    fit_options: dict[str, Any],
    rng: np.random.Generator,
) -> list[float]:
    """Fit the other rows, and return the log predictive density of each of ``held_out_groups``.

    Those are values of the (row) ``group_index``.
    """
    training_data = data[~np.isin(group_index, held_out_groups)]
    fitted = fit.fit_model(build_model(training_data), rng, fit_options)
    draw_indices = select_stratified_indices(fitted.coefficient_draws.shape[1], _PARTICLE_COUNT)
    coefficient_draws = fitted.coefficient_draws[:, np.resize(draw_indices, _PARTICLE_COUNT)]
    # This fit may have seen no labels, and so have numbered its components in another way.
    unlabeled_data = data.drop(columns=fitted.layout.mixture.labels or [])
    scores = []
    for group in held_out_groups:
        design = build_design(fitted.layout, unlabeled_data[group_index == group])
        scores.append(estimate_log_predictive_smc(design, coefficient_draws, rng))
    return scores
