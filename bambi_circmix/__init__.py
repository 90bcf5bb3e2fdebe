"""Mixtures of directions for Bambi."""

from bambi_circmix.comparison.candidates import compare_families, compare_k
from bambi_circmix.comparison.cross_validation import cross_validate
from bambi_circmix.comparison.ranking import Comparison
from bambi_circmix.design.default_priors import default_priors
from bambi_circmix.diagnostics.checks import check
from bambi_circmix.families.factories import vonmises_mixture2, vonmises_mixtureK, vonmises_uniform
from bambi_circmix.inference.pymc_backend import starts
from bambi_circmix.model import plain as _plain  # noqa: F401  registers its class
from bambi_circmix.model.model import Model
from bambi_circmix.plots.fit import plot_fit, plot_membership
from bambi_circmix.plots.parameters import plot_components, plot_prior
from bambi_circmix.plots.predictive import plot_predictive_check, plot_residuals
from bambi_circmix.posterior.result import MixtureWarning, relabel
from bambi_circmix.priors.helpers import direction_prior, weight_prior
from bambi_circmix.summaries.density import density
from bambi_circmix.summaries.derived import mean_direction, overlap, sector_probability
from bambi_circmix.summaries.latent_labels import co_membership, fidelity, latent_labels
from bambi_circmix.summaries.loo import loo, surprise
from bambi_circmix.summaries.membership import membership, responsibilities
from bambi_circmix.summaries.parameters import components, contrast, summary
from bambi_circmix.summaries.predictive_checks import predictive_check, residuals
from bambi_circmix.summaries.prior_table import prior_table
from bambi_circmix.summaries.simulate import simulate

__all__ = [
    "Comparison",
    "MixtureWarning",
    "Model",
    "check",
    "co_membership",
    "compare_families",
    "compare_k",
    "components",
    "contrast",
    "cross_validate",
    "default_priors",
    "density",
    "direction_prior",
    "fidelity",
    "latent_labels",
    "loo",
    "mean_direction",
    "membership",
    "overlap",
    "plot_components",
    "plot_fit",
    "plot_membership",
    "plot_predictive_check",
    "plot_prior",
    "plot_residuals",
    "predictive_check",
    "prior_table",
    "relabel",
    "residuals",
    "responsibilities",
    "sector_probability",
    "simulate",
    "starts",
    "summary",
    "surprise",
    "vonmises_mixture2",
    "vonmises_mixtureK",
    "vonmises_uniform",
    "weight_prior",
]
