"""Fit candidates to the same rows, and rank them."""

import inspect
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from scipy import optimize
from scipy.special import softmax

from bambi_circmix._utils.typing import FloatArray, RandomSeed
from bambi_circmix.comparison import cross_validation
from bambi_circmix.comparison.bridge_sampling import LogEvidence
from bambi_circmix.comparison.candidate_models import build_candidate_models
from bambi_circmix.comparison.evidence import estimate_log_evidence
from bambi_circmix.comparison.executor import Task, run_tasks
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.diagnostics.checks import collect_findings
from bambi_circmix.families.family import MixtureFamily
from bambi_circmix.model import fit
from bambi_circmix.model.model import Model
from bambi_circmix.posterior.result import MixtureWarning
from bambi_circmix.summaries.loo import compute_loo_table, compute_pareto_k_threshold

_MIN_DRAW_COUNT = 200
_NESTED_SE_MULTIPLE = 2  # by which a simpler nested candidate may trail the best
_EVIDENCE_COLUMNS = ["log_evidence", "mcse", "probability"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare_k` or `compare_families`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row per candidate: the recommended one, and then the rest from best to worst.
    fits : dict
        Each candidate's ``(model, idata)``, by the table's index, such as ``"2+uniform"``.
    """

    table: pd.DataFrame
    fits: dict[str, tuple[Model, xr.DataTree]]

    @property
    def recommended(self) -> tuple[Model, xr.DataTree]:
        """The model and draws of the table's first candidate."""
        return self.fits[self.table.index[0]]

    def __repr__(self) -> str:
        """Show the table."""
        return self.table.round(2).to_string()


class RankingOptions(NamedTuple):
    """How to fit and rank the candidates. The first five fields are as in `compare_k`."""

    leave_out: str | None
    folds: int
    executor: Executor | None
    random_seed: RandomSeed
    progressbar: bool
    model_and_fit_options: Mapping[str, Any]  # keyword arguments of `Model` and `Model.fit`
    # Nested candidates are listed from the simplest, which wins if it is within two standard
    # errors of the best. Others get a column for their ``parameters``, and the best wins.
    is_nested: bool
    requires_evidence: bool = False  # whether group effects, which rule it out, are an error


class _Assessment(NamedTuple):
    """The results of fitting one candidate to all the rows."""

    idata: xr.DataTree
    loo_scores: list[float]  # by latent unit; empty where folds are scored instead
    evidence: LogEvidence
    findings: str


type _TaskKey = tuple[str, int | None]  # a candidate, and a fold or None for all the rows
type _TaskResult = _Assessment | list[float]


def rank_candidates(
    table: pd.DataFrame,
    families: Mapping[str, MixtureFamily],
    formula: bmb.Formula,
    data: pd.DataFrame,
    options: RankingOptions,
) -> Comparison:
    """Fit and score the candidates, and complete their table.

    Parameters
    ----------
    table : pandas.DataFrame
        A row for each candidate, with its relative prior ``probability``.
    families : mapping
        Each candidate's family, in the order and by the index of ``table``.
    formula, data
        As in `Model`.
    options : RankingOptions
    """
    model_options, fit_options = _split_options(options.model_and_fit_options)
    rng = np.random.default_rng(options.random_seed)
    models = build_candidate_models(families, formula, data, model_options)
    layouts = [CoefficientLayout(model) for model in models.values()]
    has_group_effects = any(term.groups for layout in layouts for term in layout.terms)
    if has_group_effects and options.requires_evidence:
        raise ValueError("k_prior= needs a model without group effects. Use leave_out= instead.")
    if not options.is_nested:
        table = table.assign(parameters=list(map(_count_population_parameters, layouts)))

    leave_out = options.leave_out
    if leave_out is None:
        leave_out = _choose_default_leave_out(layouts, has_group_effects)
    fold_table = None
    unit_counts = None
    if leave_out is None:
        unit_counts = build_design(layouts[0]).latent.unit_counts
    else:
        for model in models.values():
            cross_validation.validate_leave_out(model, leave_out)
        fold_table = cross_validation.assign_folds(layouts[0], leave_out, options.folds, rng)

    tasks = _build_tasks(models, fold_table, fit_options, rng)
    results = run_tasks(tasks, options.executor, options.progressbar)
    assessments = {
        name: result for (name, _), result in results.items() if isinstance(result, _Assessment)
    }
    errors = {
        name: result for (name, _), result in results.items() if isinstance(result, Exception)
    }
    if len(errors) == len(models):
        raise errors[table.index[-1]]
    for name, error in errors.items():
        warnings.warn(f"Candidate '{name}' is unranked: {error!r}", MixtureWarning, stacklevel=3)

    table = _add_assessments(table, assessments, errors)
    scores = _collect_scores(results, errors)
    se_multiple = _NESTED_SE_MULTIPLE if options.is_nested else 0
    table = _rank_scores(table, scores, unit_counts, se_multiple)
    if has_group_effects:
        table = table.drop(columns=_EVIDENCE_COLUMNS)
    fits = {name: (models[name], assessment.idata) for name, assessment in assessments.items()}
    return Comparison(table, fits)


def _split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keyword arguments of `Model`, and the validated ones of `Model.fit`."""
    model_keywords = inspect.signature(Model).parameters
    model_options = {name: value for name, value in options.items() if name in model_keywords}
    other_options = {name: value for name, value in options.items() if name not in model_keywords}
    fit_options = fit.validate_fit_options(progressbar=False, **other_options)
    if fit_options["draws"] * fit_options["chains"] < _MIN_DRAW_COUNT:
        raise ValueError(f"A comparison needs at least {_MIN_DRAW_COUNT} draws of each candidate.")
    return model_options, fit_options


def _count_population_parameters(layout: CoefficientLayout) -> int:
    return sum(term.indices.size for term in layout.variables if not term.groups)


def _choose_default_leave_out(
    layouts: list[CoefficientLayout], has_group_effects: bool
) -> str | None:
    """Return the column whose groups must be cross-validated, or None if LOO serves."""
    # A group cannot be scored against a row, nor be left out by reweighting its effects.
    latent_specs = list(dict.fromkeys(layout.mixture.latent for layout in layouts))
    if has_group_effects or len(latent_specs) > 1:
        return next((column for spec in latent_specs for column in spec.columns), None)
    return None


def _build_tasks(
    models: Mapping[str, Model],
    fold_table: pd.DataFrame | None,
    fit_options: dict[str, Any],
    rng: np.random.Generator,
) -> dict[_TaskKey, Task[_TaskResult]]:
    """Return each candidate's fit to all the rows, followed by those of any ``fold_table``."""
    tasks: dict[_TaskKey, Task[_TaskResult]] = {}
    for name, model in models.items():
        build_model = model.build_factory()
        tasks[name, None] = partial(
            _assess_candidate,
            build_model,
            model.data,
            fit_options=fit_options,
            rng=rng.spawn(1)[0],
            computes_loo=fold_table is None,
        )
        if fold_table is not None:
            fold_tasks = cross_validation.build_fold_tasks(
                build_model, model.data, fold_table, fit_options, rng
            )
            for fold, task in fold_tasks.items():
                tasks[name, fold] = task
    return tasks


def _assess_candidate(
    build_model: cross_validation.ModelFactory,
    data: pd.DataFrame,
    *,
    fit_options: dict[str, Any],
    rng: np.random.Generator,
    computes_loo: bool,
) -> _Assessment:
    """Fit ``build_model(data)``, check it, and compute its evidence and optionally its LOO."""
    fitted = fit.fit_model(build_model(data), rng, fit_options)
    serious_checks = [finding.check for finding in collect_findings(fitted) if finding.serious]
    findings = list(dict.fromkeys(serious_checks))
    loo_scores = []
    if computes_loo:
        loo_table = compute_loo_table(fitted)
        loo_scores = loo_table["elpd"].tolist()
        threshold = compute_pareto_k_threshold(fitted.coefficient_draws.shape[1])
        unreliable_count = loo_table["n"][loo_table["pareto_k"] > threshold].sum()
        if unreliable_count:
            unit_name = fitted.layout.mixture.latent.process.unit_name
            findings.append(f"pareto_k ({unreliable_count} {unit_name})")
    evidence = estimate_log_evidence(fitted, rng)
    return _Assessment(fitted.idata, loo_scores, evidence, ", ".join(findings))


def _add_assessments(
    table: pd.DataFrame, assessments: Mapping[str, _Assessment], errors: Mapping[str, Exception]
) -> pd.DataFrame:
    """Return ``table`` with each candidate's evidence, and its findings or else its error."""
    table = table.assign(log_evidence=np.nan, mcse=np.nan, findings="")
    for name, assessment in assessments.items():
        table.loc[name, "log_evidence"] = assessment.evidence.value
        table.loc[name, "mcse"] = assessment.evidence.mcse
        table.loc[name, "findings"] = assessment.findings
    for name, error in errors.items():
        table.loc[name, "findings"] = f"failed: {error!r}"
    return table


def _collect_scores(
    results: Mapping[_TaskKey, _TaskResult | Exception], errors: Mapping[str, Exception]
) -> pd.DataFrame:
    """Return the (unit, candidate) log predictive densities of the candidates without errors."""
    scores: dict[str, list[float]] = {name: [] for name, _ in results if name not in errors}
    for (name, _), result in results.items():
        if name in errors:
            continue
        if isinstance(result, _Assessment):
            scores[name] += result.loo_scores
        elif isinstance(result, list):
            scores[name] += result
    return pd.DataFrame(scores)


def _rank_scores(
    table: pd.DataFrame,
    scores: pd.DataFrame,
    unit_counts: FloatArray | None = None,
    se_multiple: float = _NESTED_SE_MULTIPLE,
) -> pd.DataFrame:
    """Add the summaries of the (unit, candidate) ``scores`` to ``table``, and sort it.

    A unit is a row or a group, and occurs ``unit_counts`` times; by default once. The first
    candidate within ``se_multiple`` standard errors of the best is listed first.
    """
    if unit_counts is None:
        unit_counts = np.ones(len(scores))
    elpd, se = _compute_total_and_se(scores, unit_counts)
    elpd_diff, dse = _compute_total_and_se(scores.sub(scores[elpd.idxmax()], axis=0), unit_counts)
    weights = _compute_stacking_weights(scores.to_numpy(), unit_counts / unit_counts.sum())

    trailing_columns = table[[*_EVIDENCE_COLUMNS, "findings"]]
    table = table.drop(columns=trailing_columns.columns).assign(
        elpd=elpd, se=se, elpd_diff=elpd_diff, dse=dse, weight=pd.Series(weights, scores.columns)
    )
    table = table.join(trailing_columns)
    table["probability"] = softmax(table["log_evidence"] + np.log(table["probability"]))
    recommended_name = (table["elpd_diff"] >= -se_multiple * table["dse"] - 1e-9).idxmax()
    other_names = table["elpd"].drop(recommended_name).sort_values(ascending=False).index
    return table.loc[[recommended_name, *other_names]]


def _compute_total_and_se(
    scores: pd.DataFrame, unit_counts: FloatArray
) -> tuple[pd.Series, pd.Series]:
    """Return each candidate's sum of the (unit, candidate) ``scores``, and its standard error."""
    total_count = unit_counts.sum()
    totals = unit_counts @ scores
    squared_deviations = unit_counts @ (scores - totals / total_count) ** 2
    return totals, (squared_deviations * total_count / max(total_count - 1, 1)) ** 0.5


def _compute_stacking_weights(scores: FloatArray, unit_weights: FloatArray) -> FloatArray:
    """Return the weights under which the average of the candidates' densities scores best.

    ``scores`` are (unit, candidate) log densities, and ``unit_weights`` sum to 1.
    """
    densities = softmax(scores, axis=1) + 1e-12

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        # The sum replaces the constraint: at the optimum it is 1.
        stacked_density = densities @ weights
        loss = weights.sum() - np.log(stacked_density) @ unit_weights
        gradient = 1 - densities.T / stacked_density @ unit_weights
        return loss, gradient

    candidate_count = scores.shape[1]
    solution = optimize.minimize(
        compute_loss,
        np.full(candidate_count, 1 / candidate_count),
        jac=True,
        bounds=[(1e-12, 1)] * candidate_count,
        options={"ftol": 0, "gtol": 1e-9},
    )
    return (solution.x / solution.x.sum()).round(9)
