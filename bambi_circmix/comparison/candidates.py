"""Compare mixtures with several numbers of components, or of several families."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import bambi as bmb
import numpy as np
import pandas as pd

from bambi_circmix._utils.typing import RandomSeed
from bambi_circmix.comparison.ranking import Comparison, RankingOptions, rank_candidates
from bambi_circmix.families.factories import (
    Options,
    vonmises_mixture2,
    vonmises_mixtureK,
    vonmises_uniform,
)
from bambi_circmix.families.family import MixtureFamily
from bambi_circmix.model.formulas import collect_namespace

# Keywords of the families' factories. `Model` takes ``link``, so that a candidate receives only the
# links of the parameters that it has.
_FAMILY_KEYWORDS = Options.__optional_keys__ - {"link"}
_CONSTRAINT_KEYWORDS = {"shared_kappa", "equal_weights", "spacing"}


class _Preset(NamedTuple):
    """A named model of orientation."""

    description: str
    build_family: Callable[..., MixtureFamily]


_build_axial_family = partial(vonmises_mixture2, axial=True)
# The ten models of Schnute and Groot (1992), under the names that CircMLE uses.
_PRESETS = {
    "M1": _Preset("uniform", partial(vonmises_mixtureK, 0, uniform=True)),
    "M2A": _Preset("one direction", partial(vonmises_mixtureK, 1)),
    "M2B": _Preset("one direction, half uniform", partial(vonmises_uniform, equal_weights=True)),
    "M2C": _Preset("one direction and uniform", vonmises_uniform),
    "M3A": _Preset(
        "axial, one kappa, equal weights",
        partial(_build_axial_family, shared_kappa=True, equal_weights=True),
    ),
    "M3B": _Preset("axial, equal weights", partial(_build_axial_family, equal_weights=True)),
    "M4A": _Preset("axial, one kappa", partial(_build_axial_family, shared_kappa=True)),
    "M4B": _Preset("axial", _build_axial_family),
    "M5A": _Preset("two directions, one kappa", partial(vonmises_mixture2, shared_kappa=True)),
    "M5B": _Preset("two directions", vonmises_mixture2),
}


def compare_k(
    formula: str | bmb.Formula,
    data: pd.DataFrame,
    k: Iterable[int] = range(5),
    *,
    uniform: bool | None = None,
    leave_out: str | None = None,
    folds: int = 10,
    k_prior: Mapping[int, float] | None = None,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **kwargs: Any,
) -> Comparison:
    """Fit mixtures with several numbers of components, and rank them by how well they predict.

    Parameters
    ----------
    formula, data
        As in `Model`. A candidate ignores formulas and priors for parameters it does not have.
    k : iterable of int
        The numbers of von Mises components; 0 is the uniform alone.
    uniform : bool, optional
        Whether the candidates have a uniform component too. By default, both are tried.
    leave_out : str, optional
        A column of groups to predict whole, as `cross_validate` does, instead of single rows.
    folds : int
        With ``leave_out``, the number of further fits of each candidate.
    k_prior : dict, optional
        Each k's relative prior probability, divided among its candidates. By default, equal.
    executor : concurrent.futures.Executor, optional
        Where to run the fits; by default serially, in this process. For Dask, pass
        ``client.get_executor()``.
    random_seed : int, optional
        One seed gives the same table on any executor.
    progressbar : bool
        Whether to count the finished fits.
    **kwargs
        Arguments of `Model`, such as ``units``, ``priors``, ``resolution`` and ``shared_kappa``,
        and of `Model.fit`.

    Returns
    -------
    Comparison
        The recommended candidate is the simplest within two standard errors of the best.
        The ``table`` has ``k``, ``uniform``, ``elpd`` and its ``se``, ``elpd_diff`` from the best
        and its ``dse``, the stacking ``weight`` and the names of any serious ``findings``.
        Without group effects it also has ``log_evidence``, its Monte Carlo error ``mcse``, and
        the posterior ``probability``.

    Examples
    --------
    >>> result = cm.compare_k("heading ~ 1", data, units="degrees")  # doctest: +SKIP
    >>> cm.components(*result.recommended)  # doctest: +SKIP
    """
    if not isinstance(formula, bmb.Formula):
        formula = bmb.Formula(formula)
    if "family" in kwargs:
        raise ValueError("compare_k chooses the families. Give k=, uniform= and units= instead.")
    kwargs["extra_namespace"] = collect_namespace(formula, data, kwargs.get("extra_namespace"))
    table = _build_k_table(k, uniform, k_prior)
    family_options = _pop_options(kwargs, _FAMILY_KEYWORDS | _CONSTRAINT_KEYWORDS)
    families = {
        name: vonmises_mixtureK(count, uniform=has_uniform, **family_options)
        for name, count, has_uniform in table[["k", "uniform"]].itertuples()
    }
    options = RankingOptions(
        leave_out=leave_out,
        folds=folds,
        executor=executor,
        random_seed=random_seed,
        progressbar=progressbar,
        model_and_fit_options=kwargs,
        is_nested=True,
        requires_evidence=k_prior is not None,
    )
    return rank_candidates(table, families, formula, data, options)


def compare_families(
    formula: str | bmb.Formula,
    data: pd.DataFrame,
    families: Mapping[str, bmb.Family] | list[str] | None = None,
    *,
    leave_out: str | None = None,
    folds: int = 10,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **kwargs: Any,
) -> Comparison:
    """Fit several families, by default CircMLE's ten, and rank them by how well they predict.

    Parameters
    ----------
    formula, data
        As in `Model`. A candidate ignores formulas and priors for parameters it does not have.
    families : dict or list, optional
        Families by name, each already given its ``units`` and other options. Or a list of some of
        the ten models of orientation, from ``"M1"``, the uniform, to ``"M5B"``, two free
        directions; by default all ten.
    leave_out : str, optional
        As in `compare_k`. If some families have ``per=`` and others do not, it is that column.
    folds, executor, random_seed, progressbar, **kwargs
        As in `compare_k`.

    Returns
    -------
    Comparison
        Its ``table`` runs from best to worst, with the number of population-level ``parameters``
        and the scores of `compare_k`. The ten models have a ``description``.

    Examples
    --------
    >>> cm.compare_families("heading ~ treatment + (1|animal)", data, units="degrees")
    >>> families = {"rows": cm.vonmises_mixture2(), "groups": cm.vonmises_mixture2(per="animal")}
    >>> cm.compare_families("heading ~ (1|animal)", data, families)
    """
    if not isinstance(formula, bmb.Formula):
        formula = bmb.Formula(formula)
    kwargs["extra_namespace"] = collect_namespace(formula, data, kwargs.get("extra_namespace"))
    columns = {}
    if families is None:
        families = list(_PRESETS)
    if isinstance(families, list) and set(families) <= _PRESETS.keys():
        family_options = _pop_options(kwargs, _FAMILY_KEYWORDS)
        families = {name: _PRESETS[name].build_family(**family_options) for name in families}
        columns["description"] = [_PRESETS[name].description for name in families]
    named_families = _validate_families(families, kwargs)
    table = pd.DataFrame(columns, pd.Index(named_families, name="model")).assign(probability=1.0)
    options = RankingOptions(
        leave_out=leave_out,
        folds=folds,
        executor=executor,
        random_seed=random_seed,
        progressbar=progressbar,
        model_and_fit_options=kwargs,
        is_nested=False,
    )
    return rank_candidates(table, named_families, formula, data, options)


def _pop_options(kwargs: dict[str, Any], keywords: Iterable[str]) -> dict[str, Any]:
    """Remove the entries that ``keywords`` name from ``kwargs``, and return them."""
    return {name: kwargs.pop(name) for name in kwargs.keys() & keywords}


def _validate_families(families: object, kwargs: Mapping[str, Any]) -> dict[str, MixtureFamily]:
    """Return ``families`` as a dict, if they are comparable and ``kwargs`` leave them unchanged."""
    if (
        "family" in kwargs
        or not isinstance(families, Mapping)
        or not families
        or not all(isinstance(family, MixtureFamily) for family in families.values())
    ):
        raise TypeError(
            "families= must give each family a name, as in {'free': cm.vonmises_mixture2(), "
            "'axial': cm.vonmises_mixture2(axial=True)}."
        )
    misplaced_keywords = sorted(kwargs.keys() & (_FAMILY_KEYWORDS | _CONSTRAINT_KEYWORDS))
    if misplaced_keywords:
        listed = ", ".join(f"{name}=" for name in misplaced_keywords)
        raise TypeError(f"Give {listed} to the functions that make the families.")
    units = {family.mixture.circle.units for family in families.values()}
    if len(units) > 1:
        raise ValueError(f"The families are in {' and '.join(sorted(units))}. Give all one units=.")
    if len({family.mixture.labels for family in families.values()}) > 1:
        raise ValueError("Known labels are part of the data. Give all the families one labels=.")
    return dict(families)


def _build_k_table(
    k: Iterable[int], uniform: bool | None, k_prior: Mapping[int, float] | None
) -> pd.DataFrame:
    """List the candidates of `compare_k`, simplest first, with their prior probabilities."""
    k_values = list(k) if isinstance(k, Iterable) else []
    if not k_values:
        raise ValueError(f"k={k!r} must list the numbers of components to try, as in range(1, 5).")
    if uniform not in (None, False, True):
        raise ValueError(f"uniform={uniform!r} must be True, False, or None for both.")
    for count in k_values:
        vonmises_mixtureK(count, uniform=True)  # raises ValueError for an invalid k
    uniform_values = (False, True) if uniform is None else (bool(uniform),)
    candidates = sorted(
        {(count, has_uniform or count == 0) for count in k_values for has_uniform in uniform_values}
    )
    names = [_format_candidate_name(count, has_uniform) for count, has_uniform in candidates]
    table = pd.DataFrame(candidates, pd.Index(names, name="model"), ["k", "uniform"])

    if k_prior is None:
        k_prior = dict.fromkeys(k_values, 1.0)
    prior_masses = table["k"].map(dict(k_prior))
    if not (prior_masses > 0).all() or np.isinf(prior_masses).any():
        raise ValueError(
            f"k_prior={k_prior!r} must give a positive number for each k in {k_values}."
        )
    candidate_counts = table["k"].map(table["k"].value_counts())
    return table.assign(probability=prior_masses / candidate_counts)


def _format_candidate_name(k: int, has_uniform: bool) -> str:
    if k == 0:
        return "uniform"
    if has_uniform:
        return f"{k}+uniform"
    return str(k)
