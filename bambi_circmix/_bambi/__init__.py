"""Every use of a name that Bambi or formulae does not export.

``tests/test_upstream.py`` pins what this package assumes of them.
"""

import warnings

from bambi_circmix._bambi import version  # noqa: F401  before any private import can fail
from bambi_circmix._bambi.aliases import BambiTerm, FormulaPart, ResponseTerm
from bambi_circmix._bambi.family import Family
from bambi_circmix._bambi.frames import (
    InterpretRequest,
    get_caller_scope,
    get_interpret_request,
    get_model_being_built,
)
from bambi_circmix._bambi.matrices import build_design_matrices, get_term_keys
from bambi_circmix._bambi.model import (
    Model,
    get_prior_distribution,
    rename_conflicting_terms,
    sanitize_variable_name,
    set_constant,
    set_predictor,
)
from bambi_circmix._bambi.parsing import (
    FormulaColumns,
    find_formula_columns,
    get_polynomial_degree,
    is_builtin,
    validate_functions,
)
from bambi_circmix._bambi.pickling import reduce_model
from bambi_circmix._bambi.plain import (
    collect_user_priors,
    fill_missing_priors,
    register_plain_model,
)
from bambi_circmix._bambi.response import (
    disable_bambi_weights,
    get_response_columns,
    read_response_angles,
    read_response_counts,
)
from bambi_circmix._bambi.terms import (
    are_rows_aligned,
    evaluate_part,
    evaluate_term,
    factorize_groups,
    get_design_data,
    get_offset_terms,
    get_parameter_name,
    get_parts,
    get_term_coords,
    get_term_factors,
    get_term_name,
    is_categorical_term,
    is_covariate,
    is_group_term,
    list_trigonometric_arguments,
)

# Bambi's own use of xarray, which users cannot change. `bmb.interpret` offers no call to wrap.
warnings.filterwarnings("ignore", "DataTree.ds is deprecated", FutureWarning, r"bambi\.")

__all__ = [
    "BambiTerm",
    "Family",
    "FormulaColumns",
    "FormulaPart",
    "InterpretRequest",
    "Model",
    "ResponseTerm",
    "are_rows_aligned",
    "build_design_matrices",
    "collect_user_priors",
    "disable_bambi_weights",
    "evaluate_part",
    "evaluate_term",
    "factorize_groups",
    "fill_missing_priors",
    "find_formula_columns",
    "get_caller_scope",
    "get_design_data",
    "get_interpret_request",
    "get_model_being_built",
    "get_offset_terms",
    "get_parameter_name",
    "get_parts",
    "get_polynomial_degree",
    "get_prior_distribution",
    "get_response_columns",
    "get_term_coords",
    "get_term_factors",
    "get_term_keys",
    "get_term_name",
    "is_builtin",
    "is_categorical_term",
    "is_covariate",
    "is_group_term",
    "list_trigonometric_arguments",
    "read_response_angles",
    "read_response_counts",
    "reduce_model",
    "register_plain_model",
    "rename_conflicting_terms",
    "sanitize_variable_name",
    "set_constant",
    "set_predictor",
    "validate_functions",
]
