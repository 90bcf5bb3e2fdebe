"""Run all the diagnostics of a fit, including those of its sampler and modes."""

import warnings
from collections.abc import Iterator

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix._utils.indices import subsample_draws
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.diagnostics.angle_reference import find_error_columns, find_mixed_references
from bambi_circmix.diagnostics.label_exchange import find_exchanged_components
from bambi_circmix.diagnostics.recording import (
    find_capped_kappa,
    find_ignored_rounding,
    find_spikes,
    find_wrong_units,
)
from bambi_circmix.diagnostics.redundancy import find_redundant_components
from bambi_circmix.inference.mode_features import ModeFeatures
from bambi_circmix.inference.parameterization import build_parameterization
from bambi_circmix.posterior import convergence
from bambi_circmix.posterior.result import Finding, FitResult, MixtureWarning

_MODE_DRAW_COUNT = 1000  # with which each mode is compared
_MIN_MODE_DISTANCE = 0.05  # between `ModeFeatures`
_SYMMETRY_ADVICE = (
    " It may be the same axis with its ends exchanged in one condition. If the ends are alike, pass"
    " shared_kappa=True and equal_weights=True."
)


def check(model: bmb.Model, idata: xr.DataTree) -> pd.DataFrame:
    """Look for problems of convergence and identification. ``fit`` warns of the serious ones.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.

    Returns
    -------
    pandas.DataFrame
        A row per finding, and none for a healthy fit: the ``check`` that found it, whether it
        is ``serious``, the ``finding`` and the ``advice``.
    """
    findings = collect_findings(FitResult.from_idata(model, idata))
    return pd.DataFrame(findings, columns=Finding._fields).astype({"serious": bool})


def warn_of_serious_findings(fit: FitResult) -> None:
    """Issue a `MixtureWarning` for each serious finding."""
    for finding in collect_findings(fit):
        if finding.serious:
            warnings.warn(f"{finding.finding} {finding.advice}", MixtureWarning, stacklevel=3)


def collect_findings(fit: FitResult) -> list[Finding]:
    """Run each check that applies to ``fit``."""
    if not fit.layout.size:
        return []
    checks = [
        find_wrong_units,
        find_mixed_references,
        find_error_columns,
        find_ignored_rounding,
        find_capped_kappa,
        find_redundant_components,
        find_exchanged_components,
        find_spikes,
        _find_competing_modes,
    ]
    if fit.coefficient_draws.shape[1] > 1:  # a single draw is a posterior mode
        checks = [_find_nonconvergence, _find_divergences, *checks]
    return [finding for run_check in checks for finding in run_check(fit)]


def _find_nonconvergence(fit: FitResult) -> Iterator[Finding]:
    """Report the largest R-hat if it is too high, or else the smallest ESS if it is too low."""
    names, draws = convergence.select_monitored_draws(
        fit.layout, fit.coefficient_draws, fit.chain_count
    )
    r_hat = convergence.compute_r_hat(draws)
    ess = convergence.compute_ess(draws)
    if not r_hat.max() <= convergence.MAX_R_HAT:  # NaN fails too
        problem = f"'{names[r_hat.argmax()]}' has R-hat {r_hat.max():.3f}"
    elif ess.min() < convergence.compute_required_ess(fit.coefficient_draws.shape[1]):
        problem = f"'{names[ess.argmin()]}' has only {ess.min():.0f} effective draws"
    else:
        return
    yield Finding(
        "convergence",
        True,
        f"The chains have not converged, even with their labels aligned: {problem}.",
        "Take more draws. If that does not help, the data do not identify the model: use fewer "
        "components or terms.",
    )


def _find_divergences(fit: FitResult) -> Iterator[Finding]:
    sample_stats = fit.idata.children.get("sample_stats")
    if sample_stats is None or "diverging" not in sample_stats:
        return
    divergence_count = int(sample_stats["diverging"].sum())
    draw_count = sample_stats["diverging"].size
    if divergence_count:
        yield Finding(
            "divergences",
            divergence_count > 2 * convergence.MAX_DIVERGENCE_RATE * draw_count,
            f"{divergence_count} of {draw_count} draws diverged, so the sampler may have "
            "missed a narrow part of the posterior.",
            "Fit with target_accept=0.99, and see whether the results change.",
        )


def _find_competing_modes(fit: FitResult) -> Iterator[Finding]:
    """Report the modes that the search found and the draws did not visit."""
    if "modes" not in fit.idata.children or fit.idata["modes"].sizes["mode"] == 1:
        return
    layout = fit.layout
    modes = fit.idata["modes"].to_dataset()
    features = ModeFeatures(
        layout, has_complete_prior=build_parameterization(layout).has_complete_prior
    )
    draw_features = features(subsample_draws(fit.coefficient_draws, _MODE_DRAW_COUNT))
    median_features = np.median(draw_features, axis=0)
    median_distance = np.quantile(features.compute_distances(draw_features, median_features), 0.5)
    min_distance = max(median_distance, _MIN_MODE_DISTANCE)
    for mode_index, mode_features in enumerate(features(layout.pack_draws(modes, ("mode",)))):
        log_mass_difference = float(modes["log_mass"][mode_index])
        if not log_mass_difference:  # the mode from which the sampler started
            continue
        if features.compute_distances(draw_features, mode_features).min() > min_distance:
            yield _build_mode_finding(layout, mode_index, log_mass_difference)


def _build_mode_finding(
    layout: CoefficientLayout, mode_index: int, log_mass_difference: float
) -> Finding:
    problem = (
        f"Another solution fits about as well ({log_mass_difference:+.1f} nats), and these draws "
        "do not cover it."
    )
    advice = (
        f"See it in idata['modes'], fit from it with fit(mode={mode_index}) and the same "
        "random_seed, and report both; or distinguish the components with priors."
    )
    if layout.mixture.is_evenly_spaced and layout.symmetry_order == 1:
        advice += _SYMMETRY_ADVICE
    return Finding("modes", True, problem, advice)
