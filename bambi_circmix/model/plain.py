"""The class of a plain ``bmb.Model`` that has one of this package's families."""

from contextlib import suppress
from typing import Any

from bambi_circmix import _bambi
from bambi_circmix.design.default_priors import build_natural_prior
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference.parameterization import PYTENSOR_LOCK
from bambi_circmix.model.base import MixtureModel
from bambi_circmix.model.user_priors import assign_term_priors, read_plain_priors
from bambi_circmix.model.validation import validate_model


@_bambi.register_plain_model
class PlainModel(MixtureModel):
    """A model that follows Bambi's rules for formulas, with circular priors and aligned labels."""

    checks_group_convergence = True  # as in PyMC, which warns of any variable's R-hat
    _user_priors: dict[str, Any] | None = None

    def assign_priors(self) -> None:
        """Give every parameter and term the user's prior, or else this package's default."""
        self._user_priors = _bambi.collect_user_priors(self, self._user_priors)
        for name, parameter in self.marginal_parameters.items():
            if parameter.prior is None:
                parameter.prior = self.family.default_priors[name]
        # Bambi checks little at construction, so `validate` reports these errors.
        with suppress(ValueError, TypeError):
            self._install_priors()
        _bambi.fill_missing_priors(self)

    def validate(self) -> None:
        """Raise ValueError for data, terms or priors under which a fit would be wrong."""
        self._install_priors()
        validate_model(CoefficientLayout(self))

    def _install_priors(self) -> None:
        with PYTENSOR_LOCK:
            user_priors = read_plain_priors(self._user_priors or {}, self.mixture)
        mixture = CoefficientLayout(self).mixture  # with any inferred resolution
        for name, parameter in self.marginal_parameters.items():
            parameter.prior = user_priors.parameters.get(name, build_natural_prior(mixture, name))
        _bambi.rename_conflicting_terms(self)
        # A layout holds the priors and names that its terms had when it was built.
        assign_term_priors(CoefficientLayout(self), user_priors)
